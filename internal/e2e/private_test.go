package e2e

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/secret"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	ourSecret   = "7cQ2mX9pL4vR8tZ1bN6kW3yH5dF0gJsA"
	otherSecret = "Ue4Ti8Oa2Pq6Lz0Mx3Nc7Bv1Gh5Kj9Sd"
)

func holding(key string) gossip.TopicOption { return gossip.WithSecret([]byte(key)) }

// privateNames returns what a holder of ourSecret can work out for a topic.
func privateNames(t *testing.T, topic string) secret.Names {
	s, err := secret.New([]byte(ourSecret))
	must(t, err)
	return s.Names(topic)
}

// A wiretap keeps both directions of every stream that its nodes accept.
type wiretap struct {
	mu    sync.Mutex
	tapes []*bytes.Buffer
}

func (w *wiretap) addNode(t *testing.T, net *testutil.Network, board *noticeBoard) *testutil.Node {
	h := net.AddHost()
	n, err := gossip.New(tappedHost{h, w}, gossip.WithDiscovery(boardClient{board, h}))
	must(t, err)
	t.Cleanup(func() { _ = n.Close() })
	return &testutil.Node{Node: n, Host: h}
}

func (w *wiretap) record(tape *bytes.Buffer, p []byte) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if tape.Len() == 0 && len(p) > 0 {
		w.tapes = append(w.tapes, tape)
	}
	tape.Write(p)
}

func (w *wiretap) saw(text string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.tapes, func(tape *bytes.Buffer) bool { return bytes.Contains(tape.Bytes(), []byte(text)) })
}

type tappedHost struct {
	host.Host
	tap *wiretap
}

func (h tappedHost) SetStreamHandler(id protocol.ID, handle network.StreamHandler) {
	h.Host.SetStreamHandler(id, func(s network.Stream) { handle(&tappedStream{Stream: s, tap: h.tap}) })
}

type tappedStream struct {
	network.Stream
	tap     *wiretap
	in, out bytes.Buffer
}

func (s *tappedStream) Read(p []byte) (int, error) {
	n, err := s.Stream.Read(p)
	s.tap.record(&s.in, p[:n])
	return n, err
}

func (s *tappedStream) Write(p []byte) (int, error) {
	s.tap.record(&s.out, p)
	return s.Stream.Write(p)
}

func TestPrivateNameIsNeitherOnTheWireNorInDiscovery(t *testing.T) {
	const private, public = "the-hidden-topic", "the-open-topic"
	over(t, func(t *testing.T, transport testutil.Transport) {
		net, tap, board := newNetwork(t, transport), new(wiretap), new(noticeBoard)
		barred := tap.addNode(t, net, board)
		var members []*member
		for range 3 {
			members = append(members, joinTopic(t, tap.addNode(t, net, board), private, holding(ourSecret),
				gossip.WithAdmission(func(p peer.ID) bool { return p != barred.ID() })))
		}
		awaitNeighbors(t, 2, members...)
		a, b, names := members[0], members[1], privateNames(t, private)

		// The refusals of a holder and of a stranger are taped too, as is a public topic on the same stream.
		refused := joinTopic(t, barred, private, holding(ourSecret))
		outsider := joinTopic(t, tap.addNode(t, net, board), private, holding(otherSecret), via(a.Node))
		for m, want := range map[*member]string{refused: "its WithAdmission refuses us", outsider: "not in the topic"} {
			untilNil(t, func() error {
				if err := m.topic.WaitNeighbors(within(t, 10*time.Millisecond), 1); !strings.Contains(fmt.Sprint(err), want) {
					return fmt.Errorf("got %w, want %q", err, want)
				}
				return nil
			})
		}
		open := []*member{joinTopic(t, a.Node, public), joinTopic(t, b.Node, public)}
		awaitNeighbors(t, 1, open...)
		stillTalk(t, open[0], open[1])
		stillTalk(t, a, b)
		a.publish(t, 1, 300<<10)
		for _, m := range members {
			m.expectAll(t, a, b)
			must(t, m.Shutdown(soon(t)))
		}

		for _, text := range []string{public, names.Wire(a.ID(), b.ID()), names.Wire(b.ID(), a.ID())} {
			if !tap.saw(text) {
				t.Errorf("the tap has missed %q", text)
			}
		}
		for _, text := range []string{private, ourSecret, names.Signed(), names.Discovery()} {
			if tap.saw(text) {
				t.Errorf("%q was on the wire", text)
			}
		}
		board.mu.Lock()
		defer board.mu.Unlock()
		namespaces := fmt.Sprint(slices.Collect(maps.Keys(board.notices)))
		if strings.Contains(namespaces, private) || strings.Contains(namespaces, names.Signed()) ||
			len(board.notices[string(gossip.ProtocolID)+"/"+names.Discovery()]) != len(members)+1 {
			t.Errorf("discovery has %s", namespaces)
		}
	}, testutil.TCP, testutil.Simnet)
}

