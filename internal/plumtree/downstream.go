package plumtree

import (
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// downstream is the half of the trees that we feed. It never waits: a child whose
// queue is full is fed from the history later.
type downstream struct{ *tables }

// consumer is downstream's half of an edge.
type consumer struct {
	child     bool   // from its Graft to its Prune: we send it every batch
	inBacklog bool   // the source is in the link's backlog
	sent      uint64 // the end of what we have sent it in order, or passed over
	skippedTo uint64 // what sent was last moved to without sending
	repairTo  uint64 // up to here we send what it missed
	read      uint64 // how far it and its subtree have read
}

// outflow is downstream's half of a link.
type outflow struct {
	backlog     backlog
	credit      int     // bytes that it may ask for a second time
	pullCredit  int     // pieces that it may pull
	pausedUntil instant // while it has asked for more; 0 otherwise

	serving      *history.Entry // borrowed, so that it outlasts its eviction while the peer pulls it
	servingUntil instant
}

func (d *downstream) onGraft(l *link, m wire.Graft) {
	s := d.sources.byID[m.Source]
	if s == nil || s.phase == unverified {
		return
	}
	e := s.edge(l)
	forgot := m.Watermark < e.has
	if forgot {
		e.has = m.Watermark
	}
	if (m.Resend || forgot) && m.Watermark < e.sent {
		d.chargeResend(l, s.log.Cost(m.Watermark, e.sent))
		e.sent = m.Watermark
	}
	e.child, e.sent, e.read, e.repairTo = true, max(e.sent, m.Watermark), m.Watermark, s.delivered
	d.feed(s, l)
}

// chargeResend bounds what a neighbour gains by asking for the same batches
// again and again. Each batch sent earns it three quarters of its cost as
// credit, and a neighbour in debt waits out the timeout.
func (d *downstream) chargeResend(l *link, bytes int) {
	if bytes > 0 && l.credit < 0 && l.pausedUntil == 0 {
		l.pausedUntil = d.now + d.cfg.Timeout
	}
	l.credit -= bytes
}

// onPrune returns the source that has lost a child, or nil.
func (d *downstream) onPrune(l *link, m wire.Prune) *source {
	s := d.sources.byID[m.Source]
	if s == nil || !s.edge(l).child {
		return nil
	}
	s.edge(l).child = false
	return s
}

func (d *downstream) feedAll(s *source) {
	for l := range d.links.of(s) {
		d.feed(s, l)
	}
}

// feed sends a child what it lacks of s, as far as its queue has room.
func (d *downstream) feed(s *source, l *link) {
	if !lacks(s, l) || s.edge(l).inBacklog {
		return
	}
	for lacks(s, l) && l.pausedUntil == 0 && (l.backlog.empty() || quietNext(s, l)) && d.feedOne(s, l, d.offer) {
		continue
	}
	if lacks(s, l) {
		s.edge(l).inBacklog = true
		l.backlog.add(s, d.history.Roster.Holder(s.id.Publisher))
	}
}

// quietNext reports whether the batch that l lacks may pass the backlog.
func quietNext(s *source, l *link) bool {
	en := s.log.After(s.edge(l).sent)
	return en != nil && en.Quiet
}

func lacks(s *source, l *link) bool {
	return l.phase == open && s.last != nil && s.edge(l).child && s.edge(l).sent < s.delivered
}

func (d *downstream) offer(l *link, m wire.Data) bool {
	taken := d.env.Offer(l.peer, m)
	if taken && m.Batch.Manifest != nil {
		d.grantPulls(l, m.Batch)
	}
	return taken
}

// feedOne passes the next batch that l lacks to send, and reports whether it took it.
func (d *downstream) feedOne(s *source, l *link, send func(*link, wire.Data) bool) bool {
	e := s.edge(l)
	from := e.sent
	if from == 0 { // The peer is new to the source, and gets only its share.
		seq := d.shareOf(s, l).Maybe
		from, e.read = seq-1, seq-1
		if from >= s.delivered && s.top.Last() > s.delivered { // What it has heard of is on its way to us.
			e.sent, e.skippedTo = from, from
			return true
		}
	}
	en := s.log.After(from)
	if en == nil {
		d.env.Send(l.peer, wire.Scout{Header: s.last, Start: d.startFor(s, l, false), Expired: true, Age: d.now - s.log.Latest()})
		e.sent, e.told = s.delivered, max(e.told, s.delivered)
		return true
	}
	m := d.data(s, l, en)
	m.Skipped = en.Batch.First > e.sent+1 || e.sent > 0 && e.sent == e.skippedTo
	m.Repair = en.Batch.Last() <= e.repairTo
	m.Scouted = m.Scouted && !m.Repair
	if !send(l, m) {
		return false
	}
	e.sent, e.told = en.Batch.Last(), max(e.told, en.Batch.Last())
	d.keepFor(l, en)
	l.credit = min(l.credit+en.Batch.Cost()/4*3, d.capacity)
	return true
}

func (d *downstream) data(s *source, l *link, en *history.Entry) wire.Data {
	scouted := en.Batch.Last() == s.scouted
	return wire.Data{Batch: en.Batch, Age: d.now - en.Born, Start: d.startFor(s, l, scouted), Scouted: scouted, Quiet: en.Quiet}
}

func (d *downstream) feedBacklog(l *link) {
	if l.pausedUntil == 0 {
		d.sendBacklog(l, d.offer)
	}
}

// drainBacklog queues the backlog of a link that is about to end, up to a
// quarter of the history. Its peer can fetch the rest from its next neighbours.
func (d *downstream) drainBacklog(l *link) {
	budget := d.capacity / 4
	d.sendBacklog(l, func(l *link, m wire.Data) bool {
		if budget < 0 || l.pausedUntil != 0 {
			return false
		}
		budget -= m.Batch.Cost()
		m.Batch = m.Batch.Plain() // It will not be able to pull.
		d.env.Send(l.peer, m)
		return true
	})
}

func (d *downstream) sendBacklog(l *link, send func(*link, wire.Data) bool) {
	for !l.backlog.empty() {
		s, bytes := l.backlog.next(), 0
		counted := func(l *link, m wire.Data) bool {
			bytes = m.Batch.Cost()
			return send(l, m)
		}
		if lacks(s, l) && !d.feedOne(s, l, counted) {
			return
		}
		if l.backlog.served(bytes, lacks(s, l)); s.phase != forgotten {
			s.edge(l).inBacklog = lacks(s, l)
		}
	}
}

func (d *downstream) deadline() instant {
	at := never
	for l := range d.links.all {
		if l.pausedUntil != 0 {
			at = min(at, l.pausedUntil)
		}
		if l.serving != nil {
			at = min(at, l.servingUntil)
		}
	}
	return at
}

func (d *downstream) tick() {
	for l := range d.links.all {
		if d.now >= l.servingUntil {
			d.endServing(l)
		}
		if l.pausedUntil != 0 && d.now >= l.pausedUntil {
			l.pausedUntil, l.credit = 0, 0
			d.feedBacklog(l)
		}
	}
}
