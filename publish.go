package gossip

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

const (
	// maxDrafts is how many batches may wait for the signer.
	maxDrafts = 16
	// maxReceipts is how many receipts may be due, or wait for their message.
	maxReceipts = 1 << 20

	// A batch holds up to usualBatch bytes, which fits the 128 KiB that a circuit
	// relay carries by default. It grows, to save signatures, only for a publisher
	// too fast for any such circuit: up to the share of a second's traffic.
	usualBatch       = 64 << 10
	batchesPerSecond = 64
)

// A lane is one of the two numberings of our messages.
type lane uint8

const (
	treeLane lane = iota
	directLane
)

func laneOf(direct bool) lane {
	if direct {
		return directLane
	}
	return treeLane
}

// marks holds a seq for each lane.
type marks [2]uint64

func (m marks) behind(target marks) (n uint64) {
	for i := range m {
		n += target[i] - min(target[i], m[i])
	}
	return n
}

func (m marks) reached(target marks) bool { return m.behind(target) == 0 }

// The outbox follows our messages from Publish to their receipts. The topic's lock guards it.
type outbox struct {
	drafts  deque.Deque[*draft]
	signing bool
	traffic traffic

	sealed, settled marks
	unsettled       [2]deque.Deque[run] // by lane, in order
	refused         bool                // the last message to fail was refused

	receipts   []func() // those that are due
	promised   int      // those that have not returned
	receipting bool
}

// A draft is a batch that is still taking messages, or waits for the signer.
type draft struct {
	batch.Builder
	first  uint64
	direct bool
	room   int // payload bytes
}

// traffic counts the bytes published in this second and the one before.
type traffic struct {
	since         time.Time
	current, last int
}

func (c *traffic) batchSize(now time.Time) int {
	switch age := now.Sub(c.since); {
	case age >= 2*time.Second:
		*c = traffic{since: now}
	case age >= time.Second:
		*c = traffic{since: now, last: c.current}
	}
	return max(usualBatch, max(c.current, c.last)/batchesPerSecond)
}

var drafts = sync.Pool{New: func() any { return new(draft) }}

// A run is consecutive messages of one handle. One with a receipt is one message.
type run struct {
	handle  *handle
	count   uint64
	receipt func(error)
}

// Publish sends a copy of data to the topic. An error always means that it was not
// sent. Nil does not mean that it has arrived: see [Topic.Flush] and [WithReceipt].
//
// With no neighbour, the message waits for the first one, for up to the history's
// age. Publish itself waits only while readers are behind (see [WithPatience]), or
// while unconfirmed messages fill the history and a neighbour may yet take them.
//
// The error matches [ErrTooLarge], [ErrRejected], [ErrClosed] or ctx.Err() if that
// is its cause, and [ErrUndelivered] for [ToNeighbors] with no neighbour.
func (t *Topic) Publish(ctx context.Context, data []byte, opts ...PublishOption) error {
	defer runtime.KeepAlive(t)
	var cfg publishConfig
	if len(opts) > 0 {
		parsed := new(publishConfig) // apart, so that cfg stays off the heap
		if err := apply(parsed, opts); err != nil {
			return t.h.errorf("publish on", err)
		}
		cfg = *parsed
	}
	return t.h.errorf("publish on", t.h.publish(ctx, data, cfg))
}

func (h *handle) publish(ctx context.Context, data []byte, cfg publishConfig) error {
	t := h.topic
	if err := h.vet(ctx, data); err != nil {
		if h.isClosed() {
			return ErrClosed
		}
		return err
	}
	t.mu.Lock()
	// Most messages of a fast publisher only join the open draft, and need no step.
	if !h.closed && cfg.receipt == nil && !cfg.direct && t.openDraft(len(data), false) != nil && len(data) < t.overlay.Tree.Slack() {
		h.admit(data, cfg)
		t.mu.Unlock()
		return nil
	}
	t.now = time.Now()
	defer t.exit()
	if err := h.awaitRoom(ctx, len(data), cfg); err != nil {
		return err
	}
	h.admit(data, cfg)
	return nil
}

