package driver

import (
	"context"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
)

// Validation is how the application judges a topic's messages.
type Validation struct {
	// Examine, unless it is nil, runs the application's validator and its function for IDs.
	Examine func(ctx context.Context, h *batch.Header, via peer.ID, seq uint64, payload []byte) (batch.Note, error)
	// Verdict tells what an error of Examine means.
	Verdict func(error) judge.Verdict
}

// Validate needs no bound of its own: the topic has only so many calls.
func (e env) Validate(c *judge.Call) { e.t.Tasks.Go(func() { e.t.validate(c) }) }

func (t *Topic) validate(c *judge.Call) {
	for start := time.Now(); t.ctx.Err() == nil; {
		seq, payload := c.Next()
		note, err := t.cfg.Examine(t.ctx, c.Header, c.Via, seq, payload)
		if c.Decide(t.cfg.Verdict(err), note); !c.More() || time.Since(start) >= judge.ReportEvery {
			t.Step(func() { t.core.Judged(c) })
			return
		}
	}
}
