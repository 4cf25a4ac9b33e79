package gossip

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// receive handles a message on the reader of s. An error is the peer's fault.
func (t *topicState) receive(s *stream, m wire.Message) error {
	var header *batch.Header
	switch typed := m.(type) {
	case wire.Membership:
		t.receiveMembership(s, typed)
		return nil
	case wire.Scout:
		header = typed.Header
	case wire.Data:
		if t.node.isBlocked(typed.Batch.Publisher) {
			typed.Batch = typed.Batch.Unwanted()
			m = typed
		} else if limit := t.node.cfg.maxMessageSize; typed.Batch.Largest > limit {
			typed.Batch = typed.Batch.Within(limit)
			m = typed
		}
		header = &typed.Batch.Header
	}
	if header != nil && header.Epoch == 0 {
		return nil // Readers are promised that no message has it. A relay may be innocent.
	}
	handled := true
	t.hear(s, func(now time.Time) {
		// What brings nothing new is handled without the cost of a signature.
		if handled = header == nil || t.overlay.Tree.Stale(m.(wire.Broadcast)); handled {
			t.overlay.Receive(now, s.remote.Self, m)
		}
	})
	if handled {
		return nil
	}
	if err := header.Verify(t.name); err != nil {
		return violation("topic %q: %w", t.name, err)
	}
	t.hear(s, func(now time.Time) { t.overlay.Receive(now, s.remote.Self, m) })
	return nil
}

// hear runs a step for something that came on s, unless s has failed since.
func (t *topicState) hear(s *stream, f func(now time.Time)) {
	p := s.peer
	t.step(func(now time.Time) {
		if p.failure() != nil {
			return
		}
		// A new stream may speak before the old one's failure has reached us.
		t.sender = p
		if old := t.ports[p.id]; old != nil && old != p {
			t.losePeer(old)
		}
		t.overlay.Tree.SetCrowded(t.node.memory.crowded())
		f(now)
		t.sender = nil
	})
}

func (t *topicState) receiveMembership(s *stream, m wire.Membership) {
	p := s.peer
	request, isRequest := m.(wire.Request)
	if !t.admits(p.id) {
		t.hear(s, func(now time.Time) {
			linked := t.overlay.View.IsNeighbor(p.id)
			if t.overlay.Drop(now, p.id); linked {
				p.scrub(t.name) // Nor does it get what is queued already.
			}
		})
		if isRequest {
			p.refuse(t.name, request.Link, wire.Refused)
		}
		return
	}
	refused := func(c wire.Contact) bool { return !t.admits(c.ID) }
	switch typed := m.(type) {
	case wire.ForwardJoin:
		if refused(typed.Joiner) {
			return
		}
	case wire.Shuffle:
		typed.Contacts = slices.DeleteFunc(typed.Contacts, refused)
		m = typed
	case wire.Disconnect:
		typed.Contacts = slices.DeleteFunc(typed.Contacts, refused)
		m = typed
	}
	heard := false
	t.hear(s, func(now time.Time) {
		heard = true
		if d, ok := m.(wire.Disconnect); ok && d.Reason == wire.Left && t.neighbors == 0 {
			t.lastError = fmt.Errorf("peer %s is not in the topic", p.id)
		}
		t.overlay.Receive(now, s.remote.Self, m)
	})
	if isRequest && !heard { // The topic ended just now.
		p.refuse(t.name, request.Link, wire.Left)
	}
}

// admits runs the application's callback, and so must be called without a lock.
func (t *topicState) admits(p peer.ID) bool {
	return p != t.self.Publisher && !t.node.isBlocked(p) && (t.cfg.admission == nil || t.cfg.admission(p))
}

func (t *topicState) peerFailed(p *peerState) { t.step(func(time.Time) { t.losePeer(p) }) }

// losePeer tells the state machines of a failure, unless p is not the state that
// we hold: then they have heard of it already, or have since let the peer go.
func (t *topicState) losePeer(p *peerState) {
	if t.ports[p.id] != p {
		return
	}
	delete(t.ports, p.id)
	t.failing = p.failure()
	t.lastError = fmt.Errorf("peer %s: %w", p.id, t.failing)
	t.overlay.Failed(t.now, p.id)
	t.failing = nil
}

// peerDeparted notes the peer's Goodbye, which says that it has no link left.
func (t *topicState) peerDeparted(p *peerState) {
	t.step(func(now time.Time) {
		if t.ports[p.id] == p {
			t.sender = p
			t.overlay.Departed(now, p.id)
			t.sender = nil
		}
	})
}

// resume offers the peer more data, now that its queue has room.
func (t *topicState) resume(p *peerState) {
	t.step(func(now time.Time) {
		if t.ports[p.id] == p {
			t.overlay.Tree.Resume(now, p.id)
		}
	})
}
