package roster

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"
)

const promptly = 2 * time.Second

var groupSize = flag.Int("members", 250, "the size of the large group")

func TestALargeGroupKeepsEveryPromise(t *testing.T) {
	s := newSwarm(t, *groupSize-1, *groupSize-1)
	s.enter(s.add())
	s.agree(promptly, s.nodes)

	changer := s.pick()
	changer.Update([]byte("new"))
	s.step(changer)
	s.agree(promptly, s.nodes)

	s.leave(s.pick())
	s.agree(promptly, s.nodes)
	s.expect(Left, 1)

	s.rest()
	victim := s.pick()
	s.kill(append(slices.Clone(victim.links), victim)...)
	s.agree(time.Minute, s.nodes)
	s.expect(Lost, len(victim.links)+1)
	for _, n := range s.nodes {
		if n.listed > 0 {
			t.Fatalf("a roll had a node list %d cards", n.listed)
		}
	}

	// Most of the far side has no neighbour on the near one.
	near, far := s.nodes[:5], s.nodes[5:]
	for i := range near {
		s.link(near[0], near[i])
	}
	s.silent = func(a, b *node) bool { return slices.Contains(near, a) != slices.Contains(near, b) }
	s.agree(time.Minute, near)
	s.agree(0, far)
	s.silent = nil
	s.agree(beaconGap+5*time.Second, s.nodes)
}

func TestLinksThatFailLoseNobody(t *testing.T) {
	s := newSwarm(t, 30, 100)
	for range 40 {
		a := s.pick()
		b := a.links[s.rand.IntN(len(a.links))]
		s.silent = func(from, to *node) bool { return from == a && to == b }
		s.run(time.Duration(s.rand.IntN(30_000)) * time.Millisecond)
		s.unlink(a, b, false)
		s.link(a, s.pick())
	}
	s.agree(time.Minute, s.nodes)
	s.expect(Lost, 0)
}

func TestJoinsLeavesAndEvictionsCallNoRoll(t *testing.T) {
	s := newSwarm(t, 30, 100)
	roll := s.nodes[0].rolls.latest
	s.unlink(s.nodes[0], s.nodes[0].links[0], true)
	s.enter(s.add())
	s.run(promptly)
	s.leave(s.nodes[1])
	if s.agree(time.Minute, s.nodes); s.nodes[0].rolls.latest != roll {
		t.Error("a roll was called")
	}
}

func TestChurnLosesOnlyThoseWhoCrash(t *testing.T) {
	s := newSwarm(t, 40, 200)
	witness, crashes := s.nodes[0], 0
	for i := range 150 {
		switch n := s.pick(); {
		case n == witness || len(s.nodes) < 40:
			s.enter(s.add())
		case i%10 == 0:
			s.kill(n)
			crashes++
		case i%2 == 0:
			s.leave(n)
		default:
			n.Update(fmt.Append(nil, i))
			s.step(n)
		}
		for _, n := range s.nodes { // as the overlay would
			if len(slices.DeleteFunc(slices.Clone(n.links), func(l *node) bool { return l.dead })) < 4 {
				s.enter(n)
			}
		}
		s.run(time.Duration(300+s.rand.IntN(700)) * time.Millisecond)
	}
	if s.agree(time.Minute, s.nodes); witness.events[Lost] != crashes {
		t.Errorf("%d were lost, and %d crashed", witness.events[Lost], crashes)
	}
}

func TestANewcomerDuringARollSeesTheCrashWithTheOthers(t *testing.T) {
	s := newSwarm(t, 12, 100)
	s.kill(s.pick())
	s.run(40 * time.Second)
	s.enter(s.add())
	s.agree(20*time.Second, s.nodes)
}

func TestTheRoutineRollFindsWhomNoNeighborMissed(t *testing.T) {
	s := newSwarm(t, 1, 100)
	hub := s.nodes[0]
	near, far := s.island(5, hub), s.island(5, hub)
	s.rest()
	s.leave(hub)
	s.agree(RoutineGap+rollLength, near)
	s.agree(0, far)
}

func TestMembersOutliveTheirChains(t *testing.T) {
	s := newSwarm(t, 3, 100)
	for range 600 {
		s.nodes[0].rolls.doubted = true
		s.step(s.nodes[0])
		s.run(callGap)
	}
	s.agree(time.Minute, s.nodes)
	s.expect(Lost, 0)
	s.expect(Changed, 0)
}

func TestARestartDisplacesItsOldCardOnAnyClock(t *testing.T) {
	for _, skew := range []time.Duration{0, -time.Hour, -70 * 365 * 24 * time.Hour, 365 * 24 * time.Hour} {
		for _, end := range []func(*swarm, *node){(*swarm).leave, func(s *swarm, n *node) { s.kill(n) }} {
			s := newSwarm(t, 12, 100)
			old := s.pick()
			for i := range 5 {
				old.Update(fmt.Append(nil, i))
				s.step(old)
				s.run(time.Second)
			}
			end(s, old)
			s.run(time.Second)
			for _, n := range slices.Clone(old.links) {
				s.unlink(old, n, true)
			}
			again := s.start(old.key, "again")
			again.skew = skew
			s.enter(again)
			s.agree(promptly, s.nodes)
			s.agree(2*time.Minute, s.nodes)
			s.expect(Lost, 0)
		}
	}
}

func TestGroupsWithDifferentClocksMerge(t *testing.T) {
	s := newSwarm(t, 12, 100)
	a, b := s.add(), s.add()
	a.skew, b.skew = 24*time.Hour, -24*time.Hour
	s.link(a, b)
	s.agree(promptly, []*node{a, b})
	s.run(time.Minute)
	s.link(b, s.nodes[0])
	s.agree(5*time.Second, s.nodes)
	s.agree(time.Minute, s.nodes)
	s.expect(Lost, 0)
}

func TestAFullGroupDisplacesNobodyAndMendsWhenThereIsRoom(t *testing.T) {
	s := newSwarm(t, 10, 9)
	old := slices.Clone(s.nodes)
	extra := s.enter(s.add())
	s.agree(5*time.Minute, old)
	for _, n := range append(slices.Clone(extra.links), extra) {
		if n.events[Full] != 1 {
			t.Errorf("the extra member or its neighbour had the events %v", n.events)
		}
	}
	s.leave(old[0])
	s.agree(5*time.Second, s.nodes)
}

func TestMembersWhoStartTogetherAgreeAtOnceOnAnyClocks(t *testing.T) {
	for size := 3; size < 20; size++ {
		s := newSwarm(t, 0, 100)
		for i := range size {
			s.add().skew = time.Duration(i*7%size) * 10 * time.Second
		}
		for i, n := range s.nodes[1:] {
			s.link(s.nodes[i/2], n)
		}
		s.agree(promptly, s.nodes)
		s.agree(time.Minute, s.nodes)
		s.expect(Lost, 0)
	}
}
