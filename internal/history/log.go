package history

import (
	"sort"
	"time"
)

// A Log is the batches of one source. They rise in seq and never fall in Born, may
// have holes between them, and end with those that are pinned. Their times outlive them.
type Log struct {
	entries []*Entry
	pinned  int
	times   timeline
}

// Since returns the entries that end after seq. The result is valid until the log changes.
func (l *Log) Since(seq uint64) []*Entry {
	return l.entries[sort.Search(len(l.entries), func(i int) bool { return l.entries[i].Batch.Last() > seq }):]
}

// BornSince returns the entries that were published at t or later.
func (l *Log) BornSince(t time.Duration) []*Entry {
	return l.entries[sort.Search(len(l.entries), func(i int) bool { return l.entries[i].Born >= t }):]
}

// After returns the first entry that ends after seq, or nil.
func (l *Log) After(seq uint64) *Entry {
	if rest := l.Since(seq); len(rest) > 0 {
		return rest[0]
	}
	return nil
}

// Pinned returns the entries that cannot be evicted.
func (l *Log) Pinned() []*Entry { return l.entries[len(l.entries)-l.pinned:] }

// Cost returns the bytes of the entries that end after one seq, and by another.
func (l *Log) Cost(after, through uint64) int {
	span := l.Since(after)
	n := len(span) - len(l.Since(through))
	if n <= 0 {
		return 0
	}
	return int(span[n-1].offset-span[0].offset) + span[n-1].Batch.Cost()
}
