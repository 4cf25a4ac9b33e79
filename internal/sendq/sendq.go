// Package sendq is what one peer has yet to be sent: its order, its bounds, the
// turns that topics take in it, and its scrubbing.
//
// A Queue has no lock and touches no stream. The peer's lock guards it, and the
// peer decides when to seal it.
package sendq

import (
	"fmt"
	"maps"
	"sync/atomic"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// maxOfferedBytes is how much data topics may queue for a peer, or 1/128 of the
	// memory limit if that is less. The rest waits in their histories.
	maxOfferedBytes = 1 << 20
	// smallBatch is the largest batch that skips the line of busy topics.
	smallBatch = 8 << 10
	// turnQuantum is about how much a topic in that line may queue in one turn.
	turnQuantum = 64 << 10
	// maxControl is how many unread control messages it takes to count as stalled.
	maxControl = 1 << 17
	// maxRefusals is the length beyond which a queue takes no answer to a stranger.
	maxRefusals = 1 << 13
	// writeRound is about how much the writer takes at a time, and so how long a hint waits.
	writeRound = 64 << 10
	// maxQuietBytes is how much of quiet publishers' data may wait ahead of the rest.
	maxQuietBytes = 128 << 10
	// piecesAfter is how much data may overtake a piece.
	piecesAfter = 256 << 10
)

// A Pool is the limits and the totals of all of a node's queues. It is safe for concurrent use.
type Pool struct {
	MemoryLimit, MaxMessageSize int

	bytes, control atomic.Int64
	scrubbed       atomic.Uint64
}

// Bytes returns what the queues hold.
func (p *Pool) Bytes() int { return int(p.bytes.Load()) }

// Scrubbed returns how many messages were dropped unsent.
func (p *Pool) Scrubbed() uint64 { return p.scrubbed.Load() }

// Backlogged reports whether all peers together have left too many control messages
// unread. The bound is never below that of one peer, which an honest burst stays under.
func (p *Pool) Backlogged() bool {
	return p.control.Load() > int64(max(maxControl, p.MemoryLimit/8/controlCost))
}

// A Topic is a user of a queue.
type Topic interface {
	comparable
	Name() string
}

// A Queue is open until Seal. A sealed one is empty, has no users, and stays so.
type Queue[T Topic] struct {
	pool     *Pool // nil once sealed
	messages ordered
	requests map[string]wire.Request // by topic, while it is the last thing that the topic has said

	users   map[T]bool // true for exactly those in line
	line    deque.Deque[T]
	turn    T
	quantum int // what turn may still queue
}

// New returns an open queue.
func New[T Topic](pool *Pool) *Queue[T] {
	return &Queue[T]{pool: pool, requests: make(map[string]wire.Request), users: make(map[T]bool)}
}

// Len returns how many messages wait.
func (q *Queue[T]) Len() int { return q.messages.len() }

// Bytes returns what they take.
func (q *Queue[T]) Bytes() int { return q.messages.bytes() }

// Control returns how many of them are not Data.
func (q *Queue[T]) Control() int { return q.messages.control.Len() }

// Bulk returns the bytes of the pieces and stored batches among them.
func (q *Queue[T]) Bulk() int { return q.messages.pieceBytes }

// InUse reports whether any topic needs the peer.
func (q *Queue[T]) InUse() bool { return len(q.users) > 0 }

// Users returns the topics that need the peer.
func (q *Queue[T]) Users() (users []T) {
	for t := range q.users {
		users = append(users, t)
	}
	return users
}

// Acquire makes t a user, and reports false if the queue is sealed.
func (q *Queue[T]) Acquire(t T) bool {
	if q.pool != nil {
		q.users[t] = false
	}
	return q.pool != nil
}

// Release undoes Acquire. What t has queued stays.
func (q *Queue[T]) Release(t T) {
	if q.users[t] {
		q.line.Remove(q.line.Index(func(other T) bool { return other == t }))
	}
	delete(q.users, t)
	delete(q.requests, t.Name())
}

// edit keeps the pool's totals in step with a change, and returns how many messages it removed.
func (q *Queue[T]) edit(change func()) (removed int) {
	if q.pool == nil {
		return 0
	}
	length, bytes, control := q.Len(), q.messages.bytes(), q.Control()
	change()
	q.pool.bytes.Add(int64(q.messages.bytes() - bytes))
	q.pool.control.Add(int64(q.Control() - control))
	return length - q.Len()
}

