package sim

import (
	"math/rand/v2"
	"time"
)

const minLatency, maxLatency = 10 * time.Millisecond, 50 * time.Millisecond

// latency is fixed for each pair of addresses, without a table of all pairs.
func (w *world) latency(a, b *node) time.Duration {
	pair := uint64(min(a.address, b.address))<<32 | uint64(max(a.address, b.address))
	draw := rand.NewPCG(w.cfg.Seed, pair*0x9e3779b97f4a7c15).Uint64()
	return minLatency + time.Duration(draw%uint64(maxLatency-minLatency))
}
