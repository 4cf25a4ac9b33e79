package sendq

import (
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func dataFrom(t rapid.TB, publisher peer.ID, size int, quiet bool) wire.Data {
	d := dataOfSize(t, size)
	d.Batch.Publisher, d.Quiet = publisher, quiet
	return d
}

func TestQuietPublisherPassesAFullQueueOfItsTopicButDoesNotStarveIt(t *testing.T) {
	q, _ := queueOf("a")
	for q.Offer("a", dataFrom(t, "loud", 32<<10, false)) {
	}
	quiet := dataFrom(t, "quiet", 1000, true)
	if q.Offer("a", dataFrom(t, "loud", 1000, true)) || !q.Offer("a", quiet) {
		t.Fatal("a full queue must take only what can overtake it")
	}
	if q.Take(nil)[0].Message != quiet {
		t.Fatal("the quiet batch is not the first")
	}
	for rounds := 0; len(q.messages.inBulk) > 0; rounds++ {
		for q.Offer("a", quiet) {
		}
		if q.Take(nil); rounds > 200 {
			t.Fatal("the loud publisher gets no turn")
		}
	}
}

func TestQuietDataPassesNeitherItsOwnPublishersNorControl(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q ordered
		var control uint64
		reached, waiting := map[peer.ID]uint64{}, map[uint64]bool{} // the orders that were popped last, and not yet
		t.Repeat(map[string]func(*rapid.T){
			"data": func(t *rapid.T) {
				publisher := rapid.SampledFrom([]peer.ID{"a", "b", "c"}).Draw(t, "publisher")
				q.push("topic", dataFrom(t, publisher, rapid.SampledFrom([]int{1, 60 << 10}).Draw(t, "size"), rapid.Bool().Draw(t, "quiet")))
				waiting[q.pushed] = true
			},
			"disconnect": func(*rapid.T) { q.push("topic", wire.Disconnect{}) },
			"pop": func(t *rapid.T) {
				if q.len() == 0 {
					t.Skip()
				}
				e := q.pop()
				if d, ok := e.Message.(wire.Data); ok {
					if e.order < max(reached[d.Batch.Publisher], control) || e.order > first(&q.control) {
						t.Fatalf("batch %d is out of order", e.order)
					}
					reached[d.Batch.Publisher] = e.order
					delete(waiting, e.order)
					return
				}
				control = e.order
				for order := range waiting {
					if order < control {
						t.Fatalf("the disconnect has passed batch %d", order)
					}
				}
			},
		})
	})
}
