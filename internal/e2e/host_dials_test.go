package e2e

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/control"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/routing"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// absentee returns a peer that has closed its host, and where it was.
func absentee(t *testing.T, net *testutil.Network, opts ...testutil.Option) (*testutil.Host, peer.AddrInfo) {
	t.Helper()
	h := net.AddHost(opts...)
	info := h.Info()
	must(t, h.Close())
	return h, info
}

// expectHealthyDial dials a new host as an application would.
func expectHealthyDial(t *testing.T, net *testutil.Network, from *testutil.Host, opts ...testutil.Option) {
	t.Helper()
	if err := from.Connect(soon(t), net.AddHost(opts...).Info()); err != nil {
		t.Fatalf("the application's dial: %v", err)
	}
}

// expectLinkWithin waits for a first neighbour.
func expectLinkWithin(t *testing.T, limit time.Duration, m *member) {
	t.Helper()
	start := time.Now()
	if err := m.topic.WaitNeighbors(within(t, limit), 1); err != nil {
		t.Fatalf("%v, with %+v", err, m.Stats().Dials)
	}
	t.Logf("linked after %v, with %+v", time.Since(start), m.Stats().Dials)
}

// halfDetector trips on fewer failures than libp2p's, which shows that we leave the application its share.
func halfDetector() *swarm.BlackHoleSuccessCounter {
	return &swarm.BlackHoleSuccessCounter{N: 50, MinSuccesses: 5}
}

func expectUntripped(t *testing.T, detector *swarm.BlackHoleSuccessCounter) {
	t.Helper()
	if state := detector.State().String(); state == "Blocked" {
		t.Fatal("the detector has tripped")
	}
}

func TestRetriesAtALostMemberDoNotTripTheDetector(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		swarm := newSwarm(t, transport, 6)
		members := joinAll(t, swarm.Nodes)
		awaitNeighbors(t, 5, members...)
		must(t, members[0].Host.Close())
		time.Sleep(70 * time.Minute)
		for _, m := range members[1:] {
			expectHealthyDial(t, swarm.Network, m.Host)
		}
		t.Logf("%+v", members[1].Stats().Dials)
	})
}

// A directory is a DNS and a peer routing that know one answer.
type directory struct {
	addr  atomic.Pointer[multiaddr.Multiaddr]
	delay time.Duration
	moves bool // each answer is a new port
	asked atomic.Int32
}

func (d *directory) answer(ctx context.Context) ([]multiaddr.Multiaddr, error) {
	select {
	case <-time.After(d.delay):
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	addr := *d.addr.Load()
	if asked := d.asked.Add(1); d.moves {
		addr = addr[:1].Encapsulate(multiaddr.StringCast(fmt.Sprintf("/udp/%d/quic-v1", asked)))
	}
	return []multiaddr.Multiaddr{addr}, nil
}

func (d *directory) FindPeer(ctx context.Context, p peer.ID) (peer.AddrInfo, error) {
	addrs, err := d.answer(ctx)
	return peer.AddrInfo{ID: p, Addrs: addrs}, err
}

func (d *directory) ResolveDNSAddr(ctx context.Context, _ peer.ID, _ multiaddr.Multiaddr, _, _ int) ([]multiaddr.Multiaddr, error) {
	return d.answer(ctx)
}

func (d *directory) ResolveDNSComponent(ctx context.Context, _ multiaddr.Multiaddr, _ int) ([]multiaddr.Multiaddr, error) {
	return d.answer(ctx)
}

func (d *directory) asRouting() testutil.Option {
	return testutil.WithHostOptions(libp2p.Routing(func(host.Host) (routing.PeerRouting, error) { return d, nil }))
}

func TestBootstrapPeerIsRejoinedSoonAfterALongAbsence(t *testing.T) {
	for name, addrs := range map[string]func(at multiaddr.Multiaddr) []multiaddr.Multiaddr{
		"by address": func(at multiaddr.Multiaddr) []multiaddr.Multiaddr { return []multiaddr.Multiaddr{at} },
		"by name": func(multiaddr.Multiaddr) []multiaddr.Multiaddr {
			return []multiaddr.Multiaddr{multiaddr.StringCast("/dnsaddr/bootstrap.invalid")}
		},
		"by lookup": func(multiaddr.Multiaddr) []multiaddr.Multiaddr { return nil },
		"among dead addresses": func(at multiaddr.Multiaddr) []multiaddr.Multiaddr {
			return []multiaddr.Multiaddr{
				multiaddr.StringCast("/ip6/2a00::1/udp/1/quic-v1"), multiaddr.StringCast("/ip4/10.9.9.9/udp/1/quic-v1"),
				at[:1].Encapsulate(multiaddr.StringCast("/udp/1/quic-v1")), at,
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net, names, udp, ip6 := newNetwork(t, transport), new(directory), halfDetector(), halfDetector()
				away, info := absentee(t, net)
				names.addr.Store(&info.Addrs[0])
				opts := []testutil.Option{testutil.WithHostOptions(
					libp2p.MultiaddrResolver(names), libp2p.UDPBlackHoleSuccessCounter(udp), libp2p.IPv6BlackHoleSuccessCounter(ip6))}
				if name == "by lookup" {
					opts = append(opts, names.asRouting())
				}
				m := join(t, net.AddNode(opts...), gossip.WithBootstrap(peer.AddrInfo{ID: info.ID, Addrs: addrs(info.Addrs[0])}))
				time.Sleep(65 * time.Minute)
				expectUntripped(t, udp)
				expectUntripped(t, ip6)
				join(t, away.Restart().Mount())
				expectLinkWithin(t, time.Minute, m)
			})
		})
	}
}

