package sim

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// dialTrips is the round trips before a new stream carries a frame: one for
	// the QUIC handshake, one for identify and one for the hellos.
	dialTrips   = 3
	dialTimeout = 5 * time.Second
	// keepAlive is when the transport finds out that an idle peer is gone.
	keepAlive = 35 * time.Second
	// queueLimit is how many bytes of data may be under way on one stream.
	queueLimit = 1 << 20
)

// An end is one node's side of a stream. Frames arrive in the order that
// topic.Env describes, until the stream breaks; then none does.
type end struct {
	node    *node
	far     *end
	latency time.Duration

	state   endState
	broken  bool // frames for this end are lost
	inUse   bool // the topic has sent since it last released the peer
	refused bool // an Offer waits for room
	frames  int  // under way from here
	queued  int  // bytes of data among them

	openAt, controlAt, dataAt instant // when it may first send, and when the last frames arrive
}

// endState only moves forward.
type endState uint8

const (
	unaware endState = iota // the other side is dialling
	attached
	detached
)

// muted reports whether packets between two nodes vanish without a trace.
func muted(a, b *node) bool {
	return a.side != b.side || a.state == silent || b.state == silent || a.asleep || b.asleep
}

func (n *node) endTo(p peer.ID) *end {
	if i := slices.Index(n.peers, p); i >= 0 {
		return n.ends[i]
	}
	return nil
}

func (e *end) attach() {
	e.state = attached
	n := e.node
	n.ends, n.peers = append(n.ends, e), append(n.peers, e.far.node.ID)
}

func (e *end) detach() {
	e.state = detached
	if n, i := e.node, slices.Index(e.node.ends, e); i >= 0 {
		n.ends, n.peers = slices.Delete(n.ends, i, i+1), slices.Delete(n.peers, i, i+1)
	}
}

// streamTo returns our end of the stream with p, which it dials if need be.
func (n *node) streamTo(p peer.ID) *end {
	if e := n.endTo(p); e != nil {
		return e
	}
	to := n.w.current[p]
	if e := to.endTo(n.ID); e != nil && e.far.node == n && e.far.state == unaware && !e.broken && !to.hidden {
		e.far.attach() // Both dial at once, and one stream stays.
		return e.far
	}
	latency := n.w.latency(n, to)
	e := &end{node: n, latency: latency, openAt: n.w.now + 2*dialTrips*latency}
	e.far = &end{node: to, far: e, latency: latency, openAt: e.openAt}
	e.attach()
	if n.honest() {
		n.w.traffic.dials++
	}
	return e
}

// send puts a frame on its way. Data waits its turn on the sender's uplink and the receiver's downlink.
func (e *end) send(m wire.Message) {
	n, w, size := e.node, e.node.w, frameSize(m)
	if n.honest() {
		w.traffic.bytes += int64(size)
	}
	n.uplinkFree = max(n.uplinkFree, w.now) + transfer(size, cmp.Or(n.bandwidth, w.cfg.Bandwidth))
	at := max(max(w.now, e.openAt)+e.latency, e.controlAt)
	_, goodbye := m.(wire.Goodbye)
	if isBulk(m) {
		at = max(at, n.uplinkFree+e.latency, e.dataAt)
		if to := e.far.node; to.bandwidth > 0 {
			to.downlinkFree = max(to.downlinkFree, w.now) + transfer(size, to.bandwidth)
			at = max(at, to.downlinkFree+e.latency)
		}
		e.dataAt = at
		e.queued += size
	} else {
		if goodbye || wire.FollowsData(m) {
			at = max(at, e.dataAt)
		}
		e.controlAt = at
	}
	e.inUse = !goodbye
	e.frames++
	w.agenda.add(event{at: at, to: e.far, frame: m})
}

func isBulk(m wire.Message) bool {
	switch m.(type) {
	case wire.Data, wire.Piece, wire.Stored:
		return true
	}
	return false
}

