package topic

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

var author = batch.Source{Publisher: "author", Epoch: 1}

// resumeBeside returns a script whose reader resumes from an hour ago, and whose neighbour k is a keeper.
func resumeBeside(t *testing.T) (*script, *Feed) {
	s := newScript(t, nil, "k")
	s.hear("k", wire.Keeper{})
	f := s.Open(Start{Position: new(cursor.Start(s.time().Add(-time.Hour)))}).Subscribe(s)
	s.Finish()
	s.pass(2 * time.Second)
	return s, f
}

// read takes all that is ready, but for news of neighbours.
func (s *script) read(f *Feed) (events []Event) {
	for s.Finish(); f.Ready(); s.Finish() {
		if e := f.Take(); e.Kind == Messages || e.Kind.IsGap() || e.Kind == CaughtUp {
			events = append(events, e)
		}
	}
	return events
}

func kindsOf(events []Event) (kinds []Kind) {
	for _, e := range events {
		kinds = append(kinds, e.Kind)
	}
	return kinds
}

func TestHostileKeeperDoesNotHoldAReaderForGood(t *testing.T) {
	for name, answer := range map[string]func(*script, wire.Fetch) []wire.Message{
		"silent": func(*script, wire.Fetch) []wire.Message { return nil },
		"busy":   func(_ *script, m wire.Fetch) []wire.Message { return []wire.Message{wire.Page{ID: m.ID, Busy: true}} },
		"empty pages": func(_ *script, m wire.Fetch) []wire.Message {
			return []wire.Message{wire.Page{ID: m.ID, Next: m.After + 1, Complete: wire.MaxAge}}
		},
		"announces and sends nothing": func(_ *script, m wire.Fetch) []wire.Message {
			return []wire.Message{wire.Page{ID: m.ID, Count: 1 << 30, Complete: wire.MaxAge}}
		},
		"repeats itself": func(s *script, m wire.Fetch) []wire.Message {
			return []wire.Message{wire.Page{ID: m.ID, Count: 1, Next: 1, Complete: wire.MaxAge}, wire.Stored{ID: m.ID, Batch: s.message(author, 1, plain)}}
		},
		"drips news of its own": func(s *script, m wire.Fetch) []wire.Message {
			return []wire.Message{wire.Page{ID: m.ID, Count: 1, Next: m.After + 1, Complete: wire.MaxAge}, wire.Stored{ID: m.ID, Batch: s.message(author, m.After+1, plain)}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, f := resumeBeside(t)
			var kinds []Kind
			for answered := 0; s.now < 5*time.Minute && !slices.Contains(kinds, CaughtUp); s.pass(time.Second) {
				if asks := sent[wire.Fetch](s, "k"); len(asks) > answered {
					answered = len(asks)
					s.hear("k", answer(s, asks[answered-1])...)
				}
				kinds = append(kinds, kindsOf(s.read(f))...)
				s.hear("k", wire.Keeper{})
			}
			if kinds = slices.DeleteFunc(kinds, func(k Kind) bool { return k == Messages }); !slices.Equal(kinds, []Kind{GapUncertain, CaughtUp}) {
				t.Errorf("by %v the reader is told %v", s.now, kinds)
			}
		})
	}
}

func TestKeepersWithoutEndDoNotHoldAReaderForGood(t *testing.T) {
	s, f := resumeBeside(t)
	for i := 0; !slices.Contains(kindsOf(s.read(f)), CaughtUp); i++ {
		if s.now > 10*time.Minute {
			t.Fatal("the reader is still waiting")
		}
		s.hear("k", wire.Keeper{Contact: contact(peer.ID(fmt.Sprint("k", i)))})
		s.pass(time.Second)
	}
	if len(s.keepers.known) > maxKeepers {
		t.Errorf("we know %d keepers", len(s.keepers.known))
	}
}

