package gossip

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// eventCost is what holding an event other than a message is taken to cost.
const eventCost = 128

// A subscription is the topic's side of a Subscription: what waits to be read.
// It refers to the history's batches and copies none. The topic's lock guards it.
type subscription struct {
	topic   *topicState
	handle  *handle
	claimed bool // Subscribe has returned it
	ended   bool
	dropped atomic.Bool // the program can no longer reach it

	items      deque.Deque[item]
	bytes      int
	overflowed bool // publishers do not wait for it until it has caught up
	arrival    signal

	// What has fallen off the front of items, summed up. It is read first.
	gaps      deque.Deque[*Gap]
	gapIndex  map[Gap]*Gap // by the gap without its count
	neighbors []Event      // the net change for each peer
}

// An item is a batch or one other event.
type item struct {
	plumtree.Delivery
	event   Event
	at      time.Time
	counted bool // the publisher waits for us to read it
}

func (it item) cost() int {
	if it.Batch != nil {
		return it.Batch.Cost()
	}
	return eventCost
}

// gapSource keeps direct messages out of the count of their publisher's epoch.
func gapSource(b *batch.Batch) batch.Source {
	if b.Direct {
		return batch.Source{Publisher: b.Publisher}
	}
	return b.Source
}

func (t *topicState) newSubscription(h *handle) *subscription {
	s := &subscription{topic: t, handle: h}
	t.subs = append(t.subs, s)
	for _, id := range t.overlay.View.Neighbors() {
		s.notify(&NeighborUp{Peer: id})
	}
	return s
}

// deliver reports whether the subscription counts as a reader of d.
func (s *subscription) deliver(d plumtree.Delivery) (counted bool) {
	if s.dropped.Load() {
		s.discard()
		return false
	}
	counted = s.claimed && !s.overflowed && d.Entry != nil
	s.push(item{Delivery: d, counted: counted})
	return counted
}

func (s *subscription) replay(d plumtree.Delivery) { s.push(item{Delivery: d}) }

func (s *subscription) lose(source batch.Source, count uint64) {
	s.notify(&Gap{From: source.Publisher, Epoch: source.Epoch, Count: count, Reason: GapExpired})
}

func (s *subscription) notify(e Event) { s.push(item{event: e}) }

func (s *subscription) push(it item) {
	it.at = s.topic.now
	s.items.PushBack(it)
	s.bytes += it.cost()
	s.trim()
	s.arrival.notify()
}

// trim keeps the newest item whatever it costs.
func (s *subscription) trim() {
	for s.bytes > s.topic.capacity() && s.items.Len() > 1 {
		s.stopCounting()
		s.summarise(s.pop())
	}
}

// expiresAt is when the oldest item ages out, or zero. Only a subscription that
// nobody has claimed loses items to age.
func (s *subscription) expiresAt() time.Time {
	if s.claimed || s.items.Len() == 0 {
		return time.Time{}
	}
	return s.items.Front().at.Add(s.topic.cfg.historyAge)
}

func (s *subscription) expire(now time.Time) {
	for at := s.expiresAt(); !at.IsZero() && !now.Before(at); at = s.expiresAt() {
		s.summarise(s.pop())
	}
}

func (s *subscription) pop() item {
	it := s.items.PopFront()
	s.bytes -= it.cost()
	return it
}

// stopCounting lets the publishers go on without this reader.
func (s *subscription) stopCounting() {
	if s.overflowed {
		return
	}
	s.overflowed = true
	for i := range s.items.Len() {
		if it := s.items.At(i); it.counted {
			s.topic.taken = append(s.topic.taken, it.Entry)
			it.counted = false
			s.items.Set(i, it)
		}
	}
}

func (s *subscription) summarise(it item) {
	switch e := it.event.(type) {
	case nil:
		source := gapSource(it.Batch)
		s.addGap(Gap{From: source.Publisher, Epoch: source.Epoch, Reason: GapLagged}, uint64(it.Batch.Count))
		if s.claimed {
			s.topic.stats.Lagged += uint64(it.Batch.Count)
		}
	case *Gap:
		s.addGap(Gap{From: e.From, Epoch: e.Epoch, Reason: e.Reason}, e.Count)
	default:
		// One peer's events alternate, so two of them cancel out.
		before := len(s.neighbors)
		s.neighbors = slices.DeleteFunc(s.neighbors, func(other Event) bool { return neighborOf(other) == neighborOf(e) })
		if len(s.neighbors) == before {
			s.neighbors = append(s.neighbors, e)
		}
	}
}

func neighborOf(e Event) peer.ID {
	if up, ok := e.(*NeighborUp); ok {
		return up.Peer
	}
	return e.(*NeighborDown).Peer
}

func (s *subscription) addGap(key Gap, count uint64) {
	if s.gapIndex[key] == nil && len(s.gapIndex) >= plumtree.MaxSources {
		key = Gap{Reason: key.Reason}
	}
	gap := s.gapIndex[key]
	if gap == nil {
		if s.gapIndex == nil {
			s.gapIndex = make(map[Gap]*Gap)
		}
		gap = new(key)
		s.gapIndex[key] = gap
		s.gaps.PushBack(gap)
	}
	gap.Count += count
}

// take returns the next item. If there is none, it returns a channel to wait on, or nil at the end.
func (s *subscription) take() (item, <-chan struct{}) {
	s.topic.mu.Lock()
	defer s.topic.mu.Unlock()
	switch {
	case s.gaps.Len() > 0:
		gap := s.gaps.PopFront()
		if delete(s.gapIndex, Gap{From: gap.From, Epoch: gap.Epoch, Reason: gap.Reason}); s.gaps.Len() == 0 {
			s.gapIndex = nil
		}
		return item{event: gap}, nil
	case len(s.neighbors) > 0:
		e := s.neighbors[0]
		s.neighbors = slices.Delete(s.neighbors, 0, 1)
		return item{event: e}, nil
	case s.items.Len() > 0:
		it := s.pop()
		s.overflowed = s.overflowed && s.items.Len() > 0
		s.topic.account()
		return it, nil
	case s.ended:
		return item{}, nil
	}
	return item{}, s.arrival.next()
}

// read tells the publisher that a counted item has been taken.
func (s *subscription) read(entry *plumtree.Entry) {
	t := s.topic
	t.step(func(time.Time) { t.taken = append(t.taken, entry) })
}

// end stops new events. Those that are there can still be read.
func (s *subscription) end() {
	s.stopCounting()
	s.ended = true
	s.topic.subs = slices.DeleteFunc(s.topic.subs, func(other *subscription) bool { return other == s })
	s.arrival.notify()
}

// discard ends the subscription and drops what it holds.
func (s *subscription) discard() {
	s.end()
	s.items, s.gaps = deque.Deque[item]{}, deque.Deque[*Gap]{}
	s.bytes, s.gapIndex, s.neighbors = 0, nil, nil
}
