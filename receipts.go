package gossip

import (
	"fmt"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// settle gives the next messages of a lane their outcome.
func (t *topicState) settle(lane lane, count uint64, outcome plumtree.Outcome) {
	lost := outcome == plumtree.Refused || outcome == plumtree.Abandoned
	if lost {
		t.refused = outcome == plumtree.Refused
	}
	t.settled[lane] += count
	for runs := &t.unsettled[lane]; count > 0; {
		r := runs.PopFront()
		n := min(count, r.count)
		if count -= n; n < r.count {
			runs.PushFront(run{handle: r.handle, count: r.count - n})
		}
		// A handle that has left has counted these as lost already.
		if _, attached := t.handles[r.handle]; attached {
			if r.handle.pending -= n; lost {
				r.handle.lost += n
			}
		}
		if r.receipt != nil {
			t.dueReceipt(r.receipt, outcome)
		}
	}
}

// abandonAll gives up on every message that is not settled.
func (t *topicState) abandonAll() {
	t.drafts.Clear()
	for l := range t.unsettled {
		var count uint64
		for r := range t.unsettled[l].Iter() {
			count += r.count
		}
		if count > 0 {
			t.settle(lane(l), count, plumtree.Abandoned)
		}
	}
}

func (t *topicState) dueReceipt(receipt func(error), outcome plumtree.Outcome) {
	var err error
	switch outcome {
	case plumtree.Confirmed:
	case plumtree.Partial:
		err = fmt.Errorf("%w (to some of the neighbours)", &UndeliveredError{Topic: t.name, Count: 1})
	default:
		err = t.undelivered(1)
	}
	t.receipts = append(t.receipts, func() { receipt(err) })
	if !t.receipting {
		t.receipting = true
		t.node.tasks.spawn(t.runReceipts)
	}
}

func (t *topicState) runReceipts() {
	for ran := 0; ; {
		t.mu.Lock()
		due := t.receipts
		t.receipts, t.receipting, t.promised = nil, len(due) > 0, t.promised-ran
		t.mu.Unlock()
		if ran = len(due); ran == 0 {
			return
		}
		for _, receipt := range due {
			receipt()
		}
	}
}
