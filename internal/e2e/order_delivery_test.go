package e2e

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestMessagePublishedRightAfterJoinArrives(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		nodes := newSwarm(t, tr, 2).Nodes
		a := join(t, nodes[0])
		before := time.Now()
		b := join(t, nodes[1], via(nodes[0]))
		must(t, b.topic.Publish(soon(t), []byte("first")))

		for _, m := range []*member{a, b} {
			got := next[*gossip.Message](t, m)
			if string(got.Data) != "first" || got.Topic != topicName || got.From != b.ID() || got.ReceivedFrom != b.ID() ||
				got.Seq != 1 || got.Epoch == 0 || got.Time.Before(before) || got.Time.After(time.Now()) {
				t.Fatalf("got %+v", got)
			}
		}
	})
}

func TestConnectedHostsFindEachOtherInAnyOrder(t *testing.T) {
	// c connects; a and b mount on each host; A and B join. The two hosts are alike, so a comes first.
	orders := []string{"caAbB", "cabAB", "cabBA", "acAbB", "acbAB", "acbBA", "aAcbB", "abcAB", "abcBA", "aAbcB", "abAcB", "abBcA", "aAbBc", "abABc", "abBAc"}
	for _, order := range orders {
		t.Run(order, func(t *testing.T) {
			over(t, func(t *testing.T, tr testutil.Transport) {
				net := newNetwork(t, tr)
				hosts := [2]*testutil.Host{net.AddHost(), net.AddHost()}
				var nodes [2]*testutil.Node
				var members [2]*member
				for _, step := range order {
					if tr == testutil.Simnet { // On loopback the steps race; here each has long settled.
						time.Sleep(10 * time.Minute)
					}
					switch step {
					case 'c':
						hosts[0].Dial(hosts[1])
					case 'a', 'b':
						nodes[step-'a'] = hosts[step-'a'].Mount()
					default:
						members[step-'A'] = join(t, nodes[step-'A'])
					}
				}
				members[0].publish(t, 1, 8)
				members[1].publish(t, 1, 8)
				members[0].expectAll(t, members[1])
				members[1].expectAll(t, members[0])
			}, testutil.TCP, testutil.QUIC, testutil.Simnet)
		})
	}
}

func TestThirtyNodesJoiningAtOnceAllGetEverythingOnceAndInOrder(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		members := joinAll(t, newSwarm(t, tr, 30).Nodes)
		var publishing errgroup.Group
		ctx := soon(t)
		for _, m := range members {
			publishing.Go(func() error { return m.send(ctx, 20, 300) })
		}
		must(t, publishing.Wait())
		for _, m := range members {
			m.expectAll(t, members...)
		}
	})
}

func TestEqualEmptyAndLargestPayloadsArriveAndOneByteMoreIsRefused(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, tr))
		largest := bytes.Repeat([]byte{0xa5}, gossip.DefaultMaxMessageSize)
		payloads := [][]byte{[]byte("same"), []byte("same"), nil, {}, largest}
		for _, payload := range payloads {
			must(t, a.topic.Publish(soon(t), payload))
		}
		if err := a.topic.Publish(soon(t), append(largest, 0)); !errors.Is(err, gossip.ErrTooLarge) {
			t.Fatalf("one byte over the limit: %v", err)
		}
		must(t, a.topic.Publish(soon(t), []byte("next")))
		for i, want := range append(payloads, []byte("next")) {
			if got := next[*gossip.Message](t, b); !bytes.Equal(got.Data, want) || got.Seq != uint64(i+1) {
				t.Fatalf("message %d has seq %d and %d bytes, want %d bytes", i+1, got.Seq, len(got.Data), len(want))
			}
		}
	})
}

func TestPublishCopiesItsPayload(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, tr))
		payload := []byte("kept")
		must(t, a.topic.Publish(soon(t), payload))
		copy(payload, "lost")
		if got := next[*gossip.Message](t, b); string(got.Data) != "kept" {
			t.Fatalf("got %q", got.Data)
		}
	})
}

