package roster

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

// lie has to's first neighbour send it a frame, with the header that it would send unless one is set.
func (s *swarm) lie(to *node, f card.Frame) error {
	if f.Header == (card.Header{}) {
		f.Header = to.links[0].header()
	}
	defer s.step(to)
	return to.Receive(s.now, to.links[0].id, &f)
}

func (s *swarm) invent(topic string, roll uint64, left bool) card.Stamped {
	key, _ := newKey(s.t)
	signer, err := card.NewSigner(topic, key)
	noError(s.t, err)
	c, err := signer.Sign(card.Claim{Roll: roll, Seq: 1, Left: left})
	noError(s.t, err)
	return c.Unstamped()
}

func TestForgeriesAreRefused(t *testing.T) {
	s := newSwarm(t, 5, 100)
	n := s.nodes[0]
	stale := s.invent(topic, n.rolls.latest-1, false)
	stale.Stamp.Step++
	for name, c := range map[string]card.Stamped{"another topic's card": s.invent("other", n.rolls.latest, false), "an invented stamp": stale} {
		if err := s.lie(n, card.Frame{Listed: []card.Stamped{c}}); !errors.Is(err, ErrForged) {
			t.Errorf("%s gave %v", name, err)
		}
	}
	s.agree(promptly, s.nodes)
}

func TestNobodyCanAnswerForTheDead(t *testing.T) {
	s := newSwarm(t, 12, 100)
	n := s.nodes[0]
	victim := n.links[1]
	s.kill(victim)
	s.run(silence + time.Second)
	last := victim.own.Stamped
	forged := last.Stamp
	forged.Step++
	noError(t, s.lie(n, card.Frame{Stamps: []card.Stamp{last.Stamp, forged}, News: []card.Stamped{last, {Card: last.Card, Stamp: forged}}}))
	s.agree(rollLength, s.nodes)
}

func TestReplaysResurrectAndEvictNobody(t *testing.T) {
	s := newSwarm(t, 12, 100)
	crashed, left, back := s.nodes[0], s.nodes[1], s.nodes[2]
	replay := []card.Stamped{crashed.own.Stamped}
	s.kill(crashed)
	s.rest()
	replay = append(replay, left.own.Stamped)
	s.leave(left)
	s.leave(back)
	replay = append(replay, back.own.Stamped)
	s.run(time.Second)
	s.enter(s.start(back.key, "back"))

	for range 2 { // while the farewells are on the lists, and after the next roll
		s.enter(s.add())
		s.rest()
		newcomer := s.enter(s.add())
		s.run(promptly)
		for _, n := range []*node{s.nodes[0], newcomer} {
			clear(n.events)
			if noError(t, s.lie(n, card.Frame{News: replay})); len(n.events) > 0 {
				t.Fatalf("the replay gave %v", n.events)
			}
		}
		s.agree(RoutineGap, s.nodes)
	}
}

func TestCardsOfAnEarlierLifeOfTheGroupAreRefused(t *testing.T) {
	old := newSwarm(t, 3, 100).nodes[0].own.Stamped
	s := newSwarm(t, 0, 100)
	s.run(time.Hour)
	s.link(s.add(), s.add())
	s.run(promptly)
	noError(t, s.lie(s.nodes[0], card.Frame{News: []card.Stamped{old}}))
	s.agree(0, s.nodes)
}

func TestAStormOfRollsLosesNobodyAndHidesNoCrash(t *testing.T) {
	s := newSwarm(t, 12, 100)
	n := s.nodes[0]
	s.kill(n.links[1])
	seq := n.own.seq
	for i := range 600 {
		h := n.links[0].header()
		h.Roll += 1000
		if h.Floor = h.Roll; i%100 == 0 {
			h.Roll = math.MaxUint64
		}
		noError(t, s.lie(n, card.Frame{Header: h}))
		if s.run(100 * time.Millisecond); len(n.rolls.open) > int(rollLength/time.Second)+1 {
			t.Fatalf("%d rolls are open", len(n.rolls.open))
		}
	}
	s.agree(0, s.nodes)
	s.expect(Lost, 1)
	if answers := n.own.seq - seq; answers > uint64(time.Minute/stampGap)+1 {
		t.Errorf("a member signed %d cards in a minute", answers)
	}
}

func TestTheHighestRollIsNotTheLast(t *testing.T) {
	s := newSwarm(t, 12, 100)
	noError(t, s.lie(s.nodes[0], card.Frame{Header: card.Header{Roll: highestRoll(s.now)}}))
	s.rest()
	s.kill(s.pick())
	s.agree(time.Minute, s.nodes)
}

func TestInventedKeysAreBoundedAndGoWithTheNextRoll(t *testing.T) {
	const capacity = 20
	s := newSwarm(t, 5, capacity)
	n := s.nodes[0]
	for i := range 10 * capacity {
		noError(t, s.lie(n, card.Frame{News: []card.Stamped{s.invent(topic, n.rolls.latest, i >= 2*capacity)}}))
	}
	if n.list.others != capacity || len(n.list.byOwner) > 2*capacity+1 || n.events[Full] != 1 {
		t.Errorf("%d present, %d cards and the events %v", n.list.others, len(n.list.byOwner), n.events)
	}
	s.agree(RoutineGap, s.nodes)
}

func TestAMemberThatChangesWithoutPauseIsSlowed(t *testing.T) {
	s := newSwarm(t, 5, 100)
	n := s.nodes[0]
	liar := n.links[0]
	s.kill(liar)
	for i := range 200 {
		c, err := liar.cfg.Signer.Sign(card.Claim{Roll: n.rolls.latest, Seq: uint64(100 + i), Meta: []byte{byte(i)}})
		noError(t, err)
		noError(t, s.lie(n, card.Frame{News: []card.Stamped{c.Unstamped()}}))
		s.run(10 * time.Millisecond)
	}
	if got := n.events[Changed]; got < 8 || got > 13 {
		t.Errorf("%d changes in 2 s, want four a second and a burst", got)
	}
}

func TestFarewellsWithoutPauseAreSlowedToo(t *testing.T) {
	s := newSwarm(t, 5, 100)
	n := s.nodes[0]
	liar := n.links[0]
	s.kill(liar)
	taken := 0
	for i := range 200 {
		c, err := liar.cfg.Signer.Sign(card.Claim{Roll: n.rolls.latest, Seq: uint64(100 + i), Left: true})
		noError(t, err)
		if noError(t, s.lie(n, card.Frame{News: []card.Stamped{c.Unstamped()}})); n.list.byTag[c.Tag] != nil {
			taken++
		}
		s.run(10 * time.Millisecond)
	}
	if taken < 8 || taken > 13 {
		t.Errorf("%d cards taken in 2 s, want four a second and a burst", taken)
	}
}

func TestAskingWithoutPauseIsAnsweredAtABoundedRate(t *testing.T) {
	s := newSwarm(t, 3, 1000)
	n := s.nodes[0]
	for range 999 {
		noError(t, s.lie(n, card.Frame{Listed: []card.Stamped{s.invent(topic, n.rolls.latest, false)}}))
	}
	for range 30 {
		s.link(n, s.add())
		s.kill(s.nodes[3])
	}
	for range 500 {
		noError(t, s.lie(n, card.Frame{Ask: &card.Ask{To: n.id}}))
		s.run(10 * time.Millisecond)
	}
	if sent := n.listed * n.own.Size() * len(n.links); sent < listingRate || sent > 7*listingRate {
		t.Errorf("%d bytes of answers in 5 s", sent)
	}
}
