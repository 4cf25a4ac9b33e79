package plumtree

import (
	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// A bookmark is where our readers stopped in a source that we have forgotten.
// Should it return, they get a gap for what they missed, and nothing twice.
type bookmark struct {
	first, reached uint64
	firstBorn      instant
}

// bookmarks keeps those of the last MaxSources sources that were forgotten. One
// that is forgotten again keeps its place in the queue.
type bookmarks struct {
	byID  map[batch.Source]bookmark
	order deque.Deque[batch.Source]
}

func (b *bookmarks) note(s *source) {
	if b.byID == nil {
		b.byID = make(map[batch.Source]bookmark)
	}
	if _, known := b.byID[s.id]; !known {
		if b.order.Len() == MaxSources {
			delete(b.byID, b.order.PopFront())
		}
		b.order.PushBack(s.id)
	}
	b.byID[s.id] = bookmark{first: s.first, reached: max(s.mark, s.top.Last()), firstBorn: s.firstBorn}
}

// resume starts a newly verified source at its bookmark, if it has one.
func (b *bookmarks) resume(s *source) {
	if m, known := b.byID[s.id]; known {
		s.first, s.firstBorn, s.got = m.first, m.firstBorn, m.reached
		s.begin()
	}
}
