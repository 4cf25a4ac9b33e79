package hyparview

import (
	"cmp"
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// By default libp2p grants one IP address eight connections. If our neighbours took them
// all, nobody else from there could join through us. So once an address has its part, a
// newcomer from there takes the place of another from there, which is referred onward.

const (
	fullWait  = 5 * time.Second
	mostShuns = 6
)

// mostPerAddress leaves a swarm on one address enough neighbours.
func (v *View) mostPerAddress() int { return max(6, v.cfg.Active/2+2) }

// sharing counts the members among our neighbours that have an address. The empty one counts once.
func (v *View) sharing(address string) int {
	if address == "" {
		return 1
	}
	return count(v.links, func(l link) bool { return l.Address == address })
}

// addressFull reports whether the others on c's address have its part. Clients count only
// beside a member, since without one they have nowhere else to go.
func (v *View) addressFull(c wire.Contact) bool {
	there := func(l link) bool { return l.Address == c.Address && l.ID != c.ID && l.role != wire.Writer }
	members := count(v.links, there)
	return c.Address != "" && members > 0 && members+count(v.clients, there) >= v.mostPerAddress()
}

// enoughClientsAt reports whether to refuse a client that has other servers. A client, whose
// own links with clients are mostly left over from trials, keeps room to be a gateway.
func (v *View) enoughClientsAt(c wire.Contact) bool {
	most := v.mostPerAddress()
	if v.status.role.Served() {
		most = 1
	}
	return c.Address != "" && count(v.clients, func(l link) bool { return l.Address == c.Address }) >= most
}

// takeGateway follows the referral of a server that has no room for us, if we are a client
// with no other, and reports whether we are.
func (v *View) takeGateway(contacts []wire.Contact, redirects uint8) bool {
	if v.status.role != wire.Client || len(v.links) > 0 || len(contacts) == 0 {
		return false
	}
	v.learn(contacts[1:]) // The first may be a client, which is nobody's contact.
	if l := find(v.clients, contacts[0].ID); l != nil && isClient(*l) {
		v.links = append(v.links, *l)
		take(&v.clients, l.ID)
	} else if c, ok := v.referral(contacts); ok && redirects < maxRedirects {
		v.ask(c, wire.Urgent, fromFull).redirects = redirects + 1
	}
	return true
}

// gatewayFor returns a client on a new client's address for it to go through, if six from there
// are served already. They are likely on one private network, which no trial of ours can show.
func (v *View) gatewayFor(c wire.Contact) (gateway wire.Contact) {
	there := func(l link) bool { return l.Address == c.Address && l.ID != c.ID && isClient(l) }
	if c.Address == "" || count(v.clients, there) < v.mostPerAddress() {
		return gateway
	}
	if l := pick(v, v.clients, func(l link) bool { return there(l) && l.Record != nil }); l != nil {
		gateway = l.Contact
	}
	return gateway
}

// leaveGateways makes clients of our gateways once we have a member. They may come to rely on
// us now, and if we went on relying on them, we could all be an island unawares.
func (v *View) leaveGateways() {
	for i := slices.IndexFunc(v.links, isClient); i >= 0; i = slices.IndexFunc(v.links, isClient) {
		l, _ := take(&v.links, v.links[i].ID)
		v.clients = append(v.clients, l)
	}
}

func (v *View) hasSlotFor(c wire.Contact) bool {
	return len(v.links) < v.cfg.Active && !v.addressFull(c)
}

// noSlotFor says why. Full tells a peer that asking again only takes a connection from its address.
func (v *View) noSlotFor(c wire.Contact) wire.Reason {
	if v.addressFull(c) {
		return wire.Full
	}
	return wire.Refused
}

// shunIfFull leaves a peer to the slow retries of a node that is alone. The first comes
// late enough for our connection with it to have closed.
func (v *View) shunIfFull(c wire.Contact, reason wire.Reason) {
	if reason != wire.Full {
		return
	}
	v.addTombstone(c.ID)
	find(v.gone, c.ID).declined = true
	v.acquaint(c, false)
	if s := &v.status; len(v.links) == 0 && s.shunned < mostShuns && s.shuns.allow(v.now, rate{burst: 1, interval: fullWait / 2}) {
		s.shunned, s.trial = s.shunned+1, timer{} // As a member we would need no place here.
	}
	if t := v.target(c.ID); t != nil {
		t.wait = max(t.wait, fullWait/2) // to be doubled
	}
}

// insistsAsClient reports whether we have been sent onward so often that our whole address must be
// out of each other's reach. Then a server takes us as far as its host does.
func (v *View) insistsAsClient() bool {
	return v.status.role == wire.Client && v.status.shunned >= mostShuns
}

// makeRoomOnAddress refers one neighbour on a new client's address to another there, if that
// is full: the oldest client that may find another place, or else one of three or more members.
func (v *View) makeRoomOnAddress(c wire.Contact) {
	if !v.addressFull(c) && v.gatewayFor(c).Record == nil {
		return
	}
	there := func(l link) bool {
		return l.Address == c.Address && l.role != wire.Writer && l.Record != nil && l.ID != v.insisted.ID
	}
	var victim *link
	if i := slices.IndexFunc(v.clients, func(l link) bool { return there(l) && l.asked != wire.Merge }); i >= 0 {
		victim = &v.clients[i]
	} else if count(v.links, there) < 3 {
		return
	} else {
		victim = pick(v, v.links, there)
	}
	l, _ := v.unlink(victim.ID, Evicted)
	var next wire.Contact
	if other := cmp.Or(pick(v, v.links, there), pick(v, v.clients, there)); other != nil {
		next = other.Contact
	}
	v.disconnect(l.Contact, l.id, wire.Full, v.sample(l.ID, next))
}
