package plumtree

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func (s *script) lackFrom(p peer.ID, seq uint64, depth uint8) {
	b := stripped(s.message(pub, seq, plain))
	s.hear(p, wire.Lack{Header: &b.Header, Stubs: b.StubDigest(), Depth: depth})
}

// newLackingScript returns a Tree that has message 2 as a stub from a, and hopes for it from b.
func newLackingScript(t *testing.T) *script {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.haveFrom("b", 1, 2)
	s.quiet = []string{"have", "confirm", "graft", "stuck"}
	s.hear("a", wire.Data{Batch: stripped(s.message(pub, 2, plain))})
	s.expect("a: lack 2 depth 0", "b: lack 2 depth 0")
	return s
}

func TestLackCountsOneHopBeyondTheLeastOfTheNeighbors(t *testing.T) {
	s := newLackingScript(t)
	s.lackFrom("a", 2, finalDepth)
	s.expect()
	s.lackFrom("b", 2, 1)
	s.expect("b: lack 2 depth 2")
	s.lackFrom("b", 2, finalDepth)
	s.expect("deliver 2 rejected")
}

func TestOneNeighborsLackCannotCensorPayload(t *testing.T) {
	s := newLackingScript(t)
	for depth := range 256 {
		s.lackFrom("a", 2, uint8(depth))
	}
	s.hear("b", wire.Lack{Header: &s.message(pub, 2, plain).Header, Stubs: 1, Depth: finalDepth}) // of other payloads
	s.pass(timeout / 2)
	s.dataFrom("b", 2)
	s.expect("deliver 2")
}

func TestMemberThatHasPayloadStaysSilentAndOneThatWentOnSaysSo(t *testing.T) {
	s := newScript(t, validating, "a", "b")
	s.dataFrom("a", 1, 2)
	s.validate(true)
	s.validate(false)
	s.taken()
	s.quiet = nil
	s.lackFrom("b", 1, 0)
	s.expect()
	s.lackFrom("b", 2, 0)
	s.lackFrom("b", 2, finalDepth) // An answer gets none, or two members would never stop.
	s.expect("b: lack 2 depth 6", "b: have 1-2 age 0s")
}

func TestLacksLeaveBoundedState(t *testing.T) {
	for name, busy := range map[string]bool{"idle": false, "behind a hung validator": true} {
		s := newScript(t, func(c *Config) { c.Validate, c.HistoryBytes = true, 8*plain }, "a")
		if s.dataFrom("a", 1); !busy {
			s.validateAll()
		}
		for range 50 {
			s.meet("liar", time.Minute)
			for seq := range uint64(50) {
				s.lackFrom("liar", seq+2, 0)
			}
			if n := len(s.sources.byID[pub].inquiry.heard); n > 2 {
				t.Fatalf("%s: %d lacks of one neighbour are kept", name, n)
			}
			s.LinkDown(s.clock, "liar", false)
		}
	}
}
