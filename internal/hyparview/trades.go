package hyparview

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A member with a full view gets a better neighbour by a trade. A gives up X for B, B gives up Y
// for A, and X and Y are referred to each other. So nobody loses a slot, and X-Y is a new random
// link. We trade for near neighbours, for some of our own choosing, and for a crowded range's slots.

const (
	// surveyDelay lets the views form first, and spares a node that does not stay.
	surveyDelay = 20 * time.Second
	surveyStep  = time.Second
	// probesPerLink is how many contacts we measure for each near link that we may have, or lose.
	probesPerLink = 3
	// minGain is the least that a near link saves of the usual round trip. Less may be noise.
	minGain = 10 * time.Millisecond
)

// choiceBackoff spaces the trades that are not for nearness, while they do not help.
var choiceBackoff = backoff{first: 2 * time.Second, limit: time.Hour, factor: 3}

// survey is the search for better neighbours. It takes a step each second while it has one to take.
type survey struct {
	due       time.Time // zero at rest
	begun     bool
	probes    int // how many more contacts we may measure
	gauges    []gauge
	soundings []sounding
	answers   bucket
	choice    timer
}

func (v *View) mostProbes() int { return probesPerLink * (v.cfg.Active / 2) }

// hasChoice reports whether we are a member, of a swarm that is clearly larger than our view.
func (v *View) hasChoice() bool {
	return v.status.role == wire.Member && v.cfg.Active >= 4 && len(v.passive) >= v.cfg.Active/2
}

// wantsNear keeps half of the links random: they are what outlasts a region, or an attacker nearby.
func (v *View) wantsNear() bool {
	return count(v.links, func(l link) bool { return l.near }) < v.cfg.Active/2
}

func nearerThan(rtt, usual time.Duration) bool {
	return rtt > 0 && usual-rtt >= max(minGain, usual/3)
}

func (v *View) isNear(p peer.ID) bool {
	g := find(v.survey.gauges, p)
	return g != nil && nearerThan(g.rtt, v.usualRTT())
}

// takesAsNear reports whether a Request that claims to be near is so by our own measure, and welcome.
func (v *View) takesAsNear(p peer.ID) bool {
	return v.phase == member && v.wantsNear() && v.merit(p) >= 0 && v.isNear(p)
}

// reconsider follows a change that may have given a survey at rest something to do.
func (v *View) reconsider() {
	if s := &v.survey; s.begun && s.due.IsZero() {
		s.due = v.now.Add(v.jitter(surveyStep))
	}
}

// improve takes the survey's next step, if it is due.
func (v *View) improve() {
	s := &v.survey
	if !v.hasChoice() || v.short() {
		return
	}
	if !s.begun && s.due.IsZero() {
		s.due = v.now.Add(v.jitter(surveyDelay))
	}
	if s.due.IsZero() || !v.reached(s.due) {
		return
	}
	s.due = v.now.Add(v.jitter(surveyStep))
	usual := v.usualRTT()
	switch {
	case !s.begun: // The neighbours cost no dial, and show whether distance matters here.
		s.begun, s.probes = true, v.mostProbes()
		for _, l := range v.links {
			v.sound(l.Contact)
		}
	case count(s.soundings, func(s sounding) bool { return s.ours }) > 1,
		slices.ContainsFunc(v.requests, func(r request) bool { return r.origin == fromTrade || v.reserves(r) }):
	case v.probeContact(usual), v.tradeForNear(usual):
	default:
		s.due = v.tradeForChoice(usual)
	}
	v.wakeAt(s.due)
	v.expireSoundings()
}

// probeContact measures another contact, if that is worth a dial. It is not where members share
// addresses, since the few connections that one address is granted are needed for joining.
func (v *View) probeContact(usual time.Duration) bool {
	s := &v.survey
	if s.probes == 0 || usual <= minGain || !v.wantsNear() || slices.ContainsFunc(v.links, func(l link) bool { return v.sharing(l.Address) > 2 }) {
		return false
	}
	c := pick(v, v.passive, func(c candidate) bool { return !c.suspect && !v.engaged(c.ID) && find(s.gauges, c.ID) == nil })
	if c != nil && v.mayDial() {
		s.probes--
		v.sound(c.Contact)
	}
	return c != nil
}

// tradeForNear asks the nearest peer that it has not asked yet.
func (v *View) tradeForNear(usual time.Duration) bool {
	g := pickLeast(v, v.survey.gauges, func(g gauge) (int, bool) {
		return int(g.rtt / time.Microsecond), nearerThan(g.rtt, usual) && !g.asked && !v.engaged(g.ID) && !v.hasTombstone(g.ID) && v.merit(g.ID) >= 0
	})
	if g == nil || !v.wantsNear() {
		return false
	}
	g.asked = true
	v.trade(g.Contact, wire.Near)
	return true
}

// tradeForChoice asks a random contact if we chose too few of our neighbours, or one range has
// too many. It returns when to look again. A swarm within one private network is left as it is.
func (v *View) tradeForChoice(usual time.Duration) (again time.Time) {
	s, crowd := &v.survey, v.crowd()
	local := usual > 0 && usual <= minGain && !slices.ContainsFunc(v.links, func(l link) bool { return l.Afar })
	fit := func(c candidate) bool { return !c.suspect && !v.addressFull(c.Contact) }
	c := v.bestContact(func(c candidate) bool {
		return crowd != 0 && fit(c) && c.Record != nil && len(c.Record.Ranges) > 0 && !claims(c.Contact, crowd)
	})
	if c == nil && !local && v.choices() < v.quarter() {
		c = v.bestContact(fit)
	}
	if c == nil {
		s.choice = timer{}
		return again
	}
	if v.reached(s.choice.due) {
		v.schedule(&s.choice, choiceBackoff)
		v.trade(c.Contact, wire.Urgent)
	}
	return s.choice.due
}

// trade asks c for a link, and names the neighbour that we would give up for it.
func (v *View) trade(c wire.Contact, kind wire.RequestKind) {
	r := request{Contact: c, kind: kind, origin: fromTrade, chosen: true}
	if !v.hasSlotFor(c) {
		victim := v.victim(claim{Contact: c, chosen: true, near: kind == wire.Near})
		if victim == nil {
			return
		}
		r.trade = victim.Contact
	}
	v.send(r)
}

// completeTrade makes room for a peer that has accepted r, if that was a trade.
func (v *View) completeTrade(r request, partner wire.Contact) (ok bool) {
	if r.origin == fromTrade && v.phase == member {
		_, ok = v.evict(claim{Contact: r.Contact, chosen: true, near: r.kind == wire.Near, partner: partner, offered: r.trade.ID})
	}
	return ok
}
