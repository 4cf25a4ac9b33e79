package plumtree

import (
	"slices"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Direct batches go to the neighbours of the moment and no further. They are
// not kept, so a link that fails takes them with it.

// A directBatch is one of ours that some neighbours have yet to answer.
type directBatch struct {
	first, last uint64
	cost        int
	waiting     []*link
	sentTo      int
	misses      []int // by message, how many neighbours did not take it
	failed      bool  // one of those went down rather than refuse
}

// A directInbox is the receiving side of one link.
type directInbox struct {
	got, done uint64
	checking  []*Job
	bytes     int
}

func (t *Tree) publishDirect(b *batch.Batch) {
	d := &directBatch{first: b.First, last: b.Last(), cost: b.Cost(), misses: make([]int, b.Count)}
	for l := range t.eachLink {
		d.waiting = append(d.waiting, l)
		t.env.Send(l.peer, wire.Data{Batch: b})
	}
	d.sentTo, d.failed = len(d.waiting), len(d.waiting) == 0
	t.own.directSealed = d.last
	t.own.directs = append(t.own.directs, d)
	t.own.directBytes += d.cost
	t.env.Deliver(Delivery{Batch: b, Via: t.cfg.Self.Publisher})
	t.settleDirect()
}

func (t *Tree) onDirectConfirm(l *link, m wire.Confirm) {
	if m.Watermark > t.own.directSealed {
		return
	}
	for _, d := range t.own.directs {
		if d.last > m.Watermark {
			break
		}
		if !slices.Contains(d.waiting, l) {
			continue
		}
		d.waiting = without(d.waiting, l)
		for _, span := range m.Refused {
			d.miss(span)
		}
	}
	t.settleDirect()
}

func (d *directBatch) miss(span wire.Span) {
	for seq := max(span.First, d.first); seq <= min(span.Last, d.last); seq++ {
		d.misses[seq-d.first]++
	}
}

// abandonDirect ends the direct traffic of a link in both directions.
func (t *Tree) abandonDirect(l *link) {
	for _, d := range t.own.directs {
		if slices.Contains(d.waiting, l) {
			d.waiting, d.failed = without(d.waiting, l), true
			d.miss(wire.Span{First: d.first, Last: d.last})
		}
	}
	t.settleDirect()
	// The validator's job stays charged until it comes back.
	for _, j := range l.direct.checking[min(1, len(l.direct.checking)):] {
		t.parked -= j.charged
	}
	l.direct = directInbox{}
}

func (t *Tree) settleDirect() {
	for len(t.own.directs) > 0 && len(t.own.directs[0].waiting) == 0 {
		d := t.own.directs[0]
		t.own.directs = dropFirst(t.own.directs)
		t.own.directBytes -= d.cost
		for rest := d.misses; len(rest) > 0; {
			run := 1
			for run < len(rest) && rest[run] == rest[0] {
				run++
			}
			t.env.Settled(true, uint64(run), d.outcome(rest[0]))
			rest = rest[run:]
		}
	}
}

func (d *directBatch) outcome(misses int) Outcome {
	switch {
	case misses >= d.sentTo && d.failed:
		return Abandoned
	case misses >= d.sentTo:
		return Refused
	case misses > 0:
		return Partial
	}
	return Confirmed
}

func (t *Tree) onDirect(l *link, b *batch.Batch) {
	in := &l.direct
	// An honest sender stays within its window, so only another loses a batch here.
	if b.Publisher != l.peer || b.First <= in.got || in.bytes > maxWindow+4*t.largestBatch() {
		return
	}
	in.got = b.Last()
	if !t.cfg.Validate {
		t.acceptDirect(l, b)
		return
	}
	if len(in.checking) > 0 && t.crowded {
		return // It is refused in its turn.
	}
	if len(in.checking) == 0 && !t.hasRoomForOneMore() {
		t.refuseDirect(l, b.Source)
		return
	}
	j := &Job{Batch: b, Via: l.peer, link: l, charged: b.Cost()}
	in.checking = append(in.checking, j)
	in.bytes += j.charged
	t.parked += j.charged
	if len(in.checking) == 1 {
		t.env.Validate(j)
	}
}

func (t *Tree) directValidated(j *Job) {
	l, in := j.link, &j.link.direct
	t.parked -= j.charged
	if l.down {
		return
	}
	in.checking = dropFirst(in.checking)
	in.bytes -= j.charged
	t.acceptDirect(l, j.Batch)
	if len(in.checking) > 0 {
		t.env.Validate(in.checking[0])
	} else if in.done < in.got {
		t.refuseDirect(l, j.Batch.Source)
	}
}

func (t *Tree) acceptDirect(l *link, b *batch.Batch) {
	t.env.Deliver(Delivery{Batch: b, Via: l.peer})
	t.confirmDirect(l, b.Source, b.Last(), addRefusals(nil, l.direct.done, b))
}

// refuseDirect answers all the batches of l that have no answer yet.
func (t *Tree) refuseDirect(l *link, from batch.Source) {
	t.confirmDirect(l, from, l.direct.got, addSpan(nil, l.direct.done+1, l.direct.got))
}

func (t *Tree) confirmDirect(l *link, from batch.Source, last uint64, refused []wire.Span) {
	l.direct.done = last
	t.env.Send(l.peer, wire.Confirm{Source: from, Watermark: last, Refused: refused, Direct: true})
}
