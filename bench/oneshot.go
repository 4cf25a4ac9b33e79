package main

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	oneShotBlocks = 10
	oneShotLimit  = 5 * time.Minute // A cost that grows could otherwise take hours.
)

// A oneShotLoad is publishers that come to one reader, one after another. It
// sets the last block of them against the first.
type oneShotLoad struct {
	block int
	limit time.Duration
}

func (l oneShotLoad) measure(t *testing.T, _ system, round int) sample {
	hosts := loopbackHosts(t, testutil.TCP, 1, round)
	reader := joinTopic(t, mountAll(t, hosts), topicName)[0]
	result, err := l.run(t, reader, func(payload []byte) { visit(t, hosts[0], payload) })
	must(t, "one-shot publishers", err)
	return result
}

// run has each message arrive before the next visit, and ends at the first that does not.
func (l oneShotLoad) run(t *testing.T, reader member, visit func(payload []byte)) (sample, error) {
	total := oneShotBlocks * l.block
	arrivals := newLedger(total)
	payload := make([]byte, stampSize)
	var elapsed, cpu [oneShotBlocks]float64
	began := time.Now()
	for block := range oneShotBlocks {
		runtime.GC()
		start, used := time.Now(), cpuTime(t)
		for done := block * l.block; done < (block+1)*l.block; done++ {
			if time.Since(began) > l.limit {
				return sample{}, fmt.Errorf("gave up after %v, at %d of %d; each %d took %.1f s",
					l.limit, done, total, l.block, elapsed[:block])
			}
			stamp{publisher: uint32(done)}.put(payload)
			visit(payload)
			if !receiveOne(t.Context(), reader, arrivals) {
				arrivals.lost++
				return sample{faults: arrivals.faults, due: int64(done + 1)}, nil
			}
		}
		elapsed[block], cpu[block] = time.Since(start).Seconds(), (cpuTime(t) - used).Seconds()
	}
	const last = oneShotBlocks - 1
	costs := growth(elapsed[0], elapsed[last])
	costs[metricSmallCPU], costs[metricLargeCPU], costs[metricGrowthCPU] = cpu[0], cpu[last], cpu[last]/cpu[0]
	return sample{faults: arrivals.faults, due: int64(total), values: costs}, nil
}

// receiveOne reads up to a message that is new to the ledger, and reports whether one came.
func receiveOne(ctx context.Context, reader member, arrivals *ledger) bool {
	ctx, cancel := context.WithTimeout(ctx, kindOurs.quiet())
	defer cancel()
	for {
		payload, err := reader.next(ctx)
		switch {
		case err != nil:
			return false
		case len(payload) != stampSize || int(readStamp(payload).publisher) >= len(arrivals.next):
			arrivals.damaged++
		case arrivals.record(readStamp(payload)):
			return true
		}
	}
}

// visit has a host with a new key join through a member, publish once, leave and close.
func visit(t *testing.T, through *testutil.Host, payload []byte) {
	ok := t.Run("visitor", func(t *testing.T) { // so that its host is closed and let go at once
		ctx, cancel := context.WithTimeout(t.Context(), setupTimeout)
		defer cancel()
		node := mountAll(t, loopbackHosts(t, testutil.TCP, 1, 0))[0]
		topic, err := node.Join(topicName, gossip.WithBootstrap(through.Info()))
		must(t, "join", err)
		must(t, "publish", topic.Publish(ctx, payload))
		must(t, "leave", topic.Leave(ctx))
	})
	if !ok {
		t.FailNow()
	}
}
