package plumtree

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func (s *script) expectDoubted(want ...peer.ID) {
	s.t.Helper()
	var got []peer.ID
	for l := range s.links.all {
		if s.doubts(l) {
			got = append(got, l.peer)
		}
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("we doubt %q, want %q", got, want)
	}
}

// withheld has "mute" scout message 2, which "good" ends up supplying.
func withheld(t *testing.T) *script {
	s := newScript(t, nil, "good", "mute", "child")
	s.follow("good")
	s.scoutFrom("mute", 2)
	s.haveFrom("good", 1, 2)
	s.taken()
	s.pass(3 * rtt)
	s.expect("good: graft 1")
	s.dataFrom("good", 2)
	s.pass(time.Second)
	s.taken()
	return s
}

func TestNeighborThatWithheldIsNoParentForAnyPublisherEvenAfterAReconnection(t *testing.T) {
	s := withheld(t)
	s.expectDoubted("mute")
	s.LinkDown(s.clock, "mute", false)
	s.meet("mute", time.Minute)
	s.taken()
	header := &s.message(batch.Source{Publisher: "other", Epoch: 1}, 1, plain).Header
	s.hear("mute", wire.Scout{Header: header})
	s.expect("mute: graft 0") // It may yet make amends, but no tree grows below it.
	s.hear("good", wire.Scout{Header: header})
	s.expect("good: graft 0", "mute: prune", "child: scout 1")
}

func TestNeighborThatWasOnlyLateIsForgiven(t *testing.T) {
	s := withheld(t)
	s.dataFrom("mute", 2)
	s.expectDoubted()
}

func TestCopyOfAnotherMessageMakesNoAmends(t *testing.T) {
	s := withheld(t)
	s.dataFrom("mute", 1)
	s.expectDoubted("mute")
	s.hear("mute", wire.Data{Batch: s.message(pub, 2, 1)}) // Nobody checks the signature of a copy.
	s.expectDoubted("mute")
}

func TestDoubtFades(t *testing.T) {
	s := withheld(t)
	s.pass(time.Hour)
	s.Tick(s.clock)
	s.expectDoubted()
}

func TestStrippingCostsStandingOnlyIfAnotherHasThePayload(t *testing.T) {
	s := newScript(t, nil, "good", "censor")
	s.follow("good")
	s.hear("censor", wire.Data{Batch: stripped(s.message(pub, 2, plain))})
	s.expectDoubted()
	s.dataFrom("good", 2)
	s.expectDoubted("censor")
}

func TestStrippingCostsNothingIfWeRejectThePayloadToo(t *testing.T) {
	for _, valid := range []bool{false, true} {
		s := newScript(t, validating, "lenient", "strict")
		s.follow("lenient")
		s.validateAll()
		s.hear("strict", wire.Data{Batch: stripped(s.message(pub, 2, plain))})
		s.dataFrom("lenient", 2)
		if s.validate(valid); valid {
			s.expectDoubted("strict")
		} else {
			s.expectDoubted()
		}
	}
}

func TestNeighborThatCannotSupplyWhatItAnnouncedLosesStanding(t *testing.T) {
	s := newScript(t, nil, "boaster")
	s.haveFrom("boaster", 1, 1)
	s.hear("boaster", wire.Scout{Header: &s.message(pub, 1, plain).Header, Expired: true})
	s.expectDoubted("boaster")
}

func TestThoseThatHadOurScoutAreToldOfABrokenPromise(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.scoutFrom("a", 2)
	s.taken()
	s.pass(3 * rtt)
	s.expect("b: stuck 1")
}

func TestFeederWhoseFrameIsArrivingIsNotTakenForSilent(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.follow("a")
	s.receiving = "a"
	s.haveFrom("b", 1, 2)
	s.pass(timeout / 4)
	s.expect()
	s.receiving = ""
	s.pass(3 * rtt)
	s.expect("b: graft 1")
}

func TestNeighborsHearOurReportsInTurn(t *testing.T) {
	s := newScript(t, nil, "a", "b", "c", "d", "e", "f", "g", "h")
	s.follow("a")
	s.quiet = []string{"confirm"}
	s.dataFrom("a", 2)
	s.taken()
	s.pass(reportEvery)
	first := s.taken()
	s.pass((mostRounds - 1) * reportEvery)
	if rest := s.taken(); len(first) != 1 || len(first)+len(rest) != 7 {
		t.Fatalf("the first round says %q, and the others %q", first, rest)
	}
}

func TestScoutOverALongLinkBuildsNoTreeWhileANearerMayCome(t *testing.T) {
	s := newScript(t, nil, "near", "child")
	s.LinkUp(s.clock, "far", Part{})
	s.pass(5 * rtt)
	s.hear("far", wire.Answer{Age: time.Minute})
	s.taken()
	s.scoutFrom("far", 1)
	s.expect("far: graft 0")
	s.scoutFrom("near", 1)
	s.expect("near: graft 0", "far: prune", "child: scout 1")

	s.dataFrom("near", 1)
	s.scoutFrom("far", 2)
	s.taken()
	s.scoutFrom("near", 2)
	s.expect("near: graft 1")
}

func TestCopyThatIsFarTooLateIsNotForgiven(t *testing.T) {
	s := withheld(t)
	s.pass(forgiveness)
	s.dataFrom("mute", 2)
	s.expectDoubted("mute")
}

func TestPublisherCanNeitherFrameANeighborNorEarnStandingWithWhatWeReject(t *testing.T) {
	s := newScript(t, validating, "honest", "pub")
	s.scoutFrom("honest", 1)
	s.pass(2 * rtt)
	s.dataFrom("pub", 1)
	s.validate(false)
	if s.expectDoubted(); s.cfg.Standing.Of(s.now, "pub").Kept > 0 {
		t.Fatal("a rejected message counts as a promise kept")
	}
}
