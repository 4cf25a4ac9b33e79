package redial

import (
	"net/netip"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// The host's two black-hole detectors.
const (
	udp = iota
	ip6
	detectors
)

// A tally has a count for each detector.
type tally [detectors]int

// counted returns what a dial to addr counts for. The swarm judges a circuit by its relay's address.
func counted(addr ma.Multiaddr) (t tally) {
	if manet.IsPublicAddr(addr) && !isName(addr) {
		for detector, code := range [detectors]int{udp: ma.P_UDP, ip6: ma.P_IP6} {
			if has(addr, code) {
				t[detector] = 1
			}
		}
	}
	return t
}

func has(addr ma.Multiaddr, codes ...int) bool {
	return slices.ContainsFunc(addr, func(c ma.Component) bool { return slices.Contains(codes, c.Code()) })
}

// isName reports whether the swarm will resolve addr, to addresses that we cannot foresee.
func isName(addr ma.Multiaddr) bool {
	return has(addr, ma.P_DNSADDR) || has(addr, ma.P_DNS, ma.P_DNS4, ma.P_DNS6) && !has(addr, ma.P_CIRCUIT)
}

// A way is how an attempt treats one address.
type way uint8

const (
	skipped way = iota // its IP address has no rate to spare
	probed             // a detector has no failure to spare
	dialled
)

// A route is one address of a peer, and what trying it may cost.
type route struct {
	addr   ma.Multiaddr
	relay  *peer.AddrInfo // of a circuit
	barred error          // why it may not be tried
	risk   tally          // if the swarm fails on it
	subnet netip.Prefix   // that the resource manager limits, if any

	way         way
	tried, lost bool // by anyone; by the swarm, in vain
}

func (d *Dialer) route(addr ma.Multiaddr) *route {
	r := &route{addr: addr}
	if d.swarm != nil && d.swarm.TransportForDialing(addr) == nil {
		return r
	}
	r.risk = counted(addr)
	if relay, ok := Relay(addr); ok {
		if r.relay = &relay; d.host.Network().Connectedness(relay.ID) != network.Connected {
			// The circuit's transport dials the relay through the swarm.
			for _, hop := range ma.Unique(slices.Concat(relay.Addrs, d.host.Peerstore().Addrs(relay.ID))) {
				for detector, count := range counted(hop) {
					r.risk[detector] += count
				}
			}
		}
	}
	if ip, err := manet.ToIP(addr); err == nil && !ip.IsLoopback() && d.limited() {
		a, _ := netip.AddrFromSlice(ip)
		a = a.Unmap()
		r.subnet, _ = a.Prefix(min(a.BitLen(), 56)) // as the default resource manager groups them
	}
	return r
}
