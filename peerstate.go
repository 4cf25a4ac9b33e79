package gossip

import (
	"context"
	"fmt"
	"sync"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// peerPhase is where a peer's stream is in its life. A dash cannot happen.
//
//	phase    | wanted  | hello | goodbye  | ended | failed
//	idle     | dialing | open  | -        | -     | gone
//	dialing  | -       | open  | -        | gone  | gone
//	open     | -       | -     | draining | -     | gone
//	draining | dialing | -     | -        | gone  | gone
//	gone     | -       | -     | -        | -     | -
//
// A stream that ends cleanly is wanted again if anything waits for the next one.
// Nothing leaves gone: a peer that comes back gets a new peerState, so no late
// report and no stale frame of the old one can reach its stream.
type peerPhase uint8

const (
	peerIdle     peerPhase = iota
	peerDialing            // messages queue for the stream to come
	peerOpen               // both hellos have passed
	peerDraining           // our Goodbye is out: new messages wait for the next stream
	peerGone               // the queue is sealed
)

type peerEvent uint8

const (
	peerWanted peerEvent = iota
	peerHello
	peerGoodbye
	peerEnded
	peerFailed
)

func (from peerPhase) next(e peerEvent) (to peerPhase, possible bool) {
	switch {
	case e == peerWanted && (from == peerIdle || from == peerDraining):
		return peerDialing, true
	case e == peerHello && (from == peerIdle || from == peerDialing):
		return peerOpen, true
	case e == peerGoodbye && from == peerOpen:
		return peerDraining, true
	case e == peerEnded && (from == peerDialing || from == peerDraining), e == peerFailed && from != peerGone:
		return peerGone, true
	}
	return from, false
}

// maxFruitlessStreams is how many streams in a row a peer may end without a word on any topic.
const maxFruitlessStreams = 3

// A peerState is one unbroken, ordered exchange with a peer. It outlasts a stream
// that ends cleanly, and ends with one that fails. It is in the node's map until it is gone.
type peerState struct {
	node *Node
	id   peer.ID

	mu      sync.Mutex
	phase   peerPhase
	changed signal // the phase has, or the holders
	cause   error  // why it is gone, if by a failure

	holders map[*topicState]bool    // the topics that need the stream; true if one waits for room
	asked   map[string]wire.Request // by topic, while it is the last thing that the topic has said
	queue   sendQueue
	line    deque.Deque[*topicState] // those that wait for room, in turn
	turn    *topicState
	quantum int // what turn may still queue

	dial      *dial   // while dialing
	stream    *stream // while open or draining
	remote    wire.Hello
	greeted   bool // there has been a stream
	fruitless int
}

// step moves the phase on. Its callers have ruled out the dashes of the table.
func (p *peerState) step(e peerEvent) {
	to, possible := p.phase.next(e)
	if !possible {
		log.Errorf("bug: event %d in phase %d of peer %s", e, p.phase, p.id)
	}
	p.phase = to
	p.changed.notify()
}

// addPeer needs n.mu, and no state for id.
func (n *Node) addPeer(id peer.ID) *peerState {
	p := &peerState{node: n, id: id, holders: make(map[*topicState]bool), asked: make(map[string]wire.Request)}
	n.peers[id] = p
	return p
}

// hold returns a peer's state with t among its holders, and dials if it is new.
// It returns nil once the node is closed.
func (n *Node) hold(t *topicState, to wire.Contact, addrs []multiaddr.Multiaddr) *peerState {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.phase == nodeClosed {
		return nil
	}
	p := n.peers[to.ID]
	if p == nil {
		p = n.addPeer(to.ID)
		p.mu.Lock()
		p.startDial(to, addrs)
		p.mu.Unlock()
	}
	p.hold(t)
	return p
}

// hold reports false if the peer is gone.
func (p *peerState) hold(t *topicState) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase == peerGone {
		return false
	}
	p.holders[t] = false
	if p.stream != nil {
		p.stream.wanted = true
	}
	p.changed.notify()
	p.wakeWriter()
	return true
}

// release lets the stream end, behind what is queued, if t was its last holder.
func (p *peerState) release(t *topicState) {
	n := p.node
	n.mu.Lock()
	defer n.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.holders[t] {
		p.line.Remove(p.line.Index(func(other *topicState) bool { return other == t }))
	}
	delete(p.holders, t)
	delete(p.asked, t.name)
	p.wakeWriter()
	// Before the first hello the peer has heard nothing that it must hear the end of.
	if len(p.holders) == 0 && p.phase == peerDialing && !p.greeted && !p.dial.helloSent {
		p.dial.cancel(context.Canceled)
		p.seal(peerEnded)
		n.tasks.spawn(p.tidy)
	}
}

