package e2e

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestShutdownReportsWhatADroppedHandleLost(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		n := newNetwork(t, transport).AddNode()
		topic, err := n.Join(topicName)
		must(t, err)
		must(t, topic.Publish(soon(t), []byte("to nobody")))
		awaitStats(t, n, func(s gossip.Stats) bool {
			runtime.GC()
			return s.Topics == 0
		})
		must(t, expectEqual("undelivered", undelivered(n.Shutdown(soon(t))), 1))
	}, testutil.TCP)
}

func TestQuickLeavesAndRejoinsLoseNothing(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, transport))
		var leaves []<-chan error
		for round := range 40 {
			b.publish(t, 5, 100)
			old := b.topic
			leave := inBackground(func() error { return old.Leave(soon(t)) })
			if round%2 == 0 {
				must(t, <-leave)
			} else { // The Join overlaps the Leave.
				leaves = append(leaves, leave)
				for old.AddPeers() == nil {
					runtime.Gosched()
				}
			}
			sent := b.sent
			b = join(t, b.Node, via(a.Node))
			b.sent = sent
		}
		for _, leave := range leaves {
			must(t, <-leave)
		}
		a.expectAll(t, b)
		for _, m := range []*member{a, b} {
			if ends := m.Stats().StreamsEnded; ends != (gossip.StreamEnds{Graceful: ends.Graceful}) {
				t.Errorf("the streams ended by %+v", ends)
			}
		}
	})
}

func TestLeaveIsBoundedAndCountsWhatIsUnconfirmed(t *testing.T) {
	for name, c := range map[string]struct {
		bootstrap       bool
		deadline, limit time.Duration
	}{
		"nobody to try":     {false, time.Hour, 0},
		"a silent peer":     {true, time.Hour, defaultPeerTimeout + time.Second},
		"the context's end": {true, time.Second, time.Second},
	} {
		test := func(t *testing.T, transport testutil.Transport) {
			net := newNetwork(t, transport)
			m, silent := join(t, net.AddNode()), net.AddNode()
			net.Link(m.ID(), silent.ID()).Freeze()
			if c.bootstrap {
				must(t, m.topic.AddPeers(silent.Info()))
			}
			m.publish(t, 3, 8)

			ctx, took := within(t, c.deadline), stopwatch(t, transport)
			err := m.topic.Leave(ctx)
			took("Leave", c.limit)
			if undelivered(err) != 3 || errors.Is(err, context.DeadlineExceeded) != (ctx.Err() != nil) {
				t.Errorf("Leave returned %v", err)
			}
			must(t, expectEqual("topics", m.Stats().Topics, 0))
			must(t, m.topic.Leave(soon(t)))
			must(t, m.Shutdown(soon(t)))
			took("Shutdown", c.limit)
		}
		t.Run(name, func(t *testing.T) { onSimnet(t, test) })
	}
}

func TestEvictedNeighborGetsItsQueuedDataFirst(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, withoutTimeouts())
		hub := join(t, net.AddNode(), gossip.WithViewSizes(2, 8), gossip.WithPatience(0))
		onlyHub := gossip.WithAdmission(func(p peer.ID) bool { return p == hub.ID() })
		var spokes []*member
		for range 2 {
			spokes = append(spokes, join(t, dialled(net, net.AddNode()), via(hub.Node), onlyHub))
		}
		awaitNeighbors(t, 2, hub)
		hub.publish(t, 1, 8)
		for _, m := range spokes {
			m.expectAll(t, hub)
			m.publish(t, 1, 8) // It follows the Graft that makes m a child.
			hub.expectAll(t, m)
			net.Link(hub.ID(), m.ID()).Freeze()
		}
		hub.publish(t, 64, 64<<10)
		hub.expectAll(t, hub)
		awaitStats(t, hub.Node, func(s gossip.Stats) bool { return s.QueuedBytes > 0 })

		must(t, hub.topic.AddPeers(join(t, net.AddNode(), onlyHub).Info()))
		down := expectDown(t, hub, gossip.DownEvicted)
		net.Heal()
		evicted := spokes[slices.IndexFunc(spokes, func(m *member) bool { return m.ID() == down.Peer })]
		expectDown(t, evicted, gossip.DownEvicted)
		must(t, expectEqual("messages before DownEvicted", evicted.tally.messages[hub.ID()], hub.sent))
	})
}

// behindFrozenLink returns two neighbours, of which the second hears nothing until the network heals.
func behindFrozenLink(t *testing.T, transport testutil.Transport) (net *testutil.Network, a, b *member) {
	t.Helper()
	net = newNetwork(t, transport)
	a, b = linkedPair(t, net)
	net.Link(a.ID(), b.ID()).Freeze()
	return net, a, b
}

// whileWaiting starts a call, and returns once it waits. It needs virtual time.
func whileWaiting(ctx context.Context, call func(context.Context) error) <-chan error {
	result := inBackground(func() error { return call(ctx) })
	synctest.Wait()
	return result
}

func TestLeaveThatIsCutShortSparesTheLeaveOfAnotherHandle(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, a, b := behindFrozenLink(t, transport)
		last := join(t, a.Node)
		a.publish(t, 3, 8)
		patient := whileWaiting(soon(t), a.topic.Leave)
		if err := last.topic.Leave(within(t, time.Second)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the hasty Leave returned %v", err)
		}
		net.Heal()
		must(t, <-patient)
		b.expectAll(t, a)
		expectDown(t, b, gossip.DownLeft)
	})
}

func TestCallsThatOverlapALeaveReportItsLossWhenItDoes(t *testing.T) {
	for name, call := range map[string]func(*gossip.Topic, context.Context) error{
		"Flush": (*gossip.Topic).Flush,
		"Leave": (*gossip.Topic).Leave,
	} {
		test := func(t *testing.T, transport testutil.Transport) {
			_, a, _ := behindFrozenLink(t, transport)
			join(t, a.Node) // The topic outlasts the handle.
			a.publish(t, 3, 8)
			took := stopwatch(t, transport)
			earlier := whileWaiting(within(t, time.Hour), func(ctx context.Context) error { return call(a.topic, ctx) })
			for _, err := range []error{a.topic.Leave(soon(t)), <-earlier} {
				if undelivered(err) != 3 {
					t.Errorf("a call returned %v, want 3 undelivered", err)
				}
			}
			took("both calls", defaultPeerTimeout+time.Second)
			must(t, a.topic.Leave(soon(t)))
		}
		t.Run(name, func(t *testing.T) { onSimnet(t, test) })
	}
}
