package gossip

import (
	"context"
	"errors"
	"iter"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
)

// A Subscription yields the events of a topic. It keeps its handle alive.
//
// Read it or close it: publishers slow down for an open subscription that is
// behind, as far as [WithPatience] allows.
type Subscription struct {
	topic  *Topic
	queue  *topic.Feed // the driver's lock guards it
	reader *reader

	// The lock comes before the topic's, which readers take once per batch.
	mu     sync.Mutex
	ready  []Event // the rest of the batch that is being read
	buffer []Event
	// Where that batch stands: its source, unless it is direct, and the first seq of each gap that is left.
	source    batch.Source
	gaps      []uint64
	abandoned cursor.Mark // where Close left it
}

// A reader is the part of a Subscription that the topic may refer to without keeping it alive.
type reader struct {
	arrival task.Signal // the driver's lock guards it
	gone    atomic.Bool
}

func (r *reader) Wake()      { r.arrival.Notify() }
func (r *reader) Gone() bool { return r.gone.Load() }

// Subscribe returns a new subscription. A handle's first one starts at Join, and
// until Subscribe it holds what the history does: anything older is a [GapLagged].
// Later ones start now. Each gets a [NeighborUp] for the neighbours that the node
// has when it starts.
func (t *Topic) Subscribe() (*Subscription, error) {
	t.driver.Enter()
	defer t.driver.Exit()
	if t.state.Closed() {
		return nil, t.errorf("subscribe to", ErrClosed)
	}
	s := &Subscription{topic: t, reader: new(reader)}
	s.queue = t.state.Subscribe(s.reader)
	// Setting a flag is all that a cleanup may safely do to a synctest bubble.
	runtime.AddCleanup(s, func(r *reader) { r.gone.Store(true) }, s.reader)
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
			return nil, s.topic.errorf("subscription to", ErrClosed)
		}
		select {
		case <-arrival:
		case <-ctx.Done():
		}
	}
}

// poll returns an event, or else a channel to wait on, or else neither at the end.
func (s *Subscription) poll() (_ Event, arrival <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for d := s.topic.driver; len(s.ready) == 0; { // A batch of repeats has no event.
		if d.Lock(); !s.queue.Ready() {
			defer d.Unlock()
			if !s.queue.Finished() {
				arrival = s.reader.arrival.Next()
			}
			return nil, arrival
		}
		d.Begin()
		next := s.queue.Take()
		if d.Exit(); next.Kind == topic.Messages {
			s.unpack(next.Batch, next.Peer)
		} else if next.Kind != 0 {
			return newEvent(next), nil
		}
	}
	e := s.ready[0]
	s.ready[0], s.ready = nil, s.ready[1:]
	if _, isGap := e.(*Gap); isGap {
		s.gaps = s.gaps[1:]
	}
	return e, nil
}

// Cursor returns the position just after the last event that Next has returned, for [WithResume].
// Save it in the same transaction as that event's work, and each message is handled exactly once.
//
// It takes 41 bytes, and about 63 for each recent publisher. It is exact for 1024 publishers that
// are active at once. Beyond that, resuming gives [GapUncertain]. It works after the end, too.
func (s *Subscription) Cursor() Cursor {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.topic.driver.Lock()
	defer s.topic.driver.Unlock()
	return s.queue.Cursor(s.unread())
}

// unread returns how far the batch in hand has been read, if any is left of it.
func (s *Subscription) unread() cursor.Mark {
	if len(s.ready) == 0 {
		return s.abandoned
	}
	if m, ok := s.ready[0].(*Message); ok {
		return cursor.Mark{Source: s.source, Seq: m.Seq - 1}
	}
	return cursor.Mark{Source: s.source, Seq: s.gaps[0] - 1}
}

// unpack turns a batch into events, with one allocation for all of its messages.
func (s *Subscription) unpack(b *batch.Batch, via peer.ID) {
	messages, events := make([]Message, 0, b.Shown()), s.buffer[:0]
	if s.source, s.gaps = b.Source, nil; b.Direct {
		s.source = batch.Source{}
	}
	topic.Unpack(b,
		func(seq uint64, payload []byte) {
			messages = append(messages, newMessage(s.topic.String(), &b.Header, via, seq, payload))
			m := &messages[len(messages)-1]
			m.ValidatorData, events = b.Note(seq).Data, append(events, m)
		},
		func(gap topic.Event) { events, s.gaps = append(events, newEvent(gap)), append(s.gaps, gap.First) })
	s.ready, s.buffer = events, events
}

func newMessage(topic string, h *batch.Header, via peer.ID, seq uint64, payload []byte) Message {
	if h.Direct {
		seq = 0
	}
	return Message{Topic: topic, From: h.Publisher, ReceivedFrom: via, Epoch: h.Epoch, Seq: seq, Time: time.Unix(0, h.Time), Data: payload}
}

var gapReasons = map[topic.Kind]GapReason{
	topic.GapLagged: GapLagged, topic.GapExpired: GapExpired, topic.GapRejected: GapRejected, topic.GapUncertain: GapUncertain,
}

// newEvent converts any event but a batch.
func newEvent(e topic.Event) Event {
	switch {
	case e.Kind.IsGap():
		return &Gap{From: e.Source.Publisher, Epoch: e.Source.Epoch, Count: e.Count, Reason: gapReasons[e.Kind]}
	case e.Kind == topic.CaughtUp:
		return &CaughtUp{}
	case e.Kind == topic.NeighborUp:
		return &NeighborUp{Peer: e.Peer}
	case e.Kind == topic.NeighborLeft:
		return &NeighborDown{Peer: e.Peer, Reason: DownLeft}
	case e.Kind == topic.NeighborEvicted:
		return &NeighborDown{Peer: e.Peer, Reason: DownEvicted}
	case errors.Is(e.Err, fault.ErrBlocked):
		return &NeighborDown{Peer: e.Peer, Reason: DownBlocked}
	case errors.Is(e.Err, fault.ErrStalled):
		return &NeighborDown{Peer: e.Peer, Reason: DownStalled, Err: e.Err}
	}
	return &NeighborDown{Peer: e.Peer, Reason: DownFailed, Err: e.Err}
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
	defer s.mu.Unlock()
	s.abandoned, s.ready, s.buffer = s.unread(), nil, nil
	s.topic.driver.Enter()
	defer s.topic.driver.Exit()
	s.queue.Close()
}
