package hyparview

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// evictionRate limits the links that other peers can make us give up.
var evictionRate = rate{burst: 4, interval: 250 * time.Millisecond}

// keptChoices is the fewest neighbours of our own choosing that no Request can evict,
// so that a flood of joins cannot surround us. In a large view it is a quarter.
const keptChoices = 2

func (v *View) quarter() int { return (v.cfg.Active + 3) / 4 }

func (v *View) choices() int { return count(v.links, func(l link) bool { return l.chosen }) }

// merit is -1 for a peer that has broken promises, 0 for a stranger, and 1 for one that has been
// of use. Finer steps would only favour those with luck in the trees.
func (v *View) merit(p peer.ID) int { return cmp.Compare(v.env.Standing(p), 0) }

// A claim is a peer's to a slot that is taken.
type claim struct {
	wire.Contact
	chosen  bool         // by us, so that neither evictionRate nor keptChoices applies
	near    bool         // it replaces a random link, whatever its length, so that those left are still random
	partner wire.Contact // loses a link by the same trade; may be zero
	offered peer.ID      // the neighbour that we have named for that trade
}

// victim returns the neighbour that gives way to a claim, or nil. In order, that is one on the
// address with the most neighbours, in a range that has too many, of least merit, and not near.
func (v *View) victim(c claim) *link {
	protect := !c.chosen && v.choices() <= max(keptChoices, v.quarter())
	addressFull, rangeFull := v.addressFull(c.Contact), v.inRange(c.Range) >= v.mostPerRange()
	return pickLeast(v, v.links, func(l link) (rank int, eligible bool) {
		if protect && l.chosen || addressFull && l.Address != c.Address || rangeFull && l.Range != c.Range ||
			l.ID == c.partner.ID || l.ID == v.insisted.ID || c.near && l.near {
			return 0, false
		}
		if l.ID == c.offered {
			return -1 << 30, true
		}
		if rank = -32*v.sharing(l.Address) + 2*v.merit(l.ID); v.crowds(l.Range) {
			rank -= 16
		}
		if slices.Contains(v.insisted.earlier, l.ID) {
			rank += 1 << 20
		}
		if l.near || c.chosen && l.chosen && v.choices() <= v.quarter() {
			rank++
		}
		return rank, true
	})
}

// evict frees a slot, and returns who had it. That peer is referred to the claim's partner, or
// else to the claimant, so that the link is rerouted rather than cut.
func (v *View) evict(c claim) (evicted wire.Contact, ok bool) {
	if v.cfg.Active == 1 && v.phase == member {
		return evicted, false // it would only leave another peer alone, which would ask in turn
	}
	victim := v.victim(c)
	if victim == nil || !c.chosen && !v.evictions.allow(v.now, evictionRate) {
		return evicted, false
	}
	reason := wire.Evicted
	if v.addressFull(c.Contact) {
		reason = wire.Full
	}
	if !c.chosen && !c.near {
		v.noteEviction()
	}
	l, _ := v.unlink(victim.ID, Evicted)
	if c.partner.Record == nil {
		c.partner = c.Contact
	}
	v.disconnect(l.Contact, l.id, reason, v.sample(l.ID, c.partner))
	v.met(l.Contact, refusedSpare)
	return l.Contact, true
}

func (v *View) evictFor(c wire.Contact, chosen bool) bool {
	_, ok := v.evict(claim{Contact: c, chosen: chosen})
	return ok
}
