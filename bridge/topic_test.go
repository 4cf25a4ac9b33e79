package bridge_test

import (
	"context"
	"encoding/binary"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
)

func TestPlainAndBridgedTopicsOfOneNameDoNotMix(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b := w.member(), w.member()
		plainA, plainB := must(a.Join(news))(t), must(b.Join(news))(t)
		check(t, plainA.WaitNeighbors(t.Context(), 1))
		plain, bridged := reader{t, must(plainB.Subscribe())(t)}, b.reader()

		a.say("bridged")
		check(t, plainA.Publish(t.Context(), []byte("plain")))
		plain.expect(a.ID(), "plain")
		bridged.expect(a.ID(), "bridged")
		plain.expectNothing()
		bridged.expectNothing()
	})
}

func TestStatusIsThatOfTheBridgedForm(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b := w.member(), w.member()
		r := b.reader()
		a.say("hello")
		r.expect(a.ID(), "hello")
		s := b.topic.Status()
		if s.Topic != "/pubsub/"+news || s.Alone != nil || len(s.Publishers) != 1 || s.Publishers[0].ID != a.ID() || s.Publishers[0].Delivered != 1 {
			t.Errorf("the status is %+v", s)
		}
	})
}

func TestBadEnvelopesFromTheSwarmBecomeGapsAndAreNotCarried(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		g := w.gateway(p)
		r := w.member().reader()
		rogue := w.member()
		raw := must(rogue.Join("/pubsub/" + news))(t)

		author := w.pubsubPeer()
		genuine := author.message(news, "genuine")
		for _, payload := range [][]byte{
			[]byte("\xff is not protobuf"),
			genuine.with(data, []byte("forged")).encode(),
			author.message("another topic", "misplaced").encode(),
		} {
			check(t, raw.Publish(t.Context(), payload))
			gap, ok := r.next().(*gossip.Gap)
			if !ok || gap.From != rogue.ID() || gap.Count != 1 || gap.Reason != gossip.GapRejected {
				t.Fatalf("%q became %+v, want a rejection of one message", payload, gap)
			}
		}
		check(t, raw.Publish(t.Context(), genuine.encode()))
		r.expect(author.ID(), "genuine")
		p.await(1)
		awaitDrops(t, g, bridge.Drops{Malformed: 2, Forged: 1})
	})
}

func TestSequenceNumbersRiseUnderConcurrentPublishing(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		w.gateway(p)
		m := w.member()
		const writers, each = 8, 50
		var wg sync.WaitGroup
		for range writers {
			wg.Go(func() {
				for range each {
					if err := m.topic.Publish(t.Context(), nil); err != nil {
						t.Error(err)
					}
				}
			})
		}
		wg.Wait()
		expectRising(t, p.await(writers*each))
	})
}

func expectRising(t *testing.T, arrivals []arrival) {
	t.Helper()
	var last uint64
	for _, a := range arrivals {
		n := binary.BigEndian.Uint64(a.fields[seqno])
		if n <= last {
			t.Fatalf("sequence number %d follows %d", n, last)
		}
		last = n
	}
}

func TestBurstOfOneAuthorOnTwoTopicsLeavesInSequence(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := newFloodPeer(t, w.AddHost(), news, "sport")
		keeper, m := w.member(), w.member()
		kept := must(bridge.Join(keeper.Host, keeper.Node.Node, "sport"))(t)
		sport := must(bridge.Join(m.Host, m.Node.Node, "sport"))(t)
		g := must(bridge.NewGateway([]*bridge.Topic{keeper.topic, kept}, bridge.WithPeers(p.Info()), bridge.WithPace(time.Second)))(t)
		defer g.Close()
		check(t, sport.WaitNeighbors(t.Context(), 1))
		awaitPeers(t, g, 1)

		m.say("what follows waits for its turn")
		p.await(1)
		for _, text := range numbered(10) {
			m.say(text)
			check(t, sport.Publish(t.Context(), []byte(text)))
		}
		expectRising(t, p.await(21))
	})
}

func TestAppendingToAPayloadHarmsNoOtherReader(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		m := w.member()
		first, second := m.reader(), m.reader()
		m.say("line")
		_ = append(first.expect(m.ID(), "line").Data, '\n')
		second.expect(m.ID(), "line")
	})
}

func TestLargestMessageFillsPubsubsLimitExactly(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		w.gateway(p)
		m := w.member()
		payload := make([]byte, 1<<20-100)
		for errors.Is(m.topic.Publish(t.Context(), payload), gossip.ErrTooLarge) {
			payload = payload[1:]
		}
		got := p.await(1)[0]
		if size := len(fields{2: got.encode()}.encode()); size != 1<<20 || len(got.fields[data]) != len(payload) {
			t.Fatalf("%d bytes arrived as %d, in an RPC of %d", len(payload), len(got.fields[data]), size)
		}
	})
}

func TestEventsEndsQuietlyAfterLeaveAndLoudlyWithItsContext(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		w.member()
		m := w.member()
		sub := must(m.topic.Subscribe())(t)
		collect := func(ctx context.Context) (messages int, last error) {
			for event, err := range sub.Events(ctx) {
				if _, ok := event.(*gossip.Message); ok {
					messages++
				}
				last = err
			}
			return messages, last
		}

		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		if _, err := collect(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want the context's error", err)
		}
		m.say("one", "two")
		check(t, m.topic.Leave(t.Context()))
		if n, err := collect(t.Context()); n != 2 || err != nil {
			t.Fatalf("got %d messages and %v, want 2 and no error", n, err)
		}
	})
}

func TestJoinNamesWhatIsWrong(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		n := w.AddNode()
		for name, want := range map[string]string{"": "empty", "\xff": "UTF-8", strings.Repeat("x", 248): "248 bytes, the limit is 247"} {
			_, err := bridge.Join(n.Host, n.Node, name)
			expectError(t, err, want)
		}
		check(t, must(bridge.Join(n.Host, n.Node, strings.Repeat("x", 247)))(t).Leave(t.Context()))
		_, err := bridge.Join(nil, n.Node, news)
		expectError(t, err, "nil")
	})
}

func expectError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error that mentions %q", err, want)
	}
}
