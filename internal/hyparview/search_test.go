package hyparview

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestBootstrapPeerIsRetriedForGood(t *testing.T) {
	for name, answer := range map[string]func(*script, peer.ID){
		"down":         (*script).fail,
		"not a member": func(s *script, p peer.ID) { s.disconnectFrom(p, wire.Left) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, 8)
			s.Bootstrap(s.now, wire.Contact{ID: "a"})
			waits := s.waits(3*time.Hour, func(p peer.ID) { answer(s, p) })
			s.expectDoubling(waits, 100*time.Millisecond, 30*time.Second)
			if len(waits) < 300 || len(s.Passive()) > 0 {
				t.Fatalf("%d attempts in three hours, passive view %q", len(waits), s.Passive())
			}
		})
	}
}

func TestLostPeerIsRetriedAtOnceAndForAnHour(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contact("a"))
	s.fail("a")
	s.expect("down a failed", "request a merge")
	s.expectDoubling(s.waits(59*time.Minute, s.fail), 100*time.Millisecond, 30*time.Second)
	if !s.Seeking() {
		t.Fatal("gave up within the hour")
	}
	s.pass(2*time.Minute, s.fail)
	if s.Seeking() {
		t.Fatal("still trying after an hour")
	}
}

func TestLostPeerIsLinkedEvenIntoFullView(t *testing.T) {
	s := newScript(t, 2)
	s.befriend(contact("a"))
	s.fail("a")
	s.pass(time.Minute, s.fail)
	s.befriend(contacts("n", 2)...)
	s.pass(time.Minute, func(p peer.ID) {
		if p != "a" {
			t.Fatalf("asked %q with a full view", p)
		}
		s.acceptFrom(p)
	})
	if !s.IsNeighbor("a") {
		t.Fatalf("neighbours are %q", s.Neighbors())
	}
}

func TestFlappingLinkIsRetriedWithBackOff(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contact("a"))
	s.fail("a")
	waits := s.waits(10*time.Second, func(p peer.ID) { s.acceptFrom(p); s.fail(p) })
	s.expectDoubling(waits, 10*time.Millisecond, time.Second)

	s.pass(time.Minute, s.acceptFrom)
	s.taken()
	s.fail("a")
	s.expect("down a failed", "request a merge")
}

func TestSuggestionCutsBackOffShortAtBoundedRate(t *testing.T) {
	s := newScript(t, 8)
	s.Bootstrap(s.now, contact("a"))
	s.waits(time.Minute, s.fail)
	for range 100 {
		s.Suggest(s.now, contact("a"))
		s.pass(0, s.fail)
	}
	s.expect("request a join", "request a join", "request a join")
}

func TestPeerThatLeftIsNotPestered(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contacts("n", 2)...)
	s.disconnectFrom("n0", wire.Left)
	s.hear("n1", wire.Shuffle{Contacts: contacts("n", 1)})
	s.pass(time.Minute, nil)
	s.Suggest(s.now, contact("n0"))
	s.pass(time.Hour, nil)
	s.expect("down n0 left", "release n0")
}

func TestLoneNodeAsksPeerThatLeftAgainAfterRespite(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contact("a"))
	s.disconnectFrom("a", wire.Left)
	s.Suggest(s.now, contact("a"))
	s.pass(aloneRespite, nil)
	s.expect("down a left", "release a")
	s.Suggest(s.now, contact("a"))
	s.expect("request a join")
}

func TestBootstrapPeerThatLeftIsAskedBackWithoutForce(t *testing.T) {
	s := newScript(t, 2)
	s.Bootstrap(s.now, contact("a"))
	s.acceptFrom("a")
	s.disconnectFrom("a", wire.Left)
	s.befriend(contacts("n", 2)...)
	s.pass(700*time.Millisecond, nil)
	s.expect()
	s.pass(time.Second, s.acceptFrom)
	s.expect("request a spare", "disconnect a refused", "release a")
	if len(s.handed) != 2 {
		t.Fatalf("handed over %v, want both neighbours", s.handed)
	}
}

func TestSettledBootstrapPeerIsRarelyAsked(t *testing.T) {
	s := newScript(t, 2)
	s.Bootstrap(s.now, contact("a"))
	s.acceptFrom("a")
	s.disconnectFrom("a", wire.Evicted)
	s.befriend(contacts("n", 2)...)
	s.waits(time.Second, s.refuse)
	s.pass(time.Hour, s.refuse)
	s.expect("request a spare", "release a", "request a spare", "release a")
}

func TestLongBootstrapListIsBoundedAndNotWorkedThrough(t *testing.T) {
	s := newScript(t, 8)
	s.Bootstrap(s.now, contacts("b", 5000)...)
	if len(s.targets) != maxBootstrap {
		t.Errorf("%d bootstrap peers kept", len(s.targets))
	}
	s.pass(time.Minute, s.acceptFrom)
	if n := s.tally("request"); n != 8 {
		t.Errorf("%d Requests for 8 slots", n)
	}
}

