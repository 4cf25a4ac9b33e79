package plumtree

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// store appends b, pinned, to the history of s, and delivers it.
func (t *tables) store(s *source, b *batch.Batch, via peer.ID, born instant) {
	en := t.history.Append(&s.log, b, via, born, t.now)
	t.load.note(t.now, &s.busy, b.Cost())
	en.Unread = t.env.Deliver(Delivery{Batch: b, Via: via, Entry: en})
}

// Read notes that one reader has taken an entry, or no longer counts.
func (t *Tree) Read(now time.Time, en *history.Entry) {
	if en.Unread--; en.Unread == 0 && en.Log() != nil {
		t.setTime(now)
		t.report.changed(t.sources.byID[en.Log().Source])
	}
}

// Buffered returns the bytes that wait for a hole to fill, or for the validator.
func (t *Tree) Buffered() int { return t.up.buffer.bytes }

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
	at := t.sources.bookmarks.expiryAt()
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
	t.sources.bookmarks.expire(t.now)
	t.history.Expire(t.now - t.cfg.HistoryAge)
	for s := t.sources.longestIdle(); s != nil && t.forgetAt(s) <= t.now; s = t.sources.longestIdle() {
		t.up.forget(s)
	}
}

// forget drops a verified source. Its bookmark may not last, and then we would
// take its old messages for new, so we stop wanting anything that old.
func (u *upstream) forget(s *source) {
	if s.phase == started {
		if s.delivered < s.top.Last() {
			u.env.Lost(s.id, s.top.Last()-s.delivered)
		}
		u.sources.bookmarks.note(s, u.now)
	}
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
	// Others date a message a little later than we do, hence the margin.
	u.report.moveHorizon(s.activeAt + min(time.Minute, (u.now-s.activeAt)/2))
	u.sources.remove(s)
}

// Replay passes on the batches in the history that were published within the last d,
// in an order that keeps each source's, and counts what is missing among and after them.
func (t *Tree) Replay(now time.Time, d time.Duration, deliver func(Delivery), lost func(batch.Source, uint64)) {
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
			lost(b.Source, b.First-seq-1)
		}
		reached[b.Source] = b.Last()
		deliver(Delivery{Batch: b, Via: en.Via, Entry: en})
	}
	for _, s := range sources {
		if seq, ok := reached[s.id]; ok && seq < s.delivered {
			lost(s.id, s.delivered-seq)
		}
	}
}
