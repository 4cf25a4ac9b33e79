package plumtree

import "github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"

func (t *Tree) onGraft(l *link, m wire.Graft) {
	s := t.sources[m.Source]
	if s == nil || s.sponsor != nil {
		return
	}
	e := t.edge(s, l)
	forgot := m.Watermark < e.has
	if forgot {
		e.has = m.Watermark
	}
	if (m.Resend || forgot) && m.Watermark < e.sent {
		t.chargeResend(s, l, m.Watermark)
		e.sent = m.Watermark
	}
	e.child, e.sent, e.read, e.repairTo = true, max(e.sent, m.Watermark), m.Watermark, s.mark
	t.feed(s, l)
}

// chargeResend bounds what a neighbour gains by asking for the same batches
// again and again. Each batch sent earns it three quarters of its cost as
// credit, and a neighbour in debt waits out the timeout.
func (t *Tree) chargeResend(s *source, l *link, watermark uint64) {
	from, to := s.indexAfter(watermark), s.indexAfter(t.edge(s, l).sent)
	if from == to {
		return
	}
	if l.credit < 0 && l.pausedUntil == 0 {
		l.pausedUntil = t.now + t.cfg.Timeout
	}
	last := s.held[to-1]
	l.credit -= int(last.offset-s.held[from].offset) + last.batch.Cost()
}

func (t *Tree) onPrune(l *link, m wire.Prune) {
	if s := t.sources[m.Source]; s != nil && t.edge(s, l).child {
		t.edge(s, l).child = false
		t.report(s)
	}
}

// feed sends a child what it lacks of s. What does not fit its queue waits in
// the link's backlog, where the sources take turns.
func (t *Tree) feed(s *source, l *link) {
	e := t.edge(s, l)
	if e.queued || !t.lacks(s, l) {
		return
	}
	if l.backlog.Len() == 0 && l.pausedUntil == 0 {
		for t.lacks(s, l) && t.feedOne(s, l, t.offer) {
			continue
		}
	}
	if t.lacks(s, l) {
		e.queued = true
		l.backlog.PushBack(s)
	}
}

func (t *Tree) lacks(s *source, l *link) bool {
	e := t.edge(s, l)
	return l.synced && e.child && e.sent < s.mark && s.last != nil
}

func (t *Tree) offer(l *link, d wire.Data) bool { return t.env.Offer(l.peer, d) }

// feedOne passes the next batch that l lacks to send, and reports whether it took it.
func (t *Tree) feedOne(s *source, l *link, send func(*link, wire.Data) bool) bool {
	e := t.edge(s, l)
	from := e.sent
	if from == 0 { // The peer is new to the source, and gets only its share.
		seq, _, _ := t.owed(s, l)
		from, e.read = seq-1, seq-1
		if from >= s.mark {
			e.sent, e.skipped = from, true
			return true
		}
	}
	en := s.after(from)
	if en == nil {
		t.env.Send(l.peer, wire.Scout{Header: s.last, Start: t.startFor(s, l, false), Expired: true})
		e.sent, e.told = s.mark, max(e.told, s.mark)
		return true
	}
	d := t.data(s, l, en)
	d.Skipped = e.skipped || en.batch.First > e.sent+1
	d.Repair = en.batch.Last() <= e.repairTo
	d.Scouted = d.Scouted && !d.Repair
	if !send(l, d) {
		return false
	}
	e.sent, e.told, e.skipped = en.batch.Last(), max(e.told, en.batch.Last()), false
	l.credit = min(l.credit+en.batch.Cost()/4*3, t.capacity)
	return true
}

func (t *Tree) data(s *source, l *link, en *Entry) wire.Data {
	scouted := en.batch.Last() == s.scouted
	return wire.Data{Batch: en.batch, Age: t.now - en.born, Start: t.startFor(s, l, scouted), Scouted: scouted}
}

func (t *Tree) feedBacklog(l *link) {
	if l.pausedUntil == 0 {
		t.sendBacklog(l, t.offer)
	}
}

// drainBacklog queues the backlog of a link that is about to end, up to a
// quarter of the history. Its peer can fetch the rest from its next neighbours.
func (t *Tree) drainBacklog(l *link) {
	budget := t.capacity / 4
	t.sendBacklog(l, func(l *link, d wire.Data) bool {
		if budget < 0 || l.pausedUntil != 0 {
			return false
		}
		budget -= d.Batch.Cost()
		t.env.Send(l.peer, d)
		return true
	})
}

func (t *Tree) sendBacklog(l *link, send func(*link, wire.Data) bool) {
	for l.backlog.Len() > 0 {
		s := l.backlog.Front()
		if t.lacks(s, l) && !t.feedOne(s, l, send) {
			return
		}
		l.backlog.PopFront()
		if t.edge(s, l).queued = t.lacks(s, l); t.edge(s, l).queued {
			l.backlog.PushBack(s)
		}
	}
}
