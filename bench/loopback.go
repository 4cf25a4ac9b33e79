package main

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// unpacedDeliveries caps an unpaced load on gossipsub. It has no back-pressure,
// so a second of publishing could take a swarm a minute to work off.
const unpacedDeliveries = 12_000

// A rateLoad is publishers at full speed.
type rateLoad struct {
	transport               testutil.Transport
	hosts, publishers, size int
	span                    time.Duration
}

func (l rateLoad) measure(t *testing.T, sys system, round int) sample {
	s := newSwarm(t, sys, loopbackHosts(t, l.transport, l.hosts, round), l.size)
	s.warm(l.publishers)

	before, allocs, start := s.delivered.Load(), mallocs(), time.Now()
	if sys.window > 0 {
		l.pace(s, sys.window)
	} else {
		l.flood(s, sys.kind)
	}
	s.drain()
	elapsed, deliveries := time.Since(start), float64(s.delivered.Load()-before)
	return sample{faults: s.faults(), due: s.due() - before, values: values{
		metricRate:   deliveries / elapsed.Seconds(),
		metricAllocs: float64(mallocs()-allocs) / deliveries,
	}}
}

// flood has every publisher send as fast as the system lets it.
func (l rateLoad) flood(s *swarm, k kind) {
	limit := int64(1 << 31) // within the stamp's seq
	if k == kindGossipsub {
		limit = unpacedDeliveries/s.receivers()/int64(l.publishers) + 1
	}
	var over atomic.Bool
	defer time.AfterFunc(l.span, func() { over.Store(true) }).Stop()

	var publishers sync.WaitGroup
	errs := make([]error, l.publishers)
	for from := range l.publishers {
		publishers.Go(func() {
			ctx := s.t.Context()
			var err error
			for sent := int64(0); err == nil && sent < limit && (sent == 0 || !over.Load()); sent++ {
				err = s.send(ctx, from, 0)
			}
			errs[from] = errors.Join(err, s.seats[from].push())
		})
	}
	publishers.Wait()
	must(s.t, "publish", errors.Join(errs...))
}

// pace has the publishers take turns, with at most window messages' worth of
// deliveries outstanding.
func (l rateLoad) pace(s *swarm, window int) {
	for turn, start := 0, time.Now(); turn == 0 || time.Since(start) < l.span; turn++ {
		if !s.await(s.due() - int64(window-1)*s.receivers()) {
			return
		}
		s.sendNow(turn % l.publishers)
	}
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

// pause separates the messages of a light load: long enough for both hosts to go idle.
const pause = 5 * time.Millisecond

// A pairLoad is a few messages of 1 KiB from one host to another.
type pairLoad struct {
	transport testutil.Transport
	messages  int
}

// latency sends each message on its own.
func (l pairLoad) latency(t *testing.T, sys system, round int) sample {
	s := newSwarm(t, sys, loopbackHosts(t, l.transport, 2, round), kib)
	s.warm(1)
	for range l.messages {
		time.Sleep(pause)
		s.sendTimed(0)
		if !s.drain() {
			break
		}
	}
	return sample{faults: s.faults(), due: int64(l.messages), values: latencyValues(s.latencies(0))}
}

func latencyValues(all []time.Duration) values {
	return values{metricP50: quantile(all, 0.5).Seconds(), metricP99: quantile(all, 0.99).Seconds()}
}

// exit publishes, ends the system in good order and closes the host.
func (l pairLoad) exit(t *testing.T, sys system, round int) sample {
	hosts := loopbackHosts(t, l.transport, 2, round)
	s := newSwarm(t, sys, hosts, kib)
	s.warm(1)
	for range l.messages {
		s.sendNow(0)
	}
	must(t, "exit", s.seats[0].exit(t.Context()))
	must(t, "close host", hosts[0].Close())
	return l.losses(s)
}

// cut publishes steadily. A fifth of the way in the link is cut. Ten messages
// later it heals and the hosts are connected again, since gossipsub does not redial.
func (l pairLoad) cut(t *testing.T, sys system, round int) sample {
	network := testutil.NewNetwork(t, l.transport)
	hosts := connectedHosts(network, 2, round)
	link := network.Link(hosts[0].ID(), hosts[1].ID())
	s := newSwarm(t, sys, hosts, kib)
	s.warm(1)
	for i := range l.messages {
		s.sendNow(0)
		switch i {
		case l.messages / 5:
			link.Cut()
		case l.messages/5 + 10:
			link.Heal()
			hosts[0].Dial(hosts[1])
		}
		time.Sleep(pause)
	}
	return l.losses(s)
}

func (l pairLoad) losses(s *swarm) sample {
	s.drain()
	f := s.faults()
	return sample{faults: f, due: int64(l.messages), values: values{metricLost: float64(f.lost)}}
}
