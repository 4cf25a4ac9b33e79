package driver

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A Peer is one unbroken, ordered exchange with a remote node. One that comes back
// after a failure is another Peer. Its methods only queue, and may be called under a
// topic's lock. It calls the topic with no lock held.
type Peer interface {
	ID() peer.ID
	// Acquire makes t a user of the peer, and reports false if the peer is gone.
	Acquire(t *Topic) bool
	// Release lets the stream end, behind what is queued, if t was its last user.
	Release(t *Topic)
	Send(t *Topic, m wire.Message)
	// Offer queues data if there is room. If not, [Topic.Resume] follows once there is.
	Offer(t *Topic, d wire.Data) bool
	// Refuse answers a Request that no topic takes.
	Refuse(topic string, link wire.LinkID, reason wire.Reason)
	// Scrub drops the data that t has queued.
	Scrub(t *Topic)
	// Moving reports whether the peer is working through a backlog of our bytes.
	Moving() bool
	// Queued returns how many bytes of pieces and stored batches wait for it.
	Queued() int
	// Receiving reports whether a frame of the peer's is arriving, however slowly.
	Receiving() bool
	// Checked notes that the peer has made us check a signature, and whether that brought news.
	Checked(signer peer.ID, news bool)
	// Failure returns why the peer is gone, or nil if it has not failed.
	Failure() error
	// AwaitRelease waits until the stream has ended or is needed again. It alone may block.
	AwaitRelease(ctx context.Context)
}

// peers is those that a topic uses. The state machine hears only of these, so a late
// report of an earlier Peer with the same ID changes nothing.
type peers struct {
	byID     map[peer.ID]Peer
	sender   Peer   // whose message this step handles
	refused  []Peer // gone before this step could acquire them
	released []Peer // let go of by the leave
	afar     bool   // one that may be in the topic was at a public address
}

// Receive handles a message on the reader of p's stream. An error is the peer's fault.
func (t *Topic) Receive(p Peer, from wire.Contact, m wire.Message) error {
	switch m := m.(type) {
	case wire.Membership:
		t.receiveMembership(p, from, m)
	case wire.Broadcast:
		return t.receiveBroadcast(p, from, m)
	}
	return nil
}

func (t *Topic) receiveBroadcast(p Peer, from wire.Contact, m wire.Broadcast) error {
	m, signed := t.cfg.Filter.Broadcast(m)
	if m == nil {
		return nil
	}
	unverified := false
	t.stepFor(p, func() {
		// What brings nothing new is handled without the cost of a signature.
		if unverified = signed != nil && !t.core.Stale(m); !unverified {
			t.core.Receive(from, m)
		}
	})
	if !unverified {
		return nil
	}
	if err := signed.Verify(t.names.Signed()); err != nil {
		return fault.Violation("topic %q: %w", t.cfg.Name, err)
	}
	news := false
	t.stepFor(p, func() { news = t.core.ReceiveVerified(from, m) })
	about, _ := wire.SourceOf(m)
	p.Checked(about.Publisher, news)
	return nil
}

func (t *Topic) receiveMembership(p Peer, from wire.Contact, m wire.Membership) {
	request, unanswered := m.(wire.Request)
	reason := wire.Left // if the topic has ended just now
	if !t.cfg.Filter.Admits(p.ID()) {
		reason = wire.Barred
		t.stepFor(p, func() { t.core.Exclude(p.ID()) })
	} else if m = t.cfg.Filter.Membership(m); m != nil {
		t.stepFor(p, func() {
			d, ends := m.(wire.Disconnect)
			unanswered, t.peers.afar = false, t.peers.afar || from.Afar && (!ends || d.Reason != wire.Left)
			t.core.Receive(from, m)
		})
	}
	if unanswered {
		p.Refuse(t.WireName(p.ID()), request.Link, reason)
	}
}

// stepFor runs a step for something that came from p, unless p has failed since.
func (t *Topic) stepFor(p Peer, f func()) {
	t.Step(func() {
		if p.Failure() != nil {
			return
		}
		t.peers.sender = p
		// A new stream may speak before the old one's failure has reached us.
		if old := t.peers.byID[p.ID()]; old != nil && old != p {
			t.failPeer(old)
		}
		t.applyMemory()
		f()
		t.peers.sender = nil
	})
}

