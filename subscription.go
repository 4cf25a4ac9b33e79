package gossip

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"sync"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// A Subscription yields the events of a topic. It keeps its handle alive.
//
// Read it or close it: publishers slow down for an open subscription that is
// behind, as far as [WithPatience] allows.
type Subscription struct {
	topic *Topic
	inbox *subscription

	// The lock comes before the topic's, which readers take once per batch.
	mu     sync.Mutex
	ready  []Event // the rest of the batch that is being read
	buffer []Event
}

// Subscribe returns a new subscription. A handle's first one starts at Join, and
// until Subscribe it holds what the history does: anything older is a [GapLagged].
// Later ones start now. Each gets a [NeighborUp] for the neighbours that the node
// has when it starts.
func (t *Topic) Subscribe() (*Subscription, error) {
	h, state := t.h, t.h.topic
	state.enter()
	defer state.exit()
	if h.closed {
		return nil, h.errorf("subscribe to", ErrClosed)
	}
	inbox := h.first
	if h.first = nil; inbox == nil {
		inbox = state.newSubscription(h)
	}
	inbox.claimed = true
	s := &Subscription{topic: t, inbox: inbox}
	// Setting a flag is all that a cleanup may safely do to a synctest bubble.
	runtime.AddCleanup(s, func(inbox *subscription) { inbox.dropped.Store(true) }, inbox)
	return s, nil
}

// Next returns the next event, waiting for one if need be. A call that ctx ends
// consumes nothing. After the handle has ended, Next returns the events that
// were left, and then [ErrClosed].
func (s *Subscription) Next(ctx context.Context) (Event, error) {
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		e, arrival := s.poll()
		if e != nil {
			return e, nil
		}
		if arrival == nil {
			return nil, s.topic.h.errorf("subscription to", ErrClosed)
		}
		select {
		case <-arrival:
		case <-ctx.Done():
		}
	}
}

// poll returns an event, or else a channel to wait on, or else neither at the end.
func (s *Subscription) poll() (Event, <-chan struct{}) {
	s.mu.Lock()
	var next item
	if len(s.ready) == 0 {
		var arrival <-chan struct{}
		if next, arrival = s.inbox.take(); next.Batch == nil {
			s.mu.Unlock()
			return next.event, arrival
		}
		s.unpack(next.Delivery)
	}
	e := s.ready[0]
	s.ready[0], s.ready = nil, s.ready[1:]
	s.mu.Unlock()
	if next.counted {
		s.inbox.read(next.Entry)
	}
	return e, nil
}

// unpack turns a batch into events, with one allocation for all of its messages.
func (s *Subscription) unpack(d plumtree.Delivery) {
	b, t := d.Batch, s.topic.h.topic
	messages := make([]Message, 0, int(b.Count)-b.Stubs)
	events := s.buffer[:0]
	var gap *Gap
	for seq, item := range b.All() {
		switch {
		case !item.Stub:
			messages = append(messages, t.message(b, d.Via, seq, item.Bytes))
			events, gap = append(events, &messages[len(messages)-1]), nil
		case gap != nil:
			gap.Count++
		default:
			source := gapSource(b)
			gap = &Gap{From: source.Publisher, Epoch: source.Epoch, Count: 1, Reason: GapRejected}
			events = append(events, gap)
		}
	}
	s.ready, s.buffer = events, events
}

// Events yields events until the subscription ends, or until ctx does, whose
// error is then the last thing it yields.
func (s *Subscription) Events(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		for {
			e, err := s.Next(ctx)
			if errors.Is(err, ErrClosed) || !yield(e, err) || err != nil {
				return
			}
		}
	}
}

// Close ends the subscription and drops what it holds. The handle stays in the topic.
func (s *Subscription) Close() {
	s.mu.Lock()
	s.ready, s.buffer = nil, nil
	t := s.topic.h.topic
	t.enter()
	s.mu.Unlock()
	defer t.exit()
	s.inbox.discard()
}
