package topic

import (
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// Stats counts messages since the topic was joined.
type Stats struct {
	plumtree.Counters
	Published, Delivered      uint64
	Undelivered               uint64 // of the Published
	Lagged, Expired, Rejected uint64
	Uncertain                 uint64 // gaps, not messages
	Fetched                   uint64 // from keepers, ourselves included
	TurnedAway                uint64 // how often we have said Full
	Judged                    judge.Counters
}

// Stats returns the figures so far. It may be called at any time.
func (t *Topic) Stats() Stats {
	if t.tree != nil {
		t.stats.Counters, t.stats.Judged = t.tree.Counters(), t.judge.Counters()
	}
	return t.stats
}

// UnreadBytes returns what waits for the reader that is furthest behind. What is held for a
// handle that may never subscribe is not late, and our own store is no reader.
func (t *Topic) UnreadBytes() (most int) {
	for _, f := range t.feeds {
		if f.live.state != unclaimed && !f.wholeBatches {
			most = max(most, f.bytes+f.live.items.Load())
		}
	}
	return most
}

// Keepers returns how many other keepers we know of, and would fetch from.
func (t *Topic) Keepers() (count int) {
	for _, k := range t.keepers.known {
		if k.usable(t) {
			count++
		}
	}
	return count
}
