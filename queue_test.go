package gossip

import (
	"errors"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func dataOfSize(t rapid.TB, size int) wire.Data {
	var builder batch.Builder
	builder.Add(make([]byte, size))
	b, err := builder.Build(batch.Header{First: 1})
	if err != nil {
		t.Fatal(err)
	}
	return wire.Data{Batch: b}
}

func carriesData(out outgoing) bool {
	_, ok := out.message.(wire.Data)
	return ok
}

func TestQueueLetsOnlyHintsOvertakeDataAndCountsItsBytes(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	rapid.Check(t, func(t *rapid.T) {
		var q sendQueue
		var model []outgoing // in the order of pushing
		topics := rapid.SampledFrom([]string{"a", "b"})
		push := func(t *rapid.T, m wire.Message, cost int) {
			out := outgoing{topic: topics.Draw(t, "topic"), message: m, cost: cost}
			q.push(out.topic, m)
			out.order = q.pushed
			model = append(model, out)
		}
		t.Repeat(map[string]func(*rapid.T){
			"data": func(t *rapid.T) {
				d := dataOfSize(t, rapid.IntRange(0, 100).Draw(t, "size"))
				push(t, d, d.Batch.Cost())
			},
			"hint":       func(t *rapid.T) { push(t, wire.Have{}, controlCost) },
			"disconnect": func(t *rapid.T) { push(t, wire.Disconnect{}, controlCost) },
			"scrub": func(t *rapid.T) {
				topic := topics.Draw(t, "topic")
				q.scrubData(topic)
				model = slices.DeleteFunc(model, func(out outgoing) bool { return out.topic == topic && carriesData(out) })
			},
			"pop": func(t *rapid.T) {
				if len(model) == 0 {
					return
				}
				want := slices.IndexFunc(model, func(out outgoing) bool { return !carriesData(out) })
				if want < 0 || wire.FollowsData(model[want].message) {
					want = 0
				}
				if got := q.pop(); got.order != model[want].order {
					t.Fatalf("popped %+v, want %+v", got, model[want])
				}
				model = slices.Delete(model, want, want+1)
			},
			"": func(t *rapid.T) {
				bytes := 0
				for _, out := range model {
					bytes += out.cost
				}
				if q.len() != len(model) || q.bytes() != bytes {
					t.Fatalf("the queue counts %d messages of %d bytes, want %d of %d", q.len(), q.bytes(), len(model), bytes)
				}
			},
		})
	})
}

// heldPeer returns a peer with no stream, so that its queue stays as the topics fill it.
func heldPeer(t *testing.T, topics ...*topicState) *peerState {
	cfg, err := newNodeConfig(nil)
	if err != nil {
		t.Fatal(err)
	}
	p := (&Node{cfg: cfg, peers: map[peer.ID]*peerState{}}).addPeer("peer")
	for _, topic := range topics {
		p.hold(topic)
	}
	return p
}

func TestNothingEntersTheQueueOfAFailedPeer(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	topic := &topicState{name: "a"}
	p, data := heldPeer(t, topic), dataOfSize(t, 100)
	fill := func() {
		p.offer(topic, data)
		p.refuse("b", 1, wire.Left)
		if err := p.send("a", wire.Have{}); err != nil {
			t.Fatal(err)
		}
	}
	fill()
	p.failLocked(errors.New("broken"))
	if p.hold(topic) {
		t.Error("a topic revived the peer")
	}
	fill()
	n := p.node
	if left, bytes, scrubbed := p.queue.len(), n.memory.queued.Load(), n.counters.scrubbed.Load(); left != 0 || bytes != 0 || scrubbed != 3 {
		t.Errorf("%d messages and %d bytes are queued and %d scrubbed, want 0, 0 and 3", left, bytes, scrubbed)
	}
}

func TestTopicsThatWaitForRoomTakeTurns(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	busy, late, quiet := &topicState{name: "busy"}, &topicState{name: "late"}, &topicState{name: "quiet"}
	p, large := heldPeer(t, busy, late, quiet), dataOfSize(t, turnQuantum)
	for p.offer(busy, large) {
	}
	if p.offer(late, large) || !p.offer(quiet, dataOfSize(t, 100)) {
		t.Fatal("a full queue must take a small batch and no large one")
	}
	for _, want := range []*topicState{busy, late, busy, late} {
		p.take(nil)
		if got := p.nextInLine(); got != want {
			t.Fatalf("it is not the turn of %q", want.name)
		}
		if !p.offer(want, large) || p.offer(want, large) {
			t.Fatalf("a turn of %q must be one large batch", want.name)
		}
	}
}
