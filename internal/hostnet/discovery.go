package hostnet

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/discovery"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// maxDiscoveryCalls is how many calls of the discovery a node makes at once.
	maxDiscoveryCalls = 16
	// One call has this long, and may name this many peers.
	discoveryTimeout = time.Minute
	maxDiscovered    = 64
	// A failed advertisement is retried after the first of these, doubling up to the second.
	minAdvertiseWait = time.Second
	maxAdvertiseWait = time.Minute
)

// Discovers reports whether there is a discovery, which Find and Advertise need.
func (h *Host) Discovers() bool { return h.cfg.Discovery != nil }

// discover makes one call of the discovery, once there is a slot for it.
func (h *Host) discover(ctx context.Context, topic string, call func(ctx context.Context, namespace string) error) error {
	select {
	case h.discovering <- struct{}{}:
		defer func() { <-h.discovering }()
	case <-ctx.Done():
		return ctx.Err()
	}
	bounded, cancel := context.WithTimeout(ctx, discoveryTimeout)
	defer cancel()
	err := call(bounded, string(h.cfg.Protocol)+"/"+topic)
	if err != nil && ctx.Err() == nil {
		h.cfg.Log.DiscoveryError(topic, err)
	}
	return err
}

// Find asks the discovery for a topic's members, and passes on those that are
// wanted as they come, once the host knows their addresses. An error is only counted and logged.
func (h *Host) Find(ctx context.Context, topic string, wanted func(peer.ID) bool, found func(peer.ID)) {
	_ = h.discover(ctx, topic, func(ctx context.Context, namespace string) error {
		peers, err := h.cfg.Discovery.FindPeers(ctx, namespace, discovery.Limit(maxDiscovered))
		for i := 0; i < maxDiscovered && err == nil; i++ {
			select {
			case p, ok := <-peers:
				if !ok {
					return nil
				}
				if p.ID != "" && wanted(p.ID) {
					h.raw.Peerstore().AddAddrs(p.ID, FirstAddrs(p.Addrs), peerstore.TempAddrTTL)
					found(p.ID)
				}
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		return err
	})
}

// Advertise keeps a topic advertised until ctx ends, and calls renewed after each success.
func (h *Host) Advertise(ctx context.Context, topic string, renewed func()) {
	var mu sync.Mutex
	var timer *time.Timer
	var schedule func(wait, retry time.Duration)
	schedule = func(wait, retry time.Duration) {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() != nil {
			return
		}
		timer = h.cfg.Tasks.After(wait, func() {
			var ttl time.Duration
			err := h.discover(ctx, topic, func(ctx context.Context, namespace string) (err error) {
				ttl, err = h.cfg.Discovery.Advertise(ctx, namespace)
				return err
			})
			if err != nil {
				schedule(retry, min(2*retry, maxAdvertiseWait))
				return
			}
			schedule(max(ttl/8*7, minAdvertiseWait), minAdvertiseWait)
			renewed()
		})
	}
	schedule(0, minAdvertiseWait)
	context.AfterFunc(ctx, func() {
		mu.Lock()
		defer mu.Unlock()
		task.Stop(timer)
	})
}

// FirstAddrs returns as many different addresses as we keep for one peer, public ones before others.
func FirstAddrs(lists ...[]multiaddr.Multiaddr) (addrs []multiaddr.Multiaddr) {
	for _, addr := range slices.Concat(lists...) {
		if !slices.ContainsFunc(addrs, addr.Equal) {
			addrs = wire.BestAddrs(append(addrs, addr), wire.MaxAddrs)
		}
	}
	return addrs
}
