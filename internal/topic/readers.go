package topic

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// itemCost is a batch's place in a subscription.
const itemCost = 192

// readers is a topic's open subscriptions.
type readers struct {
	*step
	history  *history.Store
	stats    *Stats
	age      time.Duration // of the history
	capacity int           // how far each may fall behind, in bytes

	subs []*Subscription
	read []*history.Entry // that a pacing reader has let go of during this step
}

func (r *readers) open(h *Handle, present neighbors) *Subscription {
	s := &Subscription{readers: r, handle: h}
	r.subs = append(r.subs, s)
	for _, n := range present {
		s.notify(Event{Kind: NeighborUp, Peer: n.id})
	}
	return s
}

func (r *readers) notify(e Event) {
	for _, s := range r.subs {
		s.notify(e)
	}
}

// deliver returns how many readers the publisher is to wait for.
func (r *readers) deliver(d plumtree.Delivery) (pacing int) {
	entry := r.borrow(d)
	defer r.history.Return(entry)
	for _, s := range slices.Backward(r.subs) { // One that is closed removes itself.
		if s.reader != nil && s.reader.Gone() {
			s.Close()
			continue
		}
		if s.whole && d.Entry == nil {
			continue
		}
		lent := entry
		if s.whole {
			lent = d.Entry
		}
		var paced *history.Entry
		if s.state == keepingUp && d.Entry != nil {
			paced = d.Entry
			pacing++
		}
		s.lend(lent, paced)
	}
	return pacing
}

// borrow returns the entry by which the history counts a delivery's batch.
func (r *readers) borrow(d plumtree.Delivery) *history.Entry {
	if d.Entry == nil || d.Entry.Batch != d.Batch {
		return r.history.Lend(d.Batch, d.Via)
	}
	r.history.Borrow(d.Entry)
	return d.Entry
}

// takeRead returns a list that is valid until the next read.
func (r *readers) takeRead() []*history.Entry {
	read := r.read
	r.read = r.read[:0]
	return read
}

func (r *readers) setCapacity(bytes int) {
	r.capacity = bytes
	for _, s := range r.subs {
		s.trim()
	}
}

// largest returns the subscription in which one holder has most, of those with more than keep items, or nil.
func (r *readers) largest(keep int) (found *Subscription, most int) {
	for _, s := range r.subs {
		if _, held := s.items.Surplus(); s.items.Len() > keep && (found == nil || held > most) {
			found, most = s, held
		}
	}
	return found, most
}

// eventBytes returns what the subscriptions hold besides batches, which the history counts.
func (r *readers) eventBytes() (bytes int) {
	for _, s := range r.subs {
		bytes += s.events*eventCost + (s.items.Len()-s.events)*itemCost
	}
	return bytes
}

func (r *readers) deadline() instant {
	at := never
	for _, s := range r.subs {
		at = min(at, s.expiresAt())
	}
	return at
}

func (r *readers) expire() {
	for _, s := range r.subs {
		for s.expiresAt() <= r.now {
			s.drop(s.items.Oldest())
		}
	}
}
