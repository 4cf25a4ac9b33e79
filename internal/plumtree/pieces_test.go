package plumtree

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// large returns a message of so many pieces, all different.
func (s *script) large(from batch.Source, seq uint64, pieces int) *batch.Batch {
	payload := make([]byte, pieces*batch.PieceSize-1)
	_, _ = rand.NewChaCha8([32]byte{byte(seq)}).Read(payload)
	return s.build(from, seq, payload)
}

// announce has p say that it holds all of b, from a piece on.
func (s *script) announce(p peer.ID, b *batch.Batch, first int) {
	s.hear(p, wire.Outline{Batch: b.Outline()})
	s.hear(p, wire.Holding{Source: b.Source, Seq: b.First, First: first, Count: b.Manifest.Pieces()})
}

func (s *script) supply(p peer.ID, b *batch.Batch, indexes ...int) {
	for _, i := range indexes {
		s.hear(p, wire.Piece{Pull: wire.Pull{Source: b.Source, Seq: b.First, Index: i}, Bytes: b.Piece(i), Digest: sha256.Sum256(b.Piece(i))})
	}
}

func (s *script) joinAll() {
	for _, a := range s.joining {
		s.Joined(s.clock, a, a.Join())
	}
	s.joining = nil
}

func piecesScript(t *testing.T, edit func(*Config), neighbors ...peer.ID) *script {
	s := newScript(t, edit, neighbors...)
	s.quiet = append(s.quiet, "graft", "prune", "scout", "stuck")
	return s
}

func TestPiecesArePulledOnceFromSeveralAndPassedOnAsTheyCome(t *testing.T) {
	s := piecesScript(t, nil, "a", "b", "c")
	b := s.large(pub, 1, 4)
	s.announce("a", b, 0)
	s.announce("b", b, 1)
	s.expect("a: pull 0", "a: pull 1", "b: pull 2", "b: pull 3")
	s.supply("b", b, 3)
	s.expect("c: outline 1", "c: holding 1 from 3")
	s.hear("c", wire.Pull{Source: pub, Seq: 1, Index: 3})
	s.hear("c", wire.Pull{Source: pub, Seq: 1, Index: 0})
	s.expect("c: piece 3", "c: piece 0 none")
	if s.Buffered() < b.Manifest.Size {
		t.Fatalf("only %d bytes are counted", s.Buffered())
	}
	s.supply("a", b, 0, 1)
	s.supply("b", b, 2)
	s.taken()
	s.joinAll()
	if s.expect("deliver 1"); !bytes.Equal(s.entries[0].Batch.Body, b.Body) || s.Buffered() != 0 {
		t.Fatalf("the payload differs, or %d bytes are still buffered", s.Buffered())
	}
}

func TestPublisherHasEachNeighborBeginElsewhere(t *testing.T) {
	s := piecesScript(t, nil, "a", "b")
	s.Publish(s.clock, s.large(me, 1, 6))
	if got := strings.Join(s.taken(), "; "); !strings.Contains(got, "a: holding 6 from 0") || !strings.Contains(got, "b: holding 6 from 3") {
		t.Fatal(got)
	}
}

func TestValidatorJudgesTheWholeBeforeAnyPieceGoesOnUnlessAllowed(t *testing.T) {
	for early, want := range map[bool]int{false: 0, true: 1} {
		s := piecesScript(t, func(c *Config) { c.Validate, c.EarlyRelay = true, early }, "a", "c")
		b := s.large(pub, 1, 3)
		s.announce("a", b, 0)
		s.supply("a", b, 0, 1, 2)
		s.joinAll()
		s.links.find("c").pullCredit = 1
		s.hear("c", wire.Pull{Source: pub, Seq: 1})
		if got := s.taken(); slices.Contains(got, "c: outline 1") != early || slices.Contains(got, "c: piece 0") != early {
			t.Fatalf("early relay %v: %q", early, got)
		}
		if s.validateAll(); s.tally("c: holding 3") != 1-want {
			t.Fatalf("early relay %v: the whole is announced wrongly", early)
		}
	}
}

