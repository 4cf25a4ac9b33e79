package topic

import (
	"slices"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func (s *script) leave() {
	s.handle.Leave()
	s.Finish()
}

func (s *script) saidGoodbye() bool {
	return slices.ContainsFunc(sent[wire.Disconnect](s, "a"), func(d wire.Disconnect) bool { return d.Reason == wire.Left })
}

// expectEnd lets time pass with silent peers, and checks how long the leave lasts.
func (s *script) expectEnd(after time.Duration, undelivered uint64) {
	s.t.Helper()
	start := s.now
	for !s.Ended() {
		if !s.Deadline().After(s.time()) {
			s.t.Fatal("the leave waits for nothing")
		}
		s.pass(s.Deadline().Sub(s.time()))
	}
	if took, lost := s.now-start, s.handle.Report(0); took != after || lost != undelivered {
		s.t.Errorf("left after %v with %d undelivered, want %v and %d", took, lost, after, undelivered)
	}
}

func (s *script) expectWaiting() {
	s.t.Helper()
	if s.Ended() || s.saidGoodbye() {
		s.t.Fatal("left too early")
	}
}

func TestLeaveWithNobodyToTryEndsAtOnce(t *testing.T) {
	s := newScript(t, nil)
	s.publish(0)
	s.leave()
	s.expectEnd(0, 1)
}

func TestLeaveAbandonsJoinUnlessMessagesWaitOnIt(t *testing.T) {
	s := newScript(t, nil)
	s.Bootstrap(contact("a"))
	s.leave()
	s.expectEnd(0, 0)

	s = newScript(t, nil)
	s.Bootstrap(contact("a"))
	s.publish(0)
	s.leave()
	s.expectWaiting()
	s.hear("a", wire.Accept{Link: last[wire.Request](s, "a").Link}, wire.Ask{}, wire.Answer{}, wire.Answer{Leaving: true})
	s.expectWaiting()
	s.hear("a", wire.Confirm{Source: me, Watermark: 1})
	if s.expectEnd(0, 0); !s.saidGoodbye() {
		t.Error("the neighbour was not told")
	}
}

func TestLeaveTakesInAndThenHandsOver(t *testing.T) {
	theirs, third := batch.Source{Publisher: "a", Epoch: 1}, batch.Source{Publisher: "third", Epoch: 1}
	s := newScript(t, nil, "a")
	s.hear("b", wire.Request{Link: 2})
	s.hear("b", wire.Data{Batch: s.message(third, 1, 0)})
	s.fail("b")

	s.leave()
	s.hear("a", wire.Answer{Leaving: true, Epoch: 1, Published: 1})
	s.expectWaiting()
	s.hear("a", wire.Data{Batch: s.message(theirs, 1, 0)})
	s.expectWaiting()
	s.hear("a", wire.Have{Source: third, Low: 1, Watermark: 1})
	s.expectEnd(0, 0)
}

func TestLeaveGivesUpOnSilentNeighborButWaitsForSlowOne(t *testing.T) {
	for moving, want := range map[bool]time.Duration{false: timeout + timeout/10, true: 2*slowTimeouts*timeout + timeout/10} {
		s := newScript(t, func(c *Config) { c.HistoryAge = time.Hour }, "a")
		s.moving = moving
		s.publish(0)
		s.leave()
		s.expectEnd(want, 1)
	}
}

func TestEachConfirmationRenewsPatience(t *testing.T) {
	s := newScript(t, nil, "a")
	for range 5 {
		s.publish(0)
	}
	s.leave()
	s.hear("a", wire.Answer{Leaving: true})
	for seq := range uint64(5) {
		s.expectWaiting()
		s.pass(timeout - 1)
		s.hear("a", wire.Confirm{Source: me, Watermark: seq + 1})
	}
	s.expectEnd(0, 0)
}

func TestNeighborCannotHoldLeaveByPromisingMessages(t *testing.T) {
	s := newScript(t, nil, "a")
	s.moving = true
	s.leave()
	s.hear("a", wire.Answer{Leaving: true, Epoch: 1, Published: batch.MaxSeq})
	s.expectEnd(intakeTimeouts*timeout, 0)
}

func TestLeaversConfirmationCountsOnceKeptOrIfNobodyStays(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.publish(0)
	s.hear("a", wire.Ask{Leaving: true}, wire.Confirm{Source: me, Watermark: 1})
	s.expectOutcomes()
	s.hear("a", wire.Confirm{Source: me, Watermark: 1, Kept: true})
	s.expectOutcomes(Confirmed)

	s = newScript(t, nil, "a")
	s.publish(0)
	s.hear("a", wire.Ask{Leaving: true}, wire.Confirm{Source: me, Watermark: 1})
	s.expectOutcomes(Confirmed)
}

func TestNeighborCannotMakeUpForAnotherByConfirmingTwice(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Confirmations = 2 }, "a", "b")
	s.publish(0)
	for range 2 {
		s.hear("a", wire.Confirm{Source: me, Watermark: 1}, wire.Confirm{Source: me, Watermark: 1, Kept: true})
		s.hear("a", wire.Ask{Leaving: true}, wire.Disconnect{Link: 1, Reason: wire.Left})
		s.meet("a", time.Minute)
	}
	s.hear("a", wire.Confirm{Source: me, Watermark: 1})
	s.expectOutcomes()
	s.hear("b", wire.Confirm{Source: me, Watermark: 1})
	s.expectOutcomes(Confirmed)
}

func TestLeaverThatRelinksIsOneWitnessEvenAmongTheLast(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Confirmations = 2 })
	s.publish(0)
	for range 2 {
		s.meet("a", time.Minute)
		s.hear("a", wire.Ask{Leaving: true}, wire.Confirm{Source: me, Watermark: 1}, wire.Disconnect{Link: 1, Reason: wire.Left})
	}
	s.expectOutcomes()
}
