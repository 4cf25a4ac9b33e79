package plumtree

import (
	"slices"
	"sort"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// MaxAllowance is the most that one publisher may have unread, and one neighbour buffered.
const MaxAllowance = 8 << 20

// jobPhase is where a received batch waits. It only moves forward, and may skip a phase.
type jobPhase uint8

const (
	unbuffered jobPhase = iota
	early               // beyond a hole, or with a payload left out
	inLine              // for the validator, which has the first of each line
	released            // delivered or dropped
)

// A Job is a batch that has been received and is not delivered yet.
type Job struct {
	// While the validator has the job, only its own calls of Validated change Batch.
	Batch *batch.Batch
	Via   peer.ID

	source  *source // nil for a direct batch
	link    *link   // that brought it, and whose quota it takes
	phase   jobPhase
	charged int
	born    instant
	arrived instant
	judged  uint64        // the seq up to which readers have had it already, or 0
	lost    uint64        // messages given up on just before it
	end     *batch.Header // instead of Batch, when nothing follows the lost ones
}

// A quota is one link's part of the buffer. Its direct batches have their own bound.
type quota struct {
	bytes  int
	inLine int // batches
}

// A line is batches that the validator must see in order.
type line struct {
	jobs  []*Job
	bytes int
}

// The buffer is the one account of batches that wait, for a hole to fill or for the
// validator. Its bytes are the sum of those jobs' charges, and no memory level can free them.
type buffer struct {
	*tables
	bytes int
	// full says that too much waits in all of the node's topics together. Then a batch may
	// wait only for the validator, and only one of each neighbour, besides one direct batch.
	full bool
}

func (b *buffer) charge(j *Job, phase jobPhase) {
	if j.phase == unbuffered && j.Batch != nil {
		j.charged = j.Batch.Cost()
		b.bytes += j.charged
		if j.source != nil {
			j.link.quota.bytes += j.charged
		}
	}
	if j.phase = phase; phase == inLine && j.source != nil && j.link != nil {
		j.link.quota.inLine++
	}
}

func (b *buffer) release(j *Job) {
	if j.source != nil && j.link != nil {
		if j.link.quota.bytes -= j.charged; j.phase == inLine {
			j.link.quota.inLine--
		}
	}
	b.bytes -= j.charged
	j.phase, j.charged = released, 0
}

// indexEarly returns the place of the first early job that starts at seq or later.
func (s *source) indexEarly(seq uint64) int {
	return sort.Search(len(s.early), func(i int) bool { return s.early[i].Batch.First >= seq })
}

// twin returns the early job that starts where b does, or nil.
func (s *source) twin(b *batch.Batch) *Job {
	if i := s.indexEarly(b.First); i < len(s.early) && s.early[i].Batch.First == b.First {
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
	b.charge(j, early)
}

// enqueue puts a job in line for the validator.
func (b *buffer) enqueue(l *line, j *Job) {
	b.charge(j, inLine)
	l.jobs, l.bytes = append(l.jobs, j), l.bytes+j.charged
	if len(l.jobs) == 1 {
		b.env.Validate(j)
	}
}

// dequeue returns the first of a line, and starts the validator on the next. Jobs
// with nothing to validate come out with the one before them.
func (b *buffer) dequeue(l *line) (done []*Job) {
	for len(done) == 0 || len(l.jobs) > 0 && l.jobs[0].Batch == nil {
		done, l.bytes = append(done, l.jobs[0]), l.bytes-l.jobs[0].charged
		l.jobs = dropFirst(l.jobs)
	}
	if len(l.jobs) > 0 {
		b.env.Validate(l.jobs[0])
	}
	return done
}

// abandon empties a line. The validator's job stays charged until it comes back.
func (b *buffer) abandon(l *line) {
	for _, j := range l.jobs[min(1, len(l.jobs)):] {
		b.release(j)
	}
	*l = line{}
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
	case fillsHole && !b.cfg.Validate:
		return true // It will not wait at all.
	case b.full:
		return fillsHole && b.hasRoomInLine(l)
	case isNext && l.quota.bytes == 0, fillsHole && l.quota.inLine == 0:
		return b.hasRoom() // Neither others' backlog nor what waits for this very batch may shut it out.
	}
	limit := b.allowance()
	if len(s.line.jobs) == 0 && s.indexEarly(j.Batch.First) == 0 {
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

// told returns how far our readers have been told of s.
func (s *source) told() uint64 {
	if len(s.line.jobs) > 0 {
		return max(s.delivered, s.line.jobs[0].judged)
	}
	return s.delivered
}

// advanceTo returns the messages up to seq that readers have not had yet, and counts them as had.
func (j *Job) advanceTo(seq uint64) *batch.Batch {
	b, from := j.Batch, max(j.Batch.First, j.judged+1)
	if j.judged = seq; from == b.First && seq == b.Last() {
		return b
	}
	return b.Part(from, seq)
}
