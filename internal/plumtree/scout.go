package plumtree

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Scouting builds a publisher's tree: its header floods the overlay, and each
// node takes as its parent the neighbour that it heard it from first.
const (
	// scoutAfter is the silence after which a publisher scouts again.
	scoutAfter = time.Second
	// graftLife is the age at which a scout renews a Graft. The parent may have
	// forgotten the source before we did, and its children with it.
	graftLife = time.Minute
	// smallBody is the largest body that is flooded whole: it is not much
	// larger than its header, and saves the round trip of a Graft.
	smallBody = 128
	// mediumBody is the largest body that a new publisher's neighbours push on
	// unasked. In a large swarm most who get it would graft them anyway.
	mediumBody = 2 << 10
	// largeSwarm is the fewest other members for which that holds.
	largeSwarm = 48
)

func (t *Tree) onScout(l *link, m wire.Scout) {
	h := m.Header
	if h.Direct {
		return
	}
	s := t.witness(h)
	if s == t.own.source {
		return
	}
	e := t.edge(s, l)
	e.claim = max(e.claim, h.Last())
	t.noteStart(s, m.Start, h, t.now)
	if m.Expired {
		e.has = max(e.has, h.Last())
		if !e.dropped {
			e.low = max(e.low, h.Last()+1)
		}
	} else if t.sight(s, h) {
		t.adopt(s, l)
		t.spread(s, h)
	}
	t.repair(s)
}

// sight reports whether a scouted batch is news.
func (t *Tree) sight(s *source, h *batch.Header) bool {
	if h.Last() <= max(s.scouted, s.got) {
		return false
	}
	s.scouted = h.Last()
	return true
}

// adopt makes l the only feeder of s.
func (t *Tree) adopt(s *source, parent *link) {
	if t.now-s.askedAt > graftLife {
		t.edge(s, parent).feeds = false
	}
	t.graft(s, parent)
	s.parent = parent
	for l := range t.eachLink {
		if l != parent {
			t.prune(s, l)
		}
	}
}

// spread passes a scouted batch on to the neighbours that have not heard of it.
func (t *Tree) spread(s *source, h *batch.Header) {
	en := s.after(h.Last() - 1)
	push := en != nil && t.worthPushing(s, en)
	for l := range t.eachLink {
		e := t.edge(s, l)
		if !l.synced || max(e.told, e.claim) >= h.Last() {
			continue
		}
		e.told = h.Last()
		if push && l.pausedUntil == 0 && t.env.Offer(l.peer, t.data(s, l, en)) {
			if e.sent+1 == h.First {
				e.sent = h.Last()
			}
			continue
		}
		t.env.Send(l.peer, wire.Scout{Header: h, Start: t.scoutStart(s, l)})
	}
}

// worthPushing reports whether a scouted batch goes out whole rather than as its header.
func (t *Tree) worthPushing(s *source, en *Entry) bool {
	size := len(en.batch.Body)
	if s == t.own.source || size <= smallBody {
		return true
	}
	// Two hops make degree squared copies, few of which may land on one node.
	degree := len(t.links)
	return size <= mediumBody && en.via == s.id.Publisher && en.batch.First == s.first &&
		t.contacts >= max(largeSwarm, degree*degree*3/4)
}

// SetContacts tells how many members we know of besides our neighbours.
func (t *Tree) SetContacts(n int) { t.contacts = n }

// scoutStart is startFor for a source that we may have only just heard of ourselves.
func (t *Tree) scoutStart(s *source, l *link) wire.Start {
	if !s.started && s.first != 0 && s.firstBorn >= l.horizon && t.horizon <= l.horizon {
		return wire.Start{Seq: s.first, Age: t.now - s.firstBorn}
	}
	return t.startFor(s, l, true)
}
