package sim

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// traded returns a swarm that has had time to trade. Every nth node lacks the extension, or none.
func traded(t *testing.T, nodes, nth int, edit func(*Config)) *world {
	cfg := Defaults()
	cfg.Nodes = nodes
	edit(&cfg)
	w := newWorld(t.Context(), cfg)
	w.vary = func(n *node, _ *topic.Config) {
		if nth > 0 && n.address%nth == 0 {
			n.lacks = wire.Choice
		}
	}
	probed := map[[2]peer.ID]bool{}
	w.start(0)
	for i := 1; i < nodes; i++ {
		w.start(i, w.anyOf(w.nodes))
		w.run(50 * time.Millisecond)
	}
	w.trace = func(from *node, to peer.ID, m wire.Message) {
		if p, ok := m.(wire.Probe); ok && p.Echo == 0 {
			probed[[2]peer.ID{from.ID, to}] = true
		}
	}
	w.run(2 * time.Minute)
	before := w.traffic
	if w.run(10 * time.Minute); w.traffic.changes > before.changes || w.traffic.dials > before.dials+nodes/4 || len(probed) > 22*nodes {
		t.Errorf("%d pairs were measured, and then %+v became %+v", len(probed), before, w.traffic)
	}
	return w
}

// meanLink returns the mean latency of a link, the mean degree, and the share of links that leave their region.
func meanLink(w *world) (latency time.Duration, degree, crossing float64) {
	links := 0
	for _, n := range w.members() {
		for _, p := range n.neighbors {
			links, latency = links+1, latency+w.latency(n, w.current[p])
			if regionOf(n.address) != regionOf(w.current[p].address) {
				crossing++
			}
		}
	}
	return latency / time.Duration(links), float64(links) / float64(len(w.members())), crossing / float64(links)
}

func TestLinksGetShorterAndComeToRestEvenAmongOlderNodes(t *testing.T) {
	// A random link takes 30 ms.
	for nth, want := range map[int]time.Duration{0: 25 * time.Millisecond, 3: 28 * time.Millisecond} {
		w := traded(t, 60, nth, func(*Config) {})
		w.nodes[7].publish(make([]byte, 1000))
		w.run(time.Second)
		if latency, degree, _ := meanLink(w); w.err != nil || latency > want || degree < 7.7 || w.tally.all != 59 {
			t.Errorf("every %d older: %v neighbours %v away, %d deliveries: %v", nth, degree, latency, w.tally.all, w.err)
		}
	}
}

func TestHalfOfTheLinksStayRandomAndOutlastARegion(t *testing.T) {
	w := traded(t, 100, 0, func(c *Config) { c.Regions = true })
	// Four in five random links cross.
	if _, _, crossing := meanLink(w); crossing < 0.4 || crossing > 0.65 {
		t.Errorf("%v of the links leave their region", crossing)
	}
	for _, n := range w.nodes {
		if inLostRegion(n) {
			n.crash(true)
		}
	}
	survivors := w.members()
	survivors[0].publish(make([]byte, 1000))
	if w.run(2 * time.Second); w.err != nil || w.tally.all != len(survivors)-1 {
		t.Errorf("%d deliveries to %d survivors, before any had noticed: %v", w.tally.all, len(survivors), w.err)
	}
}
