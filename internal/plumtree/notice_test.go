package plumtree

import (
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestNoticeIsGapOnlyIfItMayBeOursAndNobodyExplainsIt(t *testing.T) {
	owed := wire.Notice{Source: pub, Seq: 1, Age: time.Second}
	for name, c := range map[string]struct {
		first wire.Notice
		then  func(*script)
		gaps  int
	}{
		"nobody has it":        {owed, func(*script) {}, 1},
		"it is before we came": {wire.Notice{Source: pub, Seq: 1, Age: time.Hour}, func(*script) {}, 0},
		"another clears it":    {owed, func(s *script) { s.hear("b", wire.Notice{Source: pub, Seq: 1, Early: true}) }, 0},
		"it arrives":           {owed, func(s *script) { s.dataFrom("b", 1) }, 0},
	} {
		s := newScript(t, nil, "a", "b")
		s.hear("a", c.first)
		c.then(s)
		if s.pass(2 * time.Minute); s.tally("uncertain 0") != c.gaps {
			t.Errorf("%s: want %d gaps", name, c.gaps)
		}
	}
}

func TestSearchForNoticedMessageEndsWithTheTimeout(t *testing.T) {
	s := newScript(t, nil, "a")
	s.further = true
	s.hear("a", wire.Notice{Source: pub, Seq: 1, Age: 5 * timeout})
	s.pass(timeout - 1)
	s.expect()
	s.pass(holeGrace + 1)
	s.expect("uncertain 0")
}

func TestNoticedMessageThatIsYoungMayStillBeOnItsWay(t *testing.T) {
	s := newScript(t, nil, "a")
	s.hear("a", wire.Notice{Source: pub, Seq: 1})
	s.pass(5 * timeout)
	s.dataFrom("a", 1)
	if s.pass(time.Hour); s.tally("uncertain 0") > 0 {
		t.Error("a slow message was taken for a lost one")
	}
}

func TestNoticeIsPassedOnOnce(t *testing.T) {
	s := newScript(t, nil, "a", "b")
	s.quiet = nil
	for range 2 {
		s.hear("a", wire.Notice{Source: pub, Seq: 1, Age: time.Hour})
		s.hear("b", wire.Notice{Source: pub, Seq: 1, Age: time.Hour})
		s.pass(time.Minute)
	}
	s.expect("b: notice 1")
}

func TestFloodOfNoticesIsCappedAndCostsReadersOneGap(t *testing.T) {
	s := newScript(t, nil, "a", "liar")
	s.quiet = nil
	for i := range 10 * maxNotices {
		s.hear("liar", wire.Notice{Source: invented(i), Seq: 1})
	}
	all := &s.up.notices
	if n := s.tally("a: notice"); n != maxNotices || len(all.recent) != maxNotices || len(all.newest) > maxNewest {
		t.Fatalf("%d were passed on, %d are kept, and %d would open a link", n, len(all.recent), len(all.newest))
	}
	s.hear("a", wire.Notice{Source: pub, Seq: 1})
	s.pass(6*timeout + holeGrace)
	s.expect("liar: notice 1", "uncertain 0")
	if len(all.recent)+len(all.suspects) != 0 || !s.Deadline().IsZero() {
		t.Fatalf("%d are left, and a Tick is due at %v", len(all.recent), s.Deadline())
	}
}

func TestRelinkingKeepsNoMoreNotices(t *testing.T) {
	s := newScript(t, nil, "a")
	for round := range 100 {
		s.meet("liar", time.Minute)
		for i := range maxNotices {
			s.hear("liar", wire.Notice{Source: invented(round*maxNotices + i), Seq: 1})
		}
		s.LinkDown(s.clock, "liar", false)
	}
	if n := len(s.up.notices.recent); n > 16*maxNotices {
		t.Fatalf("one neighbour makes us keep %d", n)
	}
}
