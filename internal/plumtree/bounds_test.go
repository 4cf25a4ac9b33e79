package plumtree

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func invented(i int) batch.Source { return batch.Source{Publisher: "fake", Epoch: uint64(i)} }

func TestAbsurdHintMovesNothing(t *testing.T) {
	s := newScript(t, nil, "a", "liar")
	s.follow("a")
	s.haveFrom("liar", batch.MaxSeq, batch.MaxSeq)
	s.hear("liar", wire.Confirm{Source: pub, Watermark: batch.MaxSeq})
	s.pass(5 * time.Minute)
	s.dataFrom("a", 2)
	s.expect("liar: graft 1", "deliver 2")
}

func TestUnverifiedSourcesAreCappedAndGoWithTheirLink(t *testing.T) {
	s := newScript(t, nil, "a", "liar")
	for i := range 3 * MaxUnverified {
		s.hear("liar", wire.Have{Source: invented(i), Low: 1, Watermark: 1})
	}
	s.hear("a", wire.Have{Source: invented(0), Low: 1, Watermark: 1})
	s.haveFrom("a", 1, 1)
	s.pass(time.Minute)
	if n := s.tally("liar: graft"); n != MaxUnverified || len(s.sources.byID) != MaxUnverified+2 {
		t.Fatalf("%d grafts, %d sources", n, len(s.sources.byID))
	}
	if s.LinkDown(s.clock, "liar", false); len(s.sources.byID) != 3 {
		t.Fatalf("%d sources, want our own and the two that a named", len(s.sources.byID))
	}
}

func TestInventedPublishersDisplaceOnlyTheIdle(t *testing.T) {
	s := newScript(t, nil, "a", "liar")
	s.follow("a")
	for i := range 4 * MaxSources {
		s.hear("liar", wire.Data{Batch: s.message(invented(i), 1, 1)})
		if i%1000 == 0 {
			s.dataFrom("a", uint64(2+i/1000))
		}
	}
	if n := len(s.sources.bookmarks.byKey); n > MaxSources {
		t.Fatalf("%d bookmarks", n)
	}
	if len(s.sources.byID) > MaxSources+1 || s.history.Len() > 2*MaxSources+200 || s.Parent(pub) != "a" {
		t.Fatalf("%d sources, %d entries, and the parent is %q", len(s.sources.byID), s.history.Len(), s.Parent(pub))
	}
}

func TestInventedScoutsLeaveBoundedState(t *testing.T) {
	s := newScript(t, nil, "liar")
	for i := range 3 * MaxSources {
		s.hear("liar", wire.Scout{Header: &batch.Header{Source: invented(i), First: 1, Count: 1}})
	}
	if len(s.up.repairs.sources) > 2*(MaxSources+2) {
		t.Fatalf("%d sources wait for a repair", len(s.up.repairs.sources))
	}
}

func TestHistoryIsNotSentAgainAndAgain(t *testing.T) {
	s := newScript(t, nil, "a", "greedy")
	s.follow("a")
	s.dataFrom("a", 2, 3, 4, 5, 6, 7, 8, 9, 10)
	for range 1000 {
		s.hear("greedy", wire.Graft{Source: pub, Resend: true})
		s.haveFrom("greedy", 1, 10)
		s.hear("greedy", wire.Prune{Source: pub})
		s.hear("greedy", wire.Graft{Source: pub})
	}
	if n := s.tally("greedy: data"); n < 10 || n > 50 {
		t.Fatalf("10 batches were sent as %d", n)
	}
}

func TestRelinkingBuffersNoMoreAndShutsNobodyOut(t *testing.T) {
	s := newScript(t, validating, "a")
	next := 0
	for range 10 {
		s.meet("liar", time.Minute)
		for range 30 {
			next++
			s.hear("liar", wire.Data{Batch: s.message(invented(next), 2, 1<<20), Start: wire.Start{Seq: 1}})
		}
		if pinned := s.Buffered(); pinned > 20<<20 {
			t.Fatalf("one neighbour pins %d bytes", pinned)
		}
		s.LinkDown(s.clock, "liar", false)
	}
	if s.dataFrom("a", 1); len(s.jobs) != 1 {
		t.Fatal("an honest batch was turned away")
	}
}

