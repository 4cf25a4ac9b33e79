package gossip

import (
	"time"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// maxValidators is how many publishers' messages one topic validates at once.
const maxValidators = 64

// validation runs a topic's validator. The tree gives it one job per publisher
// at a time, which keeps each publisher's order. The topic's lock guards it.
type validation struct {
	jobs       deque.Deque[*plumtree.Job]
	validators int
}

func (t *topicState) queueJob(j *plumtree.Job) {
	t.jobs.PushBack(j)
	if t.validators < maxValidators {
		t.validators++
		t.node.tasks.spawn(t.validate)
	}
}

func (t *topicState) validate() {
	for {
		t.mu.Lock()
		if t.jobs.Len() == 0 {
			t.validators--
			t.mu.Unlock()
			return
		}
		j := t.jobs.PopFront()
		t.mu.Unlock()

		valid := j.Batch.Strip(func(seq uint64, payload []byte) bool {
			m := t.message(j.Batch, j.Via, seq, payload)
			return t.ctx.Err() != nil || t.cfg.validator(t.ctx, &m) != nil
		})
		t.step(func(now time.Time) { t.overlay.Tree.Validated(now, j, valid) })
	}
}

func (t *topicState) message(b *batch.Batch, via peer.ID, seq uint64, payload []byte) Message {
	if b.Direct {
		seq = 0
	}
	return Message{Topic: t.name, From: b.Publisher, ReceivedFrom: via, Epoch: b.Epoch, Seq: seq, Time: time.Unix(0, b.Time), Data: payload}
}
