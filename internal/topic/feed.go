package topic

import (
	"cmp"
	"slices"
	"time"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
)

// feedPhase is where a feed's events come from.
//
//	phase    | the neighbours have sent their past | no keeper has more | messages may be missing
//	settling | scanning                            | -                  | -
//	scanning | -                                   | following          | -
//	following| -                                   | -                  | scanning
type feedPhase uint8

const (
	following feedPhase = iota // the live subscription
	settling                   // nowhere yet
	scanning                   // a keeper's store
)

// A Feed is what one reader is told: a live Subscription, after the past that the reader
// has asked for, and with its gaps filled from the keepers. Whatever their origin, events pass
// one position, which drops what the reader has had and finds what it has not.
type Feed struct {
	t      *Topic
	live   *Subscription
	at     cursor.Position
	phase  feedPhase
	opened time.Time

	resumed      bool    // it has come with a position, and is owed everything since
	accountsFrom instant // since when the live subscription is told of everything; -never if the Tree goes on from our position
	// merges says that its events do not all come from the live subscription, and so may overlap.
	merges bool
	// wholeBatches is for our own store, which takes what it has had without harm.
	wholeBatches bool

	next deque.Deque[*slot] // what comes before anything else
	// The neighbours' past, in the order of its publication. It follows a scan's, but for what that lacks.
	held   deque.Deque[*slot]
	heldOf map[batch.Source][]*slot
	bytes  int // of the slots in those, and in the fetches

	scan, repair *fetch
	readBack     readBack
	// A scan has shown that nothing was missed between these; 0 if none has.
	coveredFrom, coveredUntil instant
	toldCut                   bool // during this scan, or since
	caughtUpDue               bool
	blind                     bool    // it went ahead before we had a neighbour, and starts again with the first
	pastEnd                   instant // of the last scan
	takenAt                   instant // when the event that was taken last had been queued
}

// A slot is an event on its way through a feed.
type slot struct {
	Event
	unjudged bool
	stale    bool // the reader had had it when it came, so it is not judged
	scanned  bool
	spare    bool      // it is of use only if it is whole, and next in its source
	lacks    int       // payloads that its keeper left out, and that we would have taken
	asked    []*keeper // in vain, for a gap or for those before a batch
	cost     int
	offset   int // the cost of the slots before it in its fetch
}

// A Start says where a feed begins. The zero value is now.
type Start struct {
	Replay   time.Duration
	Position *cursor.Position // overrides Replay; the feed takes it over
}

func (t *Topic) newFeed(live *Subscription, start Start) *Feed {
	f := &Feed{t: t, live: live, opened: t.wallAt(t.now), at: cursor.Start(t.wallAt(t.now - start.Replay)), merges: t.resumed != nil}
	if start.Position != nil {
		f.at, f.resumed, f.accountsFrom = *start.Position, true, t.tree.AccountsFrom()
		if start.Position == t.resumed {
			f.accountsFrom = -never
		}
	}
	if !f.resumed {
		f.at.Waive(t.wallAt(t.now)) // A replay goes only as far as the messages are held.
	}
	if f.resumed || start.Replay > 0 {
		f.phase, f.merges, f.caughtUpDue = settling, true, true
		t.past.wanted = true
	}
	if f.at.Cut() {
		f.tellUncertain()
	}
	t.feeds = append(t.feeds, f)
	return f
}

// tellUncertain queues a gap that no keeper is asked about.
func (f *Feed) tellUncertain() {
	f.next.PushBack(&slot{Event: Event{Kind: GapUncertain}, scanned: true})
}

// Ready reports whether Take may have an event. It needs no step.
func (f *Feed) Ready() bool {
	switch {
	case f.repair != nil:
		return false
	case f.next.Len() > 0:
		return !f.next.Front().unjudged
	case f.phase == scanning:
		return f.scan != nil && f.scan.slots.Len() > 0 && !f.scan.slots.Front().unjudged
	}
	return f.phase == following && (f.held.Len() > 0 || f.live.Ready() || f.caughtUpDue && f.pastIsOver())
}

// Finished reports whether no more events will come. It needs no step.
func (f *Feed) Finished() bool { return f.live.Finished() }

// Take returns the next event, or one of no Kind if it turns out that none is Ready.
func (f *Feed) Take() Event {
	for f.Ready() {
		if f.next.Len() == 0 {
			f.load()
		}
		s := f.next.PopFront()
		if f.leavesToLive(s) {
			f.release(s)
			continue
		}
		if f.keepsBack(s) {
			continue
		}
		if f.release(s); f.passes(s) {
			f.takenAt = s.at
			return s.Event
		}
	}
	return Event{}
}

