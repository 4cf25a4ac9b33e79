package bridge

import (
	"errors"
	"sync"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// Stats counts what a gateway has carried and dropped since it started.
// Later versions may add fields, here and to [Drops].
type Stats struct {
	ToSwarm    uint64 // messages from pubsub that were published in the swarm
	ToPubsub   uint64 // messages written to pubsub peers, once for each peer
	Duplicates uint64 // messages seen before, which is normal with several peers or gateways
	Queued     int    // messages waiting for their turn now, once for each peer
	Dropped    Drops

	// Interruptions counts the streams from pubsub peers that broke. What a peer
	// had for us then, or until its next stream, is lost and cannot be counted.
	Interruptions uint64
	// Silent is how many peers have a stream from us now, but none to us, so that
	// nothing comes from them. The gateway keeps asking them for one.
	Silent int
	// Limited is how many peers we reach now only through a relay that limits its
	// circuits. Stock pubsub nodes are silent on those.
	Limited int
	// Uncertain counts the gaps with [gossip.GapUncertain]. Messages of the swarm
	// may have been lost in each, and are not among the drops.
	Uncertain uint64
}

// Drops counts the messages that a gateway did not carry, by cause.
type Drops struct {
	// These were refused, from either side.
	Unsigned  uint64
	Forged    uint64 // the signature or the key is not the author's
	Malformed uint64
	Oversized uint64 // over pubsub's 1 MiB, its 512 KiB besides the payload, or the node's size limit

	// These were meant for the swarm.
	Rejected    uint64 // refused by our validator
	Undelivered uint64 // not confirmed by any neighbour, or received while ending

	// These were meant for pubsub.
	Missed     uint64 // reported to the gateway as a gap, other than an uncertain one
	Overflowed uint64 // a peer's queue was full; once for each such peer
	Unsent     uint64 // no peer was subscribed, or a peer's stream ended before their turn
}

// tally is Stats behind a lock, under which no other is taken.
type tally struct {
	mu sync.Mutex
	Stats
}

// add raises a counter of t.
func (t *tally) add(counter *uint64, n uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	*counter += n
}

func (t *tally) snapshot() Stats {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.Stats
}

// gap keeps an uncertain count, which is only a bound, out of the drops.
func (t *tally) gap(g *gossip.Gap) {
	if g.Reason == gossip.GapUncertain {
		t.add(&t.Uncertain, 1)
	} else {
		t.add(&t.Dropped.Missed, g.Count)
	}
}

// refused counts a message that err kept out.
func (t *tally) refused(err error) {
	counter := &t.Dropped.Undelivered
	switch {
	case errors.Is(err, errDuplicate):
		t.add(&t.Duplicates, 1)
		return
	case errors.Is(err, gossip.ErrRejected):
		counter = &t.Dropped.Rejected
	case errors.Is(err, errUnsigned):
		counter = &t.Dropped.Unsigned
	case errors.Is(err, errForged):
		counter = &t.Dropped.Forged
	case errors.Is(err, errMalformed):
		counter = &t.Dropped.Malformed
	case errors.Is(err, errOversized), errors.Is(err, gossip.ErrTooLarge):
		counter = &t.Dropped.Oversized
	}
	t.add(counter, 1)
	log.Debugw("gateway dropped a message", "err", err)
}
