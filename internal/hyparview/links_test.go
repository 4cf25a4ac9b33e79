package hyparview

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestPeerIsNeighborOnlyOnceItAnswers(t *testing.T) {
	s := newScript(t, 8)
	s.Bootstrap(s.now, contact("a"), contact("m"))
	s.expect("request a join")
	if s.IsNeighbor("a") || !s.Seeking() {
		t.Fatal("an unanswered peer counts as a neighbour")
	}
	s.acceptFrom("a")
	s.expect("up a")
	if !s.IsNeighbor("a") || s.Seeking() {
		t.Fatal("the answer did not end the join")
	}
}

func TestJoinIsAcceptedAndIntroduced(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contacts("n", 5)...)
	s.requestFrom("j", wire.Join)
	s.expect("accept j", "up j", "forward j ttl 3", "forward j ttl 3", "forward j ttl 3")
}

func TestCrossingRequestsYieldToTheLowerPeerID(t *testing.T) {
	s := newScript(t, 8)
	s.Bootstrap(s.now, contact("z"))
	s.hear("z", wire.Request{Link: 1, Kind: wire.Join})
	s.expect("request z join")
	s.acceptFrom("z")
	s.expect("up z")

	s = newScript(t, 8)
	s.Bootstrap(s.now, contact("a"))
	s.requestFrom("a", wire.Join)
	s.pass(2*timeout, nil)
	s.expect("request a join", "accept a", "up a")
}

func TestAcceptOfUnknownLinkIsUndone(t *testing.T) {
	s := newScript(t, 8)
	s.hear("a", wire.Accept{Link: 7})
	s.expect("disconnect a refused", "release a")
}

func TestLateDisconnectCannotEndNewerLink(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contact("a"))
	old := s.link["a"]
	s.requestFrom("a", wire.Merge)
	s.expect("down a failed", "accept a", "up a")
	s.hear("a", wire.Disconnect{Link: old, Reason: wire.Left})
	s.expect()
}

func TestUnansweredRequestIsWithdrawn(t *testing.T) {
	s := newScript(t, 8)
	s.Suggest(s.now, contact("a"))
	s.pass(timeout-1, nil)
	s.expect("request a join")
	s.pass(1, nil)
	s.expect("disconnect a refused", "release a")
}

func TestEvictedPeerIsReferredToItsSuccessor(t *testing.T) {
	s := newScript(t, 2)
	s.befriend(contacts("n", 2)...)
	s.requestFrom("a", wire.Spare)
	s.expect("disconnect a refused", "release a")
	s.requestFrom("b", wire.Urgent)
	victim := "n0"
	if s.IsNeighbor("n0") {
		victim = "n1"
	}
	s.expect("down "+victim+" evicted", "disconnect "+victim+" evicted", "release "+victim, "accept b", "up b")
	if s.handed[0].ID != "b" {
		t.Fatalf("handed over %v, want b first", s.handed)
	}
}

func TestEvictedNodeFollowsTheReferral(t *testing.T) {
	s := newScript(t, 2)
	s.befriend(contacts("n", 2)...)
	s.disconnectFrom("n0", wire.Evicted, contact("b"), contact("c"))
	s.expect("down n0 evicted", "release n0", "request b spare")
}

func TestRefusedJoinMovesOnToNeighborOfRefuser(t *testing.T) {
	s := newScript(t, 2)
	s.Bootstrap(s.now, contact("a"))
	s.disconnectFrom("a", wire.Refused, contact("b"))
	s.expect("request a join", "release a", "request b join")
}

func TestJoinFloodIsRateLimitedAndSparesOurChoices(t *testing.T) {
	s := newScript(t, 8)
	s.Bootstrap(s.now, contact("a"), contact("b"))
	s.pass(0, s.acceptFrom)
	s.befriend(contacts("n", 6)...)
	for _, c := range contacts("j", 1000) {
		s.requestFrom(c.ID, wire.Join)
		if len(s.handed) == 0 {
			t.Fatal("a peer was turned away with no contacts")
		}
		s.pass(10*time.Millisecond, nil)
	}
	if n := s.tally("down"); n < 40 || n > 44 {
		t.Errorf("%d evictions in 10 s, want 4 a second after a burst of 4", n)
	}
	if !s.IsNeighbor("a") || !s.IsNeighbor("b") {
		t.Errorf("our own choices were evicted: %q", s.Neighbors())
	}
}

