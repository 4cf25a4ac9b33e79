package e2e

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

var largeSwarms = flag.Bool("large", false, "also run the swarms of hundreds of hosts, which take minutes")

var undialable = map[string]testutil.Option{
	"no address": testutil.WithNoListenAddrs(), "firewall": testutil.WithFirewall(), "NAT": testutil.WithNAT(),
}

func (m *member) stats() gossip.TopicStats { return m.Stats().PerTopic[topicName] }

// idle lets virtual time pass.
func idle(d time.Duration) { time.Sleep(d) }

// servedSwarm has all join through the first of the dialable ones, which come first.
func servedSwarm(t *testing.T, net *testutil.Network, dialable, hidden int, how testutil.Option) []*member {
	nodes := make([]*testutil.Node, dialable+hidden)
	for i := range nodes {
		if i < dialable {
			nodes[i] = net.AddNode()
		} else {
			nodes[i] = net.AddNode(how)
		}
	}
	return joinAll(t, nodes)
}

func TestUndialableMembersGetEverythingPromptlyAndComeToRest(t *testing.T) {
	type swarm struct {
		dialable, hidden int
		how              string
	}
	swarms := []swarm{{1, 10, "NAT"}, {1, 30, "no address"}, {3, 24, "firewall"}}
	if *largeSwarms {
		swarms = nil
		for _, size := range [][2]int{{1, 10}, {1, 30}, {3, 60}, {10, 500}} {
			swarms = append(swarms, swarm{size[0], size[1], "no address"}, swarm{size[0], size[1], "firewall"})
		}
	}
	for _, s := range swarms {
		t.Run(fmt.Sprintf("%d+%d %s", s.dialable, s.hidden, s.how), func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := newNetwork(t, transport, testutil.WithLatency(10*time.Millisecond, 50*time.Millisecond), testutil.WithBandwidth(50e6/8))
				all := servedSwarm(t, net, s.dialable, s.hidden, undialable[s.how])
				idle(40 * time.Second)

				const messages = 20
				var mu sync.Mutex
				var delays []time.Duration
				var readers sync.WaitGroup
				for _, m := range all {
					readers.Go(func() {
						got := 0
						err := m.read(soon(t), func(e gossip.Event) bool {
							if message, ok := e.(*gossip.Message); ok {
								mu.Lock()
								defer mu.Unlock()
								got, delays = got+1, append(delays, time.Since(message.Time))
							}
							return got == messages
						})
						if err != nil {
							t.Error(err)
						}
					})
				}
				ended := func() (sum uint64) {
					for _, m := range all {
						e := m.Stats().StreamsEnded
						sum += e.Graceful + e.Failed + e.Stalled + e.Replaced
					}
					return sum
				}
				before := ended()
				for i := range messages {
					all[i*7%len(all)].publish(t, 1, 1024)
					idle(time.Second)
				}
				readers.Wait()
				slices.Sort(delays)
				p99, changes := delays[len(delays)*99/100], ended()-before
				if t.Logf("p99 %v, and %d streams ended", p99, changes); p99 >= 300*time.Millisecond || changes > 0 {
					t.Error("want a p99 under 300 ms, and no stream to end")
				}
				for _, m := range all[s.dialable:] {
					if got := m.stats(); got.Servers < min(2, s.dialable) || got.Servers > 3 {
						t.Errorf("a client has %d servers among %d neighbours", got.Servers, got.Neighbors)
					}
				}
			})
		})
	}
}

func TestClientIsNeighborLikeAnyOtherAndMovesWhenItsServersFail(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		servers := servedSwarm(t, net, 10, 0, nil)
		idle(time.Minute)
		client := join(t, net.AddNode(testutil.WithFirewall()), via(servers[0].Node))
		awaitNeighbors(t, 2, client)
		idle(10 * time.Second)
		used := client.topic.Neighbors()
		servers = slices.DeleteFunc(servers, func(m *member) bool {
			if !slices.Contains(used, m.ID()) {
				return false
			}
			if !slices.Contains(m.topic.Neighbors(), client.ID()) || m.stats().Clients == 0 {
				t.Errorf("a server has the neighbours %v, and %+v", m.topic.Neighbors(), m.stats())
			}
			m.publish(t, 1, 8, gossip.ToNeighbors())
			client.expectAll(t, m)
			m.Kill()
			return true
		})
		stillTalk(t, servers[0], client)
	})
}

func TestClientFindsAsManyNeighborsAsAreWaitedFor(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		awaitNeighbors(t, 5, servedSwarm(t, newNetwork(t, transport), 5, 1, testutil.WithNoListenAddrs())[5])
	})
}

