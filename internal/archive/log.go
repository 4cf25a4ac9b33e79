package archive

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-datastore"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

// A Log is the records of one topic, numbered by place from 1 in the order of their writing.
// One goroutine, the writer, calls Write and Trim. Any may call the rest.
type Log struct {
	space
	age   time.Duration // 0 for no limit
	bytes uint64

	damage atomic.Uint64 // the latest stamp of anything that we could not read
	size   atomic.Uint64 // the total of the head's accounts

	mu       sync.RWMutex // the writer changes the next three under it, and never holds it for IO
	head     head
	segments []segment // those with records, by id
	pending  changes   // committed, and perhaps not yet under their own keys

	// The rest is the writer's.
	fresh     uint64 // the first place of the last commit
	recovered bool   // pending is of both commits, so neither may be overwritten yet
	drifted   bool   // damage has put the accounts out
	trimming
}

// Cursor returns that of the last Write that succeeded, or nil.
func (l *Log) Cursor() []byte {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return slices.Clone(l.head.cursor)
}

// Size returns the bytes that count against the log's limit. It never waits for the disk.
func (l *Log) Size() int64 { return int64(l.size.Load()) }

// lose notes that messages born up to then may be unreadable.
func (l *Log) lose(born stamp) {
	for old := l.damage.Load(); uint64(born) > old && !l.damage.CompareAndSwap(old, uint64(born)); {
		old = l.damage.Load()
	}
}

// cutoff is the earliest birth that is within the age.
func (l *Log) cutoff(now time.Time) stamp {
	if l.age == 0 {
		return 0
	}
	return stampOf(now.Add(-l.age))
}

// find returns the index of the first segment from id on.
func (l *Log) find(id uint64) (i int, exact bool) {
	return slices.BinarySearchFunc(l.segments, id, func(s segment, id uint64) int { return cmp.Compare(s.id, id) })
}

// get is load, as of the last commit.
func (l *Log) get(ctx context.Context, name string) ([]byte, error) {
	value, ok := l.pending[name]
	switch {
	case !ok:
		return l.load(ctx, name)
	case len(value) == 0:
		return nil, datastore.ErrNotFound
	}
	return unseal(name, value)
}

func (l *Log) record(ctx context.Context, place uint64) (history.Record, entry, error) {
	value, err := l.load(ctx, recordName(place))
	if err != nil {
		return history.Record{}, entry{}, err
	}
	return decodeRecord(place, value)
}

// summary returns the entries of a segment. If they are lost, it makes them again from the records.
func (l *Log) summary(ctx context.Context, s segment) (entries []entry, rebuilt bool, err error) {
	value, err := l.get(ctx, summaryName(s.id))
	if err == nil {
		entries, err = decodeSummary(s.id, value)
	}
	if !isLost(err) {
		// There are later places only if the commit that made them is lost.
		return slices.DeleteFunc(entries, func(at entry) bool { return at.place >= l.head.next }), false, err
	}
	entries = nil
	for place := s.id * segmentPlaces; place < min((s.id+1)*segmentPlaces, l.head.next); place++ {
		if value, ok := l.pending[recordName(place)]; ok && len(value) == 0 {
			continue
		}
		switch _, at, err := l.record(ctx, place); {
		case err == nil:
			entries = append(entries, at)
		case errors.Is(err, errDamaged): // It needs an entry to be deleted one day.
			entries = append(entries, entry{place: place, account: accounts - 1, size: overhead, due: s.newest})
		case !isLost(err):
			return nil, false, err
		}
	}
	if summarize(s.id, entries).bytes != s.bytes {
		l.lose(s.newest)
	}
	return entries, true, nil
}

// source reports ok if we have records of the source, and know where.
func (l *Log) source(ctx context.Context, id sourceID) (s source, ok bool, err error) {
	value, err := l.get(ctx, sourceName(id))
	if err == nil {
		s, err = decodeSource(value)
	}
	if errors.Is(err, errDamaged) {
		l.lose(l.head.latest)
	}
	if isLost(err) {
		return source{}, false, nil
	}
	return s, err == nil, err
}

func (l *Log) stop(ctx context.Context, id sourceID, s source, n uint64) (stop, error) {
	if n == s.hi {
		return s.stop, nil
	}
	value, err := l.get(ctx, stopName(id, n))
	if err != nil {
		return stop{}, err
	}
	d := decoder{rest: value}
	at := stop{d.uint(), d.uint()}
	return at, d.end()
}
