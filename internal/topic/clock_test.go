package topic

import (
	"testing"
	"time"
)

func TestClockTellsOfEachLeapForward(t *testing.T) {
	var c Clock
	wall, awake := time.Unix(1e9, 0), time.Hour
	for _, step := range []struct {
		name              string
		wall, awake, want time.Duration
	}{
		{"the first reading", 0, 0, 0},
		{"both run", time.Second, time.Second, 0},
		{"the wall clock jitters", time.Second + minLeap - 1, time.Second, 0},
		{"the machine sleeps", time.Hour, time.Second, time.Hour - time.Second},
		{"the clock is set back", -24 * time.Hour, time.Second, 0},
		{"both run again", time.Second, time.Second, 0},
		{"it sleeps while set back", time.Minute, 0, time.Minute},
		{"the clock is set a lifetime ahead", 20 * Forever, 0, Forever},
	} {
		wall, awake = wall.Add(step.wall), awake+step.awake
		if got := c.Leap(wall, awake); got != step.want {
			t.Errorf("%s: a leap of %v, want %v", step.name, got, step.want)
		}
	}
}
