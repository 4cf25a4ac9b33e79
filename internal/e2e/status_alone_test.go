package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A solitude is one way of being alone. Its setup returns the member, and the peer to blame if there is one.
type solitude struct {
	name  string
	cause gossip.Cause
	says  string // in the first line
	setup func(*testing.T, *testutil.Network) (*member, peer.ID)
}

// joining has a new node join through the node that other returns.
func joining(other func(*testing.T, *testutil.Network) peer.AddrInfo, opts ...gossip.TopicOption) func(*testing.T, *testutil.Network) (*member, peer.ID) {
	return func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		p := other(t, net)
		return join(t, net.AddNode(), append(opts, gossip.WithBootstrap(p))...), p.ID
	}
}

func aMember(opts ...gossip.TopicOption) func(*testing.T, *testutil.Network) peer.AddrInfo {
	return func(t *testing.T, net *testutil.Network) peer.AddrInfo { return join(t, net.AddNode(), opts...).Info() }
}

func aClosedHost(t *testing.T, net *testutil.Network) peer.AddrInfo {
	h := net.AddHost()
	info := h.Info()
	must(t, h.Close())
	return info
}

func aWebServer(t *testing.T, net *testutil.Network) peer.AddrInfo {
	server := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(server.Close)
	addr, err := manet.FromNetAddr(server.Listener.Addr())
	must(t, err)
	return peer.AddrInfo{ID: aClosedHost(t, net).ID, Addrs: []multiaddr.Multiaddr{addr}}
}

// afterLink does something to the second of a pair, or to the first, which is then to blame.
func afterLink(act func(t *testing.T, net *testutil.Network, founder, m *member)) func(*testing.T, *testutil.Network) (*member, peer.ID) {
	return func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		founder, m := linkedPair(t, net)
		act(t, net, founder, m)
		return m, founder.ID()
	}
}

// ofTheTransport are those in which each transport words its errors in its own way.
var ofTheTransport = []solitude{
	{"wrong peer", gossip.CauseWrongPeer, "a host with another ID", joining(func(t *testing.T, net *testutil.Network) peer.AddrInfo {
		return peer.AddrInfo{ID: aClosedHost(t, net).ID, Addrs: net.AddNode().Info().Addrs}
	})},
	{"no node", gossip.CauseUnsupported, "does not speak", joining(func(_ *testing.T, net *testutil.Network) peer.AddrInfo {
		return net.AddHost().Info()
	})},
	{"blocked there", gossip.CauseBlockedByPeer, "has blocked this node", afterLink(func(_ *testing.T, _ *testutil.Network, founder, m *member) {
		founder.Block(m.ID())
	})},
}

