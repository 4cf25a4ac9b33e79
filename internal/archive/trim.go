package archive

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ipfs/go-datastore"
)

const (
	stepSegments = 16 // the most that one step looks into
	// A log that outgrows its size is cut a little below it, and one that ages is cut
	// only so often. Otherwise every write would bring a trim, with its syncs.
	slackPart, maxSlack = 64, 16 << 20
	expiryPause         = time.Second
	// Records that are spread thinly take a segment each, in memory. These bound the segments.
	spareSegments, bytesPerSegment = 4096, 16 << 10

	minGarbage, maxGarbage = 1 << 20, 64 << 20
	garbagePause           = 10 * time.Minute
)

// trimming is what one step of retention leaves for the next.
type trimming struct {
	shrinking bool
	expired   time.Time // when the last of what had aged was deleted
	garbage   uint64    // bytes deleted since the datastore last collected them
	collected time.Time
	rested    time.Time // when collecting will have taken a fifth of the time
}

// Trim takes a bounded step of retention, and reports whether another is due.
func (l *Log) Trim(ctx context.Context, now time.Time) (again bool, err error) {
	if again, err = l.trim(ctx, now); err == nil {
		err = l.collect(ctx, now)
	}
	if err != nil {
		return false, fmt.Errorf("trimming the store: %w", err)
	}
	return again, nil
}

func (l *Log) trim(ctx context.Context, now time.Time) (again bool, err error) {
	e, cutoff := l.edit(), l.cutoff(now)
	aged := func(s segment) bool { return s.oldest < cutoff }
	surplus := func() bool { return uint64(len(l.segments)) > spareSegments+l.bytes/bytesPerSegment }
	held, expiring := l.head.accounts.total(), false
	l.shrinking = held > l.bytes || l.shrinking && held > l.target()
	switch {
	case l.drifted:
		err = e.recount(ctx)
	case now.Sub(l.expired).Abs() >= expiryPause && slices.ContainsFunc(l.segments, aged):
		expiring, err = true, e.expire(ctx, cutoff)
	case l.shrinking:
		err = e.shrink(ctx, l.target())
	case surplus():
		err = e.remove(ctx, l.segments[0].id, func(entry) bool { return true })
	default:
		return false, nil
	}
	if err != nil {
		return false, err
	}
	if err := e.finish(ctx); err != nil {
		l.makeRoom(ctx, e)
		return false, err
	}
	l.drifted = l.held(0) != l.head.accounts.total() || l.shrinking && l.stuck()
	l.garbage += held - min(held, l.head.accounts.total())
	if err := l.settle(ctx); err != nil {
		return false, err
	}
	more := slices.ContainsFunc(l.segments, aged)
	if expiring && !more {
		l.expired = now
	}
	held = l.head.accounts.total()
	return more || l.drifted || held > l.bytes || l.shrinking && held > l.target() || surplus(), nil
}

// target is the size to which a log shrinks.
func (l *Log) target() uint64 { return l.bytes - min(l.bytes/slackPart, maxSlack) }

// stuck reports whether the accounts that should give way have no records left.
func (l *Log) stuck() bool {
	a := &l.head.accounts
	i, _ := l.find(a.start(a.share(l.target())))
	return a.total() > l.target() && i == len(l.segments)
}

// makeRoom deletes the records of a step whose commit failed, since a full disk might never take it otherwise.
// It spares those of the last write, which would look torn.
func (l *Log) makeRoom(ctx context.Context, e *edit) {
	doomed := changes{}
	for _, place := range e.removed {
		if place < l.fresh {
			doomed[recordName(place)] = nil
		}
	}
	l.lose(e.incomplete)
	_ = l.save(ctx, doomed) // The caller has an error to report already.
}

func (e *edit) expire(ctx context.Context, cutoff stamp) error {
	looked := 0
	for _, s := range e.log.segments {
		if s.oldest < cutoff && looked < stepSegments {
			looked++
			if err := e.remove(ctx, s.id, func(at entry) bool { return at.due < cutoff }); err != nil {
				return err
			}
		}
	}
	return nil
}

// shrink takes the oldest records of the accounts that hold more than a fair share of target.
func (e *edit) shrink(ctx context.Context, target uint64) error {
	share, held := e.accounts.share(target), e.accounts.total()
	for range stepSegments {
		i, _ := e.log.find(e.accounts.start(share))
		if i == len(e.log.segments) {
			break
		}
		id := e.log.segments[i].id
		err := e.remove(ctx, id, func(at entry) bool {
			if held <= target || e.accounts[at.account].bytes <= share {
				return false
			}
			held -= min(held, at.size)
			return true
		})
		if err != nil || held <= target {
			return err
		}
		e.accounts.pass(share, id)
	}
	return nil
}

// remove deletes the records of a segment that doomed picks, which must be the oldest of their sources.
func (e *edit) remove(ctx context.Context, segment uint64, doomed func(entry) bool) error {
	entries, err := e.summary(ctx, segment)
	if err != nil {
		return err
	}
	var kept []entry
	gone := map[sourceID]bool{}
	for _, at := range entries {
		if !doomed(at) {
			kept = append(kept, at)
			delete(gone, at.source)
			continue
		}
		a := &e.accounts[at.account]
		a.bytes -= min(a.bytes, at.size)
		e.changes[recordName(at.place)], gone[at.source] = nil, true
		e.removed, e.incomplete = append(e.removed, at.place), max(e.incomplete, at.due)
	}
	if i, _ := e.log.find(segment); summarize(segment, kept) != e.log.segments[i] {
		e.summaries[segment] = kept
	}
	for id := range gone {
		if err := e.unlist(ctx, id, segment); err != nil {
			return err
		}
	}
	return nil
}

// unlist deletes the stops of a source up to a segment, and with the last one the source.
func (e *edit) unlist(ctx context.Context, id sourceID, segment uint64) error {
	s, err := e.source(ctx, id)
	if s == nil {
		return err
	}
	for ; s.lo < s.hi; s.lo++ {
		switch stop, err := e.log.stop(ctx, id, *s, s.lo); {
		case isLost(err):
			e.log.lose(s.due)
		case err != nil || stop.segment > segment:
			return err
		}
		e.changes[stopName(id, s.lo)] = nil
	}
	if s.segment <= segment {
		e.sources[id] = nil
	}
	return nil
}

// recount makes the accounts again from every summary. Only damage calls for it.
func (e *edit) recount(ctx context.Context) error {
	for i := range e.accounts {
		e.accounts[i].bytes = 0
	}
	for _, s := range e.log.segments {
		entries, err := e.summary(ctx, s.id)
		if err != nil {
			return err
		}
		if summarize(s.id, entries) != s {
			e.summaries[s.id] = entries
		}
		for _, at := range entries {
			e.accounts.charge(at)
		}
	}
	return nil
}

// collect has the datastore give space back: once there is enough to be worth it, and in any case before long.
func (l *Log) collect(ctx context.Context, now time.Time) error {
	gc, ok := l.ds.(datastore.GCFeature)
	held, began := l.head.accounts.total(), time.Now()
	worthwhile := l.garbage >= min(max(held/8, minGarbage), maxGarbage) && (!began.Before(l.rested) || l.garbage >= held/4)
	if !ok || l.garbage == 0 || !worthwhile && now.Sub(l.collected).Abs() < garbagePause {
		return nil
	}
	err := gc.CollectGarbage(ctx)
	l.garbage, l.collected, l.rested = 0, now, began.Add(5*time.Since(began))
	return err
}
