package e2e

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestRestartedPeerIsHeardWhileItsOldConnectionLooksAlive(t *testing.T) {
	for name, restart := range map[string]func(*testutil.Node) *testutil.Node{
		"same address": (*testutil.Node).Restart,
		"new address":  (*testutil.Node).RestartElsewhere,
	} {
		test := func(t *testing.T, transport testutil.Transport) {
			overlapWaits(t, transport)
			net := newNetwork(t, transport, withoutTimeouts())
			for trial := range 8 {
				a, b := linkedPair(t, net)
				if (a.ID() < b.ID()) == (trial&1 == 0) {
					a, b = b, a
				}
				expectBothWays(t, a, b)
				untilNil(t, func() error { // A new stream would wait for identify, and have no protocol yet.
					known, err := a.Host.Peerstore().SupportsProtocols(b.ID(), gossip.ProtocolID)
					return errors.Join(err, expectEqual("identified", len(known), 1))
				})
				old := a.Host.Network().ConnsToPeer(b.ID())
				b.Kill()
				if trial&2 == 0 { // The survivor has written into the void.
					a.publish(t, 1, 8)
				}
				if trial&4 == 0 { // It is opening a stream on the dead connection.
					a.ResetPeer(b.ID())
					untilNil(t, func() error { return expectEqual("opening", len(gossipStreams(a.Host)) > 0, true) })
				}

				took := stopwatch(t, transport)
				b = succeed(t, b, restart(b.Node), via(a.Node))
				expectBothWays(t, a, b)
				took("the first exchange", 2*time.Second)

				ends := a.Stats().StreamsEnded
				for _, conn := range old {
					must(t, conn.Close())
				}
				expectBothWays(t, a, b)
				if s := a.Stats(); s.StreamsEnded != ends || s.Streams != 1 {
					t.Fatalf("trial %d: the old connection's end changed %+v to %+v", trial, ends, s)
				}
			}
		}
		t.Run(name, func(t *testing.T) { onAllThree(t, test) })
	}
}

// The old instance has shut down without answering, and the new one knows of no Request.
func TestRequestIsAskedAgainOfAPeerThatRestartsBetweenStreams(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		for _, peerOpens := range []bool{true, false} {
			m, p := join(t, net.AddNode()), newScriptedPeer(t, net)
			old := nodeOpened.reach(t, p, m)
			old.Send("", p.Hello())
			scripted.Expect[wire.Request](old)
			old.Send("", wire.Goodbye{})
			scripted.Expect[wire.Ack](old)
			old.Finish()

			p.Instance++
			s, took := p.Accept(), stopwatch(t, transport)
			if peerOpens {
				s = p.Open(m.Info())
			}
			s.Greet()
			if !peerOpens { // Nothing holds that stream until the node's retry is due.
				scripted.Expect[wire.Goodbye](s)
				s.Send("", wire.Goodbye{})
				scripted.Expect[wire.Ack](s)
				s.Finish()
				s = p.Accept()
				s.Greet()
			}
			s.Grant(topicName)
			took("the link", 2*time.Second)
		}
	})
}

// The peer's answer waited for the next stream, and a failure on its side scrubbed it.
func TestOpenRequestIsRepeatedOnTheNextStream(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, withoutTimeouts())
		m, p := join(t, net.AddNode()), newScriptedPeer(t, net)
		old := nodeOpened.reach(t, p, m)
		old.Send("", p.Hello())
		asked := scripted.Expect[wire.Request](old)
		old.Send("", wire.Goodbye{})
		scripted.Expect[wire.Ack](old)
		old.Finish()

		s := p.Accept()
		s.Greet()
		must(t, expectEqual("link", s.Grant(topicName), asked.Link))
	})
}

func TestNewNodeOnTheSameHostWorksAtOnce(t *testing.T) {
	for _, dialler := range []string{"the application", "the node"} {
		test := func(t *testing.T, transport testutil.Transport) {
			net := newNetwork(t, transport, withoutTimeouts())
			a, n := join(t, net.AddNode()), net.AddNode()
			opts := []gossip.TopicOption{via(a.Node)}
			if dialler == "the application" {
				n.Host.Dial(a.Host)
				opts = nil
			}
			b := join(t, n, opts...)
			for round := range 6 {
				awaitNeighbors(t, 1, b)
				old := b
				if round%2 == 0 {
					must(t, old.Shutdown(soon(t)))
				} else {
					must(t, old.topic.Flush(soon(t)))
					must(t, old.Close())
				}
				took := stopwatch(t, transport)
				b = succeed(t, old, old.Host.Mount(), opts...)
				must(t, old.Close()) // It must not unmount its successor.
				expectBothWays(t, a, b)
				took("the first exchange", 500*time.Millisecond)
				must(t, expectEqual("mounted", slices.Contains(b.Host.Mux().Protocols(), gossip.ProtocolID), true))
				must(t, expectEqual("connectedness", b.Host.Network().Connectedness(a.ID()), network.Connected))
			}
		}
		t.Run(dialler+" dials", func(t *testing.T) { onAllThree(t, test) })
	}
}

func TestRestartedBootstrapPeerThatKnowsNobodyIsFoundAgain(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, transport))
		a = succeed(t, a, a.Restart())
		took := stopwatch(t, transport)
		b.publish(t, 1, 8)
		a.expectAll(t, b)
		took("the first message", 45*time.Second)
	})
}
