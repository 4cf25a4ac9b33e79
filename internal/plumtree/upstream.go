package plumtree

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// upstream is the half of the trees that feeds us. A batch passes through it as:
//
//	onData -> early -> takeNext -> in line for the validator -> accept
type upstream struct {
	*tables
	down   *downstream
	report *reporter

	buffer  buffer
	repairs worklist              // the sources that wait for something
	pending map[peer.ID][]*source // by publisher, those with a pendingSince
	notices notices
	pulling pulling
	resumed bool

	usualDelay time.Duration // from asking anyone to getting a batch
	delays     int           // how many that is the mean of
}

// intake is upstream's half of a source.
type intake struct {
	early  []*Job // beyond received, or incomplete; ordered by seq
	line   line   // between delivered and received
	parent *link  // the feeder that last brought something new

	waitingSince instant  // when we learned that received should move; never while it need not
	pendingSince instant  // the same for delivered
	judgedAt     instant  // when the validator last got through a part of a batch
	inquiry      *inquiry // while we or a neighbour lack payloads
	askedAt      instant  // our last Graft
	stuckAt      uint64   // the seq for which we last said that we are stuck
	mayWarnAt    instant
}

// inflow is upstream's half of a link.
type inflow struct {
	dataAt instant // when it last sent a batch
	quota  quota
	direct directInbox
	puller
	notices  int         // in notices.recent
	deferred []wire.Have // of sources that it named while it sponsored too many
}

// supply is whether a neighbour sends us a source.
//
//	supply    | Graft | Prune     | we drop a batch of its | we want more than we asked for
//	lazy      | eager | -         | discarded              | discarded
//	eager     | -     | lazy      | discarded, by a Prune  | outdated
//	discarded | eager | -         | discarded              | discarded
//	outdated  | eager | discarded | discarded, by a Prune  | outdated
//
// From the last two, a Graft asks for everything to be sent again.
type supply uint8

const (
	lazy supply = iota
	eager
	discarded
	outdated
)

// attempt is how a neighbour has done with the present hole while the buffer had no
// room. It only moves forward, and starts again when received moves.
type attempt uint8

const (
	untried   attempt = iota
	fellShort         // its best batch left some of the hole open, and we dropped it
	lastTry           // we have asked it again, after the others had their time
)

// supplier is upstream's half of an edge.
type supplier struct {
	low     uint64 // it has nothing more for us below this
	floor   uint64 // the Low of its last Have
	supply  supply
	attempt attempt
	stuck   bool  // it says that it cannot get past its watermark
	blamed  bool  // its standing has paid for a batch that it did not bring
	wins    uint8 // how often running it has beaten the parent
}

func (e *supplier) feeds() bool       { return e.supply == eager || e.supply == outdated }
func (e *supplier) needsResend() bool { return e.supply == discarded || e.supply == outdated }

func (e *supplier) invalidate() {
	if e.feeds() {
		e.supply = outdated
	} else {
		e.supply = discarded
	}
}

func (u *upstream) graft(s *source, l *link) {
	e := s.edge(l)
	if e.supply == eager {
		return
	}
	u.report.flushHorizon() // It decides where the answer begins.
	u.env.Send(l.peer, wire.Graft{Source: s.id, Watermark: s.received, Resend: e.needsResend()})
	e.supply, e.wins, e.blamed, s.askedAt = eager, 0, false, u.now
	u.report.grafted(s, l)
}

func (u *upstream) prune(s *source, l *link) {
	e := s.edge(l)
	if e.feeds() {
		u.env.Send(l.peer, wire.Prune{Source: s.id})
	}
	if e.needsResend() {
		e.supply = discarded
	} else {
		e.supply = lazy
	}
	if s.parent == l {
		s.parent = nil
	}
}