func TestBadSupplierCostsOnlyThePiecesThatItWasAskedFor(t *testing.T) {
	for name, fail := range map[string]func(*script, *batch.Batch){
		"silent": func(s *script, _ *batch.Batch) { s.pass(10 * rtt) },
		"slow":   func(s *script, _ *batch.Batch) { s.receiving = "bad"; s.pass(10 * rtt) },
		"gone":   func(s *script, _ *batch.Batch) { s.LinkDown(s.clock, "bad", false) },
		"forges": func(s *script, b *batch.Batch) {
			s.hear("bad", wire.Piece{Pull: wire.Pull{Source: pub, Seq: 1, Index: 1}, Bytes: b.Piece(0), Digest: sha256.Sum256(b.Piece(0))})
		},
		"refuses": func(s *script, _ *batch.Batch) {
			s.hear("bad", wire.Piece{Pull: wire.Pull{Source: pub, Seq: 1, Index: 1}})
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := piecesScript(t, nil, "bad", "good")
			b := s.large(pub, 1, 4)
			s.announce("bad", b, 0)
			s.announce("good", b, 0)
			s.pass(rtt)
			s.supply("bad", b, 0)
			s.supply("good", b, 2, 3)
			s.taken()
			fail(s, b)
			s.expect("good: pull 1")
			s.supply("good", b, 1)
			s.taken()
			s.joinAll()
			s.expect("deliver 1")
		})
	}
}

func TestNothingIsAskedTwiceWhileOurOwnLinkIsSlow(t *testing.T) {
	s := piecesScript(t, nil, "a", "b")
	b := s.large(pub, 1, 4)
	s.announce("a", b, 0)
	s.announce("b", b, 0)
	s.taken()
	s.receiving = "a"
	for i, p := range []peer.ID{"a", "a", "b", "b"} {
		s.pass(3 * time.Second)
		s.supply(p, b, i)
	}
	s.joinAll()
	s.expect("deliver 1")
}

func TestPiecesThatNobodySuppliesBecomeAGapAndFreeTheirMemory(t *testing.T) {
	s := piecesScript(t, nil, "a")
	b := s.large(pub, 1, 3)
	s.hear("a", wire.Data{Batch: b.Outline(), Scouted: true})
	s.supply("a", b, 0)
	s.dataFrom("a", 2)
	s.taken()
	s.pass(historyAge - timeout)
	s.expect() // We may be cut off, and its holder has not refused.
	s.pass(2 * timeout)
	if s.expect("lost 1", "deliver 2"); s.Buffered() != 0 {
		t.Fatalf("%d bytes are still buffered", s.Buffered())
	}
}

func TestWholeCopyEndsAnAssembly(t *testing.T) {
	s := piecesScript(t, nil, "a", "released")
	b := s.large(pub, 1, 3)
	s.announce("a", b, 0)
	s.taken()
	s.hear("released", wire.Data{Batch: b.Plain()})
	s.supply("a", b, 0, 1)
	s.expect("deliver 1")
}

func TestPiecesOfAnotherPayloadAreRejected(t *testing.T) {
	s := piecesScript(t, nil, "a")
	b := s.large(pub, 1, 3)
	b.Root[0]++
	s.announce("a", b, 0)
	s.supply("a", b, 0, 1, 2)
	s.taken()
	s.joinAll()
	s.expect("deliver 1 rejected")
}

func TestAnnouncementsOfOneNeighborTakeBoundedMemory(t *testing.T) {
	s := piecesScript(t, nil, "a")
	b := s.large(pub, 1, 32)
	for i := range 500 {
		other := *b
		other.Publisher = peer.ID(fmt.Sprint("key", i))
		s.announce("a", &other, 0)
		s.supply("a", &other, 0)
		s.hear("a", wire.Piece{Pull: wire.Pull{Source: other.Source, Seq: 1, Index: 1}})
		s.hear("a", wire.Piece{Pull: wire.Pull{Source: other.Source, Seq: 1, Index: 2}})
		s.hear("a", wire.Piece{Pull: wire.Pull{Source: other.Source, Seq: 1, Index: 3}})
	}
	if got := s.Buffered(); got < 1<<20 || got > MaxAllowance+2<<20 {
		t.Fatalf("%d bytes are buffered", got)
	}
}

func TestNeighborCannotPullOneMessageForEver(t *testing.T) {
	s := piecesScript(t, nil, "a")
	s.Publish(s.clock, s.large(me, 1, 3))
	s.taken()
	for range 100 {
		s.hear("a", wire.Pull{Source: me, Seq: 1})
		s.hear("a", wire.Pull{Source: me, Seq: 1, Index: 1 << 30})
	}
	if served := len(slices.DeleteFunc(s.taken(), func(line string) bool { return line != "a: piece 0" })); served < 3 || served > 6 {
		t.Fatalf("%d pieces are served", served)
	}
}

