package gossip

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A Topic is a handle on a topic. The node is in the topic while any handle is.
//
// End it with [Topic.Leave]. A handle that the program drops, with all of its
// subscriptions, is left when it is collected, and a warning is logged.
// Under testing/synctest it stays until the node ends.
type Topic struct{ h *handle }

// A handle is the part of a Topic that the node may refer to without keeping
// the Topic alive. The topic's lock guards it.
type handle struct {
	topic   *topicState
	cleanup runtime.Cleanup
	closed  bool          // it takes no more work
	left    chan struct{} // closed when its Leave has returned; nil before that is called

	first *subscription // started by Join, until Subscribe claims it

	published marks  // the last seq of each lane that is this handle's
	pending   uint64 // its messages that are not settled
	lost      uint64 // those that failed
	reported  uint64 // how many of the lost a call has returned
}

// Join enters a topic and returns a new handle on it. It never waits for the
// network: messages published before the first neighbour comes wait for it.
// A name is 1 to 255 bytes.
func (n *Node) Join(topic string, opts ...TopicOption) (*Topic, error) {
	if len(topic) == 0 {
		return nil, errors.New("join: the topic name is empty")
	}
	if len(topic) > wire.MaxTopicLength {
		return nil, fmt.Errorf("join %.32q...: the topic name is too long: %d bytes, the limit is %d", topic, len(topic), wire.MaxTopicLength)
	}
	handle, err := n.join(topic, opts)
	if err != nil {
		return nil, fmt.Errorf("join %q: %w", topic, err)
	}
	return handle, nil
}

func (n *Node) join(name string, opts []TopicOption) (*Topic, error) {
	cfg, err := newTopicConfig(opts, n.cfg.maxMessageSize)
	if err != nil {
		return nil, err
	}
	var leaving *topicState
	for {
		t, fresh, first, err := n.topicToJoin(name, cfg, leaving)
		if err != nil {
			return nil, err
		}
		topic := fresh
		if topic == nil {
			if topic, err = t.joinAgain(cfg); errors.Is(err, ErrClosed) {
				leaving = t
				continue
			} else if err != nil {
				return nil, err
			}
		}
		t.addPeers(cfg.bootstrap)
		if first {
			t.start()
		}
		return topic, nil
	}
}

// topicToJoin returns the latest topic of a name. If there is none but one that is
// leaving, it makes one, and also returns its handle, and whether it is first in line.
func (n *Node) topicToJoin(name string, cfg topicConfig, leaving *topicState) (t *topicState, fresh *Topic, first bool, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.phase != nodeRunning {
		return nil, nil, false, fmt.Errorf("node %w", ErrClosed)
	}
	line := n.topics[name]
	if len(line) > 0 && line[len(line)-1] != leaving {
		return line[len(line)-1], nil, false, nil
	}
	t = newTopicState(n, name, cfg)
	fresh = t.newHandle() // Nobody else can lock t yet.
	n.topics[name] = append(line, t)
	return t, fresh, len(line) == 0, nil
}

func (t *topicState) joinAgain(cfg topicConfig) (*Topic, error) {
	now := t.enter()
	defer t.exit()
	if t.phase >= topicLeaving {
		return nil, ErrClosed
	}
	if cfg.topicWide != "" {
		return nil, fmt.Errorf("%s applies to the whole topic, which is joined already: pass it to the first Join", cfg.topicWide)
	}
	topic := t.newHandle()
	if cfg.replay > 0 {
		t.overlay.Tree.Replay(now, cfg.replay, topic.h.first.replay, topic.h.first.lose)
	}
	return topic, nil
}

func (t *topicState) newHandle() *Topic {
	h := &handle{topic: t}
	h.first = t.newSubscription(h)
	t.handles[h] = struct{}{}
	t.open++
	topic := &Topic{h}
	if !inBubble(t.now) {
		h.cleanup = runtime.AddCleanup(topic, (*handle).dropped, h)
	}
	return topic
}

// inBubble reports whether now was read under testing/synctest, whose clock alone
// has no monotonic part. Cleanups run outside the bubble, and it is fatal for one
// to wake a goroutine inside.
func inBubble(now time.Time) bool { return now == now.Round(0) } //nolint:staticcheck // Equal ignores the monotonic part.

// dropped leaves a handle that the program can no longer reach.
func (h *handle) dropped() {
	n := h.topic.node
	n.tasks.spawn(func() {
		log.Warnf("a handle on topic %q was dropped without Leave", h.topic.name)
		_ = h.leave(n.ctx, true) // It keeps its report for Shutdown.
	})
}

// String returns the topic's name.
func (t *Topic) String() string { return t.h.topic.name }

func (h *handle) errorf(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", op, h.topic.name, err)
}

// AddPeers adds bootstrap peers, as [WithBootstrap] does.
func (t *Topic) AddPeers(peers ...peer.AddrInfo) error {
	defer runtime.KeepAlive(t)
	h := t.h
	err := checkPeers(peers)
	if h.isClosed() {
		err = ErrClosed
	}
	if err == nil {
		h.topic.addPeers(peers)
	}
	return h.errorf("add peers to", err)
}

func (h *handle) isClosed() bool {
	h.topic.mu.Lock()
	defer h.topic.mu.Unlock()
	return h.closed
}

