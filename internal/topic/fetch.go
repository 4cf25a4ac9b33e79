package topic

import (
	"slices"
	"time"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// maxPage is the most that a keeper sends for one Fetch, but for its last batch.
const maxPage = 1 << 20

// leastRate is how many bytes a second a keeper must send, or a keeper could keep the reader from what is live by a trickle.
const leastRate = 4 << 10

// rounding is how far the times in cursors and stores may be off.
const rounding = time.Millisecond

// A fetch brings a feed batches from one keeper at a time. A scan takes all that were stored
// since a time, with at most two pages unread. A repair takes one page of one gap.
type fetch struct {
	feed *Feed
	gap  *slot // nil for a scan
	ask  wire.Fetch

	keeper   *keeper // nil between two
	ruledOut []*keeper
	asking   bool    // a Page is due
	more     bool    // there is a page to ask for
	expected int     // batches that Pages have announced
	allowed  int     // bytes that may yet come
	heardAt  instant // from the keeper, or when we asked it
	askAt    instant // not before
	askedAt  instant
	stalled  bool    // it waits for the reader
	fruitAt  instant // up to when its batches, or the reader's pace, account for the time
	slots    deque.Deque[*slot]

	doubted  bool    // a GapUncertain waits for its outcome
	owed     bool    // the reader is to be told if something may be missing, and has not been
	admitted bool    // it has been told, so its position may pass what the keeper lacks
	first    instant // from, before the reader made progress
	from     instant // a scan is for what was published since
	served   bool    // a keeper has been taken for the scan
	covers   bool    // the keeper says that it has all of that
	spare    bool    // it does not, and only adds to the neighbours' past: after a crash, its disk may be all that has a batch
	best     *keeper // of those that do not, the one that has most
	bestAge  instant
}

func (f *Feed) startScan(from time.Time, doubted bool) {
	f.phase, f.toldCut = scanning, false
	f.scan = &fetch{feed: f, from: f.t.instantOf(from) + rounding, fruitAt: f.t.now, doubted: doubted, owed: doubted || f.resumed}
	f.scan.first = f.scan.from
	f.scan.advance()
	if f.scan != nil {
		f.live.lag()
	}
}

func (f *Feed) startRepair(gap *slot, after uint64) {
	f.repair = &fetch{feed: f, gap: gap, ruledOut: f.t.keepers.andSlow(f.t, gap.asked), fruitAt: f.t.now}
	f.repair.ask = wire.Fetch{Source: gap.Source, After: after, Through: gap.last()}
	f.live.lag()
}

func (x *fetch) pageSize() int { return min(maxPage, x.feed.t.tree.Allowance()/2+1) }

func (x *fetch) advance() {
	f, t := x.feed, x.feed.t
	waiting := x.asking || x.expected > 0
	if x.gap == nil && !waiting && x.unread() > x.pageSize() {
		x.stalled = true // The reader's pace is not the keeper's fault.
	} else if x.stalled {
		x.stalled, x.fruitAt = false, t.now
	}
	switch k := x.keeper; {
	case k == nil:
	case t.now >= x.fruitAt+pastTimeouts*t.cfg.Timeout && !x.stalled && (waiting || x.more):
		x.ruledOut, x.covers = append(x.ruledOut, k), false
		k.wasted(t, t.now-x.fruitAt)
		x.fruitAt = t.now
		x.hangUp()
	case waiting && t.now >= x.heardAt+t.cfg.Timeout && k != &t.keepers.self && t.env.Receiving(k.ID):
		x.heardAt = t.now
	case waiting && t.now >= x.heardAt+t.cfg.Timeout:
		k.failingSince = max(x.heardAt, 1)
		k.wasted(t, t.cfg.Timeout)
		x.fail()
	case !waiting && !x.more:
		if x.gap != nil || x.slots.Len() == 0 && f.next.Len() == 0 {
			x.end()
		}
		return
	}
	if x.keeper == nil && !x.dial() {
		if x.gap != nil || x.slots.Len() == 0 && f.next.Len() == 0 {
			x.end()
		}
		return
	}
	if x.more && !x.asking && t.now >= x.askAt && x.allowed+x.unread() <= x.pageSize() {
		// The keeper counts the age from when it gets this, which may be after a dial.
		x.asking, x.heardAt, x.askedAt, x.ask.Bytes, x.ask.Age = true, t.now, t.now, x.pageSize(), max(t.now-x.from, 0)+t.cfg.Timeout
		if x.keeper == &t.keepers.self {
			t.retention.read(x.ask, true, func(m wire.Message) { t.onFetched("", m) })
		} else {
			t.sendFor(usedToFetch, x.keeper.Contact, x.ask)
		}
	}
}

func (x *fetch) unread() int {
	if x.slots.Len() == 0 {
		return 0
	}
	return x.slots.Back().offset - x.slots.Front().offset + x.slots.Front().cost
}

// dial turns to the next keeper, and reports false if there is none.
func (x *fetch) dial() bool {
	f, t := x.feed, x.feed.t
	k := t.keepers.choose(t, x.ruledOut, x.gap != nil || !f.wholeBatches)
	if len(x.ruledOut) > 2*maxKeepers { // New ones may be named without end.
		k = nil
	}
	if k == nil && x.best != nil {
		k, x.best, x.bestAge = x.best, nil, never
	}
	if k == nil {
		return false
	}
	t.fetches++
	x.keeper, x.more, x.askAt, x.ask.ID = k, true, k.retryAt, t.fetches
	if x.gap == nil { // A place in one keeper's store means nothing in another's.
		if x.ask.After = 0; !x.doubted {
			x.from = t.instantOf(f.at.From()) + rounding
		}
	} else if x.slots.Len() > 0 {
		x.ask.After = max(x.ask.After, x.slots.Back().last())
	}
	return true
}

func (x *fetch) hangUp() {
	t, k := x.feed.t, x.keeper
	x.keeper, x.asking, x.more, x.expected, x.allowed, x.ask.ID = nil, false, false, 0, 0, 0
	if k != nil && k != &t.keepers.self && t.findFetch(func(other *fetch) bool { return other.keeper != nil && other.keeper.ID == k.ID }) == nil {
		t.letGo(usedToFetch, k.ID)
	}
}

func (x *fetch) fail() {
	t := x.feed.t
	if x.keeper != &t.keepers.self {
		x.keeper.fail(t)
	}
	if x.keeper == &t.keepers.self || x.best != nil && !x.owed { // A replay makes do with the best that answers.
		x.ruledOut = append(x.ruledOut, x.keeper)
	}
	x.covers = false
	x.hangUp()
}

func (x *fetch) end() {
	f, t := x.feed, x.feed.t
	if x.gap != nil {
		x.endRepair()
		return
	}
	x.hangUp()
	f.scan, f.phase, f.pastEnd = nil, following, t.now
	switch {
	case x.covers:
		f.coveredFrom, f.coveredUntil = x.first, max(x.askedAt, 1)
		if f.accountsFrom == -never && f.caughtUpDue && !f.blind {
			t.tree.Reassure(x.first - 2*rounding)
		}
	case x.doubted, x.served, x.from < f.accountsFrom && !f.blind:
		x.admit()
	}
}

// admit tells the reader that something may be missing. That comes before the batches of a keeper that
// lacks some, since a cursor that is taken among them has passed what it lacks.
func (x *fetch) admit() {
	if x.owed {
		x.owed, x.admitted = false, true
		x.feed.tellUncertain()
	}
}

// liveSuffices reports whether the neighbours' word is enough, if no keeper has everything.
// A keeper passes for an old member, but has only its store to show for it.
func (x *fetch) liveSuffices() bool {
	f := x.feed
	return f.resumed && !x.doubted && !x.served && !f.blind && x.from >= max(f.accountsFrom, f.t.now-f.t.cfg.HistoryAge)
}

// endRepair puts what has come before the gap, which is looked at again after it.
func (x *fetch) endRepair() {
	f := x.feed
	for x.gap.lacks > 0 && x.slots.Len() > 0 && (x.slots.Back().lacks >= x.gap.lacks || x.slots.Len() > 1) {
		f.release(x.slots.PopBack()) // It is no better than what we have.
	}
	if x.gap.asked = x.ruledOut; x.keeper != nil && (x.slots.Len() == 0 || x.slots.Back().last() <= x.ask.After) {
		x.gap.asked = append(x.gap.asked, x.keeper)
	} else if x.keeper == nil { // Nobody is left.
		x.gap.asked = append(slices.Clone(f.t.keepers.known), &f.t.keepers.self)
	}
	for x.slots.Len() > 0 {
		s := x.slots.PopBack()
		s.asked = append(slices.Clone(x.ruledOut), x.keeper)
		f.next.PushFront(s)
	}
	if first := f.next.Front(); first != x.gap && first.First > x.gap.First { // It must be told even if the source is not listed.
		if _, listed := f.at.Reached(first.Source); !listed {
			lost := x.gap.Event
			lost.Count = first.First - lost.First
			f.next.PushFront(&slot{Event: lost, asked: first.asked})
		}
	}
	x.hangUp()
	f.repair = nil
}

func (t *Topic) findFetch(match func(*fetch) bool) *fetch {
	for _, f := range t.feeds {
		for _, x := range [...]*fetch{f.scan, f.repair} {
			if x != nil && match(x) {
				return x
			}
		}
	}
	return nil
}

// fetchFor returns the fetch that a keeper's answer is for, or nil. We ourselves are "".
func (t *Topic) fetchFor(p peer.ID, id uint64) *fetch {
	return t.findFetch(func(x *fetch) bool { return x.keeper != nil && x.keeper.ID == p && x.ask.ID == id })
}

func (t *Topic) onFetched(from peer.ID, m wire.Message) {
	switch m := m.(type) {
	case wire.Page:
		if x := t.fetchFor(from, m.ID); x != nil && x.asking {
			x.onPage(m)
		}
	case wire.Stored:
		if x := t.fetchFor(from, m.ID); x != nil && x.expected > 0 {
			x.onStored(m)
		}
	}
}

func (x *fetch) onPage(m wire.Page) {
	t, k := x.feed.t, x.keeper
	x.asking, x.heardAt, k.failingSince, k.retryAt = false, t.now, 0, 0
	if m.Busy {
		x.askAt = t.now + t.cfg.Timeout/100
		return
	}
	if covers := t.now-m.Complete <= x.from; x.gap == nil && x.ask.After == 0 {
		if x.covers = covers; !covers && x.bestAge != never {
			if x.ruledOut = append(x.ruledOut, k); x.best == nil || m.Complete > x.bestAge {
				x.best, x.bestAge = k, m.Complete
			}
			if x.best != k || t.keepers.choose(t, x.ruledOut, false) != nil {
				x.hangUp()
				return
			}
			x.best, x.bestAge = nil, never
		}
		x.spare = !covers && x.liveSuffices()
	} else if x.gap == nil {
		x.covers = x.covers && (covers || !x.doubted && t.now-m.Complete <= t.instantOf(x.feed.at.From()))
	}
	if x.served = x.served || !x.spare; !x.covers && !x.spare {
		x.admit()
	}
	if x.expected += m.Count; m.Count > 0 {
		x.allowed += x.ask.Bytes
	}
	if x.more = m.Next != 0 && x.gap == nil; x.more {
		x.ask.After = m.Next
	}
}

func (x *fetch) onStored(m wire.Stored) {
	f, t, b := x.feed, x.feed.t, m.Batch
	wrong := x.gap != nil && (b.Source != x.gap.Source || b.First > x.ask.Through || x.slots.Len() > 0 && b.First <= x.slots.Back().last())
	if wrong || b.Direct || x.allowed <= -max(t.cfg.MaxMessageSize, batch.MaxBytes)-maxPage {
		x.ruledOut = append(x.ruledOut, x.keeper)
		x.fail()
		return
	}
	via := x.keeper.ID
	if via == "" {
		via = t.cfg.Self.Publisher
	}
	s := f.charge(&slot{Event: messagesOf(b, via, t.now-m.Age), scanned: x.gap == nil, spare: x.spare})
	if b.Lacks(t.cfg.MaxMessageSize) { // One keeper's refusal is not another's.
		s.lacks, s.asked = b.Stubs, []*keeper{x.keeper}
	}
	if x.slots.Len() > 0 {
		s.offset = x.slots.Back().offset + x.slots.Back().cost
	}
	x.slots.PushBack(s)
	t.stats.Fetched += s.Count
	x.fruitAt = min(t.now, x.fruitAt+time.Duration(s.cost)*time.Second/leastRate)
	if x.heardAt, x.expected, x.allowed = t.now, x.expected-1, x.allowed-s.cost; x.expected == 0 {
		x.allowed = 0
	}
	reached, _ := f.at.Reached(s.Source)
	s.stale = s.last() <= reached
	if s.unjudged = (t.cfg.Validate || t.cfg.IDs) && !s.stale; s.unjudged {
		f.readBack.add(f, s)
	}
}

func (x *fetch) deadline() instant {
	switch {
	case x == nil:
		return never
	case x.asking || x.expected > 0:
		return x.heardAt + x.feed.t.cfg.Timeout
	case x.more && x.askAt > x.feed.t.now:
		return x.askAt
	}
	return never
}

func (t *Topic) failFetches(p peer.ID) {
	delete(t.uses, p)
	if k := t.keepers.find(p); k != nil {
		k.fail(t)
	}
	t.dropFetches(p)
}

func (t *Topic) dropFetches(p peer.ID) {
	asks := func(x *fetch) bool { return x.keeper != nil && x.keeper.ID == p }
	for x := t.findFetch(asks); x != nil; x = t.findFetch(asks) {
		x.fail()
	}
}

// readBack judges what a feed fetches. It is apart from the live Judge, to which the same
// messages would be repeats, or a flood.
type readBack struct{ judge *judge.Judge }

// drop lets go of the Judge, which starts no call unless it is Run.
func (r *readBack) drop() { r.judge = nil }

func (r *readBack) add(f *Feed, s *slot) {
	t := f.t
	if r.judge == nil {
		cfg := judge.Config{Calls: true, Concurrency: t.cfg.Concurrency, Timeout: t.cfg.Timeout, HistoryAge: t.cfg.HistoryAge}
		r.judge = judge.New(cfg, t.cfg.HistoryBytes/8, judgeEnv{t})
	}
	r.judge.Add(t.now, judge.Case{Batch: s.Batch, Via: s.Peer, Line: s.Source, Report: func(b *batch.Batch, through uint64) {
		if through == b.Last() {
			s.Batch, s.unjudged = b, false
		}
	}})
}

func (r *readBack) run(now instant) {
	if r.judge != nil {
		r.judge.Run(now)
	}
}

func (r *readBack) deadline() instant {
	if r.judge == nil {
		return never
	}
	return r.judge.Deadline()
}