func TestOnlyHoldersOfTheSecretLinkReadOrPublish(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		// Three topics of one name, whose members all know each other.
		nodes := newSwarm(t, transport, 9).Nodes
		groups := [][]*member{joinAll(t, nodes[:3], holding(ourSecret)), joinAll(t, nodes[3:6], holding(otherSecret)), joinAll(t, nodes[6:])}
		for _, m := range slices.Concat(groups...) {
			for _, n := range nodes {
				must(t, m.topic.AddPeers(n.Info()))
			}
			m.publish(t, 2, 100)
		}
		time.Sleep(30 * time.Second)
		for _, group := range groups {
			for _, m := range group {
				m.publish(t, 1, 100)
			}
			for _, m := range group {
				m.expectAll(t, group...)
				m.drain(t, time.Second)
				if m.expectNoGap(t); len(m.tally.messages) != 3 || len(m.tally.up) != 2 {
					t.Errorf("a member of three has messages of %v, and neighbours %v", m.tally.messages, m.tally.up)
				}
			}
		}
	})
}

// answersTo sends frames of every sort under each name, and returns all that the node has to
// say to them. Its own Requests are no answers.
func answersTo(t *testing.T, p *scripted.Peer, s *scripted.Stream, names ...string) (answers []string) {
	forged := p.Batch("elsewhere", 1, []byte("x")) // A member would end the stream over it.
	for _, name := range names {
		for _, m := range []wire.Message{
			wire.Request{Link: 1, Kind: wire.Join}, wire.Accept{Link: 2}, wire.Ask{}, wire.Shuffle{},
			wire.Data{Batch: forged}, wire.Request{Link: 3, Role: wire.Writer}, wire.Disconnect{Link: 3, Reason: wire.Evicted},
		} {
			s.Send(name, m)
		}
	}
	s.Send("the end", wire.Request{})
	for {
		name, m, err := s.Read()
		must(t, err)
		switch m.(type) {
		case wire.Request, wire.Progress:
		default:
			if name == "the end" {
				return answers
			}
			answers = append(answers, fmt.Sprintf("%s: %#v", name, m))
		}
	}
}

// expectTreatedAsUnknown checks that a node answers these names exactly as does one that is in no topic.
func expectTreatedAsUnknown(t *testing.T, net *testutil.Network, p *scripted.Peer, s *scripted.Stream, names ...string) {
	t.Helper()
	got := answersTo(t, p, s, names...)
	control := p.Open(net.AddNode().Info())
	control.Greet()
	if want := answersTo(t, p, control, names...); len(want) == 0 || !slices.Equal(got, want) {
		t.Errorf("the member answers\n%q\nand a node in no topic\n%q", got, want)
	}
}

func TestStrangerWhoGuessesAPrivateNameIsAnsweredAsByANonMember(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		a, b := linkedPair(t, net, holding(ourSecret))
		p, names := newScriptedPeer(t, net), privateNames(t, topicName)
		s := p.Open(a.Info())
		s.Greet()
		expectTreatedAsUnknown(t, net, p, s, topicName, names.Discovery(), names.Signed())
		stillTalk(t, a, b)
	})
}

