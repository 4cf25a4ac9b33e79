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
	// busyGraftWait is the least wait for a feeder whose batches may be waiting in a queue.
	busyGraftWait = time.Second
	// holeGrace is how long a neighbour that is itself behind gets to fill a hole.
	holeGrace = 500 * time.Millisecond
	// repairStep is the least time between two looks at the sources that wait.
	repairStep = 5 * time.Millisecond

	// A neighbour that beats the parent by betterBy, betterTimes running, is grafted.
	betterBy    = 10 * time.Millisecond
	betterTimes = 4
)

func (u *upstream) onHave(l *link, m wire.Have) {
	if u.sources.byID[m.Source] == nil && m.Watermark > 0 && u.sources.bookmarks.find(m.Source).reached >= m.Watermark {
		if l.intent == leaving || l.peer == m.Source.Publisher { // It waits to hear that we need none of it.
			u.env.Send(l.peer, wire.Confirm{Source: m.Source, Watermark: m.Watermark, Refused: []wire.Span{{First: 1, Last: m.Watermark}}})
		}
		return
	}
	s := u.sources.named(m.Source, l)
	if s == nil {
		// An honest neighbour has at most MaxSources, and each that it proves makes room.
		if len(l.deferred) < MaxSources {
			l.deferred = append(l.deferred, m)
		}
		return
	}
	e := s.edge(l)
	news := m.Watermark > e.has
	if e.noteWatermark(m.Watermark); s == u.sources.own {
		return
	}
	// These wait for our answer, perhaps about a source too old for us to have named it.
	if e.stuck = m.Stuck; e.stuck || l.intent != unasked || l.peer == s.id.Publisher {
		u.report.changed(s)
	}
	// A publisher owes a new neighbour what is unconfirmed, whenever others say that it was
	// published, and waits for our word. So it is asked where it thinks that our share begins.
	// A leaver waits likewise, and may date a message on the other side of our join.
	if (l.peer == s.id.Publisher || l.intent == leaving) && s.phase == verified && e.supply == lazy && m.Low <= m.Watermark && m.Watermark <= s.received {
		e.supply = eager
		u.env.Send(l.peer, wire.Graft{Source: s.id})
	}
	// A child is sent no news in a Have. So unless the two crossed, this feeder has forgotten s, and our Graft with it.
	if e.supply == eager && m.Watermark > s.received && !m.Stuck && l.intent != leaving && u.now-s.askedAt > u.grace() {
		e.supply = lazy
	}
	if !e.feeds() { // A feeder's Have may have overtaken the batches below Low.
		e.floor = m.Low
		if news {
			u.race(s, l, m)
		}
	}
	u.repair(s)
}

// takeDeferred hears the Haves that l's quota of unverified sources now has room for.
func (u *upstream) takeDeferred(l *link) {
	for len(l.deferred) > 0 && l.maySponsor() {
		m := l.deferred[0]
		l.deferred = dropFirst(l.deferred)
		u.onHave(l, m)
	}
}

// race compares when l could have sent us a batch with when the parent did.
// Under load a hint always wins, since it skips the queue, so busy sources do not race.
func (u *upstream) race(s *source, l *link, m wire.Have) {
	if s.parent == nil || s.busy.at(u.now) {
		return
	}
	lead := m.Age
	if m.Watermark <= s.delivered {
		en := s.log.After(m.Watermark - 1)
		if en == nil {
			return
		}
		lead -= u.now - en.Stored
	} else if lead < betterBy {
		return // The parent may still lose.
	}
	e := s.edge(l)
	if e.wins++; lead < betterBy || u.doubts(l) {
		e.wins = 0
	}
	if e.wins == betterTimes && e.attempt == untried {
		u.graft(s, l)
	}
}

// hole returns the last seq that s is known to be missing before it can go on,
// and since when a verified header has shown that. Without one, since is never.
func (s *source) hole() (end uint64, since instant) {
	switch {
	case len(s.early) > 0 && s.early[0].Batch.First == s.received+1:
		return s.early[0].Batch.Last(), s.early[0].arrived
	case len(s.early) > 0:
		return s.early[0].Batch.First - 1, s.early[0].arrived
	case s.top != nil && s.top.Last() > s.received:
		return s.top.Last(), s.topAt
	}
	return batch.MaxSeq, never
}

// A survey is what the neighbours can do about the seqs that a source waits for.
type survey struct {
	next     *link         // the best neighbour to ask that we have not asked
	feeders  int           // how many that we have asked may still deliver
	dataAt   instant       // when one of those last sent us any batch
	promised time.Duration // how long those may take that have scouted what we wait for; 0 if none has
	stuck    bool          // one that we have asked says that it cannot go on
	hopeful  bool          // one says that it has some
	untried  bool          // one of those has not fallen short
	active   bool          // a feeder that says so is sending us batches
	refusal  bool          // one has had them and cannot supply them
	settled  bool          // one of those was there when they were published, so others will hardly do better
	behind   bool          // one has not got that far yet
}

