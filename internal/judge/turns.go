package judge

import "time"

const (
	// usualCalls is how many calls the shares have between them, and pooledCalls how many a pool of newcomers may take.
	usualCalls, pooledCalls = 64, 8
	// contention is how long after another's call a share keeps to its allowance.
	contention = 10 * time.Second
)

// A share is one claim on the validator: that of a publisher, or that of all the newcomers
// which one neighbour has brought, since keys are free.
type share struct {
	lines     []*line // those that have a use for a call, in turn
	calls     int
	allowance int
	queued    bool
	// retriesPaid is when its fruitless retries will have been paid for.
	retriesPaid instant
}

// turns hands out the calls, one to each share in turn. A share that has just got its first
// message goes ahead of those with a backlog. One that is alone may borrow beyond its
// allowance, and what it borrows keeps nobody waiting.
type turns struct {
	pools          []*share // by Case.Pool
	quiet, busy    []*share
	calls, allowed int // all that run, and those within their share's allowance
	latest         *share
	contendedUntil instant
}

func (j *Judge) mostCalls() int { return max(usualCalls, 2*j.cfg.Concurrency) }

func (j *Judge) shareOf(p *publisher) *share {
	if p.pool == 0 {
		p.own.allowance = j.cfg.Concurrency + 1 // The one is for its direct messages, or another epoch.
		return &p.own
	}
	t := &j.turns
	for len(t.pools) <= p.pool {
		t.pools = append(t.pools, &share{allowance: max(pooledCalls, j.cfg.Concurrency)})
	}
	return t.pools[p.pool]
}

func (j *Judge) wantsCall(l *line, s *share) bool {
	return !l.dropped && l.calls < j.cfg.Concurrency && (j.mayGoOn(l) || j.mayRetry(l, s))
}

// seat has a line wait for its turn, if it has a use for one.
func (j *Judge) seat(l *line) {
	if l.seated || l.first == nil || !j.cfg.Calls {
		return
	}
	if s := j.shareOf(l.publisher); j.wantsCall(l, s) {
		l.seated, s.lines = true, append(s.lines, l)
		j.turns.queue(s, l.unserved && s.calls == 0)
	}
}

func (t *turns) queue(s *share, quiet bool) {
	switch {
	case s.queued || len(s.lines) == 0:
	case quiet:
		s.queued, t.quiet = true, append(t.quiet, s)
	default:
		s.queued, t.busy = true, append(t.busy, s)
	}
}

// serveNext gives one share its turn, and reports whether there was one.
func (j *Judge) serveNext() bool {
	t := &j.turns
	queue := &t.quiet
	if len(t.quiet) == 0 {
		queue = &t.busy
	}
	if len(*queue) == 0 || t.allowed >= j.mostCalls() {
		return false
	}
	s := shift(queue)
	s.queued = false
	if s.calls >= s.allowance && (j.now < t.contendedUntil || t.calls >= j.mostCalls()) {
		return true // It is queued again when one of its calls returns.
	}
	l := shift(&s.lines)
	if l.seated = false; j.env.Shuns(l.publisher.id) {
		j.touch(l)
	} else if j.wantsCall(l, s) {
		j.occupy(s)
		l.unserved = false
		j.env.Call(j.nextCall(l, s))
		j.seat(l)
	}
	t.queue(s, false)
	return true
}

func (j *Judge) occupy(s *share) {
	t := &j.turns
	if t.latest != nil && t.latest != s {
		t.contendedUntil = j.now + contention
	}
	t.latest = s
	t.calls++
	if s.calls++; s.calls <= s.allowance {
		t.allowed++
	}
}

func (j *Judge) vacate(s *share) {
	t := &j.turns
	t.calls--
	if s.calls--; s.calls < s.allowance {
		t.allowed--
	}
	t.queue(s, false)
}
