package judge

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

func TestConcurrentVerdictsAreReportedInOrder(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Concurrency = 3 })
	s.hear("a", "1", "2")
	if s.hear("a", "3", "4"); len(s.calls) != 3 {
		t.Fatalf("%d calls at once, want 3", len(s.calls))
	}
	s.answer(2, always(Reject))
	s.answer(2, always(Accept))
	s.answer(1, always(Accept))
	s.pass(time.Second, nil)
	s.expect()
	s.answer(0, always(Accept))
	s.expect("1", "2", "-", "4")
}

func TestDeferredMessageHoldsNoCallAndIsJudgedAgainOnlyWithCause(t *testing.T) {
	s, v := newScript(t, nil), chain()
	s.hear("a", "3", "2")
	if s.pass(20*time.Second, v); s.asked != 2 || s.Counters().Deferred != 2 {
		t.Fatalf("%d calls, and %+v", s.asked, s.Counters())
	}
	s.Revalidate()
	if s.pass(time.Second, v); s.asked != 4 {
		t.Fatalf("%d calls after Revalidate, want 4", s.asked)
	}
	s.hear("b", "1")
	s.pass(time.Second, v)
	s.expect("1", "3", "2")
}

func TestAcceptanceDuringACallIsNotMissed(t *testing.T) {
	s := newScript(t, nil)
	s.hear("a", "child")
	s.hear("b", "parent")
	s.answer(1, always(Accept))
	s.answer(0, always(Later))
	s.answerAll(always(Accept))
	s.expect("parent", "child")
}

func TestParentBehindItsChildIsJudgedWhileOthersKeepBeingAccepted(t *testing.T) {
	s, v := newScript(t, nil), chain()
	s.hear("a", "2", "1")
	for range 4 {
		s.Revalidate()
		s.answer(0, v)
	}
	s.expect("2", "1")
}

func TestChainThatAlternatesBetweenPublishersTakesFewCalls(t *testing.T) {
	const blocks = 800
	s, v := newScript(t, nil), chain()
	for _, first := range []int{2, 1} {
		for i := first; i <= blocks; i += 2 {
			s.hear(key(first), fmt.Sprint(i))
		}
		s.answerAll(v)
	}
	if s.expectTally(blocks, 0); s.asked > 4*blocks {
		t.Errorf("%d calls for %d blocks", s.asked, blocks)
	}
}

func TestWaitIsBoundedAndTheLargestLineGivesWayFirst(t *testing.T) {
	s := newScript(t, nil)
	s.room = 50_000
	s.hear("small", "orphan")
	s.hear("large", "orphan", string(make([]byte, 60_000)))
	s.pass(timeout/2-time.Millisecond, always(Later))
	s.expect()
	s.pass(time.Second, always(Later))
	s.expect("-", "-")
	s.pass(2*timeout, always(Later))
	s.expect()
	s.pass(timeout/2, always(Later))
	if s.expect("-"); len(s.invalid) > 0 {
		t.Errorf("blamed: %v", s.invalid)
	}
}

func TestOrphansCostBoundedMemoryAndCalls(t *testing.T) {
	s := newScript(t, nil)
	for range 20 {
		s.hear("junk", times(1000, "")...)
	}
	if s.answerAll(always(Later)); s.Counters().Deferred != maxAhead {
		t.Fatalf("%d messages wait, want %d", s.Counters().Deferred, maxAhead)
	}
	for range 100 {
		s.Revalidate()
		s.pass(10*time.Millisecond, always(Later))
	}
	if most := maxAhead + retryBurst + 1001; s.asked > most {
		t.Errorf("%d calls in a second, want at most %d", s.asked, most)
	}
	s.pass(2*time.Minute, always(Later))
	s.expectTally(0, 20_000)
}

func TestShunnedPublisherCostsNoCalls(t *testing.T) {
	s := newScript(t, nil)
	s.hear("liar", times(100, "x")...)
	s.answerAll(always(Invalid))
	s.hear("liar", "x")
	if s.expectTally(0, 101); s.asked != 5 || s.invalid["relay"] != 5 {
		t.Errorf("%d calls, and blamed: %v", s.asked, s.invalid)
	}
}

