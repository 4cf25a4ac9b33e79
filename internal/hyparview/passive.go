package hyparview

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	sampleSize      = 8 // contacts in one message
	sampleNeighbors = 3 // of which from the active view, if the passive has the rest
	walkLength      = 3 // hops of a ForwardJoin after the first
	// tourLength is the same for a Shuffle. A member's first few put it in about
	// as many passive views as it has contacts, so it is as easily found as any.
	tourLength = 16

	// A peer that has gone is not taken from hearsay for tombstoneLife, or for
	// aloneRespite while we have no neighbour. Only the last maxTombstones are remembered.
	maxTombstones = 32
	tombstoneLife = 10 * time.Minute
	aloneRespite  = 20 * time.Second
)

var (
	// gossipRate limits the Shuffles and ForwardJoins taken from one neighbour,
	// and so the joins that we introduce.
	gossipRate = rate{burst: 16, interval: 250 * time.Millisecond}
	// These limit, in one bucket, how fast new contacts push old ones out.
	// Hearsay favours those who are well known already, so it gets the leftovers.
	newsRate    = rate{burst: 20, interval: time.Second}
	hearsayRate = rate{burst: 4, interval: newsRate.interval}

	shuffleBackoff = backoff{first: 500 * time.Millisecond, limit: 20 * time.Minute, factor: 4}
)

// outcome is what a candidate has answered in this round of the search.
type outcome uint8

const (
	untried outcome = iota
	refusedSpare
	refusedUrgent
)

// A candidate is an entry of the passive view.
type candidate struct {
	wire.Contact
	tried   outcome
	suspect bool // it awaits a probe, and is neither passed on nor replaced
}

func (c candidate) refused() bool { return c.tried != untried }

// A tombstone keeps hearsay from bringing back a peer that we found gone.
type tombstone struct {
	id       peer.ID
	since    time.Time
	declined bool // it has said itself that it is no member, or has no room
}

// addTombstone takes p out of the passive view, and keeps it out for a while.
func (v *View) addTombstone(p peer.ID) {
	take(&v.passive, p)
	take(&v.gone, p)
	if len(v.gone) == maxTombstones {
		take(&v.gone, v.gone[0].id)
	}
	v.gone = append(v.gone, tombstone{id: p, since: v.now})
}

func (v *View) hasTombstone(p peer.ID) bool {
	t := find(v.gone, p)
	return t != nil && v.now.Sub(t.since) < tombstoneLife
}

// declined reports whether p has said no too lately to be
// asked again. If it joins, it will ask us, unless its view fills first.
func (v *View) declined(p peer.ID) bool {
	respite := tombstoneLife
	if len(v.links) == 0 {
		respite = aloneRespite
	}
	t := find(v.gone, p)
	return t != nil && t.declined && v.now.Sub(t.since) < respite
}

// met records a peer that has itself shown us that it is a member.
func (v *View) met(c wire.Contact, tried outcome) {
	if t := v.target(c.ID); t != nil {
		v.settle(t)
	}
	take(&v.gone, c.ID)
	v.remember(c, newsRate)
	if p := find(v.passive, c.ID); p != nil {
		p.tried, p.suspect, p.Address = tried, false, c.Address
	}
}

// learn records peers that another peer says are members. The first is the
// subject of the message, and the others are hearsay.
func (v *View) learn(contacts []wire.Contact) {
	limit := newsRate
	for _, c := range contacts {
		v.refresh(c)
		// A target that is being retried has a schedule of its own.
		if t := v.target(c.ID); (t == nil || t.due.IsZero()) && !v.hasTombstone(c.ID) {
			v.remember(c, limit)
		}
		limit = hearsayRate
	}
}

func (v *View) remember(c wire.Contact, limit rate) {
	switch {
	case c.ID == v.cfg.Self || v.IsNeighbor(c.ID) || find(v.passive, c.ID) != nil || v.shuns(c.ID):
	case len(v.passive) < v.cfg.Passive:
		v.passive = append(v.passive, candidate{Contact: c})
	case len(v.passive) > 0 && v.replacements.allow(v.now, limit):
		if old := &v.passive[v.cfg.Rand.IntN(len(v.passive))]; !old.suspect && v.mayReplace(old.Contact, c) {
			*old = candidate{Contact: c}
		}
	}
}