var solitudes = []solitude{
	{"first", gossip.CauseNobody, "nobody to try", func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		return join(t, net.AddNode()), ""
	}},
	{"own ID", gossip.CauseDuplicateID, "this node's own ID", func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		n := net.AddNode()
		return join(t, n, via(n)), ""
	}},
	{"dead", gossip.CauseTimeout, "does not answer", joining(aClosedHost)},
	{"mute", gossip.CauseTimeout, "does not answer", joining(func(t *testing.T, net *testutil.Network) peer.AddrInfo {
		return scripted.New(t, net.AddHost(), gossip.ProtocolID).Listen().Info()
	})},
	{"bare ID", gossip.CauseNoAddress, "no address", joining(func(t *testing.T, net *testutil.Network) peer.AddrInfo {
		return peer.AddrInfo{ID: aClosedHost(t, net).ID}
	})},
	{"other transport", gossip.CauseNoAddress, "no address", joining(func(t *testing.T, net *testutil.Network) peer.AddrInfo {
		return peer.AddrInfo{ID: aClosedHost(t, net).ID, Addrs: []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/sctp/1")}}
	})},
	{"other topic", gossip.CauseNotInTopic, "not in the topic", joining(func(_ *testing.T, net *testutil.Network) peer.AddrInfo {
		return net.AddNode().Info()
	})},
	{"other secret", gossip.CauseNotInTopic, "another secret", joining(aMember(holding(otherSecret)), holding(ourSecret))},
	{"barred there", gossip.CauseBarredByPeer, "its allow-list", joining(aMember(only()))},
	{"barred here", gossip.CauseBarred, "this node's allow-list", joining(aMember(), only())},
	{"full", gossip.CauseFull, "no room", joining(func(t *testing.T, net *testutil.Network) peer.AddrInfo {
		server := join(t, dialled(net, net.AddNode()), gossip.WithMaxClients(1))
		join(t, net.AddNode(), via(server.Node), gossip.WithPublishOnly())
		awaitNeighbors(t, 1, server)
		return server.Info()
	}, gossip.WithPublishOnly())},
	{"blocked here", gossip.CauseBlocked, "blocked by this node", afterLink(func(_ *testing.T, _ *testutil.Network, founder, m *member) {
		m.Block(founder.ID())
	})},
	{"shunned", gossip.CauseShunned, "shunned", afterLink(func(t *testing.T, _ *testutil.Network, founder, m *member) {
		must(t, m.topic.SetOpinion(founder.ID(), -1))
	})},
	{"crashed", gossip.CauseTimeout, "a neighbor until", afterLink(func(t *testing.T, _ *testutil.Network, founder, m *member) {
		founder.Kill()
		m.publish(t, 1, 8)
	})},
	{"left", gossip.CauseLeft, "ago, has left", func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		founder, m := linkedPair(t, net)
		must(t, m.Shutdown(soon(t)))
		return founder, m.ID()
	}},
	{"only a writer", gossip.CausePublishOnly, "only publishes", func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		m := join(t, net.AddNode())
		return m, join(t, net.AddNode(), via(m.Node), gossip.WithPublishOnly()).ID()
	}},
	{"a writer came and went", gossip.CauseNobody, "nobody to try", func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		m := join(t, net.AddNode())
		writer := join(t, net.AddNode(), via(m.Node), gossip.WithPublishOnly())
		writer.publish(t, 1, 8)
		must(t, writer.Shutdown(soon(t)))
		return m, ""
	}},
	{"no stream allowed", gossip.CauseResources, "resource manager", func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		limits := rcmgr.PartialLimitConfig{Protocol: map[protocol.ID]rcmgr.ResourceLimits{gossip.ProtocolID: {Streams: rcmgr.BlockAllLimit}}}
		manager, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits.Build(rcmgr.InfiniteLimits)))
		must(t, err)
		founder := join(t, net.AddNode())
		return join(t, net.AddNode(testutil.WithHostOptions(libp2p.ResourceManager(manager))), via(founder.Node)), founder.ID()
	}},
	{"resets", gossip.CauseFailed, "stream reset", joining(func(_ *testing.T, net *testutil.Network) peer.AddrInfo {
		h := net.AddHost()
		h.SetStreamHandler(gossip.ProtocolID, func(s network.Stream) { s.Reset() })
		return h.Info()
	})},
	{"relayed", gossip.CauseLimited, "limited connection", func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		hidden, caller := newCircuit(t, net, nil, nil).join()
		return caller, hidden.ID()
	}},
	{"twin", gossip.CauseDuplicateID, "one key", func(t *testing.T, net *testutil.Network) (*member, peer.ID) {
		hub, first := linkedPair(t, net)
		second := join(t, net.AddNode(testutil.WithKey(first.Host.Peerstore().PrivKey(first.ID()))), via(hub.Node))
		if idle(time.Minute); len(second.topic.Neighbors()) > 0 {
			return first, hub.ID()
		}
		return second, hub.ID()
	}},
}

func (s solitude) check(t *testing.T, m *member, blamed peer.ID) error {
	alone, line := m.topic.Status().Alone, served(t, m.Node.Node, "").Summary
	if alone == nil || alone.Cause != s.cause || alone.Peer != blamed || !strings.Contains(line, s.says) || !strings.HasPrefix(line, `Alone in "news": `) {
		return fmt.Errorf("got %+v and %q, want %s of peer %q, and %q", alone, line, s.cause, blamed, s.says)
	}
	return nil
}

// The reason must last, through retries and through the dials that are put off after many failures.
func TestStatusSaysWhyANodeIsAlone(t *testing.T) {
	for _, s := range append(solitudes, ofTheTransport...) {
		t.Run(s.name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				m, blamed := s.setup(t, newNetwork(t, transport))
				idle(30 * time.Second)
				for range 40 {
					must(t, s.check(t, m, blamed))
					idle(3100 * time.Millisecond)
				}
			})
		})
	}
}