func (q *Queue[T]) push(topic string, m wire.Message) {
	q.edit(func() { q.messages.push(topic, m) })
}

// Send queues a message. It fails if the peer has let so much pile up that it must be dropped.
func (q *Queue[T]) Send(topic string, m wire.Message) error {
	if q.pool == nil {
		return nil
	}
	if q.Control() >= maxControl || q.messages.dataBytes+q.messages.pieceBytes > q.pool.MemoryLimit/2+4*max(q.pool.MaxMessageSize, batch.MaxBytes) {
		return fmt.Errorf("%w: %d messages of %d bytes are queued", fault.ErrStalled, q.Len(), q.messages.bytes())
	}
	if request, ok := m.(wire.Request); ok {
		q.requests[topic] = request
	} else {
		delete(q.requests, topic)
	}
	q.push(topic, m)
	return nil
}

// Refuse answers a Request that no topic of ours takes, if there is room.
func (q *Queue[T]) Refuse(topic string, link wire.LinkID, reason wire.Reason) {
	if q.Len() < maxRefusals {
		q.push(topic, wire.Disconnect{Link: link, Reason: reason})
	}
}

// RepeatRequests queues again the Requests that an ended stream left open. Their
// answers wait for the next stream, and a failure on the peer's side would scrub
// them unknown to us.
func (q *Queue[T]) RepeatRequests() {
	written := maps.Clone(q.requests)
	for e := range q.messages.control.Iter() {
		if request, ok := e.Message.(wire.Request); ok && request == written[e.Topic] {
			delete(written, e.Topic)
		}
	}
	for topic, request := range written {
		q.push(topic, request)
	}
}

func (q *Queue[T]) offerLimit() int { return min(maxOfferedBytes, q.pool.MemoryLimit/128+1) }

// Offer queues data if there is room, and it is quiet or it is t's turn. Otherwise t joins
// the line, and NextInLine returns it when its turn comes.
func (q *Queue[T]) Offer(t T, d wire.Data) bool {
	waiting, isUser := q.users[t]
	if !isUser {
		return false
	}
	cost, queued, limit := d.Batch.Cost(), q.messages.dataBytes, q.offerLimit()
	switch {
	case queued < limit && q.line.Len() == 0:
	case q.messages.quietBytes < limit && q.messages.overtakes(t.Name(), d):
	case queued < limit && q.turn == t && q.quantum > 0:
		q.quantum -= cost
	case queued < 2*limit && cost <= smallBatch && !waiting && q.turn != t:
	default:
		if !waiting {
			q.users[t] = true
			q.line.PushBack(t)
		}
		return false
	}
	q.push(t.Name(), d)
	return true
}

// NextInLine gives the turn to the topic that has waited longest, if there is room.
func (q *Queue[T]) NextInLine() (t T, ok bool) {
	if ok = q.line.Len() > 0 && q.messages.dataBytes < q.offerLimit(); ok {
		t, q.quantum = q.line.PopFront(), turnQuantum
		q.users[t] = false
	}
	q.turn = t
	return t, ok
}

// Take appends the next round of messages for the writer.
func (q *Queue[T]) Take(round []wire.Addressed) []wire.Addressed {
	q.edit(func() {
		for taken := 0; taken < writeRound && q.Len() > 0; {
			e := q.messages.pop()
			taken += e.cost
			round = append(round, e.Addressed)
			if _, isPiece := e.Message.(wire.Piece); isPiece {
				return // What is queued meanwhile waits for no second one.
			}
		}
	})
	return round
}

// Scrub drops the data of a topic that one side has left.
func (q *Queue[T]) Scrub(topic string) { q.scrub(func() { q.messages.dropData(topic) }) }

// Seal drops everything for good, so that nothing of it can appear on a later stream.
func (q *Queue[T]) Seal() {
	q.scrub(func() { q.messages = ordered{} })
	*q = Queue[T]{}
}

func (q *Queue[T]) scrub(drop func()) {
	if removed := q.edit(drop); removed > 0 {
		q.pool.scrubbed.Add(uint64(removed))
	}
}
