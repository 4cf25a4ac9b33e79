package topic

import (
	"cmp"
	"slices"
	"time"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/standing"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A Status is a snapshot of a topic. Taking one needs no step, and changes nothing.
type Status struct {
	Role        wire.Role
	Alone       Problem // zero if a neighbour reads the topic
	Peers       []PeerStatus
	Contacts    int
	Sources     []plumtree.SourceStatus
	Unconfirmed uint64
	Feeds       []*Feed // of the open subscriptions
}

// A Problem is why a peer is no neighbour, or why there is none.
type Problem struct {
	Peer peer.ID // may be empty
	Err  error
	At   time.Time // zero if it is no event
}

// A PeerStatus is the View's entry for a peer, and what the other parts know of it. Since
// is when the last link ended, if it has none.
type PeerStatus struct {
	hyparview.Peer
	RoundTrip time.Duration
	Standing  standing.Record
	Problem   Problem // the last, or zero
}

// Status must not be called once the topic has Ended.
func (t *Topic) Status(now time.Time) Status {
	s := Status{Role: t.view.Role(), Contacts: t.view.Contacts(), Sources: t.tree.Sources(), Unconfirmed: t.Unsettled()}
	alone := t.neighbors.readers() == 0
	if s.Peers = t.peerStatuses(max(t.now, now.Sub(t.origin)), alone); alone {
		s.Alone = t.whyAlone(s.Peers)
	}
	for _, f := range t.feeds {
		// A writer is not expected to subscribe.
		if awaited := f.live.state != unclaimed || s.Role != wire.Writer; awaited && !f.Finished() && !f.wholeBatches {
			s.Feeds = append(s.Feeds, f)
		}
	}
	return s
}

// peerStatuses lists the links, and then the others by how much their trouble explains.
// Those that nobody will retry are of interest only to a node that is alone.
func (t *Topic) peerStatuses(now instant, alone bool) (all []PeerStatus) {
	troubles := make(map[peer.ID]setback, len(t.setbacks))
	for _, b := range t.setbacks {
		troubles[b.peer] = b
	}
	add := func(p hyparview.Peer, b setback) {
		s := PeerStatus{Peer: p, RoundTrip: t.tree.RoundTrip(p.ID), Standing: t.book.Of(now, p.ID)}
		if b.happened() {
			s.Problem = Problem{Peer: p.ID, Err: b.why, At: t.origin.Add(b.at)}
		}
		if b.parted > 0 && !p.Relation.Linked() {
			s.Since = t.origin.Add(b.parted)
		}
		delete(troubles, p.ID)
		all = append(all, s)
	}
	for _, p := range t.view.Peers() {
		switch n := t.neighbors.find(p.ID); {
		case n == nil:
			add(p, troubles[p.ID])
		case n.earlier != nil:
			add(p, *n.earlier)
		default:
			add(p, setback{})
		}
	}
	// No retry changes this order, so that two looks give one answer.
	slices.SortFunc(all[t.Degree():], func(a, b PeerStatus) int {
		return cmp.Or(b.Since.Compare(a.Since), cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.ID, b.ID))
	})
	most := len(all) + maxNamed
	for _, b := range t.setbacks {
		if _, unlisted := troubles[b.peer]; unlisted && alone && b.happened() && len(all) < most {
			add(hyparview.Peer{Contact: wire.Contact{ID: b.peer}, Relation: hyparview.Unrelated}, b)
		}
	}
	return all
}

func (p *PeerStatus) rank() int {
	if p.Bootstrap {
		return 0
	}
	return 1
}

// whyAlone picks the one problem that says most: that of a peer which we still try, then
// that an answer is awaited, and only then what became of others, a former neighbour first.
func (t *Topic) whyAlone(peers []PeerStatus) Problem {
	unlinked := peers[t.Degree():]
	for _, p := range unlinked {
		if p.Problem.Err != nil && p.Relation != hyparview.Unrelated {
			return p.Problem
		}
	}
	switch {
	case len(unlinked) > 0 && unlinked[0].Relation != hyparview.Unrelated:
		return Problem{Peer: unlinked[0].ID, Err: ErrNoAnswer}
	case len(unlinked) > 0:
		return slices.MaxFunc(unlinked, func(a, b PeerStatus) int { return a.Since.Compare(b.Since) }).Problem
	case len(peers) > 0:
		return Problem{Peer: peers[0].ID, Err: ErrWriter}
	case t.searching:
		return Problem{Err: ErrNoAnswer}
	}
	return Problem{Err: t.whyNobody()}
}

// A Backlog is what a feed's reader has yet to take.
type Backlog struct {
	Messages uint64
	Missed   uint64    // in gaps
	Oldest   time.Time // when the first of the Messages was queued; zero if that is unknown
	Taken    time.Time // likewise for the last event that it took

	Lagging, CatchingUp bool
}

// Reader returns what was given to Subscribe, or nil before that. It needs no step.
func (f *Feed) Reader() Reader { return f.live.reader }

// Backlog needs no step, and changes nothing.
func (f *Feed) Backlog() Backlog {
	b := Backlog{Lagging: f.live.state == lagging, CatchingUp: f.caughtUpDue || f.phase != following || f.repair != nil}
	oldest := never
	count := func(e *Event) {
		switch {
		case e.Kind == Messages:
			b.Messages, b.Missed = b.Messages+uint64(e.Batch.Shown()), b.Missed+uint64(e.Batch.Stubs)
			oldest = min(oldest, cmp.Or(e.at, never))
		case e.Kind != GapUncertain:
			b.Missed += e.Count
		}
	}
	f.live.eachItem(func(it *item) { count(&it.Event) })
	for key, n := range f.live.summary.counts {
		count(&Event{Kind: key.kind, Count: n})
	}
	lines := []*deque.Deque[*slot]{&f.next, &f.held}
	if f.scan != nil {
		lines = append(lines, &f.scan.slots)
	}
	for _, line := range lines {
		for s := range line.Iter() {
			count(&s.Event)
			b.CatchingUp = b.CatchingUp || s.unjudged // It came from a store, and waits for the validator.
		}
	}
	if oldest != never {
		b.Oldest = f.t.origin.Add(oldest)
	}
	if f.takenAt > 0 {
		b.Taken = f.t.origin.Add(f.takenAt)
	}
	return b
}
