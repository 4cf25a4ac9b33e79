package roster

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

const (
	// farewellWait is how long we stay at most, for the neighbours to pass our farewell on and name other witnesses.
	farewellWait = time.Second
	// linger is how long we stay after a neighbour's farewell. When a crowd leaves, the
	// farewells from its middle have only those who leave to carry them out.
	linger = 500 * time.Millisecond
)

// leaving is the time from our farewell to our last frame, in which we still pass news on.
type leaving struct {
	since   time.Time // zero while we stay
	company time.Time // the latest farewell of a neighbour
	echoed  bool      // by any neighbour, which may have gone since
	over    bool
	// untold is our last card if it has yet to go, so that the shortest visit is seen too.
	untold []card.Stamped
}

// Leave replaces our card with a farewell. The owner goes on as before until Gone.
func (r *Roster) Leave(now time.Time) {
	r.leaving.since = now
	if r.own.Card == nil {
		return
	}
	if r.list.byOwner[r.cfg.Self].untold == itsCard {
		r.leaving.untold = []card.Stamped{r.own.Stamped}
	}
	r.sign(now, card.Claim{Left: true}) // If it fails, we will be lost.
}

// Gone reports whether Step has returned our last frame.
func (r *Roster) Gone() bool { return r.leaving.over }

func (r *Roster) saidFarewell() bool { return r.own.Card != nil && r.own.Left }

// noteFarewells looks for n's farewell, and for ours in what n has sent: news goes to
// all neighbours, so it comes back from each that has passed it on.
func (r *Roster) noteFarewells(now time.Time, n *neighbor, news []card.Stamped) {
	left := r.list.hasLeft(n.id) // One that comes back is listed so until its new card.
	if left && !n.leaving {
		r.leaving.company = now
	}
	n.leaving = left
	isOurs := func(s card.Stamped) bool { return s.Tag == r.own.Tag }
	if r.saidFarewell() && (n.Digest == r.list.digest || slices.ContainsFunc(news, isOurs)) {
		n.echoed, r.leaving.echoed = true, true
	}
}

func (r *Roster) farewellUnheard() bool {
	return r.saidFarewell() && (!r.leaving.echoed && r.list.others > 0 ||
		slices.ContainsFunc(r.neighbors, func(n *neighbor) bool { return !n.echoed }))
}

func (r *Roster) goneDue() time.Time {
	l := r.leaving
	if l.since.IsZero() || l.over {
		return time.Time{}
	}
	limit := l.since.Add(farewellWait)
	if r.farewellUnheard() || r.saidFarewell() && len(r.wards.heard) > 0 {
		return limit
	}
	return earliest(limit, latest(l.since, l.company.Add(linger)))
}

// goAway has our last frame sent at once. That calls a roll if we may be the last who could miss
// somebody: a neighbour is silent or has few others, or we could not wait for the end of a crowd.
func (r *Roster) goAway(now time.Time) {
	outwaited := reached(now, r.leaving.since.Add(farewellWait))
	if r.rolls.latest > 0 && (r.rolls.doubted || outwaited || slices.ContainsFunc(r.neighbors, (*neighbor).exposed)) {
		r.rolls.advance(now, r.rolls.latest+1)
	}
	r.leaving.over, r.sent = true, time.Time{}
}
