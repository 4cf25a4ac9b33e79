package plumtree

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/standing"
)

// jobPhase is where a received batch waits. It only moves forward, and may skip a phase.
type jobPhase uint8

const (
	unbuffered jobPhase = iota
	early               // beyond a hole, or with a payload left out
	inLine              // with the validator
	released            // delivered or dropped
)

// A Job is a batch that has been received and is not delivered yet.
type Job struct {
	// While the job is in line, only calls of Validated change Batch.
	Batch *batch.Batch
	Via   peer.ID
	// Voucher, unless it is "", is a neighbour that says it validates, and sent all of the batch or its outline.
	Voucher peer.ID

	source   *source // nil for a direct batch
	link     *link   // that brought it, and whose quota it takes
	phase    jobPhase
	charged  int
	born     instant
	arrived  instant
	assembly *Assembly     // while Batch is an outline
	judged   uint64        // the seq up to which readers have had it already, or 0
	lost     uint64        // messages given up on just before it
	end      *batch.Header // instead of Batch, when nothing follows the lost ones
	supplied bool          // its link has brought news
	took     time.Duration // from our asking for that; 0 if we had not
	stripper *link         // that sent a copy with more stubs, or nil
	stripped int           // how many
}

// A line is batches whose verdicts must come in order.
type line struct {
	jobs  []*Job
	bytes int
}

// Line returns what is equal for the jobs whose calls of Validated must be in order.
func (j *Job) Line() any {
	if j.source == nil {
		return &j.link.direct.line
	}
	return &j.source.line
}

func (l *link) voucher() peer.ID {
	if l.validates {
		return l.peer
	}
	return ""
}

func (t *tables) shunsPublisher(s *source) bool {
	return t.cfg.Standing.Of(t.now, s.id.Publisher).Score() <= standing.Shunned
}

// RoomInLine returns how many bytes may wait for the validator before later ones are held back.
func (t *Tree) RoomInLine() int {
	if t.up.buffer.full {
		return 0
	}
	return t.allowance() / 2
}

// Choked reports whether the buffer is near its last bound, which is more than a whole history.
func (t *Tree) Choked() bool { return t.up.buffer.bytes > 9*t.up.buffer.headroom() }

// Wall returns what the wall clock shows, unless it has been set back.
func (t *Tree) Wall(now time.Time) time.Time {
	t.setTime(now)
	return t.wall()
}

// enqueue puts a job in line for the validator.
func (b *buffer) enqueue(l *line, j *Job) {
	b.charge(j, inLine)
	l.jobs, l.bytes = append(l.jobs, j), l.bytes+j.charged
	if j.Batch != nil {
		b.env.Validate(j)
	}
}

// dequeue returns the first of a line. Jobs with nothing to validate come out with the one before them.
func (b *buffer) dequeue(l *line) (done []*Job) {
	for len(done) == 0 || len(l.jobs) > 0 && l.jobs[0].Batch == nil {
		done, l.bytes = append(done, l.jobs[0]), l.bytes-l.jobs[0].charged
		l.jobs = dropFirst(l.jobs)
	}
	return done
}

// abandon empties a line. Its jobs stay charged until they come back.
func (b *buffer) abandon(l *line) {
	if len(l.jobs) > 0 {
		b.env.DropLine(l)
	}
	*l = line{}
}

// Validated tells how far the validator has got with a job, and returns its batch stripped
// of the rejected payloads. Readers get each part at once, and children only the whole.
func (t *Tree) Validated(now time.Time, j *Job, b *batch.Batch, through uint64) {
	t.setTime(now)
	j.Batch = b
	switch u, s := &t.up, j.source; {
	case s == nil:
		u.directValidated(j, through)
	case s.phase == forgotten:
		if through == b.Last() {
			u.buffer.release(j)
		}
	case through < b.Last():
		u.reportLost(s, j)
		s.judgedAt = u.now
		part := j.advanceTo(through)
		u.env.Deliver(Delivery{Batch: part, Via: j.Via})
		u.report.judged(s, part)
	default:
		for _, done := range u.buffer.dequeue(&s.line) {
			u.accept(s, done)
		}
		u.repair(s)
	}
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
