package plumtree

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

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
	s.taken()
	s.confirmFrom("a", 4)
	s.expect()
	s.confirmFrom("a", 3, wire.Span{First: 2, Last: 3})
	s.expect("confirmed 1")
	s.confirmFrom("b", 3, wire.Span{First: 1, Last: 2})
	s.expect("refused 1", "confirmed 1")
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
	s.expect("deliver 1", "deliver 2", "abandoned 1")
	s.meet("a", time.Second)
	s.hear("a", wire.Graft{Source: me})
	s.expect("a: ask", "a: answer", "a: data 2 repair skipped")
}

// fill publishes until there is no room, and returns the last seq.
func (s *script) fill(confirm func(seq uint64)) (seq uint64) {
	for s.Room(s.clock, 100_000, false, false) && seq < 1000 {
		s.publish(100_000)
		seq = s.own.admitted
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
	if s.pass(2 * time.Second); !s.Room(s.clock, 100_000, false, false) {
		t.Fatal("the reader still counts after the patience")
	}
}

func TestUnconfirmedMessagesAreNotDroppedWhileThereIsNeighbor(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Patience, c.HistoryBytes = 0, 1<<20 }, "a")
	if n := s.fill(func(uint64) {}); n != 10 || s.tally("abandoned") > 0 {
		t.Fatalf("%d messages of 100 kB went into 1 MiB", n)
	}
	s.LinkDown(s.clock, "a", false)
	s.publish(100_000)
	s.expect("abandoned 1", "deliver 11")
}

func TestParentHearsHowFarWeAndOurChildrenHaveRead(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.hear("b", wire.Graft{Source: pub, Watermark: 1})
	s.readers, s.quiet = 1, []string{"data"}
	s.dataFrom("a", 2, 3)
	s.Read(s.clock, s.entries[1])
	s.pass(time.Second)
	s.expect("deliver 2", "deliver 3")
	s.hear("b", wire.Confirm{Source: pub, Watermark: 3})
	s.pass(time.Second)
	s.expect("a: confirm 3 unread 1")
}

// Repairs can leave a cycle of children, around which each step back would travel for good.
func TestParentHearsOfNoStepBackInReading(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.hear("b", wire.Graft{Source: pub, Watermark: 1})
	s.dataFrom("a", 2, 3)
	s.taken()
	s.quiet = nil
	for range 10 {
		for _, unread := range []uint64{0, 1} {
			s.hear("b", wire.Confirm{Source: pub, Watermark: 3, Unread: unread})
			s.pass(time.Second)
		}
	}
	s.expect("a: confirm 3")
}

func TestNewParentHearsThatWeAreBehindInReading(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.readers = 1
	s.dataFrom("a", 2)
	s.LinkDown(s.clock, "a", false)
	s.haveFrom("b", 1, 3)
	s.taken()
	s.quiet = nil
	s.dataFrom("b", 3)
	s.pass(time.Second)
	s.expect("deliver 3", "b: confirm 3 unread 2")
}

func (s *script) direct(from peer.ID, seq uint64, size int) wire.Data {
	b := s.message(me, seq, size)
	b.Publisher, b.Direct = from, true
	return wire.Data{Batch: b}
}

func TestDirectMessageIsSettledByEveryNeighborItWentTo(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	send := func() { s.Publish(s.clock, s.direct("me", s.Admit(plain, true), plain).Batch) }
	send()
	s.expect("a: data 1 direct", "b: data 1 direct", "deliver 1")
	send()
	send()
	s.taken()
	s.hear("a", wire.Confirm{Source: me, Watermark: 2, Direct: true})
	s.expect()
	s.hear("b", wire.Confirm{Source: me, Watermark: 1, Direct: true})
	s.LinkDown(s.clock, "b", false)
	s.LinkDown(s.clock, "a", false)
	s.expect("confirmed 1", "partial 1", "abandoned 1")
}

func TestDirectMessageIsTakenOnceAndOnlyFromItsPublisher(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.quiet = nil
	s.hear("b", s.direct("a", 1, plain))
	s.hear("a", s.direct("a", 1, plain))
	s.hear("a", s.direct("a", 1, plain))
	s.pass(time.Minute)
	s.expect("deliver 1", "a: confirm 1")
}