func TestHungValidatorHoldsBoundedBytes(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Validate, c.HistoryBytes, c.MaxMessageSize = true, 1<<20, 64<<10 })
	for i := range 200 {
		s.meet("liar", time.Minute)
		s.hear("liar", s.direct("liar", 1, 64<<10))
		s.hear("liar", wire.Data{Batch: s.message(invented(i), 1, 64<<10)})
		s.LinkDown(s.clock, "liar", false)
		s.pass(time.Minute)
	}
	if most := 10 * (1<<20/8 + batch.MaxBytes); (len(s.jobs)-1)*64<<10 > most {
		t.Fatalf("the validator has %d batches of 64 KiB", len(s.jobs))
	}
	s.validateAll()
	s.pass(time.Hour)
	if total := s.bytes(); total != 0 {
		t.Fatalf("%d bytes are still charged", total)
	}
}

func TestTreeWithFullBuffersKeepsOneBatchForEachNeighborAndAsksAgain(t *testing.T) {
	s := newScript(t, validating, "a", "liar")
	s.SetBuffersFull(true)
	s.hear("liar", wire.Data{Batch: s.message(invented(1), 2, plain), Start: wire.Start{Seq: 1}})
	s.dataFrom("a", 1, 2)
	if got, want := s.Buffered(), s.message(pub, 1, plain).Cost(); got != want {
		t.Fatalf("%d bytes are buffered, want %d", got, want)
	}
	s.validate(true)
	if s.pass(2 * rtt); s.tally("a: graft 1 resend") != 1 {
		t.Fatal("the batch that had no room was not asked for again")
	}
}

func TestHistoryKeepsToItsCapacity(t *testing.T) {
	s := newScript(t, func(c *Config) { c.HistoryBytes = 10_000 }, "a")
	for seq := range uint64(100) {
		s.dataFrom("a", seq+1)
	}
	for _, capacity := range []int{10_000, 3000} {
		s.SetCapacity(capacity)
		if total := s.bytes(); total > capacity || total < capacity-2*plain {
			t.Errorf("%d bytes in a history of %d", total, capacity)
		}
	}
}

// orderly is an Env that checks that each seq of pub is reported once, in order.
type orderly struct {
	*script
	t    *rapid.T
	next uint64
}

func (o *orderly) Deliver(d Delivery) int {
	if b := d.Batch; b.Source == pub && !b.Direct {
		if o.next != 0 && b.First != o.next {
			o.t.Fatalf("got %d when %d is next", b.First, o.next)
		}
		o.next = b.Last() + 1
	}
	return 0
}

func (o *orderly) Lost(l Loss) {
	source, count := l.Source, l.Count
	if count > 12 {
		o.t.Fatalf("a gap of %d, which no header justifies", count)
	}
	if source == pub && o.next != 0 {
		o.next += count
	}
}

