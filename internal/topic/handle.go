package topic

import (
	"slices"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// handleState is how far a handle is on its way out. A dash changes nothing.
//
//	state     | Leave, others open | Leave as the last, or Shutdown | its messages settle | GiveUp, or the topic ends
//	open      | flushing           | departing                      | -                   | ended
//	flushing  | -                  | -                              | ended               | ended
//	departing | -                  | -                              | -                   | ended
type handleState uint8

const (
	handleOpen handleState = iota
	handleFlushing
	handleDeparting
	handleEnded
)

// A Handle is one Join's claim on the topic, which is left with the last of them.
// Its methods may be called at any time, unless they say otherwise.
type Handle struct {
	topic  *Topic
	state  handleState
	first  *Feed    // started by Open, until Subscribe claims it
	flush  progress // while flushing
	asked  bool     // Leave has been called, which Shutdown does not count as
	orphan bool     // its losses go to Env.Unreported

	published Marks  // its last seq in each lane
	pending   uint64 // its messages that are not settled
	lost      uint64 // those that failed
	reported  uint64 // how many of the lost a call has returned
}

// Open returns a new handle, or nil if the topic is being left. Its first subscription
// begins at start, with what the history has of that.
func (t *Topic) Open(start Start) *Handle {
	if t.leave.stage != staying {
		return nil
	}
	h := &Handle{topic: t}
	live := t.readers.open(h, t.neighbors)
	h.first = t.newFeed(live, start)
	t.handles = append(t.handles, h)
	at, lost := &h.first.at, func(loss plumtree.Loss) { live.notify(expired(loss)) }
	if h.first.resumed {
		t.tree.Missing(t.instantOf(at.Since), at.Reached, lost, func(s batch.Source, count uint64) {
			live.notify(Event{Kind: GapUncertain, Source: s, Count: count})
		})
	}
	if h.first.caughtUpDue {
		t.tree.Replay(t.time(), t.now-t.instantOf(at.Since),
			func(d plumtree.Delivery) {
				entry := t.readers.borrow(d)
				live.lend(entry, nil)
				t.history.Return(entry)
			}, lost)
	}
	return h
}

// Closed reports whether the handle takes no more work.
func (h *Handle) Closed() bool { return h.state != handleOpen }

// Ended reports whether its leave is over.
func (h *Handle) Ended() bool { return h.state == handleEnded }

// Subscribe returns the subscription that Open started, and from then on new ones.
// The handle must not be Closed.
func (h *Handle) Subscribe(r Reader) *Feed {
	t, f := h.topic, h.first
	if h.first = nil; f == nil {
		f = t.newFeed(t.readers.open(h, t.neighbors), Start{})
	}
	f.live.state, f.live.reader = keepingUp, r
	return f
}

// Published returns the mark that Settled must reach for all that it has published so far.
func (h *Handle) Published() Marks { return h.published }

// Settled reports whether its messages up to a mark have their outcome.
func (h *Handle) Settled(upTo Marks) bool { return h.Ended() || h.topic.ledger.unsettled(upTo) == 0 }

// Reported returns the figure that a call passes to Report when it ends. So of calls
// that overlap, none returns nil because another has reported the loss.
func (h *Handle) Reported() uint64 { return h.reported }

// Report returns how many messages have failed beyond that figure.
func (h *Handle) Report(since uint64) uint64 {
	h.reported = h.lost
	return h.lost - since
}

// Leave closes the handle. It ends once its messages are settled, or for the last
// one, once the topic has been left. It reports whether it is the first such call.
func (h *Handle) Leave() (first bool) {
	t := h.topic
	if first, h.asked = !h.asked, true; h.Closed() {
		return first
	}
	h.state, h.flush = handleFlushing, t.newProgress()
	if !slices.ContainsFunc(t.handles, func(other *Handle) bool { return !other.Closed() }) {
		h.state, t.leave.stage = handleDeparting, sealing
	}
	return first
}

// Drop is Leave for a handle that the application can no longer reach.
func (h *Handle) Drop() {
	h.orphan = true
	h.Leave()
}

// GiveUp ends a leaving handle at once, and the topic too unless another call waits for that.
func (h *Handle) GiveUp() {
	if t := h.topic; len(t.handles) == 1 && !h.orphan && !h.Ended() {
		t.Quit()
	}
	h.end()
}

// end counts what is not settled as lost. The messages themselves stay in the ledger.
func (h *Handle) end() {
	if h.Ended() {
		return
	}
	t := h.topic
	h.state, h.first = handleEnded, nil
	h.lost, h.pending = h.lost+h.pending, 0
	t.handles = slices.DeleteFunc(t.handles, func(other *Handle) bool { return other == h })
	for _, s := range slices.Backward(t.readers.subs) {
		if s.handle == h {
			s.finish()
		}
	}
	if h.orphan && h.lost > h.reported {
		t.env.Unreported(h.lost - h.reported)
	}
}

// Shutdown drops every handle. It may be called at any time.
func (t *Topic) Shutdown() {
	for _, h := range t.handles {
		if h.orphan = true; !h.Closed() {
			h.state = handleDeparting
		}
	}
	t.leave.stage = max(t.leave.stage, sealing)
}

func (t *Topic) advanceHandles() {
	for _, h := range slices.Backward(t.handles) {
		if h.state == handleFlushing && t.ledger.sealedUpTo(h.published) && t.over(&h.flush, t.ledger.unsettled(h.published)) {
			h.end()
		}
	}
}