// askedBy has a member ask a scripted peer for a link, and returns the Request.
func askedBy(t *testing.T, m *member, p *scripted.Peer) (s *scripted.Stream, name string, request wire.Request) {
	must(t, m.topic.AddPeers(p.Listen().Info()))
	s = p.Accept()
	s.Greet()
	name, first, err := s.Read()
	must(t, err)
	request, ok := first.(wire.Request)
	if !ok {
		t.Fatalf("a %T came first", first)
	}
	return s, name, request
}

func TestProofCannotBeReplayedRelayedOrReflected(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		a, b := linkedPair(t, net, holding(ourSecret))
		p, names := newScriptedPeer(t, net), privateNames(t, topicName)
		toA, fromA, request := askedBy(t, a, p)
		toB, fromB, _ := askedBy(t, b, p)
		if fromA == fromB {
			t.Error("the stranger can see that the two are in one topic")
		}
		toA.Send(fromA, wire.Accept{Link: request.Link})
		toA.Send(fromB, wire.Accept{Link: request.Link})
		for _, s := range []*scripted.Stream{toA, toB} {
			expectTreatedAsUnknown(t, net, p, s, fromA, fromB, names.Wire(a.ID(), b.ID()), names.Wire(b.ID(), a.ID()))
		}
		if len(a.topic.Neighbors()) != 1 || len(b.topic.Neighbors()) != 1 {
			t.Errorf("the neighbours are %v and %v", a.topic.Neighbors(), b.topic.Neighbors())
		}
		toA.Send(names.Wire(p.Host.ID(), a.ID()), wire.Accept{Link: request.Link}) // Only this was missing.
		awaitNeighbors(t, 2, a)
	})
}

// A scripted peer has no feature, and refuses as every released version does.
func TestStrangerThatWeAskLearnsNoAddressAndPlantsNone(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		for _, refuses := range []bool{true, false} {
			net := newNetwork(t, transport)
			a, b := linkedPair(t, net, holding(ourSecret))
			p, planted := newScriptedPeer(t, net), newScriptedPeer(t, net).Listen()
			s, name, request := askedBy(t, a, p)
			if refuses {
				s.Send(name, wire.Disconnect{Link: request.Link, Reason: wire.Evicted, Contacts: []wire.Contact{planted.Hello().Self}})
				expectErrorText(t, a.topic.WaitNeighbors(within(t, 50*time.Millisecond), 2), p.Host.ID().String()+": it is not in the topic")
			}
			heard := inBackground(func() (leak error) {
				_ = s.Drain(func(_ string, m wire.Message) {
					switch m := m.(type) {
					case wire.Request, wire.Progress, wire.Goodbye:
					case wire.Disconnect:
						if len(m.Contacts) > 0 {
							leak = fmt.Errorf("the stranger was given %v", m.Contacts)
						}
					default:
						leak = fmt.Errorf("the stranger was sent a %T", m)
					}
				})
				return leak
			})
			stillTalk(t, a, b)
			time.Sleep(defaultPeerTimeout + time.Second) // One Request expires, and the leave withdraws the next.
			if len(planted.Host.Network().Peers()) > 0 {
				t.Error("the member has dialled the stranger's contact")
			}
			must(t, a.topic.Leave(soon(t)))
			must(t, <-heard)
		}
	})
}

func TestBatchCannotCrossBetweenTopicsOfOneName(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, names := newNetwork(t, transport), privateNames(t, topicName)
		private, public := join(t, net.AddNode(), holding(ourSecret)), join(t, net.AddNode())
		for m, signed := range map[*member][2]string{private: {names.Signed(), topicName}, public: {topicName, names.Signed()}} {
			p, name := newScriptedPeer(t, net), topicName
			if m == private {
				name = names.Wire(p.Host.ID(), m.ID())
			}
			s := p.Join(m.Info(), name)
			s.Send(name, wire.Data{Batch: p.Batch(signed[0], 1, []byte("at home"))})
			must(t, expectEqual("payload", string(next[*gossip.Message](t, m).Data), "at home"))
			s.Send(name, wire.Data{Batch: p.Batch(signed[1], 2, []byte("carried over"))})
			must(t, expectEqual("reset code", s.ResetCode(), network.StreamProtocolViolation))
		}
	})
}

