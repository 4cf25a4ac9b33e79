package topic

import "github.com/golibp2pgossip/go-libp2p-gossip/internal/budget"

// placeCost is a batch's place among the history's holders.
const placeCost = 48

// Usage is the one account of what the topic holds. Each batch counts once, however
// many subscriptions have yet to read it. It may be called at any time.
func (t *Topic) Usage() (u budget.Usage) {
	if t.Ended() {
		return u
	}
	u.Buffered = t.tree.Buffered()
	fetched := t.feedBytes() + t.retention.held()
	u.Total = fetched + t.history.Bytes() + t.readers.eventBytes() + u.Buffered + t.ledger.unsealed + t.tree.Bookkeeping()
	u.Total += t.history.Len()*placeCost + t.judge.Bytes()
	if u.Pinned = u.Buffered + fetched; t.ledger.linked() { // With none, a level gives up our waiting messages.
		u.Pinned += t.ledger.unsealed + t.history.Pinned()
	}
	return u
}

// SetMemory passes on the node's level, which is 0 for none, and whether too many
// early batches wait in all of its topics together.
func (t *Topic) SetMemory(level int, buffersFull bool) {
	t.tree.SetBuffersFull(buffersFull)
	if level == t.level {
		return
	}
	capacity := t.cfg.HistoryBytes
	if t.level = level; level > 0 {
		capacity = min(capacity, level)
	}
	t.tree.SetCapacity(capacity)
	t.judge.SetCapacity(capacity)
	t.readers.setCapacity(capacity)
	t.ledger.capacity = capacity
	t.ledger.makeRoom(0, t.seeking())
	t.fitLevel(1)
}

// Shed gives up even the newest batch, if that alone is over the level.
func (t *Topic) Shed() { t.fitLevel(0) }

// fitLevel drops the largest holder's oldest, in the history or in a subscription, and idle publishers
// once they take half of the level, until the topic is within the level or each has only keep items left.
func (t *Topic) fitLevel(keep int) {
	for t.level > 0 && t.Usage().Total > t.level {
		if t.tree.ShedServed() || t.tree.Bookkeeping() > t.level/2 && t.tree.ForgetIdle() {
			continue
		}
		s, held := t.readers.largest(keep)
		// No reader should lose anything for what no level can free.
		if s != nil && t.history.Bytes()-t.history.Pinned()+t.readers.eventBytes() <= t.level {
			s = nil
		}
		// The history keeps an eighth, or what cannot be freed would cost the quiet publishers their messages.
		switch {
		case t.history.Len() > keep && t.history.Evictable() > t.level/8 && (s == nil || t.history.Largest() >= held):
			t.history.Evict()
		case s != nil:
			s.dropSurplus()
		default:
			return
		}
	}
}
