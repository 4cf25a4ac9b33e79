// Package gossip broadcasts messages by topic among go-libp2p hosts.
//
// [New] mounts a [Node] on an existing host. [Node.Join] enters a topic through
// any one member, [Topic.Publish] sends to all of them, and a [Subscription]
// yields what they send.
//
// # Promises
//
//  1. Once and in order, or you are told. A subscription gets the messages of
//     each publisher once and in order. Every message published since its Join is
//     delivered or counted in a [Gap], unless no member that is left has heard of it.
//     Where the count cannot be known, the gap says so: see [GapUncertain]. Only the
//     repeats that [WithMessageID] hides are neither.
//  2. Endings lose nothing. If [Topic.Flush], [Topic.Leave] or [Node.Shutdown]
//     returns nil, a neighbour has confirmed every earlier message not already
//     reported as undelivered, and the host can be closed on the next line. A
//     confirmed message does not vanish while a member stays, unless a node that
//     has it crashes, or leaves while it is cut off.
//  3. Nothing is left behind. With a topic's last handle go its state, and every
//     stream, goroutine, timer, tag and connection that only it needed.
//  4. A failed stream costs only that stream. What it lost is fetched again.
//  5. About one copy per receiver, however many nodes publish.
//  6. Every message is signed by its publisher.
//  7. Everything is bounded. No peer or reader can grow our memory without limit
//     or stall the rest.
//
// Confirmed means that one neighbour, or as many as [WithConfirmations] asks for, has
// verified, validated and stored the message; it is not a receipt from the whole swarm.
// Undelivered means unconfirmed: the message may have arrived all the same. Nobody can
// know of the messages that a crashed publisher had yet to send. Nothing touches a disk without
// [WithRetention].
//
// Every method is safe for concurrent use, and may be called from inside a read
// loop or a receipt.
//
// Package bridge connects topics to libp2p pubsub, package metrics exports [Stats]
// to Prometheus, package status serves [Status] as JSON, and package testutil starts
// swarms of real hosts in a test.
package gossip

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/budget"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/driver"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/gate"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hostnet"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/sendq"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
)

// ProtocolID is the libp2p protocol that a node speaks by default.
const ProtocolID protocol.ID = "/gossip-tree/1.0.0"

const (
	// closeGrace is how long Close waits for a goroutine that is blocked outside our
	// code: in a user's callback, or in a Reset on a connection that takes no bytes.
	closeGrace = 500 * time.Millisecond
	// maxUnreportedTopics bounds the counts that dropped handles leave for Shutdown.
	// Further topics share one error with no Topic.
	maxUnreportedTopics = 1024
)

// nodePhase only moves forward. Shutdown passes through each phase, and Close goes straight to the last.
type nodePhase uint8

const (
	nodeRunning  nodePhase = iota
	nodeStopping           // its topics are being left
	nodeParting            // they have ended, and no new stream can be of use
	nodeClosed
)

// A Node is the protocol, mounted on one host.
type Node struct {
	cfg      nodeConfig
	instance uint64
	hellos   atomic.Uint64

	ctx       context.Context // ends when the node is closed
	cancel    context.CancelCauseFunc
	stopped   sync.Once
	tasks     task.Group
	log       *fault.PeerLog
	gate      *gate.Gate
	host      *hostnet.Host
	queues    sendq.Pool
	shared    driver.Shared
	store     *driver.Store // nil without WithStore
	retaining sync.Mutex    // is held by a Join while it opens the store

	// Lock order: a topic, this, a peer. No IO, log, host call or user callback runs under any.
	mu    sync.Mutex
	phase nodePhase
	// Of one name's topics, the first is on the network. The others were joined
	// while it was leaving, and wait for their turn.
	topics    map[string][]*driver.Topic
	peers     map[peer.ID]*peerState // those that are not gone
	peerEnded task.Signal
	owedUntil map[string]time.Time // by the topics with a rate limit that we have just left

	unreported map[string]error // undelivered messages, for Shutdown or Close to return
	reported   bool             // one of them has returned

	streamEnds      StreamEnds
	duplicates      uint64 // of the topics that have ended
	shownDuplicates uint64 // the most that Stats has returned
}