// load puts the next event of the present phase in line.
func (f *Feed) load() {
	switch {
	case f.phase == scanning:
		f.hold()
		s := f.scan.slots.PopFront()
		earlier := f.heldOf[s.Source]
		for ; len(earlier) > 0 && earlier[0].First < s.First; earlier = earlier[1:] {
			f.next.PushBack(&slot{Event: earlier[0].Event})
			f.heldOf[s.Source] = earlier[1:]
		}
		if len(earlier) > 0 && s.Batch.Stubs > 0 { // What the keeper did not take, a neighbour may have sent.
			if other := earlier[0]; other.Batch != nil && other.First == s.First && other.Count == s.Count && other.Batch.Stubs < s.Batch.Stubs {
				s.Batch, s.Peer, s.lacks = other.Batch, other.Peer, 0
			}
		}
		f.next.PushBack(s)
	case f.held.Len() > 0:
		f.next.PushBack(f.held.PopFront())
		f.heldOf = nil
	default:
		if f.live.Ready() {
			f.next.PushBack(&slot{Event: f.live.Take()})
		}
		if f.caughtUpDue && f.pastIsOver() && (f.next.Len() == 0 || f.next.Front().at > max(f.pastEnd, f.t.past.doneAt)) {
			f.caughtUpDue = false
			f.next.PushFront(&slot{Event: Event{Kind: CaughtUp}})
		}
	}
}

func (f *Feed) pastIsOver() bool {
	t := f.t
	return !f.Finished() && t.past.doneAt > 0 && (!f.resumed || f.coveredUntil > 0 || !t.past.doubts)
}

// leavesToLive reports whether a keeper's batch could take the position past earlier ones that the live subscription is owed.
func (f *Feed) leavesToLive(s *slot) bool {
	if !s.scanned || s.First == 0 {
		return false
	}
	reached, listed := f.at.Reached(s.Source)
	return s.spare && (s.First > reached+1 || s.lacks > 0) || !listed && !f.resumed && f.caughtUpDue && f.t.wallAt(s.born).After(f.opened)
}

// keepsBack returns s to the line if something must come first.
func (f *Feed) keepsBack(s *slot) bool {
	reached, listed := f.at.Reached(s.Source)
	switch {
	case s.First == 0:
		return false
	case f.merges && listed && s.First > reached+1:
		f.next.PushFront(s)
		f.next.PushFront(&slot{Event: Event{Kind: GapExpired, Source: s.Source, First: reached + 1, Count: s.First - reached - 1, born: s.born}, asked: s.asked})
		return true
	case s.lacks == 0 && s.Kind != GapExpired && (s.Kind != GapLagged || !f.merges), f.merges && f.hasHad(s), f.Finished():
		return false
	case f.t.keepers.choose(f.t, f.t.keepers.andSlow(f.t, s.asked), true) == nil:
		return false
	}
	f.merges = true
	f.next.PushFront(s)
	f.startRepair(s, max(reached, s.First-1))
	return true
}

func (f *Feed) hasHad(s *slot) bool {
	if reached, listed := f.at.Reached(s.Source); listed {
		return s.last() <= reached
	}
	// Since may pass the present when sources are left out, but what is live by then is no repeat.
	overlaps := s.scanned || s.at != 0 && (f.phase != following || s.born <= f.pastEnd+time.Second)
	return overlaps && !f.wholeBatches && s.born != 0 && f.t.wallAt(s.born).Before(f.at.Since)
}

// passes moves the position past s, cuts off what the reader has had of it, and reports whether anything is left.
func (f *Feed) passes(s *slot) bool {
	if s.Kind == GapUncertain && !s.scanned && !f.staysInDoubt(s) {
		return false
	}
	if s.First == 0 {
		if s.Kind == GapUncertain && s.Source.Publisher == "" {
			f.at.Waive(f.t.wallAt(cmp.Or(s.at, f.t.now)))
		}
		return true
	}
	reached, listed := f.at.Reached(s.Source)
	if f.merges && f.hasHad(s) || s.stale {
		if listed || f.toldCut || !f.at.Cut() {
			return false
		}
		f.toldCut, s.Event = true, Event{Kind: GapUncertain}
		return true
	}
	f.at.Advance(cursor.Mark{Source: s.Source, Seq: s.last(), Born: f.t.wallAt(cmp.Or(s.born, f.t.now))})
	switch {
	case s.scanned && f.scan != nil && (f.scan.covers || f.scan.admitted):
		f.at.Hear(f.t.wallAt(s.born))
	case s.at != 0 && f.phase == following && !f.caughtUpDue && !f.Finished() && s.Source != f.t.cfg.Self && f.live.summary.empty():
		f.at.Hear(f.t.wallAt(f.t.past.heardBy(s.at)))
	}
	if last := s.last(); f.merges && s.First <= reached && (s.Batch == nil || !f.wholeBatches) {
		if s.First, s.Count = reached+1, last-reached; s.Batch != nil {
			s.Batch = s.Batch.Part(s.First, last)
		}
	}
	return true
}

