package roster

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

// We take a member's cards twice as often as an honest one signs them, after a burst.
const (
	cardCost  = cardGap / 2
	cardBurst = 4 * cardCost
)

// A list holds each member's latest card, ours too. It keeps the card of one that has
// left until the floor has passed it, which from then on bars that member's older cards.
type list struct {
	capacity int
	notify   func(Event)

	byOwner map[peer.ID]*entry
	byTag   map[card.Tag]*entry
	others  int        // those that are present
	refused *card.Card // the first that found no room, until some is made

	buckets [card.Buckets]uint32
	digest  uint64
	news    []*entry // each once
}

type entry struct {
	card.Stamped
	busyUntil time.Time
	untold    untold
}

// untold is what the neighbours have yet to hear of an entry.
type untold uint8

const (
	nothing untold = iota
	itsStamp
	itsCard
)

func newList(capacity int, notify func(Event)) list {
	return list{capacity: capacity, notify: notify, byOwner: make(map[peer.ID]*entry), byTag: make(map[card.Tag]*entry)}
}

func (e *entry) tooBusy(now time.Time) bool { return e.busyUntil.Sub(now) > cardBurst }

func (e *entry) present() bool { return e != nil && !e.Left }

func (e *entry) bucket() int { return int(e.Tag % card.Buckets) }

func (l *list) hasLeft(p peer.ID) bool {
	e := l.byOwner[p]
	return e != nil && e.Left
}

// hasRoom reports whether c may take the place of old, which may be nil. Nobody is displaced.
func (l *list) hasRoom(old *entry, c *card.Card) bool {
	return (old != nil || len(l.byOwner) <= 2*l.capacity) && (c.Left || old.present() || l.others < l.capacity)
}

// cluttered reports whether so many have left that a roll should clear their cards away.
func (l *list) cluttered() bool { return len(l.byOwner)-1-l.others > l.capacity/4 }

func (l *list) overflow(c *card.Card) {
	l.refused = c
	l.notify(Event{Full, c})
}

// admit takes another member's card.
func (l *list) admit(now time.Time, s card.Stamped, passOn bool) {
	switch old := l.byOwner[s.Owner]; {
	case !old.present() && !s.Left:
		l.others++
		l.notify(Event{Joined, s.Card})
	case old.present() && s.Left:
		l.depart(Left, old)
	case old.present() && !bytes.Equal(old.Meta, s.Meta):
		l.notify(Event{Changed, s.Card})
	}
	e := l.put(s, passOn)
	e.busyUntil = latest(e.busyUntil, now).Add(cardCost)
}

func (l *list) depart(how Kind, e *entry) {
	l.others--
	l.refused = nil
	l.notify(Event{how, e.Card})
}

func (l *list) put(s card.Stamped, passOn bool) *entry {
	e := l.byOwner[s.Owner]
	if e == nil {
		e = new(entry)
		l.byOwner[s.Owner] = e
	} else {
		l.toggle(e)
		delete(l.byTag, e.Tag)
	}
	e.Stamped, l.byTag[s.Tag] = s, e
	if l.toggle(e); passOn || e.untold != nothing {
		l.tell(e, itsCard)
	}
	return e
}

func (l *list) restamp(e *entry, s card.Stamp, passOn bool) {
	l.toggle(e)
	e.Stamp = s
	if l.toggle(e); passOn {
		l.tell(e, itsStamp)
	}
}

// toggle puts an entry into the digests, or takes it out again.
func (l *list) toggle(e *entry) {
	sum := uint64(e.Tag)
	for i, b := range e.Stamp.Link[:8] {
		sum ^= uint64(b) << (8 * i)
	}
	l.digest ^= sum
	l.buckets[e.bucket()] ^= uint32(sum >> 32)
}

func (l *list) tell(e *entry, what untold) {
	if e.untold == nothing {
		l.news = append(l.news, e)
	}
	e.untold = max(e.untold, what)
}

func (l *list) takeNews() (cards []card.Stamped, stamps []card.Stamp) {
	for _, e := range l.news {
		if e.untold == itsCard {
			cards = append(cards, e.Stamped)
		} else {
			stamps = append(stamps, e.Stamp)
		}
		e.untold = nothing
	}
	l.news = nil
	return cards, stamps
}

// sweep drops everyone but self who has not answered the roll at floor.
func (l *list) sweep(floor uint64, self peer.ID) {
	for _, e := range l.matching(func(e *entry) bool { return e.Seen() < floor && e.Owner != self }) {
		l.toggle(e)
		l.refused = nil
		delete(l.byOwner, e.Owner)
		delete(l.byTag, e.Tag)
		if e.present() {
			l.depart(Lost, e)
		}
	}
	l.news = slices.DeleteFunc(l.news, func(e *entry) bool { return l.byOwner[e.Owner] != e })
}

// differences returns a bit for each bucket whose digest is not the given one.
func (l *list) differences(digests [card.Buckets]uint32) (buckets uint64) {
	for i, digest := range digests {
		if digest != l.buckets[i] {
			buckets |= 1 << i
		}
	}
	return buckets
}

func (l *list) matching(match func(*entry) bool) (found []*entry) {
	for _, e := range l.byOwner {
		if match(e) {
			found = append(found, e)
		}
	}
	slices.SortFunc(found, func(a, b *entry) int { return cmp.Compare(a.Owner, b.Owner) })
	return found
}
