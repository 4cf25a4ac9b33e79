package hostnet

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-yamux/v5"
	"github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Addrs returns the addresses that the host gives out.
func (h *Host) Addrs() []multiaddr.Multiaddr { return slices.Clone(h.raw.Addrs()) }

// AddrsOf returns where we would dial a peer, those that were given first.
func (h *Host) AddrsOf(c wire.Contact, given []multiaddr.Multiaddr) []multiaddr.Multiaddr {
	return FirstAddrs(given, c.Addrs(), h.stored(c.ID))
}

func (h *Host) stored(p peer.ID) []multiaddr.Multiaddr {
	return slices.SortedFunc(slices.Values(h.raw.Peerstore().Addrs(p)), multiaddr.Multiaddr.Compare)
}

// RoundTrip returns the running estimate that a connection keeps for its own use, or 0 if it has none.
func RoundTrip(conn network.Conn) time.Duration {
	if q := (*quic.Conn)(nil); conn.As(&q) {
		return q.ConnectionStats().SmoothedRTT
	}
	if session := (*yamux.Session)(nil); conn.As(&session) {
		return session.RTT()
	}
	return 0
}
