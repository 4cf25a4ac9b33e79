package interop

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// forEachTransport runs a test with a client and a network that it has yet to meet.
func forEachTransport(t *testing.T, test func(*testing.T, *jsClient, *testutil.Network)) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		t.Parallel()
		test(t, startClient(t, transport), newLeafNetwork(t, transport))
	}, testutil.TCP, testutil.WebSocket)
}

// forEachDialer runs a test with a client and a node, and a function that has them meet.
func forEachDialer(t *testing.T, test func(t *testing.T, l *jsClient, m *member, dial func())) {
	for _, dialer := range []string{"js dials", "go dials", "both dial"} {
		t.Run(dialer, func(t *testing.T) {
			forEachTransport(t, func(t *testing.T, l *jsClient, hosts *testutil.Network) {
				m := newMember(t, hosts.AddNode())
				test(t, l, m, func() {
					if dialer != "js dials" {
						check(t, m.topic.AddPeers(l.info))
					}
					if dialer != "go dials" {
						l.meet(m)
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

func TestJSClientThatPublishesAndExitsLosesNothing(t *testing.T) {
	forEachDialer(t, func(_ *testing.T, l *jsClient, m *member, dial func()) {
		dial()
		l.publish(mixedBurst()...)
		l.exit()

		m.expectMessages(l.info.ID, mixedBurst()...)
		m.expectDown(l.info.ID, gossip.DownLeft)
		m.expectGracefulEnd()
		l.expect("neighbor-up")
		l.expectEnd("left")
		l.expectLeft(0)
	})
}

func TestNodeThatPublishesAndExitsLosesNothingToAJSClient(t *testing.T) {
	forEachDialer(t, func(t *testing.T, l *jsClient, m *member, dial func()) {
		dial()
		l.expect("neighbor-up")
		m.publish(mixedBurst()...)
		check(t, m.Shutdown(m.context()))
		testutil.CheckClean(t, m.Host)
		check(t, m.Host.Close())

		l.expectMessages(m.ID(), mixedBurst()...)
		l.expectEnd("left")
		m.expectGracefulEnd()
	})
}

func TestJSClientThatLeavesFirstTakesInWhatWasPublished(t *testing.T) {
	forEachTransport(t, func(t *testing.T, l *jsClient, hosts *testutil.Network) {
		m := newMember(t, hosts.AddNode())
		texts := numbered(64, 64<<10)
		m.publish(texts...) // they wait for the first neighbour
		l.meet(m)
		l.exit()

		check(t, m.topic.Flush(m.context()))
		l.expect("neighbor-up")
		l.expectMessages(m.ID(), texts...)
		l.expectEnd("left")
		l.expectLeft(0)
		m.expectGracefulEnd()
	})
}

func TestJSClientAbortFailsTheLinkScrubsTheQueueAndIsRepaired(t *testing.T) {
	forEachTransport(t, func(t *testing.T, l *jsClient, hosts *testutil.Network) {
		m := newMember(t, hosts.AddNode())
		l.meet(m)
		l.expect("neighbor-up")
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

		l.expect("neighbor-up")
		l.expectMessages(m.ID(), texts...)
		check(t, m.topic.Flush(m.context()))
	})
}

func TestNodeAbortFailsTheJSClientsLinkAndIsRepaired(t *testing.T) {
	forEachTransport(t, func(t *testing.T, l *jsClient, hosts *testutil.Network) {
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
		l.meet(m)
		l.expect("neighbor-up")
		texts := numbered(64, 64<<10)
		l.publish(texts...)
		receive(t, "the first message", validating)

		m.ResetPeer(l.info.ID)
		l.expectEnd("failed")
		m.expectDown(l.info.ID, gossip.DownFailed)
		close(release)

		l.exit()
		m.expectMessages(l.info.ID, texts...)
		l.expect("neighbor-up")
		l.expectEnd("left")
		l.expectLeft(0)
	})
}

// chain returns a member for each key type, in a line that only the first lets the client into.
func chain(t *testing.T, l *jsClient, hosts *testutil.Network, keyTypes ...int) []*member {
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

func TestJSClientMessagesCrossGoRelaysWithTheirAuthors(t *testing.T) {
	forEachTransport(t, func(t *testing.T, l *jsClient, hosts *testutil.Network) {
		members := chain(t, l, hosts, crypto.Ed25519, crypto.Secp256k1, crypto.ECDSA, crypto.RSA)
		last := members[len(members)-1]
		l.meet(members[0])
		l.expect("neighbor-up")

		l.publish("from afar")
		got := next[*gossip.Message](last)
		if got.From != l.info.ID || got.ReceivedFrom != members[2].ID() || got.Seq != 1 || string(got.Data) != "from afar" {
			t.Fatalf("got %+v, want the first message of %s through %s", got, l.info.ID, members[2].ID())
		}

		// The other way, the client verifies every type of key.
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

func TestJSClientAndNodeTellEachOtherWhatTheyRefuse(t *testing.T) {
	l, hosts := startClient(t, testutil.TCP), newLeafNetwork(t, testutil.TCP)
	m := newMember(t, hosts.AddNode(testutil.WithNodeOptions(gossip.WithMaxMessageSize(2*gossip.DefaultMaxMessageSize))),
		gossip.WithValidator(func(_ context.Context, msg *gossip.Message) error {
			if string(msg.Data) == "bad" {
				return errors.New("bad message")
			}
			return nil
		}))
	l.meet(m)
	l.expect("neighbor-up")
	check(t, m.topic.WaitNeighbors(m.context(), 1))

	check(t, m.topic.Publish(m.context(), []byte("direct"), gossip.ToNeighbors()))
	if e := l.expect("message"); !e.Direct || string(e.Data) != "direct" {
		t.Fatalf("the client got %+v, want the direct message", e)
	}
	m.publish(strings.Repeat("x", gossip.DefaultMaxMessageSize+1), "small")
	if e := l.expect("gap"); e.From != m.ID() || e.Count != 1 {
		t.Fatalf("the client got %+v, want a gap of one message", e)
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

func TestLateJSClientHoldsUpNobodyForWhatItIsNotOwed(t *testing.T) {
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

			l := startClient(t, testutil.TCP)
			l.meet(m)
			l.expect("neighbor-up")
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

func TestJSClientOwnsUpToWhatAnotherMemberTook(t *testing.T) {
	l, hosts := startClient(t, testutil.TCP), newLeafNetwork(t, testutil.TCP)
	l.loose = true
	a, b := newMember(t, hosts.AddNode()), newMember(t, hosts.AddNode())
	l.meet(a)
	l.publish("to a")
	l.do("flush", nil)
	a.expectMessages(l.info.ID, "to a")
	a.Block(l.info.ID)
	l.expectEnd("failed")

	// The client's history has room for the last three of these.
	texts := numbered(6, gossip.DefaultMaxMessageSize-1)
	l.meet(b)
	l.publish(texts...)
	l.do("flush", nil)
	b.expectMessages(l.info.ID, append([]string{"to a"}, texts...)...)
	b.Kill()
	l.expectEnd("failed")

	a.Unblock(l.info.ID)
	l.meet(a)
	if gap := next[*gossip.Gap](a); gap.From != l.info.ID || gap.Count != 3 || gap.Reason != gossip.GapExpired {
		t.Fatalf("got %+v, want three messages of %s expired", gap, l.info.ID)
	}
	a.expectMessages(l.info.ID, texts[3:]...)
}

func TestJSClientRefusesAFourthMemberGracefully(t *testing.T) {
	l, hosts := startClient(t, testutil.TCP), newLeafNetwork(t, testutil.TCP)
	onlyClient := gossip.WithAdmission(func(p peer.ID) bool { return p == l.info.ID })
	for range 3 {
		newMember(t, hosts.AddNode(), gossip.WithBootstrap(l.info), onlyClient)
		l.expect("neighbor-up")
	}
	fourth := newMember(t, hosts.AddNode(), gossip.WithBootstrap(l.info), onlyClient)
	fourth.expectGracefulEnd()
	if got := fourth.topic.Neighbors(); len(got) > 0 {
		t.Fatalf("the fourth member has the neighbours %v", got)
	}
}