func TestClientBeyondTheBoundLearnsWhyAndGetsTheNextPlace(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		server := join(t, net.AddNode(), gossip.WithMaxClients(1))
		first := join(t, net.AddNode(testutil.WithNoListenAddrs()), via(server.Node))
		awaitNeighbors(t, 1, first)
		second := join(t, net.AddNode(testutil.WithNoListenAddrs()), via(server.Node))
		expectErrorText(t, second.topic.WaitNeighbors(soon(t), 1), server.ID().String()+": it has no room for another client")
		if turned := server.stats().TurnedAway; turned == 0 || first.stats().TurnedAway != 0 {
			t.Errorf("the server has turned %d away, and its client %d", turned, first.stats().TurnedAway)
		}
		must(t, first.topic.Leave(soon(t)))
		awaitNeighbors(t, 1, second)
	})
}

func TestCrowdOnOneAddressAllGetsIn(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		all := servedSwarm(t, net, 1, 23, testutil.WithSharedIP("office"))
		for _, m := range all {
			must(t, m.topic.WaitNeighbors(within(t, 10*time.Minute), 1))
		}
		idle(time.Minute)
		// The founder has kept room for one more from there, and for one from elsewhere.
		all = append(all, join(t, net.AddNode(testutil.WithSharedIP("office")), via(all[0].Node)), linkTo(t, net, all[0]))
		must(t, all[24].topic.WaitNeighbors(within(t, 5*time.Minute), 1))
		all[0].publish(t, 1, 8)
		all[23].publish(t, 1, 8)
		for _, m := range all {
			m.expectAll(t, all[0], all[23])
		}
	})
}

func TestCrowdOnOnePrivateNetworkAllGetsIn(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport, testutil.WithSafeguards())
		nodes := []*testutil.Node{net.AddNode(testutil.WithPublicAddrs())}
		for range 23 {
			nodes = append(nodes, net.AddNode(testutil.WithSharedIP("office")))
		}
		all := joinAll(t, nodes)
		idle(10 * time.Minute)
		all[0].publish(t, 1, 8)
		all[23].publish(t, 1, 8)
		for _, m := range all {
			m.expectAll(t, all[0], all[23])
		}
	})
}

func TestClientsConfirmationCountsOnlyWhereNoMembersCanCome(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		publisher := join(t, net.AddNode())
		other := join(t, dialled(net, net.AddNode()), via(publisher.Node))
		client := join(t, net.AddNode(testutil.WithNoListenAddrs()), via(publisher.Node), only(publisher.ID()))
		awaitNeighbors(t, 2, publisher)
		idle(5 * time.Second)
		net.Link(publisher.ID(), other.ID()).Freeze()
		publisher.publish(t, 1, 8)
		client.expectAll(t, publisher)
		if err := publisher.topic.Flush(within(t, 5*time.Second)); err == nil {
			t.Error("it has counted while a member had yet to answer")
		}
		must(t, publisher.topic.Flush(soon(t)))
	})
}

func TestPublishOnlyNodeTakesNoSlotAndNoPayloadAndConfirmsNothing(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		a := join(t, net.AddNode(), gossip.WithViewSizes(1, 8))
		writer := join(t, net.AddNode(), via(a.Node), gossip.WithPublishOnly())
		awaitNeighbors(t, 1, writer, a)
		confirmed := make(chan error, 1)
		a.publish(t, 1, 1000, gossip.WithReceipt(func(err error) { confirmed <- err }))
		writer.publish(t, 3, 1000)
		must(t, writer.topic.Flush(soon(t)))
		if a.expectAll(t, writer); len(confirmed) > 0 {
			t.Fatalf("with only a writer for a neighbour, a message is settled: %v", <-confirmed)
		}

		expectErrorText(t, a.topic.Publish(soon(t), nil, gossip.ToNeighbors()), "it only publishes")

		b := linkTo(t, net, a) // into the only slot
		must(t, <-confirmed)
		second := join(t, net.AddNode(), via(a.Node), gossip.WithPublishOnly())
		second.publish(t, 3, 1000)
		must(t, second.topic.Leave(soon(t)))
		a.publish(t, 1, 8, gossip.ToNeighbors())
		b.expectAll(t, a, second)
		must(t, a.topic.Flush(soon(t)))
		if got := writer.stats(); got.Copies > 0 || got.Neighbors != 1 || !slices.Contains(a.topic.Neighbors(), b.ID()) {
			t.Errorf("the writer has %+v, and its server the neighbours %v", got, a.topic.Neighbors())
		}
		_, err := writer.Join(topicName)
		expectErrorText(t, err, "WithPublishOnly applies to the whole topic")
	})
}