func TestPeerBehindARelayIsRejoinedAfterBothWereAway(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, detector := newNetwork(t, transport), halfDetector()
		hub, hidden := net.AddHost(), net.AddHost(testutil.WithNAT())
		address := throughRelay(hub, hidden.ID())
		must(t, hub.Close())
		caller := net.AddHost(testutil.WithHostOptions(libp2p.UDPBlackHoleSuccessCounter(detector))).Mount(throughRelays...)
		m := join(t, caller, gossip.WithBootstrap(address))
		time.Sleep(time.Hour)
		hub = asRelay(t, hub.Restart())
		time.Sleep(30 * time.Minute)
		expectUntripped(t, detector)
		reserve(t, hidden, hub)
		join(t, hidden.Mount(throughRelays...))
		expectLinkWithin(t, time.Minute, m)
	})
}

func TestNodesAndGatewaysOfOneHostShareABudget(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, detector := newNetwork(t, transport), halfDetector()
		h := net.AddHost(testutil.WithHostOptions(libp2p.UDPBlackHoleSuccessCounter(detector)))
		for range 4 {
			_, member := absentee(t, net)
			_, pubsub := absentee(t, net)
			n := h.Mount()
			topic, err := bridge.Join(h, n.Node, topicName, gossip.WithBootstrap(member))
			must(t, err)
			gateway, err := bridge.NewGateway([]*bridge.Topic{topic}, bridge.WithPeers(pubsub))
			must(t, err)
			time.Sleep(15 * time.Minute)
			_ = gateway.Close()
			must(t, n.Close())
		}
		expectUntripped(t, detector)
	})
}

// A dialGater forbids dials at one of two checks, and nothing later.
type dialGater struct{ peers, addrs atomic.Bool }

func (g *dialGater) InterceptPeerDial(peer.ID) bool                      { return !g.peers.Load() }
func (g *dialGater) InterceptAddrDial(peer.ID, multiaddr.Multiaddr) bool { return !g.addrs.Load() }
func (*dialGater) InterceptAccept(network.ConnMultiaddrs) bool           { return true }
func (*dialGater) InterceptSecured(network.Direction, peer.ID, network.ConnMultiaddrs) bool {
	return true
}
func (*dialGater) InterceptUpgraded(network.Conn) (bool, control.DisconnectReason) { return true, 0 }

func TestProbesObeyTheGater(t *testing.T) {
	for name, block := range map[string]func(*dialGater){
		"for the peer":    func(g *dialGater) { g.peers.Store(true) },
		"for its address": func(g *dialGater) { g.addrs.Store(true) },
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net, gater := newNetwork(t, transport), new(dialGater)
				away, info := absentee(t, net)
				m := join(t, net.AddNode(testutil.WithHostOptions(libp2p.ConnectionGater(gater))), gossip.WithBootstrap(info))
				time.Sleep(20 * time.Minute)
				block(gater)
				time.Sleep(time.Minute)
				probed := m.Stats().Dials.Probed
				var reached atomic.Int32
				away.Restart().Network().Notify(&network.NotifyBundle{ConnectedF: func(network.Network, network.Conn) { reached.Add(1) }})
				time.Sleep(5 * time.Minute)
				if dials := m.Stats().Dials; probed == 0 || dials.Probed > probed || reached.Load() > 0 {
					t.Errorf("%d probes before the block; then %+v, and %d connections", probed, dials, reached.Load())
				}
			})
		})
	}
}

// otherNetwork hides the swarm, and with it every way to probe.
type otherNetwork struct{ host.Host }

func (h otherNetwork) Network() network.Network { return struct{ network.Network }{h.Host.Network()} }