func (p *peerState) isHeld() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.holders) > 0
}

func (p *peerState) currentStream() *stream {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stream
}

// failure returns why the peer is gone, or nil if it has not failed.
func (p *peerState) failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cause
}

// restarted reports whether a hello comes from another instance than the last, which
// knows nothing of what we asked that one. It needs p.mu.
func (p *peerState) restarted(remote wire.Hello) bool {
	return p.greeted && remote.Instance != p.remote.Instance
}

// attach makes s the peer's stream. It needs p.mu.
func (p *peerState) attach(s *stream, remote wire.Hello) {
	p.step(peerHello)
	p.dial, p.stream, p.remote, p.greeted = nil, s, remote, true
	s.peer, s.remote = p, remote
	s.wanted = s.outbound || len(p.holders) > 0
}

// seal makes the peer gone, and scrubs its queue. It needs the node's lock and the peer's.
func (p *peerState) seal(e peerEvent) {
	p.step(e)
	p.scrubQueue(func(q *sendQueue) { *q = sendQueue{} })
	p.line.Clear()
	p.dial, p.stream, p.turn = nil, nil, nil
	delete(p.node.peers, p.id)
	p.node.peerEnded.notify()
}

// tidy undoes what a gone peer did to the host.
func (p *peerState) tidy() {
	p.node.conns.protect(p.id)
	p.node.conns.unused(p.id)
}

// ended is the one place where a stream's clean end is handled.
func (p *peerState) ended(s *stream) {
	n := p.node
	aftermath := func() {}
	n.mu.Lock()
	p.mu.Lock()
	if p.stream == s {
		n.counters.streamEnded(nil)
		if p.fruitless++; s.fruitful.Load() {
			p.fruitless = 0
		}
		switch {
		case len(p.holders) == 0 && (p.queue.len() == 0 || n.phase != nodeRunning):
			p.seal(peerEnded)
			aftermath = p.tidy
		case p.fruitless >= maxFruitlessStreams:
			p.stream = nil
			aftermath = p.failLocked(fmt.Errorf("peer ended %d streams without an answer", p.fruitless))
		default:
			p.stream = nil
			p.repeatRequests()
			p.startDial(p.remote.Self, nil)
		}
	}
	p.mu.Unlock()
	n.mu.Unlock()
	aftermath()
}

// fail ends the peer because of an error on s, unless s is no longer its stream.
func (p *peerState) fail(s *stream, cause error) {
	p.failIf(cause, func() bool { return p.stream == s })
}

// abort ends the peer whatever its phase.
func (p *peerState) abort(cause error) {
	p.failIf(cause, func() bool { return p.phase != peerGone })
}

// dismiss hastens the end of a peer once every topic has ended. A dial has nothing
// left to carry, and an inbound stream need not wait for a topic to want it.
func (p *peerState) dismiss() {
	p.failIf(errShutdown, func() bool { return p.phase == peerDialing })
	if s := p.currentStream(); s != nil {
		s.update(func() { s.wanted = true })
	}
}

func (p *peerState) failIf(cause error, current func() bool) {
	aftermath := func() {}
	p.node.mu.Lock()
	p.mu.Lock()
	if current() {
		aftermath = p.failLocked(cause)
	}
	p.mu.Unlock()
	p.node.mu.Unlock()
	aftermath()
}

// failLocked is the one place where a failure is handled. It needs the node's
// lock and the peer's, and returns what remains to be done without them.
func (p *peerState) failLocked(cause error) (aftermath func()) {
	n := p.node
	s, holders := p.stream, p.holders
	if p.dial != nil {
		p.dial.cancel(cause)
	}
	if s != nil && !s.lostTieBreak(cause) {
		n.counters.streamEnded(cause)
	}
	n.gate.judge(p.id, cause, n.cfg.timeout)
	p.cause, p.holders = cause, nil
	p.seal(peerFailed)
	return func() {
		if s != nil {
			s.reset(cause)
		}
		n.log.streamError(p.id, cause)
		p.tidy()
		for t := range holders {
			t.peerFailed(p)
		}
	}
}

// awaitRelease waits until the stream has ended or is needed again.
func (p *peerState) awaitRelease(ctx context.Context) {
	for {
		p.mu.Lock()
		over, changed := p.phase == peerGone || len(p.holders) > 0 || !p.greeted, p.changed.next()
		p.mu.Unlock()
		if over || await(ctx, changed) != nil {
			return
		}
	}
}
