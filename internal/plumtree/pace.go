package plumtree

import (
	"time"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

const (
	// maxWindow is how much a lone publisher may have unread.
	maxWindow = 8 << 20
	// firstWindow is where a publisher starts after a silence, not knowing yet
	// how many others start with it. Each confirmed byte adds one.
	firstWindow = 256 << 10

	// A source is busy if it brings busyBytes within one period.
	busyBytes  = 64 << 10
	busyPeriod = 2 * time.Second
)

// Room reports whether a message of this size may be admitted now. If not, the
// answer can change with any later call, Tick included. Seeking says that a
// neighbour may be about to come.
func (t *Tree) Room(now time.Time, size int, direct, seeking bool) bool {
	t.setTime(now)
	o := &t.own
	if direct {
		return o.directBytes+o.unsealed <= t.parkLimit()
	}
	attended := t.Linked() || seeking && t.now < o.progressAt+t.cfg.Timeout
	fits := func() bool {
		used := o.unconfirmed + o.unsealed
		return used == 0 || used+size <= t.capacity
	}
	for !attended && !fits() && o.unconfirmed > 0 {
		t.dropUnconfirmed(o.oldestUnconfirmed())
	}
	t.pace.forget(t.readByAll(attended), t.now-t.cfg.Patience)
	window := t.window()
	if t.pace.blocked {
		window -= min(window/4, batch.MaxBytes) // Room for a full batch, not for one more message.
	}
	t.pace.blocked = !fits() || t.cfg.Patience > 0 && t.pace.bytes+o.unsealed > window
	return !t.pace.blocked
}

// Slack returns how many more bytes surely have Room, whatever the time, after
// it has said yes. It spares a fast publisher the clock.
func (t *Tree) Slack() int {
	o := &t.own
	slack := t.capacity - o.unconfirmed - o.unsealed
	if t.cfg.Patience > 0 {
		slack = min(slack, t.pace.window-t.pace.bytes-o.unsealed)
	}
	return slack
}

// readByAll is how far every reader that counts has got with our messages.
// While a neighbour is there or on its way, what none has confirmed is unread.
func (t *Tree) readByAll(attended bool) uint64 {
	read := t.readBelow(t.own.source, nil)
	if attended {
		read = min(read, t.own.settled)
	}
	return read
}

// window shares a quarter of the history among the busy publishers, so that a
// reader whom all of them wait for loses nothing.
func (t *Tree) window() int {
	share := max(firstWindow, t.capacity/4/t.load.busySources(t.now))
	t.pace.window = min(share, t.parkLimit(), firstWindow+t.pace.earned)
	return t.pace.window
}

// roomAt is when time alone may next make Room say yes.
func (t *Tree) roomAt() instant {
	at := never
	if !t.pace.blocked {
		return at
	}
	if t.pace.unread.Len() > 0 {
		at = t.pace.unread.Front().at + t.cfg.Patience
	}
	if lonelyAt := t.own.progressAt + t.cfg.Timeout; lonelyAt > t.now && !t.Linked() {
		at = min(at, lonelyAt)
	}
	return at
}

// A pacer counts our bytes that are neither read nor older than the patience.
type pacer struct {
	unread  deque.Deque[pacedBatch]
	bytes   int
	earned  int // how far the window has opened
	window  int
	blocked bool
	stalled bool // the last silence was a wait for readers
}

type pacedBatch struct {
	last uint64
	cost int
	at   instant
}

func (p *pacer) add(b *batch.Batch, now instant) {
	p.unread.PushBack(pacedBatch{last: b.Last(), cost: b.Cost(), at: now})
	p.bytes += b.Cost()
}

func (p *pacer) forget(read uint64, before instant) {
	for p.unread.Len() > 0 && (p.unread.Front().last <= read || p.unread.Front().at <= before) {
		oldest := p.unread.PopFront()
		p.bytes -= oldest.cost
		if oldest.last > read && p.blocked {
			p.earned, p.stalled = maxWindow, true // The floor is a full window per patience.
		}
	}
}

func (p *pacer) grow(bytes int) { p.earned = min(p.earned+bytes, maxWindow) }

// resume notes a batch, which may end a silence.
func (p *pacer) resume(afterSilence bool) {
	if afterSilence && !p.stalled {
		p.earned = 0
	}
	p.stalled = false
}

// load counts the busy sources of this period and the last.
type load struct {
	period        int64
	current, last int
}

// busyness is one source's part in the load.
type busyness struct {
	period    int64
	bytes     int
	busyUntil int64 // the first period in which it no longer counts
}

func (l *load) roll(now instant) {
	switch period := int64(now / busyPeriod); {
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
	if b.bytes += bytes; b.bytes >= busyBytes && b.busyUntil < l.period+2 {
		b.busyUntil = l.period + 2
		l.current++
	}
}

func (l *load) isBusy(now instant, b busyness) bool { return int64(now/busyPeriod) < b.busyUntil }

func (l *load) anyBusy(now instant) bool {
	l.roll(now)
	return l.current+l.last > 0
}

func (l *load) busySources(now instant) int {
	l.roll(now)
	return max(1, l.current, l.last)
}
