package main

import (
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// idleTopics measures what topics and peers cost while nothing is published.
// Every host is connected to every other beforehand, so that the goroutines of
// the connections are not counted.
func idleTopics(topics int) trial {
	return func(t *testing.T, _ system, round int) sample {
		nodes := mountAll(t, loopbackHosts(t, testutil.TCP, minConns+1, round))
		alone := goroutinesAtRest()

		first := joinTopic(t, nodes, topicName)
		waitUntil(t, "every node has a stream to every other", func() bool {
			for _, node := range nodes {
				if node.Stats().Streams < minConns {
					return false
				}
			}
			return true
		})
		linked, heap := goroutinesAtRest(), liveHeap()

		more := joinTopics(t, nodes, topicNames(topics), nil)
		joined := float64(topics * len(nodes))
		result := sample{values: values{
			metricPeerGoroutines:  (linked - alone) / float64(len(nodes)*minConns),
			metricTopicGoroutines: (goroutinesAtRest() - linked) / joined,
			metricTopicBytes:      (liveHeap() - heap) / joined,
		}}
		runtime.KeepAlive(first) // A dropped handle leaves its topic.
		runtime.KeepAlive(more)
		return result
	}
}

func topicNames(n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%s/%d", topicName, i)
	}
	return names
}

// goroutinesAtRest is the lowest count in half a second, which leaves out
// timers and handshakes in passing.
func goroutinesAtRest() float64 {
	lowest := runtime.NumGoroutine()
	for range 50 {
		time.Sleep(10 * time.Millisecond)
		lowest = min(lowest, runtime.NumGoroutine())
	}
	return float64(lowest)
}

func liveHeap() float64 {
	runtime.GC()
	runtime.GC() // The second one empties the pools.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// longRun sends messages of 256 B at full speed, and looks at the heap after
// each fifth of them. In a full run the histories are full by the first look.
func longRun(messages int) trial {
	const looks = 5
	return func(t *testing.T, sys system, round int) sample {
		s := newSwarm(t, sys, loopbackHosts(t, testutil.TCP, 2, round), 256)
		s.warm(1)
		heaps := make([]float64, looks)
		ctx := t.Context()
		for look := range heaps {
			for range messages / looks {
				if err := s.send(ctx, 0, 0); err != nil {
					t.Fatalf("publish: %v", err)
				}
			}
			s.drain()
			heaps[look] = liveHeap()
		}
		return sample{faults: s.faults(), due: s.due(), values: growth(heaps[0], quantile(heaps[1:], 1))}
	}
}

func growth(small, large float64) values {
	return values{metricSmall: small, metricLarge: large, metricGrowth: large / small}
}
