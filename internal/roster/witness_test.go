package roster

import (
	"slices"
	"testing"
	"time"
)

func (s *swarm) evictEverywhere(n *node) {
	for _, other := range slices.Clone(n.links) {
		s.unlink(n, other, true)
	}
}

func TestACrashIsSeenThoughEveryNeighborEvictsTheDead(t *testing.T) {
	for _, delay := range []time.Duration{0, time.Second, beaconGap} {
		s := newSwarm(t, 12, 100)
		victim := s.pick()
		s.kill(victim)
		s.run(delay)
		s.evictEverywhere(victim)
		s.agree(time.Minute-delay, s.nodes)
		s.expect(Lost, 1)
	}
}

// Whichever neighbour is the witness, the crash falls on each moment of its replacement.
func TestACrashIsSeenAtAnyMomentAfterANeighborGoes(t *testing.T) {
	ends := []func(s *swarm, victim, neighbor *node){
		func(s *swarm, victim, neighbor *node) { s.unlink(victim, neighbor, true) },
		func(s *swarm, _, neighbor *node) { s.leave(neighbor) },
	}
	for _, end := range ends {
		for delay := time.Duration(0); delay < time.Second; delay += 70 * time.Millisecond {
			for i := range 4 {
				s := newSwarm(t, 12, 100)
				victim := s.pick()
				victim.Update([]byte("its next card must wait"))
				s.step(victim)
				end(s, victim, victim.links[i])
				s.run(delay)
				s.kill(victim)
				s.evictEverywhere(victim)
				s.agree(time.Minute, s.nodes)
				s.expect(Lost, 1)
			}
		}
	}
}

func TestAMemberWhoseNeighborsAreAllReplacedCausesNoRoll(t *testing.T) {
	s := newSwarm(t, 30, 100)
	mover := s.pick()
	roll := mover.rolls.latest
	for _, old := range slices.Clone(mover.links) {
		s.link(mover, s.enter(s.add()))
		s.run(promptly)
		s.unlink(mover, old, true)
	}
	if s.agree(2*time.Minute, s.nodes); mover.rolls.latest != roll {
		t.Error("a roll was called")
	}
	s.expect(Changed, 0)
}

func TestANeighborThatLeftAndCameBackCanBeAWitness(t *testing.T) {
	s := newSwarm(t, 30, 100)
	victim := s.pick()
	for _, old := range slices.Clone(victim.links) {
		links := slices.Clone(old.links)
		s.leave(old)
		s.run(promptly)
		again := s.start(old.key, "again")
		s.link(again, victim)
		s.run(promptly)
		for _, other := range links {
			s.link(again, other)
		}
		s.run(promptly)
	}
	s.rest()
	s.kill(victim)
	s.evictEverywhere(victim)
	s.agree(time.Minute, s.nodes)
}

func TestAWitnessWithoutACardLeavesAtOnce(t *testing.T) {
	s := newSwarm(t, 0, 100)
	server := s.add()
	server.cfg.Signer = nil
	s.link(server, s.add())
	s.run(promptly)
	if len(server.wards.heard) != 1 {
		t.Fatal("the server is nobody's witness")
	}
	if s.leave(server); !server.Gone() {
		t.Error("it waits for wards that cannot know of its leave")
	}
}
