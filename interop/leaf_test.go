package interop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const leafTopic = "news"

// leafTimeout outlasts the tests' patience, so a wait that only a timeout would end fails them.
const leafTimeout = 2 * patience

// leafEvent is a line that the leaf prints.
type leafEvent struct {
	Event, Addr, Reason, Error string
	Peer, From                 peer.ID
	Data                       []byte
	Direct                     bool
	Count, Undelivered         int
}

// leaf is a process of js/src/leaf.
type leaf struct {
	t      *testing.T
	info   peer.AddrInfo
	stdin  io.WriteCloser
	events chan leafEvent
	done   chan leafEvent
}

func startLeaf(t *testing.T, transport testutil.Transport) *leaf {
	t.Helper()
	listen := "/ip4/127.0.0.1/tcp/0"
	if transport == testutil.WebSocket {
		listen += "/ws"
	}
	cmd := command(t, "node", "--no-warnings", "js/src/leaf/main.ts",
		"--topic", leafTopic, "--listen", listen, "--timeout", strconv.FormatInt(leafTimeout.Milliseconds(), 10))
	stdin, err := cmd.StdinPipe()
	check(t, err)

	// The buffer holds all that a test makes the leaf print, so the leaf never waits for us.
	l := &leaf{t: t, stdin: stdin, events: make(chan leafEvent, 1<<13), done: make(chan leafEvent, 1)}
	startForLines(t, cmd, func(line []byte) {
		var e leafEvent
		if err := json.Unmarshal(line, &e); err != nil {
			t.Errorf("the leaf printed %.200q: %v", line, err)
		}
		to := l.events
		if e.Event == "done" {
			to = l.done
		}
		select {
		case to <- e:
		case <-t.Context().Done():
		}
	})
	l.info = parseAddr(t, l.expect("ready").Addr)
	return l
}

func (l *leaf) do(action string, args map[string]any) {
	l.t.Helper()
	line := map[string]any{"do": action}
	maps.Copy(line, args)
	check(l.t, json.NewEncoder(l.stdin).Encode(line))
	receive(l.t, "the leaf to "+action, l.done)
}

func (l *leaf) join(m *member) {
	l.t.Helper()
	l.do("join", map[string]any{"addr": fmt.Sprintf("%s/p2p/%s", m.Info().Addrs[0], m.ID())})
}

func (l *leaf) publish(texts ...string) {
	l.t.Helper()
	data := make([][]byte, len(texts))
	for i, text := range texts {
		data[i] = []byte(text)
	}
	l.do("publish", map[string]any{"data": data})
}

// exit has the leaf leave, and stop its host.
func (l *leaf) exit() {
	l.t.Helper()
	check(l.t, l.stdin.Close())
}

// expect fails unless the next event is of this kind.
func (l *leaf) expect(kind string) leafEvent {
	l.t.Helper()
	e := receive(l.t, "the leaf's "+kind, l.events)
	if e.Event != kind {
		e.Data = e.Data[:min(len(e.Data), 16)]
		l.t.Fatalf("the leaf reports %+v, want %s", e, kind)
	}
	return e
}

func (l *leaf) expectMessages(author peer.ID, texts ...string) {
	l.t.Helper()
	for _, text := range texts {
		if e := l.expect("message"); e.From != author || string(e.Data) != text {
			l.t.Fatalf("the leaf got %.60q from %s, want %.60q from %s", e.Data, e.From, text, author)
		}
	}
}

// expectEnd expects the link to end for a reason, and its stream by the handshake unless it failed.
func (l *leaf) expectEnd(reason string) {
	l.t.Helper()
	if got := l.expect("down").Reason; got != reason {
		l.t.Fatalf("the leaf's link ended as %s, want %s", got, reason)
	}
	if cause := l.expect("ended").Error; (cause != "") != (reason == "failed") {
		l.t.Fatalf("the leaf's link ended as %s, and its stream with error %q", reason, cause)
	}
}

func (l *leaf) expectLeft(undelivered int) {
	l.t.Helper()
	if got := l.expect("left").Undelivered; got != undelivered {
		l.t.Fatalf("the leaf left with %d messages undelivered, want %d", got, undelivered)
	}
}

// member is a Go node in the leaf's topic.
type member struct {
	*testutil.Node
	t     *testing.T
	topic *gossip.Topic
	sub   *gossip.Subscription
}

func newLeafNetwork(t *testing.T, transport testutil.Transport) *testutil.Network {
	return testutil.NewNetwork(t, transport, testutil.WithNodeOptions(gossip.WithPeerTimeout(leafTimeout)))
}

