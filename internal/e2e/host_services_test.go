package e2e

import (
	"context"
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/libp2p/go-libp2p/p2p/net/connmgr"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const gossipService = "libp2p.gossip"

// addRationedNode has libp2p's default limits for the smallest machine, but for those of our service.
func addRationedNode(t *testing.T, net *testutil.Network, service rcmgr.ResourceLimits, opts ...gossip.Option) *testutil.Node {
	t.Helper()
	defaults := rcmgr.DefaultLimits
	libp2p.SetDefaultServiceLimits(&defaults)
	limits := rcmgr.PartialLimitConfig{Service: map[string]rcmgr.ResourceLimits{gossipService: service}}.Build(defaults.Scale(0, 0))
	manager, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits), rcmgr.WithMetricsDisabled())
	must(t, err)
	return net.AddHost(testutil.WithHostOptions(libp2p.ResourceManager(manager))).Mount(opts...)
}

// awaitService waits until the resource manager's account of our service is as wanted.
func awaitService(t *testing.T, n *testutil.Node, streams int, leastMemory, mostMemory int64) {
	t.Helper()
	untilNil(t, func() error {
		return n.Host.Network().ResourceManager().ViewService(gossipService, func(scope network.ServiceScope) error {
			if got := scope.Stat(); got.NumStreamsInbound+got.NumStreamsOutbound != streams || got.Memory < leastMemory || got.Memory > mostMemory {
				return fmt.Errorf("the service has %+v", got)
			}
			return nil
		})
	})
}

func TestStreamsAndTheirReadBuffersAreChargedToTheService(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		a, b := linkedPair(t, net)
		awaitService(t, a.Node, 1, 1, 64<<10)
		awaitService(t, b.Node, 1, 1, 64<<10)

		s := newScriptedPeer(t, net).Join(a.Info(), topicName)
		const size = 1 << 20
		_, err := s.Raw.Write(binary.AppendUvarint(nil, size))
		must(t, err)
		awaitService(t, a.Node, 2, size, size+128<<10)
		_ = s.Raw.Reset()

		b.publish(t, 2, size)
		a.expectAll(t, b)
		awaitService(t, a.Node, 1, 1, 64<<10)
		must(t, b.topic.Leave(soon(t)))
		awaitService(t, a.Node, 0, 0, 0)
	}, testutil.TCP)
}

func TestRefusalByTheResourceManagerCostsOnlyThatStream(t *testing.T) {
	log := openJournal(t, logging.LevelWarn)
	over(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		rationed := join(t, addRationedNode(t, net, rcmgr.ResourceLimits{Streams: 2, Memory: 256 << 10}))
		// It asks the friend first, in vain. If both opened at once, the loser would take the second slot for a moment.
		outsider := net.AddNode()
		outsider.Host.Dial(rationed.Host)
		awaitOnlyGracefulEnds(t, rationed.Node, 1)
		friend := join(t, outsider, via(rationed.Node))
		awaitNeighbors(t, 1, friend)
		awaitService(t, rationed.Node, 1, 1, 64<<10)
		second, third := newScriptedPeer(t, net), newScriptedPeer(t, net)
		large := second.Join(rationed.Info(), topicName)

		surplus := third.Open(rationed.Info())
		_ = surplus.Write("", third.Hello()) // The reset tells the outcome.
		if code := surplus.ResetCode(); code != network.StreamResourceLimitExceeded {
			t.Errorf("a stream too many was reset with %#x", code)
		}
		log.await(t, third.Host.ID().String(), "resource manager refused a stream")

		_ = large.Write(topicName, wire.Data{Batch: second.Batch(topicName, 1, make([]byte, 512<<10))})
		if code := large.ResetCode(); code != network.StreamResourceLimitExceeded {
			t.Errorf("a frame too large was reset with %#x", code)
		}
		log.await(t, second.Host.ID().String(), "resource manager refused memory")

		stillTalk(t, rationed, friend)
		awaitService(t, rationed.Node, 1, 1, 64<<10)
		third.Join(rationed.Info(), topicName) // It was not at fault, so it need not wait.
	}, testutil.TCP)
}