// New mounts a node on h. It fails if h handles the protocol already. The node
// ends with [Node.Shutdown] or [Node.Close], or by itself when h is closed.
func New(h host.Host, opts ...Option) (*Node, error) {
	n, err := newNode(h, opts)
	if err != nil {
		return nil, fmt.Errorf("new gossip node: %w", err)
	}
	return n, nil
}

func newNode(h host.Host, opts []Option) (*Node, error) {
	if h == nil {
		return nil, errors.New("the host is nil")
	}
	cfg, err := newNodeConfig(opts)
	if err != nil {
		return nil, err
	}
	key := h.Peerstore().PrivKey(h.ID())
	if key == nil {
		return nil, errors.New("the host's peerstore lacks its private key, which signs our messages")
	}
	signer, err := batch.NewSigner(key)
	if err != nil {
		return nil, fmt.Errorf("the host's key: %w", err)
	}
	n := &Node{
		cfg: cfg, instance: rand.Uint64(), log: fault.NewPeerLog(), gate: gate.New(cfg.timeout),
		queues: sendq.Pool{MemoryLimit: cfg.memoryLimit, MaxMessageSize: cfg.maxMessageSize},
		topics: make(map[string][]*driver.Topic), peers: make(map[peer.ID]*peerState), unreported: make(map[string]error),
		owedUntil: make(map[string]time.Time),
	}
	if cfg.store != nil {
		if n.store, err = driver.OpenStore(context.Background(), cfg.store, n.log); err != nil {
			return nil, fmt.Errorf("WithStore: %w", err)
		}
	}
	n.host = hostnet.New(h, hostnet.Config{
		Protocol: cfg.protocol, Key: key, LimitedConns: cfg.limitedConns, Discovery: cfg.discovery, Tasks: &n.tasks, Log: n.log,
	}, internals{n})
	n.shared = driver.Shared{
		Node: internals{n}, Host: n.host, Tasks: &n.tasks, Signer: signer,
		Memory: &driver.Memory{Limit: budget.Limit(cfg.memoryLimit), Topics: n.allTopics, Queued: n.queues.Bytes},
	}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	if err := n.host.Mount(n.ctx); err != nil {
		n.cancel(err)
		return nil, err
	}
	return n, nil
}

// internals is the node as packages hostnet and driver see it, kept out of its public methods.
type internals struct{ *Node }

func (n internals) HostClosed() { n.stop() }

func (n internals) DialableChanged() {
	for _, t := range n.allTopics() {
		t.Step(t.Core().Tick)
	}
}

func (n internals) Identified(p peer.ID) {
	n.preferDirect(p)
	n.suggest(p)
}

// suggest tells every topic of a peer that may be a member.
func (n *Node) suggest(p peer.ID) {
	for _, t := range n.allTopics() {
		t.Suggest(p)
	}
}

// Shutdown leaves every topic as [Topic.Leave] does, ends each stream with its
// handshake, and unmounts the node. It does not close the host.
//
// If it returns nil, a neighbour has confirmed every message. Otherwise the error
// holds an [*UndeliveredError] for each topic that has unconfirmed ones. When ctx
// ends or Close is called, it stops at once; in the first case the error matches
// ctx.Err(). Even with an endless context it gives up on a peer that makes no
// progress for the peer timeout.
func (n *Node) Shutdown(ctx context.Context) error {
	return n.end(func() error {
		topics := n.enterPhase(nodeStopping)
		for _, t := range topics {
			t.Step(t.Core().Shutdown)
		}
		if err := n.awaitEnd(ctx, topics); err != nil {
			return fmt.Errorf("shutdown cut short: %w", err)
		}
		return nil
	})
}

