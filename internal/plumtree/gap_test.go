package plumtree

import (
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// longSilence is far beyond the life of a watermark. Only a bookmark outlasts it.
const longSilence = 30 * 24 * time.Hour

func TestBatchesBehindHoleWaitForIt(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.dataFrom("b", 4, 3, 3)
	s.expect()
	s.dataFrom("a", 2)
	s.expect("deliver 2", "deliver 3", "deliver 4")
}

func TestHoleIsGapOnlyOnceEveryNeighborHasBeenAsked(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.haveFrom("b", 1, 4)
	s.hear("a", wire.Data{Batch: s.message(pub, 4, plain), Skipped: true})
	s.expect("b: graft 1")
	s.hear("b", wire.Data{Batch: s.message(pub, 3, plain), Skipped: true, Repair: true})
	s.expect("lost 1", "deliver 3", "deliver 4")
}

func TestCutOffNodeWaitsForHoleAsLongAsAnyoneMayHoldIt(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.dataFrom("a", 3)
	s.LinkDown(s.clock, "a", false)
	s.pass(historyAge - 1)
	s.expect()
	s.pass(repairStep)
	s.expect("lost 1", "deliver 3")
}

func TestExpiredTailIsCountedExactly(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.hear("a", wire.Scout{Header: &s.message(pub, 9, plain).Header, Expired: true})
	s.dataFrom("a", 10)
	s.expect("lost 8", "deliver 10")
}

func TestNeighborThatMissedExpiredBatchesIsToldSo(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.pass(time.Minute)
	s.dataFrom("a", 2)
	s.pass(historyAge)
	s.taken()
	s.quiet = []string{"ask", "answer"}
	s.meet("b", historyAge+time.Second)
	s.hear("b", wire.Graft{Source: pub, Watermark: 1})
	s.expect("b: have 3-2 age 2m0.04s", "b: scout 2 expired")
}

func TestOneRelayCannotCensorPayload(t *testing.T) {
	for want, second := range map[string]func(*batch.Batch) *batch.Batch{
		"deliver 2":          func(b *batch.Batch) *batch.Batch { return b },
		"deliver 2 rejected": stripped,
	} {
		s := newScript(t, nil, "a", "b")
		s.follow("a")
		s.haveFrom("b", 1, 2)
		s.hear("a", wire.Data{Batch: stripped(s.message(pub, 2, plain))})
		s.expect("b: graft 1")
		s.hear("b", wire.Data{Batch: second(s.message(pub, 2, plain)), Repair: true})
		s.expect(want)
	}
}

func TestNodeThatIsRefusedTellsThoseBehindItOnce(t *testing.T) {
	s := newScript(t, nil, "censor", "child")
	s.follow("censor")
	s.hear("censor", wire.Data{Batch: stripped(s.message(pub, 2, plain))})
	s.pass(holeGrace / 2)
	s.hear("censor", wire.Data{Batch: stripped(s.message(pub, 3, plain))})
	s.expect("child: stuck 1")
}

func TestNodeWithOnlyAStuckFeederSaysThatItIsStuckToo(t *testing.T) {
	s := newScript(t, nil, "a", "child")
	s.follow("a")
	for range 2 {
		s.hear("a", wire.Have{Source: pub, Low: 1, Watermark: 1, Stuck: true})
	}
	s.expect("child: stuck 1")
}

func TestWarningFollowsWhatTheValidatorStillHas(t *testing.T) {
	s := newScript(t, validating, "censor", "child")
	s.dataFrom("censor", 1)
	s.hear("censor", wire.Data{Batch: stripped(s.message(pub, 2, plain))})
	s.expect()
	s.validate(true)
	s.expect("deliver 1", "child: stuck 1")
}

func TestWarningsArePacedLikeOtherHints(t *testing.T) {
	s := newScript(t, nil, "a", "child")
	s.follow("a")
	for seq := uint64(2); seq <= 50; seq++ {
		s.dataFrom("a", seq)
		s.hear("a", wire.Have{Source: pub, Low: 1, Watermark: seq, Stuck: true})
	}
	s.pass(time.Second)
	if warnings := s.tally("child: stuck"); warnings != 2 {
		t.Fatalf("%d warnings, want the first and the last", warnings)
	}
}

func TestStuckNeighborThatHasScoutedIsStillWaitedForBeforeAGap(t *testing.T) {
	s := newScript(t, nil, "b", "censor")
	s.follow("b")
	s.scoutFrom("b", 2)
	s.hear("b", wire.Have{Source: pub, Low: 1, Watermark: 1, Stuck: true})
	s.hear("censor", wire.Data{Batch: stripped(s.message(pub, 2, plain))})
	s.pass(timeout / 2)
	s.taken()
	s.dataFrom("b", 2)
	s.expect("deliver 2")
}

func TestStuckFeederIsNotWaitedForAndHearsOfWhatWeGet(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.scoutFrom("a", 2)
	s.haveFrom("b", 1, 2)
	s.pass(rtt)
	s.expect("b: scout 2")
	s.hear("a", wire.Have{Source: pub, Low: 1, Watermark: 1, Stuck: true})
	s.expect("b: graft 1")
	s.quiet, s.readers = nil, 1 // While it is unread, no Confirm tells the feeder.
	s.dataFrom("b", 2)
	s.expect("deliver 2", "a: have 1-2 age 0s")
}

func TestPayloadOverOurLimitIsNotAskedForAgain(t *testing.T) {
	s := newScript(t, func(c *Config) { c.MaxMessageSize = plain }, "a", "b")
	s.follow("a")
	s.haveFrom("b", 1, 2)
	s.hear("a", wire.Data{Batch: stripped(s.message(pub, 2, plain+1))})
	s.expect("deliver 2 rejected")
}

func TestValidatorSeesBatchesInOrderBeforeAnyoneElse(t *testing.T) {
	s := newScript(t, validating, "pub", "b")
	s.quiet = []string{"have"}
	s.scoutFrom("pub", 1)
	s.hear("b", wire.Graft{Source: pub})
	s.dataFrom("pub", 1, 2, 2)
	s.expect("pub: graft 0", "b: scout 1")
	if len(s.jobs) != 2 || s.jobs[0].Batch.First != 1 || s.jobs[0].Line() != s.jobs[1].Line() {
		t.Fatalf("the validator has %d batches, want each once, in order and in one line", len(s.jobs))
	}
	s.validate(false)
	s.expect("deliver 1 rejected", "b: data 1 scouted", "pub: confirm 1 unread 1 but [{1 1}]")
	s.validate(true)
	s.expect("deliver 2", "b: data 2", "pub: confirm 2 unread 2")
}

func TestOnlyReplayReachesBeforeJoin(t *testing.T) {
	for replay, want := range map[time.Duration][]string{0: {"deliver 2"}, time.Hour: {"deliver 1", "deliver 2"}, 1<<63 - 1: {"deliver 1", "deliver 2"}} {
		s := newScript(t, func(c *Config) { c.Replay = replay }, "a")
		s.hear("a", wire.Data{Batch: s.message(pub, 1, plain), Age: 61 * time.Second})
		s.dataFrom("a", 2)
		s.expect(want...)
	}
}

func TestLocalReplayKeepsOrderAndCountsWhatIsMissing(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.dataFrom("a", 2)
	s.hear("a", wire.Data{Batch: s.message(pub, 5, plain), Skipped: true})
	s.hear("a", wire.Scout{Header: &s.message(pub, 6, plain).Header, Expired: true})
	s.taken()
	s.Replay(s.clock, time.Second/2, func(d Delivery) { s.Deliver(d) }, s.Lost)
	s.expect("deliver 2", "lost 2", "deliver 5", "lost 1")
}

func TestWatermarkOutlivesPayloadsAndThenHorizonStopsReplays(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.pass(historyAge)
	old := wire.Data{Batch: s.message(pub, 1, plain)}
	s.hear("a", old)
	if total := s.bytes(); total != 0 || !s.Stale(old) {
		t.Fatalf("%d bytes are held, and the old batch is stale: %v", total, s.Stale(old))
	}
	s.pass(watermarkLife)
	s.expect("a: prune", "a: answer")
	s.pass(longSilence)
	if len(s.sources.byID) != 1 || !s.Deadline().IsZero() {
		t.Fatalf("%d sources are left, and a Tick is due at %v", len(s.sources.byID), s.Deadline())
	}
	old.Age = historyAge + watermarkLife + longSilence
	s.hear("a", old)
	s.expect()
}

func TestSourceThatReturnsAfterLongSilenceResumesWithExactGap(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.pass(longSilence)
	s.taken()
	s.haveFrom("a", 9, 9)
	s.hear("a", wire.Data{Batch: s.message(pub, 9, plain), Start: wire.Start{Seq: 9}, Skipped: true})
	s.expect("a: graft 1", "lost 7", "deliver 9")
}

func TestReplayAfterLongSilenceIsNoDuplicate(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.pass(longSilence)
	s.taken()
	s.dataFrom("a", 1, 2)
	s.expect("deliver 2")
}

func TestReturningPublisherKeepsOneBookmark(t *testing.T) {
	s := newScript(t, nil, "a")
	for seq := range uint64(6) {
		s.dataFrom("a", seq+1)
		s.pass(longSilence)
	}
	if b := &s.sources.bookmarks; len(b.byKey) != 1 || b.order.Len() != 1 || s.Delivered(pub) != 6 {
		t.Fatalf("%d bookmarks in %d places, and ours is at %d", len(b.byKey), b.order.Len(), s.Delivered(pub))
	}
}

func TestScoutRenewsGraftThatParentMayHaveForgotten(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.pass(watermarkLife) // A parent with a shorter history has dropped its edges by now.
	s.scoutFrom("a", 2)
	s.expect("a: graft 1")
}

func TestPublishersOlderHistoryIsNoGapForNewcomer(t *testing.T) {
	s := newScript(t, nil, "a", "pub")
	b, start := s.message(pub, 101, plain), wire.Start{Seq: 101, Prior: 90 * time.Second}
	s.hear("a", wire.Scout{Header: &b.Header, Start: start})
	s.haveFrom("pub", 1, 101) // Its Low lies before our join.
	for range 2 {
		s.hear("a", wire.Data{Batch: b, Start: start, Skipped: true})
		s.hear("pub", wire.Data{Batch: b, Start: start, Skipped: true})
		s.pass(timeout)
	}
	if lines := s.taken(); lines[len(lines)-1] != "deliver 101" || slices.Contains(lines, "lost 100") {
		t.Fatalf("got %q", lines)
	}
}

// A neighbour announces nothing to its children, so one that does has forgotten the source, and our Graft with it.
func TestFeederThatAnnouncesInsteadOfSendingIsGraftedAgain(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.pass(5 * time.Second)
	s.haveFrom("a", 2, 3)
	s.pass(time.Second)
	s.expect("a: graft 1")
	s.dataFrom("a", 2, 3)
	s.expect("deliver 2", "deliver 3")
}

// Silence would leave a publisher that needs our word waiting for the history's age.
func TestPublisherIsToldThatWeNeedNothingOfWhatWeHaveResumedAfter(t *testing.T) {
	s := newScript(t, nil)
	s.ResumeFrom(0, maps.All(map[Position]time.Duration{{pub, 8}: 0}))
	s.meet("a", time.Hour)
	s.meet("pub", time.Hour)
	s.taken()
	s.quiet = nil
	s.haveFrom("a", 1, 8)
	s.haveFrom("pub", 1, 8)
	s.expect("pub: confirm 8 but [{1 8}]")
}
