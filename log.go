package gossip

import (
	"errors"
	"sync/atomic"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
)

var log = logging.Logger("gossip")

// peerLog logs what peers cause, at a rate that they cannot raise. Each level has
// its own allowance, so that lines nobody sees do not crowd out those above.
type peerLog struct{ warn, info, debug throttle }

type throttle struct {
	limiter *rate.Limiter
	omitted atomic.Uint64
}

func newPeerLog() *peerLog {
	return &peerLog{
		warn:  throttle{limiter: rate.NewLimiter(1, 10)},
		info:  throttle{limiter: rate.NewLimiter(1, 10)},
		debug: throttle{limiter: rate.NewLimiter(5, 50)},
	}
}

// streamError logs why a stream with p failed, or never opened.
func (l *peerLog) streamError(p peer.ID, err error) {
	switch {
	case errors.Is(err, errViolation), errors.Is(err, errResources):
		l.warn.printf(log.Warnf, "reset stream", p, err)
	case errors.Is(err, errLimited), errors.Is(err, errStalled):
		l.info.printf(log.Infof, "dropped peer", p, err)
	default:
		l.debug.printf(log.Debugf, "stream failed", p, err)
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
