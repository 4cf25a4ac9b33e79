package plumtree

import (
	"container/list"
	"sort"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// MaxSources is how many publishers' watermarks a topic keeps.
	MaxSources = 16384
	// MaxRumours is how many sources one neighbour may make us remember on its word alone.
	MaxRumours = 4096
	// watermarkLife is how long an idle source's watermark outlives its payloads.
	watermarkLife = 10 * time.Minute
)

// A source is what we know of one publisher's epoch. Its watermarks keep the
// order read <= mark <= got.
type source struct {
	id    batch.Source
	edges []edge // by link slot

	// Until started, got is only the best guess at where our share begins.
	started   bool
	first     uint64  // the first seq that we are owed; 0 while nobody has said
	firstBorn instant // when it was published

	got     uint64        // received without a hole
	mark    uint64        // delivered or counted in a gap
	read    uint64        // taken by our own readers
	scouted uint64        // the end of the last scouted batch
	top     *batch.Header // the highest verified header; nil for a rumour
	last    *batch.Header // the header that ends at mark
	markAt  instant

	ahead         []*Job // beyond got, or incomplete; ordered by seq
	checking      []*Job // between mark and got; the validator has the first
	checkingBytes int
	held          []*Entry // ordered by seq

	parent       *link
	confirmed    uint64  // the last Confirm that we sent the publisher itself
	waitingSince instant // when got last moved, or we learned that it should
	askedAt      instant // the last Graft of this wait
	topAt        instant
	mayWarnAt    instant

	idle      *list.Element // in Tree.byIdle
	activeAt  instant
	sponsor   *link // the neighbour that a rumour is charged to
	busy      busyness
	waiting   bool
	balked    bool // some edge is
	warned    bool // the neighbours have heard that we are stuck at got
	inStuck   bool
	inReports bool
	forgotten bool
}

// An edge is what we and one neighbour know of each other about one source.
type edge struct {
	// The neighbour as a receiver.
	sent     uint64 // the end of what we have sent it in order
	repairTo uint64 // up to here we send what it missed
	has      uint64 // its watermark, by its own word
	read     uint64 // how far it and its subtree have read
	told     uint64 // what it knows that we have, or will have
	stated   uint64 // the watermark of our last Have or Confirm to it

	// The neighbour as a supplier.
	claim    uint64 // what it has, or will have
	low      uint64 // it has nothing more for us below this
	floor    uint64 // the Low of its last Have
	toldRead uint64

	wins    uint8 // how often running it has beaten the parent
	child   bool  // we send it every batch
	feeds   bool  // it sends us every batch
	dropped bool  // we discarded something that it sent
	balked  bool  // that was its best for our hole, and fell short
	lastTry bool  // we have asked it again since, after the others had their time
	stuck   bool  // it says that it cannot get past has
	skipped bool  // we moved sent without sending
	queued  bool  // the source is in the link's backlog
}

// edge returns a pointer that is good until the next link comes up.
func (t *Tree) edge(s *source, l *link) *edge {
	if len(s.edges) < len(t.links) {
		grown := make([]edge, len(t.links))
		copy(grown, s.edges)
		s.edges = grown
	}
	return &s.edges[l.slot]
}

// after returns the first held batch that ends after seq, or nil.
func (s *source) after(seq uint64) *Entry {
	if i := s.indexAfter(seq); i < len(s.held) {
		return s.held[i]
	}
	return nil
}

func (s *source) indexAfter(seq uint64) int {
	return sort.Search(len(s.held), func(i int) bool { return s.held[i].batch.Last() > seq })
}

// low is the first seq that we can supply, or mark+1 if there is none.
func (s *source) low() uint64 {
	if len(s.held) == 0 {
		return s.mark + 1
	}
	return s.held[0].batch.First
}

// owed returns the first seq of s that was published since l's peer joined. If
// we joined later than the peer, earlier ones may be too, and it is not exact.
func (t *Tree) owed(s *source, l *link) (seq uint64, born instant, exact bool) {
	if s.firstBorn >= l.horizon {
		return s.first, s.firstBorn, s.first == 1 || t.horizon <= l.horizon
	}
	i := sort.Search(len(s.held), func(i int) bool { return s.held[i].born >= l.horizon })
	if i < len(s.held) {
		return s.held[i].batch.First, s.held[i].born, true
	}
	return s.mark + 1, t.now, true
}

// owes reports whether l's peer should have anything of s that we have had.
func (t *Tree) owes(s *source, l *link) bool {
	seq, _, _ := t.owed(s, l)
	return s.started && seq <= s.mark
}

// startFor tells a peer that may be new to s where its share begins. Any peer
// may be when a scout ends a silence, since it may have forgotten s.
func (t *Tree) startFor(s *source, l *link, scouted bool) wire.Start {
	if t.edge(s, l).has > 0 && !scouted || !s.started {
		return wire.Start{}
	}
	if seq, born, exact := t.owed(s, l); exact {
		return wire.Start{Seq: seq, Age: t.now - born}
	}
	return wire.Start{}
}

// rumour returns the source that a neighbour names without proof, or nil if it
// has named too many.
func (t *Tree) rumour(id batch.Source, l *link) *source {
	s := t.sources[id]
	if s == nil && l.rumours < MaxRumours {
		reached := t.bookmarks.reached(id)
		s = &source{id: id, sponsor: l, got: reached, mark: reached}
		t.sources[id] = s
		l.rumours++
	}
	return s
}

// witness notes a verified header, and returns its source.
func (t *Tree) witness(h *batch.Header) *source {
	s := t.sources[h.Source]
	if s == nil {
		s = &source{id: h.Source}
		t.sources[h.Source] = s
	}
	if s == t.own.source || s.top != nil && h.Last() <= s.top.Last() {
		return s
	}
	if s.sponsor != nil {
		s.sponsor.rumours--
		s.sponsor = nil
	}
	header := *h // a copy, since a header inside a batch would keep its body alive
	s.top, s.topAt, s.activeAt = &header, t.now, t.now
	if s.idle != nil {
		t.byIdle.MoveToBack(s.idle)
		return s
	}
	t.bookmarks.resume(s)
	s.idle = t.byIdle.PushBack(s)
	if t.byIdle.Len() > MaxSources {
		t.forget(t.longestIdle())
	}
	return s
}

func (t *Tree) longestIdle() *source {
	if el := t.byIdle.Front(); el != nil {
		return el.Value.(*source)
	}
	return nil
}

// forget drops a verified source. Its bookmark may not last, and then we would
// take its old messages for new, so we stop wanting anything that old.
func (t *Tree) forget(s *source) {
	if s.started && s.mark < s.top.Last() {
		t.env.Lost(s.id, s.top.Last()-s.mark)
	}
	if s.started {
		t.bookmarks.note(s, t.now)
	}
	t.evictAll(s)
	// The validator's job stays charged until it comes back.
	for _, j := range append(s.ahead, s.checking[min(1, len(s.checking)):]...) {
		t.unpark(j)
	}
	for l := range t.eachLink {
		if t.edge(s, l).feeds {
			t.env.Send(l.peer, wire.Prune{Source: s.id})
		}
	}
	// Others date a message a little later than we do, hence the margin.
	t.horizon = max(t.horizon, s.activeAt+min(time.Minute, (t.now-s.activeAt)/2))
	t.horizonMoved = true
	t.scheduleReports()
	t.byIdle.Remove(s.idle)
	t.discard(s)
}

// discard takes s out of the map. The lists that still name it skip it.
func (t *Tree) discard(s *source) {
	delete(t.sources, s.id)
	*s = source{id: s.id, forgotten: true}
}
