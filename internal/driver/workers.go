package driver

import (
	"fmt"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
)

// The work that is too slow for a step runs here, on goroutines that last while there is any.

// maxReceipts is how many receipts may be due, or wait for their message.
const maxReceipts = 1 << 20

// Publish takes a message within a step, once the topic has said that there is Room. A
// receipt, unless it is nil, is told the outcome within a step, and returns what to run outside.
func (t *Topic) Publish(h *topic.Handle, payload []byte, direct bool, receipt func(topic.Outcome) func()) error {
	var settled func(topic.Outcome)
	if receipt != nil {
		if t.receipts.promised >= maxReceipts { // Waiting would deadlock a receipt that publishes.
			return fmt.Errorf("%d receipts have yet to run", t.receipts.promised)
		}
		t.receipts.promised++
		settled = func(o topic.Outcome) { t.queueReceipt(receipt(o)) }
	}
	if h.Publish(payload, direct, settled); !t.signing {
		t.signing = true
		t.Tasks.Go(t.sign)
	}
	return nil
}

// sign seals the drafts one after another. It never waits for more messages.
func (t *Topic) sign() {
	t.Enter()
	defer t.Exit()
	for d := t.core.NextDraft(t.now); d != nil; d = t.core.NextDraft(t.now) {
		t.Exit()
		b, err := d.Build()
		if err == nil {
			err = t.Signer.SignBatch(t.names.Signed(), b)
		}
		if err != nil {
			fault.Log.Errorf("leaving topic %q: cannot sign: %v", t.cfg.Name, err)
		}
		switch t.Enter(); {
		case t.core.Ended():
		case err != nil: // No later seq could ever be delivered.
			t.core.Shutdown()
			t.core.Quit()
		default:
			t.core.Seal(b)
		}
	}
	t.signing = false
}

// receipts run one at a time, in the order of their outcomes.
type receipts struct {
	due      []func()
	promised int // those that have not returned
	running  bool
}

func (t *Topic) queueReceipt(receipt func()) {
	r := &t.receipts
	if r.due = append(r.due, receipt); !r.running {
		r.running = true
		t.Tasks.Go(t.runReceipts)
	}
}

func (t *Topic) runReceipts() {
	for r, ran := &t.receipts, 0; ; {
		t.mu.Lock()
		due := r.due
		r.due, r.running, r.promised = nil, len(due) > 0, r.promised-ran
		t.mu.Unlock()
		if ran = len(due); ran == 0 {
			return
		}
		for _, receipt := range due {
			receipt()
		}
	}
}
