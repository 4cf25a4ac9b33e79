package hyparview

import (
	"math"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// An entry is an element of one of the View's lists of peers.
type entry interface{ peerID() peer.ID }

func (l link) peerID() peer.ID      { return l.ID }
func (r request) peerID() peer.ID   { return r.ID }
func (c candidate) peerID() peer.ID { return c.ID }
func (t tombstone) peerID() peer.ID { return t.id }
func (t *target) peerID() peer.ID   { return t.ID }
func (c caller) peerID() peer.ID    { return c.id }
func (h hint) peerID() peer.ID      { return h.ID }

func (g gauge) peerID() peer.ID    { return g.ID }
func (s sounding) peerID() peer.ID { return s.id }

func index[E entry](list []E, p peer.ID) int {
	for i := range list {
		if list[i].peerID() == p {
			return i
		}
	}
	return -1
}

// find returns p's entry, valid until the list changes, or nil.
func find[E entry](list []E, p peer.ID) *E {
	if i := index(list, p); i >= 0 {
		return &list[i]
	}
	return nil
}

// take removes p's entry and returns it.
func take[E entry](list *[]E, p peer.ID) (e E, ok bool) {
	i := index(*list, p)
	if i < 0 {
		return e, false
	}
	e = (*list)[i]
	if *list = slices.Delete(*list, i, i+1); len(*list) == 0 {
		*list = nil // an idle View keeps no room for a past burst
	}
	return e, true
}

func ids[E entry](list []E) []peer.ID {
	out := make([]peer.ID, len(list))
	for i, e := range list {
		out[i] = e.peerID()
	}
	return out
}

func count[E any](list []E, match func(E) bool) (n int) {
	for _, e := range list {
		if match(e) {
			n++
		}
	}
	return n
}

// pick returns a random matching entry, valid until the list changes, or nil.
func pick[E any](v *View, list []E, match func(E) bool) *E {
	n := count(list, match)
	if n == 0 {
		return nil
	}
	n = v.cfg.Rand.IntN(n)
	for i := 0; ; i++ {
		if match(list[i]) {
			if n == 0 {
				return &list[i]
			}
			n--
		}
	}
}

// pickLeast returns a random one of the eligible entries that rank lowest, valid until the list changes, or nil.
func pickLeast[E any](v *View, list []E, rank func(E) (rank int, eligible bool)) *E {
	var least []int
	lowest := math.MaxInt
	for i, e := range list {
		if r, ok := rank(e); ok && r < lowest {
			lowest, least = r, append(least[:0], i)
		} else if ok && r == lowest {
			least = append(least, i)
		}
	}
	if len(least) == 0 {
		return nil
	}
	return &list[least[v.cfg.Rand.IntN(len(least))]]
}

// update gives old the record of c, if that is later.
func update(old *wire.Contact, c wire.Contact) {
	if c.Record != nil && (old.Record == nil || c.Record.Seq > old.Record.Seq) {
		old.Record = c.Record
	}
}

// refresh updates every copy that we hold of a peer's record.
func (v *View) refresh(c wire.Contact) {
	if l := v.neighbor(c.ID); l != nil {
		update(&l.Contact, c)
	}
	if r := find(v.requests, c.ID); r != nil {
		update(&r.Contact, c)
	}
	if p := find(v.passive, c.ID); p != nil {
		update(&p.Contact, c)
	}
	if a := find(v.acquaintances, c.ID); a != nil {
		update(&a.Contact, c)
	}
	if v.insisted.ID == c.ID {
		update(&v.insisted.Contact, c)
	}
	if g := find(v.survey.gauges, c.ID); g != nil {
		update(&g.Contact, c)
	}
	if t := v.target(c.ID); t != nil {
		update(&t.Contact, c)
	}
}
