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

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// ProtocolID is the libp2p protocol that a node speaks by default.
const ProtocolID protocol.ID = "/gossip-tree/1.0.0"

const (
	// closeGrace is how long Close waits for a goroutine that is stuck outside our
	// code: in a user's callback, or in a Reset on a connection that takes no bytes.
	closeGrace = 500 * time.Millisecond
	// maxUnreportedTopics bounds the counts that dropped handles leave for Shutdown.
	maxUnreportedTopics = 1024
)

// mounting makes New's check for another handler and its own registration one step.
var mounting sync.Mutex

type nodePhase uint8

const (
	nodeRunning  nodePhase = iota
	nodeStopping           // Shutdown has begun
	nodeParting            // its topics have ended, and no new stream can be of use
	nodeClosed
)

// A Node is the protocol, mounted on one host.
type Node struct {
	host     host.Host
	cfg      nodeConfig
	key      crypto.PrivKey
	signer   *batch.Signer
	instance uint64
	hellos   atomic.Uint64
	self     atomic.Pointer[wire.Contact]

	ctx       context.Context // ends when the node is closed
	cancel    context.CancelCauseFunc
	stopped   sync.Once
	tasks     tasks
	log       *peerLog
	conns     conns
	memory    memory
	counters  counters
	blocked   sync.Map      // peer.ID to struct{}
	searching chan struct{} // a slot for each call of the discovery

	// Lock order: a topic, this, a peer. No IO, host call or user callback runs under any.
	mu    sync.Mutex
	phase nodePhase
	// Of one name's topics, the first is on the network. The others were joined
	// while it was leaving, and wait for their turn.
	topics     map[string][]*topicState
	peers      map[peer.ID]*peerState
	peerEnded  signal
	gate       gate
	unreported map[string]error // undelivered messages, for Shutdown or Close to return
	reported   bool             // one of them has returned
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
	n := &Node{
		host: h, cfg: cfg, key: h.Peerstore().PrivKey(h.ID()), instance: rand.Uint64(), log: newPeerLog(),
		searching: make(chan struct{}, maxDiscoveryCalls),
		topics:    make(map[string][]*topicState), peers: make(map[peer.ID]*peerState), unreported: make(map[string]error),
	}
	if n.key == nil {
		return nil, errors.New("the host's peerstore lacks its private key, which signs our messages")
	}
	if n.signer, err = batch.NewSigner(n.key); err != nil {
		return nil, fmt.Errorf("the host's key: %w", err)
	}
	n.conns.node, n.memory.node = n, n

	mounting.Lock()
	defer mounting.Unlock()
	if slices.Contains(h.Mux().Protocols(), cfg.protocol) {
		return nil, fmt.Errorf("the host already handles %s: close the other node first, or use WithProtocolID", cfg.protocol)
	}
	n.ctx, n.cancel = context.WithCancelCause(context.Background())
	if err := n.watchHost(); err != nil {
		n.cancel(err)
		return nil, err
	}
	return n, nil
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
			t.shutDown()
		}
		if err := n.awaitEnd(ctx, topics); err != nil {
			return fmt.Errorf("shutdown cut short: %w", err)
		}
		return nil
	})
}

// awaitEnd waits for the topics and then the streams, and returns an error if ctx ends first.
func (n *Node) awaitEnd(ctx context.Context, topics []*topicState) error {
	for _, t := range topics {
		if err := await(ctx, t.done); err != nil {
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
		left, ended := len(n.peers), n.peerEnded.next()
		n.mu.Unlock()
		if left == 0 {
			return nil
		}
		if await(bounded, ended) != nil {
			return ctx.Err()
		}
	}
}

// await waits for done, and prefers it if ctx has ended too.
func await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close ends the node at once: it resets every stream and unmounts the node. It
// does not close the host. The error holds an [*UndeliveredError] for each topic
// whose messages it abandons. Closing twice is harmless.
//
// Close waits for the node's goroutines, but only half a second for one that is
// stuck in a receipt, in a validator, or on a connection that takes no bytes.
func (n *Node) Close() error { return n.end(func() error { return nil }) }

// end stops the node after a graceful part. Calls that overlap each report the
// undelivered messages, so that none returns nil because another was quicker.
func (n *Node) end(graceful func() error) error {
	n.mu.Lock()
	late := n.reported
	n.mu.Unlock()
	errs := []error{graceful()}
	n.stop()
	if !n.tasks.wait(closeGrace) {
		log.Debug("closed with a goroutine still in a callback or on a stuck connection")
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
			t.abort()
		}
		for _, p := range n.allPeers() {
			p.abort(errShutdown)
		}
		n.cancel(errShutdown)
		n.conns.close()
		n.host.RemoveStreamHandler(n.cfg.protocol)
	})
}

// enterPhase returns every topic that the node will ever have from here on.
func (n *Node) enterPhase(phase nodePhase) []*topicState {
	n.mu.Lock()
	n.phase = max(n.phase, phase)
	n.mu.Unlock()
	return n.allTopics()
}

func (n *Node) allTopics() (all []*topicState) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, line := range n.topics {
		all = append(all, line...)
	}
	return all
}

// topic returns the topic that frames of this name are for, or nil.
func (n *Node) topic(name string) *topicState {
	n.mu.Lock()
	defer n.mu.Unlock()
	if line := n.topics[name]; len(line) > 0 {
		return line[0]
	}
	return nil
}

// removeTopic takes an ended topic out of line, and returns the one whose turn it now is, or nil.
func (n *Node) removeTopic(t *topicState) *topicState {
	n.mu.Lock()
	defer n.mu.Unlock()
	wasFirst := n.topics[t.name][0] == t
	line := slices.DeleteFunc(n.topics[t.name], func(other *topicState) bool { return other == t })
	if len(line) == 0 {
		delete(n.topics, t.name)
		return nil
	}
	if n.topics[t.name] = line; wasFirst {
		return line[0]
	}
	return nil
}

// keepForShutdown adds to what Shutdown or Close will report.
func (n *Node) keepForShutdown(undelivered error) {
	news, ok := errors.AsType[*UndeliveredError](undelivered)
	if !ok {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	topic := news.Topic
	if _, known := n.unreported[topic]; !known && n.phase == nodeRunning && len(n.unreported) >= maxUnreportedTopics {
		topic = ""
	}
	if earlier, ok := errors.AsType[*UndeliveredError](n.unreported[topic]); ok || topic == "" {
		sum := &UndeliveredError{Topic: topic, Count: news.Count}
		if ok {
			sum.Count += earlier.Count
		}
		undelivered = sum
	}
	n.unreported[topic] = undelivered
}

// ResetPeer aborts the stream with p, if there is one. The node goes on, and p
// may come back. Messages that the stream lost are fetched again.
func (n *Node) ResetPeer(p peer.ID) { n.abortPeer(p, errResetPeer) }

// Block ends the stream with p and refuses new ones. What p publishes from now on
// is neither delivered nor relayed, however it reaches us: readers get [GapRejected].
func (n *Node) Block(p peer.ID) {
	n.blocked.Store(p, struct{}{})
	n.abortPeer(p, errBlocked)
}

// Unblock undoes [Node.Block].
func (n *Node) Unblock(p peer.ID) {
	if _, was := n.blocked.LoadAndDelete(p); was && n.speaks(p) {
		n.suggest(p)
	}
}

func (n *Node) isBlocked(p peer.ID) bool {
	_, blocked := n.blocked.Load(p)
	return blocked
}

func (n *Node) abortPeer(id peer.ID, cause error) {
	if p := n.peer(id); p != nil {
		p.abort(cause)
	}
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
