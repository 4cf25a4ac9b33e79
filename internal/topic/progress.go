package topic

import (
	"math"
	"slices"
)

// slowTimeouts bounds the wait for a link that moves bytes and completes nothing.
const slowTimeouts = 30

// progress is a wait that lasts while an amount shrinks at least once in each peer timeout.
type progress struct {
	left     uint64
	shrankAt instant
	until    instant // when to look again
	timedOut bool    // for good
}

func (t *Topic) newProgress() progress {
	return progress{left: math.MaxUint64, shrankAt: t.now, until: t.now + t.cfg.Timeout}
}

// over notes how much is left, and reports whether to stop waiting for it.
func (t *Topic) over(p *progress, left uint64) bool {
	if left < p.left || p.left == 0 {
		p.shrankAt, p.until = t.now, t.now+t.cfg.Timeout
	}
	p.left = left
	switch {
	case left == 0 || p.timedOut || len(t.neighbors) == 0 && !t.seeking() && !t.retention.busy():
		return true
	case t.now < p.until:
	case t.now-p.shrankAt < slowTimeouts*t.cfg.Timeout && (slices.ContainsFunc(t.Neighbors(), t.env.Moving) || t.tree.PiecesMove(t.time())):
		p.until = t.now + t.cfg.Timeout
	default:
		p.timedOut = true
	}
	return p.timedOut
}
