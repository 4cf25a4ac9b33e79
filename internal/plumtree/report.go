package plumtree

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// reportEvery is how long a Have, or a Confirm that nobody waits for, is held
// back so that one can stand for many batches.
const reportEvery = 100 * time.Millisecond

// report tells the neighbours what has changed about s: now if they wait for
// it, and otherwise at the next round.
func (t *Tree) report(s *source) {
	if s.last == nil {
		return
	}
	for en := s.after(s.read); s.read < s.mark && (en == nil || en.readers == 0); en = s.after(s.read) {
		if s.read = s.mark; en != nil {
			s.read = en.batch.Last()
		}
	}
	due := false
	for l := range t.eachLink {
		due = t.reportTo(s, l, false) || due
	}
	if due && !s.inReports {
		s.inReports = true
		t.unreported = append(t.unreported, s)
		t.scheduleReports()
	}
}

func (t *Tree) scheduleReports() { t.reportAt = min(t.reportAt, t.now+reportEvery) }

func (t *Tree) reportAll() {
	sources := t.unreported
	t.unreported, t.reportAt = nil, never
	t.reportHorizon()
	for l := range t.eachLink {
		for _, s := range sources {
			t.reportTo(s, l, true)
		}
	}
	for _, s := range sources {
		s.inReports = false
	}
}

func (t *Tree) reportHorizon() {
	if !t.horizonMoved {
		return
	}
	t.horizonMoved = false
	for l := range t.eachLink {
		if l.answered {
			t.env.Send(l.peer, t.answer())
		}
	}
}

// reportTo sends l what is urgent, or with all everything, and reports whether any is left.
func (t *Tree) reportTo(s *source, l *link, all bool) (left bool) {
	if !l.synced || s.last == nil {
		return false
	}
	e := t.edge(s, l)
	toPublisher := l.peer == s.id.Publisher && s.confirmed < s.mark
	if (toPublisher || e.feeds) && !t.leave.confirmsNoMore() {
		read := t.readBelow(s, l)
		switch {
		case toPublisher:
			t.confirmToPublisher(s, l, read)
		case read <= e.toldRead: // A step back slows no publisher, and would circle for good if children form a cycle.
		case all || t.load.isBusy(t.now, s.busy):
			t.confirm(s, l, s.mark, read, nil)
		default:
			left = true
		}
	}
	known := max(e.told, e.claim)
	if e.stuck { // A scout, its own or ours, does not show who has the payload.
		known = max(e.has, e.stated)
	}
	switch {
	case l.leaving && e.stated < s.mark:
		t.sendHave(s, l)
	case e.child || known >= s.mark:
	case e.told == 0 && e.claim == 0:
		// It may know nothing of the source. A scout is about to tell it, or we do now.
		if s.scouted == s.mark && !all {
			return true
		}
		// Even if the payloads have expired: it may have a gap to count.
		if t.owes(s, l) || s.markAt >= l.horizon {
			t.sendHave(s, l)
		}
	case all:
		t.sendHave(s, l)
	default:
		left = true
	}
	return left
}

// readBelow is how far we and our children, but for one, have read.
func (t *Tree) readBelow(s *source, except *link) uint64 {
	read := s.read
	for l := range t.eachLink {
		if e := t.edge(s, l); e.child && l != except {
			read = min(read, e.read)
		}
	}
	return read
}

func (t *Tree) sendHave(s *source, l *link) { t.env.Send(l.peer, t.have(s, l)) }

// have returns a Have for l, and notes that l has been told.
func (t *Tree) have(s *source, l *link) wire.Have {
	e := t.edge(s, l)
	e.told, e.stated = max(e.told, s.mark), s.mark
	low := s.low()
	if e.claim == 0 && !t.owes(s, l) {
		low = s.mark + 1
	}
	return wire.Have{Source: s.id, Low: low, Watermark: s.mark, Age: t.now - s.markAt}
}

func (t *Tree) confirm(s *source, l *link, watermark, read uint64, refused []wire.Span) {
	e := t.edge(s, l)
	e.toldRead, e.stated = read, watermark
	t.env.Send(l.peer, wire.Confirm{Source: s.id, Watermark: watermark, Unread: watermark - min(read, watermark), Refused: refused})
}

// confirmToPublisher vouches only for payloads that we hold. Everything else is refused.
func (t *Tree) confirmToPublisher(s *source, l *link, read uint64) {
	var refused []wire.Span
	for _, en := range s.held[s.indexAfter(s.confirmed):] {
		refused = addRefusals(refused, s.confirmed, en.batch)
		s.confirmed = en.batch.Last()
		if len(refused) > wire.MaxSpans/2 {
			t.confirm(s, l, s.confirmed, read, refused)
			refused = nil
		}
	}
	if s.confirmed < s.mark {
		refused = addSpan(refused, s.confirmed+1, s.mark)
	}
	s.confirmed = s.mark
	t.confirm(s, l, s.mark, read, refused)
}

func (t *Tree) onConfirm(l *link, m wire.Confirm) {
	s := t.sources[m.Source]
	switch {
	case s == nil:
		return
	case m.Direct:
		if s == t.own.source {
			t.onDirectConfirm(l, m)
		}
		return
	case s == t.own.source && m.Watermark > s.mark:
		return
	}
	e := t.edge(s, l)
	e.has, e.claim = max(e.has, m.Watermark), max(e.claim, m.Watermark)
	e.read = m.Watermark - min(m.Unread, m.Watermark)
	if s == t.own.source {
		t.onOwnConfirm(l, m)
		return
	}
	t.report(s)
	t.repair(s)
}
