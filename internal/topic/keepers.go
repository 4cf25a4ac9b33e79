package topic

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	maxKeepers = 8
	// A keeper says so again at this interval, and is forgotten after three.
	advertEvery = 10 * time.Minute
)

// A keeper is a member that says that it retains the topic.
type keeper struct {
	wire.Contact
	saidAt       instant
	failingSince instant // 0 while it answers
	retryAt      instant
	slowUntil    instant // it is asked for no repair, whatever it says meanwhile
}

// keepers is those that we know of. Word of each floods the overlay, and opens every link.
type keepers struct {
	known    []*keeper
	self     keeper
	advertAt instant
	insisted *keeper
	// As of the last step before the topic's end: how many are neighbours, and whether any neighbour could have named one.
	linked int
	met    bool
}

func (k *keeper) usable(t *Topic) bool {
	return t.now < k.saidAt+3*advertEvery && (k.failingSince == 0 || t.now < k.failingSince+t.cfg.Timeout) && !t.shuns(k.ID)
}

func (all *keepers) find(p peer.ID) *keeper {
	if i := slices.IndexFunc(all.known, func(k *keeper) bool { return k.ID == p }); i >= 0 {
		return all.known[i]
	}
	return nil
}

func (all *keepers) any(t *Topic) bool { return all.choose(t, nil, true) != nil }

// choose returns the best keeper that is not ruled out, or nil: ourselves if that may be,
// then one that answers, and of those a neighbour.
func (all *keepers) choose(t *Topic, ruledOut []*keeper, local bool) (best *keeper) {
	if local && t.retention != nil && !slices.Contains(ruledOut, &all.self) {
		return &all.self
	}
	for _, k := range all.known {
		if !k.usable(t) || slices.Contains(ruledOut, k) {
			continue
		}
		if best == nil || k.retryAt < best.retryAt || k.retryAt == best.retryAt && t.neighbors.find(k.ID) != nil {
			best = k
		}
	}
	return best
}

// wasted notes a wait in vain. Were each gap worth another, a keeper could hold a reader up for good.
func (k *keeper) wasted(t *Topic, d time.Duration) { k.slowUntil = t.now + 2*d }

// andSlow returns a copy of a list, with the keepers that have lately wasted our time.
func (all *keepers) andSlow(t *Topic, list []*keeper) []*keeper {
	list = slices.Clone(list)
	for _, k := range all.known {
		if t.now < k.slowUntil && !slices.Contains(list, k) {
			list = append(list, k)
		}
	}
	return list
}

func (k *keeper) fail(t *Topic) {
	if k.retryAt = t.now + t.cfg.Timeout/20; k.failingSince == 0 {
		k.failingSince = max(t.now, 1)
	}
}

func (t *Topic) forgetKeeper(p peer.ID) {
	if k := t.keepers.find(p); k != nil {
		k.failingSince = -never / 2
		t.dropFetches(p)
	}
}

// introduceKeepers opens a link.
func (t *Topic) introduceKeepers(p peer.ID) {
	if t.retention != nil {
		t.env.Send(wire.Contact{ID: p}, wire.Keeper{})
	}
	for _, k := range t.keepers.known {
		if k.ID != p && k.Record != nil && k.usable(t) {
			t.env.Send(wire.Contact{ID: p}, wire.Keeper{Contact: k.Contact, Age: t.now - k.saidAt})
		}
	}
}

func (t *Topic) onKeeper(from wire.Contact, m wire.Keeper) {
	n, all := t.neighbors.find(from.ID), &t.keepers
	if n == nil || n.writer || m.Contact.ID == t.cfg.Self.Publisher {
		return
	}
	firstHand := m.Contact.ID == ""
	if firstHand {
		m.Contact, m.Age, n.keeps = from, 0, true
	}
	heard := &keeper{Contact: m.Contact, saidAt: t.now - m.Age}
	k := all.find(heard.ID)
	news := k == nil || heard.saidAt > k.saidAt+t.cfg.Timeout/2
	if !heard.usable(t) || !news && !firstHand {
		return
	}
	if k != nil {
		heard.slowUntil = k.slowUntil
		*k = *heard
	} else if !all.add(t, heard, firstHand) {
		return
	}
	for _, other := range t.neighbors {
		if news && other != n && heard.Record != nil && !t.cfg.PublishOnly {
			t.env.Send(wire.Contact{ID: other.id}, m)
		}
	}
}

// add reports whether there was room. Hearsay pushes out no keeper that still answers.
func (all *keepers) add(t *Topic, k *keeper, firstHand bool) bool {
	i := slices.IndexFunc(all.known, func(old *keeper) bool { return !old.usable(t) })
	if i < 0 && firstHand {
		i = slices.IndexFunc(all.known, func(old *keeper) bool { return t.neighbors.find(old.ID) == nil })
	}
	switch {
	case len(all.known) < maxKeepers:
		all.known = append(all.known, k)
	case i >= 0:
		all.known[i] = k
	default:
		return false
	}
	return true
}

func (t *Topic) advanceKeepers() {
	all := &t.keepers
	if t.retention != nil && t.now >= all.advertAt {
		all.advertAt = t.now + advertEvery
		for _, n := range t.neighbors {
			t.env.Send(wire.Contact{ID: n.id}, wire.Keeper{})
		}
	}
	if !t.cfg.Durable {
		return
	}
	all.linked, all.met = t.neighbors.keepers(), t.ledger.linked()
	if k := all.insisted; all.linked < t.cfg.Confirmations && (k == nil || k.failingSince != 0 || t.neighbors.keeps(k.ID)) {
		linked := slices.DeleteFunc(slices.Clone(all.known), func(k *keeper) bool { return t.neighbors.find(k.ID) == nil })
		if next := all.choose(t, linked, false); next != nil && next != k {
			all.insisted = next
			t.view.Insist(t.time(), next.Contact)
		}
	}
}

func (all neighbors) keeps(p peer.ID) bool {
	n := all.find(p)
	return n != nil && n.keeps
}

func (all neighbors) keepers() (count int) {
	for _, n := range all {
		if n.keeps {
			count++
		}
	}
	return count
}

// A use is a part of the topic that needs a peer's stream. The last to let go releases it.
type use uint8

const (
	usedByView use = 1 << iota
	usedToFetch
	usedToServe
)

func (t *Topic) sendFor(u use, to wire.Contact, m wire.Message) {
	t.uses[to.ID] |= u
	t.env.Send(to, m)
}

func (t *Topic) letGo(u use, p peer.ID) {
	if t.uses[p] &^= u; t.uses[p] == 0 {
		delete(t.uses, p)
		t.env.Release(p)
	}
}
