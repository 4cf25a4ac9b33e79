package gossip

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/driver"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A Topic is a handle on a topic. The node is in the topic while any handle is.
//
// End it with [Topic.Leave]. A handle that the program drops, with all of its
// subscriptions, is left when it is collected, and a warning is logged.
// Under testing/synctest it stays until the node ends.
type Topic struct {
	handle
	cleanup runtime.Cleanup
}

// A handle is the part of a Topic that the node may refer to without keeping the Topic alive.
type handle struct {
	node   *Node
	driver *driver.Topic
	state  *topic.Handle // the driver's lock guards it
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
	h, err := n.join(topic, opts)
	if err != nil {
		return nil, fmt.Errorf("join %q: %w", topic, err)
	}
	t := &Topic{handle: h}
	if !inBubble(time.Now()) {
		t.cleanup = runtime.AddCleanup(t, handle.dropped, h)
	}
	return t, nil
}

func (n *Node) join(name string, opts []TopicOption) (handle, error) {
	cfg, err := newTopicConfig(opts, n.cfg.maxMessageSize)
	if err == nil && len(cfg.cursor) > 0 {
		var p cursor.Position
		p, err = cursor.Decode(cursor.TagOf(cfg.secret.Names(name).Signed()), cfg.cursor)
		cfg.position = &p
	}
	if err == nil && cfg.retentionAge > 0 {
		n.retaining.Lock()
		defer n.retaining.Unlock()
		cfg.disk, err = n.openDisk(name, cfg)
	}
	var h handle
	var first bool
	for err == nil && h.state == nil { // A topic that turns out to be leaving gets a successor.
		if h, first, err = n.topicToJoin(name, cfg, h.driver); err == nil && h.state == nil {
			h.state, err = n.joinAgain(h.driver, cfg)
		}
	}
	if cfg.disk != nil && err != nil {
		cfg.disk.Close()
	} else if cfg.disk != nil {
		cfg.bootstrap = append(cfg.bootstrap, cfg.disk.Members...)
	}
	if err != nil {
		return h, err
	}
	if h.driver.AddPeers(cfg.bootstrap); first {
		h.driver.Start()
	}
	return h, nil
}

// openDisk waits for a predecessor that is leaving.
func (n *Node) openDisk(name string, cfg topicConfig) (*driver.Disk, error) {
	if n.store == nil {
		return nil, errors.New("WithRetention needs a node with WithStore")
	}
	for _, t := range n.allTopics() {
		if t.Name() == name && !isLeaving(t) {
			return nil, errors.New("WithRetention applies to the whole topic, which is joined already: pass it to the first Join")
		}
	}
	ctx, cancel := context.WithTimeout(n.ctx, max(time.Minute, 6*n.cfg.timeout))
	defer cancel()
	return n.store.Disk(ctx, cfg.secret.Names(name).Signed(), cfg.retentionAge, cfg.retentionBytes)
}

func isLeaving(t *driver.Topic) bool {
	t.Lock()
	defer t.Unlock()
	return t.Core().Leaving()
}

// topicToJoin returns the latest topic of a name. If there is none but one that is
// leaving, it makes one, and also returns its state, and whether it is first in line.
func (n *Node) topicToJoin(name string, cfg topicConfig, leaving *driver.Topic) (h handle, first bool, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if h.node = n; n.phase != nodeRunning {
		return h, false, fmt.Errorf("node %w", ErrClosed)
	}
	line := n.topics[name]
	if len(line) > 0 && line[len(line)-1] != leaving {
		h.driver = line[len(line)-1]
		return h, false, nil
	}
	h.driver, h.state = driver.New(&n.shared, n.driverConfig(name, cfg))
	n.topics[name] = append(line, h.driver)
	return h, len(line) == 0, nil
}

