package plumtree

import (
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A node's share of a source is what was published since its horizon. This file says
// where a neighbour's share begins, and takes a neighbour's word for where ours does.

// owed returns the first seq of s that was published since l's horizon. If we
// joined later than the peer, earlier ones may be too, and it is not exact.
func (t *tables) owed(s *source, l *link) (seq uint64, born instant, exact bool) {
	if s.firstBorn >= l.horizon {
		return s.first, s.firstBorn, s.first == 1 || t.sources.horizon <= l.horizon
	}
	if since := s.log.BornSince(l.horizon); len(since) > 0 {
		return since[0].Batch.First, since[0].Born, true
	}
	return s.delivered + 1, t.now, true
}

// owes reports whether l's peer should have anything of s that we have had.
func (t *tables) owes(s *source, l *link) bool {
	seq, _, _ := t.owed(s, l)
	return s.phase == started && seq <= s.delivered
}

// startFor tells a peer that may be new to s where its share begins. Any peer
// may be when a scout ends a silence, since it may have forgotten s.
func (t *tables) startFor(s *source, l *link, scouted bool) wire.Start {
	if s.phase != started { // We have only just heard of it ourselves.
		if s.first != 0 && s.firstBorn >= l.horizon && t.sources.horizon <= l.horizon {
			return wire.Start{Seq: s.first, Age: t.now - s.firstBorn}
		}
	} else if seq, born, exact := t.owed(s, l); exact && (scouted || s.edge(l).has == 0) {
		return wire.Start{Seq: seq, Age: t.now - born}
	}
	return wire.Start{}
}

func (s *source) beginAt(seq uint64, born instant) {
	s.first, s.firstBorn, s.received = seq, born, seq-1
}

// noteStart takes a neighbour's word for where our share of a new source begins.
// The earliest claim wins, and none can reach past the signed header that it came with.
func (u *upstream) noteStart(s *source, start wire.Start, h *batch.Header, born instant) {
	if s.phase == started {
		return
	}
	if h.First == 1 && start.Seq == 0 {
		start = wire.Start{Seq: 1, Age: u.now - born}
	}
	if u.now-start.Age < u.sources.horizon-u.cfg.Timeout {
		return // The neighbour has yet to hear that our horizon has moved.
	}
	if start.Seq == 0 || start.Seq > h.First || s.first != 0 && start.Seq >= s.first {
		return
	}
	if s.first != 0 { // Our grafts so far asked for too little.
		for i := range s.edges {
			s.edges[i].low = 0
			s.edges[i].invalidate()
		}
	}
	s.beginAt(start.Seq, u.now-start.Age)
	if len(s.early) > 0 && s.early[0].Batch.First < s.first {
		s.beginAt(s.early[0].Batch.First, s.early[0].born)
	}
}
