package plumtree

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// This file answers the questions of a graceful leave, which package topic conducts.
// Each peer named here must be a neighbour.

// A Position is a watermark in a source.
type Position struct {
	Source batch.Source
	Seq    uint64
}

// SeeOff tells a leaving neighbour our watermarks. It reports false if the link is not open yet.
func (t *Tree) SeeOff(now time.Time, p peer.ID) bool {
	t.setTime(now)
	l := t.links.find(p)
	if l.phase != open {
		return false
	}
	for _, s := range l.liveSources() {
		if s.last != nil {
			t.env.Send(p, t.report.have(s, l))
		}
	}
	return true
}

// Offered returns what a neighbour has that we have yet to deliver, and can.
func (t *Tree) Offered(p peer.ID) (offers []Position) {
	l := t.links.find(p)
	for _, s := range l.liveSources() {
		e := s.edge(l)
		if s != t.sources.own && (e.has > s.delivered && max(e.floor, e.low) <= e.has || len(s.line.jobs) > 0) {
			offers = append(offers, Position{s.id, e.has})
		}
	}
	return offers
}

// Delivered returns how far our readers have been told of a source.
func (t *Tree) Delivered(id batch.Source) uint64 {
	if s := t.sources.byID[id]; s != nil && s.phase != started && s.placed() {
		return s.received // They are owed nothing before our share.
	} else if s != nil {
		return s.told()
	}
	return t.sources.bookmarks.find(id).reached
}

// DirectAnswered returns the last of a neighbour's direct messages that we have answered.
func (t *Tree) DirectAnswered(p peer.ID) uint64 { return t.links.find(p).direct.answered }

// HandOver announces to a neighbour what we hold for it, and returns that.
func (t *Tree) HandOver(now time.Time, p peer.ID) (owed []Position) {
	t.setTime(now)
	l := t.links.find(p)
	for _, s := range t.sources.activeSince(-never) {
		if t.holdsFor(s, l) {
			owed = append(owed, Position{s.id, s.delivered})
			t.report.tell(s, l, true)
		}
	}
	return owed
}

// Lacking returns how many messages up to a position a neighbour has yet to take from us.
func (t *Tree) Lacking(p peer.ID, at Position) uint64 {
	s, l := t.sources.byID[at.Source], t.links.find(p)
	if s == nil || !t.holdsFor(s, l) {
		return 0
	}
	return at.Seq - min(at.Seq, s.edge(l).has)
}

// holdsFor takes a link that has not answered yet to be owed anything.
func (t *Tree) holdsFor(s *source, l *link) bool {
	return !l.isWriter() && s.log.After(0) != nil && (l.phase != open || t.shareOf(s, l).Sure <= s.delivered)
}