func newMember(t *testing.T, n *testutil.Node, opts ...gossip.TopicOption) *member {
	t.Helper()
	topic, err := n.Join(leafTopic, opts...)
	check(t, err)
	sub, err := topic.Subscribe()
	check(t, err)
	t.Cleanup(func() { runtime.KeepAlive(sub) })
	return &member{Node: n, t: t, topic: topic, sub: sub}
}

func (m *member) context() context.Context {
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	m.t.Cleanup(cancel)
	return ctx
}

func (m *member) publish(texts ...string) {
	m.t.Helper()
	ctx := m.context()
	for _, text := range texts {
		check(m.t, m.topic.Publish(ctx, []byte(text)))
	}
}

func (m *member) expectMessages(author peer.ID, texts ...string) {
	m.t.Helper()
	for _, text := range texts {
		expectMessage(m.t, m.sub, author, text)
	}
}

// next skips to a member's next event of one kind.
func next[E gossip.Event](m *member) E {
	m.t.Helper()
	for ctx := m.context(); ; {
		event, err := m.sub.Next(ctx)
		check(m.t, err)
		if e, ok := event.(E); ok {
			return e
		}
	}
}

func (m *member) expectDown(p peer.ID, reason gossip.DownReason) {
	m.t.Helper()
	if down := next[*gossip.NeighborDown](m); down.Peer != p || down.Reason != reason {
		m.t.Fatalf("got %+v, want %s down as %s", down, p, reason)
	}
}

// expectGracefulEnd waits until the node has no stream, and fails if any ended without the handshake.
func (m *member) expectGracefulEnd() {
	m.t.Helper()
	await(m.t, "the stream to end", func() bool {
		stats := m.Stats()
		return stats.Streams == 0 && stats.StreamsEnded != gossip.StreamEnds{}
	})
	if ends := m.Stats().StreamsEnded; ends != (gossip.StreamEnds{Graceful: ends.Graceful}) {
		m.t.Fatalf("streams ended as %+v, want only graceful ends", ends)
	}
}

// forEachTransport runs a test with a leaf and a network that it has yet to meet.
func forEachTransport(t *testing.T, test func(*testing.T, *leaf, *testutil.Network)) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		t.Parallel()
		test(t, startLeaf(t, transport), newLeafNetwork(t, transport))
	}, testutil.TCP, testutil.WebSocket)
}

// forEachDialer runs a test with a leaf and a node, and a function that has them meet.
func forEachDialer(t *testing.T, test func(t *testing.T, l *leaf, m *member, dial func())) {
	for _, dialer := range []string{"js dials", "go dials", "both dial"} {
		t.Run(dialer, func(t *testing.T) {
			forEachTransport(t, func(t *testing.T, l *leaf, hosts *testutil.Network) {
				m := newMember(t, hosts.AddNode())
				test(t, l, m, func() {
					if dialer != "js dials" {
						check(t, m.topic.AddPeers(l.info))
					}
					if dialer != "go dials" {
						l.join(m)
					}
				})
			})
		})
	}
}

// numbered returns distinct texts of at least size bytes.
func numbered(count, size int) []string {
	texts := make([]string, count)
	for i := range texts {
		texts[i] = strconv.Itoa(i) + strings.Repeat(".", size)
	}
	return texts
}

// mixedBurst fills batches by count and by size, and has the smallest and the largest payload.
func mixedBurst() []string {
	return slices.Concat(numbered(1500, 0), []string{"", strings.Repeat("x", gossip.DefaultMaxMessageSize)}, numbered(100, 4<<10))
}

func TestLeafThatPublishesAndExitsLosesNothing(t *testing.T) {
	forEachDialer(t, func(_ *testing.T, l *leaf, m *member, dial func()) {
		dial()
		l.publish(mixedBurst()...)
		l.exit()

		m.expectMessages(l.info.ID, mixedBurst()...)
		m.expectDown(l.info.ID, gossip.DownLeft)
		m.expectGracefulEnd()
		l.expect("up")
		l.expectEnd("left")
		l.expectLeft(0)
	})
}

func TestNodeThatPublishesAndExitsLosesNothingToALeaf(t *testing.T) {
	forEachDialer(t, func(t *testing.T, l *leaf, m *member, dial func()) {
		dial()
		l.expect("up")
		m.publish(mixedBurst()...)
		check(t, m.Shutdown(m.context()))
		testutil.CheckClean(t, m.Host)
		check(t, m.Host.Close())

		l.expectMessages(m.ID(), mixedBurst()...)
		l.expectEnd("left")
		m.expectGracefulEnd()
	})
}

