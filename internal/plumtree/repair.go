package plumtree

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// minGraftWait keeps scheduling delays on a fast network from passing for a broken tree.
	minGraftWait = 50 * time.Millisecond
	// busyGraftWait is the least wait for a feeder whose batches may be stuck in a queue.
	busyGraftWait = time.Second
	// holeGrace is how long a neighbour that is itself behind gets to fill a hole.
	holeGrace = 500 * time.Millisecond
	// repairStep is the least time between two looks at the stuck sources.
	repairStep = 5 * time.Millisecond

	// A neighbour that beats the parent by betterBy, betterTimes running, is grafted.
	betterBy    = 10 * time.Millisecond
	betterTimes = 4
)

func (t *Tree) onHave(l *link, m wire.Have) {
	s := t.rumour(m.Source, l)
	if s == nil {
		return
	}
	e := t.edge(s, l)
	news := m.Watermark > e.has
	e.has, e.claim = max(e.has, m.Watermark), max(e.claim, m.Watermark)
	if s == t.own.source {
		return
	}
	if e.stuck = m.Stuck; e.stuck {
		t.report(s)
	}
	if !e.feeds { // A feeder's Have may have overtaken the batches below Low.
		e.floor = m.Low
		if news {
			t.race(s, l, m)
		}
	}
	t.repair(s)
}

// race compares when l could have sent us a batch with when the parent did.
// Under load a hint always wins, since it skips the queue, so busy sources do not race.
func (t *Tree) race(s *source, l *link, m wire.Have) {
	if s.parent == nil || t.load.isBusy(t.now, s.busy) {
		return
	}
	lead := m.Age
	if m.Watermark <= s.mark {
		en := s.after(m.Watermark - 1)
		if en == nil {
			return
		}
		lead -= t.now - en.stored
	} else if lead < betterBy {
		return // The parent may still lose.
	}
	e := t.edge(s, l)
	if e.wins++; lead < betterBy {
		e.wins = 0
	}
	if e.wins == betterTimes && !e.balked {
		t.graft(s, l)
	}
}

func (t *Tree) graft(s *source, l *link) {
	e := t.edge(s, l)
	if e.feeds && !e.dropped {
		return
	}
	t.reportHorizon() // It decides where the answer begins.
	t.env.Send(l.peer, wire.Graft{Source: s.id, Watermark: s.got, Resend: e.dropped})
	e.feeds, e.dropped, e.wins, e.toldRead = true, false, 0, s.got
	if s.started && t.readBelow(s, l) < s.got {
		e.toldRead = 0 // The Graft overstates it.
	}
	s.askedAt = t.now
}

func (t *Tree) prune(s *source, l *link) {
	if e := t.edge(s, l); e.feeds {
		e.feeds = false
		t.env.Send(l.peer, wire.Prune{Source: s.id})
	}
	if s.parent == l {
		s.parent = nil
	}
}

// A survey is what the neighbours can do about the seqs that a source waits for.
type survey struct {
	next     *link   // the best neighbour to ask that we have not asked
	feeders  int     // how many that we have asked may still deliver
	dataAt   instant // when one of those last sent us any batch
	promised bool    // one of those has scouted what we wait for
	stuck    bool    // one that we have asked says that it cannot go on
	hopeful  bool    // one says that it has some
	untried  bool    // one of those has not balked
	active   bool    // a feeder that says so is sending us batches
	refusal  bool    // one has had them and cannot supply them
	behind   bool    // one has not got that far yet
}

func (t *Tree) survey(s *source, end uint64, lately time.Duration) (v survey) {
	for l := range t.eachLink {
		e := t.edge(s, l)
		if e.feeds && e.stuck && e.has <= s.got {
			v.stuck = true
		} else if e.feeds && !e.dropped && (e.claim <= s.got || e.low <= min(end, e.claim)) {
			v.feeders++
			v.dataAt = max(v.dataAt, l.dataAt)
			v.promised = v.promised || e.claim > max(e.has, s.got)
		}
		switch {
		case e.claim <= s.got:
			v.behind = true
		case e.low > min(end, e.claim):
			v.refusal = true
		case e.feeds && !e.dropped:
			v.hopeful, v.untried = true, v.untried || !e.balked
			v.active = v.active || t.now-l.dataAt < lately
		case e.floor > end && s.top != nil && s.got < s.top.Last():
			v.refusal = true
		default:
			v.hopeful, v.untried = true, v.untried || !e.balked
			if v.next == nil || t.preferable(s, l, v.next) {
				v.next = l
			}
		}
	}
	return v
}

// preferable ranks a neighbour that has balked last. Otherwise one that has a
// batch comes before one that expects it, and then the nearer one.
func (t *Tree) preferable(s *source, a, b *link) bool {
	if aBalked, bBalked := t.edge(s, a).balked, t.edge(s, b).balked; aBalked != bBalked {
		return bBalked
	}
	if aHas, bHas := t.edge(s, a).has > s.got, t.edge(s, b).has > s.got; aHas != bHas {
		return aHas
	}
	return a.synced && (!b.synced || a.rtt < b.rtt)
}

