package plumtree

import (
	"hash/maphash"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// A bookmark is where our readers stopped in a source that we have forgotten. Should
// it return, however much later, they get a gap for what they missed, and nothing twice.
type bookmark struct {
	reached uint64
	at      instant // when that seq was published, at the latest
}

// bookmarks keeps those of the last MaxSources sources that were forgotten, in about
// 60 bytes each. They go by a keyed hash, with which no peer can make two collide.
type bookmarks struct {
	seed  maphash.Seed
	byKey map[uint64]bookmark
	order deque.Deque[uint64] // the keys, oldest first
	// lostThrough is the time of the newest that has gone. Of messages up to then we
	// cannot tell whether we have had them.
	lostThrough instant
}

func (b *bookmarks) find(id batch.Source) bookmark {
	if b.byKey == nil {
		return bookmark{}
	}
	return b.byKey[maphash.Comparable(b.seed, id)]
}

func (b *bookmarks) note(id batch.Source, m bookmark) {
	if b.byKey == nil {
		b.seed, b.byKey = maphash.MakeSeed(), make(map[uint64]bookmark)
	}
	key := maphash.Comparable(b.seed, id)
	if _, known := b.byKey[key]; !known {
		b.order.PushBack(key)
	}
	if b.byKey[key] = m; b.order.Len() > MaxSources {
		oldest := b.order.PopFront()
		b.lostThrough = max(b.lostThrough, b.byKey[oldest].at+holeGrace) // Others date a message a little later.
		delete(b.byKey, oldest)
	}
}