func TestLeafThatLeavesFirstTakesInWhatWasPublished(t *testing.T) {
	forEachTransport(t, func(t *testing.T, l *leaf, hosts *testutil.Network) {
		m := newMember(t, hosts.AddNode())
		texts := numbered(64, 64<<10)
		m.publish(texts...) // they wait for the first neighbour
		l.join(m)
		l.exit()

		check(t, m.topic.Flush(m.context()))
		l.expect("up")
		l.expectMessages(m.ID(), texts...)
		l.expectEnd("left")
		l.expectLeft(0)
		m.expectGracefulEnd()
	})
}

func TestLeafAbortFailsTheLinkScrubsTheQueueAndIsRepaired(t *testing.T) {
	forEachTransport(t, func(t *testing.T, l *leaf, hosts *testutil.Network) {
		m := newMember(t, hosts.AddNode())
		l.join(m)
		l.expect("up")
		m.publish("before")
		check(t, m.topic.Flush(m.context()))
		l.expectMessages(m.ID(), "before")

		l.do("stall", nil)
		texts := numbered(64, 64<<10)
		m.publish(texts...)
		await(t, "a queue that the stream cannot take", func() bool { return m.Stats().QueuedBytes > 512<<10 })
		l.do("abort", nil)

		l.expectEnd("failed")
		m.expectDown(l.info.ID, gossip.DownFailed)
		testutil.Eventually(t, patience, func() error {
			if s := m.Stats(); s.Scrubbed == 0 || s.QueuedBytes > 0 || s.StreamsEnded != (gossip.StreamEnds{Failed: 1}) {
				return fmt.Errorf("got %+v, want one failed stream and its queue scrubbed", s)
			}
			return nil
		})

		l.join(m)
		l.expect("up")
		l.expectMessages(m.ID(), texts...)
		check(t, m.topic.Flush(m.context()))
	})
}

func TestNodeAbortFailsTheLeafsLinkAndIsRepaired(t *testing.T) {
	forEachTransport(t, func(t *testing.T, l *leaf, hosts *testutil.Network) {
		// Until the validator returns, the node confirms nothing.
		validating, release := make(chan struct{}, 1), make(chan struct{})
		m := newMember(t, hosts.AddNode(), gossip.WithValidator(func(ctx context.Context, _ *gossip.Message) error {
			select {
			case validating <- struct{}{}:
			default:
			}
			select {
			case <-release:
			case <-ctx.Done():
			}
			return nil
		}))
		l.join(m)
		l.expect("up")
		texts := numbered(64, 64<<10)
		l.publish(texts...)
		receive(t, "the first message", validating)

		m.ResetPeer(l.info.ID)
		l.expectEnd("failed")
		m.expectDown(l.info.ID, gossip.DownFailed)
		close(release)

		l.join(m)
		l.exit()
		m.expectMessages(l.info.ID, texts...)
		l.expect("up")
		l.expectEnd("left")
		l.expectLeft(0)
	})
}

// chain returns a member for each key type, in a line that only the first lets the leaf into.
func chain(t *testing.T, l *leaf, hosts *testutil.Network, keyTypes ...int) []*member {
	t.Helper()
	nodes, ids := make([]*testutil.Node, len(keyTypes)), []peer.ID{l.info.ID}
	for i, keyType := range keyTypes {
		nodes[i] = hosts.AddNode(testutil.WithKeyType(keyType))
		ids = append(ids, nodes[i].ID())
	}
	members := make([]*member, len(nodes))
	for i, n := range nodes {
		adjacent := ids[i:min(i+3, len(ids))]
		members[i] = newMember(t, n, gossip.WithAdmission(func(p peer.ID) bool { return slices.Contains(adjacent, p) }))
		if i > 0 {
			check(t, members[i].topic.AddPeers(nodes[i-1].Info()))
			check(t, members[i].topic.WaitNeighbors(members[i].context(), 1))
		}
	}
	return members
}

func TestLeafMessagesCrossGoRelaysWithTheirAuthors(t *testing.T) {
	forEachTransport(t, func(t *testing.T, l *leaf, hosts *testutil.Network) {
		members := chain(t, l, hosts, crypto.Ed25519, crypto.Secp256k1, crypto.ECDSA, crypto.RSA)
		last := members[len(members)-1]
		l.join(members[0])
		l.expect("up")

		l.publish("from afar")
		got := next[*gossip.Message](last)
		if got.From != l.info.ID || got.ReceivedFrom != members[2].ID() || got.Seq != 1 || string(got.Data) != "from afar" {
			t.Fatalf("got %+v, want the first message of %s through %s", got, l.info.ID, members[2].ID())
		}

		// The other way, the leaf verifies every type of key.
		for _, m := range members {
			m.publish("one", "two")
			l.expectMessages(m.ID(), "one", "two")
			last.expectMessages(m.ID(), "one", "two")
		}

		texts := numbered(200, 1<<10)
		l.publish(texts...)
		l.exit()
		l.expectEnd("left")
		l.expectLeft(0)
		last.expectMessages(l.info.ID, texts...)
	})
}

