package hyparview

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// reservation is how long a Request holds a slot. A silent peer is waited
	// for longer, but others are tried meanwhile.
	reservation = 500 * time.Millisecond
	// introductions is how long the walks of a Join get to bring neighbours.
	introductions = time.Second
	// maxRedirects is how often in a row a refused Join follows a referral.
	maxRedirects = 8
	// maxCallers is how many peers' Requests are counted against requestRate.
	maxCallers = 32
	// youth is the age below which the end of a link counts as a flap.
	youth = 5 * time.Second
)

// requestRate limits the Requests of one peer, since each new link costs an exchange of watermarks.
var requestRate = rate{burst: 64, interval: 20 * time.Millisecond}

// A caller is a peer that has lately sent us a Request.
type caller struct {
	id       peer.ID
	requests bucket
}

// withinRequestRate counts a Request, and reports whether its sender keeps to requestRate.
func (v *View) withinRequestRate(p peer.ID) bool {
	c, _ := take(&v.callers, p)
	v.callers = slices.DeleteFunc(v.callers, func(c caller) bool { return c.requests.full.Before(v.now) })
	if len(v.callers) == maxCallers {
		take(&v.callers, v.callers[0].id)
	}
	ok := c.requests.allow(v.now, requestRate)
	v.callers = append(v.callers, caller{p, c.requests})
	return ok
}

// A link is a neighbour.
type link struct {
	wire.Contact
	id       wire.LinkID
	role, as wire.Role // the peer's, and ours as it knows it
	joining  bool      // we have joined through it, after having been its client
	chosen   bool      // we picked the peer, or the one that referred us to it
	near     bool      // it was made for being short
	visit    visiting
	since    time.Time
	flap     time.Duration // the wait before a retry, should the link die young
	gossip   bucket
	asked    wire.RequestKind // how the peer asked for it; Urgent if we did
	gateway  bool             // a client that stands in for a member in our active view
	tried    bool             // it has had a trial through us
	balance
}

// origin is why we ask a peer to be a neighbour.
type origin uint8

const (
	fromSearch  origin = iota // to fill a free slot
	fromTarget                // it is a bootstrap or a lost peer
	fromWalk                  // its ForwardJoin ended here
	fromProbe                 // it may have been cut off by a mass failure
	fromCanvass               // the present neighbours will not do
	fromFull                  // a server with no room for us has referred us to it
	// These are long shots, which nobody waits for.
	fromTrial  // it wants to know whether it can be dialled
	fromRecall // we are alone, and once knew it
	fromTrade  // it is to take a neighbour's place
	fromVigil  // it is a bootstrap peer, and our neighbours are in doubt
	fromInsist // the caller needs this very member
)

// A request is a Request of ours that has no answer yet.
type request struct {
	wire.Contact
	id        wire.LinkID
	kind      wire.RequestKind
	as        wire.Role
	origin    origin
	chosen    bool // as in link
	visit     visiting
	trade     wire.Contact
	redirects uint8
	reserved  time.Time // until when it holds a slot
	expires   time.Time
}

func (v *View) reserves(r request) bool { return r.reserved.After(v.now) }

// insists reports whether the link is worth an eviction on our side.
func (r request) insists() bool {
	return r.kind == wire.Join || r.kind == wire.Merge || r.origin == fromWalk || r.origin == fromCanvass || r.origin == fromInsist
}

// ask sends a Request to a peer that is not engaged. The result is valid until
// the requests change.
func (v *View) ask(c wire.Contact, kind wire.RequestKind, why origin) *request {
	if kind != wire.Spare && v.insistsAsClient() {
		kind = wire.Merge
	}
	return v.send(request{Contact: c, kind: kind, origin: why, chosen: why != fromWalk && why != fromTrial, reserved: v.now.Add(reservation)})
}

