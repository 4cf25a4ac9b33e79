package main

import (
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const everydayRate = 40 // messages a second, from all publishers together

// An everydayLoad is messages of 1 KiB, too far apart to share a batch. The
// publishers take turns.
type everydayLoad struct{ hosts, publishers, messages int }

func (l everydayLoad) measure(t *testing.T, sys system, round int) sample {
	s := newSwarm(t, sys, loopbackHosts(t, testutil.TCP, l.hosts, round), kib)
	s.warm(l.publishers)
	l.publish(s, l.messages/5) // Announcements and confirmations trail their messages: let them get going.

	before, used := s.due(), cpuTime(t)
	l.publish(s, l.messages)
	used = cpuTime(t) - used
	return sample{faults: s.faults(), due: s.due(), values: values{metricCPU: used.Seconds() / float64(s.due()-before)}}
}

func (l everydayLoad) publish(s *swarm, messages int) {
	tick := time.NewTicker(time.Second / everydayRate)
	defer tick.Stop()
	for turn := range messages {
		s.sendNow(turn % l.publishers)
		<-tick.C
	}
	s.drain()
}