// PeerFailed notes that p is gone, with all that was queued for it.
func (t *Topic) PeerFailed(p Peer) { t.Step(func() { t.failPeer(p) }) }

func (t *Topic) failPeer(p Peer) {
	if t.peers.byID[p.ID()] == p && !t.core.Ended() {
		delete(t.peers.byID, p.ID())
		t.core.Failed(p.ID(), p.Failure())
	}
}

func (t *Topic) failRefusedPeers() (any bool) {
	refused := t.peers.refused
	t.peers.refused = nil
	for _, p := range refused {
		t.failPeer(p)
	}
	return len(refused) > 0
}

// PeerDeparted notes the peer's Goodbye, which says that it has no link left.
func (t *Topic) PeerDeparted(p Peer) {
	t.Step(func() {
		if t.peers.byID[p.ID()] == p {
			t.peers.sender = p
			t.core.Departed(p.ID())
			t.peers.sender = nil
		}
	})
}

// Resume offers the peer more data, now that its queue has room.
func (t *Topic) Resume(p Peer) {
	t.Step(func() {
		if t.peers.byID[p.ID()] == p {
			t.core.Resume(p.ID())
		}
	})
}

// AwaitReleased waits for the streams that the leave has ended, so that the neighbours
// hear of it even if the host is closed next.
func (t *Topic) AwaitReleased(ctx context.Context, limit time.Duration) {
	t.mu.Lock()
	released := t.peers.released
	t.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	for _, p := range released {
		p.AwaitRelease(ctx)
	}
}

// env carries out what the state machine decides. It runs under the topic's lock, so it only queues.
type env struct{ t *Topic }

// Send acquires the peer if we have not yet. An answer goes to the very Peer that
// asked, even if that is gone: it must not appear on a new stream.
func (e env) Send(to wire.Contact, m wire.Message) {
	t := e.t
	p := t.peers.byID[to.ID]
	if p == nil {
		if p = t.peers.sender; p == nil || p.ID() != to.ID {
			p = t.Node.Acquire(t, to, t.search.addrs[to.ID])
		} else if !p.Acquire(t) {
			t.peers.refused = append(t.peers.refused, p)
		}
		if p == nil {
			return
		}
		t.peers.byID[to.ID] = p
	}
	p.Send(t, m)
}

func (e env) Offer(to peer.ID, d wire.Data) bool {
	p := e.t.peers.byID[to]
	return p != nil && p.Offer(e.t, d)
}

func (e env) Scrub(id peer.ID) {
	if p := e.t.peers.byID[id]; p != nil {
		p.Scrub(e.t)
	}
}

func (e env) Release(id peer.ID) {
	t := e.t
	if p := t.peers.byID[id]; p != nil {
		delete(t.peers.byID, id)
		if p.Release(t); t.core.Ended() || t.core.Leaving() && len(t.peers.released) < t.cfg.Topic.Active {
			t.peers.released = append(t.peers.released, p)
		}
	}
}

func (e env) Moving(id peer.ID) bool {
	p := e.t.peers.byID[id]
	return p != nil && p.Moving()
}

func (e env) Receiving(id peer.ID) bool {
	p := e.t.peers.byID[id]
	return p != nil && p.Receiving()
}

func (e env) Join(a *plumtree.Assembly) {
	t := e.t
	t.Tasks.Go(func() {
		b := a.Join()
		t.Step(func() { t.core.Joined(a, b) })
	})
}

func (e env) Dialable() topic.Dialable {
	switch can, known := e.t.Host.Dialable(e.t.peers.afar); {
	case can:
		return topic.IsDialable
	case known:
		return topic.IsNotDialable
	}
	return topic.MayBeDialable
}

func (e env) Self() wire.Contact      { return e.t.Host.Self() }
func (e env) WantPeers()              { e.t.wantPeers() }
func (e env) Unreported(count uint64) { e.t.Node.Unreported(e.t, count) }
