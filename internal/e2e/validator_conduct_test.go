package e2e

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// An alias is a publisher that has a key and no host.
type alias struct {
	id     peer.ID
	signer *batch.Signer
	seq    uint64
}

func newAlias(t *testing.T) *alias {
	key, _, err := crypto.GenerateEd25519Key(nil)
	must(t, err)
	id, err := peer.IDFromPrivateKey(key)
	must(t, err)
	signer, err := batch.NewSigner(key)
	must(t, err)
	return &alias{id: id, signer: signer}
}

// next returns its next message, with any date.
func (a *alias) next(t *testing.T, date time.Time) wire.Message {
	var builder batch.Builder
	a.seq++
	builder.Add(numbered(int(a.seq), 8))
	b, err := builder.Build(batch.Header{Source: batch.Source{Publisher: a.id, Epoch: 1}, First: a.seq, Time: date.UnixNano()})
	must(t, err)
	must(t, a.signer.Sign(topicName, &b.Header))
	return wire.Data{Batch: b}
}

func TestInvalidMessagesShunTheirPublisherAndOnlyARelayThatVouches(t *testing.T) {
	lax := gossip.WithValidator(func(context.Context, *gossip.Message) error { return nil })
	for name, c := range map[string]struct {
		opts    []gossip.TopicOption
		vouches bool
	}{
		"plain":      {},
		"rate limit": {opts: []gossip.TopicOption{gossip.WithRateLimit(100, 1<<20), gossip.WithMessageID(func(*gossip.Message) string { return "" })}},
		"early":      {opts: []gossip.TopicOption{lax, gossip.WithEarlyRelay()}},
		"validator":  {opts: []gossip.TopicOption{lax}, vouches: true},
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := newNetwork(t, transport)
				var calls atomic.Int32
				relay := join(t, net.AddNode(), c.opts...)
				liar := linkTo(t, net, relay)
				reader := join(t, net.AddNode(), via(relay.Node), only(relay.ID()), gossip.WithValidator(func(context.Context, *gossip.Message) error {
					calls.Add(1)
					return gossip.ErrInvalid
				}))
				awaitNeighbors(t, 2, relay)
				for _, size := range []int{8, 1000, 200_000, 8, 8, 8, 8, 200_000} {
					liar.publish(t, 1, size)
					time.Sleep(time.Second)
				}
				time.Sleep(time.Minute)
				if s := standingOf(reader, liar.ID()); s.Score != -1 || calls.Load() != 5 || reader.stats().Invalid != 5 {
					t.Errorf("after %d calls, the liar has %+v", calls.Load(), s)
				}
				if s, linked := standingOf(reader, relay.ID()), reader.stats().Neighbors == 1; s.Invalid > 0 != c.vouches || linked == c.vouches {
					t.Errorf("the relay has %+v; linked: %v", s, linked)
				}
				if !c.vouches {
					expectRejected(t, reader, liar.ID(), 0, 8)
					must(t, expectEqual("shunned", reader.stats().Shunned, 1))
					time.Sleep(15 * time.Minute)
					must(t, expectEqual("shunned, later", reader.stats().Shunned, 0))
				}
			})
		})
	}
}

func TestOpinionShunsAPeerByAnyRouteUntilItIsWithdrawn(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		all := joinAll(t, newSwarm(t, transport, 3).Nodes)
		awaitNeighbors(t, 2, all...)
		reader, author := all[0], all[1]
		for _, bad := range []float64{math.NaN(), math.Inf(1), -1.01, 2} {
			expectErrorText(t, reader.topic.SetOpinion(author.ID(), bad), "not from -1 to 1")
		}
		expectErrorText(t, reader.topic.SetOpinion(peer.ID(author.ID().String()), 1), "malformed")
		expectErrorText(t, reader.topic.SetOpinion(reader.ID(), 1), "this node")

		must(t, reader.topic.SetOpinion(author.ID(), -0.9))
		must(t, expectEqual("doubted", reader.stats().Doubted, 1))
		must(t, reader.topic.SetOpinion(author.ID(), -1))
		time.Sleep(time.Minute)
		if s := reader.stats(); s.Shunned != 1 || s.Neighbors != 1 || standingOf(reader, author.ID()).Opinion != -1 {
			t.Errorf("%+v", s)
		}
		author.publish(t, 1, 8)
		author.publish(t, 1, 200_000)
		expectRejected(t, reader, author.ID(), 0, 2)
		must(t, reader.topic.SetOpinion(author.ID(), 0))
		author.publish(t, 3, 8)
		expectRejected(t, reader, author.ID(), 3, 2)

		must(t, reader.topic.Leave(soon(t)))
		reader.topic.Revalidate()
		if err := reader.topic.SetOpinion(author.ID(), 1); !errors.Is(err, gossip.ErrClosed) || reader.topic.Standings() != nil {
			t.Errorf("after Leave: %v", err)
		}
	})
}

