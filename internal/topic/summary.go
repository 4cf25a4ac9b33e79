package topic

import (
	"slices"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// A summary stands for the events that a subscription has dropped.
// It is bounded: one gap for each source and kind, and the net change for each neighbour.
type summary struct {
	gaps      deque.Deque[gapKey]
	counts    map[gapKey]uint64       // has exactly the keys in gaps
	pending   map[peer.ID]int         // how many of them each publisher has
	next      map[batch.Source]uint64 // the first seq of each source's gaps, which may be of mixed kinds
	neighbors []Event
}

type gapKey struct {
	source batch.Source
	kind   Kind
}

func (s *summary) empty() bool { return s.gaps.Len() == 0 && len(s.neighbors) == 0 }

// precedes reports whether something in the summary may have to be read before e.
func (s *summary) precedes(e *Event) bool {
	if e.Kind != Messages && !e.Kind.IsGap() {
		return len(s.neighbors) > 0
	}
	return s.pending[e.publisher()] > 0 || s.pending[""] > 0
}

func (s *summary) add(e Event) {
	if !e.Kind.IsGap() {
		// One peer's events alternate, so two of them cancel out.
		before := len(s.neighbors)
		if s.neighbors = slices.DeleteFunc(s.neighbors, func(other Event) bool { return other.Peer == e.Peer }); len(s.neighbors) == before {
			s.neighbors = append(s.neighbors, e)
		}
		return
	}
	key := gapKey{e.Source, e.Kind}
	if _, known := s.counts[key]; !known && len(s.counts) >= plumtree.MaxSources {
		key.source = batch.Source{}
	}
	if s.counts == nil {
		s.counts, s.pending, s.next = make(map[gapKey]uint64), make(map[peer.ID]int), make(map[batch.Source]uint64)
	}
	if e.First > 0 && key.source == e.Source && s.next[e.Source] == 0 {
		s.next[e.Source] = e.First
	}
	if _, known := s.counts[key]; !known {
		s.gaps.PushBack(key)
		s.pending[key.source.Publisher]++
	}
	s.counts[key] += e.Count
}

func (s *summary) take() (e Event) {
	if s.gaps.Len() == 0 {
		e, s.neighbors = s.neighbors[0], s.neighbors[1:]
		return e
	}
	key := s.gaps.PopFront()
	e = Event{Kind: key.kind, Source: key.source, Count: s.counts[key]}
	if first := s.next[key.source]; first > 0 && key.kind != GapUncertain {
		e.First, s.next[key.source] = first, first+e.Count
	}
	if s.pending[key.source.Publisher]--; s.pending[key.source.Publisher] == 0 {
		delete(s.pending, key.source.Publisher)
	}
	delete(s.counts, key)
	if s.counts[gapKey{key.source, GapLagged}]+s.counts[gapKey{key.source, GapExpired}] == 0 {
		delete(s.next, key.source)
	}
	if s.gaps.Len() == 0 {
		s.counts, s.pending, s.next = nil, nil, nil // A map keeps its room.
	}
	return e
}
