package plumtree

import (
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestPayloadsGoToChildrenOnly(t *testing.T) {
	s := newScript(t, nil, "a", "b", "c")
	s.follow("a")
	s.hear("b", wire.Graft{Source: pub, Watermark: 1})
	s.dataFrom("a", 2)
	s.expect("deliver 2", "b: data 2")
	s.hear("b", wire.Prune{Source: pub})
	s.dataFrom("a", 3)
	s.dataFrom("stranger", 4)
	s.expect("deliver 3")
}

func TestPublisherScoutsFirstAndAfterSilence(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.publish(plain)
	s.expect("deliver 1", "a: data 1 scouted", "b: data 1 scouted")
	s.hear("a", wire.Graft{Source: me, Watermark: 1})
	s.pass(ScoutAfter - 1)
	s.publish(plain)
	s.expect("deliver 2", "a: data 2")
	s.pass(ScoutAfter)
	s.publish(plain)
	s.expect("deliver 3", "a: data 3 scouted", "b: data 3 scouted")
}

func TestSmallScoutedPayloadIsFloodedAndLargeOneAnnounced(t *testing.T) {
	for size, want := range map[int]string{10: "b: data 1 scouted", plain: "b: scout 1"} {
		s := newScript(t, nil, "a", "b")
		s.hear("a", wire.Data{Batch: s.message(pub, 1, size), Scouted: true})
		s.expect("deliver 1", "a: graft 1", want)
	}
}

func TestNewPublishersNeighborPushesOnInLargeSwarmOnly(t *testing.T) {
	for contacts, want := range map[int]string{largeSwarm - 1: "b: scout 1", largeSwarm: "b: data 1 scouted"} {
		s := newScript(t, nil, "pub", "b")
		s.SetContacts(contacts)
		s.hear("pub", wire.Data{Batch: s.message(pub, 1, plain), Scouted: true})
		s.expect("deliver 1", "pub: graft 1", want)
		s.hear("pub", wire.Data{Batch: s.message(pub, 2, plain), Scouted: true})
		s.expect("deliver 2", "b: scout 2")
	}
}

func TestFirstScoutChoosesParentAndIsPassedOnAtOnce(t *testing.T) {
	s := newScript(t, nil, "a", "b", "c")
	s.follow("a")
	s.scoutFrom("b", 2)
	s.expect("b: graft 1", "a: prune", "a: scout 2", "c: scout 2")
	s.scoutFrom("c", 2)
	s.expect()
	if p := s.Parent(pub); p != "b" {
		t.Fatalf("the parent is %q", p)
	}
}

func TestGraftBringsWhatChildLacksAsRepair(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.dataFrom("a", 2, 3)
	s.hear("b", wire.Graft{Source: pub, Watermark: 1})
	s.dataFrom("a", 4)
	s.expect("deliver 2", "deliver 3", "b: data 2 repair", "b: data 3 repair", "deliver 4", "b: data 4")
}

func TestDuplicatePrunesOnlyAFeederThatLostTheRace(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.haveFrom("b", 1, 2)
	s.pass(2 * rtt)
	s.dataFrom("b", 2)
	s.expect("b: graft 1", "deliver 2")

	s.dataFrom("b", 2)
	s.hear("a", wire.Data{Batch: s.message(pub, 2, plain), Repair: true})
	s.hear("a", wire.Data{Batch: s.message(pub, 2, plain), Scouted: true})
	s.expect()
	s.dataFrom("a", 2)
	s.expect("a: prune")
	if got := s.Counters(); got != (Counters{Copies: 6, Duplicates: 4}) || s.Parent(pub) != "b" {
		t.Fatalf("%+v, and the parent is %q", got, s.Parent(pub))
	}
}

func TestOneHaveStandsForManyBatches(t *testing.T) {
	s := newScript(t, nil, "a", "child", "behind", "level")
	s.follow("a")
	s.hear("child", wire.Graft{Source: pub, Watermark: 1})
	s.dataFrom("a", 2)
	s.pass(30 * time.Millisecond)
	s.dataFrom("a", 3)
	s.haveFrom("level", 1, 3)
	s.taken()
	s.quiet = []string{"confirm"}
	s.pass(time.Minute)
	s.expect("behind: have 1-3 age 70ms")
}

func TestAnnouncersAreGraftedInTurnWhileNothingComes(t *testing.T) {
	s := newScript(t, nil, "a", "b", "c")
	s.follow("a")
	s.haveFrom("b", 1, 2)
	s.haveFrom("c", 1, 2)
	s.pass(2*rtt - 1)
	s.expect()
	s.pass(1)
	s.expect("b: graft 1")
	s.pass(2 * rtt)
	s.expect("c: graft 1")
}

func TestProgressPutsOffGraft(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.haveFrom("b", 1, 4)
	for seq := range uint64(3) {
		s.pass(2*rtt - 1)
		s.dataFrom("a", seq+2)
	}
	s.pass(time.Minute)
	s.expect("deliver 2", "deliver 3", "deliver 4")
}

func TestAnnouncerIsGraftedAtOnceWithNoFeeder(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.haveFrom("b", 1, 2)
	s.LinkDown(s.clock, "a", false)
	s.expect("b: graft 1")
}

func TestFeederThatMayBeQueuedIsWaitedForLonger(t *testing.T) {
	for name, stall := range map[string]func(*script) time.Duration{
		"it scouted the batch, and is known to take its time": func(s *script) time.Duration {
			s.cfg.Standing.Kept(s.now, "a", busyGraftWait)
			s.scoutFrom("a", 2)
			return busyGraftWait
		},
		"the topic is busy": func(s *script) time.Duration {
			s.hear("a", wire.Data{Batch: s.message(pub, 2, busyBytes)})
			return busyGraftWait
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, nil, "a", "b")
			s.follow("a")
			wait := stall(s)
			s.haveFrom("b", 1, 3)
			if s.pass(wait - 1); s.tally("b: graft") != 0 {
				t.Fatal("grafted too early")
			}
			if s.pass(rtt); s.tally("b: graft") != 1 {
				t.Fatal("never grafted")
			}
		})
	}
}

