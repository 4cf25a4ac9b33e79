// Package driver runs a node's topics on real time. It owns each topic's lock and
// timer, and makes every call into the application's code, never under a lock.
//
// It holds no protocol logic, which is all in package topic, and it touches no stream:
// it sees peers only as a [Peer].
//
// A topic has no goroutine of its own. Readers, publishers and its timer each step it
// between Enter and Exit, and do their decoding, hashing, signing and validating outside.
package driver

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/budget"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hostnet"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/secret"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A Node is the owner of the topics. It is called under a topic's lock.
type Node interface {
	// Acquire returns a peer with t among its users, and dials if it is new. It returns
	// nil once the node is closed.
	Acquire(t *Topic, to wire.Contact, addrs []multiaddr.Multiaddr) Peer
	// Unreported takes a count of undelivered messages that no call is there to return.
	Unreported(t *Topic, count uint64)
	// Ended is the last call about t.
	Ended(t *Topic)
}

// Shared is what a node's topics have in common.
type Shared struct {
	Node   Node
	Host   *hostnet.Host
	Tasks  *task.Group
	Signer *batch.Signer
	Memory *Memory
	// Private is the private topics that are on the network.
	Private secret.Directory[*Topic]
}

// Config is what one topic is made with.
type Config struct {
	Name   string
	Topic  topic.Config // but for Rand
	Filter topic.Filter
	Secret *secret.Secret // nil for a public topic
	Disk   *Disk          // nil unless the topic is retained; the topic closes it
	Validation
}

// A Topic drives one topic.
type Topic struct {
	*Shared
	cfg    Config
	names  secret.Names    // all that may leave the node of cfg.Name
	ctx    context.Context // ends with the topic
	cancel context.CancelFunc

	mu      sync.Mutex
	core    *topic.Topic
	clock   topic.Clock
	made    time.Time
	now     time.Time // of the step
	timer   *time.Timer
	timerAt time.Time
	waiters []*waiter
	usage   budget.Usage // as Memory has counted it

	peers    peers
	search   search
	signing  bool // a goroutine seals the drafts
	receipts receipts
}

// New returns a topic that stays off the network until Start, and its first handle.
func New(shared *Shared, cfg Config) (*Topic, *topic.Handle) {
	cfg.Topic.Rand = rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64()))
	t := &Topic{Shared: shared, cfg: cfg, names: cfg.Secret.Names(cfg.Name), made: time.Now(), peers: peers{byID: make(map[peer.ID]Peer)}}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	if d := cfg.Disk; d != nil {
		d.topic, cfg.Topic.Retention = t, topic.Retention{Disk: d, Position: d.Position}
	}
	t.core = topic.New(t.made, cfg.Topic, env{t})
	t.Begin()
	t.core.SetSearching(true)
	return t, t.core.Open(topic.Start{Replay: cfg.Topic.Replay, Position: cfg.Topic.Resume})
}

// Name returns the topic's name, as the application knows it.
func (t *Topic) Name() string { return t.cfg.Name }

// WireName returns the topic's name in the frames that we send to a peer.
func (t *Topic) WireName(to peer.ID) string { return t.names.Wire(t.Host.ID(), to) }

// Config returns what the topic was made with, which must not be changed.
func (t *Topic) Config() *Config { return &t.cfg }

// Done is closed once the topic has ended and its node knows.
func (t *Topic) Done() <-chan struct{} { return t.ctx.Done() }

// Core returns the state machine, which may be used under the lock only.
func (t *Topic) Core() *topic.Topic { return t.core }

// Lock is for what needs no step. Unlock undoes it, or Begin makes a step of it.
func (t *Topic) Lock() { t.mu.Lock() }

// Unlock undoes Lock.
func (t *Topic) Unlock() { t.mu.Unlock() }

// Begin starts a step under the lock.
func (t *Topic) Begin() {
	t.now = time.Now()
	t.core.Begin(t.now)
	t.core.Leap(t.clock.Leap(t.now, t.now.Sub(t.made)))
}

// Enter takes the lock and starts a step.
func (t *Topic) Enter() {
	t.mu.Lock()
	t.Begin()
}

// Exit ends a step and releases the lock.
func (t *Topic) Exit() {
	t.finish()
	t.mu.Unlock()
	t.Memory.balance()
}

// Step runs f as a step, unless the topic has ended.
func (t *Topic) Step(f func()) {
	t.Enter()
	defer t.Exit()
	if !t.core.Ended() {
		f()
	}
}

// finish goes on until the step has nothing more to set off.
func (t *Topic) finish() {
	for again := true; again; {
		t.applyMemory()
		t.core.Finish()
		unsettled := t.core.Unsettled()
		t.wakeWaiters() // Making room for a publisher may settle messages that others wait for.
		again = t.failRefusedPeers() || unsettled != t.core.Unsettled()
	}
	t.account()
	if !t.core.Ended() {
		t.setTimer()
	} else if t.ctx.Err() == nil {
		t.end()
	}
}

// setTimer only ever brings the timer forward. One that fires early costs a step.
func (t *Topic) setTimer() {
	at := t.core.Deadline()
	if at.IsZero() || !t.timerAt.IsZero() && !at.Before(t.timerAt) {
		return
	}
	if t.timerAt = at; t.timer != nil {
		t.timer.Reset(at.Sub(t.now))
		return
	}
	t.timer = t.Tasks.After(at.Sub(t.now), func() {
		t.Step(func() {
			t.timerAt = time.Time{}
			t.core.Tick()
		})
	})
}

func (t *Topic) end() {
	task.Stop(t.timer)
	if t.cfg.Disk != nil {
		t.Tasks.Go(t.cfg.Disk.Close)
	}
	t.peers.byID, t.search.addrs = nil, nil
	if t.names.Private() {
		t.Private.Remove(t)
	}
	t.Node.Ended(t)
	t.cancel()
}

// A waiter is a call that waits for a condition on the topic.
type waiter struct {
	ready func() bool
	woken chan struct{}
}

func (t *Topic) wakeWaiters() {
	t.waiters = slices.DeleteFunc(t.waiters, func(w *waiter) bool {
		ready := w.ready()
		if ready {
			close(w.woken)
		}
		return ready
	})
}

// Wait leaves the step until ready is true or ctx ends, and returns inside a new one.
// Ready is called within steps, and must be true once the topic has ended.
func (t *Topic) Wait(ctx context.Context, ready func() bool) error {
	for !ready() {
		w := &waiter{ready: ready, woken: make(chan struct{})}
		t.waiters = append(t.waiters, w)
		t.Exit()
		err := task.Await(ctx, w.woken)
		t.Enter()
		if err != nil && !ready() {
			t.waiters = slices.DeleteFunc(t.waiters, func(other *waiter) bool { return other == w })
			return err
		}
	}
	return nil
}
