package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	defaultPeerTimeout = 10 * time.Second
	gossipTag          = "gossip:" + string(gossip.ProtocolID)
)

// onAllThree runs a test over TCP and QUIC, and in virtual time.
func onAllThree(t *testing.T, test func(*testing.T, testutil.Transport)) {
	t.Helper()
	over(t, test, testutil.TCP, testutil.QUIC, testutil.Simnet)
}

// overlapWaits runs a test's transports side by side, if they wait in real time.
func overlapWaits(t *testing.T, transport testutil.Transport) {
	if transport != testutil.Simnet {
		t.Parallel()
	}
}

// stopwatch returns a check that at most limit has passed since now. It holds
// only virtual time to that, since a busy machine stretches real time at will.
func stopwatch(t *testing.T, transport testutil.Transport) func(what string, limit time.Duration) {
	start := time.Now()
	return func(what string, limit time.Duration) {
		t.Helper()
		if took := time.Since(start); transport == testutil.Simnet && took > limit {
			t.Errorf("%s took %v, want at most %v", what, took, limit)
		}
	}
}

// withoutTimeouts leaves no timer that could do a handshake's work within a test.
func withoutTimeouts() testutil.Option {
	return testutil.WithNodeOptions(gossip.WithPeerTimeout(time.Hour))
}

func newScriptedPeer(t *testing.T, net *testutil.Network) *scripted.Peer {
	return scripted.New(t, net.AddHost(), gossip.ProtocolID)
}

// linkedPath returns members of which each can be a neighbour of the next only.
func linkedPath(t *testing.T, net *testutil.Network, length int) (path []*member) {
	t.Helper()
	nodes := make([]*testutil.Node, length)
	for i := range nodes {
		nodes[i] = net.AddNode()
	}
	for i, n := range nodes {
		near := nodes[max(i-1, 0):min(i+2, length)]
		path = append(path, join(t, n, via(near[0]), gossip.WithAdmission(func(p peer.ID) bool {
			return slices.ContainsFunc(near, func(n *testutil.Node) bool { return n.ID() == p })
		})))
	}
	awaitNeighbors(t, 1, path...)
	awaitNeighbors(t, 2, path[1:length-1]...)
	return path
}

func inBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func untilNil(t *testing.T, check func() error) {
	t.Helper()
	testutil.Eventually(t, time.Minute, check)
}

func expectEqual[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %+v, want %+v", what, got, want)
	}
	return nil
}

func expectErrorText(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}

func awaitStats(t *testing.T, n *testutil.Node, ok func(gossip.Stats) bool) {
	t.Helper()
	untilNil(t, func() error {
		if stats := n.Stats(); !ok(stats) {
			return fmt.Errorf("the stats are %+v", stats)
		}
		return nil
	})
}

func awaitOnlyGracefulEnds(t *testing.T, n *testutil.Node, count uint64) {
	t.Helper()
	awaitStats(t, n, func(s gossip.Stats) bool { return s.StreamsEnded == gossip.StreamEnds{Graceful: count} })
}

func awaitUnprotected(t *testing.T, n *testutil.Node, p peer.ID) {
	t.Helper()
	untilNil(t, func() error { return expectEqual("protected", n.Host.ConnManager().IsProtected(p, gossipTag), false) })
}

func awaitConnectedness(t *testing.T, n *testutil.Node, p peer.ID, want network.Connectedness) {
	t.Helper()
	untilNil(t, func() error { return expectEqual("connectedness", n.Host.Network().Connectedness(p), want) })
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

// gossipStreams returns the streams of our protocol that the host knows of.
func gossipStreams(h host.Host) (streams []network.Stream) {
	for _, conn := range h.Network().Conns() {
		for _, s := range conn.GetStreams() {
			if s.Protocol() == gossip.ProtocolID {
				streams = append(streams, s)
			}
		}
	}
	return streams
}
