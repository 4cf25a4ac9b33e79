package topic

import (
	"slices"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// eventCost is what holding an event other than a batch is taken to cost.
const eventCost = 256

// A Reader is the application's side of a Subscription. It is called within a step.
type Reader interface {
	// Wake says that there is something to Take, or that the subscription has ended.
	Wake()
	// Gone reports whether the application has dropped the subscription.
	Gone() bool
}

// subscriptionState says whether publishers wait for a subscription. A dash changes nothing.
//
//	state     | Subscribe | overflows | is read to its end | its handle ends, or Close
//	unclaimed | keepingUp | -         | -                  | finished
//	keepingUp | -         | lagging   | -                  | finished
//	lagging   | -         | -         | keepingUp          | finished
type subscriptionState uint8

const (
	unclaimed subscriptionState = iota // Join has started it, and its items age as the history's do
	keepingUp                          // publishers wait for it, as far as their patience goes
	lagging
	finished // nothing more comes, and what it holds is no longer the topic's
)

// A Subscription is what waits to be read. It borrows the history's batches and
// copies none. Whatever it drops is counted in its summary, which is read first.
type Subscription struct {
	readers *readers
	handle  *Handle
	reader  Reader // nil while unclaimed
	state   subscriptionState

	items   deque.Deque[item]
	bytes   int // the cost of the items
	events  int // how many of them are no batch
	summary summary
}

type item struct {
	Event
	entry *history.Entry // borrowed, for a batch
	at    instant
	paced *history.Entry // whose publisher waits for us to read this, or nil
}

func (it *item) cost() int {
	if it.Batch != nil {
		return it.Batch.Cost()
	}
	return eventCost
}

func (s *Subscription) notify(e Event) { s.push(item{Event: e}) }

func (s *Subscription) lend(en, paced *history.Entry) {
	s.readers.history.Borrow(en)
	s.push(item{Event: Event{Kind: Messages, Batch: en.Batch, Peer: en.Via}, entry: en, paced: paced})
}

func (s *Subscription) push(it item) {
	it.at = s.readers.now
	s.items.PushBack(it)
	if s.bytes += it.cost(); it.Batch == nil {
		s.events++
	}
	s.trim()
	s.wake()
}

func (s *Subscription) wake() {
	if s.reader != nil {
		s.reader.Wake()
	}
}

func (s *Subscription) pop() Event {
	it := s.items.PopFront()
	if s.bytes -= it.cost(); it.Batch == nil {
		s.events--
	}
	s.stopPacing(&it)
	s.giveBack(&it)
	return it.Event
}

func (s *Subscription) stopPacing(it *item) {
	if it.paced != nil {
		it.paced, s.readers.read = nil, append(s.readers.read, it.paced)
	}
}

func (s *Subscription) giveBack(it *item) {
	if it.entry != nil {
		s.readers.history.Return(it.entry)
		it.entry = nil
	}
}

func (s *Subscription) eachItem(change func(*item)) {
	for i := range s.items.Len() {
		it := s.items.At(i)
		change(&it)
		s.items.Set(i, it)
	}
}

// trim keeps the newest item whatever it costs.
func (s *Subscription) trim() {
	for s.bytes > s.readers.capacity && s.items.Len() > 1 {
		s.dropOldest()
	}
}

// dropOldest moves an item into the summary, and lets the publishers go on without this reader.
func (s *Subscription) dropOldest() {
	if s.state == keepingUp {
		s.state = lagging
		s.eachItem(s.stopPacing)
	}
	e := s.pop()
	if e.Kind == Messages {
		if e = (Event{Kind: GapLagged, Source: gapSource(e.Batch), Count: uint64(e.Batch.Count)}); s.state != unclaimed {
			s.readers.stats.Lagged += e.Count
		}
	}
	s.summary.add(e)
}

func (s *Subscription) expiresAt() instant {
	if s.state != unclaimed || s.items.Len() == 0 {
		return never
	}
	return s.items.Front().at + s.readers.age
}

// Ready reports whether Take has an event. It needs no step.
func (s *Subscription) Ready() bool { return s.items.Len() > 0 || !s.summary.empty() }

// Finished reports whether no more events will come. It needs no step.
func (s *Subscription) Finished() bool { return s.state == finished }

// Take returns the next event, which must be Ready.
func (s *Subscription) Take() Event {
	if !s.summary.empty() {
		return s.summary.take()
	}
	if s.state == lagging && s.items.Len() == 1 {
		s.state = keepingUp
	}
	return s.pop()
}

// finish stops new events. Those that are there can still be read.
func (s *Subscription) finish() {
	s.state = finished
	s.eachItem(s.stopPacing)
	s.eachItem(s.giveBack)
	s.readers.subs = slices.DeleteFunc(s.readers.subs, func(other *Subscription) bool { return other == s })
	s.wake()
}

// Close ends the subscription and drops what it holds.
func (s *Subscription) Close() {
	s.finish()
	s.items, s.bytes, s.events, s.summary = deque.Deque[item]{}, 0, 0, summary{}
}

// A summary stands for the events that have fallen off the front of a subscription.
// It is bounded: one gap for each source and kind, and the net change for each neighbour.
type summary struct {
	gaps      deque.Deque[gapKey]
	counts    map[gapKey]uint64 // has exactly the keys in gaps
	neighbors []Event
}

type gapKey struct {
	source batch.Source
	kind   Kind
}

func (s *summary) empty() bool { return s.gaps.Len() == 0 && len(s.neighbors) == 0 }

func (s *summary) add(e Event) {
	if !e.Kind.IsGap() {
		// One peer's events alternate, so two of them cancel out.
		before := len(s.neighbors)
		if s.neighbors = slices.DeleteFunc(s.neighbors, func(other Event) bool { return other.Peer == e.Peer }); len(s.neighbors) == before {
			s.neighbors = append(s.neighbors, e)
		}
		return
	}
	key := gapKey{e.Source, e.Kind}
	if _, known := s.counts[key]; !known && len(s.counts) >= plumtree.MaxSources {
		key.source = batch.Source{}
	}
	if _, known := s.counts[key]; !known {
		s.gaps.PushBack(key)
	}
	if s.counts == nil {
		s.counts = make(map[gapKey]uint64)
	}
	s.counts[key] += e.Count
}

func (s *summary) take() (e Event) {
	if s.gaps.Len() == 0 {
		e, s.neighbors = s.neighbors[0], s.neighbors[1:]
		return e
	}
	key := s.gaps.PopFront()
	e = Event{Kind: key.kind, Source: key.source, Count: s.counts[key]}
	if delete(s.counts, key); s.gaps.Len() == 0 {
		s.counts = nil // A map keeps its room.
	}
	return e
}
