package topic

import (
	"math"
	"time"
)

// An instant is a time, counted from the making of the Topic.
type instant = time.Duration

const never instant = math.MaxInt64

// step holds the time of the present step. It never runs backwards.
type step struct {
	origin time.Time
	now    instant
}

func (s *step) time() time.Time { return s.origin.Add(s.now) }

// minLeap is the least leap of the wall clock that may have been a sleep.
const minLeap = 100 * time.Millisecond

// A Clock watches for sleep. A Topic runs on the monotonic clock, which stops while the
// machine sleeps. The wall clock goes on, but it also leaps when it is set.
type Clock struct {
	wall  time.Time
	awake time.Duration
}

// Leap takes a reading of both clocks, and returns how far the wall clock has leapt
// forward since the last. That is for [Topic.Leap].
func (c *Clock) Leap(wall time.Time, awake time.Duration) time.Duration {
	last := *c
	*c = Clock{wall.Round(0), awake}
	if leap := min(c.wall.Sub(last.wall), Forever) - (awake - last.awake); leap >= minLeap && !last.wall.IsZero() {
		return leap
	}
	return 0
}

// Leap notes that the machine may have slept for d. It may be called at any time.
func (t *Topic) Leap(d time.Duration) {
	if d > 0 && !t.Ended() {
		t.slept += d
		t.tree.Leap(t.time(), d)
		t.past.heard, t.past.beforeSilence = t.past.heard-d, t.past.beforeSilence-d
	}
}