func TestNoSequenceOfFramesBreaksOrderOrLeaks(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		s := newScript(t, func(c *Config) {
			c.Validate, c.HistoryBytes = rapid.Bool().Draw(rt, "validate"), rapid.SampledFrom([]int{4000, 1 << 20}).Draw(rt, "history")
		}, "a", "b", "pub")
		s.env = &orderly{script: s, t: rt}
		peers := []peer.ID{"a", "b", "pub"}
		yes := func() bool { return rapid.Bool().Draw(rt, "flag") }
		seq := func() uint64 {
			return rapid.OneOf(rapid.Uint64Range(0, 12), rapid.Just[uint64](batch.MaxSeq)).Draw(rt, "seq")
		}
		age := func() time.Duration {
			return rapid.SampledFrom([]time.Duration{0, time.Second, time.Hour, wire.MaxAge}).Draw(rt, "age")
		}
		start := func() wire.Start { return wire.Start{Seq: seq(), Age: age(), Doubt: seq(), Prior: age()} }
		for range 60 {
			p, source := rapid.SampledFrom(peers).Draw(rt, "peer"), rapid.SampledFrom([]batch.Source{pub, pub, pub, me}).Draw(rt, "source")
			b := s.message(source, rapid.Uint64Range(1, 12).Draw(rt, "first"), plain)
			switch rapid.IntRange(0, 18).Draw(rt, "step") {
			case 0:
				b = stripped(b)
				fallthrough
			case 1, 2:
				s.hear(p, wire.Data{Batch: b, Age: age(), Start: start(), Skipped: yes(), Scouted: yes(), Repair: yes()})
			case 3:
				s.hear(p, wire.Scout{Header: &b.Header, Start: start(), Expired: yes(), Age: age()})
			case 4:
				s.hear(p, wire.Graft{Source: source, Watermark: seq(), Resend: yes()})
			case 5:
				s.hear(p, wire.Have{Source: source, Low: seq(), Watermark: seq(), Age: age(), Stuck: yes()})
			case 6:
				s.hear(p, wire.Confirm{Source: source, Watermark: seq(), Unread: seq(), Refused: []wire.Span{{First: seq(), Last: seq()}}, Direct: yes(), Kept: yes()})
			case 7:
				s.hear(p, wire.Prune{Source: source})
				s.hear(p, wire.Ask{Leaving: yes()})
				s.hear(p, wire.Answer{Age: age(), Leaving: yes()})
			case 8:
				s.LinkDown(s.clock, p, yes())
				s.meet(p, age())
			case 9:
				s.full[p] = yes()
				s.Resume(s.clock, p)
			case 10:
				s.pass(time.Millisecond << rapid.IntRange(0, 13).Draw(rt, "wait"))
			case 11:
				s.hear(p, s.direct(p, b.First, plain))
			case 12:
				if len(s.jobs) > 0 {
					s.validate(yes())
				}
			case 13:
				s.publish(plain)
				s.Settle(s.clock, seq())
			case 14:
				s.SetBuffersFull(yes())
				s.SetCapacity(rapid.SampledFrom([]int{2000, 1 << 20}).Draw(rt, "capacity"))
			case 15:
				s.pass(historyAge + watermarkLife)
			case 16:
				s.hear(p, wire.Notice{Source: source, Seq: seq(), Age: age(), Early: yes()})
			case 17:
				s.hear(p, wire.Lack{Header: &b.Header, Stubs: stripped(b).StubDigest(), Depth: rapid.Uint8().Draw(rt, "depth")})
			case 18:
				s.further = yes()
			}
		}
		s.Abandon(s.Delivered(me))
		for range 3 {
			s.pass(time.Hour)
			s.validateAll()
		}
		for _, p := range peers {
			s.LinkDown(s.clock, p, false)
		}
		s.pass(2 * time.Hour)
		if total := s.bytes(); total != 0 || len(s.sources.byID) != 1 || !s.Deadline().IsZero() {
			rt.Fatalf("left behind: %d bytes, %d sources, a Tick at %v", total, len(s.sources.byID), s.Deadline())
		}
	})
}

func TestHavesBeyondTheQuotaWaitForRoomAndAreCapped(t *testing.T) {
	s := newScript(t, nil, "a")
	for i := range 2 * MaxSources {
		s.hear("a", wire.Have{Source: invented(i), Low: 1, Watermark: 1})
	}
	l := s.links.find("a")
	if n := s.tally("a: graft"); n != MaxUnverified || len(l.deferred) != MaxSources {
		t.Fatalf("%d grafts, and %d Haves wait", n, len(l.deferred))
	}
	s.hear("a", wire.Data{Batch: s.message(invented(0), 1, 1)})
	if n := s.tally("a: graft"); n != 1 {
		t.Fatalf("one proof made room for %d", n)
	}
	if s.LinkDown(s.clock, "a", false); l.deferred != nil {
		t.Fatal("they outlive their link")
	}
}
