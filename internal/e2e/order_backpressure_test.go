package e2e

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/sync/errgroup"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// These tests shrink the history, and with it the window to an eighth of it, so
// that a few megabytes are many histories.
const (
	smallHistory = 512 << 10
	smallWindow  = smallHistory / 8
)

// pacedSwarm links each member to those one and four places away on a ring. No view is
// full, so nobody is evicted: a history this small would not outlast a change of parent.
func pacedSwarm(t *testing.T, tr testutil.Transport, size int, patience time.Duration) (members []*member) {
	t.Helper()
	nodes := newSwarm(t, tr, size, testutil.WithNodeOptions(gossip.WithMaxMessageSize(2048))).Nodes
	near := make([][]peer.ID, size)
	for i, n := range nodes {
		opts := []gossip.TopicOption{gossip.WithHistory(time.Hour, smallHistory), gossip.WithPatience(patience)}
		for j, other := range nodes {
			if apart := (i - j + size) % size; apart != 0 && slices.Contains([]int{1, 4, size - 1, size - 4}, apart) {
				near[i], opts = append(near[i], other.ID()), append(opts, via(other))
			}
		}
		members = append(members, join(t, n, append(opts, only(near[i]...))...))
	}
	for i, m := range members {
		awaitNeighbors(t, len(near[i]), m)
	}
	members[0].publish(t, 1, 8) // Once this has arrived, the publisher has its tree.
	for _, m := range members {
		m.expectAll(t, members[0])
	}
	// The last is the slow reader. From across the ring, its pace has to pass through relays.
	members[size/2], members[size-1] = members[size-1], members[size/2]
	return members
}

// flood has the first member publish at full speed while all read, the last with a pause per message.
// It returns how long the publishing took.
func flood(t *testing.T, members []*member, count int, pause func()) time.Duration {
	t.Helper()
	publisher := members[0]
	total := publisher.sent + count
	group, ctx := errgroup.WithContext(within(t, 5*time.Minute))
	for i, m := range members {
		group.Go(func() error {
			return m.read(ctx, func(gossip.Event) bool {
				if i == len(members)-1 {
					pause()
				}
				return m.tally.messages[publisher.ID()]+m.tally.missed[publisher.ID()] == total
			})
		})
	}
	start := time.Now()
	err := publisher.send(ctx, count, 1024)
	took := time.Since(start)
	must(t, errors.Join(err, group.Wait()))
	for _, m := range members {
		m.expectAll(t, publisher)
	}
	return took
}

func TestFullSpeedPublisherLosesNothingAcrossTwentyHostsAndASlowReader(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		// The patience is long so that a busy machine cannot fall below the floor.
		flood(t, pacedSwarm(t, tr, 20, time.Minute), 8*smallHistory/1024, busyFor(20*time.Microsecond))
	})
}

func busyFor(d time.Duration) func() {
	return func() {
		for start := time.Now(); time.Since(start) < d; {
			continue
		}
	}
}

func TestPublisherIsPacedByItsSlowestReader(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		flood(t, pacedSwarm(t, tr, 6, 2*time.Second), 4*smallHistory/1024, func() { time.Sleep(10 * time.Millisecond) })
	})
}

func TestSubtreeThatChangesParentUnderLoadIsStillPaced(t *testing.T) {
	for name, change := range map[string]func(net *testutil.Network, parent, child *member){
		"reset":  func(_ *testutil.Network, parent, child *member) { child.ResetPeer(parent.ID()) },
		"cut":    func(net *testutil.Network, parent, child *member) { net.Link(parent.ID(), child.ID()).Cut() },
		"leaves": func(_ *testutil.Network, parent, _ *member) { go parent.topic.Leave(context.Background()) }, //nolint:errcheck // It has published nothing.
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, tr testutil.Transport) {
				// The publisher and the relays are close, so that unpaced it soon outruns their histories.
				net := testutil.NewNetwork(t, tr, testutil.WithLatency(time.Millisecond, time.Millisecond), testutil.WithNodeOptions(gossip.WithMaxMessageSize(2048)))
				nodes := []*testutil.Node{net.AddNode(), net.AddNode(), net.AddNode(), net.AddNode(), net.AddNode()}
				var members []*member
				for i, near := range [][]int{{1, 2}, {0, 3}, {0, 3}, {1, 2, 4}, {3}} {
					opts, ids := []gossip.TopicOption{gossip.WithHistory(time.Hour, smallHistory)}, []peer.ID(nil)
					for _, j := range near {
						opts, ids = append(opts, via(nodes[j])), append(ids, nodes[j].ID())
					}
					members = append(members, join(t, nodes[i], append(opts, only(ids...))...))
				}
				publisher, child, leaf := members[0], members[3], members[4]
				awaitNeighbors(t, 2, members[:3]...)
				awaitNeighbors(t, 3, child)
				publisher.publish(t, 1, 8)
				parent := members[1]
				if next[*gossip.Message](t, child).ReceivedFrom != parent.ID() {
					parent = members[2]
				}
				for _, relay := range members[1:3] {
					relay.sub.Close()
					net.Link(relay.ID(), child.ID()).Slow(256 << 10)
				}

				time.AfterFunc(time.Second, func() { change(net, parent, child) })
				flood(t, []*member{publisher, child, leaf}, 4*smallHistory/1024, func() { time.Sleep(5 * time.Millisecond) })
			})
		})
	}
}