// sample returns contacts for a peer: those given, then some neighbours, then
// some of the passive view.
func (v *View) sample(to peer.ID, first ...wire.Contact) []wire.Contact {
	out := make([]wire.Contact, 0, sampleSize)
	add := func(c wire.Contact) {
		if c.ID != to && c.Record != nil && !slices.ContainsFunc(out, func(o wire.Contact) bool { return o.ID == c.ID }) {
			out = append(out, c)
		}
	}
	for _, c := range first {
		add(c)
	}
	limit := min(sampleSize, max(len(out)+sampleNeighbors, sampleSize-len(v.passive)))
	for _, i := range v.cfg.Rand.Perm(len(v.links)) {
		if len(out) < limit && !v.links[i].role.Served() {
			add(v.links[i].Contact)
		}
	}
	for _, i := range v.cfg.Rand.Perm(len(v.passive)) {
		if len(out) < sampleSize && !v.passive[i].suspect {
			add(v.passive[i].Contact)
		}
	}
	return out
}

// withinGossipRate reports whether p is a neighbour that keeps to gossipRate.
func (v *View) withinGossipRate(p peer.ID) bool {
	l := v.neighbor(p)
	return l != nil && l.gossip.allow(v.now, gossipRate)
}

// nextHop returns a random neighbour other than a and b, or nil.
func (v *View) nextHop(a, b peer.ID) *link {
	return pick(v, v.links, func(l link) bool { return l.ID != a && l.ID != b })
}

// introduce starts the walks that find a new member its neighbours. Each is
// worth two links, like the Join itself: see evictFor.
func (v *View) introduce(joiner wire.Contact) {
	walks := (v.cfg.Active - 1) / 2
	for _, i := range v.cfg.Rand.Perm(len(v.links)) {
		if l := v.links[i]; walks > 0 && l.ID != joiner.ID && joiner.Record != nil {
			walks--
			v.env.Send(l.Contact, wire.ForwardJoin{Joiner: joiner, TTL: walkLength})
		}
	}
}

func (v *View) onForwardJoin(from peer.ID, m wire.ForwardJoin) {
	joiner := m.Joiner
	if !v.withinGossipRate(from) || joiner.ID == v.cfg.Self {
		return
	}
	take(&v.gone, joiner.ID) // unlike a Shuffle, this is fresh news
	v.learn([]wire.Contact{joiner})
	wanted := v.phase == member && !v.status.role.Served() && !v.engaged(joiner.ID) && !v.shuns(joiner.ID) && v.mayAsk(fromWalk)
	next := v.nextHop(from, joiner.ID)
	if m.TTL > 0 && next != nil && (!wanted || v.free() <= 0) {
		v.env.Send(next.Contact, wire.ForwardJoin{Joiner: joiner, TTL: min(m.TTL, walkLength) - 1})
	} else if wanted && v.dials.allow(v.now, dialRate) {
		v.ask(joiner, wire.Spare, fromWalk)
	}
}

// startShuffle trades contacts with a neighbour, and sends our own record on a
// walk. Both keep to existing links, since a connection costs more than either.
func (v *View) startShuffle() {
	if len(v.links) == 0 {
		v.shuffle = timer{}
	} else if v.fired(&v.shuffle, shuffleBackoff) {
		to := v.links[v.cfg.Rand.IntN(len(v.links))]
		if v.status.role.Served() {
			v.env.Send(to.Contact, wire.Shuffle{Contacts: v.sample(to.ID)})
		} else {
			v.env.Send(to.Contact, wire.Shuffle{Contacts: v.sample(to.ID, v.env.Self()), TTL: tourLength})
		}
	}
}

// hastenShuffle brings the next Shuffle forward, as the swarm is changing.
func (v *View) hastenShuffle() {
	const soon = 8 * time.Second
	if v.shuffle.due.Sub(v.now) > soon {
		v.shuffle = timer{due: v.now.Add(v.jitter(soon)), wait: soon}
	}
}

func (v *View) onShuffle(from wire.Contact, m wire.Shuffle) {
	if !v.withinGossipRate(from.ID) {
		return
	}
	if !m.Reply {
		if contacts := v.sample(from.ID); len(contacts) > 0 {
			v.env.Send(from, wire.Shuffle{Contacts: contacts, Reply: true})
		}
	}
	if len(m.Contacts) == 0 {
		return
	}
	// In a small swarm everybody knows the walker, and its tour would be wasted.
	walker := m.Contacts[0]
	known := len(v.passive) < v.cfg.Passive && walker.ID != from.ID &&
		(v.IsNeighbor(walker.ID) || find(v.passive, walker.ID) != nil)
	v.learn(m.Contacts[:min(len(m.Contacts), wire.MaxContacts)])
	if m.TTL > 0 && !known {
		if next := v.nextHop(from.ID, walker.ID); next != nil {
			v.env.Send(next.Contact, wire.Shuffle{Contacts: []wire.Contact{walker}, TTL: min(m.TTL, tourLength) - 1, Reply: true})
		}
	}
}
