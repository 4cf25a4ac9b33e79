package hyparview

import (
	"slices"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// One range of public addresses may have three quarters of the active view and half of the
// passive one. It has more only of what nobody else wants, since a swarm may live in one range.

func (v *View) mostPerRange() int { return max(1, v.cfg.Active-v.quarter()) }

// inRange counts the members among our neighbours that are in a range.
func (v *View) inRange(r wire.Range) int {
	if r == 0 {
		return 0
	}
	return count(v.links, func(l link) bool { return l.Range == r })
}

func (v *View) crowds(r wire.Range) bool { return v.inRange(r) > v.mostPerRange() }

// crowd returns the range that has more than its part of the active view, or 0.
func (v *View) crowd() wire.Range {
	if i := slices.IndexFunc(v.links, func(l link) bool { return v.crowds(l.Range) }); i >= 0 {
		return v.links[i].Range
	}
	return 0
}

// diversifies reports whether a peer that we are connected with is owed a slot of a crowd's.
func (v *View) diversifies(c wire.Contact) bool {
	crowd := v.crowd()
	return crowd != 0 && c.Range != crowd
}

// claims reports whether a contact's record has an address in a range.
func claims(c wire.Contact, r wire.Range) bool {
	return c.Record != nil && slices.Contains(c.Record.Ranges, r)
}

// mayReplace reports whether c may take old's place in the passive view.
func (v *View) mayReplace(old, c wire.Contact) bool {
	return c.Record == nil || !slices.ContainsFunc(c.Record.Ranges, func(r wire.Range) bool {
		return !claims(old, r) && 2*count(v.passive, func(other candidate) bool { return claims(other.Contact, r) }) >= v.cfg.Passive
	})
}
