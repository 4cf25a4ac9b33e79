package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	ms   = time.Millisecond
	mbit = 1e6 / 8 // in bytes

	lineRate = 50 * mbit
	// settleTime lets views and meshes fill, where a case does not say how old its swarm is.
	settleTime = 20 * time.Second
	// simQuiet replaces a system's own quiet time. One message may take long on a slow line, and waiting is cheap.
	simQuiet = 2 * time.Minute
)

// A geography is the delays of a simulated network.
type geography []testutil.Option

var (
	scattered = geography{testutil.WithLatency(10*ms, 50*ms)}

	// These are the regions of `gossip sim`.
	fiveRegions = geography{testutil.WithLatency(2*ms, 12*ms), testutil.WithRegions([][]time.Duration{
		{0, 30 * ms, 38 * ms, 80 * ms, 58 * ms},
		{30 * ms, 0, 68 * ms, 52 * ms, 85 * ms},
		{38 * ms, 68 * ms, 0, 100 * ms, 92 * ms},
		{80 * ms, 52 * ms, 100 * ms, 0, 103 * ms},
		{58 * ms, 85 * ms, 92 * ms, 103 * ms, 0},
	})}
)

// A simnet is QUIC on a simulated network, in virtual time. Every system gets the same
// delays and connections in a given round.
type simnet struct {
	t       *testing.T
	network *testutil.Network
	hosts   []*testutil.Host
}

func onSimnet(t *testing.T, g geography, measure func(*testing.T, *simnet) sample) (result sample) {
	synctest.Test(t, func(t *testing.T) {
		// Gossipsub cannot be waited for, and some of its goroutines end in a sleep.
		t.Cleanup(func() { time.Sleep(time.Minute) })
		result = measure(t, &simnet{t: t, network: testutil.NewNetwork(t, testutil.Simnet, g...)})
	})
	return result
}

// add starts hosts, each with a line of that many bytes a second up and down, and returns their meter.
func (n *simnet) add(hosts, rate int) *meter {
	m := newMeter()
	for range hosts {
		h := n.network.AddHost(testutil.WithBandwidth(rate), testutil.WithHostOptions(libp2p.BandwidthReporter(m)))
		m.follow(h.Network())
		n.hosts = append(n.hosts, h)
	}
	return m
}

// mount connects the hosts, and starts the system on them.
func (n *simnet) mount(sys system, round int, app application) joiner {
	return sys.mount(n.t, connect(n.hosts, round), app)
}

func (n *simnet) watch(members []member, size int) *swarm {
	s := watch(n.t, kindOurs, members, size)
	s.quiet = simQuiet
	return s
}

// swarm has all hosts join one topic, with nothing set.
func (n *simnet) swarm(sys system, round, size int) *swarm {
	return n.watch(n.mount(sys, round, application{})(topicName), size)
}
