package roster

import (
	"slices"
	"testing"
	"time"
)

func TestEachOfACrowdThatLeavesIsSeenToLeave(t *testing.T) {
	for _, gap := range []time.Duration{0, time.Millisecond, 5 * time.Millisecond} {
		s := newSwarm(t, 100, 100)
		stayers, crowd := s.nodes[:5], s.nodes[5:]
		for _, n := range stayers { // as the overlay would, later
			s.link(n, stayers[0])
		}
		for _, n := range crowd {
			s.leave(n)
			s.run(gap)
		}
		s.agree(promptly, stayers)
		s.expect(Left, len(crowd))
	}
}

func TestFarewellsTravelAlongALineOfLeavers(t *testing.T) {
	s := newSwarm(t, 1, 100)
	for i := range 6 {
		s.link(s.nodes[i], s.add())
	}
	s.rest()
	for _, n := range s.nodes[1:] {
		s.leave(n)
	}
	s.agree(promptly, s.nodes)
	s.expect(Left, 6)
}

func TestTheShortestVisitIsSeen(t *testing.T) {
	s := newSwarm(t, 1, 100)
	visitor := s.add()
	for s.link(s.nodes[0], visitor); visitor.own.Card == nil; {
		s.run(time.Millisecond)
	}
	s.leave(visitor)
	s.agree(promptly, s.nodes)
	s.expect(Left, 1)
}

// island adds members who are all neighbours of each other, and of hub.
func (s *swarm) island(size int, hub *node) (nodes []*node) {
	for range size {
		n := s.add()
		for _, other := range append(nodes, hub) {
			s.link(n, other)
		}
		nodes = append(nodes, n)
	}
	return nodes
}

func TestThoseWhomOnlyALeaverJoinedLoseEachOther(t *testing.T) {
	for _, sizes := range [][2]int{{1, 1}, {3, 3}, {6, 1}, {6, 2}} {
		s := newSwarm(t, 1, 100)
		hub := s.nodes[0]
		near, far := s.island(sizes[0], hub), s.island(sizes[1], hub)
		s.rest()
		s.agree(0, s.nodes)
		s.leave(hub)
		s.agree(time.Minute, near)
		s.agree(0, far)
	}
}

func TestALeaverWaitsOnlyForWhatIsUnheard(t *testing.T) {
	s := newSwarm(t, 30, 100)
	quick := s.pick()
	s.leave(quick)
	if s.run(200 * time.Millisecond); !quick.Gone() {
		t.Error("a member whose neighbours all answer has not gone")
	}
	s.rest()

	slow := s.pick()
	victim := slow.links[0]
	s.kill(victim)
	for _, n := range slices.Clone(victim.links) {
		if n != slow {
			s.unlink(victim, n, true)
		}
	}
	s.leave(slow)
	if s.run(farewellWait); !slow.Gone() {
		t.Error("a silent neighbour holds a member back")
	}
	s.agree(time.Minute, s.nodes)
}
