package gossip

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/driver"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/sendq"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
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

const (
	// maxFruitlessStreams is how many streams in a row a peer may end without a word on any topic.
	maxFruitlessStreams = 3
	// rivalWait is how long an inbound stream waits for the peer's other stream to
	// open or to end. Beyond that, the other is taken to be on a dead connection.
	rivalWait = time.Second
	// maxOusted is how many of a peer's replaced instances we know again.
	maxOusted = 16
)

// A peerState is one unbroken, ordered exchange with a peer. It outlasts a stream
// that ends cleanly, and ends with one that fails. It is in the node's map until it is gone.
type peerState struct {
	node *Node
	id   peer.ID

	mu      sync.Mutex
	phase   peerPhase
	changed task.Signal // the phase has, or the queue's users
	cause   error       // why it is gone, or about to be, if by a failure
	queue   *sendq.Queue[route]
	private map[*driver.Topic]route // of the private topics that use the queue, whose names take a MAC

	dial      *dial       // while dialing
	stream    *stream     // while open or draining
	remote    *wire.Hello // of the latest stream; nil before the first
	fruitless int
	ousted    ousted
}

// A route is a topic with its name in our frames to one peer.
type route struct {
	topic *driver.Topic
	name  string
}

func (r route) Name() string { return r.name }

// route needs p.mu.
func (p *peerState) route(t *driver.Topic) route {
	if r, ok := p.private[t]; ok {
		return r
	}
	return route{t, t.WireName(p.id)}
}

// ousted is the instances of a peer whose streams another instance has replaced. One that
// comes back has not restarted, so two hosts have the key. It passes from a peerState to
// the one that replaces it, and so lasts as long as one of the two has a stream.
type ousted struct {
	instances []uint64
	contested bool // one has come back
}

// oust returns why the present instance's stream ends if remote's takes its place, or else
// why it may not. The first to come back may: a dead instance's hello can arrive late,
// and the topics learn the cause that way. It needs p.mu.
func (p *peerState) oust(remote wire.Hello) (cause, refusal error) {
	o, cause := &p.ousted, fmt.Errorf("%w: the peer has restarted", fault.ErrReplaced)
	if slices.Contains(o.instances, remote.Instance) {
		if o.contested {
			return nil, fault.ErrDuplicateID
		}
		o.contested, cause = true, fmt.Errorf("%w: %w", fault.ErrReplaced, fault.ErrDuplicateID)
	}
	o.instances = append(o.instances[max(len(o.instances)+1-maxOusted, 0):], p.remote.Instance)
	return cause, nil
}

// A dial is one attempt to open a stream.
type dial struct {
	cancel    context.CancelCauseFunc
	purpose   <-chan struct{} // closed when the topic that it is for has ended; may be nil
	helloSent bool            // guarded by the peer's lock
}

// step moves the phase on. Its callers have ruled out the dashes of the table.
func (p *peerState) step(e peerEvent) {
	from := p.phase
	to, possible := from.next(e)
	if !possible {
		p.node.tasks.Go(func() { fault.Log.Errorf("bug: event %d in phase %d of peer %s", e, from, p.id) })
	}
	p.phase = to
	p.changed.Notify()
}

// addPeer needs n.mu, and no state for id.
func (n *Node) addPeer(id peer.ID) *peerState {
	p := &peerState{node: n, id: id, queue: sendq.New[route](&n.queues), private: make(map[*driver.Topic]route)}
	n.peers[id] = p
	return p
}

func (n *Node) peer(id peer.ID) *peerState {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.peers[id]
}

func (n *Node) allPeers() []*peerState {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Values(n.peers))
}

func (n internals) Talks(id peer.ID) bool { return n.peer(id) != nil }