func TestDeadBootstrapPeersDoNotHideLiveOne(t *testing.T) {
	s := newScript(t, 8)
	s.Bootstrap(s.now, contacts("b", 100)...)
	s.pass(time.Second, func(p peer.ID) {
		if p == "b42" {
			s.acceptFrom(p)
		} else {
			s.fail(p)
		}
	})
	if !s.IsNeighbor("b42") {
		t.Fatal("the live peer was not reached")
	}
}

func TestSuggestionsAreBoundedAndNonMembersAreNotKept(t *testing.T) {
	s := newScript(t, 8)
	s.Suggest(s.now, contacts("s", 10000)...)
	notMember := func(p peer.ID) { s.disconnectFrom(p, wire.Left) }
	s.pass(time.Second, notMember)
	first := s.tally("request")
	s.pass(time.Hour, notMember)
	if all := first + s.tally("request"); first > 52 || all != maxHints {
		t.Errorf("%d Requests in the first second, %d in all", first, all)
	}
	if s.Seeking() || len(s.Passive()) > 0 {
		t.Errorf("seeking: %v, passive view: %q", s.Seeking(), s.Passive())
	}
	if s.wants < 100 || s.wants > 160 {
		t.Errorf("asked the driver for peers %d times in an hour alone, want about every 30 s", s.wants)
	}
}

func TestSearchForUnfillableSlotEnds(t *testing.T) {
	s := newScript(t, 8)
	s.Bootstrap(s.now, contact("a"), contact("b")) // Or it would go on to trade for neighbours of its choice.
	s.pass(0, s.acceptFrom)
	s.befriend(contacts("n", 5)...)
	s.hear("n0", wire.Shuffle{Contacts: contacts("p", 16)})
	if n := len(s.waits(30*time.Second, s.refuse)); n == 0 || n > 12 {
		t.Errorf("%d Requests for one slot", n)
	}
	s.pass(time.Hour, nil)
	s.expect()
	s.disconnectFrom("n0", wire.Left)
	if s.tally("request") == 0 {
		t.Error("the loss of a neighbour did not restart the search")
	}
}

func TestSilentContactsDoNotHoldUpSearch(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contact("n"))
	s.hear("n", wire.Shuffle{Contacts: contacts("p", 16)})
	s.pass(3*time.Second, nil)
	if n := s.tally("request"); n != 16 {
		t.Errorf("%d of 16 contacts tried", n)
	}
}

func TestDisasterCallsEveryContactEvenWithFullView(t *testing.T) {
	s := newScript(t, 2)
	s.befriend(contacts("n", 2)...)
	s.hear("n0", wire.Shuffle{Contacts: contacts("p", 16)})
	s.fail("n0")
	s.fail("n1")
	called := map[peer.ID]bool{}
	s.pass(time.Second, func(p peer.ID) {
		if p[0] == 'n' {
			s.fail(p)
			return
		}
		called[p] = true
		s.acceptFrom(p)
	})
	if len(called) != 16 || len(s.Neighbors()) != 2 {
		t.Errorf("%d of 16 contacts called, neighbours %q", len(called), s.Neighbors())
	}
}

func TestShuffleFloodCostsLittleAndCannotFlushPassiveView(t *testing.T) {
	s := newScript(t, 2)
	s.befriend(contacts("n", 2)...)
	for part := range slices.Chunk(contacts("honest", 48), wire.MaxContacts) {
		s.hear("n0", wire.Shuffle{Contacts: part, Reply: true})
	}
	before := s.Passive()
	for i := range 1000 {
		s.hear("n1", wire.Shuffle{Contacts: contacts(fmt.Sprint("fake", i, "-"), 100), TTL: 255})
		s.hear("stranger", wire.Shuffle{Contacts: contacts("other", 16)})
		s.pass(time.Millisecond, nil)
	}
	after := s.Passive()
	if kept := count(after, func(p peer.ID) bool { return slices.Contains(before, p) }); kept < 30 || len(after) != 48 {
		t.Errorf("%d of %d contacts are the honest ones", kept, len(after))
	}
	if s.shuffles > 45 {
		t.Errorf("%d Shuffles sent in a second", s.shuffles)
	}
}

func TestLaterRecordReplacesEarlierOne(t *testing.T) {
	s := newScript(t, 1)
	s.befriend(contact("n"))
	for _, seq := range []uint64{1, 3, 2} {
		s.hear("n", wire.Shuffle{Contacts: []wire.Contact{{ID: "p", Record: &wire.Record{Seq: seq}}}})
	}
	s.Leave(s.now)
	if len(s.handed) != 1 || s.handed[0].Record.Seq != 3 {
		t.Fatalf("handed over %+v, want p's third record", s.handed)
	}
}
