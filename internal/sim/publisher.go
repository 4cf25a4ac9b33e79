package sim

import "github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"

// An outbox is what one node's application has published, or waits to.
type outbox struct {
	index    int      // its place in world.publishers
	waiting  [][]byte // payloads that had no room yet
	messages []*message
	thenExit bool // the node leaves once nothing waits
}

// A message is one broadcast payload.
type message struct {
	born    instant
	payload []byte
	outcome topic.Outcome
	hops    []uint8 // by the receiver's serial: 1 at the publisher, 0 where it was not delivered
	fate
}

// at returns the element i of a slice that grows as nodes come.
func at[T any](list *[]T, i int) *T {
	if i >= len(*list) {
		*list = append(*list, make([]T, i+1-len(*list))...)
	}
	return &(*list)[i]
}

func (m *message) reached(n *node) bool { return n.serial < len(m.hops) && m.hops[n.serial] != 0 }

func (n *node) openOutbox() *outbox {
	if n.outbox == nil {
		n.outbox = &outbox{index: len(n.w.publishers)}
		n.w.publishers = append(n.w.publishers, n)
	}
	return n.outbox
}

// publish sends the payloads as soon as there is room.
func (n *node) publish(payloads ...[]byte) {
	n.step(func() { n.openOutbox().waiting = append(n.outbox.waiting, payloads...) })
}

// publishAndLeave leaves as soon as the last payload is taken.
func (n *node) publishAndLeave(payloads ...[]byte) {
	n.openOutbox().thenExit = true
	n.publish(payloads...)
}

// publishDirect sends one payload to the neighbours only, if there is room.
func (n *node) publishDirect(payload []byte) {
	n.openOutbox()
	n.step(func() {
		if !n.handle.Closed() && n.topic.Degree() > 0 && n.topic.Room(len(payload), true) {
			n.handle.Publish(payload, true, nil)
		}
	})
}

// write publishes what there is room for, within a step, and reports whether it did anything.
func (n *node) write() (wrote bool) {
	o := n.outbox
	if o == nil {
		return false
	}
	for len(o.waiting) > 0 && !n.handle.Closed() && n.topic.Room(len(o.waiting[0]), false) {
		m := &message{born: n.w.now, payload: o.waiting[0], hops: make([]uint8, len(n.w.nodes))}
		o.waiting, o.messages, wrote = o.waiting[1:], append(o.messages, m), true
		// As most programs do, it asks for no receipt while it is busy.
		if len(o.waiting) == 0 || !n.handle.Append(m.payload) {
			upTo := o.messages
			n.handle.Publish(m.payload, false, func(outcome topic.Outcome) { n.w.account.settled(n, upTo, outcome) })
		}
	}
	if o.thenExit && len(o.waiting) == 0 && n.handle.Leave() {
		wrote = true
	}
	return n.sign() || wrote
}

// sign seals the next draft. Nobody lies here, so only the time of a signature is spent.
func (n *node) sign() bool {
	if n.sealing {
		return false
	}
	d := n.topic.NextDraft(n.w.time())
	if d == nil {
		return false
	}
	b, err := d.Build()
	switch {
	case err != nil:
		n.w.violated("%s cannot build a batch: %v", n, err)
	case n.signing == 0:
		n.topic.Seal(b)
	default:
		n.sealing = true
		n.w.after(n.w.upTo(n.signing), func() {
			n.sealing = false
			n.step(func() { n.topic.Seal(b) })
		})
	}
	return true
}