// send completes a Request and sends it.
func (v *View) send(r request) *request {
	r.id, r.as, r.expires = wire.LinkID(v.cfg.Rand.Uint64()), cmp.Or(r.as, v.status.role), v.now.Add(v.cfg.Timeout)
	v.requests = append(v.requests, r)
	v.env.Send(r.Contact, wire.Request{Link: r.id, Kind: r.kind, Role: r.as, Trade: r.trade})
	return &v.requests[len(v.requests)-1]
}

// mayAsk bounds the unanswered Requests. Each origin has its own allowance, so
// that dead peers of one sort cannot hold up the others.
func (v *View) mayAsk(why origin) bool {
	return count(v.requests, func(r request) bool { return r.origin == why }) < max(8, 3*v.cfg.Active)
}

func (v *View) expireRequests() {
	// All have the same timeout, so the oldest is first.
	for len(v.requests) > 0 && !v.requests[0].expires.After(v.now) {
		r, _ := take(&v.requests, v.requests[0].ID)
		v.disconnect(r.Contact, r.id, wire.Refused, nil)
		v.env.Expired(r.ID)
		v.unanswered(r)
	}
}

func (v *View) unanswered(r request) {
	if v.acquaint(r.Contact, false); r.origin < fromTrial {
		v.unreachable(r.ID)
	}
}

func (v *View) onRequest(from wire.Contact, m wire.Request) {
	if l := v.neighbor(from.ID); l != nil && l.id == m.Link {
		v.onRoleChange(*l, m)
		return
	}
	// Of two crossing Requests, that of the lower peer ID is answered.
	if find(v.requests, from.ID) != nil && v.cfg.Self < from.ID {
		return
	}
	ours, crossed := take(&v.requests, from.ID)
	old, replaced := v.unlink(from.ID, Failed)

	if !v.open() && !crossed {
		v.disconnect(from, m.Link, wire.Left, v.sample(from.ID))
		return
	}
	if !crossed && !v.withinRequestRate(from.ID) {
		v.disconnect(from, m.Link, wire.Refused, nil)
		return
	}
	v.status.oustings = bucket{}
	if m.Kind == wire.Visit {
		v.onVisit(from, m)
		return
	}
	chosen := crossed && ours.chosen
	if m.Role.Served() && m.Kind != wire.Spare {
		v.makeRoomInPool()
	}
	if why, refused := v.refusalOf(from, m.Role, m.Kind); m.Role.Served() && refused {
		if v.turnAway(from, m.Link, m.Role, why); m.Role == wire.Client {
			v.tryTurnedAway(from)
		}
		return
	}
	if m.Role == wire.Client {
		v.makeRoomOnAddress(from)
	}
	near := m.Kind == wire.Near && v.takesAsNear(from.ID)
	forceful := near || m.Kind != wire.Spare && m.Kind != wire.Near
	room := m.Role.Served() || v.hasSlotFor(from) && (v.free() > 0 || crossed || replaced || forceful)
	accept := wire.Accept{Link: m.Link, Role: v.status.role}
	if !room && (forceful || crossed && ours.insists() || v.diversifies(from)) {
		var evicted wire.Contact
		if evicted, room = v.evict(claim{Contact: from, chosen: chosen, near: near, partner: m.Trade}); m.Trade.Record != nil {
			accept.Trade = evicted
		}
	}
	if !room && m.Kind == wire.Near { // It has no need of contacts.
		v.disconnect(from, m.Link, wire.Refused, nil)
		return
	}
	if !room {
		v.disconnect(from, m.Link, v.noSlotFor(from), v.sample(from.ID))
		v.met(from, refusedSpare)
		return
	}
	v.env.Send(from, accept)
	v.link(link{Contact: from, id: m.Link, role: m.Role, as: v.status.role, asked: m.Kind, chosen: old.chosen || chosen, near: near, flap: old.flap})
	if crossed {
		v.granted(ours)
	}
	if m.Kind == wire.Join && !m.Role.Served() && !replaced && v.walks.allow(v.now, gossipRate) {
		v.introduce(from)
	}
}

