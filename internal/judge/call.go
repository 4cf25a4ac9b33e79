package judge

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// A Verdict is what the validator says of a message.
type Verdict uint8

// The verdicts.
const (
	Accept  Verdict = iota
	Reject          // at nobody's cost
	Invalid         // no honest member would have published it
	Later           // it cannot say yet
)

// A Call is consecutive messages for the validator. Until it is returned, its holder
// may use it outside any step. It must decide the first, and may leave any of the rest.
type Call struct {
	Judge  *Judge // that it is to be returned to
	Header *batch.Header
	Via    peer.ID

	at       batch.Cursor
	count    int
	verdicts []Verdict
	notes    []batch.Note // may be shorter than verdicts

	first batch.Cursor
	job   *job
	line  *line
	share *share
	retry *waiter // or nil
	round uint64  // of waiting, when it began
}

// More reports whether a message is left. None is after a verdict that may change who is next.
func (c *Call) More() bool {
	n := len(c.verdicts)
	return n < c.count && (n == 0 || c.verdicts[n-1] <= Reject)
}

// Next returns the next message, which Decide must then be called for.
func (c *Call) Next() (seq uint64, payload []byte) {
	seq = c.at.Seq
	return seq, c.at.Next().Bytes
}

// Decide takes the verdict on that message, and its note if it is accepted.
func (c *Call) Decide(v Verdict, note batch.Note) {
	if v == Accept && !note.IsZero() {
		c.notes = append(append(c.notes, make([]batch.Note, len(c.verdicts)-len(c.notes))...), note)
	}
	c.verdicts = append(c.verdicts, v)
}

// nextCall returns what the validator should see next of a line that has a use for a call.
func (j *Judge) nextCall(l *line, s *share) *Call {
	c := &Call{Judge: j, count: 1, line: l, share: s, round: j.waiting.round}
	if c.retry = j.nextRetry(l, s); c.retry != nil {
		c.job, c.first = c.retry.job, c.retry.at
		c.retry.moveTo(nil)
	} else {
		c.job = l.nextPaced()
		c.first = c.job.unseen
		// Where no other call could take them, one call takes many, which spares a step for each.
		for seq := c.first.Seq + 1; j.cfg.Concurrency == 1 && seq < c.job.unpaced.Seq && *c.job.state(seq) == unseen; seq++ {
			c.count++
		}
	}
	l.retriedFirst = c.retry != nil && c.retry == l.firstWaiter()
	c.Header, c.Via, c.at, c.verdicts = &c.job.Batch.Header, c.job.Via, c.first, make([]Verdict, 0, c.count)
	*c.job.state(c.first.Seq) = called
	c.job.calls++
	l.calls++
	return c
}

// Return takes the verdicts of a call.
func (j *Judge) Return(now time.Duration, c *Call) {
	j.now = now
	l, job := c.line, c.job
	job.calls--
	l.calls--
	j.vacate(c.share)
	j.touch(l)
	if c.retry != nil {
		j.retried(c)
	}
	for i, v := range c.verdicts {
		if v == Invalid { // Or a peer could escape by ending its link.
			j.blame(job)
		}
		if !l.dropped && *job.state(c.first.Seq + uint64(i)) <= called { // Its publisher may be shunned by now.
			j.decide(c, i)
		}
	}
	if job.calls == 0 && l.dropped && !l.has(job) {
		job.Report(job.Batch, job.Batch.Last())
	}
}

func (l *line) has(j *job) bool { return j.next != nil || l.last == j }

func (j *Judge) blame(c *job) {
	j.counters.Invalid++
	if j.env.Invalid(c.Batch.Publisher); c.Voucher != "" && c.Voucher != c.Batch.Publisher {
		j.env.Invalid(c.Voucher)
	}
}

func (j *Judge) decide(c *Call, i int) {
	l, job, seq := c.line, c.job, c.first.Seq+uint64(i)
	if c.retry == nil {
		job.seen++
		j.lookAhead(l, 1)
	}
	switch c.verdicts[i] {
	case Later:
		j.postpone(c, seq)
	case Accept:
		if *job.state(seq) = accepted; i < len(c.notes) {
			if job.notes == nil {
				job.notes = make([]batch.Note, len(job.states))
			}
			job.notes[seq-job.Batch.First] = c.notes[i]
		}
		j.Revalidate()
	default:
		*job.state(seq) = rejected
	}
}
