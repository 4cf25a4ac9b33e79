package interop

import (
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// joinBridged returns once n has each contact as a neighbour.
func joinBridged(t *testing.T, n *testutil.Node, contacts ...peer.AddrInfo) *bridge.Topic {
	t.Helper()
	topic, err := bridge.Join(n.Host, n.Node, pubsubTopic, gossip.WithBootstrap(contacts...))
	check(t, err)
	t.Cleanup(func() { runtime.KeepAlive(topic) })
	await(t, "neighbours", func() bool { return len(topic.Neighbors()) >= len(contacts) })
	return topic
}

// startGateway returns once the gateway and p know each other as subscribers.
func startGateway(t *testing.T, n *testutil.Node, p *pubsubPeer, contacts ...peer.AddrInfo) *bridge.Gateway {
	t.Helper()
	g, err := bridge.NewGateway([]*bridge.Topic{joinBridged(t, n, contacts...)}, bridge.WithPeers(p.info))
	check(t, err)
	t.Cleanup(func() { g.Close() })
	await(t, "subscriptions", func() bool { return len(g.Peers(pubsubTopic)) == 1 && p.hasSubscriber(n.ID()) })
	return g
}

func subscribeBridged(t *testing.T, topic *bridge.Topic) *bridge.Subscription {
	t.Helper()
	sub, err := topic.Subscribe()
	check(t, err)
	return sub
}

func TestBridgeCarriesMessagesBothWaysWithTheirAuthors(t *testing.T) {
	forEachPubsub(t, func(t *testing.T, network *testutil.Network, p *pubsubPeer) {
		keeper := network.AddNode()
		g := startGateway(t, keeper, p)
		sub := subscribeBridged(t, joinBridged(t, network.AddNode(), keeper.Info()))
		texts := []string{"hello", "hello", "", "naïve \x00", strings.Repeat("large", 200_000)}

		for _, text := range texts {
			p.publish(text)
			expectMessage(t, sub, p.info.ID, text)
		}
		// None of these authors is connected to the pubsub peer.
		for _, keyType := range p.keyTypes {
			author := network.AddNode(testutil.WithKeyType(keyType))
			topic := joinBridged(t, author, keeper.Info())
			for _, text := range texts {
				check(t, topic.Publish(t.Context(), []byte(text)))
				p.expect(t, author.ID(), text)
			}
		}
		if dropped := g.Stats().Dropped; dropped != (bridge.Drops{}) {
			t.Errorf("dropped: %+v", dropped)
		}
	})
}

func TestLargestBridgedMessageIsAcceptedByPubsub(t *testing.T) {
	forEachPubsub(t, func(t *testing.T, network *testutil.Network, p *pubsubPeer) {
		keeper, author := network.AddNode(), network.AddNode()
		startGateway(t, keeper, p)
		topic := joinBridged(t, author, keeper.Info())
		payload := make([]byte, 1<<20-100)
		for errors.Is(topic.Publish(t.Context(), payload), gossip.ErrTooLarge) {
			payload = payload[1:]
		}
		p.expect(t, author.ID(), string(payload))
	})
}

func TestTwoGatewaysGiveOneCopyAndOutliveEachOther(t *testing.T) {
	forEachPubsub(t, func(t *testing.T, network *testutil.Network, p *pubsubPeer) {
		a, b, member := network.AddNode(), network.AddNode(), network.AddNode()
		first, second := startGateway(t, a, p), startGateway(t, b, p, a.Info())
		topic := joinBridged(t, member, a.Info(), b.Info())
		sub := subscribeBridged(t, topic)

		// In lockstep, a second copy would stand where the next message is expected.
		var sent uint64
		exchange := func() {
			for range 10 {
				inward, outward := fmt.Sprint("inward ", sent), fmt.Sprint("outward ", sent)
				p.publish(inward)
				expectMessage(t, sub, p.info.ID, inward)
				check(t, topic.Publish(t.Context(), []byte(outward)))
				expectMessage(t, sub, member.ID(), outward)
				p.expect(t, member.ID(), outward)
				sent += 2
			}
		}
		exchange()
		for _, g := range []*bridge.Gateway{first, second} {
			if s := g.Stats(); s.ToSwarm+s.ToPubsub > sent || s.Duplicates == 0 {
				t.Errorf("after %d messages, each carried at most once and some seen twice: %+v", sent, s)
			}
		}
		a.Kill()
		exchange()
	})
}

func TestPacedBurstReachesGossipsubWhole(t *testing.T) {
	network := testutil.NewNetwork(t, testutil.TCP)
	p := startGoGossipsub(t, network.AddHost())
	keeper, author := network.AddNode(), network.AddNode()
	startGateway(t, keeper, p)
	topic := joinBridged(t, author, keeper.Info())

	const burst = 200 // its queues hold 32
	for i := range burst {
		check(t, topic.Publish(t.Context(), fmt.Append(nil, i)))
	}
	for seen := map[delivery]bool{}; len(seen) < burst; {
		seen[receive(t, "the rest of the burst", p.delivered)] = true
	}
}

func TestGatewayServesAGossipsubNodeThatDialsIt(t *testing.T) {
	network := testutil.NewNetwork(t, testutil.TCP)
	keeper, h := network.AddNode(), network.AddHost()
	g, err := bridge.NewGateway([]*bridge.Topic{joinBridged(t, keeper)})
	check(t, err)
	defer g.Close()
	p := startGoGossipsub(t, h)
	h.Dial(keeper.Host)
	await(t, "the guest's subscription", func() bool { return len(g.Peers(pubsubTopic)) == 1 })

	check(t, joinBridged(t, keeper).Publish(t.Context(), []byte("welcome")))
	p.expect(t, keeper.ID(), "welcome")
}

func TestGatewayRefusesAHostThatRunsPubsub(t *testing.T) {
	n := testutil.NewNetwork(t, testutil.TCP).AddNode()
	startGoGossipsub(t, n.Host)
	_, err := bridge.NewGateway([]*bridge.Topic{joinBridged(t, n)})
	if err == nil || !strings.Contains(err.Error(), "already handles /floodsub/1.0.0") {
		t.Fatalf("got %v, want a refusal that says why", err)
	}
}

// Kubo drops a message unless its sequence number is its author's highest yet.
func TestCommandReachesKuboAcrossRestartsOfOneAuthor(t *testing.T) {
	dir := t.TempDir()
	binary, key := filepath.Join(dir, "gossip.exe"), filepath.Join(dir, "author.key")
	check(t, command(t, "go", "build", "-C", "..", "-buildvcs=false", "-o", binary, "./cmd/gossip").Run())
	kubo := startKubo(t)

	// start returns a way to wait for a line of the command's stdout or stderr.
	start := func(args ...string) (skipTo func(prefix string) string) {
		cmd, lines := command(t, binary, args...), make(chan string, 100)
		cmd.Stderr = nil
		startForLines(t, cmd, func(line []byte) { lines <- string(line) })
		return func(prefix string) string {
			for {
				if rest, ok := strings.CutPrefix(receive(t, prefix, lines), prefix); ok {
					return rest
				}
			}
		}
	}
	gateway := start("bridge", pubsubTopic, "--pubsub-peer", fmt.Sprint(kubo.info.Addrs[0], "/p2p/", kubo.info.ID))
	addr := gateway("listening on ")
	gateway("pubsub peer up")
	await(t, "Kubo to know the gateway", func() bool { return kubo.hasSubscriber(parseAddr(t, addr).ID) })

	for _, text := range []string{"first run", "second run", "third run"} {
		pub := command(t, binary, "pub", pubsubTopic, text, "--bridged", "--key", key, "--peer", addr)
		pub.Stderr = nil
		said, err := pub.CombinedOutput()
		if err != nil {
			t.Fatalf("%v:\n%s", err, said)
		}
		own, _, _ := strings.Cut(strings.TrimPrefix(string(said), "listening on "), "\n")
		kubo.expect(t, parseAddr(t, own).ID, text)
	}

	sub := start("sub", pubsubTopic, "--bridged", "--peer", addr)
	sub("neighbor up")
	kubo.publish("from Kubo")
	sub("from Kubo")
}
