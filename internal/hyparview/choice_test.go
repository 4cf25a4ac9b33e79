package hyparview

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/standing"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// ranged puts contacts in a range, by their connections and by their records.
func ranged(r wire.Range, all []wire.Contact) []wire.Contact {
	for i := range all {
		all[i].Range, all[i].Afar, all[i].Record.Ranges = r, true, []wire.Range{r}
	}
	return all
}

func (s *script) flood(kind wire.RequestKind, from []wire.Contact) {
	for _, c := range from {
		s.link[c.ID]++
		s.Receive(s.now, c, wire.Request{Link: s.link[c.ID], Kind: kind})
		s.pass(evictionRate.interval, nil)
	}
	s.taken()
}

func named(prefix string, peers []peer.ID) int {
	return count(peers, func(p peer.ID) bool { return strings.HasPrefix(string(p), prefix) })
}

func TestOneRangeCannotFillTheActiveView(t *testing.T) {
	for _, crowdFirst := range []bool{false, true} {
		s := newScript(t, 8)
		if crowdFirst {
			if s.flood(wire.Spare, ranged(1, contacts("x", 8))); len(s.links) != 8 {
				t.Fatalf("a swarm in one range has %d neighbours", len(s.links))
			}
		}
		s.flood(wire.Spare, ranged(2, contacts("h", 4)))
		if s.flood(wire.Join, ranged(1, contacts("y", 60))); named("h", s.Neighbors()) != 2 {
			t.Errorf("crowd first %v: the neighbours are %q", crowdFirst, s.Neighbors())
		}
	}
}

func TestViewThatOneRangeHasFilledAsksContactsElsewhere(t *testing.T) {
	s := newScript(t, 8)
	s.flood(wire.Spare, ranged(1, contacts("x", 8)))
	s.hear("x0", wire.Shuffle{Contacts: append(ranged(1, contacts("y", 13)), ranged(2, contacts("h", 3))...)})
	if s.pass(time.Hour, s.acceptFrom); named("h", s.Neighbors()) != 2 || len(s.links) != 8 {
		t.Errorf("the neighbours are %q", s.Neighbors())
	}
}

func TestOneRangeCannotFillThePassiveView(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contacts("n", 8)...)
	for _, c := range slices.Concat(contacts("h", 48), ranged(1, contacts("x", 500))) {
		s.hear("n0", wire.Shuffle{Contacts: []wire.Contact{c}})
		s.now = s.now.Add(time.Second)
	}
	if got := named("x", s.Passive()); got != 24 {
		t.Errorf("the range has %d of 48 contacts", got)
	}
}

func TestSurroundedNodeTradesForAQuarterOfItsOwnChoosing(t *testing.T) {
	s := newScript(t, 16)
	s.befriend(contacts("x", 16)...)
	s.hear("x0", wire.Shuffle{Contacts: contacts("p", 16)})
	// A referral is no choice of ours.
	for i, c := range contacts("r", 4) {
		s.disconnectFrom(s.links[i].ID, wire.Evicted, c)
		s.acceptFrom(c.ID)
	}
	s.pass(time.Hour, s.acceptFrom)
	if s.choices() != 4 || named("r", ids(slices.DeleteFunc(slices.Clone(s.links), func(l link) bool { return !l.chosen }))) > 0 || s.asked.Trade.ID == "" {
		t.Fatalf("%d choices among %q, last asked by %+v", s.choices(), s.Neighbors(), s.asked)
	}
	if s.flood(wire.Join, contacts("j", 70)); s.choices() != 4 {
		t.Errorf("a flood of joins has left %d choices", s.choices())
	}
}

func TestStandingDecidesWhoIsEvictedAndWhoIsAskedBack(t *testing.T) {
	s := newScript(t, 4)
	s.scores = map[peer.ID]float64{"n0": 0.1, "n1": -0.5, "n2": 0.9, "n3": 0.5, "good": 0.2, "bad": -0.9}
	s.befriend(contacts("n", 4)...)
	s.flood(wire.Join, contacts("j", 20))
	if got := s.Neighbors(); !slices.Equal(got, []peer.ID{"n0", "n2", "n3", "j19"}) {
		t.Fatalf("the neighbours are %q", got)
	}
	s.passive = nil
	s.hear("n0", wire.Shuffle{Contacts: []wire.Contact{contact("bad"), contact("stranger"), contact("good")}})
	s.disconnectFrom("j19", wire.Left)
	var asked []peer.ID
	for len(asked) < 2 {
		asked = append(asked, s.requests[0].ID)
		s.fail(s.requests[0].ID)
	}
	if s.acceptFrom("bad"); !slices.Equal(asked, []peer.ID{"good", "stranger"}) || !s.IsNeighbor("bad") {
		t.Errorf("asked %q, and has %q", asked, s.Neighbors())
	}
}

