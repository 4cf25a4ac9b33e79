package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/connmgr"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	"github.com/multiformats/go-multiaddr"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func asRelay(t *testing.T, h *testutil.Host) *testutil.Host {
	t.Helper()
	service, err := relay.New(h)
	must(t, err)
	t.Cleanup(func() { _ = service.Close() })
	return h
}

func reserve(t *testing.T, h, at *testutil.Host) {
	t.Helper()
	_, err := client.Reserve(soon(t), h, at.Info())
	must(t, err)
}

func throughRelay(hub *testutil.Host, p peer.ID) peer.AddrInfo {
	through := hub.Addrs()[0].Encapsulate(multiaddr.StringCast("/p2p/" + hub.ID().String() + "/p2p-circuit"))
	return peer.AddrInfo{ID: p, Addrs: []multiaddr.Multiaddr{through}}
}

func TestRecordHoldsWhatTheHostWouldPublish(t *testing.T) {
	var private []multiaddr.Multiaddr
	for i := range wire.MaxAddrs {
		private = append(private, multiaddr.StringCast(fmt.Sprintf("/ip4/10.0.0.%d/udp/1/quic-v1", i+1)))
	}
	for publish, want := range map[bool]int{true: wire.MaxAddrs, false: 1} {
		t.Run(fmt.Sprint("private ones ", publish), func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := newNetwork(t, transport)
				n := net.AddNode(testutil.WithHostOptions(libp2p.NonPublicAddrPublishing(publish),
					libp2p.AddrsFactory(func(own []multiaddr.Multiaddr) []multiaddr.Multiaddr { return slices.Concat(private, own) })))
				public := n.Info().Addrs[len(private)]
				s := scripted.New(t, net.AddHost(), gossip.ProtocolID).Open(peer.AddrInfo{ID: n.ID(), Addrs: []multiaddr.Multiaddr{public}})
				if signed := s.Greet().Self.Addrs(); len(signed) != want || !multiaddr.Contains(signed, public) {
					t.Errorf("the record holds %v", signed)
				}
			})
		})
	}
}

func TestFirewalledHostsLinkThroughAPunchedHole(t *testing.T) {
	for _, late := range []time.Duration{0, 2 * time.Minute, 30 * time.Minute} {
		t.Run(fmt.Sprint(late, " late"), func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := newNetwork(t, transport)
				hub := asRelay(t, net.AddHost())
				walled := []testutil.Option{testutil.WithFirewall(), testutil.WithHostOptions(libp2p.EnableHolePunching())}
				near, far := net.AddNode(walled...), net.AddHost(walled...)
				time.Sleep(time.Second) // for the service to find its public address
				m := join(t, near, gossip.WithBootstrap(throughRelay(hub, far.ID())))
				time.Sleep(late)
				reserve(t, far, hub)
				other := join(t, far.Mount())
				expectLinkWithin(t, time.Minute, m)
				time.Sleep(5 * time.Minute)
				stillTalk(t, m, other)
			})
		})
	}
}

func TestConnectionThatMayBeTheApplicationsStays(t *testing.T) {
	type hook func(t *testing.T, ours, theirs *testutil.Host)
	nothing := func(*testing.T, *testutil.Host, *testutil.Host) {}
	dialling := func(lead time.Duration) hook {
		return func(t *testing.T, ours, theirs *testutil.Host) {
			go func() { _ = ours.Connect(t.Context(), theirs.Info()) }()
			time.Sleep(lead)
		}
	}
	for name, c := range map[string]struct {
		option        libp2p.Option
		before, after hook
	}{
		"it reserves a slot": {nil,
			func(t *testing.T, _, theirs *testutil.Host) { asRelay(t, theirs) },
			func(t *testing.T, ours, theirs *testutil.Host) { reserve(t, ours, theirs) }},
		"it is dialling":   {nil, dialling(5 * time.Millisecond), nothing},
		"it dials with us": {nil, dialling(0), nothing},
		"it is dialling with no resource manager": {
			libp2p.ResourceManager(new(network.NullResourceManager)), dialling(5 * time.Millisecond), nothing},
		"it tags the peer": {nil, nothing, func(_ *testing.T, ours, theirs *testutil.Host) {
			ours.ConnManager().TagPeer(theirs.ID(), "application", 1)
		}},
		"its protection does not show": {libp2p.ConnectionManager(connmgr.NullConnMgr{}), nothing, func(_ *testing.T, ours, theirs *testutil.Host) {
			ours.ConnManager().Protect(theirs.ID(), "application")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := newNetwork(t, transport)
				theirs, ours := join(t, net.AddNode()), net.AddNode(testutil.WithHostOptions(c.option))
				c.before(t, ours.Host, theirs.Host)
				m := join(t, ours, via(theirs.Node))
				awaitNeighbors(t, 1, m)
				c.after(t, ours.Host, theirs.Host)
				conn := ours.Host.Network().ConnsToPeer(theirs.ID())[0]
				must(t, m.topic.Leave(soon(t)))
				time.Sleep(time.Minute)
				must(t, m.Shutdown(soon(t)))
				if conn.IsClosed() {
					t.Error("the connection was closed")
				}
			})
		})
	}
}

