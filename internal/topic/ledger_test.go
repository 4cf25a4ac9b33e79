package topic

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func (s *script) confirmFrom(p peer.ID, watermark uint64, refused ...wire.Span) {
	s.hear(p, wire.Confirm{Source: me, Watermark: watermark, Refused: refused})
}

func TestOneNeighborConfirmsButAllMustRefuse(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	for range 3 {
		s.publish(plain)
	}
	s.confirmFrom("a", 4)
	s.expectOutcomes()
	s.confirmFrom("a", 3, wire.Span{First: 2, Last: 3})
	s.expectOutcomes(Confirmed)
	s.confirmFrom("b", 3, wire.Span{First: 1, Last: 2})
	s.expectOutcomes(Refused, Confirmed)
	if n := s.Unsettled(); n != 0 {
		t.Fatalf("%d unsettled", n)
	}
}

func TestMessageWaitsForFirstNeighborWheneverItJoined(t *testing.T) {
	s := newScript(t, nil)
	s.publish(plain)
	s.pass(time.Minute)
	s.publish(plain)
	s.pass(time.Minute)
	s.expectOutcomes(Abandoned)
	s.meet("a", 0)
	s.hear("a", wire.Graft{Source: me})
	if data := sent[wire.Data](s, "a"); len(data) != 1 || data[0].Batch.First != 2 || !data[0].Repair || !data[0].Skipped {
		t.Fatalf("it was sent %+v", data)
	}
}

// fill publishes until there is no room, and returns the last seq.
func (s *script) fill(confirm func(seq uint64)) (seq uint64) {
	for s.Room(100_000, false) && seq < 1000 {
		s.publish(100_000)
		seq = s.handle.Published()[treeLane]
		confirm(seq)
	}
	return seq
}

func TestSlowReaderPacesPublisherOnlyForItsPatience(t *testing.T) {
	s := newScript(t, nil, "a")
	s.publish(plain)
	s.hear("a", wire.Graft{Source: me})
	unread := func(seq uint64) { s.hear("a", wire.Confirm{Source: me, Watermark: seq, Unread: seq}) }
	first := s.fill(unread)
	if first < 80 || first > 90 {
		t.Fatalf("%d messages of 100 kB fit a window of 8 MiB", first)
	}
	s.confirmFrom("a", first)
	if second := s.fill(unread); second < first+80 {
		t.Fatalf("reading made room for %d more", second-first)
	}
	if s.pass(2 * time.Second); !s.Room(100_000, false) {
		t.Fatal("the reader still counts after the patience")
	}
}

func TestUnconfirmedMessagesAreNotDroppedWhileThereIsNeighbor(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Patience, c.HistoryBytes = 0, 1<<20 }, "a")
	if n := s.fill(func(uint64) {}); n != 10 {
		t.Fatalf("%d messages of 100 kB went into 1 MiB", n)
	}
	s.expectOutcomes()
	s.hear("a", wire.Disconnect{Link: 1, Reason: wire.Left})
	s.publish(100_000)
	s.expectOutcomes(Abandoned)
}

func TestDirectMessageIsSettledByEveryNeighborItWentTo(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	sub := s.handle.Subscribe(s)
	for range 3 {
		s.send(plain, true)
	}
	if a, b, own := len(sent[wire.Data](s, "a")), len(sent[wire.Data](s, "b")), s.takeAll(sub)[Messages]; a != 3 || b != 3 || own != 3 {
		t.Fatalf("the neighbours got %d and %d of 3, and our reader %d", a, b, own)
	}
	s.meet("late", 0)
	s.hear("a", wire.Confirm{Source: me, Watermark: 2, Direct: true})
	s.expectOutcomes()
	s.hear("b", wire.Confirm{Source: me, Watermark: 1, Direct: true})
	s.fail("b")
	s.fail("a")
	s.expectOutcomes(Confirmed, Partial, Abandoned)
}

// takeAll reads a subscription to its end, and counts the messages in each kind of event.
func (s *script) takeAll(sub *Feed) map[Kind]uint64 {
	counts := map[Kind]uint64{}
	for sub.Ready() {
		e := sub.Take()
		counts[e.Kind] += e.Count
	}
	s.Finish()
	return counts
}

func TestNoSequenceOfConfirmsSettlesAMessageTwiceOrLeaks(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		peers := []peer.ID{"a", "b", "c"}
		s := newScript(t, func(c *Config) { c.HistoryBytes = rapid.SampledFrom([]int{4000, 1 << 20}).Draw(rt, "history") }, peers...)
		yes := func() bool { return rapid.Bool().Draw(rt, "flag") }
		seq := func() uint64 {
			return rapid.OneOf(rapid.Uint64Range(0, 12), rapid.Just[uint64](batch.MaxSeq)).Draw(rt, "seq")
		}
		for range 60 {
			switch p := rapid.SampledFrom(peers).Draw(rt, "peer"); rapid.IntRange(0, 6).Draw(rt, "step") {
			case 0, 1:
				if direct := yes(); s.Room(plain, direct) {
					s.send(plain, direct)
				}
			case 2:
				s.hear(p, wire.Confirm{Source: me, Watermark: seq(), Unread: seq(), Refused: []wire.Span{{First: seq(), Last: seq()}}, Direct: yes()})
			case 3:
				if s.fail(p); yes() {
					s.meet(p, time.Minute)
				}
			case 4:
				s.hear(p, wire.Ask{Leaving: true})
			case 5:
				s.pass(time.Millisecond << rapid.IntRange(0, 18).Draw(rt, "wait"))
			case 6:
				s.SetMemory(rapid.SampledFrom([]int{0, 4096}).Draw(rt, "level"), false)
			}
		}
		for _, p := range peers {
			s.fail(p)
		}
		s.pass(3 * historyAge)
		if u, n := s.Usage(), s.Stats().Published; u.Total != 0 || s.Unsettled() != 0 || uint64(len(s.outcomes)) != n {
			rt.Fatalf("%+v are left, and %d unsettled; %d outcomes of %d", u, s.Unsettled(), len(s.outcomes), n)
		}
	})
}
