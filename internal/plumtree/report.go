package plumtree

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// reportEvery is the time between two rounds. A Have, or a Confirm that nobody waits
	// for, is put off to one so that it can stand for many batches.
	reportEvery = 100 * time.Millisecond
	// Each write costs about as much as a message, so the neighbours take turns: a round tells
	// one of them, or enough to reach all in mostRounds. Each still hears from somebody about once a round.
	mostRounds = 8
	// readStep is how many bytes must have been read for a feeder to hear of it out of turn.
	// A few hops of that are well within a publisher's window.
	readStep = 32 << 10
)

// The reporter tells the neighbours how far we have got. It reads both halves of
// the trees, and changes neither.
type reporter struct {
	*tables
	due          worklist // the sources with something to say at the next round
	horizonMoved bool
	turn         int      // the place in the link table where the next round begins
	orphaned     worklist // those with orphans

	confirming Confirming
	inCustody  worklist // while we leave: those that may not be kept yet
}

// reported is the reporter's part of an edge. Downstream raises told too.
type reported struct {
	told     uint64 // what the neighbour knows that we have, or will have
	stated   uint64 // the watermark of our last Have or Confirm to it
	toldRead uint64 // how far it thinks that we and our subtree have read
	toldKept uint64
}

// changed tells the neighbours what is new about s: now if they wait for it, and
// otherwise at the next round.
func (r *reporter) changed(s *source) {
	if s.last == nil {
		return
	}
	for en := s.log.After(s.read); s.read < s.delivered && (en == nil || en.Unread == 0); en = s.log.After(s.read) {
		if s.read = s.delivered; en != nil {
			s.read = en.Batch.Last()
		}
	}
	r.watchOrphans(s)
	for l := range r.links.of(s) {
		if r.tell(s, l, r.confirming != ConfirmAll) {
			r.due.add(s, r.now+reportEvery, len(r.sources.byID))
		}
	}
}

// linkDown is called while l still has its edges.
func (r *reporter) linkDown(s *source, l *link) {
	if r.confirming != ConfirmAll {
		s.kept = max(s.kept, r.keptThrough(s, s.kept+1, ""))
	}
	if l.peer == s.id.Publisher {
		s.confirmed = 0
	}
	if e := s.edge(l); e.child && s.busy.at(r.now) {
		read := e.read
		if s.orphans != nil {
			read = min(read, s.orphans.read)
		}
		s.orphans = &orphans{read: read, sent: e.sent, until: never}
	}
}

// orphans stand in for children that lost their link with us, so that the publisher does
// not run away from them and their subtrees before they pace it through a new parent.
// They look for one once they see that they are behind, so their time runs from then.
type orphans struct {
	read, sent uint64
	until      instant
}

func (r *reporter) watchOrphans(s *source) {
	o := s.orphans
	if o == nil {
		return
	}
	if s.delivered > o.sent {
		o.until = min(o.until, r.now+r.grace())
	}
	if r.now >= o.until || !s.busy.at(r.now) {
		s.orphans = nil
	} else {
		r.orphaned.add(s, min(o.until, r.now+busyPeriod), len(r.sources.byID))
	}
}

func (r *reporter) tick() {
	if r.now >= r.orphaned.at {
		for _, s := range r.orphaned.take() {
			r.changed(s)
		}
	}
	if r.now < r.due.at {
		return
	}
	sources := r.due.take()
	r.flushHorizon()
	slots := r.links.slots
	for left, looks := (len(slots)+mostRounds-2)/mostRounds, len(slots); left > 0 && looks > 0; looks-- {
		if r.turn = (r.turn + 1) % len(slots); slots[r.turn] != nil && r.tellAll(sources, slots[r.turn]) {
			left--
		}
	}
	for _, s := range sources {
		for l := range r.links.of(s) {
			if r.tell(s, l, l.isWriter()) {
				r.due.add(s, r.now+reportEvery, len(r.sources.byID))
			}
		}
	}
}