func (u *upstream) onData(l *link, m wire.Data) {
	b := m.Batch
	payloads := uint64(b.Count) - uint64(b.Stubs)
	u.counters.Copies += payloads
	l.dataAt = u.now
	if b.Direct {
		u.onDirect(l, b)
		return
	}
	s := u.witness(l, &b.Header)
	if s == u.sources.own {
		u.counters.Duplicates += payloads
		return
	}
	e := s.edge(l)
	u.rewind(s, b)
	e.stuck = e.stuck && b.Last() <= e.has
	e.noteWatermark(b.Last())
	born := u.now - m.Age
	u.noteStart(s, m.Start, &b.Header, born, false)
	limit := u.cfg.MaxMessageSize
	firstSight := m.Scouted && (!b.Lacks(limit) || !u.doubts(l)) && s.sight(&b.Header)

	if m.Skipped && !e.needsResend() { // This holds even if we have no room for b.
		e.low = max(e.low, b.First)
	}
	switch twin := s.twin(b); {
	case twin != nil && twin.assembly != nil && b.Lacks(limit):
		twin.assembly.withdraw(l)
		twin.assembly.stripped = true
	case twin != nil && (twin.assembly != nil && b.Stubs == 0 || twin.Batch.Lacks(limit) && b.IsOutline()):
		u.keep(u.newJob(s, l, b, born))
		u.pullAll()
	case twin != nil && twin.Batch.Lacks(limit):
		u.counters.Duplicates += payloads
		if fuller := twin.Batch.Merge(b).Within(limit); fuller.Stubs < twin.Batch.Stubs {
			j := &Job{
				Batch: fuller, Via: twin.Via, source: s, link: l, born: twin.born, arrived: twin.arrived,
				stripper: twin.link, stripped: twin.Batch.Stubs,
			}
			u.noteSupply(j)
			u.keep(j)
		}
	case b.First <= s.received || twin != nil:
		u.counters.Duplicates += payloads
		u.judgeCopy(s, l, b)
		// Pruning on every duplicate could cut us off.
		if e.feeds() && s.parent != nil && s.parent != l && !m.Repair && !m.Scouted {
			u.prune(s, l)
		}
	case u.keep(u.newJob(s, l, b, born)):
		if m.Repair {
			u.counters.Repairs += payloads
		}
		if b.Lacks(limit) {
			break
		}
		if u.noteSupply(s.twin(b)); e.feeds() {
			s.parent = l
		}
	}
	if s.knowsOutline(b) {
		u.noteHolding(s.assemblyAt(b.First), l, 0, b.Manifest.Pieces())
	}
	if !e.needsResend() && b.First <= max(e.low, s.received+1) {
		e.low = max(e.low, b.Last()+1)
	}
	u.advance(s)
	if firstSight {
		u.adopt(s, l)
		u.down.spread(s, &b.Header)
	}
	u.repair(s)
}

// keep buffers a job, and reports whether its link had room for it.
func (u *upstream) keep(j *Job) bool {
	if u.buffer.hasRoomFor(j, u.awaitsEarlierEpoch(j.source)) {
		u.buffer.insert(j)
		return true
	}
	// With no room, we cannot keep a batch that falls short while we ask around for
	// a better one. We drop it, and take it when we have had to ask for it again.
	s, l := j.source, j.link
	e := s.edge(l)
	short := !e.needsResend() && u.fallsShort(s, e, j.Batch)
	if short && e.attempt == lastTry && (!u.cfg.Validate || u.buffer.hasRoomInLine(l)) {
		if u.buffer.insert(j); j.assembly == nil || !u.buffer.hasRoom() { // An outline stays for its pieces.
			u.takeNext(s)
		}
		return false
	}
	if short {
		e.attempt = max(e.attempt, fellShort)
	}
	e.invalidate()
	u.prune(s, l)
	return false
}

// fallsShort reports whether b is the best that its sender has for the hole of s, and leaves some of it open.
func (u *upstream) fallsShort(s *source, e *edge, b *batch.Batch) bool {
	if s.indexEarly(b.First) > 0 {
		return false
	}
	if b.First == s.received+1 {
		return b.Lacks(u.cfg.MaxMessageSize)
	}
	return b.First <= e.low
}

// advance takes in the batches that no longer wait for anything.
func (u *upstream) advance(s *source) {
	for len(s.early) > 0 {
		j := s.early[0]
		switch {
		case j.Batch.First <= s.received: // The publisher signed overlapping batches.
			s.early = dropFirst(s.early)
			u.buffer.release(j)
		case j.Batch.First == s.received+1 && j.assembly == nil && !j.Batch.Lacks(u.cfg.MaxMessageSize) && !u.awaitsEarlierEpoch(s):
			u.takeNext(s)
		default:
			return
		}
	}
}

