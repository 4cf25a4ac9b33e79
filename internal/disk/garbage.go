package disk

import (
	"bytes"
	"context"
	"path"
	"slices"

	"github.com/syndtr/goleveldb/leveldb"
	"github.com/syndtr/goleveldb/leveldb/util"
)

// LevelDB frees a deleted value only when a compaction happens to pass, and in a log that may be never.
// So each batch notes the ranges in which it deletes, under keys that no datastore key can be: "!first\x00last".
const (
	garbagePrefix = "!"
	maxNotes      = 1 << 16 // for one collection
)

func noteGarbage(b *leveldb.Batch, deleted []string) {
	slices.Sort(deleted)
	for len(deleted) > 0 {
		n, parent := 1, path.Dir(deleted[0])
		for n < len(deleted) && path.Dir(deleted[n]) == parent {
			n++
		}
		b.Put([]byte(garbagePrefix+deleted[0]+"\x00"+deleted[n-1]), nil)
		deleted = deleted[n:]
	}
}

// CollectGarbage sweeps the files of large values, and compacts the ranges in which keys were deleted.
func (s *store) CollectGarbage(ctx context.Context) error {
	if err := s.sweep(ctx); err != nil {
		return explain(s.dir, err)
	}
	done, err := s.compact(ctx)
	if err != nil {
		return explain(s.dir, err)
	}
	if done.Len() == 0 {
		return nil
	}
	s.writing.Lock()
	defer s.writing.Unlock()
	return s.write(done, nil)
}

// compact returns a batch that deletes the notes that it has dealt with.
func (s *store) compact(ctx context.Context) (*leveldb.Batch, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	var ranges []util.Range
	done := new(leveldb.Batch)
	notes := s.db.NewIterator(util.BytesPrefix([]byte(garbagePrefix)), lenient)
	for done.Len() < maxNotes && notes.Next() {
		done.Delete(notes.Key())
		first, last, _ := bytes.Cut(notes.Key()[len(garbagePrefix):], []byte{0})
		r := util.Range{Start: bytes.Clone(first), Limit: append(bytes.Clone(last), 0)}
		if n := len(ranges) - 1; n < 0 || !s.near(ranges[n].Limit, r.Start) {
			ranges = append(ranges, r)
		} else if bytes.Compare(r.Limit, ranges[n].Limit) > 0 {
			ranges[n].Limit = r.Limit
		}
	}
	notes.Release() // It would keep the old tables alive.
	for _, r := range ranges {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if err := s.db.CompactRange(r); err != nil {
			return nil, err
		}
	}
	return done, nil
}

// near reports whether two ranges had better be compacted as one, since they may share a table.
func (s *store) near(end, start []byte) bool {
	if bytes.Compare(start, end) <= 0 {
		return true
	}
	between, err := s.db.SizeOf([]util.Range{{Start: end, Limit: start}})
	return err == nil && between.Sum() < tableSize
}
