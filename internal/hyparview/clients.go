package hyparview

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A node that nobody can dial cannot be referred to, so it must never be evicted, and must
// evict nobody. It is a client of a few members, which keep it apart from their active views.
// No node knows at first whether it can be dialled. It begins as a client, asks for trials,
// and becomes a member once its host has been dialled. A writer is served in the same way.

// servers is how many members a client keeps.
const servers = 2

var (
	trialBackoff = backoff{first: 2 * time.Second, limit: time.Hour, factor: 3}
	// A member that is evicted beyond oustingRate while short of neighbours, and is asked by
	// nobody, is taken to be out of reach for a while, whatever its host has seen.
	oustingRate   = rate{burst: 3, interval: 30 * time.Second}
	oustedBackoff = backoff{first: 10 * time.Minute, limit: 24 * time.Hour, factor: 4}
	// turnedAwayRate limits the trials of clients that we have no room for, most of which fail.
	turnedAwayRate = rate{burst: 4, interval: 5 * time.Second}
)

// Dialable is what a host knows of being dialled.
type Dialable uint8

// The host may move between any two.
const (
	Yes Dialable = iota
	Perhaps
	No
)

// status is our own role, and what may change it.
type status struct {
	role     wire.Role
	wanted   int    // neighbours that the application waits for
	shunned  int    // how often we have been told Full while alone
	shuns    bucket // A chain of referrals counts once.
	trial    timer
	oustings bucket
	ousted   timer
}

// Role returns our present part in the topic.
func (v *View) Role() wire.Role { return v.status.role }

// Clients returns how many neighbours are outside the active view.
func (v *View) Clients() int { return len(v.clients) }

// Want makes a client or a writer look for at least n members from now on.
func (v *View) Want(now time.Time, n int) {
	if n > v.status.wanted {
		v.status.wanted = n
		v.newRound()
		v.search.pause.wait = 0
		v.Tick(now)
	}
}

// sought is how many links with members we look for.
func (v *View) sought() int {
	switch v.status.role {
	case wire.Client:
		return min(max(servers, v.status.wanted), v.cfg.Active)
	case wire.Writer:
		return min(max(1, v.status.wanted), v.cfg.Active)
	}
	return v.cfg.Active
}

// hasUseFor reports whether we take a member that has accepted r. Lost servers that
// come back would otherwise fill a client's view.
func (v *View) hasUseFor(r request) bool {
	switch {
	case !v.status.role.Served() || r.origin == fromCanvass || r.origin == fromInsist:
		return true
	case r.origin == fromTrial: // That member has no other way to us.
		return len(v.links) < v.sought() || v.amongFew()
	}
	return len(v.links) <= v.sought()
}

// worthRedialling reports whether we retry a lost neighbour. A client comes back by itself, but
// among a few it may be dialable and unproven, since a trial needs a peer that is no neighbour.
func (v *View) worthRedialling(l link) bool {
	return l.visit == resident && (!l.role.Served() || l.role == wire.Client && l.Record != nil && v.amongFew())
}

// neighbor returns the link with p, valid until the links change, or nil.
func (v *View) neighbor(p peer.ID) *link {
	if l := find(v.links, p); l != nil {
		return l
	}
	return find(v.clients, p)
}

// turnAway refuses a link, and names others to try. We then do not ask a client or a
// writer ourselves, as a hint or as a lost peer.
func (v *View) turnAway(c wire.Contact, id wire.LinkID, role wire.Role, why wire.Reason) {
	if !role.Served() {
		v.disconnect(c, id, why, v.sample(c.ID))
		return
	}
	v.disconnect(c, id, why, v.sample(c.ID, v.gatewayFor(c)))
	v.dismiss(c.ID)
	find(v.gone, c.ID).declined = true
}

// makeRoomInPool lets a client that has no server take the place of one that came for a second, or of a visitor.
func (v *View) makeRoomInPool() {
	spare := func(l link) bool { return isClient(l) && l.asked == wire.Spare || l.visit == host }
	if i := slices.IndexFunc(v.clients, spare); i >= 0 && len(v.clients) >= v.cfg.Clients {
		l, _ := v.unlink(v.clients[i].ID, Evicted)
		v.disconnect(l.Contact, l.id, wire.Full, v.sample(l.ID))
	}
}

// refusalOf returns why a client or a writer can have no link, if it cannot.
func (v *View) refusalOf(c wire.Contact, role wire.Role, kind wire.RequestKind) (why wire.Reason, refused bool) {
	if role == wire.Writer && (v.phase != member || v.status.role == wire.Writer) {
		return wire.Left, true
	}
	switch {
	case len(v.clients) >= v.cfg.Clients:
		return wire.Full, true
	case role != wire.Client || kind == wire.Merge:
		return 0, false
	case kind == wire.Spare:
		return wire.Full, v.addressFull(c) || v.enoughClientsAt(c)
	}
	return wire.Full, v.gatewayFor(c).Record != nil
}

func (v *View) dueRole() wire.Role {
	switch {
	case v.cfg.Writer:
		return wire.Writer
	case v.env.Dialable() != Yes || !v.reached(v.status.ousted.due):
		return wire.Client
	}
	return wire.Member
}

// reviewRole follows the host's word, and tells the neighbours of a change.
func (v *View) reviewRole() {
	s, role := &v.status, v.dueRole()
	if role == s.role || v.phase != member {
		return
	}
	s.role, s.trial = role, timer{}
	v.vacated(true)
	v.shuffle = timer{}
	for i := range v.links {
		v.tellRole(&v.links[i], i == 0)
	}
	for i := range v.clients {
		v.tellRole(&v.clients[i], false)
	}
}

