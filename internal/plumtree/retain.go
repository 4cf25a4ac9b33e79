package plumtree

import (
	"cmp"
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// store appends a job's batch, pinned, to the history of s, and delivers what is left of it.
func (t *tables) store(s *source, j *Job) *history.Entry {
	en := t.history.Append(&s.log, j.Batch, j.Via, j.born, t.now)
	t.load.note(t.now, &s.busy, j.Batch.Cost())
	en.Unread = t.env.Deliver(Delivery{Batch: j.advanceTo(j.Batch.Last()), Via: j.Via, Entry: en})
	return en
}

// Read notes that one reader has taken an entry, or no longer counts.
func (t *Tree) Read(now time.Time, en *history.Entry) {
	if en.Unread--; en.Unread == 0 && en.Log() != nil {
		t.setTime(now)
		t.report.changed(t.sources.byID[en.Batch.Source])
	}
}

// Buffered returns the bytes that wait for a hole to fill, or for the validator.
func (t *Tree) Buffered() int { return t.up.buffer.bytes }

// Bookkeeping returns the bytes that it takes to track other publishers.
func (t *Tree) Bookkeeping() int {
	return t.sources.byActivity.Len()*(sourceCost+edgeCost*len(t.links.slots)) + t.history.Roster.Len()*publisherCost
}

// News grows with each header or batch that takes us further than we have ever been.
func (t *Tree) News() uint64 { return t.sources.news }

// ForgetIdle forgets the longest idle source before its time. It reports false if neighbours
// may still be fetching that one, and so rely on us to say what they have missed.
func (t *Tree) ForgetIdle() bool {
	s := t.sources.longestIdle()
	if s == nil || t.now < s.activeAt+max(t.cfg.HistoryAge, 6*t.cfg.Timeout) {
		return false
	}
	t.up.forget(s)
	return true
}

// SetBuffersFull says whether too much waits in all of the node's topics together.
func (t *Tree) SetBuffersFull(full bool) { t.up.buffer.full = full }

// Allowance is how much one publisher may have unread, so that no neighbour must drop any.
func (t *Tree) Allowance() int { return t.allowance() }

// SetCapacity lowers the history's size below the configured one, or lifts that again.
func (t *Tree) SetCapacity(bytes int) {
	t.capacity = min(bytes, t.cfg.HistoryBytes)
	t.up.trim()
}

func (t *Tree) expiryAt() instant {
	at := never
	if stored, ok := t.history.Oldest(); ok {
		at = stored + t.cfg.HistoryAge
	}
	if s := t.sources.longestIdle(); s != nil {
		at = min(at, t.forgetAt(s))
	}
	return at
}

func (t *Tree) forgetAt(s *source) instant { return s.activeAt + t.cfg.HistoryAge + watermarkLife }

func (t *Tree) expire() {
	t.history.Expire(t.now - t.cfg.HistoryAge)
	for s := t.sources.longestIdle(); s != nil && t.forgetAt(s) <= t.now; s = t.sources.longestIdle() {
		t.up.forget(s)
	}
}

// forget drops a verified source, and leaves a bookmark and a notice of it.
func (u *upstream) forget(s *source) {
	if s.phase != started {
		u.begin(s, u.doubt(s, s.top.Last()+1, s.topBorn))
	}
	reached, born := max(s.told(), s.top.Last()), s.log.Latest()
	if s.told() < reached {
		u.env.Lost(Loss{s.id, s.told() + 1, reached - s.told(), s.topBorn})
		born = s.topBorn
	}
	u.sources.bookmarks.note(s.id, bookmark{reached: reached, at: born})
	u.notices.remember(Position{s.id, reached}, born)
	u.setPending(s, false)
	u.history.Drop(&s.log, batch.MaxSeq)
	for _, j := range s.early {
		u.buffer.release(j)
	}
	u.buffer.abandon(&s.line)
	for _, e := range s.edges {
		if e.feeds() {
			u.env.Send(e.link.peer, wire.Prune{Source: s.id})
		}
	}
	// Others date a message a little later than we do, hence the margin. For a source that goes
	// early, the horizon must not pass messages of others that are still on their way.
	u.report.moveHorizon(min(s.activeAt+time.Minute, u.now-watermarkLife/2))
	u.sources.forgotThrough = max(u.sources.forgotThrough, s.activeAt+holeGrace)
	u.sources.remove(s)
}

// Replay passes on the batches in the history that were published within the last d,
// in an order that keeps each source's, and counts what is missing among and after them.
func (t *Tree) Replay(now time.Time, d time.Duration, deliver func(Delivery), lost func(Loss)) {
	t.setTime(now)
	since := t.now - min(d, Forever)
	sources := t.sources.activeSince(since)
	var entries []*history.Entry
	for _, s := range sources {
		entries = append(entries, s.log.BornSince(since)...)
	}
	slices.SortStableFunc(entries, func(a, b *history.Entry) int { return cmp.Compare(a.Born, b.Born) })
	reached := make(map[batch.Source]uint64)
	for _, en := range entries {
		b := en.Batch
		if seq, ok := reached[b.Source]; ok && seq+1 < b.First {
			lost(Loss{b.Source, seq + 1, b.First - seq - 1, en.Born})
		}
		reached[b.Source] = b.Last()
		deliver(Delivery{Batch: b, Via: en.Via, Entry: en})
	}
	for _, s := range sources {
		seq, ok := reached[s.id]
		if !ok {
			continue
		}
		var part *batch.Batch // of the batch that the validator is in
		missing := s.delivered - seq
		if s.told() > s.delivered {
			j := s.line.jobs[0]
			part, missing = j.Batch.Part(j.Batch.First, j.judged), j.Batch.First-1-seq
		}
		if missing > 0 {
			lost(Loss{s.id, seq + 1, missing, t.now})
		}
		if part != nil {
			deliver(Delivery{Batch: part, Via: s.line.jobs[0].Via})
		}
	}
}