func TestShunnedPeerIsNeitherAskedNorKeptNorAccepted(t *testing.T) {
	s := newScript(t, 8)
	s.scores = map[peer.ID]float64{"x": standing.Shunned}
	x := contact("x")
	s.befriend(contacts("n", 2)...)
	s.requestFrom("x", wire.Join)
	if s.expect("disconnect x barred", "release x"); len(s.handed) > 0 {
		t.Errorf("it was told of %v", s.handed)
	}
	s.hear("n0", wire.Shuffle{Contacts: []wire.Contact{x}})
	s.hear("n0", wire.ForwardJoin{Joiner: x})
	s.hear("n0", wire.Trial{Client: x})
	s.disconnectFrom("n1", wire.Evicted, x)
	s.Suggest(s.now, x)
	s.Bootstrap(s.now, x)
	s.Canvass(s.now, Everyone)
	if s.pass(time.Hour, nil); s.tally("request x") > 0 || slices.Contains(s.Passive(), "x") {
		t.Errorf("it was asked, or is among %q", s.Passive())
	}
	s.scores = nil
	if s.pass(time.Minute, s.acceptFrom); !s.IsNeighbor("x") {
		t.Error("a bootstrap peer was not taken back once it had been forgiven")
	}
}

// measured has p open an exchange of Probes, and echo each nonce after rtt.
func (s *script) measured(p peer.ID, rtt time.Duration) {
	s.hear(p, wire.Probe{Nonce: 1})
	for range samples {
		s.now = s.now.Add(rtt)
		s.hear(p, wire.Probe{Nonce: 1, Echo: s.probes[len(s.probes)-1].m.(wire.Probe).Nonce})
	}
	s.now = s.now.Add(answerRate.interval)
}

func TestPeersNearbyGetHalfOfTheLinksAndOnlyByOurOwnMeasure(t *testing.T) {
	s := newScript(t, 8)
	s.befriend(contacts("n", 8)...)
	for _, c := range slices.Concat(contacts("n", 8), contacts("far", 4)) {
		s.measured(c.ID, 100*time.Millisecond)
	}
	s.hear("liar", wire.Probe{Nonce: 1})
	s.hear("liar", wire.Probe{Echo: 1})
	for _, c := range contacts("near", 7) {
		s.measured(c.ID, time.Millisecond)
	}
	s.flood(wire.Near, slices.Concat(contacts("far", 4), contacts("unmeasured", 2), []wire.Contact{contact("liar")}, contacts("near", 7)))
	if got := s.Neighbors(); named("near", got) != 4 || named("n", got) != 8 {
		t.Errorf("the neighbours are %q", got)
	}
}

func TestFloodOfProbesHoldsBoundedState(t *testing.T) {
	s := newScript(t, 8)
	for _, c := range contacts("x", 2000) {
		s.hear(c.ID, wire.Probe{Nonce: 1})
		if s.pass(20*time.Millisecond, nil); len(s.survey.soundings) > 24 || len(s.survey.gauges) > maxGauges {
			t.Fatalf("%d exchanges and %d gauges", len(s.survey.soundings), len(s.survey.gauges))
		}
	}
	if s.Leave(s.now); len(s.probes) > 100 || s.tally("release") != len(s.probes) {
		t.Errorf("%d answers in 40 s, and not each was released", len(s.probes))
	}
}

func TestInsistedMemberIsLinkedBesideAFullViewUntilWeLetGo(t *testing.T) {
	s := newScript(t, 4)
	s.befriend(contacts("n", 4)...)
	s.Insist(s.now, contact("a"))
	s.expectDoubling(s.waits(3*time.Minute, s.fail), retryBackoff.first, retryBackoff.limit)
	s.Retire(s.now, false)
	if s.pass(time.Minute, s.acceptFrom); !s.IsNeighbor("a") || len(s.links) != 4 || s.asked.Role != wire.Writer {
		t.Fatalf("asked with %+v, and has %q", s.asked, s.Neighbors())
	}
	s.taken()
	s.fail("a")
	s.expect("down a failed", "request a spare")
	s.Insist(s.now, contact("b"))
	s.acceptFrom("b")
	s.Insist(s.now, wire.Contact{})
	s.pass(time.Hour, nil)
	s.expect("disconnect a refused", "release a", "request b spare", "up b", "down b evicted", "disconnect b evicted", "release b")
}

func TestInsistedMemberIsNeverEvictedAndIsReadFromWhenNoOtherIsLeft(t *testing.T) {
	s := newScript(t, 2)
	s.befriend(contacts("n", 2)...)
	s.Insist(s.now, contact("n0"))
	if s.flood(wire.Join, contacts("j", 20)); !s.IsNeighbor("n0") {
		t.Fatal("it was evicted")
	}
	s.passive = nil
	s.Insist(s.now, contact("a"))
	s.acceptFrom("a")
	s.disconnectFrom("n0", wire.Left)
	s.disconnectFrom("j19", wire.Left)
	if s.pass(time.Second, s.acceptFrom); !slices.Equal(s.Neighbors(), []peer.ID{"a"}) || s.asked.Role != wire.Member {
		t.Errorf("asked with %+v, and has %q", s.asked, s.Neighbors())
	}
}

func TestKnownMembersAreNeighborsFirstAndHaveRecords(t *testing.T) {
	s := newScript(t, 3)
	s.cfg.Clients = 1
	s.befriend(contacts("n", 2)...)
	s.Receive(s.now, wire.Contact{ID: "bare"}, wire.Request{Link: 1})
	s.hear("client", wire.Request{Link: 1, Role: wire.Client})
	s.hear("n0", wire.Shuffle{Contacts: contacts("p", 16)})
	var got []peer.ID
	for _, c := range s.Known() {
		got = append(got, c.ID)
	}
	if len(got) != 16 || named("n", got[:2]) != 2 || named("p", got) != 14 {
		t.Errorf("knows %q", got)
	}
}
