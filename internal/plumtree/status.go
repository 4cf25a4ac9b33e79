package plumtree

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// A SourceStatus is how far we have got with one source.
type SourceStatus struct {
	batch.Source
	Delivered uint64    // or counted in a gap
	Latest    uint64    // the last seq that a signature vouches for
	Read      uint64    // by our readers and those of our subtree
	Parent    peer.ID   // or ""
	Active    time.Time // when either last moved
}

// Sources lists our own, if we have published, and then the verified ones, the last active first.
func (t *Tree) Sources() (all []SourceStatus) {
	add := func(s *source) {
		if s.top != nil {
			all = append(all, SourceStatus{
				Source: s.id, Delivered: s.delivered, Latest: max(s.delivered, s.top.Last()), Read: t.subtreeRead(s, nil),
				Parent: t.Parent(s.id), Active: t.origin.Add(max(s.activeAt, s.deliveredAt)),
			})
		}
	}
	add(t.sources.own)
	for p := t.sources.byActivity.Newest(); p != nil; p = p.Prev() {
		add(p.Value)
	}
	return all
}

// RoundTrip returns how long a neighbour took to answer the Ask that opened its link, or 0 if it has not.
func (t *Tree) RoundTrip(p peer.ID) time.Duration {
	if l := t.links.find(p); l != nil && l.phase != opening {
		return l.rtt
	}
	return 0
}