func TestPublicTopicNamedAfterWhatAStrangerSawOpensNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		a, b := linkedPair(t, net, holding(ourSecret))
		stranger := net.AddNode()
		for _, name := range []string{privateNames(t, topicName).Wire(a.ID(), stranger.ID()), privateNames(t, topicName).Discovery()} {
			must(t, a.topic.AddPeers(stranger.Info()))
			ours, theirs := joinTopic(t, a.Node, name), joinTopic(t, stranger, name, via(a.Node))
			awaitNeighbors(t, 1, ours, theirs)
			stillTalk(t, a, b)
			theirs.drain(t, 30*time.Second)
			a.drain(t, time.Second)
			if _, linked := a.tally.up[stranger.ID()]; linked || len(theirs.tally.messages) > 0 {
				t.Errorf("the stranger has read %v, and the member's neighbours were %v", theirs.tally.messages, a.tally.up)
			}
		}
	})
}

func TestWrongSecretIsHintedAtAndNoSecretIsShown(t *testing.T) {
	log := openJournal(t, logging.LevelDebug)
	var shown []any
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		board := &noticeBoard{before: func(context.Context) error { return context.DeadlineExceeded }}
		a := join(t, board.addNode(net), holding(ourSecret))
		for _, opts := range [][]gossip.TopicOption{{holding(otherSecret), via(a.Node)}, {via(a.Node)}} {
			m := join(t, net.AddNode(), opts...)
			m.publish(t, 1, 8)
			for _, err := range []error{m.topic.WaitNeighbors(within(t, time.Second), 1), m.topic.Flush(within(t, time.Second))} {
				expectErrorText(t, err, "the same WithSecret")
				shown = append(shown, err)
			}
		}
		for key, want := range map[string]string{otherSecret: "the same secret", ourSecret[:15]: "has 15 bytes, and needs at least 16", "": "has 0 bytes"} {
			_, err := a.Join(topicName, holding(key))
			expectErrorText(t, err, want)
			shown = append(shown, err)
		}
		p := newScriptedPeer(t, net)
		name := privateNames(t, topicName).Wire(p.Host.ID(), a.ID())
		p.Join(a.Info(), name).Send(name, wire.Data{Batch: p.Batch("elsewhere", 1, nil)})
		shown = append(shown, next[*gossip.NeighborDown](t, a).Err, a.Stats(), a.topic, holding(ourSecret))
	})
	text := fmt.Sprintf("%v %+[1]v %#[1]v %[2]q", shown, log.with())
	for _, part := range []string{ourSecret[:8], otherSecret[:8], privateNames(t, topicName).Signed()} {
		if strings.Contains(text, part) || strings.Contains(text, fmt.Sprintf("%x", part)) {
			t.Errorf("%q is in %s", part, text)
		}
	}
}

func TestTopicJoinedAgainAnswersToItsNewSecretOnly(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		a, b := linkedPair(t, net, holding(ourSecret))
		awaitNeighbors(t, 1, joinTopic(t, a.Node, anchorTopic), joinTopic(t, b.Node, anchorTopic)) // The stream stays.
		must(t, a.topic.Leave(soon(t)))
		a = join(t, a.Node, holding(otherSecret), via(b.Node))
		expectErrorText(t, a.topic.WaitNeighbors(within(t, 30*time.Second), 1), "not in the topic")
		must(t, b.topic.Leave(soon(t)))
		b = join(t, b.Node, holding(otherSecret))
		awaitNeighbors(t, 1, a, b)
		stillTalk(t, a, b)
	})
}