func TestStatusKnowsEachTransportsErrors(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		cases := ofTheTransport
		if transport != testutil.QUIC {
			cases = append(cases, solitude{"closed port", gossip.CauseRefused, "refuses the connection", joining(aClosedHost)})
		}
		if transport == testutil.TCP {
			cases = append(cases, solitude{"web server", gossip.CauseUnsupported, "does not speak", joining(aWebServer)})
		}
		for _, s := range cases {
			m, blamed := s.setup(t, patientNetwork(t, transport))
			untilNil(t, func() error { return s.check(t, m, blamed) })
		}
	}, testutil.TCP, testutil.QUIC, testutil.WebSocket)
}

func TestStatusFollowsARequestFromDialToLink(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		slow, n := scripted.New(t, net.AddHost(), gossip.ProtocolID).Listen(), net.AddNode()
		m := join(t, n, gossip.WithBootstrap(slow.Info()))
		expect := func(state gossip.PeerState, says string) {
			t.Helper()
			idle(time.Second)
			must(t, expectEqual("state", statusOf(t, m, slow.Info().ID).State, state))
			must(t, solitude{cause: gossip.CausePending, says: says}.check(t, m, slow.Info().ID))
		}
		expect(gossip.PeerDialing, "is being dialed")
		s := slow.Accept()
		s.Greet()
		expect(gossip.PeerAsking, "has not answered yet")
		s.Grant(topicName)
		awaitNeighbors(t, 1, m)
		if s := m.topic.Status(); s.Alone != nil || s.Peers[0].LastError != nil {
			t.Errorf("%+v", s)
		}
	})
}

func TestNextRetryComesTrue(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		founder := net.AddNode()
		address := founder.Info()
		founder.Kill()
		m := join(t, net.AddNode(), gossip.WithBootstrap(address))
		idle(2 * time.Minute)
		var p gossip.PeerStatus
		for ; time.Until(p.NextRetry) < 10*time.Second; idle(time.Second) {
			p = statusOf(t, m, address.ID)
		}
		if p.State != gossip.PeerWaiting || !p.Bootstrap || !p.Addrs[0].Equal(address.Addrs[0]) || time.Since(p.LastError.Time) > 30*time.Second ||
			!strings.Contains(p.LastError.Err.Error(), address.Addrs[0].String()) {
			t.Fatalf("%+v, %+v", p, p.LastError)
		}
		join(t, founder.Restart())
		idle(time.Until(p.NextRetry) - time.Millisecond)
		must(t, expectEqual("state before", statusOf(t, m, address.ID).State, gossip.PeerWaiting))
		idle(2 * time.Millisecond)
		must(t, expectEqual("state after", statusOf(t, m, address.ID).State, gossip.PeerDialing))
		must(t, m.topic.WaitNeighbors(within(t, time.Second), 1))
		if now := statusOf(t, m, address.ID); !now.NextRetry.IsZero() || !now.LastError.Time.Equal(p.LastError.Time) || now.Since.Before(p.NextRetry) {
			t.Errorf("once linked: %+v", now)
		}
	})
}

func TestEveryBootstrapPeerKeepsItsOwnError(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		var peers []peer.AddrInfo
		want := map[peer.ID]gossip.Cause{}
		for range 6 {
			dead, choosy := aClosedHost(t, net), aMember(only())(t, net)
			peers, want[dead.ID], want[choosy.ID] = append(peers, dead, choosy), gossip.CauseTimeout, gossip.CauseBarredByPeer
		}
		m := join(t, net.AddNode(), gossip.WithBootstrap(peers...))
		idle(time.Minute)
		blamed := m.topic.Status().Alone.Peer
		for range 20 {
			for id, cause := range want {
				must(t, expectEqual("cause", statusOf(t, m, id).LastError.Cause, cause))
			}
			must(t, solitude{cause: want[blamed], says: "(one of 12 peers tried)"}.check(t, m, blamed))
			idle(3 * time.Second)
		}
		must(t, expectEqual("peers that the error names", strings.Count(m.topic.WaitNeighbors(within(t, time.Second), 1).Error(), "peer 12D3"), 4))
	})
}
