package judge

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// ReportEvery is how long the verdicts on a part of a batch wait for the rest.
// A call should return that soon, with the verdicts that it has.
const ReportEvery = 25 * time.Millisecond

// state is how far one message has got. It goes back only from deferred to called.
type state uint8

const (
	unseen state = iota
	called
	deferred
	accepted
	rejected
)

// A job is a case in its line. Its counts keep the order told <= decided.
type job struct {
	Case
	cost int
	next *job

	states  []state
	notes   []batch.Note       // nil until there is one
	waiters map[uint64]*waiter // by seq

	unseen  batch.Cursor // no message before it is
	unpaced batch.Cursor // those from here on wait for the rate limit
	decided int          // so many at its start are accepted or rejected
	told    int          // and so many reported
	seen    int          // how many the validator has had
	calls   int
}

func newJob(c Case) *job {
	b := c.Batch
	j := &job{Case: c, cost: b.Cost(), states: make([]state, b.Count), unseen: b.Cursor(), unpaced: b.Cursor()}
	if b.Stubs > 0 {
		for seq, it := range b.All() {
			if it.Stub {
				*j.state(seq) = rejected
			}
		}
	}
	return j
}

func (j *job) state(seq uint64) *state { return &j.states[seq-j.Batch.First] }

// A line is the jobs that are reported in order.
type line struct {
	key       any
	publisher *publisher

	first, last     *job
	unseen, unpaced *job // no job before these has such a message
	bytes           int
	calls           int
	toldAt          instant
	deferrals

	changed, timed, seated bool // it is in Judge.changed, in Judge.timed, in a share
	unserved               bool // it has had no call yet
	dropped                bool
}

func (l *line) add(j *job) {
	if l.last != nil {
		l.last.next = j
	}
	for _, at := range [...]**job{&l.first, &l.unseen, &l.unpaced} {
		if *at == nil {
			*at = j
		}
	}
	l.last, l.bytes = j, l.bytes+j.cost
}

func (l *line) removeFirst() {
	j := l.first
	for _, at := range [...]**job{&l.first, &l.unseen, &l.unpaced, &l.last} {
		if *at == j {
			*at = j.next
		}
	}
	l.bytes, j.next = l.bytes-j.cost, nil
}

// nextUnseen returns the job whose unseen cursor is at the line's first such message, or nil.
func (l *line) nextUnseen() *job {
	for ; l.unseen != nil; l.unseen = l.unseen.next {
		for j := l.unseen; !j.unseen.Done(); j.unseen.Next() {
			if *j.state(j.unseen.Seq) == unseen {
				return j
			}
		}
	}
	return nil
}

// nextPaced is nextUnseen, if the rate limit has let that message through.
func (l *line) nextPaced() *job {
	if j := l.nextUnseen(); j != nil && j.unseen.Seq < j.unpaced.Seq {
		return j
	}
	return nil
}

// review does for a line all that needs no call.
func (j *Judge) review(l *line) {
	if l.dropped {
		j.clear(l)
		return
	}
	if l.first == nil {
		return
	}
	if j.env.Shuns(l.publisher.id) {
		j.rejectWaiters(l)
		l.decideAll(l.nextUnseen, rejected)
	}
	if j.pace(l); !j.cfg.Calls {
		l.decideAll(l.nextPaced, accepted)
	}
	for j.report(l) {
		continue
	}
	if j.weigh(l); l.first == nil && !l.dropped {
		j.forget(l)
	}
	j.seat(l)
}

func (l *line) decideAll(next func() *job, s state) {
	for j := next(); j != nil; j = next() {
		*j.state(j.unseen.Seq) = s
	}
}

// clear hands back the jobs of a dropped line that no call has.
func (j *Judge) clear(l *line) {
	j.rejectWaiters(l)
	j.weigh(l)
	for l.first != nil {
		first := l.first
		if j.removeFirst(l); first.calls == 0 {
			first.Report(first.Batch, first.Batch.Last())
		}
	}
}

func (j *Judge) removeFirst(l *line) {
	j.lookAhead(l, -l.first.seen)
	l.removeFirst()
}

// report tells what is new of the first job of a line, and reports whether that was all of it.
func (j *Judge) report(l *line) bool {
	c := l.first
	if c == nil || l.dropped {
		return false
	}
	for c.decided < len(c.states) && (c.states[c.decided] >= accepted || j.outwaited(l)) {
		c.decided++
	}
	whole := c.decided == len(c.states)
	if c.told == c.decided {
		return false
	} else if due := l.toldAt + ReportEvery; !whole && j.now < due {
		j.reviewBy(l, due)
		return false
	}
	for i := c.told; i < c.decided && c.notes != nil; i++ {
		if c.notes[i].Repeat = j.repeats(c.notes[i].ID); c.notes[i].Repeat {
			j.counters.Repeats++
		}
	}
	if slices.Contains(c.states[c.told:c.decided], rejected) {
		c.Batch = c.Batch.Strip(func(seq uint64, _ []byte) bool { return *c.state(seq) == rejected })
	}
	if c.told, l.toldAt = c.decided, j.now; whole {
		j.removeFirst(l)
	}
	c.Report(c.Batch.With(c.notes), c.Batch.First+uint64(c.told)-1)
	return whole
}
