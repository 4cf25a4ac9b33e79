package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func expectCause(t *testing.T, err error, cause string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want an error that says %q", err, cause)
	}
}

func TestNewNamesWhatIsWrongWithItsArguments(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		_, err := gossip.New(nil)
		expectCause(t, err, "host is nil")

		h := testutil.NewNetwork(t, tr).AddHost()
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
			expectCause(t, err, cause)
		}

		h.Mount()
		_, err = gossip.New(h)
		expectCause(t, err, "already handles "+string(gossip.ProtocolID))
	})
}

func TestJoinNamesWhatIsWrongWithItsArguments(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		n := testutil.NewNetwork(t, tr).AddNode()
		_, err := n.Join("")
		expectCause(t, err, "name is empty")
		_, err = n.Join(strings.Repeat("x", 256))
		expectCause(t, err, "256 bytes, the limit is 255")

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
			expectCause(t, err, cause)
		}
		if topics := n.Stats().Topics; topics != 0 {
			t.Fatalf("failed joins left %d topics", topics)
		}

		m := join(t, n)
		_, err = n.Join(topicName, gossip.WithPatience(time.Second))
		expectCause(t, err, "WithPatience applies to the whole topic")
		expectCause(t, m.topic.WaitNeighbors(soon(t), 9), "active view")
		expectCause(t, m.topic.AddPeers(peer.AddrInfo{}), "no ID")
		expectCause(t, m.topic.Publish(soon(t), nil, gossip.WithReceipt(nil)), "WithReceipt")
	})
}

func TestLongestTopicNameWorksAndOurOwnIDAsBootstrapIsIgnored(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		nodes := testutil.NewSwarm(t, tr, 2).Nodes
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
