package hyparview

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// maxHints is how many suggested peers wait to be tried. A further one replaces one at random.
	maxHints = 128
	// lastRound is the longest pause of a search that is not short of
	// neighbours. Then it ends: most likely nobody has a slot to spare.
	lastRound = 15 * time.Second
)

var (
	// dialRate limits the Requests to peers that others have named.
	dialRate = rate{burst: 32, interval: 50 * time.Millisecond}
	// probeRate limits how often a mass failure makes us ask the whole passive view.
	probeRate = rate{burst: 1, interval: 5 * time.Minute}

	// The pauses between rounds of a search, and between calls of WantPeers with no neighbour and with too few.
	roundBackoff = backoff{first: 200 * time.Millisecond, limit: 30 * time.Second, factor: 4}
	aloneBackoff = backoff{first: time.Second, limit: 30 * time.Second, factor: 2}
	wantBackoff  = backoff{first: time.Second, limit: 10 * time.Minute, factor: 4}
)

// A hint is a peer that speaks the protocol, but may not be in the topic.
type hint struct{ wire.Contact }

// search is the effort to fill free slots from the passive view. It goes in
// rounds, each of which ends after a few refusals, with growing pauses between.
type search struct {
	refusals int       // how many more this round may meet
	pause    timer     // running between rounds
	calm     time.Time // until then the walks of our Join are bringing neighbours
}

// Suggest names peers that speak the protocol but may not be in the topic.
// They are asked, at a bounded rate, while slots are free. For a bootstrap or
// lost peer it means that the peer is back, and cuts its back-off short.
func (v *View) Suggest(now time.Time, peers ...wire.Contact) {
	v.now = now
	for _, c := range peers {
		if c.ID == v.cfg.Self || v.phase == left {
			continue
		}
		v.refresh(c)
		switch t := v.target(c.ID); {
		case t != nil && !t.due.IsZero():
			v.hurry(t)
		case v.engaged(c.ID) || v.declined(c.ID) || v.shuns(c.ID) || find(v.hints, c.ID) != nil:
		case len(v.hints) < maxHints:
			v.hints = append(v.hints, hint{c})
		default:
			v.hints[v.cfg.Rand.IntN(maxHints)] = hint{c}
		}
	}
	v.Tick(now)
}

// vacated follows the end of a link. Only news restarts the search, or a peer
// that accepts and evicts in turn could keep it at full speed.
func (v *View) vacated(news bool) {
	if news {
		v.newRound()
		v.search.pause.wait = 0
		v.search.refusals++
		v.hastenShuffle()
	}
	if len(v.links) == 0 {
		v.want = timer{}
	}
}

func (v *View) newRound() {
	v.search.refusals = v.cfg.Active - len(v.links)
	v.search.pause.due = time.Time{}
	for i := range v.passive {
		v.passive[i].tried = untried
	}
}

func (v *View) searchOver() bool {
	return !v.short() && v.search.pause.wait > lastRound
}

// urgency returns the kind of the next Request for a free slot. A peer that
// makes room refers its evicted neighbour to us, so it is worth two links.
func (v *View) urgency() wire.RequestKind {
	forceful := count(v.requests, func(r request) bool { return r.kind != wire.Spare && v.reserves(r) })
	if len(v.links)+forceful < v.enough() && (len(v.links) == 0 || v.reached(v.search.calm)) {
		return wire.Urgent
	}
	return wire.Spare
}

// fillSlots asks contacts to take the free slots.
func (v *View) fillSlots() {
	s := &v.search
	if len(v.links) >= v.sought() {
		return
	}
	if !s.pause.due.IsZero() && !v.searchOver() && v.reached(s.pause.due) && (len(v.links) == 0 || v.reached(s.calm)) {
		v.newRound()
	}
	// Half of the empty slots stay open to others, or nodes that search at the
	// same time would all refuse each other.
	open := (v.cfg.Active - len(v.links)) / 2
	if v.status.role.Served() {
		open = 0
	}
	for v.missing() > open && v.mayAsk(fromSearch) && !v.waitsForTurn() {
		c, kind, ok := v.nextContact()
		if !ok {
			break
		}
		if !v.mayDial() {
			return
		}
		take(&v.hints, c.ID)
		v.ask(c, kind, fromSearch)
	}
	refused := s.refusals <= 0 || slices.ContainsFunc(v.passive, candidate.refused)
	if refused && s.pause.due.IsZero() {
		v.schedule(&s.pause, roundBackoff)
	}
}

