package sim

import (
	"math/rand/v2"
	"time"
)

const (
	minLatency, maxLatency = 10 * time.Millisecond, 50 * time.Millisecond
	// With regions, this much is added to the distance between them.
	minLocal, maxLocal = 2 * time.Millisecond, 12 * time.Millisecond
)

// distances are the one-way milliseconds between five regions, laid out like eastern
// and western North America, Europe, East Asia and South America.
var distances = [...][5]int{
	{0, 30, 38, 80, 58},
	{30, 0, 68, 52, 85},
	{38, 68, 0, 100, 92},
	{80, 52, 100, 0, 103},
	{58, 85, 92, 103, 0},
}

// lostRegion is the one that an outage takes: the most central, with the first node in it.
const lostRegion = 0

// regionOf deals out the addresses evenly, but not so that every fifth shares a region.
func regionOf(address int) int { return (address + address/len(distances)) % len(distances) }

// latency is fixed for each pair of addresses, without a table of all pairs.
func (w *world) latency(a, b *node) time.Duration {
	pair := uint64(min(a.address, b.address))<<32 | uint64(max(a.address, b.address))
	draw := rand.NewPCG(w.cfg.Seed, pair*0x9e3779b97f4a7c15).Uint64()
	if w.cfg.Regions {
		apart := time.Duration(distances[regionOf(a.address)][regionOf(b.address)]) * time.Millisecond
		return apart + minLocal + time.Duration(draw%uint64(maxLocal-minLocal))
	}
	return minLatency + time.Duration(draw%uint64(maxLatency-minLatency))
}
