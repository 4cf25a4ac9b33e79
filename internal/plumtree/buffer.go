package plumtree

import (
	"slices"
	"sort"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

// MaxAllowance is the most that one publisher may have unread, and one neighbour buffered.
const MaxAllowance = 8 << 20

// A quota is one link's part of the buffer. Its direct batches have their own bound.
type quota struct {
	bytes  int
	inLine int // batches
}

// The buffer is the one account of batches that wait, for a hole to fill or for the
// validator. Its bytes are the sum of those jobs' charges, and no memory level can free them.
type buffer struct {
	*tables
	bytes int
	held  map[peer.ID]int // by publisher, but for direct batches
	// full says that too much waits in all of the node's topics together. Then a batch may
	// wait only for the validator, and only one of each neighbour, besides one direct batch.
	full bool
}

// add changes what a job is charged.
func (b *buffer) add(j *Job, bytes int) {
	j.charged += bytes
	if b.bytes += bytes; j.source == nil || bytes == 0 {
		return
	}
	j.link.quota.bytes += bytes
	if b.held == nil {
		b.held = make(map[peer.ID]int)
	}
	p := j.source.id.Publisher
	if b.held[p] += bytes; b.held[p] == 0 {
		delete(b.held, p)
	}
}

func (b *buffer) charge(j *Job, phase jobPhase) {
	if j.phase == unbuffered && j.Batch != nil {
		b.add(j, j.Batch.Cost())
	}
	if j.phase = phase; phase != inLine {
		return
	}
	if b.sources.news++; j.source != nil && j.link != nil {
		j.link.quota.inLine++
	}
}

// recharge changes what an early job costs, and whose quota it takes.
func (b *buffer) recharge(j *Job, l *link, bytes int) {
	b.add(j, -j.charged)
	j.link = l
	b.add(j, bytes)
}

func (b *buffer) release(j *Job) {
	if j.source != nil && j.link != nil && j.phase == inLine {
		j.link.quota.inLine--
	}
	b.add(j, -j.charged)
	j.phase = released
}

// indexEarly returns the place of the first early job that starts at seq or later.
func (s *source) indexEarly(seq uint64) int {
	return sort.Search(len(s.early), func(i int) bool { return s.early[i].Batch.First >= seq })
}

// twin returns the early job that starts where b does, or nil.
func (s *source) twin(b *batch.Batch) *Job { return s.earlyAt(b.First) }

func (s *source) earlyAt(seq uint64) *Job {
	if i := s.indexEarly(seq); i < len(s.early) && s.early[i].Batch.First == seq {
		return s.early[i]
	}
	return nil
}

// insert puts a job among the early ones of its source, in place of its twin if it has one.
func (b *buffer) insert(j *Job) {
	s := j.source
	i := s.indexEarly(j.Batch.First)
	if twin := s.twin(j.Batch); twin != nil {
		b.release(twin)
		s.early[i] = j
	} else {
		s.early = slices.Insert(s.early, i, j)
	}
	if b.charge(j, early); j.Batch.Last() > s.keptTo {
		s.keptTo = j.Batch.Last()
		b.sources.news++
	}
}

// allowance is how many bytes of one neighbour may wait.
func (t *tables) allowance() int { return min(MaxAllowance, t.capacity/8) }

func (b *buffer) largestBatch() int { return max(b.cfg.MaxMessageSize, batch.MaxBytes) }

// headroom sizes the bounds for a batch that frees others. It ignores a memory level,
// or what was buffered before would shut out the very batch that it waits for.
func (b *buffer) headroom() int { return min(MaxAllowance, b.cfg.HistoryBytes/8) + b.largestBatch() }

// hasRoom is the bound on all that waits, whoever sent it.
func (b *buffer) hasRoom() bool { return b.bytes <= 10*b.headroom() }

// hasRoomInLine ignores what l has buffered beyond holes, or it could never fill them.
func (b *buffer) hasRoomInLine(l *link) bool { return l.quota.inLine == 0 && b.hasRoom() }

// hasRoomFor favours the batch that a source waits for, which frees the others.
func (b *buffer) hasRoomFor(j *Job, awaitsEpoch bool) bool {
	s, l := j.source, j.link
	isNext := j.Batch.First == s.received+1
	fillsHole := isNext && !awaitsEpoch && !j.Batch.Lacks(b.cfg.MaxMessageSize)
	switch {
	case !isNext && s.edge(l).needsResend():
		return false // It will all be sent again.
	case fillsHole && !b.cfg.Validate && j.assembly == nil:
		return true // It will not wait at all.
	case b.full:
		return fillsHole && b.hasRoomInLine(l)
	case isNext && l.quota.bytes == 0, fillsHole && l.quota.inLine == 0:
		return b.hasRoom() // Neither others' backlog nor what waits for this very batch may shut it out.
	}
	// What has been taken for the validator cannot give way. So the last of the room is
	// for publishers that hold little, and the very last for established ones.
	limit, light := b.allowance(), b.held[s.id.Publisher]+j.Batch.Cost() <= b.allowance()/32
	if light && b.history.Roster.Holder(s.id.Publisher).Pool == history.Established {
		return l.quota.bytes <= 3*b.headroom() && b.hasRoom()
	}
	if light || len(s.line.jobs) == 0 && s.indexEarly(j.Batch.First) == 0 {
		limit = 2 * b.headroom()
	}
	return l.quota.bytes <= limit && b.bytes <= 4*limit
}

// dropFirst shortens a queue without keeping its first element alive.
func dropFirst[T any](queue []T) []T {
	if len(queue) == 1 {
		return nil
	}
	clear(queue[:1])
	return queue[1:]
}