// joinAgain returns no handle and no error if t is leaving.
func (n *Node) joinAgain(t *driver.Topic, cfg topicConfig) (*topic.Handle, error) {
	t.Enter()
	defer t.Exit()
	switch {
	case t.Core().Leaving():
		n.mu.Lock()
		defer n.mu.Unlock()
		n.noteOwed(t)
	case cfg.topicWide != "":
		return nil, fmt.Errorf("%s applies to the whole topic, which is joined already: pass it to the first Join", cfg.topicWide)
	case !cfg.secret.Equal(t.Config().Secret):
		return nil, errors.New("WithSecret applies to the whole topic, which is joined already: pass the same secret to every Join, or none to any")
	case cfg.publishOnly != t.Config().Topic.PublishOnly:
		return nil, errors.New("WithPublishOnly applies to the whole topic, which is joined already: pass it to every Join or to none")
	}
	return t.Core().Open(topic.Start{Replay: cfg.replay, Position: cfg.position}), nil
}

// noteOwed keeps a rejoin from earning us a burst that the others do not allow. It needs both locks.
func (n *Node) noteOwed(t *driver.Topic) {
	const mostTopics = 1024
	if owed, now := t.Core().Owed(), time.Now(); owed > 0 {
		maps.DeleteFunc(n.owedUntil, func(_ string, until time.Time) bool { return until.Before(now) })
		if until, known := n.owedUntil[t.Name()]; (known || len(n.owedUntil) < mostTopics) && until.Before(now.Add(owed)) {
			n.owedUntil[t.Name()] = now.Add(owed)
		}
	}
}

func (n *Node) driverConfig(name string, cfg topicConfig) driver.Config {
	self := batch.Source{Publisher: n.host.ID(), Epoch: 1 + rand.Uint64N(1<<64-1)}
	c := driver.Config{
		Name: name, Secret: cfg.secret, Disk: cfg.disk,
		Topic: topic.Config{
			Self: self, Active: cfg.active, Passive: cfg.passive, MaxMessageSize: n.cfg.maxMessageSize, Timeout: n.cfg.timeout,
			HistoryAge: cfg.historyAge, HistoryBytes: cfg.historyBytes, Replay: cfg.replay, Patience: cfg.patience,
			Confirmations: cfg.confirmations, Clients: cfg.clients, PublishOnly: cfg.publishOnly, EarlyRelay: cfg.earlyRelay,
			Tag: cursor.TagOf(cfg.secret.Names(name).Signed()), Resume: cfg.position, Durable: cfg.durable,
			Validate: cfg.validator != nil, Judging: topic.Judging{IDs: cfg.messageID != nil, Concurrency: cfg.concurrency, Rate: cfg.rate},
		},
		Filter: topic.Filter{Self: self.Publisher, MaxMessageSize: n.cfg.maxMessageSize, Blocked: n.gate.Blocked, Admission: cfg.admission},
	}
	if cfg.rate.Limits() {
		c.Topic.Owed = max(time.Until(n.owedUntil[name]), 0)
	}
	if cfg.validator != nil || cfg.messageID != nil {
		c.Verdict = verdictOf
		c.Examine = func(ctx context.Context, h *batch.Header, via peer.ID, seq uint64, payload []byte) (batch.Note, error) {
			return cfg.examine(ctx, new(newMessage(name, h, via, seq, payload)))
		}
	}
	return c
}

func (c *topicConfig) examine(ctx context.Context, m *Message) (note batch.Note, err error) {
	if c.validator != nil {
		if err := c.validator(ctx, m); err != nil {
			return note, err
		}
	}
	if note.Data = m.ValidatorData; c.messageID != nil {
		if id := c.messageID(m); id != "" {
			digest := sha256.Sum256([]byte(id))
			note.ID = batch.ID(digest[:])
		}
	}
	return note, nil
}

func verdictOf(err error) judge.Verdict {
	switch {
	case err == nil:
		return judge.Accept
	case errors.Is(err, ErrInvalid):
		return judge.Invalid
	case errors.Is(err, ErrLater):
		return judge.Later
	}
	return judge.Reject
}

