package e2e

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func heldBy(n *testutil.Node) int64 {
	stats := n.Stats()
	return stats.HistoryBytes + stats.QueuedBytes
}

func TestMemoryLimitHoldsWith500BusyTopicsAndAQuietOneLosesNothing(t *testing.T) {
	const limit, topics = 16 << 20, 500
	for name, load := range map[string]struct{ count, size int }{
		"small messages": {64, 2 << 10},
		// One of these in each topic is already four times the limit.
		"large messages": {1, 128 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			over(t, func(t *testing.T, transport testutil.Transport) {
				net := patientNetwork(t, transport, testutil.WithNodeOptions(gossip.WithMemoryLimit(limit)))
				quietOut, quietIn := linkedPair(t, net)
				var outs, ins []*member // Nobody reads their subscriptions until the end.
				for i := range topics {
					outs = append(outs, joinTopic(t, quietOut.Node, fmt.Sprint(i), gossip.WithPatience(0)))
					ins = append(ins, joinTopic(t, quietIn.Node, fmt.Sprint(i), via(quietOut.Node)))
				}
				awaitNeighbors(t, 1, outs...)
				quietOut.publish(t, 10, 100)
				heap, ctx := reachableHeap(), within(t, 5*time.Minute)

				var publishers errgroup.Group
				publishers.SetLimit(8)
				for _, out := range outs {
					publishers.Go(func() error {
						if err := out.send(ctx, load.count, load.size); err != nil {
							return err
						}
						if out, in := heldBy(quietOut.Node), heldBy(quietIn.Node); max(out, in) > limit {
							return fmt.Errorf("the publisher holds %d bytes and the reader %d", out, in)
						}
						return out.topic.Flush(ctx)
					})
				}
				must(t, publishers.Wait())
				if grown := reachableHeap() - heap; grown > 2*limit*5/4 {
					t.Errorf("two nodes with a limit of %d bytes each have grown by %d", limit, grown)
				}

				quietOut.publish(t, 10, 100)
				quietIn.expectAll(t, quietOut)
				for i, in := range ins {
					must(t, in.hear(ctx, quietOut.ID(), outs[i].sent))
				}
			}, testutil.TCP)
		})
	}
}

func TestMemoryLimitHoldsForTheRealHeapWhateverTheTraffic(t *testing.T) {
	const limit = 16 << 20
	const most = limit * 13 / 16 // Each load fits by itself, and no two do.
	ordinary := func(size int) func(*testing.T, *member) {
		return func(t *testing.T, m *member) { m.publish(t, most/size, size) }
	}
	direct := func(t *testing.T, m *member) { m.publish(t, most/(32<<10), 32<<10, gossip.ToNeighbors()) }
	for name, c := range map[string]struct {
		validated bool
		loads     []func(*testing.T, *member)
	}{
		"ordinary, then direct": {false, []func(*testing.T, *member){ordinary(32 << 10), direct}},
		"direct, then ordinary": {false, []func(*testing.T, *member){direct, ordinary(32 << 10)}},
		"small, then largest":   {false, []func(*testing.T, *member){ordinary(64), ordinary(1 << 20)}},
		"validated":             {true, []func(*testing.T, *member){ordinary(1 << 10), direct}},
	} {
		t.Run(name, func(t *testing.T) {
			over(t, func(t *testing.T, transport testutil.Transport) {
				net := patientNetwork(t, transport)
				var opts []gossip.TopicOption
				if c.validated {
					opts = append(opts, gossip.WithValidator(refuseNothing))
				}
				// Nobody reads its subscription.
				reader := join(t, net.AddHost().Mount(gossip.WithMemoryLimit(limit)), opts...)
				heap := reachableHeap()
				for _, load := range c.loads {
					publisher := join(t, net.AddNode(), via(reader.Node), gossip.WithPatience(0))
					publisher.sub.Close()
					awaitNeighbors(t, 1, publisher)
					load(t, publisher)
					must(t, exitBy(soon(t), publisher, true))

					grown, held := reachableHeap()-heap, heldBy(reader.Node)
					t.Logf("the heap has grown by %d KiB, and the stats say %d", grown>>10, held>>10)
					if slack := int64(limit / 8); held > limit || held < limit/2 || grown > held+slack {
						t.Errorf("the limit is %d KiB", limit>>10)
					}
				}
			}, testutil.TCP)
		})
	}
}

// Bookkeeping is nearly all that these cost.
func TestMemoryLimitHoldsForTheRealHeapWithBatchesOfOneTinyMessage(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		const limit = 3 << 20
		net := patientNetwork(t, transport)
		reader := join(t, net.AddHost().Mount(gossip.WithMemoryLimit(limit)))
		r := rogueNeighbor(t, newScriptedPeer(t, net), reader.Node)
		heap, most := reachableHeap(), int64(0)
		for seq := uint64(1); seq <= 8000; {
			for range 1000 {
				must(t, r.write(topicName, wire.Data{Batch: r.Batch(topicName, seq, []byte{1})}))
				seq++
			}
			r.say()
			r.forget()
			most = max(most, reachableHeap()-heap)
		}
		if t.Logf("the heap has grown by up to %d KiB", most>>10); most > limit {
			t.Errorf("the limit is %d KiB", limit>>10)
		}
	}, testutil.TCP)
}