// tellAll reports whether anything had been put off for l.
func (r *reporter) tellAll(sources []*source, l *link) (told bool) {
	for _, s := range sources {
		if r.tell(s, l, false) {
			told = !r.tell(s, l, true)
		}
	}
	return told
}

func (r *reporter) answer() wire.Answer {
	return wire.Answer{Age: r.now - r.sources.horizon, Clock: r.wall().UnixNano(), Validates: !r.relaysEarly() && !r.cfg.Lenient}
}

// moveHorizon makes us want nothing from before a time.
func (r *reporter) moveHorizon(to instant) {
	r.sources.horizon, r.horizonMoved = max(r.sources.horizon, to), true
	r.due.at = min(r.due.at, r.now+reportEvery)
}

func (r *reporter) flushHorizon() {
	if !r.horizonMoved {
		return
	}
	r.horizonMoved = false
	for l := range r.links.all {
		if l.answered {
			r.env.Send(l.peer, r.answer())
		}
	}
}

// grafted notes what our Graft has told l of our reading.
func (r *reporter) grafted(s *source, l *link) {
	if s.edge(l).toldRead = s.received; s.phase == started && r.subtreeRead(s, l) < s.received {
		s.edge(l).toldRead = 0 // The Graft overstates it.
	}
}

// tell sends l what is urgent, or with all everything, and reports whether any is left.
func (r *reporter) tell(s *source, l *link, all bool) (left bool) {
	if l.phase != open || s.last == nil {
		return false
	}
	left = r.tellConfirm(s, l, all)
	r.tellKept(s, l)
	return r.tellHave(s, l, all) || left
}

func (r *reporter) tellConfirm(s *source, l *link, all bool) (left bool) {
	e := s.edge(l)
	if l.peer == s.id.Publisher && s.confirmed < s.delivered {
		r.confirmToPublisher(s, l)
		return false
	}
	if r.confirming == ConfirmNoFurther || !e.feeds() {
		return false
	}
	switch read := r.subtreeRead(s, l); {
	case read <= e.toldRead: // A step back slows no publisher, and would circle for good if children form a cycle.
	case all || s.busy.at(r.now) && (e.toldRead+1 < s.low() || s.log.Cost(e.toldRead, read) >= min(readStep, r.allowance()/16)):
		r.confirm(s, l, wire.Confirm{Watermark: s.delivered})
	default:
		return true
	}
	return false
}

func (r *reporter) tellHave(s *source, l *link, all bool) (left bool) {
	e := s.edge(l)
	known := max(e.told, e.claim)
	if e.stuck { // A scout, its own or ours, does not show who has the payload.
		known = max(e.has, e.stated)
	}
	switch {
	case l.intent == leaving && e.stated < s.delivered:
	case e.child || known >= s.delivered:
		return false
	case e.told == 0 && e.claim == 0:
		// It may know nothing of the source. A scout is about to tell it, or we do now.
		if s.scouted == s.delivered && !all {
			return true
		}
		// Even if the payloads have expired: it may have a gap to count.
		if !r.owes(s, l) {
			if s.deliveredAt < l.horizon {
				return false
			}
			r.noticeOf(s, l) // It came late, and may be news to older members behind l.
		}
	case !all && (!e.stuck || e.stated > e.has): // One that is stuck is about to give up.
		return true
	}
	r.env.Send(l.peer, r.have(s, l))
	return false
}

// announce tells l out of turn that we have got past seq, since a whole inquiry waits for it to ask us.
func (r *reporter) announce(s *source, l *link, seq uint64) {
	if e := s.edge(l); l.phase == open && !e.child && max(e.has, e.stated) < seq && seq <= s.delivered {
		r.env.Send(l.peer, r.have(s, l))
	}
}

// subtreeRead is how far we and our children, but for one, have read.
func (t *tables) subtreeRead(s *source, except *link) uint64 {
	read := s.read
	if s.orphans != nil {
		read = min(read, s.orphans.read)
	}
	for i := range s.edges {
		if e := &s.edges[i]; e.child && e.link != except {
			read = min(read, e.read)
		}
	}
	return read
}