func TestKeeperCannotSendMuchMoreThanWasAskedFor(t *testing.T) {
	s, _ := resumeBeside(t)
	id := last[wire.Fetch](s, "k").ID
	s.hear("k", wire.Page{ID: id, Count: 1 << 30, Next: 1, Complete: wire.MaxAge})
	for seq := range uint64(400) {
		s.hear("k", wire.Stored{ID: id, Batch: s.message(author, seq+1, 50_000)})
	}
	if used := s.Usage().Total; used < maxPage || used > 5*maxPage {
		t.Errorf("we hold %d bytes", used)
	}
}

func TestOnlyTheKeeperThatWasAskedIsHeard(t *testing.T) {
	s, f := resumeBeside(t)
	id := last[wire.Fetch](s, "k").ID
	s.hear("stranger", wire.Page{ID: id, Count: 1, Complete: wire.MaxAge}, wire.Stored{ID: id, Batch: s.message(author, 1, plain)})
	s.hear("k", wire.Stored{ID: id, Batch: s.message(author, 1, plain)})
	if events := s.read(f); len(events) > 0 {
		t.Errorf("the reader is told %v", kindsOf(events))
	}
}

func TestWhatAKeeperLeavesOutOfASourceIsCounted(t *testing.T) {
	s, f := resumeBeside(t)
	id := last[wire.Fetch](s, "k").ID
	s.hear("k", wire.Page{ID: id, Count: 2, Complete: wire.MaxAge},
		wire.Stored{ID: id, Batch: s.message(author, 1, plain)}, wire.Stored{ID: id, Batch: s.message(author, 5, plain)})
	events := s.read(f)
	id = last[wire.Fetch](s, "k").ID
	s.hear("k", wire.Page{ID: id, Count: 1}, wire.Stored{ID: id, Batch: s.message(batch.Source{Publisher: "other", Epoch: 1}, 2, plain)})
	events = append(events, s.read(f)...)
	if !slices.Equal(kindsOf(events), []Kind{Messages, GapExpired, Messages, CaughtUp}) || events[1].Count != 3 {
		t.Errorf("the reader is told %+v", events)
	}
}

func TestResumedReaderGetsNewPublishersBeyondTheCursorsLimit(t *testing.T) {
	s, f := resumeBeside(t)
	s.hear("k", wire.Page{ID: last[wire.Fetch](s, "k").ID, Complete: wire.MaxAge})
	s.read(f)
	s.pass(2 * time.Second)
	for i := range cursor.MaxSources + 100 {
		s.hear("k", wire.Data{Batch: s.message(batch.Source{Publisher: peer.ID(fmt.Sprint("p", i)), Epoch: 1}, 1, 1)})
		if kinds := kindsOf(s.read(f)); !slices.Equal(kinds, []Kind{Messages}) {
			t.Fatalf("of publisher %d the reader is told %v", i, kinds)
		}
	}
}

// A stuckDisk writes at once and never ends a read.
type stuckDisk struct {
	reads   []history.Query
	written func(error)
}

func (d *stuckDisk) Write(_ history.Write, done func(error))           { d.written = done }
func (d *stuckDisk) Read(q history.Query, _ func(history.Page, error)) { d.reads = append(d.reads, q) }
func (*stuckDisk) Queued(peer.ID) int                                  { return 0 }

func TestFetchersCannotMakeAKeeperReadWithoutBound(t *testing.T) {
	disk := new(stuckDisk)
	s := newScript(t, func(c *Config) { c.Retention.Disk = disk }, "a")
	disk.written(nil)
	for i := range 5000 {
		s.hear(peer.ID(fmt.Sprint("f", i/5)), wire.Fetch{ID: uint64(i), Age: wire.MaxAge, Bytes: 1 << 30})
	}
	if len(disk.reads) != 2*maxReaders || disk.reads[0].Bytes != maxPage || len(s.uses) > maxFetchers+1 {
		t.Errorf("%d reads of %d bytes are under way, and %d streams in use", len(disk.reads), disk.reads[0].Bytes, len(s.uses))
	}
	if !last[wire.Page](s, "f999").Busy {
		t.Error("the last fetcher is not told to ask again")
	}
}