func TestMemoryLimitHoldsAgainstBatchesThatWaitInManyTopics(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		const limit = 16 << 20
		net := patientNetwork(t, transport, testutil.WithNodeOptions(gossip.WithMemoryLimit(limit)))
		victim, friend := linkedPair(t, net, gossip.WithValidator(refuseNothing))
		r := rogueNeighbor(t, newScriptedPeer(t, net), victim.Node)
		for i := range 40 {
			name := fmt.Sprint(i)
			joinTopic(t, victim.Node, name)
			// It waits for a first message that never comes.
			must(t, r.write(name, wire.Request{Link: 1}, wire.Data{Batch: r.Batch(name, 2, make([]byte, 1<<20)), Start: wire.Start{Seq: 1}}))
		}
		r.say()
		if held := heldBy(victim.Node); held < limit/4 || held > limit {
			t.Errorf("the victim holds %d bytes", held)
		}
		for range 5 {
			stillTalk(t, victim, friend)
		}
	}, testutil.TCP)
}

func TestPeersThatReadNoAnswersShareOneBoundAndCostNoTopicItsHistory(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		const limit, unreadControl = 2 << 20, 131072 * 96
		net := patientNetwork(t, transport, testutil.WithNodeOptions(gossip.WithMemoryLimit(limit)))
		victim := join(t, net.AddNode())
		reader := joinTopic(t, victim.Node, "quiet")
		writer := joinTopic(t, net.AddNode(), "quiet", via(victim.Node))
		writer.publish(t, 50, 4096)
		must(t, writer.topic.Flush(soon(t)))

		// Each sends fewer than the one before, so it is an earlier one that is reset.
		pester(t, newScriptedPeer(t, net), victim, 110, func(i int) (string, wire.Message) {
			return topicName, wire.Accept{Link: wire.LinkID(i)}
		})
		pester(t, newScriptedPeer(t, net), victim, 90, func(i int) (string, wire.Message) {
			return "quiet", wire.Accept{Link: wire.LinkID(i)}
		})
		pester(t, newScriptedPeer(t, net), victim, 15, joinUnknownTopic)

		if stats := victim.Stats(); stats.QueuedBytes <= limit || stats.QueuedBytes > unreadControl || stats.StreamsEnded.Stalled != 1 {
			t.Errorf("the node has %+v", stats)
		}
		reader.expectAll(t, writer)
		awaitNeighbors(t, 1, join(t, net.AddNode(), via(victim.Node)))
	}, testutil.TCP)
}

func TestBurstOfJoinsUnderASmallMemoryLimitLosesNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, testutil.WithNodeOptions(gossip.WithMemoryLimit(1<<20)))
		a, b := net.AddNode(), net.AddNode()
		var readers, writers []*member
		for i := range 1000 {
			readers = append(readers, joinTopic(t, a, fmt.Sprint(i)))
			writers = append(writers, joinTopic(t, b, fmt.Sprint(i), via(a)))
			writers[i].publish(t, 1, 8)
		}
		took := stopwatch(t, transport)
		must(t, b.Shutdown(soon(t)))
		took("Shutdown", 2*time.Second)
		for i, reader := range readers {
			reader.expectAll(t, writers[i])
		}
	})
}

func TestTopicGetsItsHistoryBackWhenMemoryIsNoLongerShort(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, testutil.WithNodeOptions(gossip.WithMemoryLimit(4<<20)))
		a, b := linkedPair(t, net, gossip.WithPatience(0))
		var hoarders []*member
		for i := range 20 {
			hoarders = append(hoarders, joinTopic(t, b.Node, fmt.Sprint(i), gossip.WithPatience(0)))
			hoarders[i].publish(t, 40, 10<<10) // They have no neighbour, and so cannot be confirmed.
			time.Sleep(15 * time.Second)
			if held := heldBy(b.Node); held > 4<<20 {
				t.Fatalf("%d topics without a neighbour hold %d bytes", i+1, held)
			}
		}
		for _, m := range hoarders {
			if err := m.topic.Leave(soon(t)); undelivered(err) != 40 {
				t.Errorf("Leave returned %v, want every message reported", err)
			}
		}
		a.publish(t, 200, 10<<10)
		must(t, a.topic.Flush(soon(t)))
		b.expectAll(t, a)
	})
}

func TestBusyTopicCannotStarveAQuietOneOfTheLink(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		quietOut, quietIn := linkedPair(t, net)
		busyOut, busyIn := joinTopic(t, quietOut.Node, "busy", gossip.WithPatience(0)), joinTopic(t, quietIn.Node, "busy")
		awaitNeighbors(t, 1, busyOut, busyIn)
		net.Link(quietOut.ID(), quietIn.ID()).Slow(1 << 20)

		busyOut.publish(t, 400, 32<<10) // This is 12 s of the link.
		for _, size := range []int{100, 100 << 10} {
			time.Sleep(time.Second)
			before := time.Now()
			quietOut.publish(t, 1, size)
			if quietIn.expectAll(t, quietOut); time.Since(before) > 3*time.Second {
				t.Errorf("a message of %d bytes took %v", size, time.Since(before))
			}
		}
		if got := busyIn.Stats().PerTopic["busy"].Delivered; got == 0 || got == 400 {
			t.Errorf("the busy topic was not competing: %d delivered", got)
		}
	})
}
