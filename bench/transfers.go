package main

import (
	"crypto/rand"
	"testing"
	"time"
)

// A slowLoad is a member on 1 Mbit/s, in a topic that carries half of that. The other
// hosts are all its neighbours, and publish in turn. The figures are the slow member's.
type slowLoad struct{ neighbours, size, messages int }

func (l slowLoad) measure(t *testing.T, sys system, round int) sample {
	return onSimnet(t, scattered, func(_ *testing.T, n *simnet) sample {
		n.add(l.neighbours, lineRate)
		meter := n.add(1, mbit)
		s := n.swarm(sys, round, l.size)
		time.Sleep(settleTime)

		bytes := meter.received.Load()
		for i := range l.messages {
			s.sendTimed(i % l.neighbours)
			time.Sleep(time.Duration(l.size) * time.Second / (mbit / 2))
		}
		s.drain()
		time.Sleep(settleTime) // Late copies are part of the price.

		got := s.seats[l.neighbours].latencies(0)
		result := sample{faults: s.faults(), due: int64(l.messages), values: latencyValues(got)}
		result.values[metricLost] = float64(l.messages - len(got))
		result.values[metricCopies] = float64(meter.received.Load()-bytes) / float64(l.messages*l.size)
		return result
	})
}

// These tell apart the latencies of a besideLoad.
const (
	sameTopic, otherTopic = "same", "other"
	whileIdle, whileBusy  = "idle", "busy"
)

func (m metric) of(topic, state string) metric { return metric(topic+"-"+state+"-") + m }

// A besideLoad is short messages among three hosts, first alone and then for as long as one large
// message is on its way. Its publisher sends them on another topic, and a second host on the same.
type besideLoad struct{ size int }

func (l besideLoad) measure(t *testing.T, sys system, round int) sample {
	const (
		short        = 256
		interval     = 50 * ms
		idleMessages = 20
		large, other = 0, 1 // hosts
	)
	return onSimnet(t, scattered, func(_ *testing.T, n *simnet) sample {
		n.add(3, lineRate)
		join := n.mount(sys, round, application{maxSize: l.size})
		same, aside := n.watch(join(topicName), short), n.watch(join(topicName+"/aside"), short)
		same.seats[large].payload = make([]byte, l.size)
		rand.Read(same.seats[large].payload)
		time.Sleep(settleTime)

		result := sample{values: values{}}
		// chatter sends short messages until done says so, and returns how long that was.
		chatter := func(state string, done func(sent int) bool) time.Duration {
			sameStart, asideStart := same.now(), aside.now()
			for sent := 0; !done(sent) && same.now()-sameStart < simQuiet; sent++ {
				same.sendTimed(other)
				aside.sendTimed(large)
				time.Sleep(interval)
			}
			took := same.now() - sameStart
			same.drain()
			aside.drain()
			for topic, all := range map[string][]time.Duration{sameTopic: same.latencies(sameStart), otherTopic: aside.latencies(asideStart)} {
				for m, value := range latencyValues(all) {
					result.values[m.of(topic, state)] = value
				}
			}
			return took
		}
		idle := func(sent int) bool { return sent == idleMessages }
		chatter(whileIdle, idle) // This builds the trees, and the next replaces its figures.
		chatter(whileIdle, idle)
		same.sendNow(large)
		result.values[metricTransfer] = chatter(whileBusy, func(int) bool { return same.spreadFrom(large) }).Seconds()

		result.faults, result.due = same.faults(), same.due()+aside.due()
		result.faults.add(aside.faults())
		return result
	})
}
