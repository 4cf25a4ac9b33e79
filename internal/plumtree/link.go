package plumtree

import (
	"slices"
	"time"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A link is one neighbour, from LinkUp to LinkDown.
type link struct {
	peer peer.ID
	slot int
	down bool

	upAt     instant
	rtt      time.Duration
	horizon  instant // the peer wants what was published since
	synced   bool    // its Answer has come; until then it gets no tree traffic
	answered bool    // we have answered its opening Ask
	leaving  bool    // it waits to hear of each step of our watermarks

	backlog     deque.Deque[*source] // those with batches that did not fit its queue
	credit      int                  // bytes that it may ask for a second time
	pausedUntil instant              // while it has asked for more; 0 otherwise

	dataAt   instant // when it last sent a batch
	parked   int
	checking int // its batches that are in line for the validator, direct ones apart
	rumours  int

	confirmed uint64      // of our own messages
	refused   []wire.Span // exceptions to confirmed
	direct    directInbox
}

func (t *Tree) eachLink(yield func(*link) bool) {
	for _, l := range t.links {
		if l != nil && !yield(l) {
			return
		}
	}
}

func (t *Tree) link(p peer.ID) *link {
	for l := range t.eachLink {
		if l.peer == p {
			return l
		}
	}
	return nil
}

// Linked reports whether we have a neighbour.
func (t *Tree) Linked() bool {
	return slices.ContainsFunc(t.links, func(l *link) bool { return l != nil })
}

func (t *Tree) longestRTT() (rtt time.Duration) {
	for l := range t.eachLink {
		rtt = max(rtt, l.rtt)
	}
	return rtt
}

// LinkUp adds a neighbour.
func (t *Tree) LinkUp(now time.Time, p peer.ID) {
	t.setTime(now)
	l := &link{peer: p, slot: slices.Index(t.links, nil), upAt: t.now}
	if l.slot < 0 {
		l.slot = len(t.links)
		t.links = append(t.links, nil)
	}
	t.links[l.slot] = l
	t.renewUnconfirmed()
	t.env.Send(p, wire.Ask{})
	if t.leave != nil {
		t.askToLeave(l)
	}
}

// LinkDown removes a neighbour. With drain, what it lacks as our child is
// queued for it first.
func (t *Tree) LinkDown(now time.Time, p peer.ID, drain bool) {
	t.setTime(now)
	l := t.link(p)
	if l == nil {
		return
	}
	if drain {
		t.drainBacklog(l)
	}
	l.down, t.links[l.slot] = true, nil
	l.backlog.Clear()
	t.own.progressAt = t.now
	t.abandonDirect(l)
	t.settle()
	// A new link has a new quota, so what old ones parked must not pile up.
	crowded := t.parked > t.parkLimit()
	for _, s := range append(t.allSources(), t.rumours()...) {
		*t.edge(s, l) = edge{}
		if crowded {
			t.dropOrphans(s)
		}
		if s.parent == l {
			s.parent = nil
		}
		if s.id.Publisher == p {
			s.confirmed = 0
		}
		if s.sponsor == l && !t.passRumourOn(s) {
			continue
		}
		t.repair(s)
		t.report(s)
	}
}

// rumours returns the unverified sources, in an order that does not depend on the map.
func (t *Tree) rumours() (found []*source) {
	if len(t.sources) == t.byIdle.Len()+1 {
		return nil
	}
	for _, s := range t.sources {
		if s.sponsor != nil {
			found = append(found, s)
		}
	}
	slices.SortFunc(found, func(a, b *source) int { return a.id.Compare(b.id) })
	return found
}

// passRumourOn charges s to another neighbour that has named it, or discards it.
func (t *Tree) passRumourOn(s *source) bool {
	for l := range t.eachLink {
		if t.edge(s, l).claim > 0 && l.rumours < MaxRumours {
			s.sponsor = l
			l.rumours++
			return true
		}
	}
	t.discard(s)
	return false
}

func (t *Tree) answer() wire.Answer {
	return wire.Answer{Age: t.now - t.horizon, Clock: t.origin.Add(t.now).UnixNano()}
}

func (t *Tree) onAsk(l *link, m wire.Ask) {
	switch {
	case m.Leaving && !l.leaving:
		l.leaving = true
		if l.synced {
			t.seeOff(l)
		}
	case !m.Leaving && !l.answered:
		l.answered = true
		t.env.Send(l.peer, t.answer())
	}
}

func (t *Tree) onAnswer(l *link, m wire.Answer) {
	if m.Leaving {
		t.onLeaveAnswer(l, m)
		return
	}
	if !l.synced {
		l.rtt = min(t.now-l.upAt, t.cfg.Timeout)
	}
	// The answer was under way for less than the round trip. The two clocks
	// narrow that down if they agree with it; otherwise we err towards sending more.
	transit := t.origin.Add(t.now).Sub(time.Unix(0, m.Clock))
	if transit < 0 || transit > l.rtt {
		transit = l.rtt
	}
	l.horizon = t.now - transit - m.Age
	if l.synced {
		return
	}
	l.synced = true
	for _, s := range t.allSources() {
		t.feed(s, l)
		t.reportTo(s, l, true)
	}
	if l.leaving {
		t.seeOff(l)
	}
}

// Resume goes on feeding a neighbour whose queue had refused an offer.
func (t *Tree) Resume(now time.Time, p peer.ID) {
	t.setTime(now)
	if l := t.link(p); l != nil {
		t.feedBacklog(l)
	}
}
