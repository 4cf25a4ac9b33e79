// Package gate decides which peers may open a stream: it knows who is blocked,
// who has lately misbehaved, and how many streams await their hello. It touches
// no stream, and its lock is the last in the order.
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
	// maxPenalties bounds the peers whose return we delay. A further one is only reset.
	maxPenalties = 4096
)

// A Gate is safe for concurrent use.
type Gate struct {
	penalty time.Duration
	blocked sync.Map // peer.ID to struct{}; read for every batch

	mu        sync.Mutex
	greetings map[peer.ID]int
	total     int // the sum of greetings
	penalties map[peer.ID]time.Time
}

// New returns a gate that shuts a peer out for this long after a violation.
func New(penalty time.Duration) *Gate {
	return &Gate{penalty: penalty, greetings: make(map[peer.ID]int), penalties: make(map[peer.ID]time.Time)}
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
	case time.Now().Before(g.penalties[p]):
		return fault.ErrPenalised
	}
	return nil
}

// Failed notes why a stream with p ended.
func (g *Gate) Failed(p peer.ID, cause error) {
	if !errors.Is(cause, fault.ErrViolation) {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(g.penalties, func(_ peer.ID, until time.Time) bool { return !now.Before(until) })
	if len(g.penalties) < maxPenalties {
		g.penalties[p] = now.Add(g.penalty)
	}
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
