// Package plumtree is the broadcast of one topic: a tree for each publisher, repaired
// from a history. It owns the watermarks, and what we and each neighbour know of
// each other's. It neither chooses neighbours nor follows our own messages to their
// outcome, and it has no IO, lock, goroutine or clock.
//
// A [Tree] is three parts around the tables that they share:
//
//	upstream    who feeds us: it takes batches in, finds holes and repairs them
//	downstream  whom we feed: it sends children what they lack
//	reporter    what we say of ourselves, in Have and Confirm
//
// Each writes only its own half of a source and of an edge, and calls only the parts below it.
//
// Every batch and header passed in must have been verified, unless
// [Tree.Stale] said that it brings nothing new.
package plumtree

import (
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/standing"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Config is what a Tree is made with.
type Config struct {
	Self           batch.Source
	MaxMessageSize int
	HistoryAge     time.Duration
	HistoryBytes   int
	Replay         time.Duration  // we also want what was published this long before New
	Timeout        time.Duration  // how long a neighbour may owe us something
	Validate       bool           // batches pass through Env.Validate
	EarlyRelay     bool           // pieces are passed on before that
	Lenient        bool           // no validator of the application's is behind Env.Validate, so we vouch for nothing
	Retains        bool           // we confirm only what Env.Stored says
	Standing       *standing.Book // its times count from New
}

// Env takes a Tree's effects. Its methods must not call back into the Tree.
type Env interface {
	// Send queues a message. Data may be overtaken, except as [wire.FollowsData] says.
	Send(to peer.ID, m wire.Broadcast)
	// Offer queues data if there is room. If not, [Tree.Resume] is due once there is.
	Offer(to peer.ID, d wire.Data) bool
	// Validate asks for later calls of [Tree.Validated], in the order of the job's line.
	Validate(j *Job)
	// DropLine says that a line's jobs need no verdict. Each is still to come back whole, in any order.
	DropLine(line any)
	// Join asks for a later call of [Tree.Joined].
	Join(a *Assembly)
	// Receiving reports whether a frame of a neighbour's is arriving, however slowly.
	Receiving(p peer.ID) bool
	// Deliver hands over a batch, and returns how many readers will call [Tree.Read] for it.
	Deliver(d Delivery) (readers int)
	// Lost reports that the next messages of a source are not to be had.
	Lost(l Loss)
	// Uncertain reports that up to count messages before a source's first may have been
	// missed. With the zero source, nothing is known of them at all.
	Uncertain(source batch.Source, count uint64)
	// Stored is called only if we retain the topic. It returns the run of a source's seqs, up to
	// the last that is synced, in which the disk has all that the history has.
	Stored(source batch.Source) (after, through uint64)
	// AskFurther asks for a link with a member other than our neighbours, and reports
	// whether there is anybody left to try. It is repeated while the need lasts.
	AskFurther() bool
}

// A Delivery is the next messages of a source. Its stubs were rejected.
type Delivery struct {
	Batch *batch.Batch // a whole batch, or a part that a slow validator has got through
	Via   peer.ID
	Entry *history.Entry // of the batch that this ends; nil if that is not in the history
}

// A Loss is a run of messages that are not to be had.
type Loss struct {
	Source       batch.Source
	First, Count uint64
	Born         time.Duration // of the last, at the latest
}

// Counters tell how many payloads a Tree has received.
type Counters struct {
	Copies     uint64 // all of them
	Duplicates uint64 // those that it had already
	Repairs    uint64 // new ones that it had to ask for

	PiecesReceived, PiecesServed uint64
}

// An instant is a time, counted from the making of the Tree.
type instant = time.Duration

const never instant = math.MaxInt64

var noSource batch.Source

// Forever is what longer settings are cut to, so that sums of them cannot overflow.
const Forever = 5 * 365 * 24 * time.Hour

// tables is what the parts of a Tree share.
type tables struct {
	cfg    Config
	env    Env
	origin time.Time
	now    instant // never runs backwards
	joined instant // 0, less any time that we may have slept or been stopped
	slept  time.Duration

	links    links
	sources  sources
	history  *history.Store
	capacity int // HistoryBytes, or less while memory is short
	load     load
	servedAt instant // when we last sent a piece
	counters Counters
}

// A Tree is one node's part in the broadcast trees of a topic.
type Tree struct {
	tables
	up     upstream
	down   downstream
	report reporter
}

// New returns the Tree of a node that joins now. The times in store count from now too.
func New(now time.Time, cfg Config, store *history.Store, env Env) *Tree {
	for _, d := range []*time.Duration{&cfg.HistoryAge, &cfg.Replay, &cfg.Timeout} {
		*d = min(*d, Forever)
	}
	t := &Tree{tables: tables{cfg: cfg, env: env, origin: now, history: store, capacity: cfg.HistoryBytes}}
	t.links.slots = []*link{writerSlot: nil}
	t.sources.init(cfg.Self, -cfg.Replay)
	t.report = reporter{
		tables: &t.tables, due: worklist{at: never, bit: listedForReport}, orphaned: worklist{at: never, bit: listedAsOrphaned},
		inCustody: worklist{at: never, bit: listedInCustody},
	}
	t.down = downstream{tables: &t.tables}
	t.up = upstream{
		tables: &t.tables, down: &t.down, report: &t.report,
		buffer: buffer{tables: &t.tables}, repairs: worklist{at: never, bit: listedForRepair},
		notices: notices{lookAt: never, toldAt: -never}, pending: make(map[peer.ID][]*source), pulling: pulling{lookAt: never, retryAt: never},
	}
	return t
}

func (t *Tree) setTime(now time.Time) { t.now = max(t.now, now.Sub(t.origin)) }

// wall is what the wall clock shows, unless it has been set back.
func (t *tables) wall() time.Time { return t.origin.Add(t.now + t.slept) }

// Leap notes that d may have passed unseen, if the machine slept, or may not, if its clock
// was set. Either way we err towards sending more: what each member wants reaches d further
// back, and the messages that we hold grow no older.
func (t *Tree) Leap(now time.Time, d time.Duration) {
	t.setTime(now)
	t.slept += d
	starts := []*instant{&t.joined, &t.sources.since, &t.sources.horizon, &t.sources.bookmarks.lostThrough, &t.up.notices.toldAt}
	starts = append(starts, &t.up.notices.suppliedFrom, &t.up.notices.suppliedTo)
	for l := range t.links.all {
		starts = append(starts, &l.horizon, &l.heardAt)
	}
	if n := t.up.notices.outage; n != nil {
		starts = append(starts, &n.born)
	}
	for _, at := range starts {
		if *at > -2*Forever {
			*at -= d
		}
	}
	t.report.moveHorizon(t.sources.horizon)
}

// Counters returns the totals so far.
func (t *Tree) Counters() Counters { return t.counters }

// Parent returns the neighbour that feeds us a source, or "".
func (t *Tree) Parent(id batch.Source) peer.ID {
	if s := t.sources.byID[id]; s != nil && s.parent != nil {
		return s.parent.peer
	}
	return ""
}

// Stale reports whether Receive would take nothing from m's header that a
// signature must vouch for. Such a message need not be verified.
func (t *Tree) Stale(m wire.Broadcast) bool {
	switch m := m.(type) {
	case wire.Data:
		return t.has(m.Batch)
	case wire.Outline:
		return t.has(m.Batch)
	case wire.Scout:
		s := t.sources.byID[m.Header.Source]
		return s != nil && s.top != nil && m.Header.Last() <= s.scouted
	case wire.Lack:
		s := t.sources.byID[m.Header.Source]
		return s != nil && s.top != nil && s.inquiry != nil && s.inquiry.said.Header != nil && sameHeader(m.Header, s.inquiry.said.Header)
	}
	return true
}

// has reports whether we have got past a batch, or have verified the same outline.
func (t *Tree) has(b *batch.Batch) bool {
	s := t.sources.byID[b.Source]
	if s == nil || s.top == nil || b.Direct {
		return false
	}
	a := s.assemblyAt(b.First)
	return s.phase == started && b.Last() <= min(s.received, s.top.Last()) || a != nil && b.IsOutline() && sameHeader(&b.Header, &a.outline.Header)
}

// Receive takes a message from a peer. Those of strangers are dropped: they
// were sent before the link ended.
func (t *Tree) Receive(now time.Time, from peer.ID, m wire.Broadcast) {
	t.setTime(now)
	l := t.links.find(from)
	if l == nil {
		return
	}
	l.heardAt = t.now
	if about, ok := wire.SourceOf(m); ok && l.isWriter() && about.Publisher != from {
		return
	}
	switch m := m.(type) {
	case wire.Ask:
		t.onAsk(l, m)
	case wire.Answer:
		t.onAnswer(l, m)
	case wire.Data:
		t.up.onData(l, m)
	case wire.Scout:
		t.up.onScout(l, m)
	case wire.Graft:
		t.down.onGraft(l, m)
	case wire.Prune:
		if s := t.down.onPrune(l, m); s != nil {
			t.report.changed(s)
		}
	case wire.Have:
		t.up.onHave(l, m)
	case wire.Confirm:
		t.onConfirm(l, m)
	case wire.Notice:
		t.up.onNotice(l, m)
	case wire.Lack:
		t.up.onLack(l, m)
	case wire.Outline:
		t.up.onOutline(l, m)
	case wire.Holding:
		t.up.onHolding(l, m)
	case wire.Pull:
		t.down.onPull(l, m)
	case wire.Piece:
		t.up.onPiece(l, m)
	}
	t.up.takeDeferred(l)
}

func (t *Tree) onConfirm(l *link, m wire.Confirm) {
	s := t.sources.byID[m.Source]
	if s == nil || m.Direct || s == t.sources.own && m.Watermark > s.delivered {
		return
	}
	e := s.edge(l)
	e.noteWatermark(m.Watermark)
	if m.Kept {
		e.kept = max(e.kept, m.Watermark)
	} else {
		e.read = m.Watermark - min(m.Unread, m.Watermark)
	}
	if s != t.sources.own {
		t.report.changed(s)
		t.up.repair(s)
	}
}

// Deadline returns when Tick is next due, or zero if it is not.
func (t *Tree) Deadline() time.Time {
	at := min(t.report.due.at, t.report.orphaned.at, t.up.repairs.at, t.up.pulling.lookAt, t.up.pulling.retryAt, t.up.noticesDueAt(), t.down.deadline(), t.expiryAt())
	if at == never {
		return time.Time{}
	}
	return t.origin.Add(at)
}

// Tick does what has fallen due.
func (t *Tree) Tick(now time.Time) {
	t.setTime(now)
	t.expire()
	t.up.tickPulls()
	t.up.tick()
	t.up.tickNotices()
	t.report.tick()
	t.down.tick()
}
