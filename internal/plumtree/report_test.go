package plumtree

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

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

func TestDirectMessageIsTakenOnceAndOnlyFromItsPublisher(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.quiet = nil
	s.hear("b", s.direct("a", 1, plain))
	s.hear("a", s.direct("a", 1, plain))
	s.hear("a", s.direct("a", 1, plain))
	s.pass(time.Minute)
	s.expect("deliver 1", "a: confirm 1")
}
