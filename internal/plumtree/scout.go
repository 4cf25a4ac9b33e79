package plumtree

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Scouting builds a publisher's tree: its header floods the overlay, and each
// node takes as its parent the neighbour that it heard it from first.
const (
	// ScoutAfter is the silence after which a publisher scouts again.
	ScoutAfter = time.Second
	// farther is by how much a round trip exceeds our shortest for its link to be long.
	farther = 50 * time.Millisecond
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

func (u *upstream) onScout(l *link, m wire.Scout) {
	h := m.Header
	if h.Direct {
		return
	}
	s := u.witness(l, h)
	if s == u.sources.own {
		return
	}
	e := s.edge(l)
	e.claim = max(e.claim, h.Last())
	u.noteStart(s, m.Start, h, u.now-m.Age, m.Expired)
	if m.Expired && h.Last() == s.top.Last() {
		s.topBorn = min(s.topBorn, u.now-m.Age)
	}
	if m.Expired {
		if e.feeds() && e.has > s.received && m.Age < u.cfg.HistoryAge/2 { // It had confirmed or announced them.
			u.blame(s, l)
		}
		if e.noteWatermark(h.Last()); !e.needsResend() {
			e.low = max(e.low, h.Last()+1)
		}
	} else if !u.doubts(l) { // Otherwise the tree would grow below a neighbour that feeds nobody.
		u.follow(s, l, h)
	}
	u.repair(s)
}

// follow makes l our parent if its scout is the best way to the batch. The payload takes a
// round trip more, so the first scout is not the best if it has come over a long link. Such a
// neighbour is asked all the same, by repair, but the tree grows from us only with its payload.
func (u *upstream) follow(s *source, l *link, h *batch.Header) {
	switch p := s.parent; {
	case s.phase != started && l.rtt > u.links.shortestRTT()+farther:
	case s.sight(h):
		u.adopt(s, l)
		u.down.spread(s, h)
	case h.Last() == s.scouted && h.Last() > s.received && p != nil && s.edge(p).has < h.Last() && u.now+l.rtt+2*betterBy < s.askedAt+p.rtt:
		u.graft(s, l)
		s.parent = l
	}
}

// sight reports whether a scouted batch is news.
func (s *source) sight(h *batch.Header) bool {
	if h.Last() <= max(s.scouted, s.received) {
		return false
	}
	s.scouted = h.Last()
	return true
}

// adopt makes parent the only feeder of s.
func (u *upstream) adopt(s *source, parent *link) {
	if e := s.edge(parent); e.supply == eager && u.now-s.askedAt > graftLife {
		e.supply = lazy
	}
	u.graft(s, parent)
	s.parent = parent
	for l := range u.links.of(s) {
		if l != parent {
			u.prune(s, l)
		}
	}
}

// spread passes a scouted batch on to the neighbours that have not heard of it.
func (d *downstream) spread(s *source, h *batch.Header) {
	en := s.log.After(h.Last() - 1)
	push := en != nil && d.worthPushing(s, en)
	for l := range d.links.of(s) {
		e := s.edge(l)
		if l.phase != open || max(e.told, e.claim) >= h.Last() {
			continue
		}
		e.told = h.Last()
		if !push || l.pausedUntil != 0 || !d.offer(l, d.data(s, l, en)) {
			d.env.Send(l.peer, wire.Scout{Header: h, Start: d.startFor(s, l, true)})
		} else if e.sent+1 == h.First {
			e.sent = h.Last()
		}
	}
}

// worthPushing reports whether a scouted batch goes out whole rather than as its header.
func (d *downstream) worthPushing(s *source, en *history.Entry) bool {
	size := len(en.Batch.Body)
	if s == d.sources.own || size <= smallBody {
		return true
	}
	// Two hops make degree squared copies, few of which may land on one node.
	degree := len(d.links.slots) - 1
	return size <= mediumBody && en.Via == s.id.Publisher && en.Batch.First == s.share.Sure &&
		d.links.contacts >= max(largeSwarm, degree*degree*3/4)
}
