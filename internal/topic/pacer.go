package topic

import (
	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// firstWindow is where a publisher starts after a silence, not knowing yet how many
// others start with it. Each confirmed byte adds one, up to the Tree's allowance.
const firstWindow = 256 << 10

// sentBatches is the sizes of some of our batches, oldest first, and their sum.
type sentBatches struct {
	queue deque.Deque[sentBatch]
	bytes int
}

type sentBatch struct {
	last uint64
	cost int
	at   instant
}

func (s *sentBatches) add(b *batch.Batch, now instant) {
	s.queue.PushBack(sentBatch{last: b.Last(), cost: b.Cost(), at: now})
	s.bytes += b.Cost()
}

func (s *sentBatches) dropThrough(seq uint64) {
	for s.queue.Len() > 0 && s.queue.Front().last <= seq {
		s.bytes -= s.queue.PopFront().cost
	}
}

// A pacer holds Publish back while more than a window of our bytes is unread anywhere
// in the swarm. A batch older than the patience no longer counts, so no reader can stop us.
type pacer struct {
	unread    sentBatches
	earned    int // how far the window has opened
	window    int
	sentAt    instant
	blocked   bool // Room last said no
	outwaited bool // since the last batch, we have waited out the patience
}

func (p *pacer) forget(read uint64, before instant) {
	p.unread.dropThrough(read)
	for q := &p.unread.queue; q.Len() > 0 && q.Front().at <= before; {
		if p.unread.dropThrough(q.Front().last); p.blocked {
			p.earned, p.outwaited = plumtree.MaxAllowance, true // The floor is a full window per patience.
		}
	}
}

func (p *pacer) grow(bytes int) { p.earned = min(p.earned+bytes, plumtree.MaxAllowance) }

// pace counts a batch that has just been sent.
func (l *ledger) pace(b *batch.Batch) {
	p := &l.pacer
	if l.now-p.sentAt >= plumtree.ScoutAfter && !p.outwaited {
		p.earned = 0
	}
	if p.sentAt, p.outwaited = l.now, false; l.cfg.Patience > 0 {
		p.unread.add(b, l.now)
	}
	l.updateWindow(true)
}

// updateWindow shares a quarter of the history among the busy publishers, so that a
// reader whom all of them wait for loses nothing. While a neighbour is there or on its
// way, what none has confirmed counts as unread.
func (l *ledger) updateWindow(attended bool) {
	read := l.tree.ReadByAll()
	if attended {
		read = min(read, l.lanes[treeLane].settled)
	}
	l.pacer.forget(read, l.now-l.cfg.Patience)
	share := max(firstWindow, l.capacity/4/max(1, l.tree.BusySources(l.time())))
	l.pacer.window = min(share, l.tree.Allowance(), firstWindow+l.pacer.earned)
}

// attended reports whether a neighbour may take our waiting messages. Seeking says
// that there is somebody left to try.
func (l *ledger) attended(seeking bool) bool {
	return l.linked() || seeking && l.now < l.heardAt+l.cfg.Timeout
}

// pinnable is the history, less up to an eighth for what it holds of other publishers.
func (l *ledger) pinnable() int {
	return l.capacity - min(l.history.HeldByOthers(l.cfg.Self.Publisher), l.capacity/8)
}

// makeRoom reports whether the history can pin a further message. If nobody is coming for
// the earlier ones, they give way.
func (l *ledger) makeRoom(size int, seeking bool) bool {
	for {
		used := l.history.Pinned() + l.unsealed
		if fits := used == 0 || used+size <= l.pinnable(); fits || l.history.Pinned() == 0 || l.attended(seeking) {
			return fits
		}
		l.abandonOldest()
	}
}

func (l *ledger) hasRoom(size int, seeking bool) bool {
	fits, p := l.makeRoom(size, seeking), &l.pacer
	l.updateWindow(l.attended(seeking))
	window := p.window
	if p.blocked {
		window -= min(window/4, batch.MaxBytes) // Room for a full batch, not for one more message.
	}
	p.blocked = !fits || l.cfg.Patience > 0 && p.unread.bytes+l.unsealed > window
	return !p.blocked
}

// slack returns how many more bytes surely have room, whatever the time, after hasRoom has said yes.
func (l *ledger) slack() int {
	slack := l.pinnable() - l.history.Pinned() - l.unsealed
	if l.cfg.Patience > 0 {
		slack = min(slack, l.pacer.window-l.pacer.unread.bytes-l.unsealed)
	}
	return slack
}

// roomAt is when time alone may next make hasRoom say yes.
func (l *ledger) roomAt() instant {
	at := never
	if !l.pacer.blocked {
		return at
	}
	if q := &l.pacer.unread.queue; q.Len() > 0 {
		at = q.Front().at + l.cfg.Patience
	}
	if aloneAt := l.heardAt + l.cfg.Timeout; aloneAt > l.now && !l.linked() {
		at = min(at, aloneAt)
	}
	return at
}
