package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// topicName is the topic of every test that needs only one.
const topicName = "news"

// noLeaks fails the test if a goroutine started during it outlives its cleanups.
// Call it first, and outside any bubble.
func noLeaks(t *testing.T) {
	t.Helper()
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
}

// over runs a test on each transport, with a leak check.
func over(t *testing.T, test func(*testing.T, testutil.Transport), transports ...testutil.Transport) {
	t.Helper()
	noLeaks(t)
	testutil.Run(t, test, transports...)
}

// onLoopback runs a test over TCP and over QUIC, in real time.
func onLoopback(t *testing.T, test func(*testing.T, testutil.Transport)) {
	t.Helper()
	over(t, test, testutil.TCP, testutil.QUIC)
}

// onSimnet runs a test in virtual time.
func onSimnet(t *testing.T, test func(*testing.T, testutil.Transport)) {
	t.Helper()
	over(t, test, testutil.Simnet)
}

// within returns a context that ends after d, or with the test.
func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// soon bounds a wait that should be short, loosely enough for a busy machine.
func soon(t *testing.T) context.Context { return within(t, time.Minute) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A member is a node in a topic, with a subscription that checks promise 1 as it is read.
type member struct {
	*testutil.Node
	topic *gossip.Topic
	sub   *gossip.Subscription
	tally tally
	sent  int
}

// join enters topicName, and keeps the handle alive to the end of the test.
func join(t *testing.T, n *testutil.Node, opts ...gossip.TopicOption) *member {
	t.Helper()
	return joinTopic(t, n, topicName, opts...)
}

func joinTopic(t *testing.T, n *testutil.Node, name string, opts ...gossip.TopicOption) *member {
	t.Helper()
	topic, err := n.Join(name, opts...)
	must(t, err)
	sub, err := topic.Subscribe()
	must(t, err)
	t.Cleanup(sub.Close)
	return &member{Node: n, topic: topic, sub: sub}
}

func via(n *testutil.Node) gossip.TopicOption { return gossip.WithBootstrap(n.Info()) }

// only admits no other neighbours than these, which forces the overlay's shape.
func only(nodes ...*testutil.Node) gossip.TopicOption {
	return gossip.WithAdmission(func(p peer.ID) bool {
		return slices.ContainsFunc(nodes, func(n *testutil.Node) bool { return n.ID() == p })
	})
}

// joinAll has every node join through the first, and does not wait.
func joinAll(t *testing.T, nodes []*testutil.Node, opts ...gossip.TopicOption) (members []*member) {
	t.Helper()
	for _, n := range nodes {
		members = append(members, join(t, n, append([]gossip.TopicOption{via(nodes[0])}, opts...)...))
	}
	return members
}

// linkedPair returns two neighbours. The second has dialled the first.
func linkedPair(t *testing.T, net *testutil.Network, opts ...gossip.TopicOption) (a, b *member) {
	t.Helper()
	pair := joinAll(t, []*testutil.Node{net.AddNode(), net.AddNode()}, opts...)
	awaitNeighbors(t, 1, pair...)
	return pair[0], pair[1]
}

func awaitNeighbors(t *testing.T, n int, members ...*member) {
	t.Helper()
	for _, m := range members {
		must(t, m.topic.WaitNeighbors(soon(t), n))
	}
}

// numbered returns a payload of at least 8 bytes that starts with its seq.
func numbered(seq, size int) []byte {
	payload := make([]byte, max(size, 8))
	binary.BigEndian.PutUint64(payload, uint64(seq))
	return payload
}

// send publishes count numbered payloads. It may run on any one goroutine.
func (m *member) send(ctx context.Context, count, size int, opts ...gossip.PublishOption) error {
	for range count {
		if err := m.topic.Publish(ctx, numbered(m.sent+1, size), opts...); err != nil {
			return err
		}
		m.sent++
	}
	return nil
}

func (m *member) publish(t *testing.T, count, size int, opts ...gossip.PublishOption) {
	t.Helper()
	must(t, m.send(soon(t), count, size, opts...))
}

// read takes events until done says so, and fails on a broken promise. It may run on any one goroutine.
func (m *member) read(ctx context.Context, done func(gossip.Event) bool) error {
	for {
		e, err := m.sub.Next(ctx)
		if err == nil {
			err = m.tally.add(e)
		}
		if err != nil {
			return fmt.Errorf("%s, after messages %v and gaps %v: %w", m.ID(), m.tally.messages, m.tally.gaps, err)
		}
		if done(e) {
			return nil
		}
	}
}

// hear reads until count messages of a publisher, in all, are delivered or in gaps.
func (m *member) hear(ctx context.Context, from peer.ID, count int) error {
	done := func(gossip.Event) bool { return m.tally.messages[from]+m.tally.missed[from] >= count }
	if done(nil) {
		return nil
	}
	return m.read(ctx, done)
}

// expectAll reads until m has every message that the publishers have sent, with no gap.
func (m *member) expectAll(t *testing.T, publishers ...*member) {
	t.Helper()
	ctx := soon(t)
	for _, p := range publishers {
		must(t, m.hear(ctx, p.ID(), p.sent))
		if got := m.tally.messages[p.ID()]; got != p.sent || m.tally.missed[p.ID()] > 0 {
			t.Fatalf("%s has %d of the %d messages of %s, and gaps %v", m.ID(), got, p.sent, p.ID(), m.tally.gaps)
		}
	}
}

// next reads up to the next event of type E, skipping others.
func next[E gossip.Event](t *testing.T, m *member) (found E) {
	t.Helper()
	must(t, m.read(soon(t), func(e gossip.Event) (ok bool) {
		found, ok = e.(E)
		return ok
	}))
	return found
}

// A tally counts events, and checks that messages come once and in order but for
// gaps, and that each peer's neighbour events alternate.
type tally struct {
	messages, missed map[peer.ID]int
	gaps             map[gossip.GapReason]int
	reached          map[epoch]uint64
	up               map[peer.ID]bool
}

type epoch struct {
	from peer.ID
	id   uint64
}

func (c *tally) add(e gossip.Event) error {
	if c.messages == nil {
		*c = tally{map[peer.ID]int{}, map[peer.ID]int{}, map[gossip.GapReason]int{}, map[epoch]uint64{}, map[peer.ID]bool{}}
	}
	switch e := e.(type) {
	case *gossip.Message:
		c.messages[e.From]++
		if e.Seq == 0 {
			return nil
		}
		key := epoch{e.From, e.Epoch}
		if last, started := c.reached[key]; started && e.Seq != last+1 {
			return fmt.Errorf("seq %d of %s follows %d", e.Seq, e.From, last)
		}
		c.reached[key] = e.Seq
	case *gossip.Gap:
		c.missed[e.From] += int(e.Count)
		c.gaps[e.Reason] += int(e.Count)
		if key := (epoch{e.From, e.Epoch}); c.reached[key] > 0 {
			c.reached[key] += e.Count
		}
	case *gossip.NeighborUp:
		return c.setUp(e.Peer, true)
	case *gossip.NeighborDown:
		return c.setUp(e.Peer, false)
	}
	return nil
}

func (c *tally) setUp(p peer.ID, up bool) error {
	if c.up[p] == up {
		return fmt.Errorf("neighbour events of %s do not alternate: up=%v twice", p, up)
	}
	c.up[p] = up
	return nil
}

// undelivered returns the count in err's UndeliveredError, or 0.
func undelivered(err error) uint64 {
	if u, ok := errors.AsType[*gossip.UndeliveredError](err); ok {
		return u.Count
	}
	return 0
}
