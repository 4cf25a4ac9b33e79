package fault

import (
	"errors"
	"strings"
	"sync/atomic"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"golang.org/x/time/rate"
)

// Log is the module's logger. Its output can block, so call it under no lock.
var Log = logging.Logger("gossip")

// A PeerLog logs what peers cause, at a rate that they cannot raise. Each level has
// its own allowance, so that lines nobody sees do not displace those above.
//
// Few users see the log, so it also counts what they must learn of.
type PeerLog struct {
	warn, info, debug throttle
	disk              *rate.Limiter

	violations, resources, limited, duplicateID, discovery, record, store atomic.Uint64
}

// Warnings is a PeerLog's counts. The root's type of that name describes the fields.
type Warnings struct{ Violations, Resources, Limited, DuplicateID, Discovery, Record, Store uint64 }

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
		disk:  rate.NewLimiter(0.1, 3),
	}
}

// StreamError logs why a stream with p failed, or never opened.
func (l *PeerLog) StreamError(p peer.ID, err error) {
	switch {
	case errors.Is(err, ErrViolation):
		l.violations.Add(1)
	case errors.Is(err, ErrResources), refusedByManager(err):
		l.resources.Add(1)
	case errors.Is(err, ErrLimited):
		l.limited.Add(1)
	case errors.Is(err, ErrDuplicateID):
		l.duplicateID.Add(1)
	}
	switch {
	case errors.Is(err, ErrViolation), errors.Is(err, ErrResources), errors.Is(err, ErrDuplicateID):
		l.warn.printf(Log.Warnf, "reset stream", p, err)
	case errors.Is(err, ErrLimited), errors.Is(err, ErrStalled):
		l.info.printf(Log.Infof, "dropped peer", p, err)
	default:
		l.debug.printf(Log.Debugf, "stream failed", p, err)
	}
}

// refusedByManager reports whether the host's resource manager refused a dial or a stream
// of ours. Its limits for an IP address have no error that can be matched.
func refusedByManager(err error) bool {
	text := err.Error()
	return errors.Is(err, network.ErrResourceLimitExceeded) ||
		strings.Contains(text, "rate limit exceeded") || strings.Contains(text, "per ip limit exceeded")
}

// DiscoveryError logs a failed call of the discovery.
func (l *PeerLog) DiscoveryError(topic string, err error) {
	l.discovery.Add(1)
	Log.Debugf("discovery for topic %q: %.512q", topic, err.Error())
}

// RecordError logs that our addresses could not be signed.
func (l *PeerLog) RecordError(err error) {
	l.record.Add(1)
	Log.Error(err)
}

// StoreError logs that the store has failed a topic.
func (l *PeerLog) StoreError(topic string, err error) {
	if l.store.Add(1); l.disk.Allow() {
		Log.Errorf("the store of topic %q: %v", topic, err)
	}
}

// Warnings returns the counts so far.
func (l *PeerLog) Warnings() Warnings {
	return Warnings{l.violations.Load(), l.resources.Load(), l.limited.Load(), l.duplicateID.Load(), l.discovery.Load(), l.record.Load(), l.store.Load()}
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
