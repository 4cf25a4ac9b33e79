package bridge

import (
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// DefaultPace is the pace of a gateway without [WithPace].
const DefaultPace = 10 * time.Millisecond

const maxPace = time.Second

// Option configures a [Gateway].
type Option func(*config) error

type config struct {
	peers []peer.AddrInfo
	pace  time.Duration
}

// WithPeers names pubsub peers to dial, and to redial for as long as the gateway
// runs. Without it, the gateway serves only the pubsub peers that come to it.
// An address may be a /p2p-circuit one, but see [Stats.Limited].
func WithPeers(peers ...peer.AddrInfo) Option {
	return func(c *config) error {
		for _, p := range peers {
			if err := p.ID.Validate(); err != nil {
				return fmt.Errorf("WithPeers: %w", err)
			}
		}
		c.peers = append(c.peers, peers...)
		return nil
	}
}

// WithPace sets the least time between two messages of one author on their way
// to a pubsub peer, from zero to one second. Pubsub nodes drop bursts: Kubo
// checks messages concurrently and discards any that a later one has overtaken.
func WithPace(d time.Duration) Option {
	return func(c *config) error {
		if d < 0 || d > maxPace {
			return fmt.Errorf("WithPace: %v is not between 0s and %v", d, maxPace)
		}
		c.pace = d
		return nil
	}
}
