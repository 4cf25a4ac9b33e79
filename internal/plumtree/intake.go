package plumtree

import (
	"slices"
	"sort"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A Job is a batch that has been received and is not delivered yet.
type Job struct {
	// Batch and Via do not change while the validator has the job.
	Batch *batch.Batch
	Via   peer.ID

	source  *source // nil for a direct batch
	link    *link   // whose quota it takes
	charged int
	inLine  bool // it counts in link.checking
	born    instant
	arrived instant
	lost    uint64        // messages given up on just before it
	end     *batch.Header // instead of Batch, when nothing follows the lost ones
}

func (t *Tree) onData(l *link, m wire.Data) {
	b := m.Batch
	payloads := uint64(b.Count) - uint64(b.Stubs)
	t.counters.Copies += payloads
	l.dataAt = t.now
	if b.Direct {
		t.onDirect(l, b)
		return
	}
	s := t.witness(&b.Header)
	if s == t.own.source {
		t.counters.Duplicates += payloads
		return
	}
	e := t.edge(s, l)
	e.stuck = e.stuck && b.Last() <= e.has
	e.has, e.claim = max(e.has, b.Last()), max(e.claim, b.Last())
	born := t.now - m.Age
	t.noteStart(s, m.Start, &b.Header, born)
	firstSight := m.Scouted && t.sight(s, &b.Header)

	if m.Skipped && !e.dropped { // This holds even if we have no room for b.
		e.low = max(e.low, b.First)
	}
	switch twin := s.twin(b); {
	case twin != nil && twin.Batch.Lacks(t.cfg.MaxMessageSize):
		t.counters.Duplicates += payloads
		fuller := *twin
		fuller.Batch, fuller.link = twin.Batch.Merge(b).Within(t.cfg.MaxMessageSize), l
		if fuller.Batch.Stubs < twin.Batch.Stubs {
			t.keep(&fuller)
		}
	case b.First <= s.got || twin != nil:
		t.counters.Duplicates += payloads
		if e.feeds && s.parent != nil && s.parent != l && !m.Repair && !m.Scouted {
			t.prune(s, l)
		}
	case t.keep(&Job{Batch: b, Via: l.peer, source: s, link: l, born: born, arrived: t.now}):
		if m.Repair {
			t.counters.Repairs += payloads
		}
		if e.feeds && !b.Lacks(t.cfg.MaxMessageSize) {
			s.parent = l
		}
	}
	if !e.dropped && b.First <= max(e.low, s.got+1) {
		e.low = max(e.low, b.Last()+1)
	}
	t.advance(s)
	if firstSight {
		t.adopt(s, l)
		t.spread(s, &b.Header)
	}
	t.repair(s)
}

// keep puts a job among those that wait, and reports whether its link had room for it.
func (t *Tree) keep(j *Job) bool {
	s, l := j.source, j.link
	if t.hasRoomFor(s, l, j.Batch) {
		t.insert(j)
		return true
	}
	// With no room, we cannot hold a batch that falls short while we ask around for
	// a better one. We drop it, and take it when we have had to ask for it again.
	e := t.edge(s, l)
	balks := !e.dropped && t.fallsShort(s, e, j.Batch)
	if balks && e.lastTry && (!t.cfg.Validate || t.hasRoomInCrowd(l)) {
		t.insert(j)
		t.takeNext(s)
		return false
	}
	if e.dropped = true; balks {
		e.balked, s.balked = true, true
	}
	t.prune(s, l)
	return false
}

// fallsShort reports whether b is the best that its sender has for the hole of s, and leaves some of it open.
func (t *Tree) fallsShort(s *source, e *edge, b *batch.Batch) bool {
	if s.indexAhead(b.First) > 0 {
		return false
	}
	if b.First == s.got+1 {
		return b.Lacks(t.cfg.MaxMessageSize)
	}
	return b.First <= e.low
}

// noteStart takes a neighbour's word for where our share of a new source begins.
// The earliest claim wins, and none can reach past the signed header that it came with.
func (t *Tree) noteStart(s *source, start wire.Start, h *batch.Header, born instant) {
	if s.started {
		return
	}
	if h.First == 1 && start.Seq == 0 {
		start = wire.Start{Seq: 1, Age: t.now - born}
	}
	if t.now-start.Age < t.horizon-t.cfg.Timeout {
		return // The neighbour has yet to hear that our horizon has moved.
	}
	if start.Seq == 0 || start.Seq > h.First || s.first != 0 && start.Seq >= s.first {
		return
	}
	if s.first != 0 { // Our grafts so far asked for too little.
		for i := range s.edges {
			s.edges[i].low, s.edges[i].dropped = 0, true
		}
	}
	s.first, s.firstBorn, s.got = start.Seq, t.now-start.Age, start.Seq-1
	for len(s.ahead) > 0 && s.ahead[0].Batch.First < s.first {
		s.first, s.firstBorn, s.got = s.ahead[0].Batch.First, s.ahead[0].born, s.ahead[0].Batch.First-1
	}
}

// twin returns the waiting job that starts where b does, or nil.
func (s *source) twin(b *batch.Batch) *Job {
	if i := s.indexAhead(b.First); i < len(s.ahead) && s.ahead[i].Batch.First == b.First {
		return s.ahead[i]
	}
	return nil
}

func (s *source) indexAhead(seq uint64) int {
	return sort.Search(len(s.ahead), func(i int) bool { return s.ahead[i].Batch.First >= seq })
}

// insert parks a job, in place of its twin if it has one.
func (t *Tree) insert(j *Job) {
	s := j.source
	i := s.indexAhead(j.Batch.First)
	if twin := s.twin(j.Batch); twin != nil {
		t.unpark(twin)
		s.ahead[i] = j
	} else {
		s.ahead = slices.Insert(s.ahead, i, j)
	}
	t.park(j)
}

// parkLimit is how many bytes of one neighbour may wait for a hole or the validator.
func (t *Tree) parkLimit() int { return min(maxWindow, t.capacity/8) }

func (t *Tree) largestBatch() int { return max(t.cfg.MaxMessageSize, batch.MaxBytes) }

// headroom sizes the bounds for a batch that frees others. It ignores SetCapacity, or
// what was parked before would shut out the very batch that it waits for.
func (t *Tree) headroom() int { return min(maxWindow, t.cfg.HistoryBytes/8) + t.largestBatch() }

// Parked returns the bytes that wait for a hole to fill, or for the validator.
func (t *Tree) Parked() int { return t.parked }

// SetCrowded says that too much waits in all of the node's topics together.
// Then a batch may wait only for the validator, and only one for each neighbour,
// besides one direct batch.
func (t *Tree) SetCrowded(crowded bool) { t.crowded = crowded }

// hasRoomFor favours the batch that a source waits for, which frees the others.
func (t *Tree) hasRoomFor(s *source, l *link, b *batch.Batch) bool {
	limit := t.parkLimit()
	if b.First != s.got+1 {
		if t.edge(s, l).dropped {
			return false // It will all be sent again.
		}
	} else if !t.cfg.Validate && !b.Lacks(t.cfg.MaxMessageSize) {
		return true // It will not wait at all.
	}
	if t.crowded {
		return b.First == s.got+1 && !b.Lacks(t.cfg.MaxMessageSize) && t.hasRoomInCrowd(l)
	}
	if len(s.checking) == 0 && s.indexAhead(b.First) == 0 {
		limit = 2 * t.headroom()
	}
	// Neither others' backlog nor what waits for this very batch may shut it out.
	if b.First == s.got+1 && (l.parked == 0 || l.checking == 0 && !b.Lacks(t.cfg.MaxMessageSize)) {
		return t.hasRoomForOneMore()
	}
	return l.parked <= limit && t.parked <= 4*limit
}

// hasRoomInCrowd ignores what l has parked behind holes, or it could never fill them.
func (t *Tree) hasRoomInCrowd(l *link) bool { return l.checking == 0 && t.hasRoomForOneMore() }

// hasRoomForOneMore is the bound on all that waits, whoever sent it.
func (t *Tree) hasRoomForOneMore() bool { return t.parked <= 10*t.headroom() }

// dropOrphans discards the waiting batches of s that lost links brought, and
// has the other neighbours asked for them anew.
func (t *Tree) dropOrphans(s *source) {
	s.ahead = slices.DeleteFunc(s.ahead, func(j *Job) bool {
		if !j.link.down {
			return false
		}
		t.unpark(j)
		for i := range s.edges {
			if e := &s.edges[i]; e.claim >= j.Batch.First {
				e.low, e.dropped = 0, true
			}
		}
		return true
	})
}

func (t *Tree) park(j *Job) *Job {
	j.charged = j.Batch.Cost()
	j.link.parked += j.charged
	t.parked += j.charged
	return j
}

func (t *Tree) unpark(j *Job) {
	if j.link != nil {
		j.link.parked -= j.charged
		t.parked -= j.charged
		j.charged = 0
	}
	if j.inLine {
		j.link.checking--
		j.inLine = false
	}
}

// advance takes in the batches that no longer wait for anything.
func (t *Tree) advance(s *source) {
	for len(s.ahead) > 0 {
		j := s.ahead[0]
		switch {
		case j.Batch.First <= s.got: // The publisher signed overlapping batches.
			s.ahead = dropFirst(s.ahead)
			t.unpark(j)
		case j.Batch.First == s.got+1 && !j.Batch.Lacks(t.cfg.MaxMessageSize):
			t.takeNext(s)
		default:
			return
		}
	}
}

// takeNext moves got past the first waiting batch, giving up on what is missing before or in it.
func (t *Tree) takeNext(s *source) {
	j := s.ahead[0]
	s.ahead = dropFirst(s.ahead)
	if !s.started && j.born < t.horizon {
		// It is from before our time, or a replay of a source that we have forgotten.
		t.unpark(j)
		s.first, s.firstBorn, s.got = j.Batch.Last()+1, t.horizon, j.Batch.Last()
		s.begin()
		return
	}
	if s.first == 0 {
		s.first, s.firstBorn, s.got = j.Batch.First, j.born, j.Batch.First-1
	}
	j.lost = j.Batch.First - 1 - s.got
	t.check(s, j, j.Batch.Last())
}

func (s *source) begin() {
	if !s.started {
		s.started, s.mark, s.read = true, s.got, s.got
	}
}

// check puts a job in line for the validator.
func (t *Tree) check(s *source, j *Job, last uint64) {
	s.begin()
	s.got, s.waiting, s.warned = last, false, false
	if s.balked {
		s.balked = false
		for i := range s.edges {
			s.edges[i].balked, s.edges[i].lastTry = false, false
		}
	}
	if len(s.checking) == 0 && (!t.cfg.Validate || j.Batch == nil) {
		t.accept(s, j)
		return
	}
	if j.inLine = j.link != nil; j.inLine {
		j.link.checking++
	}
	s.checking = append(s.checking, j)
	s.checkingBytes += j.charged
	if len(s.checking) == 1 {
		t.env.Validate(j)
	}
}

// Validated returns a job, with its batch stripped of the rejected payloads.
func (t *Tree) Validated(now time.Time, j *Job, b *batch.Batch) {
	t.setTime(now)
	j.Batch = b
	s := j.source
	if s == nil {
		t.directValidated(j)
		return
	}
	if s.forgotten {
		t.unpark(j)
		return
	}
	for done := true; done; done = len(s.checking) > 0 && s.checking[0].Batch == nil {
		j = s.checking[0]
		s.checking = dropFirst(s.checking)
		s.checkingBytes -= j.charged
		t.accept(s, j)
	}
	if len(s.checking) > 0 {
		t.env.Validate(s.checking[0])
	}
	t.repair(s)
}

// accept moves the watermark past a job: it is stored, delivered, relayed and confirmed.
func (t *Tree) accept(s *source, j *Job) {
	t.unpark(j)
	if j.lost > 0 {
		t.env.Lost(s.id, j.lost)
	}
	s.last = j.end
	if j.Batch != nil {
		t.history.PushBack(t.store(s, j.Batch, j.Via, j.born))
		if s.last = s.top; s.top.First != j.Batch.First || s.top.Count != j.Batch.Count {
			header := j.Batch.Header
			s.last = &header
		}
	}
	s.mark, s.markAt = s.last.Last(), t.now
	for l := range t.eachLink {
		t.feed(s, l)
	}
	t.report(s)
	t.trim()
}