func TestHostComesFirstWhereThereIsNoWayToProbe(t *testing.T) {
	for _, name := range []string{"the network is no swarm", "each lookup yields a new address"} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net, names := newNetwork(t, transport), &directory{moves: true}
				_, info := absentee(t, net)
				names.addr.Store(&info.Addrs[0])
				h := net.AddHost(names.asRouting())
				var mounted host.Host = h
				if name == "the network is no swarm" {
					h = net.AddHost()
					mounted = otherNetwork{h}
				}
				n, err := gossip.New(mounted)
				must(t, err)
				defer n.Close()
				join(t, &testutil.Node{Node: n, Host: h}, gossip.WithBootstrap(info))
				time.Sleep(3 * time.Hour)
				expectHealthyDial(t, net, h)
				if dials := n.Stats().Dials; dials.Withheld == 0 {
					t.Errorf("the stats are %+v", dials)
				}
			})
		})
	}
}

func TestNameThatMayNotBeResolvedIsStillTriedAtItsLastAddress(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, names, lookups := newNetwork(t, transport), new(directory), &directory{moves: true}
		away, info := absentee(t, net)
		_, other := absentee(t, net)
		names.addr.Store(&info.Addrs[0])
		lookups.addr.Store(&other.Addrs[0])
		n := net.AddNode(lookups.asRouting(), testutil.WithHostOptions(libp2p.MultiaddrResolver(names)))
		info.Addrs = []multiaddr.Multiaddr{multiaddr.StringCast("/dnsaddr/bootstrap.invalid")}
		m := join(t, n, gossip.WithBootstrap(info))
		time.Sleep(20 * time.Minute)
		if n.Stats().Dials.Withheld == 0 {
			t.Fatal("the lookups have not used the budget up")
		}
		join(t, away.Restart().Mount())
		expectLinkWithin(t, 5*time.Minute, m)
	})
}

func TestApplicationKeepsItsRateForAnAddress(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, office := newNetwork(t, transport), testutil.WithSharedIP("office")
		n := net.AddNode()
		var stale []peer.AddrInfo
		for range 12 {
			_, info := absentee(t, net, office)
			stale = append(stale, info)
		}
		for i := range 5 {
			joinTopic(t, n, fmt.Sprint("topic ", i), gossip.WithBootstrap(stale...))
		}
		for range 20 {
			time.Sleep(time.Second)
			colleague := net.AddHost(office)
			must(t, n.Host.Connect(soon(t), colleague.Info()))
			must(t, colleague.Close())
			time.Sleep(10 * time.Second)
		}
		// Nor do the dead keep us from a live peer at their address.
		expectLinkWithin(t, 30*time.Second, join(t, n, via(join(t, net.AddNode(office)).Node)))
	})
}

func TestFailingDialsHaveOneBudgetAcrossTopics(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		n, id := net.AddNode(), net.AddHost().ID()
		for i := range 200 {
			// A peer with no address fails at once, and no IP address's rate holds it back.
			joinTopic(t, n, fmt.Sprint("topic ", i), gossip.WithBootstrap(peer.AddrInfo{ID: id}))
		}
		time.Sleep(2 * time.Minute)
		if dials := n.Stats().Dials; dials.Failed > 64+2*120 || dials.Deferred == 0 {
			t.Errorf("the stats are %+v", dials)
		}
	})
}

func TestOurFailureLeavesTheApplicationNoBackoff(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		away, info := absentee(t, net)
		m := join(t, net.AddNode(), gossip.WithBootstrap(info))
		awaitStats(t, m.Node, func(s gossip.Stats) bool { return s.Dials.Failed > 0 })
		away.Restart()
		must(t, m.Host.Connect(soon(t), info))
	})
}

func TestRoutedHostGetsPastAStaleAddress(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, names := newNetwork(t, transport), &directory{delay: 6 * time.Second}
		away, stale := absentee(t, net)
		moved := join(t, away.RestartElsewhere().Mount())
		names.addr.Store(&moved.Info().Addrs[0])
		expectLinkWithin(t, 12*time.Second, join(t, net.AddNode(names.asRouting()), gossip.WithBootstrap(stale)))
	})
}

func TestDialThatOutlastsItsRequestEndsWithItsTopic(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, names := newNetwork(t, transport), &directory{delay: 30 * time.Second}
		live := net.AddHost()
		names.addr.Store(&live.Info().Addrs[0])
		m := join(t, net.AddNode(names.asRouting()), gossip.WithBootstrap(peer.AddrInfo{ID: live.ID()}))
		time.Sleep(15 * time.Second)
		must(t, m.topic.Leave(soon(t)))
		time.Sleep(time.Minute)
		if names.asked.Load() > 0 || slices.Contains(live.Network().Peers(), m.ID()) {
			t.Error("the lookup went on")
		}
	})
}
