package e2e

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A streamStage is a point in a stream's life at which a peer can misbehave.
type streamStage int

const (
	peerOpened streamStage = iota
	nodeOpened
	bothLinked
	nodeSaidGoodbye
	bothSaidGoodbye
	bothAcked
)

var streamStageNames = []string{"peer opened", "node opened", "linked", "node said goodbye", "both said goodbye", "both acked"}

// reach takes a new stream between p and m up to the stage.
func (stage streamStage) reach(t *testing.T, p *scripted.Peer, m *member) *scripted.Stream {
	t.Helper()
	if stage == nodeOpened {
		p.Listen()
		must(t, m.topic.AddPeers(p.Info()))
		s := p.Accept()
		scripted.Expect[wire.Hello](s)
		return s
	}
	s := p.Open(m.Info())
	if stage == peerOpened {
		return s
	}
	s.Greet()
	link := s.Link(m.topic.String())
	if stage >= nodeSaidGoodbye {
		s.Send(m.topic.String(), wire.Disconnect{Link: link})
		scripted.Expect[wire.Goodbye](s)
	}
	if stage >= bothSaidGoodbye {
		s.Send("", wire.Goodbye{})
		scripted.Expect[wire.Ack](s)
	}
	if stage == bothAcked {
		s.Acknowledge()
	}
	return s
}

type streamFault struct {
	name   string
	commit func(*scripted.Stream) error
	end    gossip.StreamEnds // between the hellos and the acks
}

func streamFaults() []streamFault {
	write := func(bytes ...byte) func(*scripted.Stream) error {
		return func(s *scripted.Stream) error {
			_, err := s.Raw.Write(bytes)
			return err
		}
	}
	thenEOF := func(bytes ...byte) func(*scripted.Stream) error {
		return func(s *scripted.Stream) error {
			err := write(bytes...)(s)
			_ = s.Raw.CloseWrite() // The node may have reset the stream already.
			return err
		}
	}
	failed, violated := gossip.StreamEnds{Failed: 1}, gossip.StreamEnds{Violated: 1}
	return []streamFault{
		{"silence", write(), gossip.StreamEnds{Stalled: 1}},
		{"reset", func(s *scripted.Stream) error { return s.Raw.Reset() }, failed},
		{"EOF", thenEOF(), failed},
		{"EOF inside a length prefix", thenEOF(0x80), violated},
		{"EOF after a length prefix", thenEOF(5), violated},
		{"EOF inside a frame", thenEOF(5, 1, 2), violated},
		{"overlong length prefix", write(0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80, 0x80), violated},
		{"oversize frame", write(binary.AppendUvarint(nil, 1<<30)...), violated},
		{"garbled frame", write(3, 0xff, 0xff, 0xff), violated},
		{"progress beyond what was sent", func(s *scripted.Stream) error { return s.Write("", wire.Progress{Bytes: 1 << 40}) }, violated},
	}
}

func TestMisbehaviourAtAnyStageCostsOnlyThatStream(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		honest, target := linkedPair(t, net)
		for stage, name := range streamStageNames {
			for _, fault := range streamFaults() {
				if (fault.name == "silence") == (transport == testutil.Simnet) { // Only virtual time makes timeouts cheap.
					t.Logf("%s: %s", name, fault.name)
					misbehave(t, net, target.Node, streamStage(stage), fault)
				}
			}
		}
		honest.publish(t, 1, 8)
		target.expectAll(t, honest)
		if ends := honest.Stats().StreamsEnded; ends != (gossip.StreamEnds{}) {
			t.Errorf("the honest peer's stream has ended: %+v", ends)
		}
	})
}

// misbehave checks that the node ends the stream, knows why, and keeps nothing of it.
func misbehave(t *testing.T, net *testutil.Network, n *testutil.Node, stage streamStage, fault streamFault) {
	t.Helper()
	m, p := joinTopic(t, n, "scripted"), newScriptedPeer(t, net)
	defer p.Host.Close()
	want := n.Stats().StreamsEnded
	s := stage.reach(t, p, m)
	must(t, fault.commit(s))

	switch stage {
	case peerOpened, nodeOpened:
	case bothAcked: // Both sides have their proof, whatever follows.
		want.Graceful++
	default:
		want.Failed += fault.end.Failed
		want.Stalled += fault.end.Stalled
		want.Violated += fault.end.Violated
	}
	if stage < bothAcked && fault.name != "reset" {
		if code := s.ResetCode(); (code == network.StreamProtocolViolation) != (fault.end.Violated > 0) {
			t.Errorf("reset with code %#x", code)
		}
	}
	if stage == bothLinked {
		if down := next[*gossip.NeighborDown](t, m); down.Reason == gossip.DownLeft || down.Err == nil {
			t.Errorf("the neighbour went down with %+v, want a failure", down)
		}
	}
	awaitStats(t, n, func(s gossip.Stats) bool { return s.StreamsEnded == want && s.Streams == 1 })
	must(t, p.Host.Close())
	must(t, m.topic.Leave(soon(t)))
	awaitUnprotected(t, n, p.Host.ID())
}