func TestNeighborThatKeepsBeatingParentIsGrafted(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	round := func(seq uint64, lead time.Duration) int {
		s.dataFrom("a", seq)
		s.pass(50 * time.Millisecond)
		s.hear("b", wire.Have{Source: pub, Low: 1, Watermark: seq, Age: 50*time.Millisecond + lead})
		return s.tally("b: graft")
	}
	for i, lead := range []time.Duration{betterBy, betterBy, betterBy, betterBy - 1, betterBy, betterBy, betterBy} {
		if round(uint64(i+2), lead) != 0 {
			t.Fatalf("grafted in round %d", i+1)
		}
	}
	if round(9, betterBy) != 1 {
		t.Fatal("not grafted after four wins running")
	}
}

func TestNewLinkIsOwedWhatWasPublishedSinceItJoined(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	s.pass(5 * time.Second)
	s.dataFrom("a", 2)
	s.pass(time.Second)
	s.taken()
	s.quiet = nil
	s.meet("b", 2*time.Second)
	s.hear("b", wire.Graft{Source: pub})
	s.expect("b: ask", "b: answer", "b: have 1-2 age 1.04s", "b: data 2 repair skipped")
	if s.start.Seq != 2 {
		t.Fatalf("its share starts at %+v", s.start)
	}
	s.meet("c", 0)
	s.expect("c: ask", "c: answer", "c: notice 2 early")
}

func TestNeighborsClockCannotMoveItsShare(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		s := newScript(t, nil, "a")
		s.follow("a")
		s.dataFrom("a", 2)
		s.LinkUp(s.clock, "b", Part{})
		s.pass(rtt)
		s.hear("b", wire.Answer{Age: 100 * time.Millisecond, Clock: s.clock.Add(skew).UnixNano()})
		s.hear("b", wire.Graft{Source: pub})
		s.expect("deliver 2", "b: ask", "b: data 2 repair skipped")
	}
}

func TestFullQueueDelaysOnlyItsOwnChild(t *testing.T) {
	s := newScript(t, nil, "a", "slow", "fast")
	s.follow("a")
	s.hear("slow", wire.Graft{Source: pub, Watermark: 1})
	s.hear("fast", wire.Graft{Source: pub, Watermark: 1})
	s.full["slow"] = true
	s.dataFrom("a", 2, 3)
	s.expect("deliver 2", "fast: data 2", "deliver 3", "fast: data 3")
	s.full["slow"] = false
	s.Resume(s.clock, "slow")
	s.expect("slow: data 2", "slow: data 3")

	s.full["slow"] = true
	s.dataFrom("a", 4)
	s.LinkDown(s.clock, "slow", true)
	s.expect("deliver 4", "fast: data 4", "slow: data 4")
}

func TestChildThatForgotSourceIsToldWhereToStart(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.hear("b", wire.Graft{Source: pub})
	s.haveFrom("b", 1, 1)
	s.hear("b", wire.Graft{Source: pub})
	s.expect("b: data 1 repair", "b: data 1 repair")
	if s.start.Seq != 1 {
		t.Fatalf("its share starts at %+v", s.start)
	}
}
