package hyparview

import (
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// newFullScript returns a View with no free slot, and contacts in reserve.
func newFullScript(t *testing.T) *script {
	s := newScript(t, 2)
	s.befriend(contacts("n", 2)...)
	s.hear("n0", wire.Shuffle{Contacts: contacts("p", wire.MaxContacts), Reply: true})
	s.taken()
	return s
}

func TestMemberCanvassesEachContactOnce(t *testing.T) {
	s := newFullScript(t)
	asked, known := map[peer.ID]int{}, s.Contacts()
	s.Canvass(s.now, Everyone)
	s.pass(10*time.Minute, func(p peer.ID) {
		asked[p]++
		s.refuse(p)
	})
	if n := s.tally("request"); known == 0 || n != known || len(asked) != known || s.Canvassing(Everyone) {
		t.Fatalf("%d requests for %d contacts: %v", n, known, asked)
	}
}

func TestRenewedDoubtsCannotMakeMemberCanvassFaster(t *testing.T) {
	s := newFullScript(t)
	for range 600 {
		s.Canvass(s.now, Everyone)
		s.pass(100*time.Millisecond, s.refuse)
		s.Canvass(s.now, Nobody)
	}
	most := memberPollRate.burst + int(time.Minute/memberPollRate.interval)
	if n := s.tally("request"); n < memberPollRate.burst || n > most {
		t.Fatalf("%d requests in a minute, want at most %d", n, most)
	}
}

func TestLeaverBacksOffFromMemberThatRefusesIt(t *testing.T) {
	s := newScript(t, 2)
	s.befriend(contacts("n", 2)...)
	s.hear("n0", wire.Shuffle{Contacts: contacts("p", 1), Reply: true})
	s.Retire(s.now, true)
	s.Canvass(s.now, Everyone)
	if n := len(s.waits(10*time.Second, s.refuse)); n < 10 || n > 30 || !s.KnowsMember() {
		t.Fatalf("%d requests in 10 s; it knows of a member: %v", n, s.KnowsMember())
	}
	s.RuleOut("p0")
	if s.pass(time.Minute, s.refuse); s.tally("request") != 0 || s.KnowsMember() {
		t.Fatal("it still hopes for a member that is ruled out")
	}
}

func TestCanvassKeepsTrackOfBoundedlyManyPeers(t *testing.T) {
	s := newFullScript(t)
	s.Retire(s.now, true)
	for _, c := range contacts("x", 4*maxPolls) {
		s.RuleOut(c.ID)
	}
	if s.Canvass(s.now, Everyone); len(s.canvass.polls) > maxPolls {
		t.Fatalf("%d polls", len(s.canvass.polls))
	}
}