// Ended takes a topic out of line, and starts the one whose turn it then is.
func (n internals) Ended(t *driver.Topic) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.duplicates += t.Core().Stats().Duplicates
	n.noteOwed(t)
	wasFirst := n.topics[t.Name()][0] == t
	line := slices.DeleteFunc(n.topics[t.Name()], func(other *driver.Topic) bool { return other == t })
	if len(line) == 0 {
		delete(n.topics, t.Name())
	} else if n.topics[t.Name()] = line; wasFirst && n.phase != nodeClosed {
		n.tasks.Go(line[0].Start)
	}
}

// topic returns the topic that frames of this name are for, or nil.
func (n *Node) topic(name string) *driver.Topic {
	n.mu.Lock()
	defer n.mu.Unlock()
	if line := n.topics[name]; len(line) > 0 {
		return line[0]
	}
	return nil
}

func (n *Node) allTopics() (all []*driver.Topic) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, line := range n.topics {
		all = append(all, line...)
	}
	return all
}

// inBubble reports whether now was read under testing/synctest, whose clock alone
// has no monotonic part. Cleanups run outside the bubble, and it is fatal for one
// to wake a goroutine inside.
func inBubble(now time.Time) bool { return now == now.Round(0) } //nolint:staticcheck // Equal ignores the monotonic part.

// dropped leaves a handle that the program can no longer reach.
func (h handle) dropped() {
	if !h.closed() {
		h.node.tasks.Go(func() {
			fault.Log.Warnf("a handle on topic %q was dropped without Leave", h.driver.Name())
			h.driver.Step(h.state.Drop)
		})
	}
}

func (h handle) closed() bool {
	h.driver.Lock()
	defer h.driver.Unlock()
	return h.state.Closed()
}

func (h handle) errorf(op string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", op, h.driver.Name(), err)
}

// explain adds why the topic has too few neighbours to confirm a message, if it has. It needs the lock.
func explain(t *driver.Topic, err error) error {
	return fault.Explain(err, t.Core().WhyUnconfirmed())
}

// undelivered returns the error for a count of messages, or nil for none. It needs the lock.
func undelivered(t *driver.Topic, count uint64) error {
	if count == 0 {
		return nil
	}
	var err error = &UndeliveredError{Topic: t.Name(), Count: count}
	if t.Core().Refused() {
		return fmt.Errorf("%w (neighbours refused some: see their validators and size limits)", err)
	}
	return explain(t, err)
}

// String returns the topic's name.
func (t *Topic) String() string { return t.driver.Name() }

// AddPeers adds bootstrap peers, as [WithBootstrap] does.
func (t *Topic) AddPeers(peers ...peer.AddrInfo) error {
	defer runtime.KeepAlive(t)
	err := checkPeers(peers)
	if t.closed() {
		err = ErrClosed
	}
	if err == nil {
		t.driver.AddPeers(peers)
	}
	return t.errorf("add peers to", err)
}

// Neighbors returns the members that we have a link with: a few, not all. It
// returns none once the handle has ended.
func (t *Topic) Neighbors() []peer.ID {
	defer runtime.KeepAlive(t)
	t.driver.Lock()
	defer t.driver.Unlock()
	if t.state.Closed() {
		return nil
	}
	return t.driver.Core().Neighbors()
}

// StoreErr returns why the last write to the store failed, or nil. While it fails, the node
// relays and reads as usual, confirms nothing, and tries again every second.
func (t *Topic) StoreErr() error {
	defer runtime.KeepAlive(t)
	t.driver.Lock()
	defer t.driver.Unlock()
	return t.errorf("write to the store of", t.driver.Core().DiskError())
}

// Revalidate has the messages that wait with [ErrLater] judged again, and does not wait for
// that. Call it when what they lack has come by another way. A validator may call it.
func (t *Topic) Revalidate() {
	defer runtime.KeepAlive(t)
	t.driver.Step(t.driver.Core().Revalidate)
}

