package main

import (
	"context"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A scalingLoad compares the cost of a message at some size and at ten times that.
type scalingLoad struct {
	small int
	span  time.Duration // of each measurement
}

// topics spreads the messages evenly over all the topics that two hosts share.
func (l scalingLoad) topics(t *testing.T, _ system, round int) sample {
	nodes := mountAll(t, loopbackHosts(t, testutil.TCP, 2, round))
	names := topicNames(10 * l.small)
	var swarms []*swarm
	costAt := func(topics int) float64 {
		for _, pair := range joinTopics(t, nodes, names[len(swarms):topics], nil) {
			s := watch(t, kindOurs, []member{pair[0], pair[1]}, kib)
			s.warm(1)
			swarms = append(swarms, s)
		}
		return l.cost(t, swarms)
	}
	result := sample{values: growth(costAt(l.small), costAt(10*l.small))}
	for _, s := range swarms {
		result.faults.add(s.faults())
		result.due += s.due()
	}
	return result
}

// publishers measures between two hosts that hold the messages and watermarks
// of many publishers. Those come, publish and go, one after another: if they
// stayed, they would all be receivers too, and the swarm's size would be measured.
func (l scalingLoad) publishers(t *testing.T, _ system, round int) sample {
	hosts := loopbackHosts(t, testutil.TCP, 2, round)
	pair := joinTopic(t, mountAll(t, hosts), topicName)
	visits := new(atomic.Int64)
	s := watch(t, kindOurs, []member{visited{pair[0], visits}, visited{pair[1], visits}}, kib)
	s.warm(1)

	known := 1
	costAt := func(publishers int) float64 {
		for ; known < publishers; known++ {
			visit(t, hosts[known%2], []byte(visitorPayload))
		}
		waitUntil(t, "both hosts have heard every publisher", func() bool { return visits.Load() == int64(2*(known-1)) })
		return l.cost(t, []*swarm{s})
	}
	costs := growth(costAt(l.small), costAt(10*l.small))
	return sample{faults: s.faults(), due: s.due(), values: costs}
}

const visitorPayload = "passing through"

// visited is a member that counts the visitors' messages and keeps them from the ledger.
type visited struct {
	member
	visits *atomic.Int64
}

func (v visited) next(ctx context.Context) ([]byte, error) {
	for {
		payload, err := v.member.next(ctx)
		if string(payload) != visitorPayload {
			return payload, err
		}
		v.visits.Add(1)
	}
}

// cost returns the CPU seconds that the process spends on a message, as the
// median of five slices. Each message is delivered before the next is sent:
// a batch would spread the cost of any search over many messages, and hide it.
func (l scalingLoad) cost(t *testing.T, swarms []*swarm) float64 {
	runtime.GC()
	costs := make([]float64, 5)
	turn := 0
	for i := range costs {
		first, used := turn, cpuTime(t)
		for start := time.Now(); turn == first || time.Since(start) < l.span/time.Duration(len(costs)); turn++ {
			s := swarms[turn%len(swarms)]
			s.sendNow(0)
			if !s.drain() {
				t.Fatalf("one message at a time: %v", s.faults())
			}
		}
		costs[i] = (cpuTime(t) - used).Seconds() / float64(turn-first)
	}
	return quantile(costs, 0.5)
}
