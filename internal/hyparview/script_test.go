package hyparview

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const timeout = 10 * time.Second

var (
	epoch   = time.Unix(1e9, 0)
	kinds   = []string{"spare", "join", "urgent", "merge", "near", "visit"}
	reasons = []string{"left", "evicted", "refused", "full", "barred"}
	causes  = []string{"", "left", "evicted", "failed"}
)

func contact(p peer.ID) wire.Contact { return wire.Contact{ID: p, Record: &wire.Record{Seq: 1}} }

func contacts(prefix string, n int) []wire.Contact {
	out := make([]wire.Contact, n)
	for i := range out {
		out[i] = contact(peer.ID(fmt.Sprint(prefix, i)))
	}
	return out
}

// A script plays the peers of one View, named "m", and keeps a transcript of
// its effects. Shuffles and WantPeers are only counted.
type script struct {
	*View
	t        *testing.T
	now      time.Time
	lines    []string
	link     map[peer.ID]wire.LinkID // the latest, asked for by either side
	handed   []wire.Contact          // in the latest Disconnect
	shuffles int
	wants    int
	probes   []letter
	asked    wire.Request // the latest
	scores   map[peer.ID]float64
}

func newScript(t *testing.T, active int) *script {
	s := &script{t: t, now: epoch, link: map[peer.ID]wire.LinkID{}}
	s.View = New(Config{Self: "m", Active: active, Passive: 48, Timeout: timeout, Rand: rand.New(rand.NewPCG(1, 2))}, s)
	return s
}

func (s *script) log(words ...string) { s.lines = append(s.lines, strings.Join(words, " ")) }

func (s *script) Release(p peer.ID)         { s.log("release", string(p)) }
func (s *script) Dialable() Dialable        { return Yes }
func (s *script) Up(p peer.ID, _ wire.Role) { s.log("up", string(p)) }
func (s *script) Down(p peer.ID, why Cause) { s.log("down", string(p), causes[why]) }
func (s *script) Self() wire.Contact        { return contact("m") }
func (s *script) WantPeers()                { s.wants++ }

func (s *script) Send(to wire.Contact, m wire.Membership) {
	switch m := m.(type) {
	case wire.Request:
		s.link[to.ID], s.asked = m.Link, m
		s.log("request", string(to.ID), kinds[m.Kind])
	case wire.Accept:
		s.log("accept", string(to.ID))
	case wire.Disconnect:
		s.handed = m.Contacts
		s.log("disconnect", string(to.ID), reasons[m.Reason])
	case wire.ForwardJoin:
		s.log("forward", string(m.Joiner.ID), "ttl", fmt.Sprint(m.TTL))
	case wire.Probe:
		s.probes = append(s.probes, letter{to: to.ID, m: m})
	case wire.Shuffle:
		s.shuffles++
	}
}

// taken returns the transcript since it was last taken.
func (s *script) taken() []string {
	lines := s.lines
	s.lines = nil
	return lines
}

func (s *script) expect(want ...string) {
	s.t.Helper()
	if got := s.taken(); !slices.Equal(got, want) {
		s.t.Fatalf("at %v:\n got %q\nwant %q", s.now.Sub(epoch), got, want)
	}
}

// tally takes the transcript, and counts the lines that start with prefix.
func (s *script) tally(prefix string) int {
	return count(s.taken(), func(line string) bool { return strings.HasPrefix(line, prefix) })
}

func (s *script) hear(p peer.ID, m wire.Membership) { s.Receive(s.now, contact(p), m) }

func (s *script) requestFrom(p peer.ID, kind wire.RequestKind) {
	s.link[p]++
	s.hear(p, wire.Request{Link: s.link[p], Kind: kind})
}

func (s *script) acceptFrom(p peer.ID) { s.hear(p, wire.Accept{Link: s.link[p]}) }

func (s *script) disconnectFrom(p peer.ID, reason wire.Reason, handed ...wire.Contact) {
	s.hear(p, wire.Disconnect{Link: s.link[p], Reason: reason, Contacts: handed})
}

// befriend lets peers take free slots, off the record.
func (s *script) befriend(peers ...wire.Contact) {
	for _, c := range peers {
		s.requestFrom(c.ID, wire.Spare)
	}
	s.taken()
}

// pass lets d go by. Each Request is given to answer, unless that is nil.
func (s *script) pass(d time.Duration, answer func(peer.ID)) {
	for end := s.now.Add(d); ; s.Tick(s.now) {
		for answer != nil && len(s.requests) > 0 {
			answer(s.requests[0].ID)
		}
		if s.now = s.Deadline(); s.now.IsZero() || s.now.After(end) {
			s.now = end
			return
		}
	}
}

func (s *script) fail(p peer.ID)   { s.Failed(s.now, p) }
func (s *script) refuse(p peer.ID) { s.disconnectFrom(p, wire.Refused) }

// waits returns the time before each Request that is made within d.
func (s *script) waits(d time.Duration, answer func(peer.ID)) (waits []time.Duration) {
	last := s.now
	s.pass(d, func(p peer.ID) {
		waits, last = append(waits, s.now.Sub(last)), s.now
		answer(p)
	})
	s.taken()
	return waits
}

// expectDoubling checks that waits start with none, then double from first to limit.
func (s *script) expectDoubling(waits []time.Duration, first, limit time.Duration) {
	s.t.Helper()
	want := time.Duration(0)
	for i, got := range waits {
		if got < want*8/10 || got > want*12/10 {
			s.t.Fatalf("wait %d is %v, want about %v: %v", i, got, want, waits)
		}
		want = min(max(2*want, first), limit)
	}
	if want != limit {
		s.t.Fatalf("the waits stopped before they reached %v: %v", limit, waits)
	}
}

func (*script) RoleChanged(peer.ID, wire.Role) {}

func (s *script) Standing(p peer.ID) float64 { return s.scores[p] }
func (*script) Traffic() (time.Time, uint64) { return time.Time{}, 0 }
func (*script) Expired(peer.ID)              {}

func (*script) Testifies(peer.ID, time.Time) bool { return false }