// have returns a Have for l, and notes that l has been told.
func (r *reporter) have(s *source, l *link) wire.Have {
	e := s.edge(l)
	e.told, e.stated = max(e.told, s.delivered), s.delivered
	if l.intent == leaving {
		r.vouch(s)
	}
	low := s.low()
	if e.claim == 0 && !r.owes(s, l) {
		low = s.delivered + 1
	}
	return wire.Have{Source: s.id, Low: low, Watermark: s.delivered, Age: r.now - s.deliveredAt}
}

// confirm completes and sends a Confirm.
func (r *reporter) confirm(s *source, l *link, m wire.Confirm) {
	e, read := s.edge(l), r.subtreeRead(s, l)
	if e.toldRead, e.stated = read, m.Watermark; m.Kept {
		e.toldKept = m.Watermark
	}
	if l.intent == leaving {
		r.vouch(s)
	}
	m.Source, m.Unread = s.id, m.Watermark-min(read, m.Watermark)
	r.env.Send(l.peer, m)
}

// confirmToPublisher vouches only for payloads that we hold. Everything else is refused.
func (r *reporter) confirmToPublisher(s *source, l *link) {
	if l.published == nil || l.published.activeAt <= s.activeAt {
		l.published = s
	}
	if r.confirming != ConfirmNoFurther {
		r.vouch(s)
	}
	through, kept := r.confirmable(s)
	var unstored uint64
	if r.cfg.Retains {
		var synced uint64
		unstored, synced = r.env.Stored(s.id)
		through = min(through, synced)
	}
	if through <= s.confirmed {
		return
	}
	var refused []wire.Span
	if unstored = min(unstored, through); s.confirmed < unstored {
		refused, s.confirmed = wire.AddSpan(refused, s.confirmed+1, unstored), unstored
	}
	for _, en := range s.log.Since(s.confirmed) {
		if en.Batch.Last() > through {
			break
		}
		refused = addRefusals(refused, s.confirmed, en.Batch)
		if s.confirmed = en.Batch.Last(); len(refused) > wire.MaxSpans/2 {
			r.confirm(s, l, wire.Confirm{Watermark: s.confirmed, Refused: refused, Kept: kept})
			refused = nil
		}
	}
	if en := s.log.After(s.confirmed); en != nil && en.Batch.First <= through && s.confirmed < through { // A slow validator of the keeper's is inside it.
		refused = addRefusals(refused, s.confirmed, en.Batch.Part(en.Batch.First, through))
	} else if s.confirmed < through {
		refused = wire.AddSpan(refused, s.confirmed+1, through)
	}
	s.confirmed = through
	r.confirm(s, l, wire.Confirm{Watermark: through, Refused: refused, Kept: kept})
}

// judged shows those who wait for us that a slow validator is working through a batch.
func (r *reporter) judged(s *source, part *batch.Batch) {
	for l := range r.links.of(s) {
		switch m := (wire.Confirm{Watermark: part.Last()}); {
		case l.phase != open:
		case l.peer != s.id.Publisher && l.intent == leaving && s.edge(l).has >= part.Last():
			r.confirm(s, l, m)
		case l.peer == s.id.Publisher && !r.cfg.Retains && r.confirming == ConfirmAll && s.confirmed+1 == part.First:
			m.Refused, s.confirmed = addRefusals(nil, s.confirmed, part), part.Last()
			r.confirm(s, l, m)
		}
	}
}

// addRefusals appends what lies between seq and b, and the stubs of b.
func addRefusals(spans []wire.Span, seq uint64, b *batch.Batch) []wire.Span {
	if seq+1 < b.First {
		spans = wire.AddSpan(spans, seq+1, b.First-1)
	}
	if b.Stubs > 0 {
		for seq, it := range b.All() {
			if it.Stub {
				spans = wire.AddSpan(spans, seq, seq)
			}
		}
	}
	return spans
}