func TestTwoHostsWithOneKeyComeToRestAndAreNamed(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		hub, first := linkedPair(t, net)
		second := join(t, net.AddNode(testutil.WithKey(first.Host.Peerstore().PrivKey(first.ID()))), via(hub.Node))
		time.Sleep(10 * time.Minute)
		kept, refused := first, second
		if len(second.topic.Neighbors()) > 0 {
			kept, refused = second, first
		}
		stats := hub.Stats()
		t.Logf("%+v, %+v", stats.StreamsEnded, stats.Warnings)
		if stats.StreamsEnded.Replaced > 3 || stats.Warnings.DuplicateID > 40 || refused.Stats().Warnings.DuplicateID == 0 {
			t.Errorf("the hub has %+v, and the refused host %+v", stats, refused.Stats())
		}
		stillTalk(t, hub, kept)
		must(t, kept.Host.Close())
		expectLinkWithin(t, time.Minute, refused)
	})
}

func TestInstanceThatComesBackEndsALinkWithErrDuplicateID(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m, twins := join(t, net.AddNode()), scripted.New(t, net.AddHost(), gossip.ProtocolID)
		open := func(instance uint64) *scripted.Stream {
			twins.Instance = instance
			return twins.Open(m.Info())
		}
		twins.Instance = 1
		twins.Join(m.Info(), topicName)
		awaitNeighbors(t, 1, m)
		for _, instance := range []uint64{2, 1} {
			s := open(instance)
			s.Greet()
			s.Grant(topicName)
			awaitNeighbors(t, 1, m)
			if down := next[*gossip.NeighborDown](t, m); errors.Is(down.Err, gossip.ErrDuplicateID) != (instance == 1) {
				t.Errorf("instance %d ended a link with %v", instance, down.Err)
			}
		}
		s := open(2)
		s.Send("", twins.Hello())
		must(t, expectEqual("code", s.ResetCode(), 0x10000))
		open(3).Greet() // A restart is still let in.
	})
}

func TestWhatIsLoggedAsAWarningShowsInTheStats(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		c := newCircuit(t, net, nil, nil)
		c.join()
		awaitStats(t, c.caller, func(s gossip.Stats) bool { return s.Warnings.Limited > 0 })

		n := (&noticeBoard{before: func(context.Context) error { return errors.New("down") }}).addNode(net)
		join(t, n)
		awaitStats(t, n, func(s gossip.Stats) bool { return s.Warnings.Discovery > 0 })

		scripted.New(t, net.AddHost(), gossip.ProtocolID).Open(n.Info()).Send("", wire.Goodbye{})
		awaitStats(t, n, func(s gossip.Stats) bool { return s.Warnings.Violations == 1 })

		office := testutil.WithSharedIP("office")
		for range 8 {
			net.AddHost(office).Dial(n.Host)
		}
		joinTopic(t, n, "crowded", via(net.AddNode(office)))
		awaitStats(t, n, func(s gossip.Stats) bool { return s.Warnings.Resources > 0 })
	})
}

func TestHolePunchesThatKeepFailingTripNeitherHostsDetector(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		hub := asRelay(t, net.AddHost())
		walled := []testutil.Option{testutil.WithFirewall(), testutil.WithHostOptions(libp2p.EnableHolePunching())}
		near, far := net.AddNode(walled...), join(t, net.AddNode(walled...))
		net.Link(near.ID(), far.ID()).Freeze()
		time.Sleep(time.Second)
		m := join(t, near, gossip.WithBootstrap(throughRelay(hub, far.ID())))
		wait := func(hours int) {
			for range 2 * hours {
				reserve(t, far.Host, hub)
				time.Sleep(30 * time.Minute)
			}
		}
		wait(2)
		expectHealthyDial(t, net, near.Host)
		expectHealthyDial(t, net, far.Host)
		if dials := near.Stats().Dials; dials.Withheld == 0 {
			t.Errorf("the stats are %+v", dials)
		}
		net.Heal()
		wait(2)
		stillTalk(t, m, far)
	})
}
