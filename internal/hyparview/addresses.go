package hyparview

import (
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
	v.acquaint(c, false)
	if v.standing.shunned++; v.standing.shunned <= mostShuns {
		v.standing.trial = timer{} // As a member we would need no place here.
	}
	if t := v.target(c.ID); t != nil {
		t.wait = max(t.wait, fullWait/2) // to be doubled
	}
}

// insistsAsClient reports whether we have been sent onward so often that our whole address must be
// out of each other's reach. Then a server takes us as far as its host does.
func (v *View) insistsAsClient() bool {
	return v.standing.role == wire.Client && v.standing.shunned >= mostShuns
}

// makeRoomOnAddress refers one neighbour on a new client's address to a member there, if that
// is full: the oldest client that may find another place, or else one of three or more members.
func (v *View) makeRoomOnAddress(c wire.Contact) {
	there := func(l link) bool { return l.Address == c.Address }
	if !v.addressFull(c) {
		return
	}
	var victim *link
	if i := slices.IndexFunc(v.clients, func(l link) bool { return there(l) && isClient(l) && !l.insisted }); i >= 0 {
		victim = &v.clients[i]
	} else if count(v.links, there) < 3 {
		return
	} else {
		victim = pick(v, v.links, there)
	}
	l, _ := v.unlink(victim.ID, Evicted)
	v.disconnect(l.Contact, l.id, wire.Full, v.sample(l.ID, pick(v, v.links, there).Contact))
}
