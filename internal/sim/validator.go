package sim

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

const slowValidator = 25 * time.Millisecond

// Validate judges one message at a time. A slow validator reports each, as the driver's does.
func (n *node) Validate(j *plumtree.Job) { n.judge(j, j.Batch, j.Batch.First) }

func (n *node) judge(j *plumtree.Job, b *batch.Batch, seq uint64) {
	n.w.after(n.w.upTo(n.judging), func() {
		b = b.Strip(func(other uint64, payload []byte) bool { return other == seq && n.rejects(payload) })
		if seq == b.Last() || n.judging > slowValidator {
			n.step(func() { n.topic.Validated(j, b, seq) })
		}
		if seq < b.Last() {
			n.judge(j, b, seq+1)
		}
	})
}

func (n *node) rejects(payload []byte) bool { return len(payload) > 0 && payload[0]&n.dislikes != 0 }
