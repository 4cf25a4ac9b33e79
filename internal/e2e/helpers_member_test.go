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

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// topicName is the topic of every test that needs only one.
const topicName = "news"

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

// succeed joins n as the successor of old, whose messages it counts on from.
func succeed(t *testing.T, old *member, n *testutil.Node, opts ...gossip.TopicOption) *member {
	t.Helper()
	m := join(t, n, opts...)
	m.sent = old.sent
	return m
}

// dialled lets n see that it is dialable, so that it is no client even where no trial can be held.
func dialled(net *testutil.Network, n *testutil.Node) *testutil.Node {
	net.AddHost().Dial(n.Host)
	return n
}

func via(n *testutil.Node) gossip.TopicOption { return gossip.WithBootstrap(n.Info()) }

// only admits no other neighbours than these, which forces the overlay's shape.
func only(peers ...peer.ID) gossip.TopicOption {
	return gossip.WithAdmission(func(p peer.ID) bool { return slices.Contains(peers, p) })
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

func linkTo(t *testing.T, net *testutil.Network, m *member) *member {
	t.Helper()
	neighbor := join(t, net.AddNode(), via(m.Node))
	awaitNeighbors(t, 1, neighbor)
	return neighbor
}

// linkedPath returns members of which each can be a neighbour of the next only.
func linkedPath(t *testing.T, net *testutil.Network, length int) (path []*member) {
	t.Helper()
	nodes, ids := make([]*testutil.Node, length), make([]peer.ID, length)
	for i := range nodes {
		nodes[i] = net.AddNode()
		ids[i] = nodes[i].ID()
	}
	for i, n := range nodes {
		before := max(i-1, 0)
		path = append(path, join(t, n, via(nodes[before]), only(ids[before:min(i+2, length)]...)))
	}
	awaitNeighbors(t, 1, path...)
	awaitNeighbors(t, 2, path[1:length-1]...)
	return path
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

// drain reads whatever comes in so much virtual time.
func (m *member) drain(t *testing.T, d time.Duration) {
	t.Helper()
	if err := m.read(within(t, d), func(gossip.Event) bool { return false }); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}

// expectNoGap checks what has been read so far.
func (m *member) expectNoGap(t *testing.T) {
	t.Helper()
	if len(m.tally.gaps) > 0 {
		t.Errorf("%s has gaps: %v by reason, %v by publisher", m.ID(), m.tally.gaps, m.tally.missed)
	}
}

// expectAllAfterExit reads what an ended subscription holds, which must be all that from has sent.
func expectAllAfterExit(t *testing.T, m, from *member) {
	t.Helper()
	if err := m.read(soon(t), func(gossip.Event) bool { return false }); !errors.Is(err, gossip.ErrClosed) {
		t.Fatal(err)
	}
	must(t, expectEqual("messages", m.tally.messages[from.ID()], from.sent))
}

// expectRejected reads up to a publisher's last message, and checks how it was split.
func expectRejected(t *testing.T, m *member, from peer.ID, delivered, rejected int) {
	t.Helper()
	must(t, m.hear(soon(t), from, delivered+rejected))
	if c := m.tally; c.messages[from] != delivered || c.missed[from] != rejected || c.gaps[gossip.GapRejected] != rejected {
		t.Fatalf("%d messages and gaps %v, want %d messages and %d rejected", c.messages[from], c.gaps, delivered, rejected)
	}
}

// stillTalk checks that messages flow both ways between two members.
func stillTalk(t *testing.T, a, b *member) {
	t.Helper()
	a.publish(t, 3, 1000)
	b.publish(t, 3, 1000)
	a.expectAll(t, b)
	b.expectAll(t, a)
}

// expectBothWays has each publish a message, which the other must get.
func expectBothWays(t *testing.T, a, b *member) {
	t.Helper()
	for from, to := range map[*member]*member{a: b, b: a} {
		from.publish(t, 1, 8)
		want := string(numbered(from.sent, 8))
		must(t, to.read(soon(t), func(e gossip.Event) bool {
			m, ok := e.(*gossip.Message)
			return ok && m.From == from.ID() && string(m.Data) == want
		}))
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

// expectDown reads up to the next NeighborDown, which must have this reason.
func expectDown(t *testing.T, m *member, reason gossip.DownReason) *gossip.NeighborDown {
	t.Helper()
	down := next[*gossip.NeighborDown](t, m)
	if down.Reason != reason {
		t.Fatalf("a neighbour went down as %v (%v), want %v", down.Reason, down.Err, reason)
	}
	return down
}

// sourceOf has a member publish one message to a reader, and returns what names its epoch.
func sourceOf(t *testing.T, publisher, reader *member) batch.Source {
	t.Helper()
	publisher.publish(t, 1, 8)
	m := next[*gossip.Message](t, reader)
	return batch.Source{Publisher: m.From, Epoch: m.Epoch}
}

// A tally counts events, and checks that messages come once and in order but for
// gaps, and that each peer's neighbour events alternate.
type tally struct {
	messages, missed map[peer.ID]int
	gaps             map[gossip.GapReason]int
	reached          map[epoch]uint64
	up               map[peer.ID]bool
	doubts           int // gaps with GapUncertain
}

type epoch struct {
	from peer.ID
	id   uint64
}

func (c *tally) add(e gossip.Event) error {
	if c.messages == nil {
		*c = tally{map[peer.ID]int{}, map[peer.ID]int{}, map[gossip.GapReason]int{}, map[epoch]uint64{}, map[peer.ID]bool{}, 0}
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
		if e.Reason == gossip.GapUncertain {
			c.doubts++
		}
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
