package judge

import (
	"container/list"
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// A message that the validator cannot judge yet holds up the reports of its line, whose later
// messages are judged meanwhile. Those stay in the tree's buffer, so that what the message
// waits for may find no room there. Then it gives way early, in the largest lines first.

const (
	// How many messages of a line, and of all lines, may have verdicts that wait for an earlier one's.
	// A line may have leastAhead in any case.
	leastAhead, maxAhead, maxAheadInAll = 16, 4096, 65536
	// A share may have retryBurst fruitless retries in a row, and then one in each retryCost.
	retryCost, retryBurst = time.Millisecond, 4096
	// crowdPoll is how often a message that waits looks whether it is in the way.
	crowdPoll = 250 * time.Millisecond
)

// A waiter is a deferred message.
type waiter struct {
	job            *job
	at             batch.Cursor
	since, triedAt instant

	list    *list.List // its line's due or parked; nil in a call
	element *list.Element
}

func (w *waiter) moveTo(to *list.List) {
	if w.list != nil {
		w.list.Remove(w.element)
	}
	if w.list = to; to != nil {
		w.element = to.PushBack(w)
	}
}

func front(waiters *list.List) *waiter {
	if waiters.Len() == 0 {
		return nil
	}
	return waiters.Front().Value.(*waiter)
}

// deferrals is one line's part in waiting.
type deferrals struct {
	due, parked  list.List // something has been accepted since their last call began, or nothing
	listed       bool      // in waiting.parked
	retriedFirst bool      // in its latest call
	waiters      int
	ahead        int
	held         int // its bytes, while it has waiters
}

type waiting struct {
	round       uint64  // counts the acceptances
	parked      []*line // those that may have parked waiters
	ahead       int
	held, lines int // of the lines that have waiters
}

// Revalidate has every deferred message judged again.
func (j *Judge) Revalidate() {
	j.waiting.round++
	for _, l := range j.waiting.parked {
		for l.listed = false; l.parked.Len() > 0; {
			front(&l.parked).moveTo(&l.due)
		}
		j.touch(l)
	}
	j.waiting.parked = nil
}

// postpone takes the verdict Later, which is the last of its call.
func (j *Judge) postpone(c *Call, seq uint64) {
	l, w := c.line, c.retry
	if w == nil {
		w = &waiter{job: c.job, at: c.first, since: j.now}
		for w.at.Seq < seq {
			w.at.Next()
		}
		if c.job.waiters == nil {
			c.job.waiters = make(map[uint64]*waiter)
		}
		c.job.waiters[seq] = w
		l.waiters++
		j.counters.Deferred++
	}
	*c.job.state(seq), w.triedAt = deferred, j.now
	if c.round != j.waiting.round {
		w.moveTo(&l.due)
	} else if w.moveTo(&l.parked); !l.listed {
		j.listParked(l)
	}
}

func (j *Judge) listParked(l *line) {
	all := &j.waiting
	if len(all.parked) > 2*len(j.lines) { // Nothing has been accepted for long, and most have ended.
		all.parked = slices.DeleteFunc(all.parked, func(other *line) bool { return other.first == nil })
	}
	l.listed, all.parked = true, append(all.parked, l)
}

func (j *Judge) retried(c *Call) {
	switch s := c.share; {
	case c.verdicts[0] == Later && !c.line.dropped:
		s.retriesPaid = max(s.retriesPaid, j.now) + retryCost
		return
	case c.verdicts[0] == Accept:
		s.retriesPaid = 0
	}
	j.dismiss(c.line, c.retry)
}

// dismiss ends a wait. The message is rejected, unless a verdict follows.
func (j *Judge) dismiss(l *line, w *waiter) {
	if w.list != nil {
		*w.job.state(w.at.Seq) = rejected
	}
	w.moveTo(nil)
	delete(w.job.waiters, w.at.Seq)
	l.waiters--
	j.counters.Deferred--
}

func (j *Judge) rejectWaiters(l *line) {
	for _, waiters := range [...]*list.List{&l.due, &l.parked} {
		for waiters.Len() > 0 {
			j.dismiss(l, front(waiters))
		}
	}
}

// firstWaiter returns the message that the line's reports wait for, if that is deferred.
func (l *line) firstWaiter() *waiter {
	return l.first.waiters[l.first.Batch.First+uint64(l.first.decided)]
}

func (j *Judge) mayRetry(l *line, s *share) bool {
	if l.due.Len() == 0 {
		return false
	}
	at := s.retriesPaid - retryBurst*retryCost
	if j.now < at {
		j.reviewBy(l, at)
	}
	return j.now >= at
}

// nextRetry returns the waiter that is next, or nil if an unseen message is. The first
// is the likeliest to be ready, and so has every other call.
func (j *Judge) nextRetry(l *line, s *share) *waiter {
	switch w := l.firstWaiter(); {
	case !j.mayRetry(l, s):
		return nil
	case w != nil && w.list == &l.due && !l.retriedFirst:
		return w
	case j.mayGoOn(l):
		return nil
	}
	return front(&l.due)
}

func (j *Judge) lookAhead(l *line, messages int) {
	l.ahead += messages
	j.waiting.ahead += messages
}

func (j *Judge) tooFarAhead(l *line) bool {
	return l.waiters+l.calls > 0 && (l.ahead >= maxAhead || l.ahead >= leastAhead && j.waiting.ahead >= maxAheadInAll)
}

// mayGoOn reports whether the validator may see one more message of a line.
func (j *Judge) mayGoOn(l *line) bool { return l.nextPaced() != nil && !j.tooFarAhead(l) }

// weigh renews a line's part in what is held up.
func (j *Judge) weigh(l *line) {
	all := &j.waiting
	if l.held > 0 {
		all.held, all.lines, l.held = all.held-l.held, all.lines-1, 0
	}
	if l.waiters > 0 && l.bytes > 0 {
		all.held, all.lines, l.held = all.held+l.bytes, all.lines+1, l.bytes
	}
}

// outwaited rejects the first waiter of a line if its time is up, and reports whether it did.
// One that is due has a last try.
func (j *Judge) outwaited(l *line) bool {
	w := l.firstWaiter()
	if w == nil || w.list == nil {
		return false
	}
	j.weigh(l)
	until := w.since + min(3*j.cfg.Timeout, j.cfg.HistoryAge)
	if all := &j.waiting; j.tooFarAhead(l) || all.held > j.env.Room() && l.held >= all.held/all.lines {
		until = min(until, w.since+j.cfg.Timeout/2)
	}
	if j.now < until {
		j.reviewBy(l, min(until, j.now+crowdPoll))
		return false
	} else if w.list == &l.due && w.triedAt < until {
		return false
	}
	j.dismiss(l, w)
	return true
}
