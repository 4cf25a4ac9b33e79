package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestUndialableMembersAreServedAndComeToRest(t *testing.T) {
	for _, size := range [][2]int{{1, 10}, {1, 30}, {3, 60}, {10, 500}} {
		for _, stampede := range []bool{false, true} {
			nodes := size[0] + size[1]
			r := run(t, nodes, func(c *Config) {
				c.Undialable, c.Stampede, c.Bandwidth, c.Idle = float64(size[1])/float64(nodes), stampede, 50e6/8, 10*time.Minute
			})
			changes := 0
			for _, m := range r.Idle {
				changes += m.Changes
			}
			if expectWhole(t, r); r.P99 >= 300 || changes > 0 || r.Copies > 1.1 {
				t.Errorf("%v, stampede %v: p99 %d ms, %d changes at rest, %v copies", size, stampede, r.P99, changes, r.Copies)
			}
		}
	}
}

// clientSwarm has all nodes join through the first. None knows at first whether it can be dialled.
func clientSwarm(t *testing.T, dialable, hidden int, edit func(*node, *topic.Config)) *world {
	w := newWorld(t.Context(), Defaults())
	w.vary = func(n *node, cfg *topic.Config) {
		n.hidden, n.dialable = n.address >= dialable, topic.MayBeDialable
		edit(n, cfg)
	}
	first := w.start(0)
	for i := 1; i < dialable+hidden; i++ {
		if w.start(i, first); i == dialable-1 {
			w.run(10 * time.Second)
		}
	}
	w.run(time.Minute)
	return w
}

func asIs(*node, *topic.Config) {}

func TestClientsSpreadOverServersAndMoveWhenOneFails(t *testing.T) {
	w := clientSwarm(t, 10, 500, asIs)
	for _, n := range w.nodes[:10] {
		if clients := n.topic.Clients(); clients < 50 || clients > 150 || n.topic.Contacts() > 9 {
			t.Errorf("%s has %d clients, where 100 is even, and %d contacts", n, clients, n.topic.Contacts())
		}
	}
	for _, n := range w.nodes[:4] {
		n.crash(false)
	}
	w.run(time.Minute)
	for _, n := range w.nodes[10:] {
		if d := n.topic.Servers(); d < 2 || d > 3 {
			t.Fatalf("%s has the neighbours %q", n, n.neighbors)
		}
	}
	if w.err != nil || len(w.components()) != 1 {
		t.Errorf("%d parts: %v", len(w.components()), w.err)
	}
}

func TestDialableNodesFindThatOutAndFormTheUsualOverlay(t *testing.T) {
	for _, nodes := range []int{3, 10, 100, 400} {
		w := clientSwarm(t, nodes, 0, asIs)
		clients := len(slices.DeleteFunc(w.members(), func(n *node) bool { return n.topic.Servers() == 0 }))
		links := 0
		for _, n := range w.nodes {
			links += len(n.neighbors)
		}
		if w.err != nil || len(w.components()) != 1 || clients > 1 || links < min(7, nodes-1)*nodes {
			t.Errorf("%d nodes: %d parts, %d clients, %d neighbours: %v", nodes, len(w.components()), clients, links, w.err)
		}
	}
}

func TestMembersThatAreWrongAboutBeingDialableStopEvictingEachOther(t *testing.T) {
	w := clientSwarm(t, 1, 30, func(n *node, _ *topic.Config) { n.dialable = topic.IsDialable })
	w.run(2 * time.Minute)
	before := w.traffic.changes
	if w.run(5 * time.Minute); w.err != nil || len(w.components()) != 1 || w.traffic.changes > before {
		t.Errorf("%d parts, and %d changes: %v", len(w.components()), w.traffic.changes-before, w.err)
	}
}

