package plumtree

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

// Publish sends the next batch of our own. It stays pinned in the history until
// Settle or Abandon, and until then each new neighbour is owed it.
func (t *Tree) Publish(now time.Time, b *batch.Batch) {
	t.setTime(now)
	s, header := t.sources.own, new(b.Header)
	if s.top == nil || t.now-s.deliveredAt >= ScoutAfter {
		s.scouted = b.Last()
	}
	en := t.store(s, &Job{Batch: b, Via: t.cfg.Self.Publisher, born: t.now})
	s.top, s.last, s.received, s.delivered, s.deliveredAt = header, header, b.Last(), b.Last(), t.now
	if b.Manifest != nil {
		t.down.announceWhole(s, en)
	}
	t.down.feedAll(s)
	if s.scouted == s.delivered {
		t.down.spread(s, header)
	}
	t.report.changed(s)
	t.up.trim()
}

// renewUnconfirmed dates our waiting messages from now, so that a new
// neighbour is owed them whenever it joined.
func (t *Tree) renewUnconfirmed() {
	for _, en := range t.Unconfirmed() {
		en.Born = t.now
	}
}

// Unconfirmed returns our pinned batches, oldest first, until the Tree's next step.
func (t *Tree) Unconfirmed() []*history.Entry { return t.sources.own.log.Pinned() }

// Settle makes our batches that end by seq evictable, and returns their cost.
func (t *Tree) Settle(now time.Time, seq uint64) (bytes int) {
	t.setTime(now)
	return t.history.Unpin(&t.sources.own.log, seq, t.now)
}

// Abandon drops our batches that end by seq.
func (t *Tree) Abandon(seq uint64) { t.history.Drop(&t.sources.own.log, seq) }

// ReadByAll returns how far our own readers and the whole tree have read our messages.
func (t *Tree) ReadByAll() uint64 { return t.subtreeRead(t.sources.own, nil) }
