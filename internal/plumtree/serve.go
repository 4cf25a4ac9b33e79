package plumtree

import (
	"slices"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// wants reports whether l may have a use for a batch that was published at some time.
func (s *source) wants(l *link, b *batch.Batch, born instant) bool {
	return l.phase == open && l.peer != b.Publisher && s.edge(l).has < b.First && born >= l.horizon
}

// outline introduces a message to l, which may then pull as much as it is long.
func (d *downstream) outline(s *source, l *link, b *batch.Batch, born instant) {
	d.grantPulls(l, b)
	d.env.Send(l.peer, wire.Outline{Batch: b.Outline(), Age: d.now - born, Start: d.startFor(s, l, true)})
}

func (d *downstream) grantPulls(l *link, b *batch.Batch) {
	l.pullCredit = min(l.pullCredit+b.Manifest.Pieces(), 4*d.cfg.HistoryBytes/batch.PieceSize+maxPulls)
}

// announcePiece tells the neighbours that may lack it of a piece that has just come.
func (d *downstream) announcePiece(a *Assembly, i int) {
	s, b := a.job.source, a.outline
	for l := range d.links.of(s) {
		h := a.holder(l)
		if !s.wants(l, b, a.job.born) || h != nil && h.has[i] {
			continue
		}
		if slices.Contains(a.told, l) {
			d.env.Send(l.peer, wire.Holding{Source: s.id, Seq: b.First, First: i, Count: 1})
			continue
		}
		a.told = append(a.told, l)
		d.outline(s, l, b, a.job.born)
		for k, piece := range a.pieces {
			if piece != nil && (h == nil || !h.has[k]) {
				d.env.Send(l.peer, wire.Holding{Source: s.id, Seq: b.First, First: k, Count: 1})
			}
		}
	}
}

// announceWhole offers a message whose pieces nobody has heard of from us. Each neighbour is
// to begin elsewhere, so that they have the most to give each other and we send each piece once.
func (d *downstream) announceWhole(s *source, en *history.Entry) {
	b := en.Batch
	var takers []*link
	for l := range d.links.of(s) {
		if s.wants(l, b, en.Born) {
			takers = append(takers, l)
		}
	}
	for k, l := range takers {
		d.outline(s, l, b, en.Born)
		d.env.Send(l.peer, wire.Holding{Source: s.id, Seq: b.First, First: k * b.Manifest.Pieces() / len(takers), Count: b.Manifest.Pieces()})
	}
}

func (d *downstream) onPull(l *link, m wire.Pull) {
	answer := wire.Piece{Pull: m}
	if s := d.sources.byID[m.Source]; s != nil && l.pullCredit > 0 && m.Seq > 0 {
		answer.Bytes = d.piece(s, l, m.Seq, m.Index)
	}
	if answer.Bytes != nil {
		l.pullCredit, d.servedAt = l.pullCredit-1, d.now
		d.counters.PiecesServed++
	}
	d.env.Send(l.peer, answer)
}

// keepFor holds on to one large message for l, as its queue would have held the whole.
// That gives way to another once l has it.
func (d *downstream) keepFor(l *link, en *history.Entry) {
	if en.Batch.Manifest == nil {
		return
	}
	if old := l.serving; old != nil && old != en {
		if s := d.sources.byID[old.Batch.Source]; s != nil && s.edge(l).has < old.Batch.First {
			return
		}
		d.endServing(l)
	}
	if l.serving == nil {
		d.history.Borrow(en)
	}
	l.serving, l.servingUntil = en, d.now+d.cfg.Timeout
}

func (d *downstream) endServing(l *link) {
	if l.serving != nil {
		d.history.Return(l.serving)
		l.serving = nil
	}
}

// piece returns one that we may pass on, or nil.
func (d *downstream) piece(s *source, l *link, seq uint64, i int) []byte {
	var b *batch.Batch
	en := l.serving
	if en == nil || en.Batch.Source != s.id || en.Batch.First != seq {
		en = s.log.After(seq - 1)
	}
	if en != nil {
		if b = en.Batch; b.First == seq && b.Manifest != nil && i < b.Manifest.Pieces() {
			d.keepFor(l, en)
		}
	} else if !d.relaysEarly() {
		return nil
	} else if j := s.earlyAt(seq); j != nil && j.assembly != nil && i < len(j.assembly.pieces) {
		return j.assembly.pieces[i]
	} else if j != nil {
		b = j.Batch
	} else if k := slices.IndexFunc(s.line.jobs, func(j *Job) bool { return j.Batch != nil && j.Batch.First == seq }); k >= 0 {
		b = s.line.jobs[k].Batch
	}
	if b == nil || b.First != seq || b.Manifest == nil || b.IsOutline() || i >= b.Manifest.Pieces() {
		return nil
	}
	return b.Piece(i)
}

// ShedServed lets go of the messages that are held only because neighbours are pulling them.
func (t *Tree) ShedServed() (shed bool) {
	for l := range t.links.all {
		if l.serving != nil && l.serving.Log() == nil {
			t.down.endServing(l)
			shed = true
		}
	}
	return shed
}
