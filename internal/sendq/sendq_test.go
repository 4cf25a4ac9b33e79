package sendq

import (
	"slices"
	"testing"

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

func carriesData(out entry) bool {
	_, ok := out.Message.(wire.Data)
	return ok
}

func TestQueueLetsOnlyHintsOvertakeDataAndCountsItsBytes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q ordered
		var model []entry // in the order of pushing
		topics := rapid.SampledFrom([]string{"a", "b"})
		push := func(t *rapid.T, m wire.Message, cost int) {
			out := entry{Addressed: wire.Addressed{Topic: topics.Draw(t, "topic"), Message: m}, cost: cost}
			q.push(out.Topic, m)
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
				q.dropData(topic)
				model = slices.DeleteFunc(model, func(out entry) bool { return out.Topic == topic && carriesData(out) })
			},
			"pop": func(t *rapid.T) {
				if len(model) == 0 {
					return
				}
				want := slices.IndexFunc(model, func(out entry) bool { return !carriesData(out) })
				if want < 0 || wire.FollowsData(model[want].Message) {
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

type name string

func (n name) Name() string { return string(n) }

func queueOf(topics ...name) (*Queue[name], *Pool) {
	pool := &Pool{MemoryLimit: 256 << 20, MaxMessageSize: 1 << 20}
	q := New[name](pool)
	for _, topic := range topics {
		q.Acquire(topic)
	}
	return q, pool
}

func TestNothingEntersASealedQueue(t *testing.T) {
	q, pool := queueOf("a")
	fill := func() {
		q.Offer("a", dataOfSize(t, 100))
		q.Refuse("b", 1, wire.Left)
		if err := q.Send("a", wire.Have{}); err != nil {
			t.Fatal(err)
		}
	}
	fill()
	if q.Seal(); q.Acquire("a") {
		t.Error("a topic revived the queue")
	}
	if fill(); q.Len() != 0 || pool.Bytes() != 0 || pool.Scrubbed() != 3 {
		t.Errorf("%d messages and %d bytes are queued and %d scrubbed, want 0, 0 and 3", q.Len(), pool.Bytes(), pool.Scrubbed())
	}
}

func TestTopicsThatWaitForRoomTakeTurns(t *testing.T) {
	q, _ := queueOf("busy", "late", "quiet")
	large := dataOfSize(t, turnQuantum)
	for q.Offer("busy", large) {
	}
	if q.Offer("late", large) || !q.Offer("quiet", dataOfSize(t, 100)) {
		t.Fatal("a full queue must take a small batch and no large one")
	}
	for _, want := range []name{"busy", "late", "busy", "late"} {
		q.Take(nil)
		if got, _ := q.NextInLine(); got != want {
			t.Fatalf("it is not the turn of %q", want)
		}
		if !q.Offer(want, large) || q.Offer(want, large) {
			t.Fatalf("a turn of %q must be one large batch", want)
		}
	}
}
