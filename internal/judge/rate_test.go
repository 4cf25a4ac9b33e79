package judge

import (
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// limited has a limit of 10 messages and 1000 bytes, and no validator.
func limited(c *Config) { c.Calls, c.Rate = false, Rate{10, 1000} }

func TestExcessOfEitherKindIsRejected(t *testing.T) {
	for size, want := range map[int]int{1: 50, 500: 10, 20_000: 1} {
		s := newScript(t, limited)
		for range 60 {
			s.hear("a", string(make([]byte, size)))
		}
		if s.expectTally(want, 60-want); s.Counters().Excess != uint64(60-want) {
			t.Errorf("%+v", s.Counters())
		}
		s.hear("b", "x")
		s.expectTally(1, 0)
	}
}

func TestNoDateAndNoEpochBuysMore(t *testing.T) {
	for name, date := range map[string]func(i int) (epoch uint64, skew time.Duration){
		"epochs":     func(i int) (uint64, time.Duration) { return uint64(i), 0 },
		"ahead":      func(i int) (uint64, time.Duration) { return 1, time.Duration(i) * time.Second },
		"backdated":  func(i int) (uint64, time.Duration) { return 1, time.Duration(i)*time.Second - time.Hour },
		"going back": func(i int) (uint64, time.Duration) { return uint64(i), -time.Duration(i) * time.Minute },
		"extremes":   func(i int) (uint64, time.Duration) { return 1, time.Duration(math.MaxInt64 * (i%3 - 1)) },
	} {
		s := newScript(t, limited)
		for i := range 1000 {
			epoch, skew := date(i)
			s.hearDated(batch.Source{Publisher: "a", Epoch: epoch}, skew, "x")
			s.pass(10*time.Millisecond, nil)
		}
		if passed, _ := s.tally(); passed < 100 || passed > 151 {
			t.Errorf("%s: %d passed in 10 s, want the 100 of the limit and a burst of up to 50", name, passed)
		}
	}
}

func TestBacklogAtTheLimitIsPacedAndCatchesUpThoughADirectMessageOvertakesIt(t *testing.T) {
	s := newScript(t, limited)
	s.pass(time.Minute, nil)
	s.hearDated(batch.Source{Publisher: "a"}, 0, "direct")
	for i := range 600 {
		s.hearDated(source("a"), time.Duration(i)*time.Second/10-time.Minute, "old")
	}
	s.expectTally(50, 0)
	for range 600 {
		s.pass(time.Second/10, nil)
		s.hear("a", "new")
	}
	s.expectTally(1151, 0)
}

func TestThrottledPublisherIsNeverRejectedHoweverLateItSigns(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := newScript(t, limited)
		throttle := NewThrottle(s.cfg.Rate, 0)
		for range 40 {
			var draft []string
			for range rapid.IntRange(1, 3).Draw(rt, "rounds") {
				size := rapid.SampledFrom([]int{0, 100, 700, 9000}).Draw(rt, "size")
				for ; throttle.Allows(s.clock); throttle.Take(size) {
					draft = append(draft, string(make([]byte, size)))
				}
				s.pass(time.Millisecond<<rapid.IntRange(0, 13).Draw(rt, "wait"), nil)
			}
			if len(draft) > 0 {
				throttle.Signed(s.clock, s.build(source("me"), s.Wall(), draft...))
				s.hear("a", draft...)
			}
			if s.open > 0 || s.Counters().Excess > 0 {
				rt.Fatalf("%d batches are held back, and %+v", s.open, s.Counters())
			}
		}
	})
}
