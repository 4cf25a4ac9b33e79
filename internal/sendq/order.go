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
// those behind it, for the data queued before it. Data overtakes nothing.
type ordered struct {
	control, data deque.Deque[entry]
	dataBytes     int
	pushed        uint64
}

func (o *ordered) len() int { return o.control.Len() + o.data.Len() }

func (o *ordered) bytes() int { return o.dataBytes + o.control.Len()*controlCost }

func (o *ordered) push(topic string, m wire.Message) {
	o.pushed++
	e := entry{Addressed: wire.Addressed{Topic: topic, Message: m}, cost: controlCost, order: o.pushed}
	if d, ok := m.(wire.Data); ok {
		e.cost = d.Batch.Cost()
		o.dataBytes += e.cost
		o.data.PushBack(e)
	} else {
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
	e := o.data.PopFront()
	o.dataBytes -= e.cost
	return e
}

func (o *ordered) dropData(topic string) {
	for range o.data.Len() {
		if e := o.data.PopFront(); e.Topic == topic {
			o.dataBytes -= e.cost
		} else {
			o.data.PushBack(e)
		}
	}
}
