package topic

import (
	"time"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

const (
	// maxDrafts is how many batches may wait for the signer.
	maxDrafts = 16
	// messageOverhead is what a message is taken to cost besides its payload until it is sealed.
	messageOverhead = 4

	// A batch holds up to usualBatch bytes, which fits the 128 KiB that a circuit
	// relay carries by default. It grows, to save signatures, only for a publisher
	// too fast for any such circuit: up to the share of a second's traffic.
	usualBatch       = 64 << 10
	batchesPerSecond = 64
)

// Room reports whether a message of this size may be published now. If not, any
// later step can change that. It may abandon messages that nobody is coming for.
func (t *Topic) Room(size int, direct bool) bool {
	l := &t.ledger
	switch {
	case l.drafts.queue.Len() >= maxDrafts, !t.throttle.Allows(t.now):
		return false
	case direct:
		return l.directs.bytes+l.unsealed <= t.tree.Allowance()
	}
	return l.hasRoom(size, !l.linked() && t.seeking())
}

// Publish takes a message for which Room said yes. The handle must not be Closed.
// The receipt, unless it is nil, is called once, within a step.
func (h *Handle) Publish(payload []byte, direct bool, receipt func(Outcome)) {
	h.topic.stats.Published++
	h.topic.throttle.Take(len(payload))
	h.topic.ledger.assign(h, payload, direct, receipt)
}

// Append publishes a message if it surely has Room, whatever the time, and fits a
// draft that waits already. It needs no step, which spares a fast publisher the clock.
func (h *Handle) Append(payload []byte) bool {
	l := &h.topic.ledger
	ok := !h.Closed() && l.drafts.open(len(payload), false) != nil && len(payload) < l.slack() && h.topic.throttle.Allows(l.now)
	if ok {
		h.Publish(payload, false, nil)
	}
	return ok
}

// Annotate gives a note to the message that has just been published, under the same lock.
func (h *Handle) Annotate(n batch.Note) {
	if !n.IsZero() {
		h.topic.ledger.drafts.queue.Back().builder.Annotate(n)
	}
}

// Unsettled returns how many of our messages await their outcome. It may be called at any time.
func (t *Topic) Unsettled() uint64 { return t.ledger.unsettled(t.ledger.assigned()) }

// Refused reports whether the last of our messages to fail was refused by the
// neighbours. It may be called at any time.
func (t *Topic) Refused() bool { return t.ledger.refused }

// NextDraft returns the next batch to sign, dated by the wall clock, or nil. The caller builds
// and signs one at a time, outside any step, and passes it to Seal. So a batch is whatever
// was published while the one before it was being signed. It may be called at any time.
func (t *Topic) NextDraft(wall time.Time) *Draft {
	if t.ledger.drafts.queue.Len() == 0 {
		return nil
	}
	d := t.ledger.drafts.queue.PopFront()
	d.header.Source, d.header.Time = t.cfg.Self, wall.UnixNano()
	t.ledger.datedAt = t.now
	return d
}

// Seal sends the batch of the last draft.
func (t *Topic) Seal(b *batch.Batch) {
	t.throttle.Signed(t.ledger.datedAt, b)
	t.judge.Published(t.now, b.Notes())
	if b.Direct {
		t.readers.deliver(plumtree.Delivery{Batch: b, Via: b.Publisher})
	}
	t.ledger.seal(b)
}

// A Draft is a batch that is still taking messages, or waits for the signer.
type Draft struct {
	builder batch.Builder
	header  batch.Header
	room    int // payload bytes
}

// Build returns the batch, unsigned.
func (d *Draft) Build() (*batch.Batch, error) { return d.builder.Build(d.header) }

// drafts is those that wait for the signer, in the order of their messages. Only the last takes more.
type drafts struct {
	queue deque.Deque[*Draft]

	// The bytes published in this second and the one before.
	second        instant
	current, last int
}

// open returns the draft that can take a message, or nil.
func (d *drafts) open(size int, direct bool) *Draft {
	if d.queue.Len() > 0 {
		if last := d.queue.Back(); last.header.Direct == direct && size <= last.room && last.builder.Fits(size) {
			return last
		}
	}
	return nil
}

func (d *drafts) add(now instant, seq uint64, payload []byte, direct bool) {
	draft := d.open(len(payload), direct)
	if draft == nil {
		draft = &Draft{header: batch.Header{First: seq, Direct: direct}, room: d.batchSize(now)}
		d.queue.PushBack(draft)
	}
	draft.builder.Add(payload)
	draft.room -= len(payload)
	d.current += len(payload)
}

func (d *drafts) batchSize(now instant) int {
	switch age := now - d.second; {
	case age >= 2*time.Second:
		d.second, d.current, d.last = now, 0, 0
	case age >= time.Second:
		d.second, d.current, d.last = now, 0, d.current
	}
	return max(usualBatch, max(d.current, d.last)/batchesPerSecond)
}