// takeNext moves received past the first early batch, giving up on what is missing before or in it.
func (u *upstream) takeNext(s *source) {
	j := s.early[0]
	s.early = dropFirst(s.early)
	if s.phase != started && j.born < u.sources.wantedSince() {
		// It is from before our time, or a replay of a source whose bookmark has gone.
		u.buffer.release(j)
		s.beginAfter(j.Batch.Last(), j.born)
		return
	}
	if s.phase != started {
		u.begin(s, u.doubt(s, j.Batch.First, j.born))
	}
	last := j.Batch.Last()
	if j.lost = j.Batch.First - 1 - s.received; j.assembly != nil {
		u.buffer.release(j)
		u.pullSoon()
		j = &Job{source: s, born: j.born, lost: last - s.received, end: new(j.Batch.Header)}
	}
	u.receive(s, j, last)
}

// receive moves the received watermark, and puts the job that did so on its way to the readers.
func (u *upstream) receive(s *source, j *Job, last uint64) {
	s.received, s.waitingSince, s.refused, s.parentLost = last, never, false, false
	for i := range s.edges {
		s.edges[i].attempt = untried
	}
	if len(s.line.jobs) == 0 && (j.Batch == nil || !u.cfg.Validate && !u.shunsPublisher(s)) {
		u.accept(s, j)
	} else {
		u.buffer.enqueue(&s.line, j)
	}
}

// accept moves the delivered watermark past a job: it is stored, delivered, relayed and confirmed.
func (u *upstream) accept(s *source, j *Job) {
	u.buffer.release(j)
	u.reportLost(s, j)
	s.last = j.end
	if b := j.Batch; b != nil {
		u.noteVerdict(j)
		if en := u.store(s, j); b.Manifest != nil && !u.relaysEarly() {
			u.down.announceWhole(s, en)
		}
		u.history.Unpin(&s.log, b.Last(), u.now)
		if s.last = s.top; s.top.First != b.First || s.top.Count != b.Count {
			s.last = new(b.Header)
		}
	}
	s.delivered, s.deliveredAt = s.last.Last(), u.now
	u.sources.touch(s, u.now)
	u.down.feedAll(s)
	u.report.changed(s)
	u.trim()
}

// reportLost comes before the first of a job's messages.
func (u *upstream) reportLost(s *source, j *Job) {
	if j.lost > 0 {
		earliest := s.log.Latest()
		if s.delivered+1 == s.share.Sure {
			earliest = s.share.Born
		}
		s.log.Skip(s.delivered+j.lost, earliest, j.born)
		u.env.Lost(Loss{s.id, s.delivered + 1, j.lost, j.born})
		j.lost = 0
	}
}

// trim makes the history give way to the buffer.
func (u *upstream) trim() { u.history.Trim(u.capacity - u.buffer.bytes) }

// linkDown looks elsewhere for what a closed link supplied of its sources.
func (u *upstream) linkDown(l *link, sources []*source) {
	u.buffer.abandon(&l.direct.line)
	u.handOver(l)
	// A new link has a new quota, so what old ones buffered must not pile up.
	if u.buffer.bytes > u.allowance() {
		for _, s := range slices.Concat(sources, u.repairs.sources) {
			u.dropOrphans(s)
		}
	}
	u.dropPulls(l)
	for _, s := range sources {
		if s.parent == l {
			s.parent, s.parentLost = nil, true
		}
		if s.sponsor == l {
			u.findSponsor(s)
		}
		u.repair(s)
	}
}

// dropOrphans discards the early batches of s that closed links brought, and
// has the other neighbours asked for them anew.
func (u *upstream) dropOrphans(s *source) {
	s.early = slices.DeleteFunc(s.early, func(j *Job) bool {
		if j.link.phase != closed {
			return false
		}
		u.buffer.release(j)
		for i := range s.edges {
			if e := &s.edges[i]; e.claim >= j.Batch.First {
				e.low = 0
				e.invalidate()
			}
		}
		return true
	})
}

// findSponsor charges an unverified source to another neighbour that has named it, or removes it.
func (u *upstream) findSponsor(s *source) {
	for l := range u.links.of(s) {
		if s.edge(l).claim > 0 && l.maySponsor() {
			s.chargeTo(l)
			return
		}
	}
	u.setPending(s, false)
	u.sources.remove(s)
}
