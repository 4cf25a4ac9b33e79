package testutil

import (
	"slices"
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
	regions *regions
	key     crypto.PrivKey
	keyType int
	host    []libp2p.Option
	node    []gossip.Option

	site
	sharedIP   string
	bandwidth  int
	simnetOnly string // the name of an option that was given and needs Simnet
}

// A site is how a host is attached to a Simnet network.
type site struct {
	safeguards, public bool
	reach              reach
}

type reach uint8

const (
	reachable reach = iota
	behindFirewall
	behindNAT
)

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

// WithRegions deals the IP addresses of a [Simnet] network out to len(distances) regions, in
// turn as hosts are added. A packet from region i to region j takes distances[i][j] on
// top of its link's delay from [WithLatency].
func WithRegions(distances [][]time.Duration) Option {
	table := make(regions, len(distances))
	for i, row := range distances {
		table[i] = slices.Clone(row)
	}
	return onSimnet("WithRegions", func(c *config) { c.regions = &table })
}

// WithSafeguards gives a [Simnet] host libp2p's default resource manager, with its
// limits on the connections of one IP address and on their rate. Hosts on loopback
// have it anyway. With [WithPublicAddrs], a host has all that it has on the internet.
func WithSafeguards() Option {
	return func(c *config) { c.safeguards = true }
}

// WithPublicAddrs gives a [Simnet] host an IP address that libp2p takes for a public
// one. Its black-hole detector counts the dials to such addresses, and hole punching
// needs them. They exist only in memory, and so the host may not have options that
// open real sockets: other transports, an AutoNAT server or port mapping.
func WithPublicAddrs() Option {
	return onSimnet("WithPublicAddrs", func(c *config) { c.public = true })
}

// WithFirewall lets a packet reach a [Simnet] host only from an address and port that
// it has sent to in the last 30 seconds. The host does not know, and announces its
// address. Hole punching gets through.
func WithFirewall() Option {
	return onSimnet("WithFirewall", func(c *config) { c.reach = behindFirewall })
}

// WithNAT is like [WithFirewall], but the host listens on and announces a private
// address that nobody can ever reach. Its peers see it come from another.
func WithNAT() Option {
	return onSimnet("WithNAT", func(c *config) { c.reach = behindNAT })
}

// WithNoListenAddrs makes a host that only dials.
func WithNoListenAddrs() Option { return WithHostOptions(libp2p.NoListenAddrs) }

// WithSharedIP puts all the [Simnet] hosts that are given one name on one IP address,
// each with its own port, firewall and bandwidth. The empty name shares nothing.
func WithSharedIP(name string) Option {
	return onSimnet("WithSharedIP", func(c *config) { c.sharedIP = name })
}

// WithBandwidth limits what a [Simnet] host sends over all its links together, and
// likewise what it receives. The rate includes QUIC's overhead, and 0 is no limit.
// A burst beyond 100 ms and 32 KiB is dropped.
func WithBandwidth(bytesPerSecond int) Option {
	return onSimnet("WithBandwidth", func(c *config) { c.bandwidth = bytesPerSecond })
}

func onSimnet(name string, set Option) Option {
	return func(c *config) {
		c.simnetOnly = name
		set(c)
	}
}

// check ends the test if a host cannot have these options.
func (c config) check(t TB, transport Transport) {
	t.Helper()
	switch {
	case c.simnetOnly != "" && transport != Simnet:
		t.Fatalf("testutil: %s needs Simnet, not %s", c.simnetOnly, transport)
	case c.regions != nil && !c.regions.valid():
		t.Fatalf("testutil: WithRegions(%v) is not a square table of delays", *c.regions)
	case c.bandwidth < 0:
		t.Fatalf("testutil: WithBandwidth(%d): the rate cannot be negative", c.bandwidth)
	}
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
