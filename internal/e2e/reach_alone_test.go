package e2e

import (
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestMembersThatCouldNotReachEachOtherMeetOnceTheirFounderCrashes(t *testing.T) {
	for name, start := range map[string]func(*testing.T, testutil.Transport, ...testutil.Option) *testutil.Network{
		"public": newNetwork, "private": patientNetwork,
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := start(t, transport)
				nodes := []*testutil.Node{net.AddNode(), net.AddNode(), net.AddNode()}
				path := net.Link(nodes[1].ID(), nodes[2].ID())
				path.Cut()
				all := joinAll(t, nodes)
				idle(20 * time.Second)
				path.Heal()
				idle(3 * time.Minute)
				all[0].Kill()
				stillTalk(t, all[1], all[2])
			})
		})
	}
}

func TestMemberFindsItsOldNeighborsAfterLongOutage(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		all := joinAll(t, []*testutil.Node{net.AddNode(), net.AddNode(), net.AddNode(), net.AddNode()})
		awaitNeighbors(t, 3, all...)
		away := all[3]
		for _, m := range all[:3] {
			net.Link(away.ID(), m.ID()).Cut()
		}
		must(t, all[0].topic.Leave(soon(t)))
		all[0].Kill()
		idle(70 * time.Minute)
		for _, m := range all[1:3] {
			net.Link(away.ID(), m.ID()).Heal()
		}
		must(t, away.topic.WaitNeighbors(within(t, 5*time.Minute), 1))
		stillTalk(t, away, all[1])
	})
}

func TestWaitNeighborsNamesThePeersAndTheReason(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		open, choosy, elsewhere, dead := join(t, net.AddNode()), join(t, net.AddNode(), only()), net.AddNode(), net.AddNode()
		deadPeer := via(dead)
		dead.Kill()
		for _, c := range []struct {
			opts []gossip.TopicOption
			want []string
		}{
			{nil, []string{"there is nobody to try"}},
			{[]gossip.TopicOption{via(open.Node), only()}, []string{open.ID().String() + ": our WithAdmission"}},
			{[]gossip.TopicOption{via(choosy.Node), via(elsewhere), deadPeer}, []string{
				choosy.ID().String() + ": its WithAdmission refuses us", elsewhere.ID().String() + ": it is not in the topic", dead.ID().String() + ": ",
			}},
		} {
			err := join(t, net.AddNode(), c.opts...).topic.WaitNeighbors(within(t, 20*time.Second), 1)
			for _, want := range c.want {
				expectErrorText(t, err, want)
			}
		}
	})
}

func TestTopicOnAPrivateNetworkOutlivesItsFounderBesideOneOnTheInternet(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport, testutil.WithSafeguards())
		nodes := []*testutil.Node{net.AddNode(), net.AddNode(), net.AddNode(), net.AddNode()}
		for _, n := range nodes {
			world := n.ID().String() // A topic for each, or they would meet there.
			public := joinTopic(t, net.AddNode(testutil.WithPublicAddrs()), world)
			awaitNeighbors(t, 1, joinTopic(t, n, world, via(public.Node)))
		}
		all := joinAll(t, nodes)
		idle(3 * time.Minute)
		must(t, all[0].topic.Leave(soon(t)))
		awaitNeighbors(t, 2, all[1:]...)
		stillTalk(t, all[1], all[3])
	})
}