func (n internals) Needs(id peer.ID) bool {
	p := n.peer(id)
	if p == nil {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.InUse()
}

// update runs f under the peer's lock, and has the writer look at what it did.
func (p *peerState) update(f func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if f(); p.stream != nil {
		p.stream.wakeWriter()
	}
}

// transition runs f under the node's lock and the peer's, and what it returns without them.
func (p *peerState) transition(f func() (aftermath func())) {
	p.node.mu.Lock()
	p.mu.Lock()
	aftermath := f()
	p.mu.Unlock()
	p.node.mu.Unlock()
	if aftermath != nil {
		aftermath()
	}
}

func (p *peerState) currentStream() *stream {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stream
}

// What topics do with a peer. See driver.Peer.

func (n internals) Acquire(t *driver.Topic, to wire.Contact, addrs []multiaddr.Multiaddr) driver.Peer {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.phase == nodeClosed {
		return nil
	}
	p := n.peers[to.ID]
	if p == nil {
		p = n.addPeer(to.ID)
		p.update(func() { p.startDial(to, addrs, t.Done()) })
	}
	p.Acquire(t)
	return p
}

func (p *peerState) ID() peer.ID { return p.id }

func (p *peerState) Acquire(t *driver.Topic) (ok bool) {
	p.update(func() {
		r := p.route(t)
		if ok = p.queue.Acquire(r); ok && t.Config().Secret != nil {
			p.private[t] = r
		}
		if p.stream != nil {
			p.stream.wanted = true
		}
		p.changed.Notify()
	})
	return ok
}

func (p *peerState) Release(t *driver.Topic) {
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	p.update(func() {
		p.queue.Release(p.route(t))
		delete(p.private, t)
		// Before the first hello the peer has heard nothing that it must hear the end of.
		if !p.queue.InUse() && p.phase == peerDialing && p.remote == nil && !p.dial.helloSent {
			p.dial.cancel(context.Canceled)
			p.seal(peerEnded)
			p.node.tasks.Go(func() { p.node.host.Forget(p.id) })
		}
	})
}

func (p *peerState) Send(t *driver.Topic, m wire.Message) {
	p.update(func() {
		if err := p.queue.Send(p.route(t).name, m); err != nil && p.cause == nil {
			p.cause = err // The failure tells t, whose lock the caller holds.
			p.node.tasks.Go(func() { p.abort(err) })
		}
	})
}

func (p *peerState) Offer(t *driver.Topic, d wire.Data) (taken bool) {
	p.update(func() {
		if d.Batch.Manifest != nil && p.remote != nil && p.remote.Features&wire.Pieces != 0 {
			d.Batch = d.Batch.Outline() // The queue must not count a payload that is to be pulled.
		}
		taken = p.queue.Offer(p.route(t), d)
	})
	return taken
}

func (p *peerState) Refuse(topic string, link wire.LinkID, reason wire.Reason) {
	p.update(func() { p.queue.Refuse(topic, link, reason) })
}

func (p *peerState) Scrub(t *driver.Topic) { p.update(func() { p.queue.Scrub(p.route(t).name) }) }

func (p *peerState) Checked(signer peer.ID, news bool) { p.node.gate.Checked(p.id, signer, news) }

func (p *peerState) Moving() bool {
	s := p.currentStream()
	return s != nil && s.Watchdog.Moving()
}

func (p *peerState) Queued() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.Bulk()
}

func (p *peerState) Receiving() bool {
	s := p.currentStream()
	return s != nil && s.Watchdog.Receiving()
}

func (p *peerState) Failure() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.cause
}

func (p *peerState) AwaitRelease(ctx context.Context) {
	for {
		p.mu.Lock()
		over, changed := p.phase == peerGone || p.queue.InUse() || p.remote == nil, p.changed.Next()
		p.mu.Unlock()
		if over || task.Await(ctx, changed) != nil {
			return
		}
	}
}

// How a peer gets its stream.

// startDial needs p.mu.
func (p *peerState) startDial(to wire.Contact, addrs []multiaddr.Multiaddr, purpose <-chan struct{}) {
	p.step(peerWanted)
	ctx, cancel := context.WithCancelCause(p.node.ctx)
	d := &dial{cancel: cancel, purpose: purpose}
	p.dial = d
	p.node.tasks.Go(func() {
		s, err := p.open(ctx, d, append(to.Addrs(), addrs...))
		cancel(context.Canceled)
		if err != nil {
			p.failIf(err, func() bool { return p.dial == d })
			return
		}
		s.serve()
	})
}

