// Package plumtree is the broadcast state machine of one topic: a tree per
// publisher, repaired from a history. It has no IO, lock, goroutine or clock.
// Callers pass the time in, and effects leave through an [Env].
//
// Every batch and header passed in must have been verified, unless
// [Tree.Stale] said that it brings nothing new.
package plumtree

import (
	"container/list"
	"math"
	"slices"
	"time"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Config is what a Tree is made with.
type Config struct {
	Self           batch.Source
	MaxMessageSize int
	HistoryAge     time.Duration
	HistoryBytes   int
	Replay         time.Duration // we also want what was published this long before New
	Patience       time.Duration // how long an unread message holds Publish back
	Timeout        time.Duration // how long a neighbour may owe us something
	Validate       bool          // batches pass through Env.Validate
}

// Env takes a Tree's effects. Its methods must not call back into the Tree.
type Env interface {
	// Send queues a message. Data may be overtaken, except as [wire.FollowsData] says.
	Send(to peer.ID, m wire.Broadcast)
	// Offer queues data if there is room. If not, [Tree.Resume] is due once there is.
	Offer(to peer.ID, d wire.Data) bool
	// Validate asks for a later call of [Tree.Validated].
	Validate(j *Job)
	// Deliver hands over a batch, and returns how many readers will call [Tree.Read] for it.
	Deliver(d Delivery) (readers int)
	// Lost reports that the next count messages of a source are not to be had.
	Lost(source batch.Source, count uint64)
	// Settled reports the fate of our next count messages. Direct ones are counted apart.
	Settled(direct bool, count uint64, o Outcome)
}

// A Delivery is the next batch of a source. Its stubs were rejected.
type Delivery struct {
	Batch *batch.Batch
	Via   peer.ID
	Entry *Entry // for Tree.Read; nil if nobody waits for the reader
}

// Counters tell how many payloads a Tree has received.
type Counters struct {
	Copies     uint64 // all of them
	Duplicates uint64 // those that it had already
	Repairs    uint64 // new ones that it had to ask for
}

// An instant is a time, counted from the making of the Tree.
type instant = time.Duration

const never instant = math.MaxInt64

// Forever is what longer settings are cut to, so that sums of them cannot overflow.
const Forever = 5 * 365 * 24 * time.Hour

// A Tree is one node's part in the broadcast trees of a topic.
type Tree struct {
	cfg      Config
	env      Env
	origin   time.Time
	now      instant
	horizon  instant // we want what was published since
	counters Counters

	links     []*link // by slot, with nil for a free one
	contacts  int     // members that we know of besides
	sources   map[batch.Source]*source
	byIdle    list.List // the verified sources of others, longest idle first
	bookmarks bookmarks

	history  deque.Deque[*Entry] // what may be evicted, oldest first
	emptied  int                 // entries of forgotten sources, since the history was last swept
	held     int                 // bytes in the history, with our unconfirmed batches
	parked   int                 // bytes that wait for a hole to fill, or for the validator
	crowded  bool
	capacity int // HistoryBytes, or less while memory is short

	unreported   []*source // those with a Have or Confirm due at reportAt
	horizonMoved bool
	reportAt     instant
	stuck        []*source // those that wait on a repair timer
	repairAt     instant

	own   ledger
	pace  pacer
	load  load
	leave *departure // nil until we start to leave
}

// New returns the Tree of a node that joins now.
func New(now time.Time, cfg Config, env Env) *Tree {
	for _, d := range []*time.Duration{&cfg.HistoryAge, &cfg.Replay, &cfg.Patience, &cfg.Timeout} {
		*d = min(*d, Forever)
	}
	t := &Tree{
		cfg: cfg, env: env, origin: now, horizon: -cfg.Replay, capacity: cfg.HistoryBytes,
		sources: make(map[batch.Source]*source), reportAt: never, repairAt: never,
	}
	t.own.source = &source{id: cfg.Self, started: true, first: 1}
	t.sources[cfg.Self] = t.own.source
	return t
}

// setTime keeps time from running backwards, since callers race for their lock.
func (t *Tree) setTime(now time.Time) { t.now = max(t.now, now.Sub(t.origin)) }

// Counters returns the totals so far.
func (t *Tree) Counters() Counters { return t.counters }

// Parent returns the neighbour that feeds us a source, or "".
func (t *Tree) Parent(id batch.Source) peer.ID {
	if s := t.sources[id]; s != nil && s.parent != nil {
		return s.parent.peer
	}
	return ""
}

// Sources returns how many sources we keep state for, our own included.
func (t *Tree) Sources() int { return len(t.sources) }

// Stale reports whether Receive would take nothing from m's header that a
// signature must vouch for. Such a message need not be verified.
func (t *Tree) Stale(m wire.Broadcast) bool {
	switch m := m.(type) {
	case wire.Data:
		s := t.sources[m.Batch.Source]
		return s != nil && s.top != nil && !m.Batch.Direct && s.started && m.Batch.Last() <= min(s.got, s.top.Last())
	case wire.Scout:
		s := t.sources[m.Header.Source]
		return s != nil && s.top != nil && m.Header.Last() <= s.scouted
	}
	return true
}

// Receive takes a message from a peer. Those of strangers are dropped: they
// were sent before the link ended.
func (t *Tree) Receive(now time.Time, from peer.ID, m wire.Broadcast) {
	t.setTime(now)
	l := t.link(from)
	if l == nil {
		return
	}
	switch m := m.(type) {
	case wire.Ask:
		t.onAsk(l, m)
	case wire.Answer:
		t.onAnswer(l, m)
	case wire.Data:
		t.onData(l, m)
	case wire.Scout:
		t.onScout(l, m)
	case wire.Graft:
		t.onGraft(l, m)
	case wire.Prune:
		t.onPrune(l, m)
	case wire.Have:
		t.onHave(l, m)
	case wire.Confirm:
		t.onConfirm(l, m)
	}
}

// Deadline returns when Tick is next due, or zero if it is not.
func (t *Tree) Deadline() time.Time {
	at := min(t.reportAt, t.repairAt, t.expiryAt(), t.roomAt())
	for l := range t.eachLink {
		if l.pausedUntil != 0 {
			at = min(at, l.pausedUntil)
		}
	}
	if at == never {
		return time.Time{}
	}
	return t.origin.Add(at)
}

// Tick does what has fallen due.
func (t *Tree) Tick(now time.Time) {
	t.setTime(now)
	t.expire()
	t.pace.forget(0, t.now-t.cfg.Patience)
	if t.now >= t.repairAt {
		t.repairStuck()
	}
	if t.now >= t.reportAt {
		t.reportAll()
	}
	for l := range t.eachLink {
		if l.pausedUntil != 0 && t.now >= l.pausedUntil {
			l.pausedUntil, l.credit = 0, 0
			t.feedBacklog(l)
		}
	}
}

// allSources returns the verified sources, in an order that does not depend on
// the map. It is a copy, so the caller may do what reorders or forgets them.
func (t *Tree) allSources() []*source {
	all := append(make([]*source, 0, t.byIdle.Len()+1), t.own.source)
	for el := t.byIdle.Front(); el != nil; el = el.Next() {
		all = append(all, el.Value.(*source))
	}
	return all
}

// dropFirst shortens a queue without keeping its first element alive.
func dropFirst[T any](queue []T) []T {
	if len(queue) == 1 {
		return nil
	}
	clear(queue[:1])
	return queue[1:]
}

func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(items, func(other T) bool { return other == item })
}
