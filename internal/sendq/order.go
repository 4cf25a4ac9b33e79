package sendq

import (
	"maps"
	"math"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// controlCost is what a queued message other than Data is taken to cost.
const controlCost = 96

type entry struct {
	wire.Addressed
	cost  int
	order uint64
}

// A flow is the data that must keep its order: one publisher's in one topic.
type flow struct {
	topic     string
	publisher peer.ID
}

func flowOf(topic string, d wire.Data) flow { return flow{topic, d.Batch.Publisher} }

// ordered keeps messages in the order that the wire allows. Control messages keep
// their order and overtake data, except that one which [wire.FollowsData] waits, with
// those behind it, for the data queued before it. Quiet data overtakes that of other
// flows, and all data overtakes pieces, which have no order with anything.
type ordered struct {
	control, quiet, bulk, pieces      deque.Deque[entry]
	inBulk                            map[flow]int // how many entries
	dataBytes, quietBytes, pieceBytes int          // the second is a part of the first
	bulkOwed, piecesOwed              int          // bytes that have overtaken the lane since its last turn
	pushed                            uint64
}

func (o *ordered) len() int { return o.control.Len() + o.quiet.Len() + o.bulk.Len() + o.pieces.Len() }

func (o *ordered) bytes() int { return o.dataBytes + o.pieceBytes + o.control.Len()*controlCost }

// overtakes reports whether d would go in the quiet lane.
func (o *ordered) overtakes(topic string, d wire.Data) bool {
	return d.Quiet && o.quietBytes < maxQuietBytes && o.inBulk[flowOf(topic, d)] == 0
}

func (o *ordered) push(topic string, m wire.Message) {
	o.pushed++
	e := entry{Addressed: wire.Addressed{Topic: topic, Message: m}, cost: controlCost, order: o.pushed}
	switch m := m.(type) {
	case wire.Data:
		e.cost = m.Batch.Cost()
		if o.dataBytes += e.cost; o.overtakes(topic, m) {
			o.quietBytes += e.cost
			o.quiet.PushBack(e)
			return
		}
		if o.inBulk == nil {
			o.inBulk = make(map[flow]int)
		}
		o.inBulk[flowOf(topic, m)]++
		o.bulk.PushBack(e)
	case wire.Stored:
		e.cost = m.Batch.Cost()
		o.pieceBytes += e.cost
		o.pieces.PushBack(e)
	case wire.Piece:
		e.cost += len(m.Bytes)
		o.pieceBytes += e.cost
		o.pieces.PushBack(e)
	default:
		o.control.PushBack(e)
	}
}

// first returns the order of a lane's next entry, or one above all.
func first(lane *deque.Deque[entry]) uint64 {
	if lane.Len() == 0 {
		return math.MaxUint64
	}
	return lane.Front().order
}

// pop needs a message to be there.
func (o *ordered) pop() (e entry) {
	control, quiet, bulk := first(&o.control), first(&o.quiet), first(&o.bulk)
	if o.control.Len() > 0 && (control < min(quiet, bulk) || !wire.FollowsData(o.control.Front().Message)) {
		return o.control.PopFront()
	}
	// A steady stream in one lane leaves the next a share.
	switch {
	case o.pieces.Len() > 0 && (o.dataBytes == 0 || o.piecesOwed >= piecesAfter):
		e = popRare(&o.pieces)
		o.pieceBytes, o.piecesOwed = o.pieceBytes-e.cost, 0
		return e
	case quiet < bulk || quiet < control && o.bulkOwed < maxQuietBytes:
		e = popRare(&o.quiet)
		if o.quietBytes -= e.cost; bulk < quiet {
			o.bulkOwed += e.cost
		}
	default:
		e, o.bulkOwed = o.bulk.PopFront(), 0
		f := flowOf(e.Topic, e.Message.(wire.Data))
		if o.inBulk[f]--; o.inBulk[f] == 0 {
			delete(o.inBulk, f)
		}
	}
	if o.dataBytes -= e.cost; o.pieces.Len() > 0 {
		o.piecesOwed += e.cost
	}
	return e
}

// popRare pops from a lane that is mostly empty, and keeps no room for it then.
func popRare(lane *deque.Deque[entry]) entry {
	e := lane.PopFront()
	if lane.Len() == 0 {
		*lane = deque.Deque[entry]{}
	}
	return e
}

func (o *ordered) dropData(topic string) {
	quiet := drop(&o.quiet, topic)
	o.quietBytes -= quiet
	o.dataBytes -= quiet + drop(&o.bulk, topic)
	o.pieceBytes -= drop(&o.pieces, topic)
	maps.DeleteFunc(o.inBulk, func(f flow, _ int) bool { return f.topic == topic })
}

func drop(entries *deque.Deque[entry], topic string) (bytes int) {
	for range entries.Len() {
		if e := entries.PopFront(); e.Topic == topic {
			bytes += e.cost
		} else {
			entries.PushBack(e)
		}
	}
	return bytes
}
