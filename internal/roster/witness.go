package roster

import (
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

// wards are the members whose card names us as its witness. Evictions are too common to
// call a roll for each, so all of a dead member's neighbours may let it go. Its witness does
// not: it listens, link or no link, until a new card names another.
type wards struct {
	self  card.Mark
	heard map[peer.ID]time.Time // only of those on the list
}

func newWards(self peer.ID) wards {
	return wards{self: card.MarkOf(self), heard: make(map[peer.ID]time.Time)}
}

// note takes a card that has gone on the list.
func (w wards) note(now time.Time, c *card.Card) {
	if c.Witness == w.self && !c.Left {
		w.heard[c.Owner] = now
	} else {
		delete(w.heard, c.Owner)
	}
}

func (w wards) hear(now time.Time, p peer.ID) {
	if _, ok := w.heard[p]; ok {
		w.heard[p] = now
	}
}

func (w wards) keepListed(l *list) {
	maps.DeleteFunc(w.heard, func(p peer.ID, _ time.Time) bool { return l.byOwner[p] == nil })
}

// wardDue returns when a ward has been silent for too long. An open roll deals with those who have not answered it.
func (r *Roster) wardDue() (due time.Time) {
	for p, heard := range r.wards.heard {
		if r.answeredLatest(p) {
			due = earliest(due, heard.Add(silence))
		}
	}
	return due
}

// witness returns whom our card should name. It keeps the one that it has if it can, since a change costs a card.
func (r *Roster) witness() (choice card.Mark) {
	for _, n := range r.neighbors {
		if n.spoke && !n.missed && !n.leaving && (choice == 0 || r.own.Card != nil && n.mark == r.own.Witness) {
			choice = n.mark
		}
	}
	return choice
}