func TestFrameOutOfTurnIsAViolation(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		_, target := linkedPair(t, net)
		for stage, frames := range map[streamStage][]wire.Message{
			peerOpened:      {wire.Goodbye{}, wire.Ack{}, wire.Request{}},
			nodeOpened:      {wire.Goodbye{}, wire.Ack{}, wire.Request{}},
			bothLinked:      {wire.Hello{MaxMessageSize: 1}, wire.Ack{}},
			nodeSaidGoodbye: {wire.Hello{MaxMessageSize: 1}, wire.Ack{}},
			bothSaidGoodbye: {wire.Hello{MaxMessageSize: 1}, wire.Goodbye{}, wire.Request{}},
		} {
			for _, frame := range frames {
				t.Logf("%s: %T", streamStageNames[stage], frame)
				misbehave(t, net, target.Node, stage, streamFault{
					commit: func(s *scripted.Stream) error { return s.Write("scripted", frame) },
					end:    gossip.StreamEnds{Violated: 1},
				})
			}
		}
	})
}

func TestPeersGoodbyeIsAnsweredWithGoodbyeAckAndHalfClose(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m := join(t, net.AddNode())
		s := newScriptedPeer(t, net).Join(m.Info(), topicName)
		s.Send("", wire.Goodbye{})
		scripted.Expect[wire.Goodbye](s)
		scripted.Expect[wire.Ack](s)
		s.Finish()

		expectDown(t, m, gossip.DownLeft)
		awaitOnlyGracefulEnds(t, m.Node, 1)
	})
}

func TestShutdownWaitsForThePeersAckAndThenForItsEOF(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m := join(t, net.AddNode())
		s := bothSaidGoodbye.reach(t, newScriptedPeer(t, net), m)
		shutdown := inBackground(func() error { return m.Shutdown(t.Context()) })
		for _, step := range []func() error{func() error { return s.Write("", wire.Ack{}) }, s.Raw.CloseWrite} {
			select {
			case err := <-shutdown:
				t.Fatalf("Shutdown returned %v before the handshake had ended", err)
			case <-time.After(time.Second):
			}
			must(t, step())
		}
		must(t, <-shutdown)
		awaitOnlyGracefulEnds(t, m.Node, 1)
	})
}

func TestJoinWhileTheStreamIsEndingGoesOutOnTheNext(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m, p := join(t, net.AddNode()), newScriptedPeer(t, net)
		old := bothSaidGoodbye.reach(t, p, m)
		other := joinTopic(t, m.Node, "other", gossip.WithBootstrap(p.Info()))
		p.Listen()
		old.Finish()

		s := p.Accept()
		s.Greet()
		s.Grant("other")
		awaitNeighbors(t, 1, other)
		awaitOnlyGracefulEnds(t, m.Node, 1)
	})
}

// The peer's Goodbye only answers ours then, and says nothing of the new link.
func TestRequestThatCrossesOurGoodbyeGetsItsLinkOnTheNextStream(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m, p := join(t, net.AddNode()), newScriptedPeer(t, net)
		old := nodeSaidGoodbye.reach(t, p, m)
		expectDown(t, m, gossip.DownLeft)
		old.Send(topicName, wire.Request{Link: 7, Kind: wire.Urgent})
		old.Send("", wire.Goodbye{})
		scripted.Expect[wire.Ack](old)
		p.Listen()
		old.Finish()

		s := p.Accept()
		s.Greet()
		if accept := scripted.Expect[wire.Accept](s); accept.Link != 7 {
			t.Fatalf("the node accepted link %d, want 7", accept.Link)
		}
		s.Sync(topicName)
		m.publish(t, 1, 8)
		scripted.Expect[wire.Data](s)
	})
}

