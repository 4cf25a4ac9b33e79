// Package cursor is a reader's position in a topic, and its encoding, which docs/store.md
// describes. It decides nothing, and has no IO, lock or clock.
package cursor

import (
	"container/list"
	"iter"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

const (
	// MaxSources is how many publishers' epochs a position lists.
	MaxSources = 1024
	// Beyond the latest few, a source that has been silent for idleAge is left out. That loses
	// nothing, since what it says later is dated after Since.
	fewSources = 16
	idleAge    = time.Hour
	// drift is how much later others may date a message than we do.
	drift = time.Second
	// Slack is how long before Heard a message may have been published that had yet to reach us.
	Slack = time.Minute
)

// A Mark is how far a reader has been told of one source.
type Mark struct {
	batch.Source
	Seq  uint64
	Born time.Time // of that message, at the latest
}

// A Position is what a reader has been told. Of a source that it does not list, the reader
// has had nothing that was published after Since, and wants nothing earlier.
type Position struct {
	Since time.Time
	// Heard is when the reader was last up to date, as far as its node could tell. It is no earlier than Since.
	Heard time.Time

	cutAt  time.Time // Since, when a source was last left out for want of room
	waived time.Time
	marks  map[batch.Source]*list.Element
	order  *list.List // of *Mark, longest idle first
}

// Start returns the position of a reader that wants what was published since a time.
func Start(since time.Time) Position { return Position{Since: since, Heard: since} }

// Reached returns how far the reader has been told of a source, if that is listed.
func (p *Position) Reached(s batch.Source) (seq uint64, listed bool) {
	if el := p.marks[s]; el != nil {
		return el.Value.(*Mark).Seq, true
	}
	return 0, false
}

// Advance notes that the reader has been told of a source up to a mark.
func (p *Position) Advance(m Mark) {
	if el := p.marks[m.Source]; el != nil {
		old := el.Value.(*Mark)
		old.Seq, old.Born = max(old.Seq, m.Seq), later(old.Born, m.Born)
		p.order.MoveToBack(el)
		return
	}
	if p.marks == nil {
		p.marks, p.order = make(map[batch.Source]*list.Element), list.New()
	}
	p.marks[m.Source] = p.order.PushBack(new(m))
	for p.order.Len() > fewSources {
		oldest := p.order.Front().Value.(*Mark)
		idle := p.Heard.Sub(oldest.Born) > idleAge
		if !idle && p.order.Len() <= MaxSources {
			return
		}
		delete(p.marks, oldest.Source)
		p.order.Remove(p.order.Front())
		if p.Since = later(p.Since, oldest.Born.Add(drift)); !idle {
			p.cutAt = p.Since
		}
		p.Hear(p.Since)
	}
}

// Hear moves Heard forward.
func (p *Position) Hear(t time.Time) { p.Heard = later(p.Heard, t) }

// Waive notes that a reader which resumes need not be told of what it has missed before a time.
func (p *Position) Waive(t time.Time) { p.waived = later(p.waived, t) }

// Cut reports whether sources were left out so lately that messages of others, which
// were still on their way, may now pass for having been read.
func (p *Position) Cut() bool { return !p.cutAt.IsZero() && p.Heard.Sub(p.cutAt) < Slack }

// From is the time of the earliest message that the reader may not have heard of.
func (p *Position) From() time.Time { return later(p.Since, p.Heard.Add(-Slack)) }

// Len returns how many sources are listed.
func (p *Position) Len() int { return len(p.marks) }

// Marks yields them, longest idle first.
func (p *Position) Marks() iter.Seq[Mark] {
	return func(yield func(Mark) bool) {
		if p.order == nil {
			return
		}
		for el := p.order.Front(); el != nil && yield(*el.Value.(*Mark)); el = el.Next() {
			continue
		}
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
