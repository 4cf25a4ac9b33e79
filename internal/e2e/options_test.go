package e2e

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestNewNamesWhatIsWrongWithItsArguments(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		_, err := gossip.New(nil)
		expectErrorText(t, err, "host is nil")

		h := newNetwork(t, tr).AddHost()
		for cause, opt := range map[string]gossip.Option{
			"WithProtocolID":     gossip.WithProtocolID(""),
			"WithMaxMessageSize": gossip.WithMaxMessageSize(0),
			"WithPeerTimeout":    gossip.WithPeerTimeout(-time.Second),
			"WithMemoryLimit":    gossip.WithMemoryLimit(0),
			"less than one":      gossip.WithMemoryLimit(1000),
			"WithDiscovery":      gossip.WithDiscovery(nil),
			"option 1 is nil":    nil,
		} {
			_, err := gossip.New(h, opt)
			expectErrorText(t, err, cause)
		}

		h.Mount()
		_, err = gossip.New(h)
		expectErrorText(t, err, "already handles "+string(gossip.ProtocolID))
	})
}

func TestJoinNamesWhatIsWrongWithItsArguments(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		n := newNetwork(t, tr).AddNode()
		_, err := n.Join("")
		expectErrorText(t, err, "name is empty")
		_, err = n.Join(strings.Repeat("x", 256))
		expectErrorText(t, err, "256 bytes, the limit is 255")

		for cause, opt := range map[string]gossip.TopicOption{
			"WithBootstrap":   gossip.WithBootstrap(peer.AddrInfo{}),
			"WithValidator":   gossip.WithValidator(nil),
			"WithAdmission":   gossip.WithAdmission(nil),
			"WithHistory":     gossip.WithHistory(0, 1<<20),
			"less than one":   gossip.WithHistory(time.Minute, 1000),
			"WithReplay":      gossip.WithReplay(-1),
			"WithPatience":    gossip.WithPatience(-1),
			"WithViewSizes":   gossip.WithViewSizes(0, 0),
			"option 1 is nil": nil,
		} {
			_, err := n.Join(topicName, opt)
			expectErrorText(t, err, cause)
		}
		if topics := n.Stats().Topics; topics != 0 {
			t.Fatalf("failed joins left %d topics", topics)
		}

		m := join(t, n)
		_, err = n.Join(topicName, gossip.WithPatience(time.Second))
		expectErrorText(t, err, "WithPatience applies to the whole topic")
		expectErrorText(t, m.topic.WaitNeighbors(soon(t), 9), "active view")
		expectErrorText(t, m.topic.AddPeers(peer.AddrInfo{}), "no ID")
		expectErrorText(t, m.topic.Publish(soon(t), nil, gossip.WithReceipt(nil)), "WithReceipt")
	})
}

func TestLongestTopicNameWorksAndOurOwnIDAsBootstrapIsIgnored(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		nodes := newSwarm(t, tr, 2).Nodes
		name := strings.Repeat("\xff", 255)
		a := joinTopic(t, nodes[0], name, via(nodes[0]))
		b := joinTopic(t, nodes[1], name, via(nodes[1]))
		must(t, b.topic.AddPeers(b.Info(), a.Info()))
		b.publish(t, 1, 8)
		a.expectAll(t, b)
		if got := a.topic.Neighbors(); len(got) != 1 || got[0] != b.ID() {
			t.Fatalf("neighbours are %v", got)
		}

		// With only ourselves to try there is nobody, and Leave does not wait for the timeout.
		alone := join(t, nodes[0].Host.Mount(gossip.WithProtocolID("/alone"), gossip.WithPeerTimeout(time.Hour)), via(nodes[0]))
		alone.publish(t, 1, 8)
		ctx := soon(t)
		if err := alone.topic.Leave(ctx); undelivered(err) != 1 || ctx.Err() != nil {
			t.Fatalf("Leave: %v", err)
		}
	})
}

func TestOptionsAtTheirExtremesWork(t *testing.T) {
	const most = math.MaxInt
	for name, c := range map[string]struct {
		node  []gossip.Option
		topic []gossip.TopicOption
	}{
		"largest": {
			[]gossip.Option{gossip.WithMaxMessageSize(1 << 30), gossip.WithMemoryLimit(most), gossip.WithPeerTimeout(math.MaxInt64)},
			[]gossip.TopicOption{
				gossip.WithHistory(math.MaxInt64, most), gossip.WithReplay(math.MaxInt64),
				gossip.WithPatience(math.MaxInt64), gossip.WithViewSizes(256, 4096),
			},
		},
		"smallest": {
			[]gossip.Option{gossip.WithMaxMessageSize(8), gossip.WithMemoryLimit(8)},
			[]gossip.TopicOption{gossip.WithHistory(1e9, 8), gossip.WithPatience(1), gossip.WithViewSizes(1, 0)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				a, b := linkedPair(t, newNetwork(t, transport, testutil.WithNodeOptions(c.node...)), c.topic...)
				for range 3 {
					a.publish(t, 1, 8)
					b.expectAll(t, a)
				}
				must(t, errors.Join(a.Shutdown(soon(t)), b.Shutdown(soon(t))))
			})
		})
	}
}

func TestPeerIDCastFromTextIsRefusedWithTheRemedy(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		m := join(t, newNetwork(t, transport).AddNode())
		cast := peer.AddrInfo{ID: peer.ID(m.ID().String())}
		_, err := m.Join("sport", gossip.WithBootstrap(cast))
		expectErrorText(t, err, "peer.Decode")
		expectErrorText(t, m.topic.AddPeers(m.Info(), peer.AddrInfo{ID: "alice"}), "peer 2 has the malformed ID")
	})
}

func TestTwoProtocolIDsOnOneHostAreIndependentNodes(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		const private protocol.ID = "/private/1"
		net := newNetwork(t, transport)
		a, b := linkedPair(t, net)
		privateA := join(t, a.Host.Mount(gossip.WithProtocolID(private)))
		privateB := join(t, b.Host.Mount(gossip.WithProtocolID(private)), via(a.Node))
		awaitNeighbors(t, 1, privateA, privateB)
		stillTalk(t, a, b)
		if got := privateB.Stats().PerTopic[topicName]; got.Copies > 0 {
			t.Errorf("messages crossed over: %+v", got)
		}

		// b dialled the connection, which its other node still needs.
		must(t, b.Shutdown(soon(t)))
		testutil.CheckClean(t, b.Host)
		time.Sleep(time.Minute)
		stillTalk(t, privateA, privateB)
		if ends := privateB.Stats().StreamsEnded; ends != (gossip.StreamEnds{}) || !b.Host.ConnManager().IsProtected(a.ID(), "") {
			t.Errorf("the other node lost its stream or its protection: %+v", ends)
		}
	})
}

func TestViewSizeBoundsTheNeighborsAndEveryoneStillHears(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		swarm := newSwarm(t, transport, 10)
		for _, n := range swarm.Nodes { // Or one may still be a client, which is served beside the view.
			dialled(swarm.Network, n)
		}
		members := joinAll(t, swarm.Nodes, gossip.WithViewSizes(4, 6))
		time.Sleep(30 * time.Second)
		members[3].publish(t, 5, 1000)
		for _, m := range members {
			m.expectAll(t, members[3])
			if got := len(m.topic.Neighbors()); got > 4 {
				t.Errorf("%d neighbours", got)
			}
		}
	})
}