// tellRole brings a neighbour up to date. A new member joins through its first server,
// and stays with the others only if they have a slot to spare.
func (v *View) tellRole(l *link, joining bool) {
	if l.role == wire.Unsaid || l.as == v.status.role || l.visit == errand {
		return
	}
	m := wire.Request{Link: l.id, Role: v.status.role}
	if l.as = m.Role; joining && m.Role == wire.Member {
		m.Kind, l.joining, v.search.calm = wire.Join, true, v.now.Add(introductions)
	}
	v.env.Send(l.Contact, m)
}

// onRoleChange moves a neighbour between the clients and the active view, or ends the
// link if there is no room. Nobody becomes a writer, or ceases to be one.
func (v *View) onRoleChange(l link, m wire.Request) {
	if l.role == m.Role || l.role == wire.Unsaid || m.Role == wire.Unsaid || max(l.role, m.Role) == wire.Writer {
		return
	}
	if l.visit != resident {
		v.neighbor(l.ID).role = m.Role
		v.env.RoleChanged(l.ID, m.Role)
		return
	}
	why, refused := v.refusalOf(l.Contact, m.Role, wire.Urgent)
	if m.Role == wire.Member {
		why, refused = wire.Refused, !v.hasSlotFor(l.Contact) && (m.Kind == wire.Spare || !v.evictFor(l.Contact, false))
	}
	if refused || !v.withinRequestRate(l.ID) {
		v.unlink(l.ID, Evicted)
		v.turnAway(l.Contact, l.id, m.Role, why)
		return
	}
	take(&v.links, l.ID)
	take(&v.clients, l.ID)
	v.reconsider()
	v.env.RoleChanged(l.ID, m.Role)
	if l.role = m.Role; l.role.Served() {
		v.clients = append(v.clients, l)
		v.vacated(true)
		return
	}
	if v.links = append(v.links, l); m.Kind == wire.Join && v.walks.allow(v.now, gossipRate) {
		v.introduce(l.Contact)
	}
}

// noteOusting follows our eviction from a young link.
func (v *View) noteOusting() {
	if s := &v.status; s.role == wire.Member && v.short() && !s.oustings.allow(v.now, oustingRate) {
		v.schedule(&s.ousted, oustedBackoff)
	}
}

// askForTrial has a server ask a third peer to dial us. Its own dial would prove nothing,
// since a firewall lets in whom we have called.
func (v *View) askForTrial() {
	s := &v.status
	hasRoles := func(l link) bool { return l.role == wire.Member }
	if s.role != wire.Client || v.env.Dialable() != Perhaps || !slices.ContainsFunc(v.links, hasRoles) || !v.reached(s.trial.due) {
		return
	}
	v.schedule(&s.trial, trialBackoff)
	v.env.Send(pick(v, v.links, hasRoles).Contact, wire.Trial{Client: v.env.Self()})
}

// holdTrial asks another neighbour to dial a client. Among a few, the first trial pairs it with
// everyone before it, since those that are no contacts would otherwise never meet. Only one of
// each pair dials, or neither could tell the other's dial from an answer to its own.
func (v *View) holdTrial(client *link, m wire.Trial) {
	// A crowd on one address needs its few dials and connections to reach its gateways.
	crowd := v.gatewayFor(wire.Contact{Address: client.Address}).Record != nil
	others := slices.DeleteFunc(slices.Concat(v.links, v.clients), func(l link) bool {
		return l.ID == client.ID || l.role != wire.Member && l.role != wire.Client || crowd && l.Address == client.Address
	})
	first := !client.tried
	if client.tried = true; len(others) > 0 && (!first || !v.amongFew()) {
		v.env.Send(others[v.cfg.Rand.IntN(len(others))].Contact, m)
		return
	}
	for _, l := range others {
		switch {
		case l.role == wire.Member || l.Record == nil:
			v.env.Send(l.Contact, m)
		case cmp.Or(l.since.Compare(client.since), cmp.Compare(l.ID, client.ID)) < 0:
			v.env.Send(client.Contact, wire.Trial{Client: l.Contact})
		}
	}
}

// tryTurnedAway holds a trial for a client that the pool has no room for. If it can be
// dialled it needs no place there, and is the very server that the swarm lacks.
func (v *View) tryTurnedAway(c wire.Contact) {
	if c.Record == nil || len(v.clients) < v.cfg.Clients {
		return
	}
	others := slices.Concat(v.links, v.clients)
	l := pick(v, others, func(l link) bool { return l.role == wire.Member || l.role == wire.Client })
	if l != nil && v.turnedAway.allow(v.now, turnedAwayRate) {
		v.env.Send(l.Contact, wire.Trial{Client: c})
	}
}

func (v *View) amongFew() bool { return len(v.links)+len(v.clients)+len(v.passive) <= v.cfg.Active }

func (v *View) onTrial(from peer.ID, m wire.Trial) {
	c := m.Client
	switch {
	case !v.withinGossipRate(from) || c.ID == v.cfg.Self:
	case c.ID == from:
		v.holdTrial(v.neighbor(from), m)
	case v.phase == member && !v.engaged(c.ID) && !v.shuns(c.ID) && v.mayAsk(fromTrial) && v.dials.allow(v.now, dialRate):
		v.ask(c, wire.Spare, fromTrial).reserved = v.now
	}
}
