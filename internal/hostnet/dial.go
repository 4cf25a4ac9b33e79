package hostnet

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
)

// NewStream opens a stream of our protocol, and dials if need be.
func (h *Host) NewStream(ctx context.Context, to peer.AddrInfo) (network.Stream, error) {
	if h.cfg.LimitedConns {
		ctx = network.WithAllowLimitedConn(ctx, "gossip")
	}
	if err := h.connect(ctx, to); err != nil {
		return nil, err
	}
	raw, err := h.raw.NewStream(network.WithNoDial(ctx, "gossip"), to.ID, h.cfg.Protocol)
	if err != nil {
		return nil, fmt.Errorf("open stream: %w", err)
	}
	return raw, nil
}

func (h *Host) connect(ctx context.Context, to peer.AddrInfo) (err error) {
	net := h.raw.Network()
	relayed := h.onlyLimited(to.ID)
	if relayed {
		// The host would be content with the connection that it has.
		ctx = network.WithForceDirectDial(ctx, "gossip")
	}
	if relayed || net.Connectedness(to.ID) == network.NotConnected {
		// The host would shun a peer that has just restarted for five seconds or
		// more. Our callers back off by themselves.
		if s, ok := net.(interface{ Backoff() *swarm.DialBackoff }); ok {
			s.Backoff().Clear(to.ID)
		}
		before := net.ConnsToPeer(to.ID)
		err = h.raw.Connect(ctx, to)
		h.conns.adopt(to.ID, before)
	}
	if h.onlyLimited(to.ID) {
		return fault.ErrLimited
	}
	return err
}

// onlyLimited reports whether the host's connections with p are of a kind that we may not use.
func (h *Host) onlyLimited(p peer.ID) bool {
	return !h.cfg.LimitedConns && h.raw.Network().Connectedness(p) == network.Limited
}

// Direct reports whether the host has a connection with p that is not limited.
func (h *Host) Direct(p peer.ID) bool { return h.raw.Network().Connectedness(p) == network.Connected }

// reachable reports whether the host has a connection with p that we may use.
func (h *Host) reachable(p peer.ID) bool {
	if h.onlyLimited(p) {
		h.cfg.Log.StreamError(p, fault.ErrLimited)
		return false
	}
	return h.raw.Network().Connectedness(p) != network.NotConnected
}

// Speaks reports whether p is a connected peer that handles our protocol.
func (h *Host) Speaks(p peer.ID) bool {
	found, err := h.raw.Peerstore().FirstSupportedProtocol(p, h.cfg.Protocol)
	return err == nil && found != "" && h.reachable(p)
}

// Speakers returns all such peers, in random order.
func (h *Host) Speakers() []peer.ID {
	peers := slices.DeleteFunc(h.raw.Network().Peers(), func(p peer.ID) bool { return !h.Speaks(p) })
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	return peers
}
