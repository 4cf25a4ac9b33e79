package e2e

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

var errSpam = errors.New("spam")

func refuseSpam(_ context.Context, m *gossip.Message) error {
	if bytes.Contains(m.Data, []byte("spam")) {
		return errSpam
	}
	return nil
}

func TestRejectedMessageIsNeitherDeliveredNorRelayedAndItsBatchPasses(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		judge := join(t, net.AddNode(), gossip.WithValidator(refuseSpam))
		leaf := join(t, net.AddNode(), via(judge.Node), only(judge.ID()))
		awaitNeighbors(t, 1, leaf)
		author := rogueNeighbor(t, newScriptedPeer(t, net), judge.Node)

		author.say(wire.Data{Batch: author.Batch(topicName, 1, []byte("ham"), []byte("spam"), []byte("more spam"), []byte("eggs"))})
		for _, m := range []*member{judge, leaf} {
			first, gap, last := next[*gossip.Message](t, m), next[*gossip.Gap](t, m), next[*gossip.Message](t, m)
			want := gossip.Gap{From: author.id(), Epoch: author.Source.Epoch, Count: 2, Reason: gossip.GapRejected}
			if string(first.Data) != "ham" || *gap != want || string(last.Data) != "eggs" {
				t.Errorf("got %q, %+v, %q", first.Data, gap, last.Data)
			}
		}
		if copies := leaf.Stats().PerTopic[topicName].Copies; copies != 2 {
			t.Errorf("%d payloads were relayed, want the 2 good ones", copies)
		}
		confirm := awaitSent(author, func(c wire.Confirm) bool { return c.Watermark == 4 })
		if !slices.Equal(confirm.Refused, []wire.Span{{First: 2, Last: 3}}) {
			t.Errorf("the publisher is told that %v were refused", confirm.Refused)
		}
		if !slices.Contains(judge.topic.Neighbors(), author.id()) {
			t.Error("the publisher was penalised")
		}
	})
}

func TestRelayThatStripsPayloadsCannotKeepThemFromANodeWithAnotherNeighbor(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		swarm := newSwarm(t, transport, 4)
		source, censor, honest, sink := swarm.Nodes[0], swarm.Nodes[1], swarm.Nodes[2], swarm.Nodes[3]
		relays, ends := only(censor.ID(), honest.ID()), only(source.ID(), sink.ID())
		publisher, reader := join(t, source, relays), join(t, sink, relays)
		// The censor's copy is always the first to arrive.
		join(t, censor, ends, via(source), via(sink), gossip.WithValidator(func(context.Context, *gossip.Message) error { return errSpam }))
		join(t, honest, ends, via(source), via(sink), gossip.WithValidator(func(context.Context, *gossip.Message) error {
			time.Sleep(10 * time.Millisecond)
			return nil
		}))
		awaitNeighbors(t, 2, publisher, reader)

		for _, size := range []int{8, 1000, 8, 100_000} {
			for range 3 {
				publisher.publish(t, 5, size)
				time.Sleep(100 * time.Millisecond)
			}
			reader.expectAll(t, publisher)
			time.Sleep(2 * time.Second) // After a silence the tree is built anew.
		}
	})
}

// On a ring of seven, the reader's other neighbour hears the scout from the reader, and waits for it.
func TestRelayThatStripsPayloadsCannotKeepThemFromANodeWhoseOtherNeighborIsItsChild(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		nodes := newSwarm(t, transport, 7).Nodes
		var ring []*member
		for i, n := range nodes {
			before, after := nodes[(i+6)%7], nodes[(i+1)%7]
			opts := []gossip.TopicOption{only(before.ID(), after.ID()), via(before)}
			if i == 1 {
				opts = append(opts, gossip.WithValidator(func(context.Context, *gossip.Message) error { return errSpam }))
			}
			ring = append(ring, join(t, n, opts...))
		}
		awaitNeighbors(t, 2, ring...)

		for _, size := range []int{1000, 8, 100_000} {
			time.Sleep(2 * time.Second) // After a silence the tree is built anew.
			for range 3 {
				ring[0].publish(t, 5, size)
				time.Sleep(100 * time.Millisecond)
			}
			for _, reader := range ring[2:] {
				reader.expectAll(t, ring[0])
			}
		}
	})
}

func TestSlowValidatorStallsNoOtherTopicAndLosesNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		a, b := linkedPair(t, net)
		verdicts := make(chan struct{})
		// The small history leaves room for only a part of what waits.
		stuck := joinTopic(t, b.Node, "stuck", gossip.WithHistory(time.Hour, 2<<20), gossip.WithValidator(func(ctx context.Context, _ *gossip.Message) error {
			select {
			case <-verdicts:
			case <-ctx.Done():
			}
			return nil
		}))
		feeder := joinTopic(t, a.Node, "stuck", gossip.WithPatience(0))
		awaitNeighbors(t, 1, feeder, stuck)

		feeder.publish(t, 1500, 1000)
		time.Sleep(30 * time.Second)
		stillTalk(t, a, b)
		if got := b.Stats(); got.PerTopic["stuck"].Delivered != 0 || got.PerTopic["stuck"].HistoryBytes > 1<<20 || got.StreamsEnded != (gossip.StreamEnds{}) {
			t.Errorf("while the validator is stuck: %+v", got)
		}
		close(verdicts)
		stuck.expectAll(t, feeder)
	})
}

