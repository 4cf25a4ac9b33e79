package gossip

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/overlay"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
)

type topicPhase uint8

const (
	topicJoined  topicPhase = iota
	topicLeaving            // no handle takes work any more
	topicEnded
)

// A topicState drives one topic's state machines. It has no goroutine: readers,
// publishers and its one timer each step it between enter and exit, and do their
// decoding, hashing, signing and validating outside.
type topicState struct {
	node   *Node
	name   string
	cfg    topicConfig
	self   batch.Source
	ctx    context.Context // ends with the topic
	cancel context.CancelFunc
	done   chan struct{} // closed when it has ended and left the node's map

	mu           sync.Mutex
	now          time.Time
	phase        topicPhase
	started      bool // it is first in line for its name, and on the network
	shuttingDown bool
	overlay      *overlay.Overlay // nil once ended
	timer        *time.Timer
	timerAt      time.Time
	waiters      []*waiter
	deferred     []func() // to run once the lock is released

	handles map[*handle]struct{}
	open    int // handles that are not closed
	subs    []*subscription
	taken   []*plumtree.Entry // that a subscription has let go of during this step

	ports     map[peer.ID]*peerState // the peers that we hold
	sender    *peerState             // whose message this step handles
	failing   error                  // the failure that this step handles
	unheld    []*peerState           // gone before we could hold them
	released  []*peerState           // let go of by the topic's end
	bootstrap map[peer.ID][]multiaddr.Multiaddr
	neighbors int
	lastError error // the latest failure of a peer, to explain a wait with

	outbox
	validation
	search
	usage usage
	stats TopicStats
}

func newTopicState(n *Node, name string, cfg topicConfig) *topicState {
	cfg.bootstrap = nil
	t := &topicState{
		node: n, name: name, cfg: cfg, now: time.Now(), done: make(chan struct{}),
		self:    batch.Source{Publisher: n.host.ID(), Epoch: 1 + rand.Uint64N(1<<64-1)},
		handles: make(map[*handle]struct{}), ports: make(map[peer.ID]*peerState),
		bootstrap: make(map[peer.ID][]multiaddr.Multiaddr),
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.overlay = overlay.New(t.now,
		hyparview.Config{
			Self: n.host.ID(), Active: cfg.active, Passive: cfg.passive, Timeout: n.cfg.timeout,
			Rand: rand.New(rand.NewPCG(rand.Uint64(), rand.Uint64())),
		},
		plumtree.Config{
			Self: t.self, MaxMessageSize: n.cfg.maxMessageSize, HistoryAge: cfg.historyAge, HistoryBytes: cfg.historyBytes,
			Replay: cfg.replay, Patience: cfg.patience, Timeout: n.cfg.timeout, Validate: cfg.validator != nil,
		},
		effects{t})
	t.overlay.Searching = true // until start has named the first peers
	return t
}

// enter begins a step.
func (t *topicState) enter() time.Time {
	t.mu.Lock()
	t.now = time.Now()
	return t.now
}

// exit ends a step.
func (t *topicState) exit() {
	runAll(t.unlock())
	t.node.memory.balance()
}

// unlock ends a step, and returns what the step has deferred.
func (t *topicState) unlock() (deferred []func()) {
	t.conclude()
	deferred, t.deferred = t.deferred, nil
	t.mu.Unlock()
	return deferred
}

func runAll(deferred []func()) {
	for _, f := range deferred {
		f()
	}
}

// step runs f on a topic that has not ended.
func (t *topicState) step(f func(now time.Time)) {
	now := t.enter()
	defer t.exit()
	if t.phase != topicEnded {
		f(now)
	}
}

// afterwards runs f when the present step has released the lock.
func (t *topicState) afterwards(f func()) { t.deferred = append(t.deferred, f) }

// conclude does what the step's effects could not do from inside the state
// machines, wakes those who waited for it, and sets the timer.
func (t *topicState) conclude() {
	for t.phase != topicEnded {
		t.applyMemoryLevel()
		for _, entry := range t.taken {
			t.overlay.Tree.Read(t.now, entry)
		}
		clear(t.taken)
		t.taken = t.taken[:0]
		if t.phase == topicLeaving && !t.signing {
			t.overlay.Leave(t.now)
		}
		if t.overlay.Advance(t.now) {
			t.end(true)
			break
		}
		settled := t.settled
		t.wakeWaiters() // Making room for a publisher may settle messages that others wait for.
		if len(t.unheld) == 0 && settled == t.settled {
			t.account()
			t.setTimer()
			return
		}
		for unheld := t.unheld; len(unheld) > 0; unheld = t.unheld {
			t.unheld = nil
			for _, p := range unheld {
				t.losePeer(p)
			}
		}
	}
	t.wakeWaiters()
}

// setTimer only ever brings the timer forward. One that fires early costs a step.
func (t *topicState) setTimer() {
	at := t.overlay.Deadline()
	for _, s := range t.subs {
		at = overlay.Earliest(at, s.expiresAt())
	}
	for _, w := range t.waiters {
		if w.until != nil && w.until.After(t.now) {
			at = overlay.Earliest(at, *w.until)
		}
	}
	if at.IsZero() || !t.timerAt.IsZero() && !at.Before(t.timerAt) {
		return
	}
	if t.timerAt = at; t.timer == nil {
		t.timer = t.node.tasks.after(at.Sub(t.now), t.tick)
	} else {
		t.timer.Reset(at.Sub(t.now))
	}
}

func (t *topicState) tick() {
	t.step(func(now time.Time) {
		t.timerAt = time.Time{}
		t.overlay.Tick(now)
		for _, s := range t.subs {
			s.expire(now)
		}
	})
}

// A waiter is a call that waits for a condition on the topic.
type waiter struct {
	ready func(now time.Time) bool // true at the latest when the topic has ended
	until *time.Time               // when time alone may make it true, or nil
	woken chan struct{}
}

func (t *topicState) wakeWaiters() {
	t.waiters = slices.DeleteFunc(t.waiters, func(w *waiter) bool {
		ready := w.ready(t.now)
		if ready {
			close(w.woken)
		}
		return ready
	})
}

// wait leaves the step until ready is true or ctx ends, and returns inside a new one.
func (t *topicState) wait(ctx context.Context, ready func(time.Time) bool) error {
	return t.waitUntil(ctx, nil, ready)
}

func (t *topicState) waitUntil(ctx context.Context, until *time.Time, ready func(time.Time) bool) error {
	for !ready(t.now) {
		w := &waiter{ready: ready, until: until, woken: make(chan struct{})}
		t.waiters = append(t.waiters, w)
		t.exit()
		err := await(ctx, w.woken)
		t.enter()
		if err != nil && !ready(t.now) {
			t.waiters = slices.DeleteFunc(t.waiters, func(other *waiter) bool { return other == w })
			return err
		}
	}
	return nil
}

// explain adds why the topic has no neighbour, if it has none and knows why.
func (t *topicState) explain(err error) error {
	if err == nil || t.lastError == nil || t.neighbors > 0 {
		return err
	}
	return fmt.Errorf("%w (%w)", err, causeError{t.lastError})
}

func (t *topicState) undelivered(count uint64) error {
	if count == 0 {
		return nil
	}
	var err error = &UndeliveredError{Topic: t.name, Count: count}
	if t.refused {
		return fmt.Errorf("%w (every neighbour refused some: see their validators and size limits)", err)
	}
	return t.explain(err)
}

// needsNeighbor reports whether messages wait for a first neighbour.
func (t *topicState) needsNeighbor() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.phase != topicEnded && t.neighbors == 0 && t.overlay.Tree.Unsettled() > 0
}