// awaitEnd waits for the topics and then the streams, and returns an error if ctx ends first.
func (n *Node) awaitEnd(ctx context.Context, topics []*driver.Topic) error {
	for _, t := range topics {
		if err := task.Await(ctx, t.Done()); err != nil {
			return err
		}
	}
	// Nothing that matters is left on the streams. Their watchdogs end those that
	// stall, and this bound those that trickle.
	bounded, cancel := context.WithTimeout(ctx, 2*n.cfg.timeout)
	defer cancel()
	n.enterPhase(nodeParting)
	for _, p := range n.allPeers() {
		p.dismiss()
	}
	for {
		n.mu.Lock()
		left, ended := len(n.peers), n.peerEnded.Next()
		n.mu.Unlock()
		if left == 0 {
			return nil
		}
		if task.Await(bounded, ended) != nil {
			return ctx.Err()
		}
	}
}

// Close ends the node at once: it resets every stream and unmounts the node. It
// does not close the host. The error holds an [*UndeliveredError] for each topic
// whose messages it abandons. Closing twice is harmless.
//
// Close waits for the node's goroutines, but only half a second for one that is
// blocked in a callback, or on a connection that takes no bytes.
func (n *Node) Close() error { return n.end(func() error { return nil }) }

// end stops the node after a graceful part. Calls that overlap each report the
// undelivered messages, so that none returns nil because another was quicker.
func (n *Node) end(graceful func() error) error {
	n.mu.Lock()
	late := n.reported
	n.mu.Unlock()
	errs := []error{graceful()}
	n.stop()
	if !n.tasks.Wait(closeGrace) {
		fault.Log.Debug("closed with a goroutine still in a callback or on a frozen connection")
	}
	if late {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.reported = true
	for _, topic := range slices.Sorted(maps.Keys(n.unreported)) {
		errs = append(errs, n.unreported[topic])
	}
	return errors.Join(errs...)
}

// stop undoes everything that the node did to the host.
func (n *Node) stop() {
	n.stopped.Do(func() {
		for _, t := range n.enterPhase(nodeClosed) {
			t.Step(t.Core().Abort)
		}
		for _, p := range n.allPeers() {
			p.abort(fault.ErrShutdown)
		}
		n.cancel(fault.ErrShutdown)
		n.host.Unmount()
	})
}

// enterPhase returns every topic that the node will ever have from here on.
func (n *Node) enterPhase(phase nodePhase) []*driver.Topic {
	n.mu.Lock()
	n.phase = max(n.phase, phase)
	n.mu.Unlock()
	return n.allTopics()
}

// Unreported adds to what Shutdown or Close will return. It does so within the
// topic's step, so whoever finds the topic gone finds the count too.
func (n internals) Unreported(t *driver.Topic, count uint64) {
	err, topic := undelivered(t, count), t.Name()
	n.tasks.Go(func() { fault.Log.Warn(err) })
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.unreported[topic] == nil && n.phase == nodeRunning && len(n.unreported) >= maxUnreportedTopics {
		topic = ""
	}
	switch earlier, ok := errors.AsType[*UndeliveredError](n.unreported[topic]); {
	case ok:
		n.unreported[topic] = &UndeliveredError{Topic: topic, Count: earlier.Count + count}
	case topic == "":
		n.unreported[topic] = &UndeliveredError{Count: count}
	default:
		n.unreported[topic] = err
	}
}

// ResetPeer aborts the stream with p, if there is one. The node goes on, and p
// may come back. Messages that the stream lost are fetched again.
func (n *Node) ResetPeer(p peer.ID) { n.abortPeer(p, fault.ErrResetPeer) }

// Block ends the stream with p and refuses new ones. What p publishes from now on
// is neither delivered nor relayed, however it reaches us: readers get [GapRejected].
func (n *Node) Block(p peer.ID) {
	n.gate.Block(p)
	n.abortPeer(p, fault.ErrBlocked)
}

// Unblock undoes [Node.Block].
func (n *Node) Unblock(p peer.ID) {
	if n.gate.Unblock(p) && n.host.Speaks(p) {
		n.suggest(p)
	}
}
