package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/ipfs/go-datastore/query"
)

// Topic opens the log of a topic, and writes nothing. An age or a size of 0 sets no limit.
// Only one Log of a name may be in use at a time.
func (s *Store) Topic(ctx context.Context, name string, age time.Duration, bytes int64) (*Log, error) {
	if age < 0 || bytes < 0 {
		return nil, fmt.Errorf("a retention of %v and %d bytes is negative", age, bytes)
	}
	l := &Log{space: s.space(name), age: age, bytes: uint64(cmp.Or(bytes, math.MaxInt64)), head: head{next: 1}, pending: changes{}}
	err := l.loadCommits(ctx)
	if err == nil {
		err = l.loadSegments(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("opening a topic in the store: %w", err)
	}
	l.recovered = len(l.pending) > 0
	l.size.Store(l.head.accounts.total())
	return l, nil
}

// loadCommits goes on from the later commit if its write is whole, and else from the earlier.
func (l *Log) loadCommits(ctx context.Context) error {
	var commits []*commit
	damaged := false
	for generation := range uint64(2) {
		var c *commit
		value, err := l.load(ctx, commitName(generation))
		if err == nil {
			c, err = decodeCommit(value)
		}
		switch {
		case err == nil:
			commits = append(commits, c)
		case errors.Is(err, errDamaged):
			damaged = true
		case !isLost(err):
			return err
		}
	}
	slices.SortFunc(commits, func(a, b *commit) int { return cmp.Compare(a.generation, b.generation) })
	if n := len(commits); n == 2 || n == 1 && commits[0].generation == 1 && !damaged {
		if torn, err := l.torn(ctx, commits[n-1]); err != nil {
			return err
		} else if torn {
			commits = commits[:n-1]
		}
	}
	for _, c := range commits {
		l.head, l.fresh = c.head, c.next-uint64(len(c.sums))
		maps.Copy(l.pending, c.changes)
	}
	if damaged { // It may have been the later one, whose records would follow ours.
		if _, err := l.load(ctx, recordName(l.head.next)); len(commits) == 0 || !errors.Is(err, datastore.ErrNotFound) {
			l.lose(max(stampOf(time.Now()), l.head.latest))
		}
	}
	return nil
}

// torn reports whether a record of the commit never reached the disk. One that is
// there but damaged is no reason to give up the others, which may have been confirmed.
func (l *Log) torn(ctx context.Context, c *commit) (bool, error) {
	for i, sum := range c.sums {
		name := recordName(c.next - uint64(len(c.sums)-i))
		switch value, err := l.load(ctx, name); {
		case errors.Is(err, errDamaged):
		case isLost(err) || err == nil && checksum(name, value) != sum:
			return true, nil
		case err != nil:
			return false, err
		}
	}
	return false, nil
}

func (l *Log) loadSegments(ctx context.Context) error {
	var damaged []uint64
	add := func(name string, value []byte) {
		digits, ok := strings.CutPrefix(name, segmentFolder+"/")
		if id, err := strconv.ParseUint(digits, 16, 48); !ok || err != nil {
			return
		} else if s, err := decodeSegment(id, value); err != nil {
			damaged = append(damaged, id)
		} else {
			l.segments = append(l.segments, s)
		}
	}
	results, err := l.ds.Query(ctx, query.Query{Prefix: l.prefix + segmentFolder})
	if err != nil {
		return err
	}
	defer results.Close()
	for r, ok := results.NextSync(); ok; r, ok = results.NextSync() {
		if err := cmp.Or(r.Error, ctx.Err()); err != nil {
			return err
		}
		name := strings.TrimPrefix(r.Key, l.prefix)
		if _, changed := l.pending[name]; !changed {
			add(name, r.Value)
		}
	}
	for name, value := range l.pending {
		if len(value) > 0 {
			add(name, value)
		}
	}
	if l.head.generation == 0 { // If there are segments, both commits are lost.
		for _, s := range l.segments {
			l.head.next, l.head.latest = max(l.head.next, (s.id+1)*segmentPlaces), max(l.head.latest, s.newest)
		}
		for _, id := range damaged {
			l.head.next = max(l.head.next, (id+1)*segmentPlaces)
		}
	}
	for _, id := range damaged {
		entries, _, err := l.summary(ctx, segment{id: id, newest: l.head.latest})
		if err != nil {
			return err
		}
		l.segments = append(l.segments, summarize(id, entries))
	}
	slices.SortFunc(l.segments, func(a, b segment) int { return cmp.Compare(a.id, b.id) })
	if l.drifted = l.held(0) != l.head.accounts.total(); l.drifted {
		l.lose(l.head.latest)
	}
	return nil
}

// held is the size of the segments from an index on.
func (l *Log) held(from int) (bytes uint64) {
	for _, s := range l.segments[from:] {
		bytes += s.bytes
	}
	return bytes
}
