package sim

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

// An outbox is what one node has published, and what became of it everywhere.
type outbox struct {
	waiting   [][]byte // payloads that had no room yet
	messages  []*message
	cursors   []cursor // by the receiver's serial
	settled   uint64
	directs   uint64 // published to the neighbours only
	directsAt map[*node]uint64
	builder   batch.Builder
}

// A message is one broadcast payload.
type message struct {
	born      instant
	confirmed bool
	hops      []uint8 // by the receiver's serial: 1 at the publisher, 0 where it is not, or stubbed
}

// stubbed stands for the hops of a message that was reported as rejected.
const stubbed = 255

// A cursor is how far one node has been told of one publisher's messages.
type cursor struct {
	first, next uint32 // zero before the first delivery
	lost        uint32 // gaps before the first delivery
}

// at returns the element i of a slice that grows as nodes come.
func at[T any](list *[]T, i int) *T {
	if i >= len(*list) {
		*list = append(*list, make([]T, i+1-len(*list))...)
	}
	return &(*list)[i]
}

func (n *node) openOutbox() *outbox {
	if n.outbox == nil {
		n.outbox = &outbox{directsAt: map[*node]uint64{}}
		n.w.publishers = append(n.w.publishers, n)
	}
	return n.outbox
}

// publish sends the payloads as soon as there is room, in as few batches as may be.
func (n *node) publish(payloads ...[]byte) {
	o := n.openOutbox()
	o.waiting = append(o.waiting, payloads...)
	n.stepped()
}

func (n *node) flush() {
	o, now := n.outbox, n.w.time()
	for len(o.waiting) > 0 && !n.leaving && n.Room(now, len(o.waiting[0]), false) {
		payload := o.waiting[0]
		o.waiting = o.waiting[1:]
		if !o.builder.Fits(len(payload)) {
			n.seal(uint64(len(o.messages)), false)
		}
		n.Tree.Admit(len(payload), false)
		o.builder.Add(payload)
		o.messages = append(o.messages, &message{born: n.w.now, hops: make([]uint8, len(n.w.nodes))})
	}
	if o.builder.Count() > 0 {
		n.seal(uint64(len(o.messages)), false)
	}
}

// publishDirect sends one payload to the neighbours only, if there is room.
func (n *node) publishDirect(payload []byte) {
	if o := n.openOutbox(); n.Room(n.w.time(), len(payload), true) {
		o.directs = n.Tree.Admit(len(payload), true)
		o.builder.Add(payload)
		n.seal(o.directs, true)
	}
	n.stepped()
}

// seal publishes what the builder holds. Nobody lies here, so nothing is signed.
func (n *node) seal(last uint64, direct bool) {
	first := last + 1 - uint64(n.outbox.builder.Count())
	b, err := n.outbox.builder.Build(batch.Header{Source: n.source(), Direct: direct, First: first, Time: n.w.time().UnixNano()})
	if err != nil {
		n.w.violated("%s cannot build a batch: %v", n, err)
		return
	}
	n.Tree.Publish(n.w.time(), b)
}

func (n *node) Settled(direct bool, count uint64, outcome plumtree.Outcome) {
	o := n.outbox
	if direct {
		return
	}
	if o.settled+count > uint64(len(o.messages)) {
		n.w.violated("%s settles %d messages, having published %d", n, o.settled+count, len(o.messages))
		return
	}
	for _, m := range o.messages[o.settled:][:count] {
		m.confirmed = outcome == plumtree.Confirmed
		if m.confirmed && !m.reachedOtherThan(n) {
			n.w.violated("%s has a confirmation for a message that nobody got", n)
		}
	}
	o.settled += count
}

func (m *message) reached(n *node) bool {
	return n.serial < len(m.hops) && m.hops[n.serial] != 0 && m.hops[n.serial] != stubbed
}

func (m *message) reachedOtherThan(publisher *node) bool {
	for _, n := range publisher.w.nodes {
		if n != publisher && m.reached(n) {
			return true
		}
	}
	return false
}

// Deliver checks the order of a batch, and records how it came.
func (n *node) Deliver(d plumtree.Delivery) (readers int) {
	w, b := n.w, d.Batch
	publisher := w.nodes[b.Epoch]
	o := publisher.outbox
	if b.Direct {
		if b.First <= o.directsAt[n] || d.Via != b.Publisher {
			w.violated("%s gets direct message %d of %s again, or from afar", n, b.First, publisher)
		}
		o.directsAt[n] = b.Last()
		return 0
	}
	c := at(&o.cursors, n.serial)
	if c.next == 0 && uint64(c.lost) < b.First {
		c.first = uint32(b.First) - c.lost
	} else if uint64(c.next) != b.First {
		w.violated("%s gets message %d of %s, when %d is next", n, b.First, publisher, max(c.next, c.lost+1))
	}
	c.next = uint32(b.Last()) + 1
	for seq, item := range b.All() {
		m := o.messages[seq-1]
		hops := uint8(1)
		if item.Stub {
			hops = stubbed
		} else if n != publisher {
			hops = min(*at(&m.hops, w.current[d.Via].serial), stubbed-2) + 1
			w.tally.note(n, m, int(hops)-1)
		}
		*at(&m.hops, n.serial) = hops
	}
	return 0
}

func (n *node) Lost(source batch.Source, count uint64) {
	publisher := n.w.nodes[source.Epoch]
	c := at(&publisher.outbox.cursors, n.serial)
	if c.next == 0 {
		c.lost += uint32(count)
	} else {
		c.next += uint32(count)
	}
	if count == 0 || int(max(c.lost+1, c.next)) > len(publisher.outbox.messages)+1 {
		n.w.violated("%s is told of a gap of %d in messages that %s never published", n, count, publisher)
	}
	n.w.tally.gaps += int(count)
}

// A tally sums up the deliveries of the messages published since some time.
type tally struct {
	since     instant
	latencies []int // by whole milliseconds
	hops      []int
	all       int // deliveries, whenever published
	copies    int // payloads received, likewise
	gaps      int
}

func (t *tally) note(n *node, m *message, hops int) {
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