func (u *upstream) survey(s *source, end uint64, lately time.Duration) (v survey) {
	for l := range u.links.of(s) {
		e := s.edge(l)
		if e.feeds() && e.stuck && e.has <= s.received {
			v.stuck = true
		} else if e.supply == eager && (e.claim <= s.received || e.low <= min(end, e.claim)) && (u.now-l.dataAt < lately || !u.doubts(l)) {
			v.feeders++
			if v.dataAt = max(v.dataAt, l.dataAt); e.claim > max(e.has, s.received) {
				v.promised = max(v.promised, u.promiseTime(l))
			}
		}
		wasThere := l.horizon <= max(s.log.Latest(), s.share.Born) && !s.parentLost ||
			len(s.early) > 0 && s.early[0].Batch.First == s.received+1
		switch {
		case e.claim <= s.received:
			v.behind = true
		case s.holdsNext(l): // It has sent its outline, and that is no refusal.
			v.hopeful = true
		case e.low > min(end, e.claim):
			v.refusal, v.settled = true, v.settled || wasThere
		case e.supply == eager:
			v.hopeful, v.untried = true, v.untried || e.attempt == untried
			v.active = v.active || u.now-l.dataAt < lately
		case e.floor > end && s.placed() && s.received < s.top.Last(): // Otherwise it can still place us.
			v.refusal, v.settled = true, v.settled || wasThere
		default:
			v.hopeful, v.untried = true, v.untried || e.attempt == untried
			if v.next == nil || u.preferable(s, l, v.next) {
				v.next = l
			}
		}
	}
	return v
}

// preferable ranks last a neighbour that has fallen short. Otherwise one that we do not doubt
// comes first, then one that has a batch before one that expects it, and then the nearer one.
func (u *upstream) preferable(s *source, a, b *link) bool {
	ea, eb := s.edge(a), s.edge(b)
	if (ea.attempt == untried) != (eb.attempt == untried) {
		return ea.attempt == untried
	}
	if aLacks, bLacks := s.saysLack(a), s.saysLack(b); aLacks != bLacks {
		return bLacks
	}
	if aDoubted, bDoubted := u.doubts(a), u.doubts(b); aDoubted != bDoubted {
		return bDoubted
	} else if aDoubted && u.proven(a) != u.proven(b) {
		return u.proven(a)
	} else if aDoubted && u.score(a) != u.score(b) {
		return u.score(a) > u.score(b)
	}
	if aHas, bHas := ea.has > s.received, eb.has > s.received; aHas != bHas {
		return aHas
	}
	return a.phase == open && (b.phase != open || a.rtt < b.rtt)
}

// repair asks for what s waits for, gives up on what nobody has, and sets the
// timer for the next step. It is called after anything that bears on s.
func (u *upstream) repair(s *source) {
	if s == u.sources.own || s.phase == forgotten {
		return
	}
	if waits := u.awaitsEarlierEpoch(s); waits || s.line.bytes > u.allowance()/2 {
		if u.setPending(s, true); waits {
			u.repairBy(s, u.now+epochPoll)
		}
		return
	}
	for u.advance(s); ; {
		if u.awaitsPieces(s) {
			u.setPending(s, true)
			u.repairBy(s, u.now+holeGrace)
			return
		}
		if u.inquire(s) {
			u.giveUp(s)
			continue
		}
		wait := max(2*u.links.longestRTT(), minGraftWait)
		end, since := s.hole()
		v := u.survey(s, end, wait)
		s.refused = s.refused || v.refusal && since != never
		u.setPending(s, since != never || v.hopeful || len(s.line.jobs) > 0)
		if v.stuck && v.feeders == 0 && v.next == nil {
			u.sayStuck(s)
		}
		if since == never && v.next == nil {
			s.waitingSince = never
			return
		}
		s.waitingSince = min(s.waitingSince, u.now)
		due := max(u.giveUpAt(s, v, since), u.piecesMayCome(s))
		if v.next != nil {
			due = u.askNext(s, v, wait)
		} else if due <= u.now && u.now < since+6*u.cfg.Timeout+u.cfg.HistoryAge && u.feederMoves(s) {
			due = u.now + holeGrace
		} else if due <= u.now && u.asksFurther(s, v, end+1, since) {
			due = u.now + holeGrace
		} else if due <= u.now {
			u.giveUp(s)
			continue
		}
		if v.refusal || slices.ContainsFunc(s.edges, func(e edge) bool { return e.attempt != untried }) {
			u.sayStuck(s)
		}
		// Those that had our scout tell us nothing, unless we say that the promise to us is broken.
		if late := max(s.waitingSince, s.askedAt) + u.waitForFeeders(v, wait); v.promised > 0 && v.next == nil {
			if u.now >= late {
				u.sayStuck(s)
			} else {
				due = min(due, late)
			}
		}
		u.repairBy(s, due)
		return
	}
}

