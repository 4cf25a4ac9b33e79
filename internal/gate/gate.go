// Package gate decides which peers may open a stream: it knows who is blocked,
// who has lately misbehaved, how many streams await their hello, and whose frames
// must wait. It touches no stream, and its locks are the last in the order.
package gate

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
)

const (
	// How many inbound streams may wait for their hello, from one peer and from all.
	maxGreetingsPerPeer = 8
	maxGreetings        = 1024
	// maxRecords bounds the peers whose failures we remember. A further one is only reset.
	maxRecords = 4096
	// A peer is starved once this many of its frames have been refused memory, each within
	// starvedFor of the last. Before that the shortage may pass, and a retry loses nothing.
	starvedAfter = 3
	starvedFor   = time.Minute
)

// A Gate is safe for concurrent use.
type Gate struct {
	penalty time.Duration
	blocked sync.Map // peer.ID to struct{}; read for every batch
	checks  checks

	mu        sync.Mutex
	greetings map[peer.ID]int
	total     int // the sum of greetings
	records   map[peer.ID]record
}

// A record is what a peer's late failures still count for.
type record struct {
	penaltyEnd  time.Time
	refusals    int // of memory for its frames
	refusalsEnd time.Time
}

// New returns a gate that shuts a peer out for this long after a violation.
func New(penalty time.Duration) *Gate {
	return &Gate{
		penalty: penalty, greetings: make(map[peer.ID]int), records: make(map[peer.ID]record),
		checks: checks{origin: time.Now(), paidAt: make(map[peer.ID]time.Duration)},
	}
}

// Block shuts p out until Unblock.
func (g *Gate) Block(p peer.ID) { g.blocked.Store(p, struct{}{}) }

// Unblock reports whether p was blocked.
func (g *Gate) Unblock(p peer.ID) bool {
	_, was := g.blocked.LoadAndDelete(p)
	return was
}

// Blocked reports whether p is blocked.
func (g *Gate) Blocked(p peer.ID) bool {
	_, blocked := g.blocked.Load(p)
	return blocked
}

// Refusal says why there may be no stream with p now, or is nil.
func (g *Gate) Refusal(p peer.ID) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.Blocked(p):
		return fault.ErrBlocked
	case time.Now().Before(g.records[p].penaltyEnd):
		return fault.ErrPenalised
	}
	return nil
}

// Failed notes why a stream with p ended.
func (g *Gate) Failed(p peer.ID, cause error) {
	violation := errors.Is(cause, fault.ErrViolation)
	if !violation && !errors.Is(cause, fault.ErrFrameMemory) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(g.records, func(_ peer.ID, r record) bool { return !now.Before(r.penaltyEnd) && !now.Before(r.refusalsEnd) })
	r, known := g.records[p]
	if violation {
		r.penaltyEnd = now.Add(g.penalty)
	} else {
		r.refusals, r.refusalsEnd = r.refusals+1, now.Add(starvedFor)
	}
	if known || len(g.records) < maxRecords {
		g.records[p] = r
	}
}

// Starved reports whether the resource manager keeps refusing p's frames, so that
// another retry would only fail again.
func (g *Gate) Starved(p peer.ID) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.records[p].refusals >= starvedAfter && time.Now().Before(g.records[p].refusalsEnd)
}

// Enter counts an inbound stream that awaits its hello. Exit must follow a nil.
func (g *Gate) Enter(p peer.ID) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.total >= maxGreetings || g.greetings[p] >= maxGreetingsPerPeer {
		return fmt.Errorf("%w: too many streams await their hello", fault.ErrPenalised)
	}
	g.total++
	g.greetings[p]++
	return nil
}

// Exit undoes Enter.
func (g *Gate) Exit(p peer.ID) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.total--
	if g.greetings[p]--; g.greetings[p] == 0 {
		delete(g.greetings, p)
	}
}