func TestValidatorSeesEachMessageOnceInOrderAndPublishersConcurrently(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		swarm := newSwarm(t, transport, 4)
		var mu sync.Mutex
		seen, inside, most := map[peer.ID]uint64{}, map[peer.ID]bool{}, 0
		judge := join(t, swarm.Nodes[0], gossip.WithValidator(func(_ context.Context, m *gossip.Message) error {
			mu.Lock()
			if seen[m.From]++; m.Seq != seen[m.From] || inside[m.From] || m.Topic != topicName {
				t.Errorf("call %d for a publisher is about %+v; overlaps: %v", seen[m.From], m, inside[m.From])
			}
			inside[m.From] = true
			most = max(most, len(inside))
			mu.Unlock()
			time.Sleep(5 * time.Millisecond)
			mu.Lock()
			defer mu.Unlock()
			delete(inside, m.From)
			return nil
		}))
		publishers := joinAll(t, swarm.Nodes[1:], via(judge.Node))
		awaitNeighbors(t, 3, publishers...)
		for range 10 {
			for _, p := range publishers {
				p.publish(t, 5, 8)
			}
			time.Sleep(20 * time.Millisecond)
		}
		judge.expectAll(t, publishers...)
		mu.Lock()
		defer mu.Unlock()
		if most != len(publishers) {
			t.Errorf("at most %d publishers were validated at once", most)
		}
	})
}

func TestValidatorCallsAreBoundedAndTheOtherPublishersGetTheirTurn(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		const publishers = 100
		net := newNetwork(t, transport)
		stuck, free := context.WithCancel(t.Context())
		defer free()
		var calls atomic.Int32
		judge := join(t, net.AddNode(), gossip.WithValidator(func(context.Context, *gossip.Message) error {
			calls.Add(1)
			<-stuck.Done()
			return nil
		}))
		author := rogueNeighbor(t, newScriptedPeer(t, net), judge.Node)
		var batches []wire.Message
		for range publishers {
			author.Source.Epoch++
			batches = append(batches, wire.Data{Batch: author.Batch(topicName, 1, nil)})
		}
		if author.say(batches...); calls.Load() != 64 {
			t.Errorf("%d calls at once, want 64", calls.Load())
		}
		free()
		expectRejected(t, judge, author.id(), publishers, 0)
	})
}

func TestPublishIsToldOfItsOwnValidatorAtOnceAndOfTheNeighborsByFlush(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		strict := join(t, net.AddNode(), gossip.WithValidator(refuseSpam))
		lax := join(t, net.AddNode(), via(strict.Node))
		awaitNeighbors(t, 1, strict, lax)

		if err := strict.topic.Publish(soon(t), []byte("spam")); !errors.Is(err, gossip.ErrRejected) || !errors.Is(err, errSpam) {
			t.Errorf("Publish returned %v", err)
		}
		strict.publish(t, 1, 8)
		if m := next[*gossip.Message](t, lax); m.Seq != 1 {
			t.Errorf("the rejected message took a seq: the next has %d", m.Seq)
		}

		must(t, lax.topic.Publish(soon(t), []byte("spam")))
		must(t, lax.topic.Publish(soon(t), []byte("spam"), gossip.ToNeighbors()))
		lax.publish(t, 1, 8)
		if err := lax.topic.Flush(soon(t)); undelivered(err) != 2 {
			t.Errorf("Flush returned %v, want 2 undelivered", err)
		}
		expectRejected(t, strict, lax.ID(), 1, 2)
	})
}

func TestValidatorsContextEndsWithTheTopic(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		entered, freed := make(chan struct{}), make(chan struct{})
		judge := join(t, net.AddNode(), gossip.WithValidator(func(ctx context.Context, _ *gossip.Message) error {
			close(entered) // A second call would panic.
			<-ctx.Done()
			close(freed)
			return ctx.Err()
		}))
		join(t, net.AddNode(), via(judge.Node)).publish(t, 10, 8)
		await := func(what string, done <-chan struct{}) {
			select {
			case <-done:
			case <-soon(t).Done():
				t.Fatalf("the validator was never %s", what)
			}
		}
		await("called", entered)
		must(t, judge.topic.Leave(within(t, time.Hour)))
		await("freed", freed)
	})
}

func TestNodeWithASmallerSizeLimitMissesOnlyTheLargeMessage(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		members := joinAll(t, []*testutil.Node{net.AddNode(), net.AddNode(), net.AddNode(testutil.WithNodeOptions(gossip.WithMaxMessageSize(1000)))})
		awaitNeighbors(t, 2, members...)
		publisher, large, small := members[0], members[1], members[2]
		for _, size := range []int{8, 1001, 1000, 1 << 20, 8} { // The first shares a batch, the second cannot.
			publisher.publish(t, 1, size)
		}
		must(t, publisher.topic.Flush(soon(t)))
		large.expectAll(t, publisher)
		expectRejected(t, small, publisher.ID(), 3, 2)
		stillTalk(t, large, small)
		for _, m := range members {
			if ends := m.Stats().StreamsEnded; ends != (gossip.StreamEnds{}) {
				t.Errorf("streams ended: %+v", ends)
			}
		}
	}, testutil.Simnet, testutil.TCP)
}

func TestSizeLimitHoldsAgainstASenderThatIgnoresIt(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		small := join(t, net.AddNode(testutil.WithNodeOptions(gossip.WithMaxMessageSize(1000))))
		author := rogueNeighbor(t, newScriptedPeer(t, net), small.Node)
		author.say(wire.Data{Batch: author.Batch(topicName, 1, nil, make([]byte, 1001), make([]byte, 1000))})
		expectRejected(t, small, author.id(), 2, 1)
	})
}