// refusal says why there may be no stream with a peer now, or is nil. It needs n.mu.
func (n *Node) refusal(id peer.ID) error {
	if n.phase >= nodeParting {
		return fault.ErrShutdown
	}
	return n.gate.Refusal(id)
}

// restarted reports whether a hello comes from another instance than the last, which
// knows nothing of what we asked that one. It needs p.mu.
func (p *peerState) restarted(remote wire.Hello) bool {
	return p.remote != nil && remote.Instance != p.remote.Instance
}

// attach makes s the peer's stream. It needs p.mu.
func (p *peerState) attach(s *stream) {
	p.step(peerHello)
	p.dial, p.stream, p.remote = nil, s, new(s.remote)
	if s.peer, s.wanted = p, s.outbound || p.queue.InUse(); !s.outbound {
		s.reply = new(p.node.hello())
	}
}

// attachAnew gives s a new peer. That is in place before any topic hears of the old
// one's failure, so that they answer on s and dial no dead connection. It needs n.mu.
func (n *Node) attachAnew(id peer.ID, s *stream, o ousted) {
	p := n.addPeer(id)
	p.ousted = o
	p.update(func() { p.attach(s) })
}

// placeOutbound attaches the stream of a dial, unless something has overtaken the dial.
func (p *peerState) placeOutbound(d *dial, s *stream) (err error) {
	p.transition(func() (aftermath func()) {
		switch {
		case p.dial != d:
			err = fault.ErrReplaced
		case !p.restarted(s.remote):
			p.attach(s)
		default:
			// Close or Block may be on its way to abort this state, and would miss a new one.
			if err = p.node.refusal(p.id); err == nil {
				aftermath, err = p.replace(s)
			}
		}
		return aftermath
	})
	return err
}

// placeInbound attaches a stream that the peer has opened, or refuses it.
func (n *Node) placeInbound(id peer.ID, s *stream) error {
	patience, cancel := context.WithTimeout(n.ctx, rivalWait)
	defer cancel()
	for {
		rival, aftermath, err := n.breakTie(id, s, patience.Err() == nil)
		if aftermath != nil {
			aftermath()
		}
		if rival == nil {
			return err
		}
		_ = task.Await(patience, rival) // Either way, we look again.
	}
}

// breakTie decides between an inbound stream and what the peer has already. It
// attaches the stream, or refuses it, or returns a channel to wait on first.
func (n *Node) breakTie(id peer.ID, s *stream, mayWait bool) (rival <-chan struct{}, aftermath func(), err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.refusal(id); err != nil {
		return nil, nil, err
	}
	if p := n.peers[id]; p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		switch restarted := p.restarted(s.remote); {
		case p.remote != nil && !restarted && s.remote.Counter <= p.remote.Counter:
			return nil, nil, fmt.Errorf("%w: by a later one", fault.ErrReplaced)
		case p.dial != nil && p.dial.helloSent && n.host.ID() < id && mayWait:
			// Both opened at once, and the stream of the lower ID stays.
			return p.changed.Next(), nil, nil
		case restarted:
		case p.dial != nil:
			p.dial.cancel(fault.ErrReplaced)
			p.attach(s)
			return nil, nil, nil
		case p.stream.got >= saidGoodbye && mayWait:
			// The peer has seen the old stream's end a moment before us.
			return p.changed.Next(), nil, nil
		}
		aftermath, err = p.replace(s)
		return nil, aftermath, err
	}
	n.attachAnew(id, s, ousted{})
	return nil, nil, nil
}

// replace ends p in favour of s, or refuses s. It needs the node's lock and the peer's.
func (p *peerState) replace(s *stream) (aftermath func(), err error) {
	cause := fmt.Errorf("%w: the peer opened a new one", fault.ErrReplaced)
	if p.restarted(s.remote) {
		if cause, err = p.oust(s.remote); err != nil {
			return nil, err
		}
	}
	aftermath = p.failLocked(cause)
	p.node.attachAnew(p.id, s, p.ousted)
	return aftermath, nil
}

