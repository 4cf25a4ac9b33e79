package sendq

import (
	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// controlCost is what a queued message other than Data is taken to cost.
const controlCost = 96

type entry struct {
	wire.Addressed
	cost  int
	order uint64
}

// ordered keeps messages in the order that the wire allows. Control messages keep
// their order and overtake data, except that one which [wire.FollowsData] waits, with
// those behind it, for the data queued before it. Data overtakes only pieces,
// which have no order with anything.
type ordered struct {
	control, data, pieces deque.Deque[entry]
	dataBytes, pieceBytes int
	piecesOwed            int // bytes of data taken since the last piece, while one waited
	pushed                uint64
}

func (o *ordered) len() int { return o.control.Len() + o.data.Len() + o.pieces.Len() }

func (o *ordered) bytes() int { return o.dataBytes + o.pieceBytes + o.control.Len()*controlCost }

func (o *ordered) push(topic string, m wire.Message) {
	o.pushed++
	e := entry{Addressed: wire.Addressed{Topic: topic, Message: m}, cost: controlCost, order: o.pushed}
	switch m := m.(type) {
	case wire.Data:
		e.cost = m.Batch.Cost()
		o.dataBytes += e.cost
		o.data.PushBack(e)
	case wire.Piece:
		e.cost += len(m.Bytes)
		o.pieceBytes += e.cost
		o.pieces.PushBack(e)
	default:
		o.control.PushBack(e)
	}
}

// pop needs a message to be there.
func (o *ordered) pop() entry {
	if o.control.Len() > 0 {
		next := o.control.Front()
		if o.data.Len() == 0 || o.data.Front().order > next.order || !wire.FollowsData(next.Message) {
			return o.control.PopFront()
		}
	}
	// A steady stream of data leaves the pieces a share.
	if o.pieces.Len() > 0 && (o.data.Len() == 0 || o.piecesOwed >= writeRound) {
		e := o.pieces.PopFront()
		o.pieceBytes, o.piecesOwed = o.pieceBytes-e.cost, 0
		return e
	}
	e := o.data.PopFront()
	if o.dataBytes -= e.cost; o.pieces.Len() > 0 {
		o.piecesOwed += e.cost
	}
	return e
}

func (o *ordered) dropData(topic string) {
	o.dataBytes -= drop(&o.data, topic)
	o.pieceBytes -= drop(&o.pieces, topic)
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
