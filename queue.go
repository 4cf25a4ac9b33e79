package gossip

import (
	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// controlCost is what a queued message other than Data is taken to cost.
const controlCost = 96

// An outgoing is a message on its way to the writer.
type outgoing struct {
	topic   string
	message wire.Message
	cost    int
	order   uint64
}

// A sendQueue holds what one peer has yet to be sent. Control messages keep their
// order and overtake data, except that one which [wire.FollowsData] waits, with
// those behind it, for the data queued before it. Data overtakes nothing.
type sendQueue struct {
	control, data deque.Deque[outgoing]
	dataBytes     int
	pushed        uint64
}

func (q *sendQueue) len() int { return q.control.Len() + q.data.Len() }

func (q *sendQueue) bytes() int { return q.dataBytes + q.control.Len()*controlCost }

func (q *sendQueue) push(topic string, m wire.Message) {
	q.pushed++
	out := outgoing{topic: topic, message: m, cost: controlCost, order: q.pushed}
	if d, ok := m.(wire.Data); ok {
		out.cost = d.Batch.Cost()
		q.dataBytes += out.cost
		q.data.PushBack(out)
	} else {
		q.control.PushBack(out)
	}
}

// pop returns the next message of a queue that is not empty.
func (q *sendQueue) pop() outgoing {
	if q.control.Len() > 0 {
		next := q.control.Front()
		if q.data.Len() == 0 || q.data.Front().order > next.order || !wire.FollowsData(next.message) {
			return q.control.PopFront()
		}
	}
	out := q.data.PopFront()
	q.dataBytes -= out.cost
	return out
}

// scrubData drops the data of one topic.
func (q *sendQueue) scrubData(topic string) {
	for range q.data.Len() {
		if out := q.data.PopFront(); out.topic == topic {
			q.dataBytes -= out.cost
		} else {
			q.data.PushBack(out)
		}
	}
}
