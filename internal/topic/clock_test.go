package topic

import (
	"testing"
	"time"
)

func TestClockCountsSleepAndNeverRunsBackwards(t *testing.T) {
	var c Clock
	wall, awake := time.Unix(1e9, 0), time.Hour
	now := c.Read(wall, awake)
	if !now.Equal(wall) {
		t.Fatalf("it starts at %v", now)
	}
	for _, step := range []struct {
		name              string
		wall, awake, want time.Duration
	}{
		{"both run", time.Second, time.Second, time.Second},
		{"the wall clock jitters", time.Second + minSleep - 1, time.Second, time.Second},
		{"the machine sleeps", time.Hour, time.Second, time.Hour},
		{"the clock is set back", -24 * time.Hour, time.Second, time.Second},
		{"both run again", time.Second, time.Second, time.Second},
		{"it sleeps while set back", time.Minute, 0, time.Minute},
		{"the clock is set a lifetime ahead", 20 * Forever, 0, Forever},
	} {
		wall, awake = wall.Add(step.wall), awake+step.awake
		before := now
		if now = c.Read(wall, awake); now.Sub(before) != step.want {
			t.Errorf("%s: %v passed, want %v", step.name, now.Sub(before), step.want)
		}
	}
}