func TestJoinsThatEvictUnderLoadCostNoReaderAGap(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		swarm := testutil.NewSwarm(t, tr, 14, testutil.WithLatency(time.Millisecond, 30*time.Millisecond), testutil.WithNodeOptions(gossip.WithMaxMessageSize(2048)))
		opts := []gossip.TopicOption{gossip.WithViewSizes(4, 16), gossip.WithHistory(time.Hour, smallHistory)}
		members := joinAll(t, swarm.Nodes[:8], opts...)
		awaitNeighbors(t, 3, members...)
		members[0].publish(t, 1, 8)
		for _, m := range members {
			m.expectAll(t, members[0])
		}
		joins := inBackground(func() error {
			for i, n := range swarm.Nodes[8:] {
				time.Sleep(500 * time.Millisecond)
				topic, err := n.Join(topicName, append(opts, via(members[7-i].Node))...)
				if err != nil {
					return err
				}
				t.Cleanup(func() { runtime.KeepAlive(topic) })
			}
			return nil
		})
		flood(t, members, 3*smallHistory/1024, func() { time.Sleep(3 * time.Millisecond) })
		must(t, <-joins)
	})
}

func TestStoppedReaderCannotSlowThePublisherBelowTheFloorAndItsGapsAddUp(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		const patience = 2 * time.Second
		members := pacedSwarm(t, tr, 3, patience)
		publisher, stopped := members[0], members[2]

		// Batch headers count towards a window, so the last messages may go out with the seventh.
		if took := flood(t, members[:2], 6*smallWindow/1024, func() {}); took < 4*patience || took > 6*patience {
			t.Fatalf("six windows took %v, want about %v each", took, patience)
		}

		// Once it has overflowed, it no longer counts.
		flood(t, members[:2], 4*smallWindow/1024, func() {})
		start := time.Now()
		flood(t, members[:2], 16*smallWindow/1024, func() {})
		if took := time.Since(start); took > patience {
			t.Fatalf("sixteen more windows took %v", took)
		}

		must(t, stopped.hear(soon(t), publisher.ID(), publisher.sent))
		got, lagged := stopped.tally.messages[publisher.ID()], stopped.tally.gaps[gossip.GapLagged]
		if got+lagged != publisher.sent || lagged == 0 || got < smallHistory/1024*3/4 {
			t.Fatalf("of %d messages it got %d, and gaps %v", publisher.sent, got, stopped.tally.gaps)
		}

		// Having caught up, it counts again.
		stopped.tally.messages[publisher.ID()], stopped.tally.missed = publisher.sent, map[peer.ID]int{}
		flood(t, members, 2*smallHistory/1024, func() { time.Sleep(time.Millisecond) })
	})
}

func TestZeroPatienceWaitsForNoReader(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		members := pacedSwarm(t, tr, 2, 0)
		start := time.Now()
		members[0].publish(t, 4*smallHistory/1024, 1024)
		must(t, members[0].topic.Flush(soon(t)))
		if took := time.Since(start); took > time.Second {
			t.Fatalf("took %v", took)
		}
	})
}

func TestPublishingFromAReadLoopDoesNotDeadlock(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		members := pacedSwarm(t, tr, 2, 2*time.Second)
		const echoes = 4 * smallWindow / 1024
		group, ctx := errgroup.WithContext(within(t, time.Hour))
		sentBefore := []int{members[0].sent, members[1].sent}
		for i, m := range members {
			other, target := members[1-i].ID(), sentBefore[1-i]+echoes
			group.Go(func() error {
				err := m.send(ctx, 1, 1024)
				limit := m.sent - 1 + echoes
				// Each message read is answered by many, so both windows fill while neither side reads.
				return errors.Join(m.read(ctx, func(e gossip.Event) bool {
					if got, ok := e.(*gossip.Message); ok && got.From == other && err == nil {
						err = m.send(ctx, min(echoes/2, limit-m.sent), 1024)
					}
					return err != nil || m.tally.messages[other] == target
				}), err)
			})
		}
		must(t, group.Wait())
	})
}

func TestPublishThatWaitsAndIsCancelledSendsNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		members := pacedSwarm(t, tr, 2, time.Hour)
		a, b := members[0], members[1]
		if err := a.send(within(t, time.Minute), smallHistory/1024, 1024); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("with nobody reading: %v", err)
		}
		a.expectAll(t, a)
		b.expectAll(t, a)
		a.publish(t, 1, 8)
		if got := next[*gossip.Message](t, b); got.Seq != uint64(a.sent) {
			t.Fatalf("the next message has seq %d, want %d", got.Seq, a.sent)
		}
	})
}
