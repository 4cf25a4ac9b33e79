package e2e

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestFirstSubscriptionStartsAtJoinAndLaterOnesAtSubscribe(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		a := join(t, net.AddNode())
		topic, err := net.AddNode().Join(topicName, via(a.Node))
		must(t, err)
		a.publish(t, 1, 8)
		must(t, a.topic.Flush(soon(t)))

		first, err := topic.Subscribe()
		must(t, err)
		later, err := topic.Subscribe()
		must(t, err)
		a.publish(t, 1, 8)
		for sub, seq := range map[*gossip.Subscription]uint64{first: 1, later: 2} {
			reader := &member{Node: a.Node, sub: sub}
			if up := next[*gossip.NeighborUp](t, reader); up.Peer != a.ID() || len(reader.tally.messages) > 0 {
				t.Fatalf("got %+v after messages %v", up, reader.tally.messages)
			}
			if got := next[*gossip.Message](t, reader); got.Seq != seq {
				t.Fatalf("starts at seq %d, want %d", got.Seq, seq)
			}
		}
	})
}

func TestLateFirstSubscriptionIsToldWhatHasAgedOut(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		a := join(t, newNetwork(t, tr).AddNode(), gossip.WithHistory(time.Minute, 1<<20))
		late, err := a.Join(topicName)
		must(t, err)
		a.publish(t, 2, 8)
		time.Sleep(2 * time.Minute)
		a.publish(t, 1, 8)

		sub, err := late.Subscribe()
		must(t, err)
		reader := &member{Node: a.Node, sub: sub}
		if got := next[*gossip.Message](t, reader); got.Seq != 3 || reader.tally.gaps[gossip.GapLagged] != 2 {
			t.Fatalf("got seq %d after gaps %v, want 3 after 2 lagged", got.Seq, reader.tally.gaps)
		}
	})
}

func TestAppendingToAPayloadSparesTheRestOfItsBatch(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, tr))
		a.publish(t, 100, 8)
		for seq := 1; seq <= 100; seq++ {
			got := next[*gossip.Message](t, b).Data
			if !bytes.Equal(got, numbered(seq, 8)) {
				t.Fatalf("message %d is %x", seq, got)
			}
			_ = append(got, "overwritten"...)
		}
	})
}

func TestCancelledNextConsumesNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		a := join(t, newNetwork(t, tr).AddNode())
		if _, err := a.sub.Next(within(t, time.Second)); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("with nothing to read: %v", err)
		}
		a.publish(t, 2, 8)
		next[*gossip.Message](t, a)
		yields := 0
		for e, err := range a.sub.Events(within(t, 0)) {
			if yields++; e != nil || !errors.Is(err, context.DeadlineExceeded) {
				t.Fatalf("with an ended context: %v, %v", e, err)
			}
		}
		if yields != 1 {
			t.Fatalf("Events yielded the context's error %d times", yields)
		}
		a.expectAll(t, a)
	})
}

func TestEndedSubscriptionYieldsWhatItHoldsButAClosedOneDoesNot(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, tr))
		a.publish(t, 3, 8)
		must(t, a.topic.Flush(soon(t)))
		must(t, b.topic.Leave(soon(t)))
		for e, err := range b.sub.Events(soon(t)) {
			must(t, errors.Join(err, b.tally.add(e)))
		}
		if got := b.tally.messages[a.ID()]; got != 3 {
			t.Fatalf("after Leave the subscription yields %d messages, want 3", got)
		}
		a.sub.Close()
		for _, m := range []*member{a, b} {
			if e, err := m.sub.Next(soon(t)); !errors.Is(err, gossip.ErrClosed) {
				t.Fatalf("got %v, %v", e, err)
			}
		}
	})
}

func TestReadersThatShareASubscriptionGetEachMessageOnce(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, tr))
		ctx := soon(t)
		var seqs [4][]uint64
		var wg sync.WaitGroup
		for i := range seqs {
			wg.Go(func() {
				for e, err := range b.sub.Events(ctx) {
					if err != nil {
						t.Error(err)
					}
					if m, ok := e.(*gossip.Message); ok {
						seqs[i] = append(seqs[i], m.Seq)
					}
				}
			})
		}
		a.publish(t, 5000, 8)
		must(t, errors.Join(a.topic.Flush(ctx), b.topic.Leave(ctx)))
		wg.Wait()
		all := slices.Sorted(slices.Values(slices.Concat(seqs[:]...)))
		if distinct := len(slices.Compact(slices.Clone(all))); len(all) != 5000 || distinct != 5000 {
			t.Fatalf("%d messages read, %d of them distinct", len(all), distinct)
		}
	})
}

func TestUnreadMessagesOutlastTheHistorysAge(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, tr))
		a.publish(t, 10, 1024)
		time.Sleep(time.Hour)
		b.expectAll(t, a)
		if held := b.Stats().HistoryBytes; held != 0 {
			t.Fatalf("%d bytes are still held", held)
		}
	})
}

func TestDroppedSubscriptionStopsHoldingMessages(t *testing.T) {
	over(t, func(t *testing.T, tr testutil.Transport) {
		n := newNetwork(t, tr).AddNode()
		topic, err := n.Join(topicName, gossip.WithHistory(time.Millisecond, 1<<20))
		must(t, err)
		_, err = topic.Subscribe()
		must(t, err)
		must(t, topic.Publish(soon(t), make([]byte, 100_000)))
		testutil.Eventually(t, time.Minute, func() error {
			runtime.GC()
			must(t, topic.Publish(t.Context(), nil))
			if err := topic.Flush(soon(t)); !errors.Is(err, gossip.ErrUndelivered) {
				t.Fatalf("Flush: %v, want the lonely messages to expire", err)
			}
			if n.Stats().HistoryBytes > 0 {
				return errors.New("the messages are still held")
			}
			return nil
		})
	}, testutil.TCP)
}