// shutDown starts a graceful leave of every handle.
func (t *topicState) shutDown() { t.step(func(time.Time) { t.closeHandles() }) }

// abort ends the topic without a word to anyone.
func (t *topicState) abort() {
	t.step(func(time.Time) {
		t.closeHandles()
		t.end(false)
	})
}

func (t *topicState) closeHandles() {
	t.shuttingDown = true
	for h := range t.handles {
		h.close()
	}
}

// detach ends a handle's subscriptions, and its claim on its messages.
func (t *topicState) detach(h *handle) {
	delete(t.handles, h)
	for _, s := range slices.Clone(t.subs) {
		if s.handle == h {
			s.end()
		}
	}
	h.first = nil
}

// end frees all that the topic holds. With goodbye it tells the neighbours;
// without, the node is about to reset their streams.
func (t *topicState) end(goodbye bool) {
	if goodbye {
		t.overlay.Quit(t.now)
		for id := range t.ports {
			effects{t}.Release(id)
		}
	}
	t.abandonAll()
	if t.shuttingDown {
		var lost uint64
		for h := range t.handles {
			lost += h.lost - h.reported
		}
		t.keepForShutdown(t.undelivered(lost))
	}
	for h := range t.handles {
		t.detach(h)
	}
	t.node.counters.duplicates.Add(t.overlay.Tree.Counters().Duplicates)
	t.phase, t.overlay, t.ports, t.bootstrap, t.taken, t.unheld = topicEnded, nil, nil, nil, nil, nil
	t.jobs.Clear()
	t.account()
	stopTimer(t.timer)
	stopTimer(t.advertiser)
	if next := t.node.removeTopic(t); next != nil && goodbye {
		t.afterwards(next.start)
	}
	t.cancel()
	close(t.done)
}

// keepForShutdown notes undelivered messages that no call is there to report. It
// does so within the step, so whoever finds the topic gone finds them too.
func (t *topicState) keepForShutdown(undelivered error) {
	if undelivered != nil {
		t.node.keepForShutdown(undelivered)
		t.afterwards(func() { log.Warn(undelivered) })
	}
}
