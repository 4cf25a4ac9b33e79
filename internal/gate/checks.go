package gate

import (
	"maps"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// FreeChecks is how many fruitless signature checks a peer may cause at once.
	FreeChecks = 4096
	// CheckEvery is how often it earns another, which makes about 3% of a core.
	CheckEvery = 2 * time.Millisecond
	// slowKeyWeight is what one check counts for if the key is too long to fit its peer ID: RSA or ECDSA.
	slowKeyWeight = 8
)

// checks is each peer's budget of signature checks that bring nothing new. It refills with
// time, and with every check that does bring news, whoever caused it: an honest peer loses
// races for the same batch, and so wastes in proportion to the node's useful work.
type checks struct {
	mu      sync.Mutex
	origin  time.Time
	earned  time.Duration             // by useful checks; the budgets' clock is this far ahead
	paidAt  map[peer.ID]time.Duration // when, on that clock, a budget is full again
	sweptAt time.Time
}

func (c *checks) clock() time.Duration { return time.Since(c.origin) + c.earned }

// account returns p, or the name of the one budget for all who find the table full.
func (c *checks) account(p peer.ID) peer.ID {
	if _, known := c.paidAt[p]; known || len(c.paidAt) < maxRecords {
		return p
	}
	return ""
}

// Checked notes that p made us check a signature, and whether that brought news.
// The signer is empty if it is not known.
func (g *Gate) Checked(p, signer peer.ID, news bool) {
	cost := CheckEvery
	if signer == "" || signer[0] != 0 { // not an identity multihash
		cost *= slowKeyWeight
	}
	c := &g.checks
	c.mu.Lock()
	defer c.mu.Unlock()
	if news {
		c.earned += cost
		return
	}
	now := c.clock()
	if time.Since(c.sweptAt) >= time.Second {
		c.sweptAt = time.Now()
		maps.DeleteFunc(c.paidAt, func(_ peer.ID, at time.Duration) bool { return at <= now })
	}
	p = c.account(p)
	c.paidAt[p] = max(c.paidAt[p], now) + cost
}

// Pause returns how long p's next frame must wait, on whichever stream it comes.
func (g *Gate) Pause(p peer.ID) time.Duration {
	c := &g.checks
	c.mu.Lock()
	defer c.mu.Unlock()
	return max(0, c.paidAt[c.account(p)]-c.clock()-FreeChecks*CheckEvery)
}
