package archive

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

const (
	pageSegments = 16 // the most that one page looks into
	maxLostStops = 64 // in a row, that a search steps over
)

// Read returns a page of records that are within the age. Its work is bounded, so a page may be
// short, or even empty, and still have a Next.
func (l *Log) Read(ctx context.Context, q history.Query) (history.Page, error) {
	r := reading{log: l, Query: q, cutoff: l.cutoff(time.Now())}
	err := r.plan(ctx)
	if err == nil {
		err = r.fetch(ctx)
	}
	if err != nil {
		return history.Page{}, fmt.Errorf("reading from the store: %w", err)
	}
	return r.page, nil
}

// A reading is one call of Read.
type reading struct {
	history.Query
	log        *Log
	cutoff     stamp
	picked     []entry
	size       uint64 // of those
	incomplete stamp
	page       history.Page
}

// plan picks the records. It holds the writer up, so it reads only summaries and the index.
func (r *reading) plan(ctx context.Context) error {
	l := r.log
	l.mu.RLock()
	defer l.mu.RUnlock()
	r.incomplete = l.head.incomplete
	for _, s := range l.segments {
		if s.oldest < r.cutoff {
			r.incomplete = max(r.incomplete, min(s.newest, r.cutoff))
		}
	}
	if r.Source != (batch.Source{}) {
		return r.planSource(ctx)
	}
	return r.planAll(ctx)
}

func (r *reading) pick(at entry) {
	r.picked, r.size = append(r.picked, at), r.size+at.size
}

// full errs late, since a record's size is less than its cost. fetch makes the exact cut.
func (r *reading) full() bool { return r.size >= uint64(max(r.Bytes, 1)) }

func (r *reading) planAll(ctx context.Context) error {
	l, since, looked := r.log, r.cutoff, 0
	if r.After == 0 {
		since = max(since, stampOf(r.Since))
	}
	start, _ := l.find(min(r.After, math.MaxUint64-1) / segmentPlaces)
	for i := start; i < len(l.segments); i++ {
		s := l.segments[i]
		if s.newest < since {
			continue
		}
		if looked++; looked > pageSegments {
			r.page.Next, r.page.Left = s.id*segmentPlaces-1, int64(l.held(i))
			return nil
		}
		entries, _, err := l.summary(ctx, s)
		if err != nil {
			return err
		}
		for j, at := range entries {
			if at.place <= r.After || at.due < since {
				continue
			}
			if r.full() {
				r.page.Next, r.page.Left = at.place-1, int64(summarize(s.id, entries[j:]).bytes+l.held(i+1))
				return nil
			}
			r.pick(at)
			since = r.cutoff
		}
	}
	return nil
}

func (r *reading) planSource(ctx context.Context) error {
	l, id := r.log, identify(r.Source, false)
	s, ok, err := l.source(ctx, id)
	if !ok || s.last <= r.After {
		return err
	}
	n, err := r.firstStop(ctx, id, s)
	if err != nil {
		return err
	}
	reached := r.After
	for looked := 0; n <= s.hi && (looked == 0 || reached < r.Through); n++ {
		if looked >= pageSegments {
			r.page.Next = reached
			return nil
		}
		stop, err := l.stop(ctx, id, s, n)
		if isLost(err) {
			l.lose(s.due)
			continue
		} else if err != nil {
			return err
		} else if stop.last <= reached {
			continue
		}
		var entries []entry
		if i, exists := l.find(stop.segment); exists && l.segments[i].newest >= r.cutoff {
			if entries, _, err = l.summary(ctx, l.segments[i]); err != nil {
				return err
			}
		}
		for _, at := range entries {
			switch {
			case at.source != id || at.last <= r.After || at.due < r.cutoff:
			case at.first > r.Through:
				return nil
			case r.full():
				r.page.Next = r.picked[len(r.picked)-1].last
				return nil
			default:
				r.pick(at)
			}
		}
		reached, looked = stop.last, looked+1
	}
	return nil
}

// firstStop searches for the first stop of a source that may end after r.After.
func (r *reading) firstStop(ctx context.Context, id sourceID, s source) (uint64, error) {
	lo, hi := s.lo, s.hi
	for lo < hi {
		mid := lo + (hi-lo)/2
		n := mid
		stop, err := r.log.stop(ctx, id, s, n)
		for isLost(err) && n < mid+maxLostStops {
			n++
			stop, err = r.log.stop(ctx, id, s, n)
		}
		switch {
		case err == nil && stop.last <= r.After:
			lo = n + 1
		case err == nil || isLost(err):
			hi = mid
		default:
			return 0, err
		}
	}
	return lo, nil
}

// fetch reads the records that were picked. One that Trim has taken since is as lost as a damaged one.
func (r *reading) fetch(ctx context.Context) error {
	cost := 0
	for i, at := range r.picked {
		switch record, _, err := r.log.record(ctx, at.place); {
		case isLost(err):
			r.log.lose(at.due)
		case err != nil:
			return err
		case stampOf(record.Born) < r.cutoff:
			r.incomplete = max(r.incomplete, stampOf(record.Born))
		default:
			r.page.Records, cost = append(r.page.Records, record), cost+record.Batch.Cost()
		}
		if rest := r.picked[i+1:]; len(rest) > 0 && cost >= r.Bytes {
			if r.page.Next = at.last; r.Source == (batch.Source{}) {
				r.page.Next, r.page.Left = at.place, r.page.Left+int64(summarize(0, rest).bytes)
			}
			break
		}
	}
	r.page.Incomplete = max(r.incomplete, stamp(r.log.damage.Load())).time()
	return nil
}