func TestRefusedOutboundStreamIsRetriedOnceThereIsRoom(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		n := addRationedNode(t, net, rcmgr.ResourceLimits{Streams: 1})
		first, second := joinTopic(t, net.AddNode(), "first"), join(t, net.AddNode())
		occupant := joinTopic(t, n, "first", via(first.Node))
		awaitNeighbors(t, 1, occupant)
		waiting := join(t, n, via(second.Node))
		waiting.publish(t, 1, 8)
		if err := waiting.topic.WaitNeighbors(within(t, 5*time.Second), 1); err == nil {
			t.Fatal("the limit was passed")
		}
		must(t, occupant.topic.Leave(soon(t)))
		second.expectAll(t, waiting)
	})
}

func TestLargestMessagesFlowUnderTheSmallestDefaultLimits(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		const huge = 17 << 20 // more than a stream may reserve
		var nodes []*testutil.Node
		for range 4 {
			nodes = append(nodes, addRationedNode(t, net, rcmgr.ResourceLimits{}, gossip.WithMaxMessageSize(huge)))
		}
		members := joinAll(t, nodes)
		awaitNeighbors(t, 3, members...)
		for _, m := range members {
			m.publish(t, 2, gossip.DefaultMaxMessageSize)
		}
		members[0].publish(t, 1, huge)
		for _, m := range members {
			m.expectAll(t, members...)
			if ends := m.Stats().StreamsEnded; ends != (gossip.StreamEnds{}) {
				t.Errorf("streams ended: %+v", ends)
			}
		}
	})
}

func TestNeighborSurvivesATrimWhileAnyTopicNeedsIt(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		manager, err := connmgr.NewConnManager(1, 2, connmgr.WithGracePeriod(0), connmgr.WithSilencePeriod(time.Hour))
		must(t, err)
		hub := join(t, net.AddNode(testutil.WithHostOptions(libp2p.ConnectionManager(manager))))
		hubElsewhere := joinTopic(t, hub.Node, "sport")
		neighbor := net.AddNode()
		neighbor.Host.Dial(hub.Host) // So the connection is not the node's to close.
		friend := join(t, neighbor)
		awaitNeighbors(t, 1, friend, joinTopic(t, neighbor, "sport"))

		// The strangers rank higher, so only protection can save the neighbour.
		survivesTrim := func() bool {
			for range 3 {
				stranger := net.AddHost()
				stranger.Dial(hub.Host)
				time.Sleep(time.Second)
				manager.TagPeer(stranger.ID(), "precious", 100)
			}
			manager.TrimOpenConns(soon(t))
			if left := len(hub.Host.Network().Peers()); left > 2 {
				t.Fatalf("the trim left %d peers", left)
			}
			return hub.Host.Network().Connectedness(neighbor.ID()) == network.Connected
		}
		must(t, hubElsewhere.topic.Leave(soon(t)))
		if !survivesTrim() {
			t.Fatal("a neighbour was trimmed")
		}
		stillTalk(t, hub, friend)
		must(t, friend.Shutdown(soon(t)))
		if survivesTrim() {
			t.Error("a former neighbour is still protected")
		}
	})
}

func TestSlowAdmissionDoesNotBlockTheHostsEventBus(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		stuck, free := context.WithCancel(t.Context())
		defer free()
		hub := join(t, net.AddNode(), gossip.WithAdmission(func(peer.ID) bool { <-stuck.Done(); return true }))
		identified, err := hub.Host.EventBus().Subscribe(new(event.EvtPeerIdentificationCompleted))
		must(t, err)
		defer identified.Close()
		for i := range 20 { // A subscription holds 16.
			net.AddNode().Host.Dial(hub.Host)
			select {
			case <-identified.Out():
			case <-soon(t).Done():
				t.Fatalf("the host stopped after %d peers", i)
			}
		}
	})
}

func TestGossipWorksAndEndsCleanlyOnTheBrowsersTransports(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		members := joinAll(t, []*testutil.Node{net.AddNode(), net.AddNode(), net.AddNode()})
		awaitNeighbors(t, 2, members...)
		stillTalk(t, members[1], members[2])
		leaver := members[0]
		leaver.publish(t, 50, 1000)
		leaver.publish(t, 1, gossip.DefaultMaxMessageSize)
		must(t, leaver.Shutdown(soon(t)))
		testutil.CheckClean(t, leaver.Host)
		must(t, leaver.Host.Close())
		for _, m := range members[1:] {
			if down := next[*gossip.NeighborDown](t, m); down.Reason != gossip.DownLeft {
				t.Errorf("got %+v", down)
			}
			m.expectAll(t, leaver)
		}
	}, testutil.WebSocket, testutil.WebTransport)
}