func TestPeerThatJoinsInALoopCostsBoundedWork(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contact("n"))
	for range 1000 {
		s.requestFrom("j", wire.Join)
		s.disconnectFrom("j", wire.Left)
	}
	walks := count(s.lines, func(line string) bool { return line == "forward j ttl 3" })
	if ups := s.tally("up"); ups != 64 || walks != 16 {
		t.Errorf("%d links and %d walks", ups, walks)
	}
	s.requestFrom("k", wire.Spare)
	s.expect("accept k", "up k")
}

func TestDepartureVoidsLinkButNotRequest(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contact("a"))
	s.Suggest(s.now, contact("b"))
	s.Departed(s.now, "a")
	s.Departed(s.now, "b")
	s.acceptFrom("b")
	s.expect("request b urgent", "down a left", "release a", "up b")
}

func TestDroppedPeerLearnsNothingAndIsForgotten(t *testing.T) {
	s := newScript(t, 2)
	s.befriend(contacts("n", 2)...)
	s.Drop(s.now, "n0")
	s.hear("n1", wire.Shuffle{Contacts: contacts("n", 1)})
	s.pass(time.Minute, nil)
	s.expect("down n0 evicted", "disconnect n0 barred", "release n0")
	if len(s.handed) > 0 || len(s.Passive()) > 0 {
		t.Fatalf("handed over %v, and kept %q", s.handed, s.Passive())
	}
}

func TestLeavingNodeTakesNeighborOnlyWhileItNeedsOne(t *testing.T) {
	s := newScript(t, 8)
	s.Retire(s.now, false)
	s.Bootstrap(s.now, contact("a"))
	s.requestFrom("b", wire.Join)
	s.expect("disconnect b left", "release b")

	s.Retire(s.now, true)
	s.acceptFrom("a")
	s.requestFrom("b", wire.Join)
	s.Suggest(s.now, contact("c"))
	s.expect("request a join", "up a", "disconnect b left", "release b")
}

func TestLeaveEndsEverythingForGood(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contacts("n", 2)...)
	s.Bootstrap(s.now, contact("a"))
	s.taken()
	s.Leave(s.now)
	s.expect(
		"down n0 left", "disconnect n0 left", "release n0",
		"down n1 left", "disconnect n1 left", "release n1",
		"disconnect a left", "release a")
	s.Retire(s.now, true)
	s.Bootstrap(s.now, contact("b"))
	s.Suggest(s.now, contact("c"))
	s.acceptFrom("a")
	s.expect("disconnect a left", "release a")
	if s.Seeking() || !s.Deadline().IsZero() {
		t.Fatal("work is scheduled after Leave")
	}
}

func TestWalkEndsAtFreeSlotOrMakesRoomAtItsLastHop(t *testing.T) {
	s := newScript(t, 2)
	s.befriend(contact("n0"))
	s.hear("n0", wire.ForwardJoin{Joiner: contact("j"), TTL: 3})
	s.acceptFrom("j")
	s.expect("request j spare", "up j")

	s.hear("n0", wire.ForwardJoin{Joiner: contact("k"), TTL: 255})
	s.hear("stranger", wire.ForwardJoin{Joiner: contact("k")})
	s.expect("forward k ttl 2")

	s.hear("n0", wire.ForwardJoin{Joiner: contact("k")})
	s.expect("request k spare")
	s.acceptFrom("k")
	if got := s.Neighbors(); len(got) != 2 || !slices.Contains(got, peer.ID("k")) {
		t.Fatalf("neighbours are %q, want k and one more", got)
	}
}