func TestIDCountsFromDeliveryAndForTheHistorysAge(t *testing.T) {
	s := newScript(t, nil)
	s.hear("forger", "#1")
	s.answerAll(always(Reject))
	s.hear("held", "orphan", "#1")
	s.answer(0, always(Later))
	s.answer(0, always(Accept))
	s.hear("a", "#1", "#2", "#2", "plain", "plain")
	s.answer(1, always(Accept))
	s.answerAll(always(Accept))
	s.expect("-", "#1", "#2", "=", "plain", "plain", "orphan", "=")
	for _, want := range []string{"=", "#1"} {
		s.pass(historyAge/2, nil)
		s.hear("b", "#1")
		s.answerAll(always(Accept))
		s.expect(want)
	}
}

func TestNewcomersShareOneAllowanceAndWhatTheyBorrowKeepsNobodyWaiting(t *testing.T) {
	s := newScript(t, nil)
	s.pool = 1
	for i := range 1000 {
		s.hear(key(i), "spam")
	}
	if len(s.calls) != usualCalls {
		t.Fatalf("alone, the newcomers have %d calls, want %d", len(s.calls), usualCalls)
	}
	for _, s.pool = range []int{0, 2} {
		s.hear(key(-1-s.pool), "news")
		s.answer(usualCalls, always(Accept))
		s.expect("news")
	}
	for range 100 {
		s.answer(0, always(Accept))
	}
	if len(s.calls) != pooledCalls {
		t.Errorf("beside others, the newcomers have %d calls, want %d", len(s.calls), pooledCalls)
	}
}

func TestQuietPublisherGoesAheadOfThoseWithABacklog(t *testing.T) {
	s := newScript(t, nil)
	for i := range 2000 {
		s.hear(key(i%200), "spam")
	}
	for range 200 {
		s.answer(0, always(Accept))
	}
	s.hear("quiet", "news")
	if s.answer(0, always(Accept)); len(s.calls) != usualCalls || s.calls[usualCalls-1].Header.Publisher != "quiet" {
		t.Errorf("of %d calls, the latest is for %s", len(s.calls), string(s.calls[len(s.calls)-1].Header.Publisher))
	}
}

func TestCrowdOfKeysIsBoundedAndRenewsNobodysBurst(t *testing.T) {
	s := newScript(t, limited)
	s.hear("known", times(50, "x")...)
	s.pool = 1
	for i := range 2 * maxPublishers {
		s.hear(key(i), "spam")
	}
	s.pool, s.told = 0, nil
	s.hear("known", "x")
	if s.expect("-"); s.Bytes() != (maxPublishers+1)*publisherCost {
		t.Errorf("%d bytes are held", s.Bytes())
	}
}

func TestEveryCaseIsReportedAndNothingIsLeft(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := newScript(t, func(c *Config) {
			c.Calls, c.Concurrency = rapid.IntRange(0, 4).Draw(rt, "calls") < 4, rapid.IntRange(1, 3).Draw(rt, "concurrency")
			c.Rate = rapid.SampledFrom([]Rate{{}, {1, 1000}}).Draw(rt, "rate")
		})
		s.room = rapid.SampledFrom([]int{0, 1 << 20}).Draw(rt, "room")
		v := func(string) Verdict {
			return rapid.SampledFrom([]Verdict{Accept, Later, Later, Reject, Invalid}).Draw(rt, "verdict")
		}
		for range 80 {
			from := batch.Source{Publisher: key(rapid.IntRange(0, 1).Draw(rt, "key")), Epoch: rapid.Uint64Range(1, 2).Draw(rt, "epoch")}
			s.pool = rapid.IntRange(0, 1).Draw(rt, "pool")
			switch step := rapid.IntRange(0, 9).Draw(rt, "step"); {
			case step < 3:
				skew := rapid.SampledFrom([]time.Duration{0, -time.Hour, time.Hour}).Draw(rt, "skew")
				s.hearDated(from, skew, rapid.SliceOfN(rapid.SampledFrom([]string{"", "x", "#1"}), 1, 4).Draw(rt, "payloads")...)
			case step < 7 && len(s.calls) > 0:
				s.answer(rapid.IntRange(0, len(s.calls)-1).Draw(rt, "call"), v)
			case step == 7:
				s.Drop(from)
			case step == 8:
				s.Revalidate()
			default:
				s.pass(time.Millisecond<<rapid.IntRange(0, 15).Draw(rt, "wait"), nil)
			}
		}
		s.pass(time.Hour, v)
		counts := []int{s.open, len(s.lines), s.Bytes(), s.turns.calls, s.turns.allowed, s.waiting.ahead, s.waiting.held, s.waiting.lines, s.counters.Deferred}
		if slices.Max(counts) != 0 || slices.Min(counts) != 0 || s.Deadline() != never {
			rt.Fatalf("left behind: %v, and a Run at %v", counts, s.Deadline())
		}
	})
}