// How a peer ends.

// seal makes the peer gone, and scrubs its queue. It needs the node's lock and the peer's.
func (p *peerState) seal(e peerEvent) {
	p.step(e)
	p.queue.Seal()
	p.dial, p.stream = nil, nil
	delete(p.node.peers, p.id)
	p.node.peerEnded.Notify()
}

// ended is the one place where a stream's clean end is handled.
func (p *peerState) ended(s *stream) {
	n := p.node
	p.transition(func() (aftermath func()) {
		if p.stream != s {
			return nil
		}
		n.streamEnds.count(nil)
		if p.stream, p.fruitless = nil, p.fruitless+1; s.fruitful.Load() {
			p.fruitless = 0
		}
		switch {
		case !p.queue.InUse() && (p.queue.Len() == 0 || n.phase != nodeRunning):
			p.seal(peerEnded)
			return func() { n.host.Forget(p.id) }
		case p.fruitless >= maxFruitlessStreams:
			return p.failLocked(fmt.Errorf("peer ended %d streams without an answer", p.fruitless))
		}
		p.queue.RepeatRequests()
		p.startDial(p.remote.Self, nil, nil)
		return nil
	})
}

// failLocked is the one place where a failure is handled. It needs the node's
// lock and the peer's, and returns what remains to be done without them.
func (p *peerState) failLocked(cause error) (aftermath func()) {
	n, s, users := p.node, p.stream, p.queue.Users()
	cause = fault.Translate(cause)
	if p.dial != nil {
		p.dial.cancel(cause)
	}
	if s != nil && !s.lostTieBreak(cause) {
		n.streamEnds.count(cause)
	}
	n.gate.Failed(p.id, cause)
	p.cause = cause
	p.seal(peerFailed)
	return func() {
		if s != nil {
			s.reset(cause)
		}
		n.log.StreamError(p.id, cause)
		n.host.Forget(p.id)
		for _, r := range users {
			r.topic.PeerFailed(p)
		}
	}
}

// failIf ends the peer, unless what the failure concerns has been overtaken.
func (p *peerState) failIf(cause error, current func() bool) {
	p.transition(func() (aftermath func()) {
		if p.phase != peerGone && current() {
			return p.failLocked(cause)
		}
		return nil
	})
}

// abort ends the peer whatever its phase.
func (p *peerState) abort(cause error) { p.failIf(cause, func() bool { return true }) }

func (n *Node) abortPeer(id peer.ID, cause error) {
	if p := n.peer(id); p != nil {
		p.abort(cause)
	}
}

// dismiss hastens the end of a peer once every topic has ended. A dial has nothing
// left to carry, and an inbound stream need not wait for a topic to want it.
func (p *peerState) dismiss() {
	p.failIf(fault.ErrShutdown, func() bool { return p.phase == peerDialing })
	if s := p.currentStream(); s != nil {
		s.stopWaiting()
	}
}

// preferDirect replaces a stream on a limited connection once there is a better one.
func (n *Node) preferDirect(id peer.ID) {
	if p := n.peer(id); p != nil {
		if s := p.currentStream(); s != nil && s.raw.Conn().Stat().Limited && n.host.Direct(id) {
			p.failIf(fmt.Errorf("%w: moving to a direct connection", fault.ErrReplaced), func() bool { return p.stream == s })
		}
	}
}

// shedBacklog resets the peer with the most unread control messages, if all have too many.
func (n *Node) shedBacklog() {
	if !n.queues.Backlogged() {
		return
	}
	var worst *peerState
	most := 0
	for _, p := range n.allPeers() {
		p.mu.Lock()
		if unread := p.queue.Control(); unread > most {
			worst, most = p, unread
		}
		p.mu.Unlock()
	}
	if worst != nil {
		worst.failIf(fmt.Errorf("%w: %d messages are queued, the most of any peer", fault.ErrStalled, most), n.queues.Backlogged)
	}
}
