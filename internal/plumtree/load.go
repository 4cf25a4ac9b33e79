package plumtree

import "time"

// A source is busy if it brings busyBytes within one period.
const (
	busyBytes  = 64 << 10
	busyPeriod = 2 * time.Second
)

// load counts the busy sources of this period and the last.
type load struct {
	period        int32
	current, last int
}

// busyness is one source's part in the load.
type busyness struct {
	period    int32
	bytes     int32 // up to busyBytes
	busyUntil int32 // the first period in which it no longer counts
}

func (b busyness) at(now instant) bool { return int32(now/busyPeriod) < b.busyUntil }

func (l *load) roll(now instant) {
	switch period := int32(now / busyPeriod); {
	case period == l.period+1:
		*l = load{period: period, last: l.current}
	case period > l.period:
		*l = load{period: period}
	}
}

func (l *load) note(now instant, b *busyness, bytes int) {
	l.roll(now)
	if b.period != l.period {
		b.period, b.bytes = l.period, 0
	}
	if b.bytes = int32(min(int(b.bytes)+bytes, busyBytes)); b.bytes >= busyBytes && b.busyUntil < l.period+2 {
		b.busyUntil = l.period + 2
		l.current++
	}
}

func (l *load) busySources(now instant) int {
	l.roll(now)
	return max(l.current, l.last)
}

// BusySources returns how many publishers have lately sent enough to fill queues.
func (t *Tree) BusySources(now time.Time) int {
	t.setTime(now)
	return t.load.busySources(t.now)
}
