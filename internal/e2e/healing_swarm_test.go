package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// settledSwarm returns members on links of 10 to 50 ms that have had time to meet.
func settledSwarm(t *testing.T, size int, opts ...gossip.TopicOption) (*testutil.Network, []*member) {
	t.Helper()
	swarm := distantSwarm(t, size)
	return swarm.Network, settled(t, swarm.Nodes, opts...)
}

func distantSwarm(t *testing.T, size int) *testutil.Swarm {
	t.Helper()
	return newSwarm(t, testutil.Simnet, size, testutil.WithLatency(10*time.Millisecond, 50*time.Millisecond))
}

func settled(t *testing.T, nodes []*testutil.Node, opts ...gossip.TopicOption) []*member {
	t.Helper()
	members := joinAll(t, nodes, opts...)
	time.Sleep(20 * time.Second)
	return members
}

func idsOf(members []*member) (ids []peer.ID) {
	for _, m := range members {
		ids = append(ids, m.ID())
	}
	return ids
}

// exchange has each publisher send a message, and each reader get all that they have ever sent.
func exchange(t *testing.T, publishers, readers []*member) {
	t.Helper()
	for _, m := range publishers {
		m.publish(t, 1, 300)
	}
	for _, m := range readers {
		m.expectAll(t, publishers...)
	}
}

func TestSurvivorsGetEverythingWhenHalfOfAHundredHostsGo(t *testing.T) {
	for name, end := range map[string]func(*member){
		"closed": func(m *member) { _ = m.Host.Close() },
		"silent": func(m *member) { m.Kill() },
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, _ testutil.Transport) {
				_, members := settledSwarm(t, 100)
				doomed, survivors := members[:50], members[50:] // The founder is among the doomed.
				exchange(t, survivors[:5], members)
				for _, m := range doomed {
					end(m)
				}
				// Five have trees that the crash has torn, and the others have none yet.
				exchange(t, survivors, survivors)
			})
		})
	}
}

func TestSplitSwarmMergesAndCatchesUp(t *testing.T) {
	for _, c := range []struct {
		minority int
		split    time.Duration
	}{{10, time.Minute}, {1, time.Minute}, {10, 5 * time.Minute}, {1, 5 * time.Minute}} {
		t.Run(fmt.Sprintf("%d of 20 for %v", c.minority, c.split), func(t *testing.T) {
			onSimnet(t, func(t *testing.T, _ testutil.Transport) { splitAndMerge(t, c.minority, c.split) })
		})
	}
}

func splitAndMerge(t *testing.T, minority int, split time.Duration) {
	const history = 2 * time.Minute
	// The nodes of a side just fill each other's views, which leaves no free slot to merge by.
	active := 20 - minority - 1
	swarm := distantSwarm(t, 20)
	net := swarm.Network
	for _, n := range swarm.Nodes {
		dialled(net, n) // One whose first trials fell to its own neighbours would still be a client, content with two.
	}
	members := settled(t, swarm.Nodes, gossip.WithViewSizes(active, 48))
	left, right := members[:20-minority], members[20-minority:]
	// The first of each side has published before the split, and the last has not.
	publishers := slices.Compact([]*member{left[0], left[len(left)-1], right[0], right[len(right)-1]})
	exchange(t, []*member{left[0], right[0]}, members)

	net.Partition(idsOf(left), idsOf(right))
	for _, m := range publishers {
		m.publish(t, 3, 300)
	}
	time.Sleep(split - time.Second)
	for _, m := range publishers {
		m.publish(t, 2, 300)
	}
	time.Sleep(time.Second)
	for i, m := range members {
		neighbors, others := m.topic.Neighbors(), right
		if i >= len(left) {
			others = left
		}
		if slices.ContainsFunc(neighbors, func(p peer.ID) bool { return slices.Contains(idsOf(others), p) }) {
			t.Fatalf("node %d has not noticed the split", i)
		}
		if alone := len(others) == len(members)-1; !alone && len(neighbors) < active {
			t.Fatalf("node %d has a free slot, so this is not the hard case", i)
		}
	}

	net.Heal()
	minute := within(t, time.Minute)
	for _, m := range members {
		for _, p := range publishers {
			must(t, m.hear(minute, p.ID(), p.sent))
			expired := 0
			if split > history && slices.Contains(left, m) != slices.Contains(left, p) {
				expired = 3
			}
			if got := m.tally.missed[p.ID()]; got != expired || m.tally.messages[p.ID()] != p.sent-expired {
				t.Fatalf("%d of %d messages and %d in gaps, want %d in gaps", m.tally.messages[p.ID()], p.sent, got, expired)
			}
		}
		if others := len(m.tally.gaps); others > 1 || others == 1 && m.tally.gaps[gossip.GapExpired] == 0 {
			t.Fatalf("gaps are %v", m.tally.gaps)
		}
	}
}

