package gossip

import (
	"errors"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

var errLinkLost = errors.New("the peer has lost the link")

// effects carries out what a topic's state machines decide. It runs under the
// topic's lock, so it only queues.
type effects struct{ *topicState }

func (t effects) Send(to wire.Contact, m wire.Message) {
	if p := t.port(to); p != nil {
		if err := p.send(t.name, m); err != nil {
			t.afterwards(func() { p.abort(err) })
		}
	}
}

// port returns the peer's state, and holds it if we do not yet. An answer goes to
// the very state that asked, even if that is gone: it must not appear on a new stream.
func (t effects) port(to wire.Contact) *peerState {
	p := t.ports[to.ID]
	switch {
	case p != nil:
		return p
	case t.sender != nil && t.sender.id == to.ID:
		if p = t.sender; !p.hold(t.topicState) {
			t.unheld = append(t.unheld, p)
		}
	default:
		if p = t.node.hold(t.topicState, to, t.bootstrap[to.ID]); p == nil {
			return nil
		}
	}
	t.ports[to.ID] = p
	return p
}

func (t effects) Offer(to peer.ID, d wire.Data) bool {
	p := t.ports[to]
	return p != nil && p.offer(t.topicState, d)
}

func (t effects) Release(id peer.ID) {
	if p := t.ports[id]; p != nil {
		delete(t.ports, id)
		p.release(t.topicState)
		if t.phase == topicLeaving && len(t.released) < 2*t.cfg.active {
			t.released = append(t.released, p)
		}
	}
}

func (t effects) Moving(id peer.ID) bool {
	if p := t.ports[id]; p != nil {
		s := p.currentStream()
		return s != nil && s.dog.moving()
	}
	return false
}

func (t effects) Self() wire.Contact { return *t.node.self.Load() }

func (t effects) Up(id peer.ID) {
	t.port(wire.Contact{ID: id})
	t.neighbors++
	t.lastError = nil
	for _, s := range t.subs {
		s.notify(&NeighborUp{Peer: id})
	}
}

func (t effects) Down(id peer.ID, why hyparview.Cause) {
	t.neighbors--
	down := NeighborDown{Peer: id}
	switch {
	case why == hyparview.Left:
		down.Reason = DownLeft
		if p := t.ports[id]; p != nil {
			p.scrub(t.name)
		}
	case why == hyparview.Evicted:
		down.Reason = DownEvicted
	case errors.Is(t.failing, errBlocked):
		down.Reason = DownBlocked
	case errors.Is(t.failing, errStalled):
		down.Reason, down.Err = DownStalled, t.failing
	case t.failing != nil:
		down.Reason, down.Err = DownFailed, t.failing
	default:
		down.Reason, down.Err = DownFailed, errLinkLost
	}
	if t.phase == topicLeaving && why == hyparview.Left && t.sender == nil {
		return // It is we who leave.
	}
	for _, s := range t.subs {
		s.notify(new(down))
	}
}

func (t effects) WantPeers() {
	if t.started {
		t.findPeers()
		t.afterwards(func() { t.suggest(t.node.speakers()) })
	}
}

func (t effects) Validate(j *plumtree.Job) { t.queueJob(j) }

func (t effects) Deliver(d plumtree.Delivery) (readers int) {
	if b := d.Batch; b.Publisher != t.self.Publisher || b.Epoch != t.self.Epoch {
		t.stats.Delivered += uint64(b.Count) - uint64(b.Stubs)
		t.stats.Rejected += uint64(b.Stubs)
	}
	for i := len(t.subs) - 1; i >= 0; i-- { // A dropped one removes itself.
		if t.subs[i].deliver(d) {
			readers++
		}
	}
	return readers
}

func (t effects) Lost(source batch.Source, count uint64) {
	t.stats.Expired += count
	for _, s := range t.subs {
		s.lose(source, count)
	}
}

func (t effects) Settled(direct bool, count uint64, o plumtree.Outcome) {
	t.settle(laneOf(direct), count, o)
}
