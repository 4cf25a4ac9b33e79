package plumtree

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// An Entry is a batch's place in the history.
type Entry struct {
	batch   *batch.Batch // nil once evicted
	source  *source
	via     peer.ID
	born    instant // when it was published, erring late
	stored  instant
	offset  int64 // the cost of the source's earlier batches
	readers int
}

// store appends b to what we hold of s, and delivers it.
func (t *Tree) store(s *source, b *batch.Batch, via peer.ID, born instant) *Entry {
	en := &Entry{batch: b, source: s, via: via, born: born, stored: t.now}
	if n := len(s.held); n > 0 {
		previous := s.held[n-1]
		en.born = max(born, previous.born) // owed searches by it
		en.offset = previous.offset + int64(previous.batch.Cost())
	}
	s.held = append(s.held, en)
	t.held += b.Cost()
	t.load.note(t.now, &s.busy, b.Cost())
	en.readers = t.env.Deliver(Delivery{Batch: b, Via: via, Entry: en})
	return en
}

// Read notes that one reader has taken an entry, or no longer counts.
func (t *Tree) Read(now time.Time, en *Entry) {
	if en.readers--; en.readers == 0 && en.batch != nil {
		t.setTime(now)
		t.report(en.source)
	}
}

func (t *Tree) evictFirst(s *source) {
	en := s.held[0]
	t.held -= en.batch.Cost()
	en.batch = nil
	s.held = dropFirst(s.held)
}

// evictAll drops the batches of s. Their entries stay in the history, empty,
// until they are half of it.
func (t *Tree) evictAll(s *source) {
	t.emptied += len(s.held)
	for len(s.held) > 0 {
		t.evictFirst(s)
	}
	if t.emptied <= t.history.Len()/2 {
		return
	}
	t.emptied = 0
	for range t.history.Len() {
		if en := t.history.PopFront(); en.batch != nil {
			t.history.PushBack(en)
		}
	}
}

// evictOldest drops the front of the history, which is also the first of its source.
func (t *Tree) evictOldest() {
	if en := t.history.PopFront(); en.batch != nil {
		t.evictFirst(en.source)
	}
}

// trim keeps the newest batch whatever it costs, so that a history the size of
// one message can pass that message on.
func (t *Tree) trim() {
	for t.held+t.parked > t.capacity && t.history.Len() > 1 {
		t.evictOldest()
	}
}

// Bytes returns what the history takes, and how much of that SetCapacity cannot free.
func (t *Tree) Bytes() (total, pinned int) {
	pinned = t.parked + t.own.unsealed + t.own.directBytes
	return t.held + pinned, pinned + t.own.unconfirmed
}

// SetCapacity lowers the history's size below the configured one, or lifts that again.
func (t *Tree) SetCapacity(bytes int) {
	t.capacity = min(bytes, t.cfg.HistoryBytes)
	for t.held+t.parked > t.capacity && t.history.Len() > 0 && t.capacity < t.cfg.HistoryBytes {
		t.evictOldest()
	}
}

func (t *Tree) expiryAt() instant {
	at := t.bookmarks.expiryAt()
	if t.history.Len() > 0 {
		at = t.history.Front().stored + t.cfg.HistoryAge
	}
	if en := t.own.oldestUnconfirmed(); en != nil {
		at = min(at, en.stored+t.cfg.HistoryAge)
	}
	if s := t.longestIdle(); s != nil {
		at = min(at, t.forgetAt(s))
	}
	return at
}

func (t *Tree) forgetAt(s *source) instant { return s.activeAt + t.cfg.HistoryAge + watermarkLife }

func (t *Tree) expire() {
	t.bookmarks.expire(t.now)
	limit := t.now - t.cfg.HistoryAge
	for t.history.Len() > 0 && t.history.Front().stored <= limit {
		t.evictOldest()
	}
	for en := t.own.oldestUnconfirmed(); en != nil && en.stored <= limit; en = t.own.oldestUnconfirmed() {
		t.dropUnconfirmed(en)
	}
	for s := t.longestIdle(); s != nil && t.forgetAt(s) <= t.now; s = t.longestIdle() {
		t.forget(s)
	}
}

// Replay returns the batches held that were published within the last d, in
// an order that keeps each source's. Between two of one source, lost counts the
// messages that are missing.
func (t *Tree) Replay(now time.Time, d time.Duration, deliver func(Delivery), lost func(batch.Source, uint64)) {
	t.setTime(now)
	var entries []*Entry
	for _, s := range t.allSources() {
		for _, en := range s.held {
			if en.born >= t.now-d {
				entries = append(entries, en)
			}
		}
	}
	slices.SortStableFunc(entries, func(a, b *Entry) int { return cmp.Compare(a.born, b.born) })
	reached := make(map[*source]uint64)
	for _, en := range entries {
		if seq, ok := reached[en.source]; ok && seq+1 < en.batch.First {
			lost(en.source.id, en.batch.First-seq-1)
		}
		deliver(Delivery{Batch: en.batch, Via: en.via})
		reached[en.source] = en.batch.Last()
	}
	for _, en := range entries {
		if s := en.source; en == s.held[len(s.held)-1] && reached[s] < s.mark {
			lost(s.id, s.mark-reached[s])
		}
	}
}