func TestClientBeyondTheBoundIsToldSoAndRetriesSlowly(t *testing.T) {
	w := clientSwarm(t, 1, 4, func(n *node, cfg *topic.Config) {
		if cfg.Clients = 3; n.hidden {
			n.dialable = topic.IsNotDialable
		}
	})
	refused := w.nodes[slices.IndexFunc(w.nodes, func(n *node) bool { return len(n.neighbors) == 0 })]
	if why := fmt.Sprint(refused.topic.WhyFewer(1)); !strings.Contains(why, "no room for another client") {
		t.Errorf("the reason is %q", why)
	}
	before := w.traffic.dials
	if w.run(10 * time.Minute); w.traffic.dials-before > 60 {
		t.Errorf("%d dials in ten minutes", w.traffic.dials-before)
	}
	w.current[w.nodes[0].neighbors[0]].leave()
	if w.run(time.Minute); w.err != nil || len(refused.neighbors) != 1 {
		t.Errorf("the free place is not taken: %v", w.err)
	}
}

func TestDialableNodeJoinsThroughAFullServerAndRelievesIt(t *testing.T) {
	w := clientSwarm(t, 1, 24, func(_ *node, cfg *topic.Config) { cfg.Clients = 20 })
	w.vary = func(n *node, _ *topic.Config) { n.dialable = topic.MayBeDialable }
	n := w.start(25, w.nodes[0])
	if w.run(5 * time.Minute); w.err != nil || len(w.components()) != 1 || n.topic.Clients() == 0 {
		t.Errorf("%d parts, and the newcomer serves %d: %v", len(w.components()), n.topic.Clients(), w.err)
	}
}

func TestClientLooksForAsManyNeighborsAsAreWanted(t *testing.T) {
	w := clientSwarm(t, 6, 1, asIs)
	n := w.nodes[6]
	n.step(func() { n.topic.Want(5) })
	if w.run(5 * time.Second); w.err != nil || len(n.neighbors) < 5 {
		t.Errorf("it has %q: %v", n.neighbors, w.err)
	}
}

func TestWritersEvictNobodyAndAreAllHeard(t *testing.T) {
	w := stampede(t, 1, 20)
	w.run(time.Minute)
	before := slices.Clone(w.nodes[0].neighbors)
	w.vary = func(n *node, _ *topic.Config) { n.writer = true }
	for range 100 {
		w.start(len(w.nodes), w.nodes[0]).publishAndLeave(make([]byte, 1000))
	}
	w.run(3 * time.Second)
	if w.err != nil || w.tally.all != 100*20 || len(w.members()) != 20 || !slices.Equal(before, w.nodes[0].neighbors) {
		t.Errorf("%d deliveries, and %q became %q: %v", w.tally.all, before, w.nodes[0].neighbors, w.err)
	}
}

func TestNodeThatIsAloneKeepsTryingEveryoneThatItKnew(t *testing.T) {
	for name, dialable := range map[string]topic.Dialable{"members": topic.IsDialable, "on trial": topic.MayBeDialable} {
		w := clientSwarm(t, 6, 0, func(n *node, _ *topic.Config) { n.dialable = dialable })
		w.split(w.nodes[5:])
		w.nodes[0].leave()
		w.run(70 * time.Minute)
		w.heal()
		if w.run(2 * time.Minute); w.err != nil || len(w.components()) != 1 {
			t.Errorf("%s: %d parts: %v", name, len(w.components()), w.err)
		}
	}
}

func TestClientWithNoServerGoesBeforeOneThatHasAnother(t *testing.T) {
	w := clientSwarm(t, 3, 50, func(_ *node, cfg *topic.Config) { cfg.Clients = 20 })
	if w.run(5 * time.Minute); w.err != nil || len(w.components()) != 1 {
		t.Errorf("%d parts: %v", len(w.components()), w.err)
	}
}

func TestNeighborThatKeepsClaimingToBeIdleMovesFewClients(t *testing.T) {
	w := clientSwarm(t, 2, 100, asIs)
	before, liar := w.traffic.changes, w.nodes[1]
	for range 60 {
		liar.step(func() { liar.Send(w.nodes[0].Contact, wire.Load{}) })
		w.run(time.Second)
	}
	if changes := w.traffic.changes - before; w.err != nil || changes > 1000 {
		t.Errorf("%d changes in a minute: %v", changes, w.err)
	}
}
