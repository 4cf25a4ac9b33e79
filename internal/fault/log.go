package fault

import (
	"errors"
	"sync/atomic"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
)

// Log is the module's logger. Its output can block, so call it under no lock.
var Log = logging.Logger("gossip")

// A PeerLog logs what peers cause, at a rate that they cannot raise. Each level has
// its own allowance, so that lines nobody sees do not displace those above.
type PeerLog struct{ warn, info, debug throttle }

type throttle struct {
	limiter *rate.Limiter
	omitted atomic.Uint64
}

// NewPeerLog returns the log of one node.
func NewPeerLog() *PeerLog {
	return &PeerLog{
		warn:  throttle{limiter: rate.NewLimiter(1, 10)},
		info:  throttle{limiter: rate.NewLimiter(1, 10)},
		debug: throttle{limiter: rate.NewLimiter(5, 50)},
	}
}

// StreamError logs why a stream with p failed, or never opened.
func (l *PeerLog) StreamError(p peer.ID, err error) {
	switch {
	case errors.Is(err, ErrViolation), errors.Is(err, ErrResources):
		l.warn.printf(Log.Warnf, "reset stream", p, err)
	case errors.Is(err, ErrLimited), errors.Is(err, ErrStalled):
		l.info.printf(Log.Infof, "dropped peer", p, err)
	default:
		l.debug.printf(Log.Debugf, "stream failed", p, err)
	}
}

func (t *throttle) printf(logf func(string, ...any), what string, p peer.ID, err error) {
	if !t.limiter.Allow() {
		t.omitted.Add(1)
	} else if omitted := t.omitted.Swap(0); omitted > 0 {
		logf("%s: peer %s: %.512q (%d lines omitted before this one)", what, p, err.Error(), omitted)
	} else {
		logf("%s: peer %s: %.512q", what, p, err.Error())
	}
}