// Standings returns what the node remembers of peers' conduct in the topic, in no
// particular order. It returns none once the handle has ended.
func (t *Topic) Standings() (all []Standing) {
	defer runtime.KeepAlive(t)
	t.driver.Enter()
	defer t.driver.Exit()
	if t.state.Closed() {
		return nil
	}
	for _, r := range t.driver.Core().Standings() {
		all = append(all, newStanding(r))
	}
	return all
}

// SetOpinion adds the application's own judgement of a peer, from -1 to 1, to its [Standing] in
// the topic. It replaces an earlier one, and does not fade: 0 withdraws it. At -1 the peer is
// shunned. No opinion outweighs [ErrInvalid]. A topic keeps opinions of up to 4096 peers.
func (t *Topic) SetOpinion(p peer.ID, opinion float64) error {
	defer runtime.KeepAlive(t)
	t.driver.Enter()
	defer t.driver.Exit()
	var err error
	switch {
	case t.state.Closed():
		err = ErrClosed
	case !(opinion >= -1 && opinion <= 1):
		err = fmt.Errorf("%v is not from -1 to 1", opinion)
	case checkPeers([]peer.AddrInfo{{ID: p}}) != nil:
		err = fmt.Errorf("the peer ID %.64q is malformed: parse text with peer.Decode, not with a cast", string(p))
	case p == t.driver.Config().Topic.Self.Publisher:
		err = errors.New("the peer is this node")
	case !t.driver.Core().SetOpinion(p, opinion):
		err = errors.New("too many peers have one: withdraw some with 0")
	}
	return t.errorf("set an opinion in", err)
}

// WaitNeighbors waits until the topic has at least n neighbours, and has even a client
// look for that many. Its error names the peers that were tried, and what came of each.
// It fails at once if n is more than the active view holds; see [WithViewSizes].
func (t *Topic) WaitNeighbors(ctx context.Context, n int) error {
	defer runtime.KeepAlive(t)
	d := t.driver
	if most := d.Config().Topic.Active; n < 0 || n > most {
		return t.errorf("wait for neighbours in", fmt.Errorf("%d is outside the active view of 0 to %d, see WithViewSizes", n, most))
	}
	d.Enter()
	defer d.Exit()
	if !t.state.Closed() {
		d.Core().Want(n)
	}
	err := d.Wait(ctx, func() bool { return t.state.Closed() || d.Core().Degree() >= n })
	if t.state.Closed() {
		return t.errorf("wait for neighbours in", ErrClosed)
	}
	return t.errorf("wait for neighbours in", fault.Explain(err, d.Core().WhyFewer(n)))
}

// Publish sends a copy of data to the topic. An error always means that it was not
// sent. Nil does not mean that it has arrived: see [Topic.Flush] and [WithReceipt].
//
// With no neighbour, the message waits for the first one, for up to the history's
// age. Publish itself waits only for [WithRateLimit], while readers are behind (see [WithPatience]),
// or while unconfirmed messages fill the history and a neighbour may yet take them.
//
// The error matches [ErrTooLarge], [ErrRejected], [ErrClosed] or ctx.Err() if that
// is its cause, and [ErrUndelivered] for [ToNeighbors] with no neighbour.
func (t *Topic) Publish(ctx context.Context, data []byte, opts ...PublishOption) error {
	defer runtime.KeepAlive(t)
	var cfg publishConfig
	if len(opts) > 0 {
		parsed := new(publishConfig) // apart, so that cfg stays off the heap
		if err := apply(parsed, opts); err != nil {
			return t.errorf("publish on", err)
		}
		cfg = *parsed
	}
	note, err := t.check(ctx, data)
	if err == nil {
		err = t.publish(ctx, data, note, cfg)
	} else if t.closed() {
		err = ErrClosed
	}
	return t.errorf("publish on", err)
}

