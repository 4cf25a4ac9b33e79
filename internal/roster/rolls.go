package roster

import (
	"math"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

const (
	// callGap is how old the latest roll must be before we call another.
	callGap = 10 * time.Second
	// founding is how long members who start together may take to agree on the roll.
	founding = 2 * time.Second
	// RoutineGap is when a roll is called for no reason, to find whomever no neighbour has missed.
	RoutineGap = 30 * time.Minute
)

// rolls keeps floor <= latest. Both are 0 until we have heard a neighbour.
type rolls struct {
	latest  uint64
	floor   uint64 // who has not answered this roll is lost, and its card is refused
	open    []openRoll
	first   time.Time // when we learnt the group's roll
	raised  time.Time
	doubted bool // a neighbour is missing that may have answered the latest
}

type openRoll struct {
	number uint64
	closes time.Time
}

// foundingRoll is the first of a new group. Honest calls cannot outrun it, so cards
// from an earlier life of the group are below the floor. Nothing else rests on the clock's being right.
func foundingRoll(now time.Time) uint64 {
	return uint64(max(1, now.Unix()/int64(callGap/time.Second)))
}

// highestRoll keeps a liar from using up the numbers: it grows faster than honest
// members call, and on any clock it is beyond what they reach.
func highestRoll(now time.Time) uint64 { return 1<<40 + uint64(max(0, now.Unix())) }

func (r *rolls) advance(now time.Time, to uint64) {
	r.latest, r.raised, r.doubted = to, now, false
	closes := now.Add(rollLength)
	// Rolls of one second close together, which bounds their number.
	if n := len(r.open); n > 0 && closes.Sub(r.open[n-1].closes) < time.Second {
		r.open[n-1].number = to
	} else {
		r.open = append(r.open, openRoll{to, closes})
	}
}

func (r *rolls) closeDue() time.Time {
	if len(r.open) == 0 {
		return time.Time{}
	}
	return r.open[0].closes
}

// closed returns the last roll whose time has just run out, or 0.
func (r *rolls) closed(now time.Time) (number uint64) {
	for reached(now, r.closeDue()) {
		number, r.open = r.open[0].number, r.open[1:]
	}
	return number
}

func (r *Roster) followRolls(now time.Time, h card.Header) {
	if r.rolls.latest == 0 {
		if r.rolls.first = now; h.Roll == 0 {
			h.Roll = foundingRoll(now)
			r.rolls.floor = h.Roll
		}
	}
	if h.Roll > r.rolls.latest {
		r.rolls.advance(now, h.Roll)
		// Those who start together each found the group by their own clock. One with
		// a later roll has refused our card, so a stamp would mean nothing to it.
		r.own.outdated = r.own.outdated || now.Sub(r.rolls.first) < founding
	}
	// A newcomer cannot time the rolls that began before it came. It believes the
	// lowest of its neighbours' floors, so that one liar among them evicts nobody.
	if now.Sub(r.rolls.first) < rollLength {
		lowest := uint64(math.MaxUint64)
		for _, n := range r.neighbors {
			if n.spoke {
				lowest = min(lowest, n.Floor)
			}
		}
		r.raiseFloor(now, lowest)
	}
}

func (r *Roster) raiseFloor(now time.Time, to uint64) {
	if to > r.rolls.floor {
		r.rolls.floor, r.repair.changed = to, now
		r.list.sweep(to, r.cfg.Self)
		r.wards.keepListed(&r.list)
	}
}

func (r *Roster) callDue() time.Time {
	switch {
	case r.rolls.latest == 0 || r.list.others == 0 && !r.list.cluttered():
		return time.Time{}
	case r.rolls.doubted || r.list.cluttered() && len(r.rolls.open) == 0:
		return r.rolls.raised.Add(callGap)
	}
	return latest(r.rolls.raised.Add(callGap), earliest(r.wardDue(), r.rolls.raised.Add(RoutineGap)))
}
