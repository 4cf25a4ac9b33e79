package sim

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
)

// habits is how a node's application judges, beyond what it dislikes.
type habits struct {
	// examine, unless it is nil, has the last word on a message that the node does not dislike.
	examine func(h *batch.Header, seq uint64, payload []byte) (judge.Verdict, batch.Note)
}

// Validate judges one message after another, and returns as soon as the driver would.
func (n *node) Validate(c *judge.Call) { n.judge(c, n.w.now) }

func (n *node) judge(c *judge.Call, start instant) {
	n.w.after(n.w.upTo(max(n.judging, time.Nanosecond)), func() {
		switch seq, payload := c.Next(); {
		case n.judging > 0 && n.rejects(payload):
			c.Decide(judge.Reject, batch.Note{})
		case n.examine != nil:
			c.Decide(n.examine(c.Header, seq, payload))
		default:
			c.Decide(judge.Accept, batch.Note{})
		}
		if c.More() && n.w.now-start < judge.ReportEvery {
			n.judge(c, start)
		} else {
			n.step(func() { n.topic.Judged(c) })
		}
	})
}

func (n *node) rejects(payload []byte) bool { return len(payload) > 0 && payload[0]&n.dislikes != 0 }
