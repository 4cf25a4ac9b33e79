package wire

import (
	"encoding/binary"
	"slices"

	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// A Range is a block of public addresses that one party easily holds whole: an IPv4 /24
// or an IPv6 /48. It is zero for any other address, such as a private one or a name.
type Range uint64

// RangeOf returns the range of an address, which for a circuit is the relay's.
func RangeOf(addr multiaddr.Multiaddr) Range {
	if len(addr) == 0 || !manet.IsPublicAddr(addr) {
		return 0
	}
	switch raw := addr[0].RawValue(); addr[0].Code() {
	case multiaddr.P_IP4:
		return 4<<56 | Range(binary.BigEndian.Uint32(raw)>>8)
	case multiaddr.P_IP6:
		return 6<<56 | Range(binary.BigEndian.Uint64(raw)>>16)
	}
	return 0
}

// rangesOf covers every address that may be dialled, so that false ones cannot hide the true.
func rangesOf(addrs []multiaddr.Multiaddr) (ranges []Range) {
	for _, addr := range BestAddrs(addrs, MaxAddrs) {
		if r := RangeOf(addr); r != 0 && !slices.Contains(ranges, r) {
			ranges = append(ranges, r)
		}
	}
	return ranges
}
