package gossip

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
)

// This file is what the node tells its application: subscriptions, their events, and errors.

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
	owner   weak.Pointer[Subscription]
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
	s.reader.owner = weak.Make(s)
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

// An Event is a [*Message], [*Gap], [*CaughtUp], [*NeighborUp] or [*NeighborDown]. Later
// versions may add kinds, so ignore those you do not know.
type Event interface{ event() }

// A Message is one published payload. A node hears its own messages too.
type Message struct {
	Topic string
	// From is the publisher, whose signature has been verified.
	From peer.ID
	// ReceivedFrom is the neighbour that passed the message on, or ourselves.
	ReceivedFrom peer.ID
	// Epoch is drawn anew each time the publisher joins, and is never 0. Seq
	// counts from 1 within it, and is 0 for a message sent with [ToNeighbors].
	Epoch, Seq uint64
	// Time is what the publisher's clock said when it signed the message's batch.
	// The signature covers it.
	Time time.Time
	// Data is shared with other readers: do not modify it. It keeps its whole
	// batch in memory, so copy a small payload that you keep for long.
	Data []byte
	// ValidatorData is what this node's validator set it to: see [WithValidator].
	// It is shared with other readers too, and kept for as long as the message is.
	ValidatorData any
}

// A Gap stands for Count messages of one publisher's epoch that the subscription
// will not get. It comes in their place, before that publisher's next message.
//
// Epoch is 0 for messages sent with [ToNeighbors]. From is empty too once a reader
// has lagged behind more publishers than a topic keeps track of.
type Gap struct {
	From         peer.ID
	Epoch, Count uint64
	Reason       GapReason
}

// CaughtUp comes once on a subscription that resumes or replays, when the past has been
// delivered or counted in gaps. What follows it is live.
type CaughtUp struct{}

// A Cursor is a subscription's position: see [Subscription.Cursor]. It is opaque, has a
// version, and is safe to store. It names the topic's recent publishers.
type Cursor []byte

// A Standing is what the node has seen of a peer in one topic. The counts halve in ten minutes.
type Standing struct {
	Peer peer.ID
	// Score is 0 for a stranger, and at most 1. It decides whom we ask for messages, and whom
	// we keep as a neighbour. At -1 the peer is shunned: it gets no link, and what it publishes
	// is rejected. Only [ErrInvalid] and [Topic.SetOpinion] bring it there.
	Score float64
	// Kept and Broken count its recent promises to supply a message.
	Kept, Broken float64
	// Invalid counts what it published or vouched for that was [ErrInvalid], and doubles while it is shunned.
	Invalid float64
	// Delay is how long it takes to keep a promise, or 0 if that is unknown.
	Delay time.Duration
	// Opinion is the application's part of the Score.
	Opinion float64
}

// NeighborUp says that a peer has become a neighbour in the topic. Neighbours
// are a few of the members, not a roster. The events of one peer alternate.
type NeighborUp struct{ Peer peer.ID }

// NeighborDown says that a peer is no longer a neighbour.
type NeighborDown struct {
	Peer   peer.ID
	Reason DownReason
	// Err is the cause, for [DownFailed] and [DownStalled].
	Err error
}

func (*Message) event()      {}
func (*CaughtUp) event()     {}
func (*Gap) event()          {}
func (*NeighborUp) event()   {}
func (*NeighborDown) event() {}

// GapReason says why messages are missing. Zero is no reason.
type GapReason uint8

const (
	// GapLagged says that the subscription fell too far behind.
	GapLagged GapReason = iota + 1
	// GapExpired says that no neighbour holds the messages any more.
	GapExpired
	// GapRejected says that a validator refused the messages, here or on every
	// path to here, that they exceed a size or rate limit, or that their publisher is blocked or shunned.
	GapRejected
	// GapUncertain says that messages may have been published since the Join which no
	// member within reach can supply or date. Count is an upper bound. If not even their
	// publisher is known, as after an outage longer than anyone remembers, From is empty and Count is 0.
	GapUncertain
)

// String returns "lagged", "expired", "rejected" or "uncertain".
func (r GapReason) String() string {
	return reasonName(uint8(r), "lagged", "expired", "rejected", "uncertain")
}

// DownReason says why a neighbour went. Zero is no reason.
type DownReason uint8

const (
	// DownLeft says that one side left the topic. It follows the last message that the peer sent.
	DownLeft DownReason = iota + 1
	// DownEvicted says that one side gave the link up, usually for another neighbour.
	DownEvicted
	// DownFailed says that the stream failed.
	DownFailed
	// DownStalled says that the peer owed an answer and moved no bytes for the peer timeout.
	DownStalled
	// DownBlocked says that [Node.Block] was called for the peer.
	DownBlocked
)

// String returns "left", "evicted", "failed", "stalled" or "blocked".
func (r DownReason) String() string {
	return reasonName(uint8(r), "left", "evicted", "failed", "stalled", "blocked")
}

func reasonName(reason uint8, names ...string) string {
	if reason == 0 || int(reason) > len(names) {
		return "reason(" + strconv.Itoa(int(reason)) + ")"
	}
	return names[reason-1]
}

// These errors come wrapped. Test for them with [errors.Is].
var (
	// ErrClosed says that the node, the topic handle or the subscription has ended.
	ErrClosed = errors.New("closed")
	// ErrTooLarge says that a payload exceeds [WithMaxMessageSize].
	ErrTooLarge = errors.New("message too large")
	// ErrRejected says that our own validator refused a message.
	ErrRejected = errors.New("message rejected")
	// ErrUndelivered says that no neighbour has confirmed a message. It may have
	// arrived all the same.
	ErrUndelivered = errors.New("message undelivered")
	// ErrDuplicateID, in [NeighborDown.Err], says that two live hosts have one key: ours,
	// or the neighbour's. A node keeps the stream of one and refuses the other.
	ErrDuplicateID = fault.ErrDuplicateID
)

// A validator returns these, wrapped or not: see [WithValidator].
var (
	// ErrLater says that the message cannot be judged yet, as a block whose parent is missing.
	// It is judged again when another message of the topic is accepted, and on [Topic.Revalidate].
	// Its publisher's later messages are judged meanwhile, and delivered after it.
	//
	// It is rejected, at nobody's cost, after three peer timeouts or the history's age. If
	// more than 4 MiB or 4096 messages are held up, that happens after half a peer timeout.
	ErrLater = errors.New("cannot be judged yet")
	// ErrInvalid rejects a message that no honest member would have published. Its publisher
	// loses [Standing], and is shunned at about the fifth. So is a neighbour that passed
	// it on, if that has declared that it validates.
	ErrInvalid = errors.New("invalid message")
)

// UndeliveredError counts the messages of a topic that no neighbour has
// confirmed. It matches [ErrUndelivered].
type UndeliveredError struct {
	Topic string
	Count uint64
}

func (e *UndeliveredError) Error() string {
	if e.Count == 1 {
		return fmt.Sprintf("1 message on %q undelivered", e.Topic)
	}
	return fmt.Sprintf("%d messages on %q undelivered", e.Count, e.Topic)
}

// Is reports whether target is [ErrUndelivered].
func (e *UndeliveredError) Is(target error) bool { return target == ErrUndelivered }