func TestPublishWaitsForTheRateLimitAndIsNeverRejectedEvenAcrossRejoins(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		limit := gossip.WithRateLimit(100, 100_000)
		reader, author := linkedPair(t, newNetwork(t, transport), limit)
		go func() { _ = author.read(t.Context(), func(gossip.Event) bool { return false }) }()
		for _, c := range []struct {
			count, size int
			want        time.Duration
		}{{200, 8, 0}, {500, 8, 5 * time.Second}, {50, 10_000, 3 * time.Second}} {
			start := time.Now()
			if author.publish(t, c.count, c.size); (time.Since(start) - c.want).Abs() > 200*time.Millisecond {
				t.Errorf("%d messages of %d bytes took %v, want %v", c.count, c.size, time.Since(start), c.want)
			}
		}
		author.publish(t, 1, 500_000)
		if err := author.topic.Publish(within(t, time.Second), nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Publish returned %v", err)
		}
		for range 6 {
			must(t, author.topic.Leave(soon(t)))
			author = succeed(t, author, author.Node, limit, via(reader.Node))
			author.publish(t, 200, 8)
		}
		reader.expectAll(t, author)
	})
}

func TestExcessIsNeitherDeliveredNorRelayedEvenInPieces(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		for _, c := range []struct{ count, size, passed int }{{300, 100, 50}, {10, 200_000, 3}} {
			net := newNetwork(t, transport)
			relay := join(t, net.AddNode(), gossip.WithRateLimit(10, 100_000), gossip.WithEarlyRelay())
			flooder := join(t, net.AddNode(), via(relay.Node), only(relay.ID()), gossip.WithPatience(0))
			leaf := join(t, net.AddNode(), via(relay.Node), only(relay.ID()))
			awaitNeighbors(t, 2, relay)
			flooder.publish(t, c.count, c.size)
			expectRejected(t, relay, flooder.ID(), c.passed, c.count-c.passed)
			expectRejected(t, leaf, flooder.ID(), c.passed, c.count-c.passed)
			must(t, expectEqual("payloads relayed", int(leaf.stats().Copies), c.passed))
			must(t, expectEqual("excess", int(relay.stats().Excess), c.count-c.passed))
		}
	})
}

func TestCatchingUpAndReplayAreNoFlood(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, limit := newNetwork(t, transport), gossip.WithRateLimit(5, 1<<20)
		author, relay := linkedPair(t, net, limit, gossip.WithPatience(0))
		reader := join(t, net.AddNode(), limit, via(relay.Node), only(relay.ID()))
		awaitNeighbors(t, 1, reader)
		author.publish(t, 20, 8)
		net.Link(reader.ID(), relay.ID()).Cut()
		author.publish(t, 150, 8)
		net.Heal()
		late := join(t, net.AddNode(), limit, via(relay.Node), gossip.WithReplay(time.Minute))
		author.publish(t, 290, 8)
		took := stopwatch(t, transport)
		reader.expectAll(t, author)
		late.expectAll(t, author)
		took("the last message", time.Second)
	})
}

func TestFalseDatesBuyNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		reader := join(t, net.AddNode(), gossip.WithRateLimit(10, 1<<20))
		relay, start := rogueNeighbor(t, newScriptedPeer(t, net), reader.Node), time.Now()
		behind, ahead := newAlias(t), newAlias(t)
		var messages []wire.Message
		for i := range 300 {
			date := start.Add(time.Duration(i) * time.Second)
			messages = append(messages, behind.next(t, date.Add(-time.Hour)), ahead.next(t, date))
		}
		relay.say(messages...)
		reader.drain(t, 10*time.Second)
		if old, early := reader.tally.messages[behind.id], reader.tally.messages[ahead.id]; old > 160 || early > 70 {
			t.Errorf("in 10 s, %d backdated messages have passed, and %d from the future", old, early)
		}
	})
}

func TestFloodOfKeysOrMessagesDoesNotKeepAQuietPublisherFromTheValidator(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		const judging = 200 * time.Millisecond
		net := newNetwork(t, transport)
		reader := join(t, net.AddNode(), gossip.WithValidator(func(ctx context.Context, _ *gossip.Message) error {
			<-within(t, judging).Done()
			return nil
		}))
		relay, quiet, loud := rogueNeighbor(t, newScriptedPeer(t, net), reader.Node), newAlias(t), newAlias(t)
		slowest := func() time.Duration {
			var took []time.Duration
			for range 8 {
				start := time.Now()
				relay.say(quiet.next(t, start))
				must(t, reader.hear(soon(t), quiet.id, int(quiet.seq)))
				took = append(took, time.Since(start))
			}
			return slices.Max(took)
		}
		calm := slowest()
		var flood []wire.Message
		for range 1000 {
			flood = append(flood, newAlias(t).next(t, time.Now()), loud.next(t, time.Now()))
		}
		relay.say(flood...)
		if flooded := slowest(); flooded > calm+judging/10 || reader.tally.missed[quiet.id] > 0 || reader.stats().Delivered > 1000 {
			t.Errorf("a quiet message took up to %v, and %v before the flood: %+v", flooded, calm, reader.stats())
		}
	})
}