// Neighbors returns the members that we have a link with: a few, not all. It
// returns none once the handle has ended.
func (t *Topic) Neighbors() []peer.ID {
	defer runtime.KeepAlive(t)
	state := t.h.topic
	state.mu.Lock()
	defer state.mu.Unlock()
	if t.h.closed {
		return nil
	}
	return state.overlay.View.Neighbors()
}

// WaitNeighbors waits until the topic has at least n neighbours. It fails at once
// if n is more than the active view holds; see [WithViewSizes].
func (t *Topic) WaitNeighbors(ctx context.Context, n int) error {
	defer runtime.KeepAlive(t)
	h, state := t.h, t.h.topic
	if n < 0 || n > state.cfg.active {
		return h.errorf("wait for neighbours in", fmt.Errorf("%d is outside the active view of 0 to %d, see WithViewSizes", n, state.cfg.active))
	}
	state.enter()
	defer state.exit()
	err := state.wait(ctx, func(time.Time) bool { return h.closed || state.neighbors >= n })
	if h.closed {
		err = ErrClosed
	}
	return h.errorf("wait for neighbours in", state.explain(err))
}

// Flush waits until every message published through this handle so far is
// confirmed or has failed, which includes waiting for a neighbour. It returns an
// [*UndeliveredError] for those that failed since the last report.
func (t *Topic) Flush(ctx context.Context) error {
	defer runtime.KeepAlive(t)
	h, state := t.h, t.h.topic
	state.enter()
	defer state.exit()
	if h.closed {
		return h.errorf("flush", ErrClosed)
	}
	target, reported := h.published, h.reported
	over := func(time.Time) bool {
		_, attached := state.handles[h] // A Leave that gives up counts the rest as lost.
		return !attached || state.settled.reached(target)
	}
	if err := state.wait(ctx, over); err != nil {
		return h.errorf("flush", state.explain(err))
	}
	err := h.report(reported)
	if err != nil && h.closed {
		err = fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return h.errorf("flush", err)
}

// Leave flushes the handle, and then ends it and its subscriptions, which yield
// what they hold and then [ErrClosed]. With the last handle the node leaves the
// topic, once its neighbours have everything that it has.
//
// If Leave returns nil, a neighbour has confirmed every message. It finishes a
// join in progress if messages wait on it, returns at once if there is nobody to
// try, and gives up after the peer timeout without progress. When ctx cuts it
// short, the error matches ctx.Err(). The handle ends whatever it returns.
func (t *Topic) Leave(ctx context.Context) error {
	defer runtime.KeepAlive(t)
	return t.h.errorf("leave", t.h.leave(ctx, false))
}

func (h *handle) leave(ctx context.Context, dropped bool) error {
	t := h.topic
	now := t.enter()
	reported := h.reported
	if h.left != nil {
		t.exit()
		return h.awaitLeave(ctx, reported)
	}
	h.left = make(chan struct{})
	defer close(h.left)
	h.close()

	var cut error
	if t.phase >= topicLeaving {
		cut = t.wait(ctx, func(time.Time) bool { return t.phase == topicEnded })
	} else {
		cut = h.flushToLeave(ctx, now)
	}
	// Our context ends the topic only if no Shutdown and no other Leave waits for it.
	if cut != nil && t.phase == topicLeaving && !t.shuttingDown && len(t.handles) == 1 {
		t.end(true)
	}
	h.lost, h.pending = h.lost+h.pending, 0
	err := h.report(reported)
	if dropped && (t.phase != topicEnded || !t.shuttingDown) { // Otherwise the end has counted them.
		t.keepForShutdown(err)
	}
	t.detach(h)
	released := t.released
	t.exit()

	// The neighbours should hear of it even if the host is closed next.
	bounded, cancel := context.WithTimeout(ctx, min(eofWait, t.node.cfg.timeout))
	defer cancel()
	for _, p := range released {
		p.awaitRelease(bounded)
	}
	if cut != nil && err != nil {
		return fmt.Errorf("%w: %w", cut, err)
	}
	return errors.Join(cut, err)
}

// awaitLeave waits for a Leave that another call has begun, and reports the same loss.
func (h *handle) awaitLeave(ctx context.Context, reported uint64) error {
	if err := await(ctx, h.left); err != nil {
		return err
	}
	h.topic.mu.Lock()
	defer h.topic.mu.Unlock()
	return h.report(reported)
}

// close stops the handle from taking work. The last one starts the topic's leave.
func (h *handle) close() {
	if h.closed {
		return
	}
	h.closed = true
	h.cleanup.Stop()
	t := h.topic
	if t.open--; t.open == 0 {
		t.phase = max(t.phase, topicLeaving)
	}
}

// flushToLeave waits for the messages of a handle that is not the last.
func (h *handle) flushToLeave(ctx context.Context, now time.Time) error {
	t := h.topic
	patience := t.overlay.NewPatience(now)
	return t.waitUntil(ctx, &patience.Until, func(now time.Time) bool {
		return t.phase == topicEnded || t.sealed.reached(h.published) && t.overlay.Exhausted(now, &patience, t.settled.behind(h.published))
	})
}

// report returns the messages lost beyond a count, or nil. Calls that overlap each
// pass the count from their start, so that none returns nil for another's loss.
func (h *handle) report(since uint64) error {
	h.reported = h.lost
	return h.topic.undelivered(h.lost - since)
}
