package main

import (
	"context"
	"fmt"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const (
	// probeGrace is how long a confirmation may take before the input is held back.
	probeGrace = time.Second
	keeperHint = "--durable needs a member with a working --store, such as 'gossip serve TOPIC --store DIR'"
)

// A probe is one message whose receipt tells whether a member that retains the topic
// is confirming. Having neighbors does not tell that.
type probe struct {
	sent    time.Time
	settled chan struct{}
}

// publishDurably holds the input back while nothing is confirmed, as awaitNeighbors does.
func (p *publisher) publishDurably(ctx context.Context, data []byte) error {
	if p.probe != nil && time.Since(p.probe.sent) >= probeGrace && !p.probe.await(ctx, p.wait) {
		return fmt.Errorf("no member that retains topic %q confirmed within %v", p.name, p.wait)
	}
	if p.probe != nil {
		select {
		case <-p.probe.settled:
		default:
			return p.topic.Publish(ctx, data)
		}
	}
	next := &probe{settled: make(chan struct{})}
	err := p.topic.Publish(ctx, data, gossip.WithReceipt(func(error) { close(next.settled) }))
	if err == nil {
		next.sent, p.probe = time.Now(), next
	}
	return err
}

// await reports whether the receipt has come within a limit of the sending.
func (p *probe) await(ctx context.Context, limit time.Duration) bool {
	select {
	case <-p.settled:
	case <-ctx.Done():
	case <-time.After(limit - time.Since(p.sent)):
	}
	select {
	case <-p.settled:
		return true
	default:
		return false
	}
}