func (v *View) onAccept(from wire.Contact, m wire.Accept) {
	if l := v.neighbor(from.ID); l != nil && l.id == m.Link {
		return
	}
	r, ok := v.answered(from.ID, m.Link)
	if !ok {
		reason := wire.Refused
		if v.phase == left {
			reason = wire.Left
		}
		v.disconnect(from, m.Link, reason, nil)
		return
	}
	r.Address, r.Range, r.Afar, r.Leaf = from.Address, from.Range, from.Afar, from.Leaf
	if r.visit != resident {
		v.link(link{Contact: r.Contact, id: r.id, role: m.Role, as: r.as, visit: r.visit})
		v.tellRole(v.neighbor(r.ID), false)
		return
	}
	why, refused := v.refusalOf(from, m.Role, wire.Spare)
	gateway := r.origin == fromFull && r.as == wire.Client && m.Role == wire.Client && len(v.links) == 0
	if !m.Role.Served() || gateway {
		room := v.hasUseFor(r) && (v.hasSlotFor(r.Contact) || r.insists() && v.evictFor(r.Contact, r.chosen) || v.completeTrade(r, m.Trade))
		why, refused = v.noSlotFor(r.Contact), !room
	}
	if refused {
		// A peer that is alone finds its way in through these contacts.
		if v.turnAway(r.Contact, r.id, m.Role, why); !m.Role.Served() {
			v.met(r.Contact, untried) // With its address, so that we do not ask it again for nothing.
		}
		return
	}
	v.link(link{Contact: r.Contact, id: r.id, role: m.Role, as: r.as, chosen: r.chosen, near: r.kind == wire.Near && v.wantsNear(), asked: wire.Urgent, gateway: gateway})
	v.tellRole(v.neighbor(r.ID), len(v.links) == 1)
	v.granted(r)
}

func (v *View) onDisconnect(from wire.Contact, m wire.Disconnect) {
	contacts := m.Contacts[:min(len(m.Contacts), wire.MaxContacts)]
	if l := v.neighbor(from.ID); l != nil && l.id == m.Link {
		v.linkEnded(*l, m.Reason, contacts)
	} else if r, ok := v.answered(from.ID, m.Link); ok {
		r.Address = from.Address
		v.refused(r, m.Reason, contacts)
	} else if m.Reason == wire.Left {
		take(&v.passive, from.ID)
		v.RuleOut(from.ID)
	}
}

// answered removes and returns the Request that an answer names.
func (v *View) answered(p peer.ID, id wire.LinkID) (request, bool) {
	if r := find(v.requests, p); r == nil || r.id != id {
		return request{}, false
	}
	return take(&v.requests, p)
}

// linkEnded handles a neighbour's Disconnect.
func (v *View) linkEnded(l link, reason wire.Reason, contacts []wire.Contact) {
	switch {
	case reason == wire.Left:
		v.unlink(l.ID, Left)
		v.parted(l)
	case l.visit != resident:
		v.unlink(l.ID, Evicted)
		v.env.Release(l.ID)
		return
	case l.role.Served():
		v.unlink(l.ID, Evicted)
	case l.joining && reason == wire.Refused:
		v.unlink(l.ID, Evicted)
		v.refused(request{Contact: l.Contact, kind: wire.Join}, reason, contacts)
		return
	default:
		v.unlink(l.ID, Evicted)
		v.met(l.Contact, refusedUrgent)
		v.noteEviction()
		if v.polled(l.Contact, declined); v.now.Sub(l.since) < youth && reason == wire.Evicted {
			v.noteOusting()
		}
		v.shunIfFull(l.Contact, reason)
	}
	if v.env.Release(l.ID); reason == wire.Full && v.takeGateway(contacts, 0) {
		return
	}
	v.learn(contacts)
	// The first contact is the peer that took our slot, or one that lost its
	// slot with us. Linking to it closes the path that this link was part of.
	if c, ok := v.referral(contacts); ok && reason != wire.Refused && !l.role.Served() && l.visit == resident && len(v.links) < v.sought() {
		v.ask(c, v.urgency(), fromSearch).chosen = l.chosen
	}
}

