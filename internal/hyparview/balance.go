package hyparview

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Clients gather at bootstrap peers, and at whoever was a member first. So members tell
// each other their loads, and a busy one refers some clients to its idlest neighbour. It does
// so once for each figure that it is told, so the moves end even if that one takes nobody.

var (
	balanceBackoff = backoff{first: time.Second, limit: time.Second}
	// moveRate keeps one neighbour from driving our clients away again and again.
	moveRate = rate{burst: 4, interval: time.Minute}
)

// balance is a link's part in that.
type balance struct {
	theirs, told int  // clients
	spent        bool // we have acted on theirs
	moves        bucket
}

func isClient(l link) bool { return l.role == wire.Client && l.visit == resident }

func (v *View) onLoad(from peer.ID, m wire.Load) {
	if l := find(v.links, from); l != nil {
		l.theirs, l.spent = m.Clients, l.spent && !l.moves.allow(v.now, moveRate)
	}
}

func (v *View) balanceClients() {
	load := count(v.clients, isClient)
	outdated := func(l link) bool { return l.role == wire.Member && max(load-l.told, l.told-load) > 2+l.told/8 }
	var idlest *link
	for i := range v.links {
		if l := &v.links[i]; l.role == wire.Member && !l.spent && load > 8+l.theirs+l.theirs/4 && (idlest == nil || l.theirs < idlest.theirs) {
			idlest = l
		}
	}
	if v.status.role != wire.Member || idlest == nil && count(v.links, outdated) == 0 {
		v.balancing = timer{}
		return
	}
	if !v.fired(&v.balancing, balanceBackoff) {
		return
	}
	if idlest != nil {
		moved := (load - idlest.theirs) / 4
		idlest.spent, load = true, load-moved
		for range moved {
			l, _ := v.unlink(pick(v, v.clients, isClient).ID, Evicted)
			v.disconnect(l.Contact, l.id, wire.Evicted, v.sample(l.ID, idlest.Contact))
		}
	}
	for i := range v.links {
		if l := &v.links[i]; outdated(*l) {
			l.told = load
			v.env.Send(l.Contact, wire.Load{Clients: load})
		}
	}
}
