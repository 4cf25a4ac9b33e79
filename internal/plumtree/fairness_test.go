package plumtree

import (
	"fmt"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func freshKey(i int) batch.Source {
	return batch.Source{Publisher: peer.ID(fmt.Sprint("key", i)), Epoch: 1}
}

// crowd has p bring the first messages of many new keys.
func (s *script) crowd(p peer.ID, from, to, size int) {
	for i := from; i < to; i++ {
		s.hear(p, wire.Data{Batch: s.message(freshKey(i), 1, size)})
	}
}

func (s *script) holds(id batch.Source, batches int) {
	s.t.Helper()
	if source := s.sources.byID[id]; source == nil || len(source.log.Since(0)) != batches {
		s.t.Fatalf("the history does not have the %d batches of %s", batches, string(id.Publisher))
	}
}

func smallHistory(c *Config) { c.HistoryBytes = 1 << 20 }

func TestFloodsOfEveryShapeLeaveAQuietPublisherItsHistory(t *testing.T) {
	for name, source := range map[string]func(i int) (batch.Source, uint64){
		"one source": func(i int) (batch.Source, uint64) { return invented(1), uint64(i + 1) },
		"epochs":     func(i int) (batch.Source, uint64) { return invented(i), 1 },
		"keys":       func(i int) (batch.Source, uint64) { return freshKey(i), 1 },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, smallHistory, "a")
			s.dataFrom("a", 1, 2, 3, 4, 5)
			for i := range MaxSources + 100 { // Each is smaller than the quiet one, and they overflow the table too.
				id, seq := source(i)
				s.hear("a", wire.Data{Batch: s.message(id, seq, 1)})
			}
			s.holds(pub, 5)
		})
	}
}

func TestNewcomerInAFloodOfKeysLosesOnlyToSmallerOnes(t *testing.T) {
	s := newScript(t, smallHistory, "a", "b")
	s.crowd("a", 0, 100, 4*plain)
	s.dataFrom("a", 1, 2)
	s.crowd("a", 100, 1000, 4*plain)
	s.holds(pub, 2)

	// Smaller ones cost nothing to the newcomers of another neighbour.
	s.crowd("b", 1000, 1020, 4*plain)
	s.crowd("a", 2000, 7000, 1)
	s.holds(freshKey(1019), 1)
	s.holds(pub, 0)
}

func TestComingBackGainsANeighborNoSeats(t *testing.T) {
	s := newScript(t, smallHistory, "a")
	s.dataFrom("a", 1, 2, 3, 4, 5)
	for i := range 600 {
		p := freshKey(i).Publisher
		s.meet(p, 0)
		s.crowd(p, i, i+1, 3*plain)
		s.LinkDown(s.clock, p, false)
	}
	s.holds(pub, 5)
}

func TestOurUnconfirmedMessagesCountAgainstUs(t *testing.T) {
	s := newScript(t, smallHistory, "a")
	s.hear("a", wire.Data{Batch: s.message(pub, 1, 50*plain)})
	for seq := range uint64(2000) {
		s.publish(plain)
		s.Settle(s.clock, max(seq, 710)-710) // Nearly all that we hold is pinned.
	}
	s.holds(pub, 1)
}

func TestBufferThatAFloodFillsHasRoomForAQuietPublisher(t *testing.T) {
	for name, fill := range map[string]func(*script){
		"one source": func(s *script) {
			for seq := range uint64(400) {
				s.hear("a", wire.Data{Batch: s.message(invented(1), seq+1, 60<<10)})
			}
		},
		"keys": func(s *script) { s.crowd("a", 0, 400, 60<<10) },
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, validating, "a")
			s.follow("a")
			if fill(s); s.Buffered() >= 400*60<<10 {
				t.Fatal("the buffer is not full")
			}
			if s.dataFrom("a", 2, 3, 4); s.sources.byID[pub].received != 4 {
				t.Fatalf("the quiet publisher was turned away: %q", s.taken())
			}
		})
	}
}

// outlet is an Env that takes so many offers, and notes whose they were.
type outlet struct {
	*script
	room int
	sent []wire.Data
}

func (o *outlet) Offer(_ peer.ID, d wire.Data) bool {
	if len(o.sent) == o.room {
		return false
	}
	o.sent = append(o.sent, d)
	return true
}

func (o *outlet) count(id batch.Source) int {
	return len(slices.DeleteFunc(slices.Clone(o.sent), func(d wire.Data) bool { return d.Batch.Source != id }))
}

func TestBacklogIsSharedByBytesAmongHoldersAndAQuietOnePassesIt(t *testing.T) {
	s := newScript(t, nil, "a", "child")
	o := &outlet{script: s}
	s.env = o
	bring := func(id batch.Source, count, size int) {
		for seq := range uint64(count) {
			s.hear("a", wire.Data{Batch: s.message(id, seq+1, size)})
		}
		s.hear("child", wire.Graft{Source: id})
	}
	quiet := batch.Source{Publisher: "quiet", Epoch: 1}
	s.hear("a", wire.Data{Batch: s.message(quiet, 1, plain)})
	s.hear("child", wire.Graft{Source: quiet, Watermark: 1})
	bring(invented(1), 50, 60<<10)
	bring(pub, 200, plain)
	for i := range 1000 {
		bring(freshKey(i), 1, 10*plain)
	}

	o.room = 1
	if s.hear("a", wire.Data{Batch: s.message(quiet, 2, plain)}); o.count(quiet) != 1 || !o.sent[0].Quiet {
		t.Fatal("the quiet message waits")
	}
	o.room = 250
	if s.Resume(s.clock, "child"); o.count(pub) != 200 || o.count(invented(1)) < 4 {
		t.Errorf("of 250 batches, %d are small and %d large", o.count(pub), o.count(invented(1)))
	}
}

func TestNoHeaderOrBatchIsNewsTwice(t *testing.T) {
	s := newScript(t, nil, "a")
	s.follow("a")
	early, large := wire.Data{Batch: s.message(pub, 5, plain)}, s.build(pub, 7, make([]byte, 1<<20)).Outline()
	for name, again := range map[string]func(){
		"after its link has gone": func() {
			s.SetCapacity(1)
			s.LinkDown(s.clock, "a", false)
			s.SetCapacity(64 << 20)
			s.meet("a", historyAge)
		},
		"while the buffer is full": func() { s.SetBuffersFull(true) },
		"once it is forgotten":     func() { s.pass(2 * (historyAge + watermarkLife)) },
	} {
		hearAll := func() uint64 {
			for _, m := range []wire.Broadcast{early, wire.Outline{Batch: large}, wire.Scout{Header: &large.Header}, wire.Lack{Header: &large.Header}} {
				s.hear("a", m)
			}
			return s.News()
		}
		s.SetBuffersFull(false)
		before := hearAll()
		if again(); hearAll() != before {
			t.Errorf("something is news again %s", name)
		}
	}
}
