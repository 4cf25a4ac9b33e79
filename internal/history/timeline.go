package history

import (
	"math"
	"slices"
	"time"
)

// Unknown is the earliest time of messages that we never saw.
const Unknown time.Duration = math.MinInt64 / 2

// maxRuns bounds a timeline. Beyond it, the two runs with the shortest silence between them become one.
const maxRuns = 16

// A timeline says when each seq of a source was published, and outlives the payloads.
// Its runs cover the seqs from 1 without a hole. It keeps the longest silences, since
// a member that joined in one has nothing else to go by.
type timeline []run

type run struct {
	last             uint64
	earliest, latest time.Duration
	exact            bool // earliest is the time of its first message, and not just a bound
}

func (t *timeline) add(r run) {
	*t = append(*t, r)
	runs := *t
	if len(runs) <= maxRuns {
		return
	}
	silence := func(i int) time.Duration { return runs[i].earliest - runs[i-1].latest }
	shortest := len(runs) - 1
	for i := shortest - 1; i > 1; i-- { // The first run may be of Unknown time, and must not spread that.
		if silence(i) < silence(shortest) {
			shortest = i
		}
	}
	runs[shortest-1].last, runs[shortest-1].latest = runs[shortest].last, max(runs[shortest-1].latest, runs[shortest].latest)
	*t = slices.Delete(runs, shortest, shortest+1)
}

// Skip notes that the seqs after those known so far, up to last, were published between two times.
func (l *Log) Skip(last uint64, earliest, latest time.Duration) {
	if n := len(l.times); last > 0 && (n == 0 || last > l.times[n-1].last) {
		l.times.add(run{last: last, earliest: min(earliest, latest), latest: latest})
	}
}

// Latest returns when the last seq known so far was published, or Unknown.
func (l *Log) Latest() time.Duration {
	if len(l.times) == 0 {
		return Unknown
	}
	return l.times[len(l.times)-1].latest
}

// A Share says which seqs were published since some time.
type Share struct {
	Maybe, Sure uint64        // the first that may have been, and the first that surely was; Maybe <= Sure
	Born        time.Duration // the time of Sure, if there is such a message yet
	Prior       time.Duration // the latest time of the one before it, or Unknown
}

// ShareSince returns the share of a member that wants what was published since t.
func (l *Log) ShareSince(t time.Duration) Share {
	s := Share{Maybe: 1, Sure: 1, Born: t, Prior: Unknown}
	for _, r := range l.times {
		if r.earliest >= t {
			s.Born = r.earliest
			break
		}
		if r.latest < t {
			s.Maybe = r.last + 1
		} else if r.exact && s.Maybe == s.Sure {
			s.Maybe++
		}
		s.Sure, s.Prior = r.last+1, r.latest
	}
	// The batches that we hold know better.
	since := l.BornSince(t)
	if len(since) > 0 && since[0].Batch.First < s.Sure {
		s.Sure, s.Born, s.Prior = since[0].Batch.First, since[0].Born, min(s.Prior, since[0].Born)
	}
	if before := len(l.entries) - len(since); before > 0 {
		e := l.entries[before-1]
		if s.Maybe = max(s.Maybe, e.Batch.Last()+1); e.Batch.Last()+1 >= s.Sure {
			s.Prior = min(s.Prior, e.Born)
		}
	}
	s.Maybe = min(s.Maybe, s.Sure)
	return s
}