// vet checks what can be checked without the lock.
func (h *handle) vet(ctx context.Context, data []byte) error {
	t := h.topic
	if limit := t.node.cfg.maxMessageSize; len(data) > limit {
		return fmt.Errorf("%w: %d bytes, WithMaxMessageSize is %d", ErrTooLarge, len(data), limit)
	}
	if err := ctx.Err(); err != nil || t.cfg.validator == nil {
		return err
	}
	if h.isClosed() {
		return ErrClosed
	}
	self := t.self.Publisher
	m := &Message{Topic: t.name, From: self, ReceivedFrom: self, Epoch: t.self.Epoch, Time: time.Now(), Data: data}
	if err := t.cfg.validator(ctx, m); err != nil {
		return fmt.Errorf("%w: %w", ErrRejected, err)
	}
	return nil
}

func (h *handle) awaitRoom(ctx context.Context, size int, cfg publishConfig) error {
	t := h.topic
	stranded := func() bool { return cfg.direct && t.neighbors == 0 }
	err := t.wait(ctx, func(now time.Time) bool {
		return h.closed || stranded() || t.drafts.Len() < maxDrafts && t.overlay.Room(now, size, cfg.direct)
	})
	switch {
	case h.closed:
		return ErrClosed
	case stranded():
		return t.explain(fmt.Errorf("%w: ToNeighbors with no neighbour", ErrUndelivered))
	case err == nil && cfg.receipt != nil && t.promised >= maxReceipts:
		// Waiting would deadlock a receipt that publishes.
		return fmt.Errorf("%d receipts have yet to run", t.promised)
	}
	return err
}

// openDraft returns the draft that can take a message, or nil.
func (t *topicState) openDraft(size int, direct bool) *draft {
	if t.drafts.Len() > 0 {
		if d := t.drafts.Back(); d.direct == direct && size <= d.room && d.Fits(size) {
			return d
		}
	}
	return nil
}

// admit gives a message its seq, and its place in a draft and in the ledger.
func (h *handle) admit(data []byte, cfg publishConfig) {
	t, lane := h.topic, laneOf(cfg.direct)
	seq := t.overlay.Tree.Admit(len(data), cfg.direct)
	d := t.openDraft(len(data), cfg.direct)
	if d == nil {
		d = drafts.Get().(*draft)
		d.first, d.direct, d.room = seq, cfg.direct, t.traffic.batchSize(t.now)
		t.drafts.PushBack(d)
	}
	d.Add(data)
	d.room -= len(data)
	t.traffic.current += len(data)
	h.published[lane] = seq
	h.pending++
	t.stats.Published++

	runs := &t.unsettled[lane]
	if cfg.receipt != nil {
		t.promised++
	}
	if n := runs.Len(); n > 0 && cfg.receipt == nil && runs.Back().receipt == nil && runs.Back().handle == h {
		runs.Set(n-1, run{handle: h, count: runs.Back().count + 1})
	} else {
		runs.PushBack(run{handle: h, count: 1, receipt: cfg.receipt})
	}
	if !t.signing {
		t.signing = true
		t.node.tasks.spawn(t.sign)
	}
}

// sign seals the drafts one after another. It never waits for more messages: a
// batch is whatever was published while the one before it was being signed.
func (t *topicState) sign() {
	t.enter()
	defer t.exit()
	for t.drafts.Len() > 0 {
		d := t.drafts.PopFront()
		header := batch.Header{Source: t.self, Direct: d.direct, First: d.first, Time: t.now.UnixNano()}
		t.exit()
		b, err := d.Build(header)
		if err == nil {
			err = t.node.signer.Sign(t.name, &b.Header)
		}
		drafts.Put(d)
		now := t.enter()
		switch {
		case t.phase == topicEnded:
		case err != nil: // No later seq could ever be delivered.
			log.Errorf("leaving topic %q: cannot sign: %v", t.name, err)
			t.closeHandles()
			t.end(true)
		default:
			t.sealed[laneOf(b.Direct)] = b.Last()
			t.overlay.Tree.Publish(now, b)
		}
	}
	t.signing = false
}
