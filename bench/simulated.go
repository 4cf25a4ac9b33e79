package main

import (
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	settleTime   = 20 * time.Second // for views and meshes, before the first message
	sendInterval = 100 * time.Millisecond
	warmMessages = 5
)

// A simLoad is ten messages of 1 KiB a second on a simulated network, in virtual time.
type simLoad struct {
	hosts, messages int
	anyPublisher    bool // a random one each time, rather than always the same
}

func (l simLoad) steady(t *testing.T, sys system, round int) (result sample) {
	l.simulate(t, sys, round, func(s *swarm, meter *meter, publisher func() int) {
		before, bytes := s.delivered.Load(), meter.streamBytes.Load()
		for range l.messages {
			s.sendTimed(publisher())
			time.Sleep(sendInterval)
		}
		s.drain()
		time.Sleep(time.Second) // Late copies and announcements are part of the price.

		result = sample{faults: s.faults(), due: s.due() - before, values: latencyValues(s)}
		result.values[metricStreamBytes] = float64(meter.streamBytes.Load()-bytes) / float64(result.due*kib)
	})
	return result
}

func (l simLoad) idle(t *testing.T, sys system, round int) (result sample) {
	const minutes = 2
	l.simulate(t, sys, round, func(s *swarm, meter *meter, _ func() int) {
		time.Sleep(time.Minute)
		bytes := meter.udpBytes()
		time.Sleep(minutes * time.Minute)
		perNode := float64(meter.udpBytes()-bytes) / float64(l.hosts)
		if perNode == 0 {
			s.t.Fatal("the meter saw no packet, not even a keep-alive")
		}

		// Silence is only worth something if the swarm is still whole.
		s.sendNow(0)
		s.drain()
		result = sample{faults: s.faults(), due: s.due(), values: values{metricIdleBytes: perNode / minutes}}
	})
	return result
}

// simulate calls measure on a warm swarm. Every system gets the same latencies,
// connections and publishers in a given round.
func (l simLoad) simulate(t *testing.T, sys system, round int, measure func(*swarm, *meter, func() int)) {
	synctest.Test(t, func(t *testing.T) {
		// Gossipsub cannot be waited for, and some of its goroutines end in a sleep.
		t.Cleanup(func() { time.Sleep(time.Minute) })

		meter := newMeter()
		hosts := connectedHosts(testutil.NewNetwork(t, testutil.Simnet,
			testutil.WithLatency(10*time.Millisecond, 50*time.Millisecond),
			testutil.WithHostOptions(libp2p.BandwidthReporter(meter)),
		), l.hosts, round)
		for _, h := range hosts {
			meter.follow(h.Network())
		}
		s := newSwarm(t, sys, hosts, kib)
		time.Sleep(settleTime)

		random := rand.New(rand.NewPCG(uint64(round), seedPublishers))
		current := random.IntN(l.hosts)
		publisher := func() int {
			if l.anyPublisher {
				current = random.IntN(l.hosts)
			}
			return current
		}
		for range warmMessages {
			s.sendNow(publisher())
			time.Sleep(sendInterval)
		}
		if !s.drain() {
			t.Fatalf("warm-up: %v", s.faults())
		}
		measure(s, meter, publisher)
	})
}
