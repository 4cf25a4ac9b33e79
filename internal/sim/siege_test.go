package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestHonestNodesGetEverythingAmongFourTimesAsManyHostile(t *testing.T) {
	for _, arrival := range []Arrival{Before, After, Turn} {
		for _, attack := range []Attack{Withhold, Mute} {
			r := run(t, 20, func(c *Config) { c.Hostile, c.Arrival, c.Attack, c.Publishers, c.Messages = 4, arrival, attack, 4, 20 })
			if r.Missed > 0 || r.P99 >= 2000 {
				t.Errorf("%s, %s: %d missed, p99 %d ms", arrival, attack, r.Missed, r.P99)
			}
		}
	}
}

// With no demands for links to give them away, only their silence does.
func TestMembersThatQuietlyStopRelayingCutNobodyOff(t *testing.T) {
	const honest, messages = 20, 90
	for _, publishers := range []int{1, 5} {
		w, turned := newWorld(t.Context(), Defaults()), false
		w.vary = func(n *node, _ *topic.Config) {
			if n.address >= honest {
				n.tamper = func(_ *node, m wire.Message) wire.Message {
					if turned {
						return Mute.spoil(m)
					}
					return m
				}
			}
		}
		w.start(0)
		for i := 1; i < 5*honest; i++ {
			w.start(i, w.anyOf(w.nodes[:min(i, honest)]))
			w.run(50 * time.Millisecond)
		}
		w.run(10 * time.Minute)
		publish := func(count int) {
			for i := range count {
				w.nodes[honest-1-i%publishers].publish(make([]byte, 1000))
				w.run(time.Second)
			}
		}
		publish(10)
		turned, w.tally = true, tally{since: w.now + time.Minute}
		if len(w.components()) == 1 {
			t.Fatal("the honest nodes are linked up, so this is not the hard case")
		}
		publish(messages)
		if p99 := quantile(w.tally.latencies, 0.99); w.err != nil || w.tally.all != messages*(honest-1) || p99 >= 2000 {
			t.Errorf("%d publishers: %d deliveries of %d, p99 %d ms: %v", publishers, w.tally.all, messages*(honest-1), p99, w.err)
		}
	}
}

func TestHonestSwarmSeldomVisitsItsBootstrapPeer(t *testing.T) {
	w := stampede(t, 1, 60)
	w.run(2 * time.Minute)
	founder, publishers := w.nodes[0], slices.Clone(w.nodes[10:14])
	for range 30 {
		for _, n := range publishers {
			n.publish(make([]byte, 1000))
		}
		if w.run(2 * time.Second); founder.topic.Clients() > 0 {
			t.Fatalf("%d visitors while messages flow", founder.topic.Clients())
		}
	}
	// Silence is looked into twice, and then four times an hour.
	before := w.traffic
	for range 10 {
		publishers[0].publish(nil)
		publishers[1].publish(nil)
		w.run(time.Minute)
	}
	if dials := w.traffic.dials - before.dials; w.err != nil || dials > 3*60 || founder.topic.Clients() > 3 || founder.topic.Contacts() < 40 {
		t.Errorf("%d dials have left the founder %d visitors and %d contacts: %v", dials, founder.topic.Clients(), founder.topic.Contacts(), w.err)
	}
}
