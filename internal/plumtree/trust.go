package plumtree

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// A feeder has promised us its source. It keeps that promise by bringing news, and breaks it
// if we have to get the news from another. An honest one may only be waiting for its own
// parent, so it is forgiven when its copy comes. This file writes that into the book of
// standing, and reads from it whom to rely on and how long to wait.

// doubtful is the score below which we count on no promise of a neighbour. It is still
// asked, which costs at worst a copy, and so can earn its place back.
const doubtful = -0.2

// forgiveness is how long after another's copy a feeder's own still counts as a promise kept.
const forgiveness = 2 * time.Second

func (t *tables) score(l *link) float64 { return t.cfg.Standing.Of(t.now, l.peer).Score() }

func (t *tables) doubts(l *link) bool {
	return t.score(l) < doubtful || !t.proven(l) && t.cfg.Standing.Wary(t.now)
}

func (t *tables) proven(l *link) bool { return t.cfg.Standing.Of(t.now, l.peer).Proven() }

// noteSupply takes a job that is news, before its source moves on. Its supplier's turn, and
// a stripper's, comes with our verdict. A publisher could have kept it from the other feeders.
func (u *upstream) noteSupply(j *Job) {
	s, l := j.source, j.link
	if j.supplied = true; s.waitingSince == never {
		return
	}
	j.took = u.now - max(s.waitingSince, s.askedAt)
	u.usualDelay += (j.took - u.usualDelay) / time.Duration(min(u.delays+1, 8))
	if u.delays++; s.parent == l || l.peer == s.id.Publisher {
		return
	}
	for other := range u.links.of(s) {
		if other != l && other != j.stripper && s.edge(other).supply == eager && u.now-s.waitingSince > other.rtt {
			u.blame(s, other)
		}
	}
}

// noteVerdict takes a job that is being accepted. What we reject earns nobody anything.
func (u *upstream) noteVerdict(j *Job) {
	b := j.Batch
	if j.supplied && b.Stubs < int(b.Count) {
		u.cfg.Standing.Kept(u.now, j.link.peer, j.took)
	}
	if l := j.stripper; l != nil && l.phase != closed && b.Stubs < j.stripped {
		u.blame(j.source, l)
	}
}

// blameStrangers does not wait for another to supply what feeders that have never sent us
// anything are long overdue with. Among many such, we might never get to ask that other.
func (u *upstream) blameStrangers(s *source) {
	for l := range u.links.of(s) {
		if e := s.edge(l); e.supply == eager && e.claim > s.received && u.now-s.waitingSince >= busyGraftWait && !u.proven(l) && !u.env.Receiving(l.peer) {
			u.blame(s, l)
		}
	}
}

// blame counts one broken promise for each Graft, however many batches it spans.
func (u *upstream) blame(s *source, l *link) {
	if e := s.edge(l); !e.blamed {
		e.blamed = true
		u.cfg.Standing.Broken(u.now, l.peer)
	}
}

// judgeCopy takes a batch that we had already.
func (u *upstream) judgeCopy(s *source, l *link, b *batch.Batch) {
	e := s.edge(l)
	if en := s.log.After(b.First - 1); b.Lacks(u.cfg.MaxMessageSize) {
		if en != nil && en.Batch.First == b.First && en.Batch.Stubs < b.Stubs {
			u.blame(s, l)
		}
	} else if e.blamed && u.justFetched(s, b) {
		e.blamed = false
		u.cfg.Standing.Late(u.now, l.peer)
	}
}

// justFetched reports whether b is what another has just supplied. Its signature was not checked.
func (u *upstream) justFetched(s *source, b *batch.Batch) bool {
	if en := s.log.After(b.First - 1); en != nil {
		return en.Batch.Root == b.Root && en.Stored >= s.askedAt && u.now-en.Stored < forgiveness
	}
	return slices.ContainsFunc(s.line.jobs, func(j *Job) bool { return j.Batch != nil && j.Batch.Root == b.Root })
}

// promiseTime is how long l may take over a batch that it has scouted.
func (u *upstream) promiseTime(l *link) time.Duration {
	if u.delays == 0 {
		return busyGraftWait
	}
	return min(2*max(u.cfg.Standing.Of(u.now, l.peer).Delay, u.usualDelay)+l.rtt, busyGraftWait)
}
