package sim

import (
	"slices"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
)

// Every member publishes a little, so that most are newcomers at first, and then one floods.
func TestFloodCostsOnlyItsOwnMessagesInHistoriesAndSubscriptions(t *testing.T) {
	const members, rounds = 70, 3
	cfg := Defaults()
	cfg.Active, cfg.Bandwidth = 4, 20e6
	w := newWorld(t.Context(), cfg)
	w.vary = func(_ *node, c *topic.Config) { c.HistoryBytes, c.Patience = 2<<20, 0 }
	first := w.start(0)
	for i := 1; i < members; i++ {
		w.start(i, first)
	}
	w.run(time.Minute)
	flooder, absent, idle := w.nodes[1], w.nodes[2], w.nodes[3]
	var stopped *reader
	idle.step(func() { stopped = idle.subscribe(idle.handle, w.now) })
	stopped.busy = true

	quiet := w.nodes[4:]
	for round := range rounds {
		if round == rounds-1 {
			w.split([]*node{absent})
		}
		for _, n := range quiet {
			n.publish(make([]byte, 100))
		}
		w.run(2 * time.Second)
	}
	flooder.publish(slices.Repeat([][]byte{make([]byte, 32<<10)}, 200)...)
	w.run(5 * time.Second)
	w.heal()
	idle.step(func() { stopped.busy = false })
	if w.run(time.Minute); w.err != nil {
		t.Fatal(w.err)
	}

	for _, n := range quiet {
		for seq, m := range n.outbox.messages {
			if !m.reached(absent) {
				t.Errorf("message %d of %s has not reached the member that was cut off", seq+1, n)
			}
		}
	}
	if expired := absent.topic.Stats().Expired; expired == 0 || expired > 200 {
		t.Errorf("%d of the flood's 200 messages had left the histories", expired)
	}
	if s, c := idle.topic.Stats(), stopped.track(flooder); s.Lagged == 0 || s.Lagged+s.Expired != uint64(c.lost) {
		t.Errorf("the stopped reader lagged by %d messages, and lost %d of the flooder's", s.Lagged, c.lost)
	}
}
