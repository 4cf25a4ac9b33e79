package topic

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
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
// copies none. Whatever it drops is counted in its summary. It drops only a publisher's
// oldest item, so that publisher's gaps belong before all of its others.
type Subscription struct {
	readers *readers
	handle  *Handle
	reader  Reader // nil while unclaimed
	state   subscriptionState
	whole   bool // it takes only batches as they were signed, and no direct ones

	items           history.Queue[item]
	spare           *place
	events          int // how many of the items are no batch
	summary         summary
	pushed, dropped uint64 // the highest order of an item, and of one that was dropped
}

type place = history.Place[item]

type item struct {
	Event
	entry *history.Entry // borrowed, for a batch
	order uint64
	paced *history.Entry // whose publisher waits for us to read this, or nil
}

func (it *item) cost() int {
	if it.Batch != nil {
		return it.Batch.Cost()
	}
	return eventCost
}

// publisher is empty for the events of neighbours.
func (e *Event) publisher() peer.ID {
	if e.Batch != nil {
		return e.Batch.Publisher
	}
	return e.Source.Publisher
}

func (s *Subscription) notify(e Event) { s.push(item{Event: e}) }

func (s *Subscription) lend(en, paced *history.Entry) {
	s.readers.history.Borrow(en)
	s.push(item{Event: messagesOf(en.Batch, en.Via, en.Born), entry: en, paced: paced})
}

func (s *Subscription) push(it item) {
	p := s.spare
	if s.spare = nil; p == nil {
		p = new(place)
	}
	s.pushed++
	it.at, it.order = s.readers.now, s.pushed
	p.Value = it
	if s.items.Push(p, s.readers.history.Roster.Holder(it.publisher()), it.cost()); it.Batch == nil {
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

func (s *Subscription) pop(p *place) Event {
	it := p.Value
	s.items.Remove(p)
	if p.Value, s.spare = (item{}), p; it.Batch == nil {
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
	for p := s.items.Oldest(); p != nil; p = p.Next() {
		change(&p.Value)
	}
}

// trim keeps the newest item whatever it costs.
func (s *Subscription) trim() {
	for s.items.Load() > s.readers.capacity && s.items.Len() > 1 {
		s.dropSurplus()
	}
}

func (s *Subscription) dropSurplus() {
	p, _ := s.items.Surplus()
	s.drop(p)
}

// lag lets the publishers go on without this reader, until it has caught up.
func (s *Subscription) lag() {
	if s.state == keepingUp {
		s.state = lagging
		s.eachItem(s.stopPacing)
	}
}

// drop moves an item into the summary, and lets the publishers go on without this reader.
func (s *Subscription) drop(p *place) {
	s.lag()
	s.dropped = max(s.dropped, p.Value.order)
	e := s.pop(p)
	if e.Kind == Messages {
		if e = (Event{Kind: GapLagged, Source: e.Source, First: e.First, Count: e.Count}); s.state != unclaimed {
			s.readers.stats.Lagged += e.Count
		}
	}
	s.summary.add(e)
}

func (s *Subscription) expiresAt() instant {
	if s.state != unclaimed || s.items.Len() == 0 {
		return never
	}
	return s.items.Oldest().Value.at + s.readers.age
}

// Ready reports whether Take has an event. It needs no step.
func (s *Subscription) Ready() bool { return s.items.Len() > 0 || !s.summary.empty() }

// Finished reports whether no more events will come. It needs no step.
func (s *Subscription) Finished() bool { return s.state == finished }

// Take returns the next event, which must be Ready.
func (s *Subscription) Take() Event {
	// A flood makes gaps without end, which must not keep the reader from what was spared.
	p := s.items.Oldest()
	if !s.summary.empty() && (p == nil || p.Value.order > s.dropped || s.summary.precedes(&p.Value.Event)) {
		return s.summary.take()
	}
	if s.state == lagging && s.items.Len() == 1 {
		s.state = keepingUp
	}
	return s.pop(p)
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
	s.items, s.events, s.summary = history.Queue[item]{}, 0, summary{}
}