// refused handles the refusal of a Request.
func (v *View) refused(r request, reason wire.Reason, contacts []wire.Contact) {
	v.env.Release(r.ID)
	switch {
	case reason == wire.Left:
		v.absent(r.ID)
	case r.origin >= fromTrade:
		return
	case r.kind == wire.Spare:
		v.search.refusals--
		v.met(r.Contact, refusedSpare)
	default:
		v.search.refusals--
		v.met(r.Contact, refusedUrgent)
	}
	if reason != wire.Left {
		v.polled(r.Contact, declined)
	}
	v.shunIfFull(r.Contact, reason)
	if reason == wire.Full && v.takeGateway(contacts, r.redirects) {
		return
	}
	v.learn(contacts)
	// The first contact is a neighbour of the refuser, so a link to it joins
	// the same overlay. Any other contact might be as new as we are.
	if (r.kind == wire.Join || r.kind == wire.Merge) && r.redirects < maxRedirects && v.cfg.Active > 1 {
		if c, ok := v.referral(contacts); ok {
			v.ask(c, r.kind, fromSearch).redirects = r.redirects + 1
		}
	}
}

// referral returns the first of the contacts, if it can be asked now.
func (v *View) referral(contacts []wire.Contact) (wire.Contact, bool) {
	if len(contacts) == 0 {
		return wire.Contact{}, false
	}
	c := contacts[0]
	return c, v.open() && c.ID != v.cfg.Self && !v.engaged(c.ID) && !v.hasTombstone(c.ID) && !v.shuns(c.ID) &&
		v.mayAsk(fromSearch) && v.dials.allow(v.now, dialRate)
}

// link makes a neighbour of a peer for which there is room.
func (v *View) link(l link) {
	l.since = v.now
	if t := v.target(l.ID); t != nil {
		l.flap = max(l.flap, t.flap)
		update(&l.Contact, t.Contact)
		v.settle(t)
		t.wait = 0
	}
	if l.visit == resident { // Or a bootstrap peer would be left with no contacts.
		take(&v.passive, l.ID)
	}
	take(&v.gone, l.ID)
	take(&v.hints, l.ID)
	take(&v.acquaintances, l.ID)
	if l.role.Served() && !l.gateway || l.visit != resident {
		v.clients = append(v.clients, l)
	} else {
		v.leaveGateways()
		v.links = append(v.links, l)
		v.reconsider()
	}
	if l.role == wire.Unsaid && l.Record == nil {
		v.env.Up(l.ID, wire.Client) // in all but name, and perhaps a leaf
	} else {
		v.env.Up(l.ID, l.role)
	}
}

// granted follows the link that a Request of ours led to.
func (v *View) granted(r request) {
	if r.kind == wire.Join {
		if v.joins--; !r.as.Served() {
			v.search.calm = v.now.Add(introductions)
		}
	}
	v.env.Send(r.Contact, wire.Shuffle{Contacts: v.sample(r.ID)})
}

// unlink ends the link with p, if there is one.
func (v *View) unlink(p peer.ID, why Cause) (link, bool) {
	if l, ok := take(&v.clients, p); ok {
		v.env.Down(p, why)
		return l, true
	}
	l, ok := take(&v.links, p)
	if !ok {
		return l, false
	}
	if v.env.Down(p, why); l.near {
		v.survey.probes = min(v.survey.probes+probesPerLink, v.mostProbes())
	}
	v.vacated(why != Evicted || v.now.Sub(l.since) >= youth)
	return l, true
}

func (v *View) disconnect(c wire.Contact, id wire.LinkID, reason wire.Reason, contacts []wire.Contact) {
	v.env.Send(c, wire.Disconnect{Link: id, Reason: reason, Contacts: contacts})
	if !v.engaged(c.ID) {
		v.env.Release(c.ID)
	}
}