// waitsForTurn reports whether a further Request would only add to a crowd at a bootstrap peer.
// Its slow answers are a sign of load and not of dead peers, so they keep their slots.
func (v *View) waitsForTurn() bool {
	return len(v.links) == 0 && slices.ContainsFunc(v.targets, v.busy) &&
		(v.phase != member || count(v.requests, func(r request) bool { return r.origin == fromSearch }) >= 2)
}

// nextContact chooses whom to ask for a free slot, and how. Members come first.
func (v *View) nextContact() (wire.Contact, wire.RequestKind, bool) {
	kind := v.urgency()
	// In a full swarm, a newcomer's Requests only hold the slots that its walks would fill.
	waiting := len(v.links) > 0 && slices.ContainsFunc(v.passive, candidate.refused) && !v.reached(v.search.calm)
	if v.search.refusals > 0 && !waiting {
		c := v.bestContact(func(c candidate) bool {
			return (c.tried == untried || c.tried == refusedSpare && kind == wire.Urgent) && v.hasSlotFor(c.Contact)
		})
		if c != nil {
			return c.Contact, kind, true
		}
	}
	h := pick(v, v.hints, func(h hint) bool { return !v.engaged(h.ID) })
	if h == nil || v.cfg.Clients > 0 && len(v.clients) == v.cfg.Clients { // It might accept, only to be turned away as a client.
		return wire.Contact{}, 0, false
	}
	if kind == wire.Urgent && len(v.links) == 0 && len(v.requests) == 0 {
		kind = wire.Join
	}
	return h.Contact, kind, true
}

// bestContact returns a random one of the matching contacts whose standing is best, or nil.
// One that has broken promises is still asked, when no other is left.
func (v *View) bestContact(match func(candidate) bool) *candidate {
	return pickLeast(v, v.passive, func(c candidate) (int, bool) {
		if !match(c) || v.engaged(c.ID) {
			return 0, false
		}
		return -v.merit(c.ID), true
	})
}

// detectMassFailure starts a probe if most neighbours have just failed.
func (v *View) detectMassFailure() {
	failed := count(v.targets, func(t *target) bool {
		return t.kind == wire.Merge && t.wait > 0 && v.now.Sub(t.lost) < time.Minute
	})
	if failed > v.cfg.Active/2 && !v.status.role.Served() && v.probes.allow(v.now, probeRate) {
		for i := range v.passive {
			v.passive[i].suspect = true
		}
		// Trades leave more contacts mutual, so that fewer pairs know of each other. Those measured make up for it.
		for _, g := range v.survey.gauges {
			if len(v.hints) < maxHints && g.rtt > 0 && !v.engaged(g.ID) && !v.shuns(g.ID) && v.target(g.ID) == nil && find(v.passive, g.ID) == nil && find(v.hints, g.ID) == nil {
				v.hints = append(v.hints, hint{g.Contact})
			}
		}
	}
}

// probeSuspects asks each peer of a probe, even if our view is full again.
// A survivor whose own contacts all died has no other way to be found.
func (v *View) probeSuspects() {
	for i := range v.passive {
		c := &v.passive[i]
		if !c.suspect || v.engaged(c.ID) {
			continue
		}
		if !v.mayAsk(fromProbe) || !v.mayDial() {
			return
		}
		v.ask(c.Contact, wire.Spare, fromProbe).reserved = v.now
	}
}

// mayDial counts a Request against dialRate, or asks for a Tick when it can.
func (v *View) mayDial() bool { return v.spend(&v.dials, dialRate) }

// askForPeers turns to the driver when our own contacts are used up.
func (v *View) askForPeers() {
	if !v.short() || len(v.hints) > 0 ||
		slices.ContainsFunc(v.passive, func(c candidate) bool { return c.tried == untried }) {
		return
	}
	if !v.reached(v.want.due) {
		return
	}
	if len(v.links) == 0 {
		v.schedule(&v.want, aloneBackoff)
	} else {
		v.schedule(&v.want, wantBackoff)
	}
	v.env.WantPeers()
}
