package interop

import (
	"runtime"
	"testing"

	dht "github.com/libp2p/go-libp2p-kad-dht"
	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/p2p/discovery/routing"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func joinAndSubscribe(t *testing.T, n *testutil.Node, name string) (*gossip.Topic, *gossip.Subscription) {
	t.Helper()
	topic, err := n.Join(name)
	check(t, err)
	sub, err := topic.Subscribe()
	check(t, err)
	t.Cleanup(func() { runtime.KeepAlive(sub) })
	return topic, sub
}

// startDHT joins h to a private DHT, which has no peers but those we connect.
func startDHT(t *testing.T, h *testutil.Host, mode dht.ModeOpt, servers []*testutil.Host) *dht.IpfsDHT {
	t.Helper()
	d, err := dht.New(h, dht.Mode(mode), dht.ProtocolPrefix("/gossip-interop"), dht.BootstrapPeers())
	check(t, err)
	t.Cleanup(func() { d.Close() })
	for _, server := range servers {
		h.Dial(server)
	}
	await(t, "the routing table", func() bool { return d.RoutingTable().Size() >= len(servers) })
	return d
}

func TestMembersFindEachOtherThroughAKademliaDHT(t *testing.T) {
	hosts := testutil.NewNetwork(t, testutil.TCP)
	var servers []*testutil.Host
	for range 3 {
		h := hosts.AddHost()
		startDHT(t, h, dht.ModeServer, servers)
		servers = append(servers, h)
	}

	// The DHT never connects its clients to each other, so only discovery can.
	var members []*testutil.Node
	for range 4 {
		h := hosts.AddHost()
		members = append(members, h.Mount(gossip.WithDiscovery(routing.NewRoutingDiscovery(startDHT(t, h, dht.ModeClient, servers)))))
	}
	for _, m := range members {
		if peers := m.Host.Network().Peers(); len(peers) != len(servers) {
			t.Fatalf("%s is connected to %v before it has joined", m.ID(), peers)
		}
	}

	var topics []*gossip.Topic
	var subs []*gossip.Subscription
	for _, m := range members {
		topic, sub := joinAndSubscribe(t, m, "found")
		topics, subs = append(topics, topic), append(subs, sub)
	}
	for i, topic := range topics {
		check(t, topic.Publish(t.Context(), []byte("hello")))
		for _, sub := range subs {
			expectMessage(t, sub, members[i].ID(), "hello")
		}
	}
}

func TestNodeAndGossipsubShareAHostAndOneMayGo(t *testing.T) {
	hosts := testutil.NewNetwork(t, testutil.TCP)
	a, b := hosts.AddNode(), hosts.AddNode()
	// By default gossipsub loses what is published before its mesh has formed.
	pubsubA, pubsubB := startGoGossipsub(t, a.Host, pubsub.WithFloodPublish(true)), startGoGossipsub(t, b.Host)
	topic, _ := joinAndSubscribe(t, a, pubsubTopic)
	_, sub := joinAndSubscribe(t, b, pubsubTopic)

	// Our node dials, so it would be within its rights to close an unused connection.
	check(t, topic.AddPeers(b.Info()))
	await(t, "gossipsub to use our connection", func() bool { return pubsubA.hasSubscriber(b.ID()) })
	connection := a.Host.Network().ConnsToPeer(b.ID())[0]

	pubsubA.publish("over gossipsub")
	check(t, topic.Publish(t.Context(), []byte("over gossip")))
	pubsubB.expect(t, a.ID(), "over gossipsub")
	expectMessage(t, sub, a.ID(), "over gossip")

	check(t, a.Shutdown(t.Context()))
	testutil.CheckClean(t, a.Host)
	pubsubA.publish("still here")
	pubsubB.expect(t, a.ID(), "still here")
	if connection.IsClosed() {
		t.Error("our node closed a connection that gossipsub was using")
	}
}