func transfer(bytes, perSecond int) time.Duration {
	return time.Duration(bytes) * time.Second / time.Duration(perSecond)
}

// arrive handles a frame that has travelled to e.
func (e *end) arrive(m wire.Message) {
	n, from := e.node, e.far
	switch {
	case e.broken || muted(n, from.node) || e.state == unaware && n.hidden:
		wait := peerTimeout
		if e.state == unaware {
			wait = dialTimeout
		}
		e.broken, from.broken = true, true
		from.failAt(n.w.now + wait)
		e.failAt(n.w.now + keepAlive)
		return
	case n.state != running:
		from.failAt(max(n.w.now+e.latency, e.controlAt))
		return
	case e.state == unaware:
		if n.dialable == topic.MayBeDialable {
			n.dialable = topic.IsDialable
		}
		// The hello of a new stream replaces an old one.
		old := n.endTo(from.node.ID)
		if e.attach(); old != nil {
			old.fail()
			e.arrive(m) // That may have been the end of the node's leave.
			return
		}
	}
	from.frames--
	n.step(func() {
		if _, goodbye := m.(wire.Goodbye); !goodbye {
			n.receive(from.node, m)
		} else if e.inUse {
			n.topic.Departed(from.node.ID)
		}
	})
	if d, ok := m.(wire.Data); ok {
		if n.w.account.arrived(n, from.node, d); n.honest() {
			n.w.tally.copies += float64(int(d.Batch.Count) - d.Batch.Stubs)
		}
	} else if p, ok := m.(wire.Piece); ok && n.honest() {
		n.w.tally.copies += float64(len(p.Bytes)) / float64(len(n.w.publisherOf(p.Source).outbox.messages[p.Seq-1].payload))
	}
	if isBulk(m) {
		from.drained(frameSize(m))
	}
	if !e.inUse && !from.inUse && e.frames+from.frames == 0 {
		e.detach()
		from.detach()
	}
}

func (e *end) drained(size int) {
	if e.queued -= size; e.refused && e.queued <= queueLimit/2 && e.node.state == running {
		e.refused = false
		e.node.step(func() { e.node.topic.Resume(e.far.node.ID) })
	}
}

var errBroken = errors.New("the stream broke")

// fail tells e's node that the stream has failed.
func (e *end) fail() {
	e.broken, e.far.broken = true, true
	if n := e.node; e.state == attached && n.state == running {
		e.detach()
		n.step(func() { n.topic.Failed(e.far.node.ID, errBroken) })
	}
}

func (e *end) failAt(at instant) {
	if e.state == attached {
		e.node.w.at(at, e.fail)
	}
}

// reset breaks the stream, and both sides hear of it.
func (e *end) reset() {
	e.far.failAt(e.node.w.now + e.latency)
	e.fail()
}

// watch makes the transport's keep-alive look at an idle stream.
func (e *end) watch() {
	e.node.w.at(e.node.w.now+keepAlive, func() {
		if e.broken || muted(e.node, e.far.node) {
			e.fail()
		}
	})
}

// frameSize is about what a message takes on a stream, with Ed25519 keys.
func frameSize(m wire.Message) int {
	const frame, header, root, record = 20, 90, 34, 200
	switch m := m.(type) {
	case wire.Data:
		if m.Batch.IsOutline() {
			return frame + 2*header + len(m.Batch.Manifest.Digests)
		}
		return frame + header + len(m.Batch.Body)
	case wire.Outline:
		return frameSize(wire.Data(m))
	case wire.Stored:
		return frame + header + len(m.Batch.Body)
	case wire.Piece:
		return frame + len(m.Bytes)
	case wire.Scout, wire.Lack:
		return frame + header + root
	case wire.Disconnect:
		return frame + record*len(m.Contacts)
	case wire.Shuffle:
		return frame + record*len(m.Contacts)
	case wire.ForwardJoin, wire.Trial:
		return frame + record
	}
	return frame
}
