package hostnet

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/redial"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
)

const (
	// maxLingering bounds the dials that go on for callers that have stopped waiting.
	maxLingering = 256
	// courtesy lets an application that dials a peer just as it joins through it be seen to go first.
	courtesy = time.Millisecond
)

// NewStream opens a stream of our protocol, and dials if need be. A lookup or a long
// list of addresses can take longer than a caller waits, so the dial may outlast ctx,
// until purpose is closed. The node then hears of the peer as of any that is identified.
func (h *Host) NewStream(ctx context.Context, to peer.AddrInfo, purpose <-chan struct{}) (network.Stream, error) {
	if h.cfg.LimitedConns {
		ctx = network.WithAllowLimitedConn(ctx, "gossip")
	}
	if !h.usable(to.ID) {
		err := h.connect(ctx, to, purpose)
		if h.onlyLimited(to.ID) {
			return nil, fault.ErrLimited
		}
		if err != nil && !h.usable(to.ID) {
			return nil, err
		}
	}
	raw, err := h.raw.NewStream(network.WithNoDial(ctx, "gossip"), to.ID, h.cfg.Protocol)
	if err != nil {
		return nil, fmt.Errorf("open stream: %w", err)
	}
	return raw, nil
}

// Dials counts the node's dials.
func (h *Host) Dials() redial.Stats { return h.dialer.Stats() }

// flights is the dials under way, one for each peer.
type flights struct {
	mu        sync.Mutex
	byPeer    map[peer.ID]*flight
	lingering atomic.Int32
	tidy      *time.Timer // frees what the last dials left in the budget
}

func (f *flights) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	task.Stop(f.tidy)
}

// A flight is a dial, which ends early once it has no user.
type flight struct {
	to     peer.AddrInfo
	cancel context.CancelFunc
	users  int
	done   chan struct{}
	err    error
}

func (h *Host) connect(ctx context.Context, to peer.AddrInfo, purpose <-chan struct{}) error {
	f := h.board(to)
	if task.Await(ctx, f.done) == nil {
		h.leave(f)
		return f.err
	}
	stays := h.flights.lingering.Add(1) <= maxLingering && purpose != nil && !h.usable(to.ID)
	h.cfg.Tasks.Go(func() {
		defer h.flights.lingering.Add(-1)
		defer h.leave(f)
		if stays {
			select {
			case <-f.done:
			case <-purpose:
			}
		}
	})
	return fmt.Errorf("still dialling: %w", ctx.Err())
}

// board joins the dial to a peer, or starts one. A new address supersedes the dial under way.
func (h *Host) board(to peer.AddrInfo) *flight {
	h.flights.mu.Lock()
	defer h.flights.mu.Unlock()
	old := h.flights.byPeer[to.ID]
	if old != nil && old.users > 0 &&
		!slices.ContainsFunc(to.Addrs, func(a multiaddr.Multiaddr) bool { return !multiaddr.Contains(old.to.Addrs, a) }) {
		old.users++
		return old
	}
	ctx, cancel := context.WithTimeout(h.ctx, network.DialPeerTimeout)
	f := &flight{to: to, cancel: cancel, users: 1, done: make(chan struct{})}
	h.flights.byPeer[to.ID] = f
	h.cfg.Tasks.Go(func() {
		if old != nil {
			old.cancel()
			<-old.done
		}
		f.err = h.dial(ctx, to)
		h.flights.mu.Lock()
		defer h.flights.mu.Unlock()
		if close(f.done); h.flights.byPeer[to.ID] == f {
			delete(h.flights.byPeer, to.ID)
		}
		if task.Stop(h.flights.tidy); h.ctx.Err() == nil {
			h.flights.tidy = h.cfg.Tasks.After(max(redial.Memory, holeLife), func() {
				h.dialer.Tidy()
				h.reach.tidy()
				h.conns.tidy()
			})
		}
	})
	return f
}

func (h *Host) leave(f *flight) {
	h.flights.mu.Lock()
	defer h.flights.mu.Unlock()
	if f.users--; f.users == 0 {
		f.cancel()
	}
}

func (h *Host) dial(ctx context.Context, to peer.AddrInfo) error {
	select {
	case <-time.After(courtesy):
	case <-ctx.Done():
		return ctx.Err()
	}
	if h.usable(to.ID) {
		return nil
	}
	if h.cfg.LimitedConns {
		ctx = network.WithAllowLimitedConn(ctx, "gossip")
	}
	h.reach.noteDial(to.ID)
	ours, err := h.dialer.Dial(ctx, to)
	if ours != nil {
		h.conns.adopt(ours)
	}
	return err
}

// usable reports whether the host has a connection with p that we may use.
func (h *Host) usable(p peer.ID) bool {
	state := h.raw.Network().Connectedness(p)
	return state == network.Connected || state == network.Limited && h.cfg.LimitedConns
}

// onlyLimited reports whether the host's connections with p are of a kind that we may not use.
func (h *Host) onlyLimited(p peer.ID) bool {
	return !h.cfg.LimitedConns && h.raw.Network().Connectedness(p) == network.Limited
}

// Direct reports whether the host has a connection with p that is not limited.
func (h *Host) Direct(p peer.ID) bool { return h.raw.Network().Connectedness(p) == network.Connected }

// reachable is like usable, and tells the user of a peer that only a limit keeps from us.
func (h *Host) reachable(p peer.ID) bool {
	if h.onlyLimited(p) {
		h.cfg.Log.StreamError(p, fault.ErrLimited)
	}
	return h.usable(p)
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
