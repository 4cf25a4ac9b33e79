package roster

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

// enoughWatchers is how many neighbours a member must have for the end of one link to cut nobody off.
const enoughWatchers = 3

type neighbor struct {
	id   peer.ID
	mark card.Mark
	card.Header
	spoke  bool
	missed bool
	heard  time.Time

	leaving bool // it has said farewell
	echoed  bool // it has our farewell

	changed  time.Time // its digest
	differs  time.Time // since when its digest has not been ours; zero while it is
	asked    time.Time
	patience time.Duration // after asked; it grows while asking brings nothing
}

func (n *neighbor) hear(now time.Time, h card.Header) {
	if h.Digest != n.Digest {
		n.changed = now
	}
	n.Header, n.spoke, n.missed, n.heard = h, true, false, now
}

// exposed reports whether n, which stays, may have nobody else to miss it.
func (n *neighbor) exposed() bool { return n.spoke && !n.leaving && n.Neighbors < enoughWatchers }

func (r *Roster) neighbor(p peer.ID) *neighbor {
	if i := slices.IndexFunc(r.neighbors, func(n *neighbor) bool { return n.id == p }); i >= 0 {
		return r.neighbors[i]
	}
	return nil
}

// NeighborUp adds a neighbour.
func (r *Roster) NeighborUp(now time.Time, p peer.ID) {
	if r.neighbor(p) == nil {
		r.neighbors = append(r.neighbors, &neighbor{id: p, mark: card.MarkOf(p), heard: now})
		if r.owed = true; r.saidFarewell() {
			r.list.tell(r.list.byOwner[r.cfg.Self], itsCard)
		}
	}
}

// NeighborDown removes a neighbour. An eviction is a link that was given up while both stay.
func (r *Roster) NeighborDown(p peer.ID, eviction bool) {
	n := r.neighbor(p)
	if n == nil {
		return
	}
	r.neighbors = slices.DeleteFunc(r.neighbors, func(other *neighbor) bool { return other == n })
	if !r.list.hasLeft(p) && (!eviction || n.exposed()) {
		r.miss(n)
	}
	// However it went, it may have been our only path to the others.
	if n.spoke && len(r.neighbors) < enoughWatchers && r.list.others > 0 {
		r.rolls.doubted = true
	}
}

// miss has a roll called, unless one that n never heard of will show whether
// it is there, and with it all that we could reach only through it.
func (r *Roster) miss(n *neighbor) {
	if !n.missed && (!n.spoke || n.Roll >= r.rolls.latest || r.answeredLatest(n.id)) {
		r.rolls.doubted = true
	}
	n.missed = true
}

func (r *Roster) answeredLatest(p peer.ID) bool {
	e := r.list.byOwner[p]
	return e != nil && e.Seen() >= r.rolls.latest
}

func (r *Roster) watchNeighbors(now time.Time) {
	for _, n := range r.neighbors {
		if reached(now, n.heard.Add(silence)) {
			r.miss(n)
		}
	}
}

func (r *Roster) silenceDue() (due time.Time) {
	for _, n := range r.neighbors {
		if !n.missed {
			due = earliest(due, n.heard.Add(silence))
		}
	}
	return due
}
