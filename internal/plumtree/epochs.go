package plumtree

import (
	"slices"
	"time"
)

// A publisher that restarts has a new epoch, and so a new source. Its first message waits
// until we have delivered what we know of in the earlier ones. Two live epochs do not
// block each other: the one that began first has soon signed something later.

const (
	// maxPendingEpochs is how many sources of one publisher are kept in order.
	maxPendingEpochs = 1024
	// epochPoll is how often an epoch that waits looks at the others.
	epochPoll = 20 * time.Millisecond
)

// setPending notes whether we know of messages in s that we have yet to deliver.
func (u *upstream) setPending(s *source, pending bool) {
	epochs := u.pending[s.id.Publisher]
	switch was := s.pendingSince != never; {
	case pending && !was:
		if s.pendingSince = u.now; len(epochs) < maxPendingEpochs {
			u.pending[s.id.Publisher] = append(epochs, s)
		}
	case !pending && was:
		s.pendingSince = never
		if epochs = slices.DeleteFunc(epochs, func(other *source) bool { return other == s }); len(epochs) > 0 {
			u.pending[s.id.Publisher] = epochs
		} else {
			delete(u.pending, s.id.Publisher)
		}
	}
}

// awaitsEarlierEpoch reports whether s must not start yet. The wait ends once the
// other epoch has stood still for the peer timeout.
func (u *upstream) awaitsEarlierEpoch(s *source) bool {
	if s.phase != verified {
		return false
	}
	signed, since := s.top.Time, min(s.pendingSince, u.now)
	if len(s.early) > 0 {
		signed = s.early[0].Batch.Time
	}
	earlier := func(other *source) bool {
		switch {
		case other == s:
			return false
		case other.top != nil:
			return other.top.Time < signed && u.now < max(since, other.deliveredAt, other.judgedAt)+u.cfg.Timeout
		}
		// Only its header can say which came first.
		return u.now < since+u.cfg.Timeout && slices.ContainsFunc(other.edges, func(e edge) bool { return e.claim > 0 && e.floor <= e.claim })
	}
	return slices.ContainsFunc(u.pending[s.id.Publisher], earlier) ||
		u.now < since+u.cfg.Timeout && slices.ContainsFunc(u.notices.suspects, func(n *notice) bool {
			other := u.sources.byID[n.Source] // Once it has a header, that says which came first.
			return n.Source.Publisher == s.id.Publisher && n.Source != s.id && u.suspects(n) && (other == nil || other.top == nil)
		})
}