// sayStuck tells the neighbours that are behind, once for each hole, to look elsewhere.
// They may be waiting for us, and for longer than we will wait for them.
func (u *upstream) sayStuck(s *source) {
	if s.stuckAt == s.received+1 || len(s.line.jobs) > 0 { // Until then they have yet to get what we have.
		return
	}
	if u.now < s.mayWarnAt {
		u.repairBy(s, s.mayWarnAt)
		return
	}
	s.stuckAt, s.mayWarnAt = s.received+1, u.now+reportEvery
	for l := range u.links.of(s) {
		if e := s.edge(l); l.phase == open && e.claim <= s.received && (!e.stuck || !e.feeds()) {
			have := u.report.have(s, l)
			have.Stuck = true
			u.env.Send(l.peer, have)
		}
	}
}

// askNext grafts the next announcer if its turn has come, and returns when to look again.
func (u *upstream) askNext(s *source, v survey, wait time.Duration) instant {
	e := s.edge(v.next)
	due := max(s.waitingSince, s.askedAt) + u.waitForFeeders(v, wait)
	// A neighbour that keeps out of an inquiry has the payload, and the whole count waits for us to fetch it.
	if s.inquires() && e.has > s.received && !s.saysLack(v.next) {
		due = min(due, max(s.waitingSince, s.askedAt)+wait)
	}
	if v.feeders == 0 {
		if due = u.now; e.needsResend() {
			due = s.askedAt + wait
		}
	}
	if e.attempt != untried { // To ask it again is to give up, so the others get their time first.
		grace := u.grace()
		if v.untried {
			grace = u.cfg.Timeout
		}
		due = max(due, s.waitingSince+grace)
	}
	if u.now < due {
		return min(due, u.now+busyGraftWait) // by when a feeder may have fallen silent
	}
	if v.feeders > 0 && u.now < max(s.waitingSince, s.askedAt)+u.cfg.Timeout/2 && u.feederMoves(s) {
		return u.now + wait
	}
	u.blameStrangers(s)
	if u.graft(s, v.next); e.attempt == fellShort {
		e.attempt = lastTry
	}
	return u.now + wait
}

// feederMoves reports whether what s waits for may be on the wire. On a slow link, one more
// copy would only make it later.
func (u *upstream) feederMoves(s *source) bool {
	for l := range u.links.of(s) {
		if e := s.edge(l); e.supply == eager && e.low <= s.received+1 && !u.doubts(l) && u.env.Receiving(l.peer) {
			return true
		}
	}
	return false
}

func (t *tables) grace() time.Duration { return holeGrace + 2*t.links.longestRTT() }

// waitForFeeders is how long a source may stand still before one more neighbour
// is asked. Hints overtake payloads, so on full links a hint that is ahead
// says little, and each needless Graft would make them fuller.
func (u *upstream) waitForFeeders(v survey, wait time.Duration) time.Duration {
	switch busy := u.load.busySources(u.now) > 0; {
	case busy && u.now-v.dataAt < busyGraftWait:
		wait = max(wait, 4*busyGraftWait)
	case busy:
		wait = max(wait, busyGraftWait<<min(max(v.feeders-1, 0), 3))
	default:
		wait = max(wait, v.promised<<min(max(v.feeders-1, 0), 3))
	}
	return min(wait, max(u.cfg.Timeout/2, minGraftWait))
}

// giveUpAt is when a hole that every neighbour has been asked about becomes a gap.
func (u *upstream) giveUpAt(s *source, v survey, since instant) instant {
	switch {
	case since == never:
		return never
	case !v.refusal && s.refused: // That neighbour has gone, and the others may all be waiting for each other.
		return since + max(min(u.cfg.HistoryAge, 6*u.cfg.Timeout), u.cfg.Timeout)
	case !v.refusal:
		// We are cut off, or others are still fetching it. It may come as long as anyone holds it.
		return since + max(u.cfg.HistoryAge, u.cfg.Timeout)
	case v.active:
		return min(u.now+u.cfg.Timeout, since+6*u.cfg.Timeout)
	case v.hopeful, v.behind && !v.settled && s.placed():
		return since + u.cfg.Timeout
	case v.behind || !s.placed():
		return since + u.grace()
	}
	return since
}

func (u *upstream) giveUp(s *source) {
	if len(s.early) > 0 {
		u.takeNext(s)
		u.advance(s)
		return
	}
	if s.phase != started {
		u.begin(s, u.doubt(s, s.top.Last()+1, s.topBorn))
	}
	u.receive(s, &Job{source: s, born: s.topBorn, lost: s.top.Last() - s.received, end: s.top}, s.top.Last())
}

func (u *upstream) repairBy(s *source, due instant) {
	u.repairs.add(s, max(due, u.now+repairStep), len(u.sources.byID))
}

func (u *upstream) tick() {
	if u.now >= u.repairs.at {
		for _, s := range u.repairs.take() {
			u.repair(s)
		}
	}
	for l := range u.links.all {
		u.takeDeferred(l)
	}
}
