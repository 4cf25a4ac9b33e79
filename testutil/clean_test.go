package testutil_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestCheckCleanNamesEachLeftoverAndWaitsForItToGo(t *testing.T) {
	const tag = "gossip:" + echoProtocol
	for want, leave := range map[string]func(t *testing.T, h, other *testutil.Host) (undo func()){
		"the handler": func(_ *testing.T, h, _ *testutil.Host) func() {
			echoing(h)
			return func() { h.RemoveStreamHandler(echoProtocol) }
		},
		"a stream": func(t *testing.T, h, other *testutil.Host) func() {
			e := openEcho(t, h, other)
			return func() { e.Reset() }
		},
		"a protection": func(_ *testing.T, h, stranger *testutil.Host) func() {
			h.ConnManager().Protect(stranger.ID(), tag)
			return func() { h.ConnManager().Unprotect(stranger.ID(), tag) }
		},
		"a tag": func(_ *testing.T, h, other *testutil.Host) func() {
			h.Dial(other)
			h.ConnManager().TagPeer(other.ID(), tag, 1)
			return func() { h.ConnManager().UntagPeer(other.ID(), tag) }
		},
		"Memory:1000": func(t *testing.T, h, _ *testutil.Host) func() {
			var held network.ProtocolScope
			check(t, h.Network().ResourceManager().ViewProtocol(echoProtocol, func(scope network.ProtocolScope) error {
				held = scope
				return scope.ReserveMemory(1000, network.ReservationPriorityAlways)
			}))
			return func() { held.ReleaseMemory(1000) }
		},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				resources, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(rcmgr.InfiniteLimits), rcmgr.WithMetricsDisabled())
				check(t, err)
				n := testutil.NewNetwork(t, testutil.Simnet)
				h := n.AddHost(testutil.WithHostOptions(libp2p.ResourceManager(resources)))
				undo := leave(t, h, echoing(n.AddHost()))

				testutil.CheckClean(t, h) // they belong to another protocol
				expectFatal(t, want, func(t testutil.TB) { testutil.CheckClean(t, h, echoProtocol) })
				time.AfterFunc(time.Second, undo)
				testutil.CheckClean(t, h, echoProtocol)
			})
		})
	}
}

func TestCheckCleanSeesWhatARunningNodeHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		swarm := testutil.NewSwarm(t, testutil.Simnet, 2)
		topics, node := swarm.Join("news"), swarm.Nodes[0]
		check(t, topics[0].WaitNeighbors(bounded(t), 1))
		for _, want := range []string{string(gossip.ProtocolID), "the handler", "a stream", "a protection"} {
			expectFatal(t, want, func(t testutil.TB) { testutil.CheckClean(t, node.Host) })
		}
		check(t, topics[1].Leave(bounded(t)))
		check(t, node.Shutdown(bounded(t)))
		testutil.CheckClean(t, node.Host)
	})
}