func TestLeafAndNodeTellEachOtherWhatTheyRefuse(t *testing.T) {
	l, hosts := startLeaf(t, testutil.TCP), newLeafNetwork(t, testutil.TCP)
	m := newMember(t, hosts.AddNode(testutil.WithNodeOptions(gossip.WithMaxMessageSize(2*gossip.DefaultMaxMessageSize))),
		gossip.WithValidator(func(_ context.Context, msg *gossip.Message) error {
			if string(msg.Data) == "bad" {
				return errors.New("bad message")
			}
			return nil
		}))
	l.join(m)
	l.expect("up")
	check(t, m.topic.WaitNeighbors(m.context(), 1))

	check(t, m.topic.Publish(m.context(), []byte("direct"), gossip.ToNeighbors()))
	if e := l.expect("message"); !e.Direct || string(e.Data) != "direct" {
		t.Fatalf("the leaf got %+v, want the direct message", e)
	}
	m.publish(strings.Repeat("x", gossip.DefaultMaxMessageSize+1), "small")
	if e := l.expect("gap"); e.From != m.ID() || e.Count != 1 {
		t.Fatalf("the leaf got %+v, want a gap of one message", e)
	}
	l.expectMessages(m.ID(), "small")

	l.publish("good", "bad", "good")
	l.exit()
	l.expectEnd("left")
	l.expectLeft(1)
	var undelivered *gossip.UndeliveredError
	if err := m.topic.Leave(m.context()); !errors.As(err, &undelivered) || undelivered.Count != 1 {
		t.Fatalf("Leave returned %v, want one message undelivered", err)
	}
}

func TestLateLeafHoldsUpNobodyForWhatItIsNotOwed(t *testing.T) {
	for _, first := range []string{"js ends", "go ends"} {
		t.Run(first, func(t *testing.T) {
			t.Parallel()
			hosts := newLeafNetwork(t, testutil.TCP)
			m := newMember(t, hosts.AddNode())
			early := newMember(t, hosts.AddNode(), gossip.WithBootstrap(m.Info()))
			early.publish("old")
			m.expectMessages(early.ID(), "old")
			m.publish("old")
			check(t, m.topic.Flush(m.context()))
			check(t, early.Shutdown(early.context()))

			l := startLeaf(t, testutil.TCP)
			l.join(m)
			l.expect("up")
			m.publish("new")
			if first == "js ends" {
				l.exit()
			} else {
				check(t, m.Shutdown(m.context()))
			}
			l.expectMessages(m.ID(), "new")
			l.expectEnd("left")
		})
	}
}

func TestLeafKeepsOneNeighbourAndOwnsUpToWhatAnotherTook(t *testing.T) {
	l, hosts := startLeaf(t, testutil.TCP), newLeafNetwork(t, testutil.TCP)
	a, b := newMember(t, hosts.AddNode()), newMember(t, hosts.AddNode())
	for _, m := range []*member{a, b} {
		l.join(m)
		l.expect("up")
		l.publish("to " + m.ID().String())
		m.expectMessages(l.info.ID, "to "+m.ID().String())
		// The leaf has read the Confirm once it has a message that was sent after it.
		m.publish("noted")
		l.expectMessages(m.ID(), "noted")
		m.Block(l.info.ID)
		l.expectEnd("failed")
	}

	a.Unblock(l.info.ID)
	l.join(a)
	l.expect("up")
	l.publish("back again")
	if gap := next[*gossip.Gap](a); gap.From != l.info.ID || gap.Count != 1 || gap.Reason != gossip.GapExpired {
		t.Fatalf("got %+v, want one message of %s expired", gap, l.info.ID)
	}
	a.expectMessages(l.info.ID, "back again")

	other := newMember(t, hosts.AddNode(), gossip.WithBootstrap(l.info))
	if e := l.expect("ended"); e.Peer != other.ID() || e.Error != "" {
		t.Fatalf("the leaf reports %+v, want it to refuse %s and end that stream gracefully", e, other.ID())
	}
}
