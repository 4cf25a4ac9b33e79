package plumtree

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A node has custody of what it has confirmed to a publisher, or shown to a neighbour that
// was leaving: they may have gone on the strength of it. Before it leaves in turn, those
// messages must be kept, that is, with a member that stays. A neighbour stays if it has
// answered our leave without having announced its own. It then knows that it has custody,
// and any leave of its own begins later than ours, so custody cannot go round in a circle.

// Confirming is what a node vouches for to a publisher. It starts as ConfirmAll. A leave
// moves it to and fro between the next two, and ends with the last.
type Confirming uint8

// In each, what is kept by a member other than its publisher is confirmed as such.
const (
	ConfirmAll       Confirming = iota
	ConfirmKept                 // and no more, since we know of a member that may stay
	ConfirmIfLast               // and the rest too, unless another neighbour stays
	ConfirmNoFurther            // and no more: our copies are about to go
)

// intent is what a neighbour has said of leaving. It only moves forward.
type intent uint8

const (
	unasked intent = iota
	stays          // it has answered our leave
	leaving        // it waits to hear of each step of our watermarks
)

// custody is the reporter's half of a source.
type custody struct {
	confirmed uint64 // our last Confirm on the link with the publisher
	vouched   uint64 // how far we have custody
	kept      uint64 // how far a member that stays has taken it over
}

// vouch notes that a neighbour may rely on all that we have of s.
func (r *reporter) vouch(s *source) {
	if s.vouched = s.delivered; r.confirming != ConfirmAll {
		r.inCustody.add(s, never, len(r.sources.byID))
	}
}

// keptThrough returns how far the messages from seq on are known to be with a member that stays.
func (r *reporter) keptThrough(s *source, seq uint64, except peer.ID) (through uint64) {
	for l := range r.links.of(s) {
		if e := s.edge(l); l.peer != except && r.canKeep(s, l, seq) {
			if through = max(through, e.kept); l.intent == stays {
				through = max(through, e.has)
			}
		}
	}
	return min(through, s.delivered)
}

// canKeep reports whether l's share has all that we hold from seq on. The watermark
// of a younger member has passed those messages without them, and a leaf would never pass them on.
func (r *reporter) canKeep(s *source, l *link, seq uint64) bool {
	return l.peer == s.id.Publisher || !l.leaf && l.phase == open && r.shareOf(s, l).Sure <= max(seq, s.low())
}

// confirmable returns how far we may confirm s to its publisher, and whether that is kept.
func (r *reporter) confirmable(s *source) (through uint64, kept bool) {
	otherStays := func(l *link) bool { return l != nil && !l.leaf && l.peer != s.id.Publisher && l.intent != leaving }
	if r.confirming == ConfirmAll || r.confirming == ConfirmIfLast && !slices.ContainsFunc(r.links.slots, otherStays) {
		return s.delivered, false
	}
	return r.keptThrough(s, s.confirmed+1, s.id.Publisher), true
}

// tellKept lets a leaving neighbour go on the strength of a member that we have reached.
func (r *reporter) tellKept(s *source, l *link) {
	if r.confirming == ConfirmAll || l.intent != leaving {
		return
	}
	through, e := r.keptThrough(s, 0, s.id.Publisher), s.edge(l)
	if l.peer == s.id.Publisher {
		through = min(through, s.confirmed) // It must hear of the refusals first.
	}
	if through > e.toldKept {
		e.toldKept = through
		r.env.Send(l.peer, wire.Confirm{Source: s.id, Watermark: through, Kept: true})
	}
}

// SetConfirming is called in each step of our leave.
func (t *Tree) SetConfirming(now time.Time, c Confirming) {
	t.setTime(now)
	r := &t.report
	was := r.confirming
	if r.confirming = c; was == ConfirmAll {
		for _, s := range t.sources.activeSince(-never) {
			if s.vouched > 0 && s.log.After(0) != nil {
				r.inCustody.add(s, never, len(t.sources.byID))
				r.changed(s)
			}
		}
	}
	// What a publisher waits for depends on who stays.
	for l := range t.links.all {
		if s := l.published; s != nil && s.confirmed < s.delivered {
			r.tell(s, l, false)
		}
	}
}

// Unkept returns how many sources have messages in our custody that are not known to be
// kept, and whether a neighbour may yet take those of the first.
func (t *Tree) Unkept() (sources int, hopeful bool) {
	r := &t.report
	for list := &r.inCustody; len(list.sources) > 0; list.sources = dropFirst(list.sources) {
		s := list.sources[0]
		if s.listed &^= list.bit; s.phase == forgotten {
			continue
		}
		s.kept = max(s.kept, r.keptThrough(s, s.kept+1, ""))
		if en := s.log.After(s.kept); en != nil && en.Batch.First <= s.vouched {
			s.listed |= list.bit
			return len(list.sources), slices.ContainsFunc(t.links.slots, func(l *link) bool {
				return l != nil && l.intent != leaving && (l.phase == opening || r.canKeep(s, l, s.kept+1))
			})
		}
	}
	return 0, false
}
