package hyparview

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Relation is what a peer is to us.
type Relation uint8

// The relations. Those up to Visitor have a link.
const (
	Neighbor  Relation = iota // we are both members
	Server                    // we are its client or writer
	Client                    // it is ours
	Writer                    // it only publishes
	Visitor                   // either of us visits the other
	Asked                     // our Request has no answer yet
	Waiting                   // we will ask it again
	Unrelated                 // the View lists no such peer
)

// Linked reports whether the peer is a neighbour of any sort.
func (r Relation) Linked() bool { return r <= Visitor }

// A Peer is one that we have a link with, or are trying for one.
type Peer struct {
	wire.Contact
	Relation  Relation
	Bootstrap bool
	Since     time.Time // when the link came up
	Due       time.Time // of our next Request, while it is Waiting
}

// Peers lists each once: the links, oldest first, and then the others. It changes nothing.
func (v *View) Peers() (all []Peer) {
	places := make(map[peer.ID]int)
	add := func(p Peer) {
		if _, listed := places[p.ID]; !listed && (p.Relation != Waiting || !p.Due.IsZero() && !v.shuns(p.ID)) {
			places[p.ID], all = len(all), append(all, p)
		}
	}
	member := Neighbor
	if v.status.role.Served() {
		member = Server
	}
	for _, l := range v.links {
		add(Peer{Contact: l.Contact, Relation: member, Since: l.since})
	}
	for _, l := range v.clients {
		add(Peer{Contact: l.Contact, Relation: l.served(), Since: l.since})
	}
	for _, r := range v.requests {
		add(Peer{Contact: r.Contact, Relation: Asked})
	}
	if v.open() {
		for _, t := range v.targets {
			add(Peer{Contact: t.Contact, Relation: Waiting, Due: t.due})
		}
		if i := v.nextToRecall(); i >= 0 {
			add(Peer{Contact: v.acquaintances[i].Contact, Relation: Waiting, Due: v.recalls.due})
		}
	}
	add(Peer{Contact: v.insisted.Contact, Relation: Waiting, Due: v.insisted.due})
	for _, t := range v.targets {
		if i, listed := places[t.ID]; listed {
			all[i].Bootstrap = t.bootstrap
		}
	}
	return all
}

// served is the relation of a link outside the active view.
func (l link) served() Relation {
	switch {
	case l.visit != resident:
		return Visitor
	case l.role == wire.Writer:
		return Writer
	}
	return Client
}

// Retried returns how many peers are bootstrap peers, or lost neighbours that we retry.
func (v *View) Retried() int { return len(v.targets) }

// Retries reports whether p is one of those.
func (v *View) Retries(p peer.ID) bool { return v.target(p) != nil }
