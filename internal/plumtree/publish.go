package plumtree

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// An Outcome is the fate of one of our messages.
type Outcome uint8

// The outcomes. Only the first two mean that a neighbour has the message.
const (
	Confirmed Outcome = iota + 1
	Partial           // some of the neighbours of a direct message did not confirm it
	Refused           // every neighbour refused it
	Abandoned         // we stopped waiting for a confirmation
)

const (
	// messageOverhead is what a message is taken to cost besides its payload until it is sealed.
	messageOverhead = 4
	// maxRefusals bounds the spans that one neighbour can make us keep.
	maxRefusals = 1 << 16
)

// The ledger follows our own messages from Admit until they are settled.
type ledger struct {
	source     *source
	admitted   uint64
	settled    uint64
	progressAt instant // when a neighbour last confirmed, or we lost one

	unsealed    int // bytes admitted and not yet published
	unconfirmed int // bytes held that may not be evicted

	directAdmitted uint64
	directSealed   uint64
	directs        []*directBatch // unsettled, oldest first
	directBytes    int
}

func (o *ledger) oldestUnconfirmed() *Entry {
	if o.unconfirmed == 0 {
		return nil
	}
	return o.source.after(o.settled)
}

// Admit assigns the next seq to a message for which Room said yes. The caller
// signs admitted messages in order, and passes them to Publish.
func (t *Tree) Admit(size int, direct bool) (seq uint64) {
	t.own.unsealed += size + messageOverhead
	if direct {
		t.own.directAdmitted++
		return t.own.directAdmitted
	}
	t.own.admitted++
	return t.own.admitted
}

// Unsettled returns how many admitted messages await their outcome.
func (t *Tree) Unsettled() uint64 {
	o := &t.own
	n := o.admitted - o.settled + o.directAdmitted - o.directSealed
	if len(o.directs) > 0 {
		n += o.directSealed - o.directs[0].first + 1
	}
	return n
}

// Publish sends a batch of our own.
func (t *Tree) Publish(now time.Time, b *batch.Batch) {
	t.setTime(now)
	for _, it := range b.All() {
		t.own.unsealed -= it.Size + messageOverhead
	}
	if b.Direct {
		t.publishDirect(b)
		return
	}
	s := t.own.source
	header := b.Header
	if s.top == nil || t.now-s.markAt >= scoutAfter {
		s.scouted = b.Last()
	}
	t.pace.resume(s.scouted == b.Last())
	if s.top == nil {
		s.firstBorn = t.now
	}
	t.store(s, b, t.cfg.Self.Publisher, t.now)
	t.own.unconfirmed += b.Cost()
	if t.cfg.Patience > 0 {
		t.pace.add(b, t.now)
	}
	s.top, s.last, s.got, s.mark, s.markAt = &header, &header, b.Last(), b.Last(), t.now
	for l := range t.eachLink {
		t.feed(s, l)
	}
	if s.scouted == s.mark {
		t.spread(s, &header)
	}
	t.report(s)
	t.pace.forget(t.readByAll(true), t.now-t.cfg.Patience)
	t.window() // for Slack
	t.trim()
}

// renewUnconfirmed dates our waiting messages from now, so that a new
// neighbour is owed them whenever it joined.
func (t *Tree) renewUnconfirmed() {
	s := t.own.source
	for _, en := range s.held[s.indexAfter(t.own.settled):] {
		if en.born = t.now; en.batch.First == 1 {
			s.firstBorn = t.now
		}
	}
}

func (t *Tree) onOwnConfirm(l *link, m wire.Confirm) {
	for _, span := range m.Refused {
		first, last := max(span.First, l.confirmed+1), min(span.Last, m.Watermark)
		if first > last {
			continue
		}
		if n := len(l.refused); n == maxRefusals {
			first = l.refused[n-1].Last + 1
		}
		l.refused, l.confirmed = addSpan(l.refused, first, last), last
	}
	l.confirmed = max(l.confirmed, m.Watermark)
	t.settle()
}

// settle decides our messages in order: confirmed once one neighbour has,
// refused once all have.
func (t *Tree) settle() {
	for {
		seq := t.own.settled + 1
		confirmedTo, refusedTo := uint64(0), t.own.source.mark
		for l := range t.eachLink {
			for len(l.refused) > 0 && l.refused[0].Last < seq {
				l.refused = dropFirst(l.refused)
			}
			switch {
			case l.confirmed < seq:
				refusedTo = 0
			case len(l.refused) == 0:
				confirmedTo = max(confirmedTo, l.confirmed)
			case l.refused[0].First > seq:
				confirmedTo = max(confirmedTo, l.refused[0].First-1)
			default:
				refusedTo = min(refusedTo, l.refused[0].Last)
			}
		}
		switch {
		case confirmedTo >= seq:
			t.pace.grow(t.settleThrough(confirmedTo, Confirmed))
		case refusedTo >= seq && t.Linked():
			t.pace.grow(t.settleThrough(refusedTo, Refused))
		default:
			return
		}
		t.own.progressAt = t.now
	}
}

// settleThrough makes the batches that are now wholly settled evictable, and returns their cost.
func (t *Tree) settleThrough(seq uint64, o Outcome) (bytes int) {
	s := t.own.source
	for _, en := range s.held[s.indexAfter(t.own.settled):s.indexAfter(seq)] {
		bytes += en.batch.Cost()
		if o != Abandoned {
			en.stored = t.now
			t.history.PushBack(en)
		}
	}
	t.own.unconfirmed -= bytes
	t.env.Settled(false, seq-t.own.settled, o)
	t.own.settled = seq
	return bytes
}

// dropUnconfirmed gives up on our oldest unconfirmed batch.
func (t *Tree) dropUnconfirmed(en *Entry) {
	t.settleThrough(en.batch.Last(), Abandoned)
	for en.batch != nil {
		t.evictFirst(t.own.source)
	}
	t.settle()
}

// addRefusals appends what lies between seq and b, and the stubs of b.
func addRefusals(spans []wire.Span, seq uint64, b *batch.Batch) []wire.Span {
	if seq+1 < b.First {
		spans = addSpan(spans, seq+1, b.First-1)
	}
	if b.Stubs > 0 {
		for seq, it := range b.All() {
			if it.Stub {
				spans = addSpan(spans, seq, seq)
			}
		}
	}
	return spans
}

func addSpan(spans []wire.Span, first, last uint64) []wire.Span {
	if n := len(spans); n > 0 && spans[n-1].Last+1 == first {
		spans[n-1].Last = last
		return spans
	}
	return append(spans, wire.Span{First: first, Last: last})
}