// staysInDoubt reports whether an uncertain gap is to be told now. A keeper may know better.
func (f *Feed) staysInDoubt(s *slot) bool {
	// Unless we have been out of touch since then, we have taken ourselves for up to date in error.
	from := f.at.Since
	if s.Source.Epoch == 0 && !f.t.wallAt(s.born+time.Second).Before(f.at.Heard) {
		from = f.at.From()
	}
	covered := s.at != 0 && s.at <= f.coveredUntil && f.coveredFrom <= f.t.instantOf(from)+rounding
	if _, listed := f.at.Reached(s.Source); listed && f.merges || covered {
		return false
	}
	if f.Finished() || f.phase != following || f.t.keepers.choose(f.t, nil, !f.wholeBatches) == nil {
		return true
	}
	f.merges = true
	f.startScan(from, true)
	return false
}

func (f *Feed) charge(s *slot) *slot {
	if s.cost = eventCost; s.Batch != nil {
		s.cost = s.Batch.Cost()
	}
	f.bytes += s.cost
	return s
}

func (f *Feed) release(s *slot) { f.bytes, s.cost = f.bytes-s.cost, 0 }

// hold takes what the neighbours have sent so far. They send it publisher by publisher.
func (f *Feed) hold() {
	if !f.live.Ready() {
		return
	}
	var slots []*slot
	if f.heldOf == nil {
		f.heldOf = make(map[batch.Source][]*slot)
	}
	for f.live.Ready() && f.bytes < f.t.tree.Allowance() {
		s := f.charge(&slot{Event: f.live.Take()})
		if slots = append(slots, s); s.First > 0 {
			f.heldOf[s.Source] = append(f.heldOf[s.Source], s)
		}
	}
	// An event may not pass a later one of its publisher, and one without a date goes as early as it can.
	latest, place := make(map[batch.Source]instant), make(map[*slot]instant, len(slots))
	for _, s := range slots {
		publisher := batch.Source{Publisher: s.Source.Publisher}
		at, seen := latest[publisher]
		if !seen {
			at = -never
		}
		if s.Batch != nil && !s.Batch.Direct {
			at = max(at, s.born)
		}
		latest[publisher], place[s] = at, at
	}
	slices.SortStableFunc(slots, func(a, b *slot) int { return cmp.Compare(place[a], place[b]) })
	for _, s := range slots {
		f.held.PushBack(s)
	}
}

// advance does what needs no reader, at the end of each step.
func (f *Feed) advance() {
	t := f.t
	if f.phase == settling && f.live.reader != nil && t.mayScan(f) {
		f.blind = !t.past.linked
		f.hold()
		f.startScan(f.at.From(), false)
	}
	for _, x := range [...]*fetch{f.scan, f.repair} {
		if x != nil {
			x.advance()
		}
	}
	if f.blind && t.past.linked && f.phase == following && f.caughtUpDue {
		f.phase, f.blind, f.coveredUntil = settling, false, 0
	}
	if f.readBack.run(t.now); f.merges && f.Ready() {
		f.live.wake()
	}
}

// Cursor returns the position after the last event, less the unread end of its batch. It needs no step.
func (f *Feed) Cursor(unread cursor.Mark) []byte {
	if t := f.t; !f.Finished() && f.phase == following && !f.caughtUpDue && f.next.Len() == 0 && !f.Ready() {
		f.at.Hear(t.wallAt(t.past.heardBy(t.now)))
	}
	return f.at.Encode(f.t.cfg.Tag, unread)
}

// finish ends the fetches of a feed whose subscription has finished. If that leaves
// some of the past unread, what follows it is dropped, so that the position can be resumed from.
func (f *Feed) finish() {
	doubted := f.scan != nil && f.scan.doubted
	behind := f.phase == scanning || f.phase == settling && (f.resumed || f.t.keepers.any(f.t)) || f.repair != nil && f.resumed ||
		slices.ContainsFunc(slices.Collect(f.next.Iter()), func(s *slot) bool { return s.unjudged })
	for _, x := range [...]*fetch{f.scan, f.repair} {
		if x != nil {
			x.hangUp()
		}
	}
	f.scan, f.repair, f.phase, f.caughtUpDue = nil, nil, following, false
	f.readBack.drop()
	if behind {
		f.drop()
		if doubted || !f.resumed { // Without a cursor, its reader would never know.
			f.tellUncertain()
		}
	}
}

func (f *Feed) drop() {
	f.next, f.held, f.heldOf, f.bytes = deque.Deque[*slot]{}, deque.Deque[*slot]{}, nil, 0
	f.live.Close()
}

// Close ends the feed and drops what it holds.
func (f *Feed) Close() {
	f.live.finish()
	f.finish()
	f.drop()
}

func (t *Topic) advanceFeeds() {
	t.feeds = slices.DeleteFunc(t.feeds, func(f *Feed) bool {
		if f.Finished() {
			f.finish()
		}
		return f.Finished()
	})
	for _, f := range t.feeds {
		f.advance()
	}
}

func (t *Topic) feedBytes() (bytes int) {
	for _, f := range t.feeds {
		bytes += f.bytes
	}
	return bytes
}

func (t *Topic) feedsDeadline() instant {
	at := t.past.deadline(t.now)
	for _, f := range t.feeds {
		at = min(at, f.scan.deadline(), f.repair.deadline(), f.readBack.deadline())
	}
	return at
}
