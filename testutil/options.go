package testutil

import (
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// Option configures one host, or every host when it is given to [NewNetwork]
// or [NewSwarm].
type Option func(*config)

type config struct {
	latency *latencyRange
	key     crypto.PrivKey
	keyType int
	host    []libp2p.Option
	node    []gossip.Option
}

func newConfig(opts []Option) config {
	cfg := config{keyType: crypto.Ed25519}
	for _, opt := range opts {
		opt(&cfg)
	}
	return cfg
}

// WithLatency gives each link of a [Simnet] network its own one-way delay in
// this range, the same in every run. The default is 10 ms for all.
func WithLatency(least, most time.Duration) Option {
	return func(c *config) { c.latency = &latencyRange{least, most} }
}

// WithKey sets the identity of one host.
func WithKey(key crypto.PrivKey) Option {
	return func(c *config) { c.key = key }
}

// WithKeyType generates identities of one of the [crypto.KeyTypes]. The default
// is Ed25519.
func WithKeyType(keyType int) Option {
	return func(c *config) { c.keyType = keyType }
}

// WithHostOptions adds options for [libp2p.New], other than the identity and
// the transports. A restart applies them again, so a host that is to be
// restarted must not be handed an object that closes with it.
func WithHostOptions(opts ...libp2p.Option) Option {
	return func(c *config) { c.host = append(c.host, opts...) }
}

// WithNodeOptions adds options for [gossip.New].
func WithNodeOptions(opts ...gossip.Option) Option {
	return func(c *config) { c.node = append(c.node, opts...) }
}
