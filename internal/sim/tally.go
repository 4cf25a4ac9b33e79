package sim

import "time"

// A tally sums up the deliveries to honest nodes of the messages published since some time.
type tally struct {
	since     instant
	latencies []int // by whole milliseconds
	hops      []int
	all       int     // deliveries, whenever published
	copies    float64 // payloads received, likewise
	gaps      int
}

func (t *tally) note(n *node, m *message, hops int) {
	if !n.honest() {
		return
	}
	t.all++
	if m.born >= max(t.since, n.joined) {
		*at(&t.latencies, int((n.w.now-m.born)/time.Millisecond))++
		*at(&t.hops, hops)++
	}
}

// quantile returns the least index that has the share q of a histogram at or below it.
func quantile(histogram []int, q float64) int {
	total := 0
	for _, n := range histogram {
		total += n
	}
	seen := 0
	for i, n := range histogram {
		if seen += n; float64(seen) >= q*float64(total) {
			return i
		}
	}
	return 0
}
