package roster

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

const (
	// Lists differ while news is on its way. We ask once both have been still for
	// settled, or have differed for unsettled.
	settled   = 300 * time.Millisecond
	unsettled = 5 * time.Second

	askGap       = 500 * time.Millisecond
	mostPatience = time.Minute

	// listingRate is how many bytes of answers we send in a second. Each goes to every neighbour.
	listingRate = 4 << 20
)

// repair mends what the flood has missed, and brings a newcomer the list.
type repair struct {
	changed   time.Time // our list, by others' doing
	asked     time.Time
	wanted    uint64 // a bit for each bucket that neighbours wait for
	busyUntil time.Time
	full      bool // our list, when we last compared
}

func (r *Roster) compare(now time.Time) {
	full := r.list.refused != nil
	madeRoom := r.repair.full && !full
	r.repair.full = full
	for _, n := range r.neighbors {
		if madeRoom {
			n.patience = 0
		}
		switch {
		case n.Digest == r.list.digest:
			n.differs, n.patience = time.Time{}, 0
		case n.differs.IsZero():
			n.differs = now
		}
	}
}

// askDue returns whom to ask next, and when.
func (r *Roster) askDue() (next *neighbor, first time.Time) {
	for _, n := range r.neighbors {
		if n.missed || n.Digest == 0 || n.differs.IsZero() {
			continue
		}
		due := n.differs
		if !r.repair.asked.IsZero() { // A newcomer waits for nothing.
			due = earliest(latest(due, latest(n.changed, r.repair.changed)).Add(settled), due.Add(unsettled))
		}
		if due = latest(due, n.asked.Add(n.patience)); next == nil || due.Before(first) || due.Equal(first) && n.asked.Before(next.asked) {
			next, first = n, due
		}
	}
	if next == nil {
		return nil, time.Time{}
	}
	return next, latest(first, r.repair.asked.Add(askGap))
}

func (r *Roster) ask(now time.Time) *card.Ask {
	n, due := r.askDue()
	if !reached(now, due) {
		return nil
	}
	n.asked, n.patience, r.repair.asked = now, min(2*max(n.patience, askGap), mostPatience), now
	// This answer may settle the others' differences too, so their waits begin anew.
	for _, n := range r.neighbors {
		if !n.differs.IsZero() {
			n.differs = now
		}
	}
	return &card.Ask{To: n.id, Digests: r.list.buckets}
}

func (r *Roster) answerDue() time.Time {
	if r.repair.wanted == 0 {
		return time.Time{}
	}
	return latest(r.repair.busyUntil, r.sent)
}

func (r *Roster) answer(now time.Time) (cards []card.Stamped) {
	if !reached(now, r.answerDue()) {
		return nil
	}
	size := 0
	for _, e := range r.list.matching(func(e *entry) bool { return r.repair.wanted&(1<<e.bucket()) != 0 }) {
		cards, size = append(cards, e.Stamped), size+e.Size()
	}
	r.repair.wanted = 0
	r.repair.busyUntil = now.Add(time.Duration(size) * time.Second / listingRate * time.Duration(len(r.neighbors)))
	return cards
}
