package plumtree

import (
	"iter"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// linkPhase only moves forward: LinkUp makes a link opening, the peer's Answer
// makes it open, and LinkDown closes it from either.
type linkPhase uint8

const (
	opening linkPhase = iota // it gets no tree traffic yet
	open
	closed // only the batches that it brought still name it
)

// A link is one neighbour, from LinkUp to LinkDown.
type link struct {
	peer  peer.ID
	table *links
	slot  int
	phase linkPhase
	leaf  bool

	upAt      instant
	heardAt   instant
	rtt       time.Duration
	transit   time.Duration // of a frame from the peer
	horizon   instant       // the peer wants what was published since
	answered  bool          // we have answered its opening Ask
	validates bool          // it says that it passes on only what its validator has accepted
	intent    intent
	published *source // its own present epoch, once we have something of that to confirm

	// sources are those that have an edge with it, so that a link's cost depends on
	// what passed over it and not on how many publishers the topic has seen.
	sources    []*source
	forgotten  int // how many of them are
	unverified int // how many it sponsors

	inflow
	outflow
}

// links is the table of neighbours. A link keeps its slot for life.
type links struct {
	slots    []*link // nil for a free one, and for writerSlot
	writers  []*link
	contacts int // members that we know of besides
}

// writerSlot is shared by the neighbours that only publish. Each has edges with its own sources alone.
const writerSlot = 0

func (l *link) isWriter() bool { return l.slot == writerSlot }

func (t *links) all(yield func(*link) bool) {
	for _, list := range [...][]*link{t.slots, t.writers} {
		for _, l := range list {
			if l != nil && !yield(l) {
				return
			}
		}
	}
}

// of yields the neighbours that have a part in s.
func (t *links) of(s *source) iter.Seq[*link] {
	return func(yield func(*link) bool) {
		for slot, l := range t.slots {
			if slot == writerSlot && len(s.edges) > 0 {
				l = s.edges[slot].link
			}
			if l != nil && !yield(l) {
				return
			}
		}
	}
}

func (t *links) find(p peer.ID) *link {
	for l := range t.all {
		if l.peer == p {
			return l
		}
	}
	return nil
}

func (t *links) longestRTT() (rtt time.Duration) {
	for l := range t.all {
		rtt = max(rtt, l.rtt)
	}
	return rtt
}

func (t *links) shortestRTT() time.Duration {
	rtt := never - farther
	for _, l := range t.slots {
		if l != nil && l.phase == open {
			rtt = min(rtt, l.rtt)
		}
	}
	return rtt
}

func (t *links) add(p peer.ID, part Part, now instant) {
	l := &link{peer: p, table: t, leaf: part.Leaf, upAt: now, heardAt: now}
	if part.Writer {
		t.writers = append(t.writers, l)
		return
	}
	if l.slot = 1 + slices.Index(t.slots[1:], nil); l.slot == writerSlot {
		l.slot = len(t.slots)
		t.slots = append(t.slots, nil)
	}
	t.slots[l.slot] = l
}

func (t *links) remove(l *link) {
	l.phase, t.slots[l.slot] = closed, nil
	t.writers = slices.DeleteFunc(t.writers, func(other *link) bool { return other == l })
	for n := len(t.slots); n > 1 && t.slots[n-1] == nil; n-- {
		t.slots = t.slots[:n-1] // Each source has an edge for each slot.
	}
}

// liveSources returns a copy, so the caller may do what adds or forgets some.
func (l *link) liveSources() []*source {
	return slices.DeleteFunc(slices.Clone(l.sources), isForgotten)
}

// Validates reports whether p is a neighbour that has declared that it validates.
func (t *Tree) Validates(p peer.ID) bool {
	l := t.links.find(p)
	return l != nil && l.validates
}

// SetContacts tells how many members we know of besides our neighbours.
func (t *Tree) SetContacts(n int) { t.links.contacts = n }

// A Part is how a neighbour falls short of a full member.
type Part struct {
	Writer bool // It is told of nothing but its own messages.
	Leaf   bool // It passes on nothing but its own messages.
}

// LinkUp adds a neighbour.
func (t *Tree) LinkUp(now time.Time, p peer.ID, part Part) {
	t.setTime(now)
	if t.links.add(p, part, t.now); !part.Writer {
		t.renewUnconfirmed()
	}
	t.env.Send(p, wire.Ask{})
}

// LinkDown removes a neighbour. With drain, what it lacks as our child is
// queued for it first.
func (t *Tree) LinkDown(now time.Time, p peer.ID, drain bool) {
	t.setTime(now)
	l := t.links.find(p)
	if l == nil {
		return
	}
	if drain {
		t.down.drainBacklog(l)
	}
	t.down.endServing(l)
	sources := l.liveSources()
	for _, s := range sources {
		t.report.linkDown(s, l)
		s.edges[l.slot] = edge{}
	}
	t.links.remove(l)
	l.sources, l.published, l.outflow, l.deferred = nil, nil, outflow{}, nil
	t.up.linkDown(l, sources)
	for _, s := range sources {
		t.report.changed(s)
	}
}

func (t *Tree) onAsk(l *link, m wire.Ask) {
	switch {
	case m.Leaving:
		for _, s := range l.liveSources() {
			if e := s.edge(l); l.intent == stays {
				e.kept = e.has
			}
		}
		l.intent = leaving
	case !l.answered:
		l.answered = true
		t.env.Send(l.peer, t.report.answer())
	}
}

func (t *Tree) onAnswer(l *link, m wire.Answer) {
	if m.Leaving {
		if l.intent == unasked && !l.isWriter() && t.report.confirming != ConfirmAll {
			l.intent = stays
			for _, s := range l.liveSources() {
				t.report.changed(s)
			}
		}
		return
	}
	if l.phase == opening {
		l.rtt = min(t.now-l.upAt, t.cfg.Timeout)
	}
	// The answer was under way for less than the round trip. The two clocks
	// narrow that down if they agree with it; otherwise we err towards sending more.
	if l.transit = t.wall().Sub(time.Unix(0, m.Clock)); l.transit < 0 || l.transit > l.rtt {
		l.transit = l.rtt
	}
	if l.horizon = t.now - l.transit - m.Age; l.phase == open {
		return
	}
	l.phase, l.validates = open, m.Validates
	sources := l.liveSources()
	if !l.isWriter() {
		t.up.openWithNotices(l)
		sources = append(sources, t.sources.activeSince(l.horizon)...)
	}
	for _, s := range sources {
		t.down.feed(s, l)
		t.report.tell(s, l, true)
		if s.inquiry != nil && s.inquiry.said.Header != nil {
			t.env.Send(l.peer, s.inquiry.said)
		}
	}
}

// Resume goes on feeding a neighbour whose queue had refused an offer.
func (t *Tree) Resume(now time.Time, p peer.ID) {
	t.setTime(now)
	if l := t.links.find(p); l != nil {
		t.down.feedBacklog(l)
	}
}
