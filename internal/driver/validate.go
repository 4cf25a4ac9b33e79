package driver

import (
	"context"
	"time"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

const (
	// maxValidators is how many publishers' messages one topic validates at once.
	maxValidators = 64
	// judgedEvery is how long the verdicts on a part of a batch wait for the rest.
	judgedEvery = 25 * time.Millisecond
)

// Validation is how the application judges a topic's messages.
type Validation struct {
	// Validator, unless it is nil, returns an error for a message that is to be neither delivered nor relayed.
	Validator func(ctx context.Context, h *batch.Header, via peer.ID, seq uint64, payload []byte) error
}

func (v *Validation) judges() bool { return v.Validator != nil }

// The validator is given one job of each publisher at a time, which keeps each one's order.
type validator struct {
	jobs    deque.Deque[*plumtree.Job]
	running int
}

func (v *validator) end() { v.jobs.Clear() }

func (e env) Validate(j *plumtree.Job) {
	t, v := e.t, &e.t.validator
	if v.jobs.PushBack(j); v.running < maxValidators {
		v.running++
		t.Tasks.Go(t.validate)
	}
}

func (t *Topic) validate() {
	for v := &t.validator; ; {
		t.mu.Lock()
		if v.jobs.Len() == 0 {
			v.running--
			t.mu.Unlock()
			return
		}
		j := v.jobs.PopFront()
		t.mu.Unlock()
		t.judge(j)
	}
}

func (t *Topic) judge(j *plumtree.Job) {
	b, reportedAt := j.Batch, time.Now()
	var rejected [batch.MaxCount]bool
	for seq, item := range b.All() {
		rejected[seq-b.First] = !item.Stub && (t.ctx.Err() != nil || t.cfg.Validator(t.ctx, &b.Header, j.Via, seq, item.Bytes) != nil)
		if seq == b.Last() || time.Since(reportedAt) >= judgedEvery {
			valid := b.Strip(func(seq uint64, _ []byte) bool { return rejected[seq-b.First] })
			t.Step(func() { t.core.Validated(j, valid, seq) })
			reportedAt = time.Now()
		}
	}
}
