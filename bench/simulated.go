package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

// A rota says who publishes the next message.
type rota func(random *rand.Rand, last, hosts int) int

func theSame(_ *rand.Rand, last, _ int) int        { return last }
func inTurn(_ *rand.Rand, last, hosts int) int     { return (last + 1) % hosts }
func atRandom(random *rand.Rand, _, hosts int) int { return random.IntN(hosts) }

// draw returns the publishers of a round, one at each call. Every system gets the same.
func (r rota) draw(round, hosts int) func() int {
	random := rand.New(rand.NewPCG(uint64(round), seedPublishers))
	current := random.IntN(hosts)
	return func() int {
		current = r(random, current, hosts)
		return current
	}
}

// A steadyLoad is messages at even intervals, in a simulated swarm of some age.
type steadyLoad struct {
	hosts            int
	regions          bool
	settle, interval time.Duration
	size             int
	warm, messages   int
	publishers       rota
}

func (l steadyLoad) measure(t *testing.T, sys system, round int) sample {
	g := scattered
	if l.regions {
		g = fiveRegions
	}
	return onSimnet(t, g, func(t *testing.T, n *simnet) sample {
		meter := n.add(l.hosts, lineRate)
		s := n.swarm(sys, round, l.size)
		time.Sleep(l.settle)

		publisher := l.publishers.draw(round, l.hosts)
		for range l.warm {
			s.sendNow(publisher())
			time.Sleep(l.interval)
		}
		if !s.drain() {
			t.Fatalf("warm-up: %v", s.faults())
		}

		before, bytes := s.due(), meter.sent.Load()
		for range l.messages {
			s.sendTimed(publisher())
			time.Sleep(l.interval)
		}
		s.drain()
		time.Sleep(time.Second) // Late copies and announcements are part of the price.

		result := sample{faults: s.faults(), due: s.due() - before, values: latencyValues(s.latencies(0))}
		result.values[metricStreamBytes] = float64(meter.sent.Load()-bytes) / float64(result.due*int64(l.size))
		return result
	})
}

// An idleLoad is a simulated swarm that carries nothing. It is left alone for a span, and then watched for as long.
type idleLoad struct {
	hosts int
	span  time.Duration
}

func (l idleLoad) measure(t *testing.T, sys system, round int) sample {
	return onSimnet(t, scattered, func(t *testing.T, n *simnet) sample {
		meter := n.add(l.hosts, lineRate)
		s := n.swarm(sys, round, kib)
		time.Sleep(settleTime)
		s.warm(1)
		time.Sleep(l.span - settleTime)

		bytes := meter.udpBytes()
		time.Sleep(l.span)
		perNode := float64(meter.udpBytes()-bytes) / float64(l.hosts)
		if perNode == 0 {
			t.Fatal("the meter saw no packet, not even a keep-alive")
		}

		// Silence is only worth something if the swarm is still whole.
		s.sendNow(0)
		s.drain()
		return sample{faults: s.faults(), due: s.due(), values: values{metricIdleBytes: perNode / l.span.Minutes()}}
	})
}

// A hostileLoad is a message of 1 KiB each second from random honest hosts, while three in ten
// have a validator that passes nothing. There is no warm-up, from which a system could learn who they are.
type hostileLoad struct {
	hosts     int
	span      time.Duration
	validator validator
}

func hang(ctx context.Context) bool {
	<-ctx.Done()
	return false
}

func refuse(context.Context) bool { return false }

func (l hostileLoad) measure(t *testing.T, sys system, round int) sample {
	const interval = time.Second
	return onSimnet(t, scattered, func(t *testing.T, n *simnet) sample {
		n.add(l.hosts, lineRate)
		app := application{validators: make(map[int]validator)}
		for i := range l.hosts {
			if i%10 < 3 {
				app.validators[i] = l.validator
			}
		}
		var honest []member
		var readers sync.WaitGroup
		t.Cleanup(readers.Wait)
		for i, m := range n.mount(sys, round, app)(topicName) {
			if app.validators[i] == nil {
				honest = append(honest, m)
				continue
			}
			// It reads its gaps, like any application, until the end.
			readers.Go(func() {
				if _, err := m.next(t.Context()); err == nil {
					t.Error("a message got past a validator that passes nothing")
				}
			})
		}
		s := n.watch(honest, kib)
		time.Sleep(settleTime)

		half, publisher := s.now()+l.span/2, rota(atRandom).draw(round, len(honest))
		for range l.span / interval {
			s.sendTimed(publisher())
			time.Sleep(interval)
		}
		s.drain()

		result := sample{faults: s.faults(), due: s.due(), values: latencyValues(s.latencies(0))}
		result.values[metricLateP99] = quantile(s.latencies(half), 0.99).Seconds()
		result.values[metricLost] = float64(result.faults.lost)
		return result
	})
}
