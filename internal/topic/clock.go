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

// minSleep is the least leap of the wall clock that is taken for a sleep.
const minSleep = 100 * time.Millisecond

// A Clock gives a Topic its time. A machine's monotonic clock stops while it sleeps, which
// would make our join and our messages seem later than they were, and cost readers
// what was published meanwhile. The wall clock goes on, but can be set. So this one
// follows the monotonic clock, and the wall clock's leaps forward.
type Clock struct {
	now, wall time.Time
	awake     time.Duration
}

// Read takes a reading of the wall clock and of the monotonic one, and returns the time.
func (c *Clock) Read(wall time.Time, awake time.Duration) time.Time {
	wall = wall.Round(0)
	if passed := awake - c.awake; c.now.IsZero() {
		c.now = wall
	} else if leap := wall.Sub(c.wall); leap-passed >= minSleep {
		c.now = c.now.Add(min(leap, Forever))
	} else {
		c.now = c.now.Add(passed)
	}
	c.wall, c.awake = wall, awake
	return c.now
}