func TestTopicsShareOneStreamAndKeepTheirMessagesApart(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		nodes := newSwarm(t, tr, 2).Nodes
		var pairs [][2]*member
		for i := range 20 {
			name := fmt.Sprint("topic ", i)
			pairs = append(pairs, [2]*member{joinTopic(t, nodes[0], name), joinTopic(t, nodes[1], name)})
		}
		nodes[0].Host.Dial(nodes[1].Host)
		for _, pair := range pairs {
			must(t, pair[0].topic.Publish(soon(t), []byte(pair[0].topic.String())))
		}
		for _, pair := range pairs {
			if got := next[*gossip.Message](t, pair[1]); string(got.Data) != got.Topic || got.Topic != pair[1].topic.String() {
				t.Fatalf("%s got %q on %q", pair[1].topic, got.Data, got.Topic)
			}
		}
		if stats := nodes[0].Stats(); stats.Topics != 20 || stats.Streams != 1 {
			t.Fatalf("%d topics on %d streams", stats.Topics, stats.Streams)
		}
	})
}

func TestJoinerStartsAtJoinUnlessItAsksForAReplay(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		a, b := linkedPair(t, net)
		a.publish(t, 2, 8)
		time.Sleep(time.Minute)
		a.publish(t, 2, 8)
		b.expectAll(t, a)
		time.Sleep(time.Millisecond)

		firstSeqs := map[*member]uint64{
			join(t, net.AddNode(), via(b.Node)):                                    5,
			join(t, net.AddNode(), via(b.Node), gossip.WithReplay(30*time.Second)): 3,
			join(t, net.AddNode(), via(b.Node), gossip.WithReplay(time.Hour)):      1,
			join(t, b.Node): 5,
			join(t, b.Node, gossip.WithReplay(30*time.Second)): 3,
		}
		a.publish(t, 1, 8)
		for m, first := range firstSeqs {
			for seq := first; seq <= 5; seq++ {
				if got := next[*gossip.Message](t, m); got.Seq != seq || len(m.tally.gaps) > 0 {
					t.Fatalf("a reader that should start at %d got seq %d for %d, and gaps %v", first, got.Seq, seq, m.tally.gaps)
				}
			}
		}
	})
}

func TestLonelyMessagesWaitForTheFirstNeighbourOrAreReported(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		a := join(t, net.AddNode(), gossip.WithHistory(time.Minute, 1<<20))
		a.publish(t, 3, 8)
		time.Sleep(40 * time.Second)
		a.publish(t, 2, 8)
		time.Sleep(40 * time.Second)

		b := join(t, net.AddNode(), via(a.Node))
		if err := a.topic.Flush(soon(t)); undelivered(err) != 3 || !errors.Is(err, gossip.ErrUndelivered) {
			t.Fatalf("Flush: %v, want the 3 that expired", err)
		}
		must(t, a.topic.Flush(soon(t)))
		if got := next[*gossip.Message](t, b); got.Seq != 4 {
			t.Fatalf("the first neighbour starts at seq %d, want 4", got.Seq)
		}
	})
}

func TestToNeighborsGoesOneHopAndNeedsANeighbour(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		hub := join(t, net.AddNode())
		if err := hub.topic.Publish(soon(t), nil, gossip.ToNeighbors()); !errors.Is(err, gossip.ErrUndelivered) {
			t.Fatalf("with no neighbour: %v", err)
		}
		a, b := join(t, net.AddNode(), via(hub.Node), only(hub.ID())), join(t, net.AddNode(), via(hub.Node), only(hub.ID()))
		awaitNeighbors(t, 1, a, b)

		receipt := make(chan error, 1)
		must(t, a.topic.Publish(soon(t), []byte("near"), gossip.ToNeighbors(), gossip.WithReceipt(func(err error) { receipt <- err })))
		must(t, <-receipt)
		must(t, a.topic.Publish(soon(t), []byte("far")))
		if got := next[*gossip.Message](t, hub); string(got.Data) != "near" || got.Seq != 0 {
			t.Fatalf("the neighbour got %+v", got)
		}
		if got := next[*gossip.Message](t, b); string(got.Data) != "far" || got.Seq != 1 || got.ReceivedFrom != hub.ID() {
			t.Fatalf("two hops away the first message is %+v", got)
		}
	})
}

func TestConcurrentPublishersOnOneHandleEachKeepTheirOrder(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, tr))
		const writers, each = 4, 250
		ctx := soon(t)
		var wg sync.WaitGroup
		for w := range byte(writers) {
			wg.Go(func() {
				for i := range byte(each) {
					if err := a.topic.Publish(ctx, []byte{w, i}); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		var reached [writers]byte
		for range writers * each {
			got := next[*gossip.Message](t, b).Data
			if got[1] != reached[got[0]] {
				t.Fatalf("writer %d: message %d where %d is due", got[0], got[1], reached[got[0]])
			}
			reached[got[0]]++
		}
	})
}