func TestUnfinishedMessagesDoNotShutOutOthers(t *testing.T) {
	s := piecesScript(t, nil, "a")
	unfinished := s.large(pub, 1, 32)
	for i := range 7 { // An honest relay passes on the one piece that their publishers have sent.
		b := *unfinished
		b.Publisher = peer.ID(fmt.Sprint("key", i))
		s.hear("a", wire.Outline{Batch: b.Outline()})
		s.hear("a", wire.Holding{Source: b.Source, Seq: 1, Count: 1})
		s.supply("a", &b, 0)
	}
	s.taken()
	b := s.large(pub, 1, 32)
	s.hear("a", wire.Data{Batch: b.Outline(), Scouted: true})
	if s.pass(timeout); s.tally("a: pull") == 0 {
		t.Fatal("nothing is pulled")
	}
	for i := range 32 {
		s.supply("a", b, i)
	}
	s.taken()
	s.joinAll()
	s.expect("deliver 1")
}

func TestVeryLateAnswerBuysNoPatience(t *testing.T) {
	s := piecesScript(t, nil, "bad", "good")
	fetch := func(b *batch.Batch) {
		s.announce("bad", b, 0)
		s.announce("good", b, 0)
		s.pass(rtt)
		s.supply("good", b, 2, 3)
		s.taken()
		s.pass(time.Second)
		s.expect("good: pull 0", "good: pull 1")
		s.supply("good", b, 0, 1)
		s.joinAll()
	}
	first := s.large(pub, 1, 4)
	fetch(first)
	s.pass(10 * time.Minute)
	s.supply("bad", first, 0, 1)
	s.links.find("bad").extra = 0
	fetch(s.large(pub, 2, 4))
}

func TestVeryLargeMessageKeepsItsPiecesWhenItsFirstSupplierGoes(t *testing.T) {
	s := piecesScript(t, func(c *Config) { c.HistoryBytes = 4 << 20 }, "a", "b")
	b := s.large(pub, 1, 32) // twice the allowance
	s.announce("a", b, 0)
	for i := range 31 {
		s.supply("a", b, i)
	}
	s.announce("b", b, 0)
	s.taken()
	s.LinkDown(s.clock, "a", false)
	s.expect("b: pull 31")
	s.supply("b", b, 31)
	s.joinAll()
	if s.expect("deliver 1"); s.Buffered() != 0 {
		t.Fatalf("%d bytes are still buffered", s.Buffered())
	}
}

func TestMessageOutlastsItsEvictionWhileAChildPullsIt(t *testing.T) {
	s := piecesScript(t, func(c *Config) { c.HistoryBytes = c.MaxMessageSize }, "a", "c")
	s.follow("a")
	s.hear("c", wire.Graft{Source: pub, Watermark: 1})
	b := s.large(pub, 2, 32)
	s.hear("a", wire.Data{Batch: b.Outline()})
	for i := range 32 {
		s.supply("a", b, i)
	}
	s.joinAll()
	s.dataFrom("a", 3)
	s.taken()
	s.hear("c", wire.Pull{Source: pub, Seq: 2, Index: 31})
	s.expect("c: piece 31")
	if s.pass(timeout); s.bytes() >= b.Manifest.Size {
		t.Fatalf("%d bytes are still held", s.bytes())
	}
}

func TestFullBufferLosesTheHoleAndNotTheLargeMessageAfterIt(t *testing.T) {
	s := piecesScript(t, nil, "a")
	s.follow("a")
	s.SetBuffersFull(true)
	b := s.large(pub, 3, 3)
	s.hear("a", wire.Data{Batch: b.Outline(), Skipped: true})
	s.pass(time.Second)
	s.hear("a", wire.Data{Batch: b.Outline(), Skipped: true})
	s.expect("a: pull 0", "a: pull 1")
	s.supply("a", b, 0, 1, 2)
	s.taken()
	s.joinAll()
	s.pass(time.Second)
	s.expect("lost 1", "deliver 3")
}

func TestForgerIsAskedForNoMoreOfThatMessage(t *testing.T) {
	s := piecesScript(t, nil, "bad")
	b := s.large(pub, 1, 4)
	s.announce("bad", b, 0)
	s.taken()
	s.hear("bad", wire.Piece{Pull: wire.Pull{Source: pub, Seq: 1, Index: 1}, Bytes: b.Piece(0), Digest: sha256.Sum256(b.Piece(0))})
	s.announce("bad", b, 0)
	s.expect()
}