func TestLateBootstrapPeerIsLinkedWithinThreeSecondsAndGetsWhatWaited(t *testing.T) {
	for name, ready := range map[string]func(*testutil.Node) *testutil.Node{
		"down":       (*testutil.Node).Restart,
		"not joined": func(n *testutil.Node) *testutil.Node { return n },
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, tr testutil.Transport) {
				net := newNetwork(t, tr)
				contact := net.AddNode()
				bootstrap := via(contact)
				if name == "down" {
					contact.Kill()
				}
				early := join(t, net.AddNode(), bootstrap)
				early.publish(t, 5, 8)
				time.Sleep(2 * time.Second)
				late := join(t, ready(contact))
				must(t, early.topic.WaitNeighbors(within(t, 3*time.Second), 1))
				late.expectAll(t, early)
			})
		})
	}
}

func TestHostsDialBackoffDoesNotDelayABootstrapPeer(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		contact, n := net.AddNode(), net.AddNode()
		info := contact.Info()
		contact.Kill()
		if err := n.Host.Connect(soon(t), info); err == nil {
			t.Fatal("connected to a dead host")
		}
		join(t, contact.Restart())
		must(t, join(t, n, gossip.WithBootstrap(info)).topic.WaitNeighbors(within(t, time.Second), 1))
	})
}

// cutAndForget ends the members' connections and has their hosts forget each other
// and the absent, so that only what the protocol has taught them is left to reconnect by.
func cutAndForget(t *testing.T, net *testutil.Network, members []*member, absent ...*member) {
	t.Helper()
	for i, m := range members {
		for _, other := range members[:i] {
			net.Link(m.ID(), other.ID()).Cut()
		}
	}
	time.Sleep(time.Minute) // The transport gives its connections up.
	for _, m := range members {
		for _, other := range slices.Concat(members, absent) {
			if other != m {
				m.Host.Peerstore().ClearAddrs(other.ID())
			}
		}
		if left := m.Host.Network().Peers(); len(left) > 0 {
			t.Fatalf("%s is still connected to %v", m.ID(), left)
		}
	}
	time.Sleep(20 * time.Second) // Dials that began with a forgotten address fail.
	net.Heal()
}

func TestSwarmOutlivesItsFounderAndTakesItBack(t *testing.T) {
	onSimnet(t, func(t *testing.T, _ testutil.Transport) {
		net, members := settledSwarm(t, 12, gossip.WithViewSizes(3, 48))
		founder, rest := members[0], members[1:]
		founder.Kill()
		exchange(t, rest, rest)

		cutAndForget(t, net, rest, founder)
		exchange(t, rest, rest)

		back := join(t, founder.Restart())
		awaitNeighbors(t, 1, back)
		exchange(t, []*member{back}, rest)
	})
}

func TestNodeWithANewAddressRejoinsByItself(t *testing.T) {
	onSimnet(t, func(t *testing.T, _ testutil.Transport) {
		_, members := settledSwarm(t, 6)
		moved := join(t, members[5].RestartElsewhere(), via(members[0].Node))
		members[5] = moved
		awaitNeighbors(t, 5, moved)
		exchange(t, members, members)

		// The others have learned where it is: they find it when it cannot find them.
		members[0].Kill()
		rest := members[1:]
		rest[4] = join(t, moved.Restart())
		exchange(t, rest[:1], rest[:4])
		awaitNeighbors(t, 1, rest[4])
	})
}

func TestNodeThatMovesWhileItRunsRejoinsAndIsFoundAtItsNewAddress(t *testing.T) {
	onSimnet(t, func(t *testing.T, _ testutil.Transport) {
		net, members := settledSwarm(t, 6)
		mover := members[5]
		sockets := mover.Host.Network().(*swarm.Swarm)
		old := mover.Host.Addrs()[0]
		must(t, sockets.Listen(old[:1].Encapsulate(multiaddr.StringCast("/udp/999/quic-v1"))))
		sockets.ListenClose(old)
		cutAndForget(t, net, members)
		exchange(t, members, members)
		awaitNeighbors(t, 5, mover)

		// Its successor knows nobody, so only the new address can bring it back.
		must(t, mover.Close())
		cutAndForget(t, net, members)
		awaitNeighbors(t, 1, join(t, mover.Host.Mount()))
	})
}
