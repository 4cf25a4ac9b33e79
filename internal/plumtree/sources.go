package plumtree

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

const (
	// MaxSources is how many publishers' watermarks a topic keeps. Beyond it the
	// holder that has most loses its longest idle one.
	MaxSources = 16384
	// MaxUnverified is how many sources one neighbour may make us remember on its word alone.
	MaxUnverified = 4096
	// A source takes about sourceCost bytes, and edgeCost more for each slot of the link table.
	sourceCost, edgeCost = 700, 128
	// publisherCost is what a publisher takes besides, in the roster and in the queues.
	publisherCost = 400
	// watermarkLife is how long an idle source's watermark outlives its payloads.
	watermarkLife = 10 * time.Minute
)

// sources is the table of a topic's publishers. Only byID is a map, and nothing
// iterates over it: the order of effects must not depend on a map's.
type sources struct {
	own        *source
	roster     *history.Roster // the history's, from the first verified source on
	byID       map[batch.Source]*source
	byActivity history.Queue[*source] // the verified sources of others, longest idle first
	bookmarks  bookmarks
	news       uint64  // see [Tree.News]
	since      instant // our join, less any replay
	// horizon is the time since which we ask the neighbours for messages. It starts at
	// since, and moves past each source that we forget, so that they do not announce it again.
	horizon       instant
	forgotThrough instant // when the latest that we have forgotten was last active
}

// tracking is the table's part of a source.
type tracking struct {
	sponsor  *link                  // that it is charged to, while unverified
	recency  history.Place[*source] // in sources.byActivity, once verified
	activeAt instant                // no earlier than topAt and deliveredAt
	keptTo   uint64                 // the furthest that a batch in the buffer has ever reached
}

// wantedSince is the time since which a message that is new to us is for our readers.
func (t *sources) wantedSince() instant { return max(t.since, t.bookmarks.lostThrough) }

func newSource(id batch.Source) *source {
	return &source{id: id, intake: intake{waitingSince: never, pendingSince: never}}
}

func (t *sources) init(self batch.Source, horizon instant) {
	t.own, t.horizon = newSource(self), horizon
	t.own.beginAfter(0, 0)
	t.since, t.bookmarks.lostThrough = horizon, -never
	t.byID = map[batch.Source]*source{self: t.own}
}

// named returns the source that l names without proof, or nil if it has named too many.
func (t *sources) named(id batch.Source, l *link) *source {
	s := t.byID[id]
	if s == nil && l.maySponsor() {
		s = newSource(id)
		s.received = t.bookmarks.find(id).reached
		s.delivered, t.byID[id] = s.received, s
		s.chargeTo(l)
	}
	return s
}

// maySponsor keeps the memory that all neighbours can name about the same, however many they are.
func (l *link) maySponsor() bool {
	const usual = 16
	slots := max(usual, len(l.table.slots))
	return l.unverified < max(usual, MaxUnverified*usual/slots*usual/slots)
}

// chargeTo makes l, which may be nil, the sponsor of s.
func (s *source) chargeTo(l *link) {
	if s.sponsor != nil {
		s.sponsor.unverified--
	}
	if s.sponsor = l; l != nil {
		l.unverified++
	}
}

// pool is that of the newcomers that l brings. It goes by the slot, so that a neighbour
// gains neither room nor seats by coming back, under whatever name.
func (l *link) pool() history.Pool { return history.Established + 1 + history.Pool(l.slot) }

// witness notes a header whose signature holds, and returns its source.
func (u *upstream) witness(l *link, h *batch.Header) *source {
	t, roster := &u.sources, &u.history.Roster
	s := t.byID[h.Source]
	if s == nil {
		s = newSource(h.Source)
		t.byID[h.Source] = s
	}
	if s == t.own || s.top != nil && h.Last() <= s.top.Last() {
		return s
	}
	header := *h // a copy, since a header inside a batch would keep its body alive
	s.top, s.topAt, s.topBorn = &header, u.now, u.now
	if s.phase == unverified {
		s.chargeTo(nil)
		if s.phase = verified; h.Publisher != u.cfg.Self.Publisher {
			roster.Enrol(h.Publisher, l.pool(), u.now)
		}
		if m := t.bookmarks.find(s.id); m.reached > 0 {
			s.beginAfter(m.reached, m.at)
		}
	}
	if h.Last() > s.received {
		t.news++
		roster.Heard(h.Publisher, u.now)
	}
	t.roster = roster
	if t.touch(s, u.now); t.byActivity.Len() > MaxSources {
		surplus, _ := t.byActivity.Surplus()
		u.forget(surplus.Value)
	}
	return s
}

func (t *sources) touch(s *source, now instant) {
	if s.recency.Value != nil {
		t.byActivity.Remove(&s.recency)
	}
	s.activeAt, s.recency.Value = now, s
	t.byActivity.Push(&s.recency, t.roster.Holder(s.id.Publisher), 1)
}

func (t *sources) longestIdle() *source {
	if p := t.byActivity.Oldest(); p != nil {
		return p.Value
	}
	return nil
}

// activeSince returns our own source and the verified ones that were active since
// a time, longest idle first. Its cost does not depend on how many others there are.
func (t *sources) activeSince(since instant) []*source {
	found := []*source{t.own}
	for el := t.byActivity.Newest(); el != nil && el.Value.activeAt >= since; el = el.Prev() {
		found = append(found, el.Value)
	}
	slices.Reverse(found)
	return found
}

// lastActiveBefore returns the source that comes just before those of activeSince, or nil.
func (t *sources) lastActiveBefore(since instant) *source {
	const looks = 64 // Few sources have got past nothing.
	el := t.byActivity.Newest()
	for el != nil && el.Value.activeAt >= since {
		el = el.Prev()
	}
	for i := 0; el != nil && i < looks; i, el = i+1, el.Prev() {
		if s := el.Value; s.phase == started && s.delivered > 0 {
			return s
		}
	}
	return nil
}

// remove takes s out of the table, and out of its links' lists once they are half forgotten.
func (t *sources) remove(s *source) {
	delete(t.byID, s.id)
	if s.recency.Value != nil {
		t.byActivity.Remove(&s.recency)
		t.roster.Strike(s.id.Publisher)
	}
	s.chargeTo(nil)
	edges := s.edges
	*s = source{id: s.id, phase: forgotten}
	for _, e := range edges {
		if l := e.link; l != nil {
			if l.forgotten++; l.forgotten > len(l.sources)/2 {
				l.sources, l.forgotten = slices.Clone(slices.DeleteFunc(l.sources, isForgotten)), 0
			}
		}
	}
}