// hole returns the last seq that s is known to be missing before it can go on,
// and since when a verified header has shown that. Without one, since is never.
func (s *source) hole() (end uint64, since instant) {
	switch {
	case len(s.ahead) > 0 && s.ahead[0].Batch.First == s.got+1:
		return s.ahead[0].Batch.Last(), s.ahead[0].arrived
	case len(s.ahead) > 0:
		return s.ahead[0].Batch.First - 1, s.ahead[0].arrived
	case s.top != nil && s.top.Last() > s.got:
		return s.top.Last(), s.topAt
	}
	return batch.MaxSeq, never
}

// repair asks for what s waits for, gives up on what nobody has, and sets the
// timer for the next step. It is called after anything that bears on s.
func (t *Tree) repair(s *source) {
	if s == t.own.source || s.forgotten || s.checkingBytes > t.parkLimit()/2 {
		return
	}
	for {
		wait := max(2*t.longestRTT(), minGraftWait)
		end, since := s.hole()
		v := t.survey(s, end, wait)
		if v.stuck && v.feeders == 0 && v.next == nil {
			t.warn(s)
		}
		if since == never && v.next == nil {
			s.waiting = false
			return
		}
		if !s.waiting {
			s.waiting, s.waitingSince = true, t.now
		}
		due := t.giveUpAt(s, v, since)
		if v.next != nil {
			due = t.askNext(s, v, wait)
		} else if due <= t.now {
			t.giveUp(s)
			continue
		}
		if v.refusal || s.balked {
			t.warn(s)
		}
		t.repairBy(s, due)
		return
	}
}

// warn tells the neighbours that are behind, once for each hole, to look elsewhere.
// They may be waiting for us, and for longer than we will wait for them.
func (t *Tree) warn(s *source) {
	if s.warned || len(s.checking) > 0 { // Until then they have yet to get what we have.
		return
	}
	if t.now < s.mayWarnAt {
		t.repairBy(s, s.mayWarnAt)
		return
	}
	s.warned, s.mayWarnAt = true, t.now+reportEvery
	for l := range t.eachLink {
		if e := t.edge(s, l); l.synced && e.claim <= s.got && (!e.stuck || !e.feeds) {
			have := t.have(s, l)
			have.Stuck = true
			t.env.Send(l.peer, have)
		}
	}
}

// askNext grafts the next announcer if its turn has come, and returns when to look again.
func (t *Tree) askNext(s *source, v survey, wait time.Duration) instant {
	due := max(s.waitingSince, s.askedAt) + t.faithInFeeders(v, wait)
	if v.feeders == 0 {
		if due = t.now; t.edge(s, v.next).dropped {
			due = s.askedAt + wait
		}
	}
	if t.edge(s, v.next).balked { // To ask it again is to give up, so the others get their time first.
		grace := holeGrace + 2*t.longestRTT()
		if v.untried {
			grace = t.cfg.Timeout
		}
		due = max(due, s.waitingSince+grace)
	}
	if t.now < due {
		return min(due, t.now+busyGraftWait) // by when a feeder may have fallen silent
	}
	t.graft(s, v.next)
	e := t.edge(s, v.next)
	e.lastTry = e.balked
	return t.now + wait
}

// faithInFeeders is how long a source may stand still before one more neighbour
// is asked. Hints overtake payloads, so on full links a hint that is ahead
// says little, and each needless Graft would make them fuller.
func (t *Tree) faithInFeeders(v survey, wait time.Duration) time.Duration {
	switch busy := t.load.anyBusy(t.now); {
	case busy && t.now-v.dataAt < busyGraftWait:
		wait = max(wait, 4*busyGraftWait)
	case busy || v.promised:
		wait = max(wait, busyGraftWait<<min(max(v.feeders-1, 0), 3))
	}
	return min(wait, max(t.cfg.Timeout/2, minGraftWait))
}

// giveUpAt is when a hole that every neighbour has been asked about becomes a gap.
func (t *Tree) giveUpAt(s *source, v survey, since instant) instant {
	switch {
	case since == never:
		return never
	case !v.refusal:
		// We are cut off, or others are still fetching it. It may come as long as anyone holds it.
		return since + max(t.cfg.HistoryAge, t.cfg.Timeout)
	case v.active:
		return min(t.now+t.cfg.Timeout, since+6*t.cfg.Timeout)
	case v.hopeful:
		return since + t.cfg.Timeout
	case v.behind || s.first == 0:
		return since + holeGrace + 2*t.longestRTT()
	}
	return since
}

func (t *Tree) giveUp(s *source) {
	if len(s.ahead) > 0 {
		t.takeNext(s)
		t.advance(s)
		return
	}
	if s.first == 0 { // Nothing says that any of it was published in our time.
		s.first, s.firstBorn, s.got = s.top.Last()+1, t.now, s.top.Last()
	}
	t.check(s, &Job{source: s, lost: s.top.Last() - s.got, end: s.top}, s.top.Last())
}

func (t *Tree) repairBy(s *source, due instant) {
	if !s.inStuck {
		if len(t.stuck) > 2*len(t.sources) { // Most have been forgotten since.
			t.stuck = slices.DeleteFunc(t.stuck, func(s *source) bool { return s.forgotten })
		}
		s.inStuck = true
		t.stuck = append(t.stuck, s)
	}
	t.repairAt = min(t.repairAt, max(due, t.now+repairStep))
}

func (t *Tree) repairStuck() {
	stuck := t.stuck
	t.stuck, t.repairAt = nil, never
	for _, s := range stuck {
		s.inStuck = false
		t.repair(s)
	}
}
