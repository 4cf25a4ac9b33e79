package hyparview

import "time"

// A backoff is a series of growing waits.
type backoff struct {
	first, limit time.Duration
	factor       int
}

// after returns the wait that follows last, which is zero at the start.
func (b backoff) after(last time.Duration) time.Duration {
	return min(max(last*time.Duration(b.factor), b.first), b.limit)
}

// A timer fires at growing intervals. The zero timer is not running.
type timer struct {
	due  time.Time
	wait time.Duration // the interval that ends at due, before jitter
}

// schedule sets t to the next interval of b.
func (v *View) schedule(t *timer, b backoff) {
	t.wait = b.after(t.wait)
	t.due = v.now.Add(v.jitter(t.wait))
	v.wakeAt(t.due)
}

// fired starts t if need be, and reports once that an interval has ended.
func (v *View) fired(t *timer, b backoff) bool {
	running := !t.due.IsZero()
	if running && !v.reached(t.due) {
		return false
	}
	v.schedule(t, b)
	return running
}

// jitter moves d by up to a fifth, so that nodes hit by one event drift apart.
func (v *View) jitter(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.8 + 0.4*v.cfg.Rand.Float64()))
}

// reached reports whether t has come, and otherwise asks for a Tick then.
func (v *View) reached(t time.Time) bool {
	v.wakeAt(t)
	return !t.After(v.now)
}

func (v *View) wakeAt(t time.Time) {
	if t.After(v.now) && (v.deadline.IsZero() || t.Before(v.deadline)) {
		v.deadline = t
	}
}

// A rate allows a burst of events, and then one in each interval.
type rate struct {
	burst    int
	interval time.Duration
}

// A bucket enforces a rate. The zero bucket is full.
type bucket struct{ full time.Time }

// ready returns when the next event is allowed.
func (b *bucket) ready(r rate) time.Time {
	return b.full.Add(-time.Duration(r.burst-1) * r.interval)
}

// allow counts an event, unless it would exceed r.
func (b *bucket) allow(now time.Time, r rate) bool {
	if b.ready(r).After(now) {
		return false
	}
	if b.full.Before(now) {
		b.full = now
	}
	b.full = b.full.Add(r.interval)
	return true
}

// spend is allow, but asks for a Tick when the event would be allowed.
func (v *View) spend(b *bucket, r rate) bool { return v.reached(b.ready(r)) && b.allow(v.now, r) }