// check does what can be done for a message without the lock.
func (h handle) check(ctx context.Context, data []byte) (note batch.Note, err error) {
	cfg := h.driver.Config()
	if limit := cfg.Topic.MaxMessageSize; len(data) > limit {
		return note, fmt.Errorf("%w: %d bytes, WithMaxMessageSize is %d", ErrTooLarge, len(data), limit)
	}
	if err := ctx.Err(); err != nil || cfg.Examine == nil {
		return note, err
	}
	if h.closed() {
		return note, ErrClosed
	}
	unsigned := &batch.Header{Source: cfg.Topic.Self, Time: time.Now().UnixNano()}
	if cfg.Topic.Validate {
		data = slices.Clone(data) // ValidatorData may point into it, and the caller may reuse its own.
	}
	if note, err = cfg.Examine(ctx, unsigned, unsigned.Publisher, 0, data); err != nil {
		return note, fmt.Errorf("%w: %w", ErrRejected, err)
	}
	return note, nil
}

func (h handle) publish(ctx context.Context, data []byte, note batch.Note, cfg publishConfig) error {
	d := h.driver
	// Most messages of a fast publisher only join the open draft, and need no step.
	if d.Lock(); cfg.receipt == nil && !cfg.direct && h.state.Append(data) {
		h.state.Annotate(note)
		d.Unlock()
		return nil
	}
	d.Begin()
	defer d.Exit()
	stranded := func() bool { return cfg.direct && d.Core().WhyFewer(1) != nil }
	size := len(data)
	err := d.Wait(ctx, func() bool { return h.state.Closed() || stranded() || d.Core().Room(size, cfg.direct) })
	switch {
	case h.state.Closed():
		return ErrClosed
	case stranded():
		return explain(d, fmt.Errorf("%w: ToNeighbors with no neighbour", ErrUndelivered))
	case err != nil:
		return err
	}
	if err = d.Publish(h.state, data, cfg.direct, receiptFor(d, cfg.receipt)); err == nil {
		h.state.Annotate(note)
	}
	return err
}

// receiptFor words an outcome while the topic still knows why, for a call outside the lock.
func receiptFor(t *driver.Topic, receipt func(error)) func(topic.Outcome) func() {
	if receipt == nil {
		return nil
	}
	return func(outcome topic.Outcome) func() {
		var err error
		switch outcome {
		case topic.Confirmed:
		case topic.Partial:
			err = fmt.Errorf("%w (to some of the neighbours)", &UndeliveredError{Topic: t.Name(), Count: 1})
		default:
			err = undelivered(t, 1)
		}
		return func() { receipt(err) }
	}
}

// Flush waits until every message published through this handle so far is
// confirmed or has failed, which includes waiting for a neighbour. It returns an
// [*UndeliveredError] for those that failed since the last report.
func (t *Topic) Flush(ctx context.Context) error {
	defer runtime.KeepAlive(t)
	d, state := t.driver, t.state
	d.Enter()
	defer d.Exit()
	if state.Closed() {
		return t.errorf("flush", ErrClosed)
	}
	published, reported := state.Published(), state.Reported()
	if err := d.Wait(ctx, func() bool { return state.Settled(published) }); err != nil {
		return t.errorf("flush", explain(d, err))
	}
	err := undelivered(d, state.Report(reported))
	if err != nil && state.Closed() {
		err = fmt.Errorf("%w: %w", ErrClosed, err)
	}
	return t.errorf("flush", err)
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
	t.cleanup.Stop()
	d, state := t.driver, t.state
	d.Enter()
	reported, first := state.Reported(), state.Leave()
	cut := d.Wait(ctx, state.Ended)
	if first {
		state.GiveUp() // Only the call that began the leave may cut it short.
	}
	var err error
	if state.Ended() {
		err = undelivered(d, state.Report(reported))
	}
	d.Exit()
	d.AwaitReleased(ctx, min(eofWait, t.node.cfg.timeout))
	if cut != nil && err != nil {
		return t.errorf("leave", fmt.Errorf("%w: %w", cut, err))
	}
	return t.errorf("leave", errors.Join(cut, err))
}
