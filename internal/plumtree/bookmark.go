package plumtree

import (
	"container/list"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// bookmarkLife lets memory come back after publishers have come and gone.
const bookmarkLife = time.Hour

// A bookmark is where our readers stopped in a source that we have forgotten.
// Should it return, they get a gap for what they missed, and nothing twice.
type bookmark struct {
	id             batch.Source
	first, reached uint64
	firstBorn, at  instant
}

// bookmarks keeps those of the last MaxSources sources that were forgotten.
type bookmarks struct {
	byID  map[batch.Source]*list.Element
	byAge list.List // oldest first
}

func (b *bookmarks) note(s *source, now instant) {
	if len(b.byID) == MaxSources {
		b.remove(b.byAge.Front())
	}
	if b.byID == nil {
		b.byID = make(map[batch.Source]*list.Element)
	}
	b.byID[s.id] = b.byAge.PushBack(bookmark{
		id: s.id, first: s.first, reached: max(s.delivered, s.top.Last()), firstBorn: s.firstBorn, at: now,
	})
}

func (b *bookmarks) remove(el *list.Element) bookmark {
	m := b.byAge.Remove(el).(bookmark)
	if delete(b.byID, m.id); len(b.byID) == 0 {
		b.byID = nil // A map keeps its room.
	}
	return m
}

// reached returns the last seq of a bookmark, or 0 if there is none.
func (b *bookmarks) reached(id batch.Source) uint64 {
	if el := b.byID[id]; el != nil {
		return el.Value.(bookmark).reached
	}
	return 0
}

// resume starts a newly verified source at its bookmark, if it has one.
func (b *bookmarks) resume(s *source) {
	if el := b.byID[s.id]; el != nil {
		m := b.remove(el)
		s.first, s.firstBorn, s.received = m.first, m.firstBorn, m.reached
		s.start()
	}
}

func (b *bookmarks) expiryAt() instant {
	if el := b.byAge.Front(); el != nil {
		return el.Value.(bookmark).at + bookmarkLife
	}
	return never
}

func (b *bookmarks) expire(now instant) {
	for b.expiryAt() <= now {
		b.remove(b.byAge.Front())
	}
}
