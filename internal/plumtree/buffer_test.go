package plumtree

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestTreeWithFullBuffersGetsPastWhatNobodyHasOnceAllAreAsked(t *testing.T) {
	for name, c := range map[string]struct {
		flawed func(*script) wire.Data
		want   []string
	}{
		"stub": {
			func(s *script) wire.Data { return wire.Data{Batch: stripped(s.message(pub, 2, plain))} },
			[]string{"deliver 2 rejected"},
		},
		"expired": {
			func(s *script) wire.Data { return wire.Data{Batch: s.message(pub, 4, plain), Skipped: true} },
			[]string{"lost 2", "deliver 4"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, nil, "a", "b")
			s.follow("a")
			s.SetBuffersFull(true)
			s.haveFrom("b", 1, 4)
			s.hear("a", c.flawed(s))
			s.expect("a: prune", "b: graft 1")
			s.hear("b", c.flawed(s))
			s.pass(holeGrace + 2*rtt - 1)
			s.expect("b: prune")
			s.pass(repairStep)
			s.expect("a: graft 1 resend")
			if s.Buffered() != 0 {
				t.Fatalf("%d bytes are buffered", s.Buffered())
			}
			s.hear("a", c.flawed(s))
			s.expect(c.want...)
		})
	}
}

func TestOneRelayCannotCensorTreeWithFullBuffers(t *testing.T) {
	s := newScript(t, nil, "censor", "b")
	s.follow("censor")
	s.SetBuffersFull(true)
	s.haveFrom("b", 1, 2)
	for range 5 {
		s.hear("censor", wire.Data{Batch: stripped(s.message(pub, 2, plain))})
		s.pass(time.Second)
	}
	s.dataFrom("b", 2)
	s.expect("censor: prune", "b: graft 1", "deliver 2")
}

func TestScoutedAnswerDoesNotCutShortTheWaitAfterFallingShort(t *testing.T) {
	s := newScript(t, nil, "censor", "b")
	s.follow("censor")
	s.SetBuffersFull(true)
	s.haveFrom("b", 1, 2)
	for range 2 {
		s.hear("censor", wire.Data{Batch: stripped(s.message(pub, 2, plain)), Scouted: true})
	}
	s.dataFrom("b", 2)
	if lines := s.taken(); !slices.Contains(lines, "deliver 2") {
		t.Fatalf("got %q", lines)
	}
}

func TestTreeWithFullBuffersLetsNeighborFillTheHoleThatItsBatchesWaitFor(t *testing.T) {
	s := newScript(t, validating, "a")
	s.dataFrom("a", 1, 3)
	s.validate(true)
	s.SetBuffersFull(true)
	if s.dataFrom("a", 2); len(s.jobs) != 2 { // It, and the one that waited.
		t.Fatalf("the missing batch was turned away: %q", s.taken())
	}
}

func TestShrunkTreeLetsNeighborFillTheHoleThatItsBatchesWaitFor(t *testing.T) {
	for _, filler := range []peer.ID{"a", "b"} {
		s := newScript(t, func(c *Config) { c.Validate, c.MaxMessageSize = true, 100_000 }, "a", "b")
		s.dataFrom("a", 1)
		s.validate(true)
		for seq := range uint64(60) {
			s.hear("a", wire.Data{Batch: s.message(pub, 3+seq, 100_000)})
		}
		s.SetCapacity(4 << 10)
		s.dataFrom(filler, 2)
		s.validateAll()
		if delivered := s.tally("deliver"); delivered != 62 {
			t.Errorf("with the missing batch from %s, %d of 62 were delivered", string(filler), delivered)
		}
	}
}

func TestNeighborThatHasUsedItsQuotaBehindHolesMayStillFillThem(t *testing.T) {
	s := newScript(t, func(c *Config) { c.Validate, c.MaxMessageSize, c.HistoryBytes = true, 100_000, 1<<20 }, "a")
	for _, seq := range []uint64{1, 3, 2} {
		for epoch := range uint64(8) {
			s.hear("a", wire.Data{Batch: s.message(batch.Source{Publisher: "pub", Epoch: 1 + epoch}, seq, 100_000)})
			s.validateAll()
		}
	}
	if delivered := s.tally("deliver"); delivered != 24 {
		t.Errorf("%d of 24 were delivered", delivered)
	}
}

func TestTreeWithFullBuffersKeepsOneDirectBatchAndRefusesTheRest(t *testing.T) {
	s := newScript(t, validating, "a")
	s.quiet = nil
	s.SetBuffersFull(true)
	for seq := range uint64(3) {
		s.hear("a", s.direct("a", seq+1, plain))
	}
	if got, want := s.Buffered(), s.jobs[0].Batch.Cost(); got != want {
		t.Fatalf("%d bytes are buffered, want %d", got, want)
	}
	s.validate(true)
	s.expect("deliver 1", "a: confirm 1", "a: confirm 3 but [{2 3}]")
}

func TestPayloadsThatFillWaitingStubsNeedRoomToo(t *testing.T) {
	for _, full := range []bool{false, true} {
		s := newScript(t, nil, "a")
		s.follow("a")
		const size, count = 1 << 20, 30
		for seq := range uint64(count) {
			s.hear("a", wire.Data{Batch: stripped(s.message(pub, 3+seq, size))})
		}
		limit := MaxAllowance + size + 1000
		if s.SetBuffersFull(full); full {
			limit = s.Buffered()
		}
		for seq := range uint64(count) {
			s.hear("a", wire.Data{Batch: s.message(pub, 3+seq, size)})
		}
		if s.Buffered() > limit {
			t.Errorf("full %v: %d bytes are buffered, want at most %d", full, s.Buffered(), limit)
		}

		// What was turned away is asked for again.
		s.pass(time.Second)
		if s.tally("a: graft 1 resend") == 0 {
			t.Errorf("full %v: it was not asked for again", full)
		}
		for seq := range uint64(count + 1) {
			s.hear("a", wire.Data{Batch: s.message(pub, 2+seq, size)})
		}
		if lines := s.taken(); len(lines) != count+1 || strings.Contains(strings.Join(lines, ""), "rejected") || s.Buffered() != 0 {
			t.Errorf("full %v: %d bytes are buffered after %q", full, s.Buffered(), lines)
		}
	}
}

func TestNeighborThatHasUsedItsQuotaGetsPastWhatItCannotSupply(t *testing.T) {
	for name, flawed := range map[string]func(*script) wire.Data{
		"deliver 2 rejected": func(s *script) wire.Data { return wire.Data{Batch: stripped(s.message(pub, 2, plain))} },
		"lost 1":             func(s *script) wire.Data { return wire.Data{Batch: s.message(pub, 3, plain), Skipped: true} },
	} {
		s := newScript(t, func(c *Config) { c.MaxMessageSize, c.HistoryBytes = 100_000, 1<<20 }, "a")
		s.follow("a")
		for epoch := range uint64(8) {
			s.hear("a", wire.Data{Batch: s.message(batch.Source{Publisher: "other", Epoch: 1 + epoch}, 4, 100_000)})
		}
		for range 2 {
			s.hear("a", flawed(s))
			s.pass(time.Second)
		}
		if s.tally(name) != 1 {
			t.Errorf("no %q after the second answer", name)
		}
	}
}
