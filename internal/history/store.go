// Package history holds a topic's batches by source, within an age and a size,
// and counts each once, whoever else refers to it. It also says how publishers share
// whatever is scarce: a [Roster] names the holders, and in a [Queue] the largest gives way.
//
// It has no IO, lock, goroutine or clock, and knows of no neighbour. Times are
// counted from an origin of the caller's choice.
package history

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// An Entry is a batch that the Store counts. It only moves forward through these states:
//
//	pinned     in its Log, and not to be evicted: one of ours that is unconfirmed
//	evictable  in its Log, and in the Store's queue
//	lent       in no Log, but a subscription has yet to read it
//	free       its Batch is nil
type Entry struct {
	Batch  *batch.Batch
	Via    peer.ID
	Born   time.Duration // when it was published, erring late
	Stored time.Duration // when its age in the history began
	Unread int           // readers that its publisher waits for
	Quiet  bool          // its holder had sent little before it

	borrowers int32
	place     Place[*Entry]
	log       *Log  // nil once lent or free
	offset    int64 // the cost of its Log's earlier batches
}

// Log returns the log that has the entry, or nil.
func (e *Entry) Log() *Log { return e.log }

// A Store is the history of one topic. The zero value is empty.
type Store struct {
	Roster Roster

	queue  Queue[*Entry] // ordered by Stored; each Log's entries are in it in their own order
	pinner peer.ID       // whose batches stay pinned

	logged, pinned, lent int // bytes; pinned is a part of logged
}

// Pinned returns how many bytes in the logs cannot be evicted.
func (s *Store) Pinned() int { return s.pinned }

// Bytes returns all that is held: the logs, and what subscriptions alone still refer to.
func (s *Store) Bytes() int { return s.logged + s.lent }

// Len returns the length of the eviction queue.
func (s *Store) Len() int { return s.queue.Len() }

// Evictable returns the bytes in the eviction queue.
func (s *Store) Evictable() int { return s.queue.Load() }

// HeldByOthers returns how many evictable bytes are not a publisher's.
func (s *Store) HeldByOthers(publisher peer.ID) int {
	_, own := s.queue.heldBy(publisher)
	if newest := s.queue.newest; newest != nil && s.queue.newestHolder.Publisher == publisher {
		own += newest.cost
	}
	return s.queue.Load() - own
}

// Append adds the next batch of a log, pinned. Unpin makes it evictable. Seqs that it
// passes over must have been told to [Log.Skip].
func (s *Store) Append(l *Log, b *batch.Batch, via peer.ID, born, now time.Duration) *Entry {
	e := &Entry{Batch: b, Via: via, Born: born, Stored: now, log: l, Quiet: s.Roster.quiet(b.Publisher, b.Cost(), now)}
	if e.place.Value = e; s.pinned == 0 {
		s.pinner = b.Publisher
	}
	if n := len(l.entries); n > 0 {
		previous := l.entries[n-1]
		e.Born = max(born, previous.Born)
		e.offset = previous.offset + int64(previous.Batch.Cost())
	}
	l.entries = append(l.entries, e)
	l.times.add(run{last: b.Last(), earliest: e.Born, latest: e.Born, exact: true})
	l.pinned++
	s.logged += b.Cost()
	s.pinned += b.Cost()
	return e
}

// Unpin starts the age of a log's batches that end by seq, and returns their cost.
func (s *Store) Unpin(l *Log, seq uint64, now time.Duration) (bytes int) {
	for _, e := range l.Pinned() {
		if e.Batch.Last() > seq {
			break
		}
		e.Stored = now
		s.queue.Push(&e.place, s.Roster.Holder(e.Batch.Publisher), e.Batch.Cost())
		l.pinned--
		bytes += e.Batch.Cost()
	}
	s.pinned -= bytes
	return bytes
}

// Drop evicts a log's batches that end by seq, pinned or not.
func (s *Store) Drop(l *Log, seq uint64) {
	for len(l.entries) > 0 && l.entries[0].Batch.Last() <= seq {
		s.evictFirst(l)
	}
}

func (s *Store) evictFirst(l *Log) {
	e := l.entries[0]
	if l.pinned == len(l.entries) {
		l.pinned--
		s.pinned -= e.Batch.Cost()
	} else {
		s.queue.Remove(&e.place)
	}
	if l.entries[0], l.entries = nil, l.entries[1:]; len(l.entries) == 0 {
		l.entries = nil
	}
	e.log = nil
	s.logged -= e.Batch.Cost()
	s.lent += e.Batch.Cost()
	s.freeIfUnused(e)
}

func (s *Store) freeIfUnused(e *Entry) {
	if e.log == nil && e.borrowers == 0 {
		s.lent -= e.Batch.Cost()
		e.Batch = nil
	}
}

// Oldest returns when the next entry to expire was stored.
func (s *Store) Oldest() (stored time.Duration, ok bool) {
	if s.queue.Len() == 0 {
		return 0, false
	}
	return s.queue.Oldest().Value.Stored, true
}

// Expire evicts what was stored by the given time.
func (s *Store) Expire(by time.Duration) {
	for p := s.queue.Oldest(); p != nil && p.Value.Stored <= by; p = s.queue.Oldest() {
		s.evictFirst(p.Value.log)
	}
}

// surplus is the queue's, but counts pinned batches against their publisher's others.
func (s *Store) surplus() (p *Place[*Entry], held int) {
	if p, held = s.queue.Surplus(); s.pinned > 0 {
		if own, load := s.queue.heldBy(s.pinner); own != nil && load+s.pinned >= held {
			return own, load + s.pinned
		}
	}
	return p, held
}

// Largest returns how many bytes the holder has that is next to give way.
func (s *Store) Largest() int {
	_, held := s.surplus()
	return held
}

// Evict takes that holder's oldest batch. It needs Len to be above zero.
func (s *Store) Evict() {
	p, _ := s.surplus()
	s.evictFirst(p.Value.log)
}

// Trim evicts until the logs fit a size. It keeps the newest batch whatever it
// costs, so that a history the size of one message can pass that message on.
func (s *Store) Trim(size int) {
	for s.logged > size && s.queue.Len() > 1 {
		s.Evict()
	}
}

// Lend counts a batch that belongs in no log, as borrowed once.
func (s *Store) Lend(b *batch.Batch, via peer.ID) *Entry {
	s.lent += b.Cost()
	return &Entry{Batch: b, Via: via, borrowers: 1}
}

// Borrow keeps an entry's batch, even beyond its eviction, until Return.
func (s *Store) Borrow(e *Entry) { e.borrowers++ }

// Return undoes Borrow or Lend.
func (s *Store) Return(e *Entry) {
	e.borrowers--
	s.freeIfUnused(e)
}
