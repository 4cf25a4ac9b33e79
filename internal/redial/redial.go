// Package redial connects to a peer for callers that keep their own back-off.
package redial

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
)

// Connect returns nil once h has a connection to p, which is a limited one only
// if there is no better. It gets past the host's dial back-off, which grows to
// minutes and hides why a dial fails.
func Connect(ctx context.Context, h host.Host, p peer.AddrInfo, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(network.WithAllowLimitedConn(ctx, "redial"), timeout)
	defer cancel()
	state := h.Network().Connectedness(p.ID)
	if state == network.Connected {
		return nil
	}
	if relays := relaysIn(slices.Concat(p.Addrs, h.Peerstore().Addrs(p.ID))); len(relays) == 0 || state == network.Limited {
		ctx = network.WithForceDirectDial(ctx, "redial")
	} else if s, ok := h.Network().(interface{ Backoff() *swarm.DialBackoff }); ok {
		// Forcing would rule the relays out.
		for _, id := range append(relays, p.ID) {
			s.Backoff().Clear(id)
		}
	}
	err := h.Connect(ctx, p)
	if h.Network().Connectedness(p.ID) == network.Limited {
		return nil
	}
	return err
}

func relaysIn(addrs []ma.Multiaddr) (relays []peer.ID) {
	for _, addr := range addrs {
		if relay, ok := Relay(addr); ok {
			relays = append(relays, relay.ID)
		}
	}
	return relays
}

// Relay returns the relay that a /p2p-circuit address goes through, if it names one.
func Relay(addr ma.Multiaddr) (relay peer.AddrInfo, ok bool) {
	hop, circuit := ma.SplitFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
	info, err := peer.AddrInfoFromP2pAddr(hop)
	if len(circuit) == 0 || err != nil {
		return peer.AddrInfo{}, false
	}
	return *info, true
}
