// Package judge decides which of a topic's messages the validator sees next, and what
// becomes of each. It has no IO, lock, goroutine or clock, and knows of no link or tree.
//
// A message passes through:
//
//	rate.go     it is rejected if its publisher signed too many, and waits if they come too fast
//	turns.go    it waits for a call, which the publishers share
//	waiting.go  it is judged again and again, if the validator cannot say yet
//	line.go     it is reported, in order, and marked if its ID has been seen
package judge

import (
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// An instant is a time, counted from an origin of the caller's choice.
type instant = time.Duration

const (
	never instant = math.MaxInt64
	// wakeStep is the least time between two looks at the lines that wait for a time.
	wakeStep = 5 * time.Millisecond
)

// Config is what a Judge is made with.
type Config struct {
	Calls       bool // messages pass through Env.Call; if not, they are accepted
	Concurrency int  // how many of a line may be in calls at once; 0 for 1
	Rate        Rate
	Timeout     time.Duration // of peers
	HistoryAge  time.Duration
	Since       time.Time // from when we want messages
}

// Env takes a Judge's effects. Its methods may call Add and Drop, and nothing else.
type Env interface {
	// Call asks for a later call of [Judge.Return].
	Call(c *Call)
	// Invalid tells that p has published, or vouched for, an invalid message.
	Invalid(p peer.ID)
	// Shuns reports whether all of a publisher's messages are to be rejected.
	Shuns(p peer.ID) bool
	// Room returns how many bytes may be held up by messages that wait, at nobody's cost.
	Room() int
	// Choked reports whether so much waits that soon nobody's messages will be taken in.
	Choked() bool
	// Wall returns what our wall clock shows. It never runs backwards.
	Wall() time.Time
}

// A Case is a batch to be judged.
type Case struct {
	Batch   *batch.Batch
	Via     peer.ID
	Voucher peer.ID // a relay that claims to have validated all of its payloads, or ""
	Pool    int     // from 1 up, the newcomers that its publisher is among; 0 if it has a share of its own
	Line    any     // equal for the cases that are to be reported in order
	// Report is told how far the batch is judged, with notes and without the payloads that
	// were rejected so far. Its last call is for the whole. It is like a method of Env.
	Report func(b *batch.Batch, through uint64)
}

// Counters tell what has become of others' messages.
type Counters struct {
	Invalid  uint64
	Excess   uint64 // over the rate limit
	Repeats  uint64 // of an ID
	Deferred int    // those that wait now, since the validator cannot say yet
}

// A Judge holds the cases of one topic. Its methods only take note, and Run does the work.
type Judge struct {
	cfg Config
	env Env
	now instant

	lines   map[any]*line
	changed []*line // to be reviewed
	timed   []*line // to be reviewed at wakeAt
	wakeAt  instant

	publishers publishers
	ids        ids
	turns      turns
	waiting    waiting
	counters   Counters
}

// New returns a Judge that remembers as much as befits a history of this size.
func New(cfg Config, capacity int, env Env) *Judge {
	cfg.Concurrency = max(cfg.Concurrency, 1)
	j := &Judge{cfg: cfg, env: env, wakeAt: never}
	j.SetCapacity(capacity)
	return j
}

// SetCapacity keeps Bytes to a part of the history's size.
func (j *Judge) SetCapacity(bytes int) {
	j.publishers.setLimit(min(max(bytes/16/publisherCost, 64), maxPublishers))
	j.ids.setLimit(max(bytes/4/idCost, 1024))
}

// Bytes returns what it takes to remember publishers and IDs.
func (j *Judge) Bytes() int { return len(j.publishers.byID)*publisherCost + j.ids.order.Len()*idCost }

// Counters returns the figures so far.
func (j *Judge) Counters() Counters { return j.counters }

// Add takes the next case of a line.
func (j *Judge) Add(now time.Duration, c Case) {
	j.now = now
	l := j.lines[c.Line]
	if l == nil {
		if j.lines == nil {
			j.lines = make(map[any]*line)
		}
		l = &line{key: c.Line, toldAt: now, unserved: true}
		j.lines[c.Line] = l
	}
	l.publisher = j.publishers.open(now, c.Batch.Publisher, c.Pool)
	added := newJob(c)
	j.police(l.publisher, added)
	l.add(added)
	j.touch(l)
}

// Drop gives up a line. Each of its cases is reported whole and unjudged, once no call has it.
func (j *Judge) Drop(key any) {
	if l := j.lines[key]; l != nil {
		j.forget(l)
		l.dropped = true
		j.touch(l)
	}
}

func (j *Judge) forget(l *line) {
	if delete(j.lines, l.key); len(j.lines) == 0 {
		j.lines = nil // A map keeps its room.
	}
}

// Published takes the notes of messages of our own, and marks the repeats among them.
func (j *Judge) Published(now time.Duration, notes []batch.Note) {
	j.now = now
	for i := range notes {
		notes[i].Repeat = j.repeats(notes[i].ID)
	}
	j.Revalidate()
}

// Run does all that has become possible.
func (j *Judge) Run(now time.Duration) {
	if j.now = now; now >= j.wakeAt {
		timed := j.timed
		j.timed, j.wakeAt = nil, never
		for _, l := range timed {
			l.timed = false
			j.touch(l)
		}
	}
	for busy := true; busy; busy = j.serveNext() {
		for len(j.changed) > 0 {
			l := shift(&j.changed)
			l.changed = false
			j.review(l)
		}
	}
	j.ids.expire(now - j.cfg.HistoryAge)
	j.publishers.expire(now - j.cfg.HistoryAge - publisherLife)
}

// Deadline returns when Run is next due. It is math.MaxInt64 if it is not.
func (j *Judge) Deadline() time.Duration {
	at := j.wakeAt
	if len(j.changed) > 0 {
		at = j.now + 1
	}
	if j.ids.order.Len() > 0 { // The second lets one Run expire many.
		at = min(at, j.ids.order.Front().at+j.cfg.HistoryAge+time.Second)
	}
	if p := j.publishers.longestIdle(); p != nil {
		at = min(at, p.activeAt+j.cfg.HistoryAge+publisherLife)
	}
	return at
}

func (j *Judge) touch(l *line) {
	if !l.changed {
		l.changed, j.changed = true, append(j.changed, l)
	}
}

func (j *Judge) reviewBy(l *line, at instant) {
	if j.wakeAt = min(j.wakeAt, max(at, j.now+wakeStep)); !l.timed {
		l.timed, j.timed = true, append(j.timed, l)
	}
}

// shift takes the first of a queue, and keeps neither that nor an empty queue alive.
func shift[T any](queue *[]*T) *T {
	first := (*queue)[0]
	if (*queue)[0], *queue = nil, (*queue)[1:]; len(*queue) == 0 {
		*queue = nil
	}
	return first
}
