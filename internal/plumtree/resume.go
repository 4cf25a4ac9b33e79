package plumtree

import (
	"iter"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// To resume is to wake from a long sleep in which every source was forgotten.

// ResumeFrom is called before any link comes up. We are owed all that we ask for, and
// were last in touch at heard. Each mark is how far a source was read, and when that was published.
func (t *Tree) ResumeFrom(heard time.Duration, marks iter.Seq2[Position, time.Duration]) {
	t.joined, t.up.resumed = t.sources.since, true
	t.up.notices.outage = &notice{Position: Position{Seq: 1}, born: heard, at: never, suspect: true}
	for at, born := range marks {
		t.sources.bookmarks.note(at.Source, bookmark{reached: at.Seq, at: born})
		t.up.notices.remember(at, born)
	}
}

// rewind takes a source back to the start of a batch that a mark has cut. The readers' own
// positions keep them from getting that part again.
func (u *upstream) rewind(s *source, b *batch.Batch) {
	if u.resumed && s.phase == started && s.last == nil && s.received == s.delivered && b.First <= s.received && s.received < b.Last() {
		s.received, s.delivered, s.read = b.First-1, b.First-1, b.First-1
	}
}

// Heard returns when we last heard from a neighbour, or if we may have missed something
// since an earlier time, that time and true.
func (t *Tree) Heard() (at time.Duration, doubts bool) {
	at = t.joined
	for l := range t.links.all {
		at = max(at, l.heardAt)
	}
	if n := t.up.notices.outage; n != nil && t.up.suspects(n) {
		at, doubts = min(at, n.born), n.at != never
	}
	for _, n := range t.up.notices.suspects {
		if t.up.suspects(n) {
			at, doubts = min(at, n.born), true
		}
	}
	return at, doubts
}

// AccountsFrom returns since when [Tree.Missing] knows of every message.
func (t *Tree) AccountsFrom() time.Duration {
	return max(0, t.up.notices.toldAt, t.sources.forgotThrough)
}

// Missing comes before a Replay since a time, for a reader that is owed all of that but for what
// reached says. It counts what such a reader lacks before each source's first batch in the Replay.
func (t *Tree) Missing(since time.Duration, reached func(batch.Source) (uint64, bool), lost func(Loss), uncertain func(batch.Source, uint64)) {
	for _, s := range t.sources.activeSince(since) {
		if s.phase != started {
			continue
		}
		held, born := s.told()+1, s.deliveredAt
		if entries := s.log.BornSince(since); len(entries) > 0 {
			held, born = entries[0].Batch.First, entries[0].Born
		}
		seq, listed := reached(s.id)
		if !listed {
			share := s.log.ShareSince(since)
			if seq = min(share.Sure, held) - 1; share.Maybe <= seq {
				uncertain(s.id, seq+1-share.Maybe)
			}
		}
		if seq+1 < held {
			lost(Loss{s.id, seq + 1, held - seq - 1, born})
		}
	}
}

// Reassure ends the search for what we may have missed between a time and our start, since a store has supplied that.
func (t *Tree) Reassure(from time.Duration) { t.up.notices.suppliedFrom = from }

// AnnouncedAt returns by when the neighbours will have announced the past that we ask for,
// or false if there are none. If they are all too young for it, others get time to link.
func (t *Tree) AnnouncedAt(othersMayHelp bool) (at time.Duration, ok bool) {
	at = never
	for l := range t.links.all {
		if l.phase == open && !l.isWriter() {
			wait := 3*l.rtt + 2*minGraftWait
			if othersMayHelp && l.horizon > max(t.sources.since, -t.cfg.HistoryAge) {
				wait += holeGrace + 6*l.rtt
			}
			at = min(at, l.upAt+wait)
		}
	}
	return at, at != never
}

// Announced returns what the neighbours have named that we have yet to deliver or to count in a gap.
func (t *Tree) Announced() (all []Position) {
	for l := range t.links.all {
		for _, s := range l.liveSources() {
			if has := s.edge(l).has; s != t.sources.own && has > s.delivered {
				all = append(all, Position{s.id, has})
			}
		}
	}
	return all
}

// Synced notes that Env.Stored has more to say of a source.
func (t *Tree) Synced(now time.Time, id batch.Source) {
	t.setTime(now)
	if s := t.sources.byID[id]; s != nil && s != t.sources.own {
		t.report.changed(s)
	}
}
