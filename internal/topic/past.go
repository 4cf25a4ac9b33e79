package topic

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

const (
	// pastTimeouts bounds the wait for messages that neighbours have announced and do not send.
	pastTimeouts = 6
	// holdBack is how long a past that does not move keeps a feed waiting.
	holdBack = time.Second
)

// past follows what the neighbours owe us from before we joined, and since when we have been in touch.
type past struct {
	wanted  bool // by a feed
	linked  bool // we have had a neighbour that reads
	lookAt  instant
	movedAt instant             // when the debts last shrank
	debts   []plumtree.Position // nil until the neighbours have had time to announce them
	left    uint64
	doneAt  instant // 0 until they are delivered or counted
	doubts  bool    // the Tree is still looking for what it may have missed

	// We last heard from a neighbour at heard. After a long silence, which may have been an
	// outage, its repairs take a while, so the time before it goes on counting for a Slack.
	heard, beforeSilence, silenceEnd instant
}

// heardBy returns up to when a reader is up to date that has read all that was delivered by a time.
func (p *past) heardBy(at instant) instant {
	if at < p.silenceEnd+cursor.Slack && p.silenceEnd > 0 {
		return min(at, p.beforeSilence)
	}
	return min(at, p.heard)
}

func (t *Topic) advancePast() {
	p := &t.past
	heard, doubts := t.tree.Heard()
	if heard-p.heard > cursor.Slack {
		p.beforeSilence, p.silenceEnd = p.heardBy(t.now), t.now
	}
	if p.heard, p.doubts = heard, doubts; !p.wanted {
		return
	}
	if !p.linked && t.ledger.linked() {
		p.linked, p.doneAt = true, 0
	}
	if p.doneAt > 0 {
		return
	}
	if p.debts == nil {
		announced, linked := t.tree.AnnouncedAt(len(t.keepers.known) == 0)
		if !linked && !t.seeking() && !t.ledger.linked() {
			announced, linked = 0, true // There is nobody to ask.
		}
		if p.lookAt = holdBack; linked {
			p.lookAt = announced
		}
		if !linked || t.now < announced {
			return
		}
		p.debts, p.left = append([]plumtree.Position{}, t.tree.Announced()...), 1<<63
	}
	var left uint64
	p.debts = slices.DeleteFunc(p.debts, func(d plumtree.Position) bool {
		lacking := min(d.Seq-min(d.Seq, t.tree.Delivered(d.Source)), 1<<32)
		left += lacking
		return lacking == 0
	})
	if left < p.left {
		p.left, p.movedAt = left, t.now
	}
	if p.lookAt = p.movedAt + holdBack; t.now >= p.lookAt {
		p.lookAt = p.movedAt + pastTimeouts*t.cfg.Timeout
	}
	if left == 0 || t.now >= p.lookAt {
		p.doneAt, p.debts = max(t.now, 1), nil
	}
}

func (p *past) deadline(now instant) instant {
	if p.wanted && p.doneAt == 0 && p.lookAt > now {
		return p.lookAt
	}
	return never
}

// mayScan reports whether a feed has waited long enough for the neighbours' past. That is so
// that it can be put in order, and so that we know the keepers.
func (t *Topic) mayScan(f *Feed) bool {
	if r := t.retention; r != nil && f != r.feed && r.feed.phase != following {
		return false // Our own store is about to have it all.
	}
	p := &t.past
	alone := !p.linked && (t.retention == nil || f.wholeBatches || t.now >= holdBack)
	stuck := p.debts != nil && t.now >= p.movedAt+holdBack || p.linked && !t.ledger.linked()
	return p.doneAt > 0 || alone || stuck || f.live.items.Load() > t.tree.Allowance()/2
}

// wallAt returns what the wall clock showed at an instant, if we have not slept since.
func (t *Topic) wallAt(at instant) time.Time { return t.origin.Add(at + t.slept).Round(0) }

func (t *Topic) instantOf(wall time.Time) instant {
	return min(max(wall.Sub(t.wallAt(0)), -2*Forever), 2*Forever)
}

// resume has the Tree go on from where our store has stopped, or else from the first handle's position.
func (t *Topic) resume(p *cursor.Position) {
	t.resumed, t.past.heard = p, min(t.instantOf(p.From()), -1)
	t.tree.ResumeFrom(min(t.instantOf(p.Heard), -1), func(yield func(plumtree.Position, instant) bool) {
		for m := range p.Marks() {
			if !yield(plumtree.Position{Source: m.Source, Seq: m.Seq}, min(t.instantOf(m.Born), 0)) {
				return
			}
		}
	})
}

func expired(l plumtree.Loss) Event {
	return Event{Kind: GapExpired, Source: l.Source, First: l.First, Count: l.Count, born: l.Born}
}
