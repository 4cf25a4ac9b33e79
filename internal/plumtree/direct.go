package plumtree

import (
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A directInbox takes one neighbour's direct batches. They go no further and are
// not kept, so a link that fails takes them with it. Its watermarks keep the order
// answered <= received.
type directInbox struct {
	received, answered uint64
	line               line
}

func (u *upstream) onDirect(l *link, b *batch.Batch) {
	in := &l.direct
	// An honest sender stays within its allowance, so only another loses a batch here.
	if b.Publisher != l.peer || b.First <= in.received || in.line.bytes > MaxAllowance+4*u.buffer.largestBatch() {
		return
	}
	in.received = b.Last()
	switch waiting := len(in.line.jobs) > 0; {
	case !u.cfg.Validate:
		u.env.Deliver(Delivery{Batch: b, Via: l.peer})
		u.confirmDirect(l, b.Source, b.Last(), addRefusals(nil, in.answered, b))
	case waiting && u.buffer.full: // It is refused in its turn.
	case !waiting && !u.buffer.hasRoom():
		u.refuseDirect(l, b.Source)
	default:
		u.buffer.enqueue(&in.line, &Job{Batch: b, Via: l.peer, link: l})
	}
}

func (u *upstream) directValidated(j *Job, through uint64) {
	l, in, b := j.link, &j.link.direct, j.Batch
	if through == b.Last() {
		defer u.buffer.release(j)
	}
	if l.phase == closed {
		return
	}
	u.env.Deliver(Delivery{Batch: j.advanceTo(through), Via: l.peer})
	if through < b.Last() { // A publisher may heed only the answer to a whole batch, which must repeat this one.
		u.env.Send(l.peer, wire.Confirm{Source: b.Source, Watermark: through, Refused: addRefusals(nil, in.answered, b), Direct: true})
		return
	}
	u.buffer.dequeue(&in.line)
	if u.confirmDirect(l, b.Source, through, addRefusals(nil, in.answered, b)); len(in.line.jobs) == 0 && in.answered < in.received {
		u.refuseDirect(l, b.Source)
	}
}

// refuseDirect answers all the batches of l that have no answer yet.
func (u *upstream) refuseDirect(l *link, from batch.Source) {
	u.confirmDirect(l, from, l.direct.received, wire.AddSpan(nil, l.direct.answered+1, l.direct.received))
}

func (u *upstream) confirmDirect(l *link, from batch.Source, last uint64, refused []wire.Span) {
	l.direct.answered = last
	u.env.Send(l.peer, wire.Confirm{Source: from, Watermark: last, Refused: refused, Direct: true})
}