func TestPeerThatEndsEveryStreamUnansweredIsGivenUp(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m, p := join(t, net.AddNode()), newScriptedPeer(t, net).Listen()
		must(t, m.topic.AddPeers(p.Info()))
		for range 3 {
			s := p.Accept()
			s.Greet()
			s.Send("", wire.Goodbye{})
			scripted.Expect[wire.Ack](s)
			s.Finish()
		}
		expectErrorText(t, m.topic.WaitNeighbors(within(t, 50*time.Millisecond), 1), "3 streams without an answer")
	})
}

func TestOfTwoCrossingStreamsThatOfTheLowerIDStays(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		for _, nodeIsLower := range []bool{true, false} {
			nodeHost, peerHost := net.AddHost(), net.AddHost()
			if (nodeHost.ID() < peerHost.ID()) != nodeIsLower {
				nodeHost, peerHost = peerHost, nodeHost
			}
			p := scripted.New(t, peerHost, gossip.ProtocolID)
			m := join(t, nodeHost.Mount())
			theirs := nodeOpened.reach(t, p, m)
			ours := p.Open(m.Info())
			ours.Send("", p.Hello())

			stays, goes := ours, theirs
			if nodeIsLower {
				time.Sleep(100 * time.Millisecond) // so that our hello is there first
				theirs.Send("", p.Hello())
				stays, goes = theirs, ours
			}
			if code := goes.ResetCode(); code != network.StreamSupplanted {
				t.Errorf("the other stream was reset with code %#x", code)
			}
			stays.Grant(topicName)
			awaitStats(t, m.Node, func(s gossip.Stats) bool { return s.Streams == 1 && s.StreamsEnded == gossip.StreamEnds{} })
		}
	})
}

func TestSimultaneousOpensLeaveOneStreamAndLoseNothing(t *testing.T) {
	test := func(opts ...testutil.Option) func(*testing.T, testutil.Transport) {
		return func(t *testing.T, transport testutil.Transport) {
			net := newNetwork(t, transport, opts...)
			for round := range 6 {
				x, y := net.AddNode(), net.AddNode()
				if round%2 == 0 { // Otherwise the dials cross too.
					x.Host.Dial(y.Host)
				}
				a, b := join(t, x, via(y)), join(t, y, via(x))
				a.publish(t, 20, 100)
				b.publish(t, 20, 100)
				a.expectAll(t, b)
				b.expectAll(t, a)
				for _, n := range []*testutil.Node{x, y} {
					untilNil(t, func() error { return expectEqual("streams", len(gossipStreams(n.Host)), 1) })
				}
			}
		}
	}
	onAllThree(t, test())
	t.Run("slow", func(t *testing.T) {
		onSimnet(t, test(testutil.WithLatency(1100*time.Millisecond, 1100*time.Millisecond)))
	})
}

// Its hello may be read so late that the stream which won has come and gone.
func TestStreamThatLostATieBreakIsNoFailure(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m, p := join(t, net.AddNode()), newScriptedPeer(t, net)
		loser := p.Open(m.Info())
		loser.Greet()
		must(t, loser.Raw.ResetWithError(network.StreamSupplanted))
		awaitStats(t, m.Node, func(s gossip.Stats) bool { return s.Streams == 0 })
		must(t, expectEqual("ends", m.Stats().StreamsEnded, gossip.StreamEnds{}))

		must(t, p.Join(m.Info(), topicName).Raw.ResetWithError(network.StreamSupplanted))
		awaitStats(t, m.Node, func(s gossip.Stats) bool { return s.StreamsEnded == gossip.StreamEnds{Failed: 1} })
	})
}

func TestHelloWithAnOlderCounterCannotReplaceAStream(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m, p := join(t, net.AddNode()), newScriptedPeer(t, net)
		delayed := p.Hello()
		current := p.Join(m.Info(), topicName)

		late := p.Open(m.Info())
		late.Send("", delayed)
		if code := late.ResetCode(); code != network.StreamSupplanted {
			t.Errorf("the late stream was reset with code %#x", code)
		}
		m.publish(t, 1, 8)
		scripted.Expect[wire.Data](current)

		p.Open(m.Info()).Greet()
		if code := current.ResetCode(); code != network.StreamSupplanted {
			t.Errorf("the replaced stream was reset with code %#x", code)
		}
	})
}
