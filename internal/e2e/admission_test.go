package e2e

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// expectOnlyRefusals checks that r was told nothing but to go away.
func expectOnlyRefusals(t *testing.T, r *rogue) {
	t.Helper()
	for _, m := range sentTo[wire.Message](r) {
		switch m := m.(type) {
		case wire.Goodbye:
		case wire.Disconnect:
			if len(m.Contacts) > 0 {
				t.Errorf("the refused peer was sent %d contacts", len(m.Contacts))
			}
		default:
			t.Errorf("the refused peer was sent %+v", m)
		}
	}
}

func TestRefusedPeerGetsNoPayloadsAndNoAddressesAndEvictsNobody(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		swarm := newSwarm(t, transport, 3)
		outcast := newScriptedPeer(t, swarm.Network)
		members := joinAll(t, swarm.Nodes, gossip.WithViewSizes(2, 8), gossip.WithAdmission(func(p peer.ID) bool { return p != outcast.Host.ID() }))
		awaitNeighbors(t, 2, members...)
		guard := members[0]
		guard.publish(t, 3, 8)
		own := next[*gossip.Message](t, guard)
		neighbors := guard.topic.Neighbors()

		r := rogueStranger(t, outcast, guard.Node)
		source := r.Source
		source.Publisher, source.Epoch = own.From, own.Epoch
		for kind := range wire.Merge + 1 {
			r.say(
				wire.Request{Link: 1, Kind: kind}, wire.Accept{Link: 1}, wire.Answer{Age: time.Hour}, wire.Graft{Source: source},
				wire.Shuffle{Contacts: []wire.Contact{r.Hello().Self}}, wire.Data{Batch: r.Batch(topicName, 1, []byte("let me in"))},
			)
		}
		stillTalk(t, guard, members[1])
		r.say()

		expectOnlyRefusals(t, r)
		if now := guard.topic.Neighbors(); !slices.Equal(now, neighbors) || guard.tally.messages[r.id()] > 0 {
			t.Errorf("the neighbours went from %v to %v, with messages %v", neighbors, now, guard.tally.messages)
		}
	})
}

// An introduction tells a node of a candidate, in one of the ways that it can hear of one.
type introduction struct {
	guard     *member
	friend    *rogue // a neighbour of guard
	candidate *scripted.Peer
	board     *noticeBoard
}

func (i introduction) info() peer.AddrInfo { return i.candidate.Host.(*testutil.Host).Info() }

func (i introduction) contacts() []wire.Contact { return []wire.Contact{i.candidate.Hello().Self} }

func TestAdmissionIsCheckedOnEveryPathIntoEitherView(t *testing.T) {
	for path, introduce := range map[string]func(*testing.T, introduction){
		"bootstrap":  func(t *testing.T, i introduction) { join(t, i.guard.Node, gossip.WithBootstrap(i.info())) },
		"AddPeers":   func(t *testing.T, i introduction) { must(t, i.guard.topic.AddPeers(i.info())) },
		"connection": func(_ *testing.T, i introduction) { i.candidate.Host.(*testutil.Host).Dial(i.guard.Host) },
		"discovery":  func(_ *testing.T, i introduction) { i.board.pin(string(gossip.ProtocolID)+"/"+topicName, i.info()) },
		"walk":       func(_ *testing.T, i introduction) { i.friend.say(wire.ForwardJoin{Joiner: i.contacts()[0]}) },
		"shuffle":    func(_ *testing.T, i introduction) { i.friend.say(wire.Shuffle{Contacts: i.contacts()}) },
		"handover": func(t *testing.T, i introduction) {
			must(t, i.friend.write(topicName, wire.Disconnect{Link: i.friend.link, Reason: wire.Evicted, Contacts: i.contacts()}))
		},
	} {
		// The admitted case shows that the path leads somewhere.
		for _, admitted := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/admitted=%v", path, admitted), func(t *testing.T) {
				onSimnet(t, func(t *testing.T, transport testutil.Transport) {
					net := newNetwork(t, transport)
					i := introduction{candidate: newScriptedPeer(t, net), board: new(noticeBoard)}
					var asked atomic.Bool
					i.candidate.Host.SetStreamHandler(gossip.ProtocolID, func(s network.Stream) {
						asked.Store(true)
						_ = s.Reset()
					})
					id := i.candidate.Host.ID()
					i.guard = join(t, i.board.addNode(net), gossip.WithAdmission(func(p peer.ID) bool { return admitted || p != id }))
					i.friend = rogueNeighbor(t, newScriptedPeer(t, net), i.guard.Node)

					introduce(t, i)
					witness := rogueNeighbor(t, newScriptedPeer(t, net), i.guard.Node)
					witness.say(wire.Shuffle{})
					time.Sleep(time.Minute)
					if asked.Load() != admitted {
						t.Errorf("the candidate was asked: %v", asked.Load())
					}
					for _, shuffle := range sentTo[wire.Shuffle](witness) {
						if !admitted && slices.ContainsFunc(shuffle.Contacts, func(c wire.Contact) bool { return c.ID == id }) {
							t.Error("the candidate was passed on")
						}
					}
				})
			})
		}
	}
}

func TestPeerThatIsNoLongerAdmittedStaysOutOnceReset(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		var revoked atomic.Bool
		net := newNetwork(t, transport)
		other := join(t, net.AddNode())
		guard := join(t, net.AddNode(), via(other.Node), gossip.WithAdmission(func(peer.ID) bool { return !revoked.Load() }))
		next[*gossip.NeighborUp](t, guard)

		revoked.Store(true)
		guard.ResetPeer(other.ID())
		next[*gossip.NeighborDown](t, guard)
		guard.publish(t, 1, 8)
		next[*gossip.Message](t, guard)
		if e, err := guard.sub.Next(within(t, time.Minute)); err == nil || other.Stats().PerTopic[topicName].Copies > 0 {
			t.Fatalf("after the reset: %+v, and the peer has %+v", e, other.Stats())
		}
		revoked.Store(false)
		other.expectAll(t, guard)
	})
}

// On loopback, since a goroutine that waits for a mutex stops virtual time.
func TestCallerMayHoldTheLockThatItsAdmissionFunctionTakes(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		n, friend := net.AddNode(), join(t, net.AddNode())
		var allowList sync.Mutex
		admission := gossip.WithAdmission(func(peer.ID) bool {
			allowList.Lock()
			defer allowList.Unlock()
			return true
		})
		underLock := func(name string, call func() error) {
			t.Helper()
			allowList.Lock()
			defer allowList.Unlock()
			select {
			case err := <-inBackground(call):
				must(t, err)
			case <-soon(t).Done():
				t.Fatalf("%s waits for the admission function", name)
			}
		}

		guard := &member{Node: n}
		n.Host.Dial(friend.Host)
		underLock("Join", func() (err error) {
			guard.topic, err = n.Join(topicName, admission, via(friend.Node))
			return err
		})
		for name, call := range map[string]func(){
			"AddPeers":          func() { _ = guard.topic.AddPeers(friend.Info()) },
			"ResetPeer":         func() { n.ResetPeer(friend.ID()) },
			"Block and Unblock": func() { n.Block(friend.ID()); n.Unblock(friend.ID()) },
		} {
			awaitNeighbors(t, 1, guard)
			underLock(name, func() error { call(); return nil })
			guard.publish(t, 1, 8)
			friend.expectAll(t, guard)
		}
	}, testutil.TCP)
}

func TestLostNeighborThatIsNoLongerAdmittedGainsNothingFromOurRetry(t *testing.T) {
	for name, answer := range map[string]func(wire.Request) wire.Message{
		"accept":           func(ours wire.Request) wire.Message { return wire.Accept{Link: ours.Link} },
		"crossing request": func(wire.Request) wire.Message { return wire.Request{Link: 1, Kind: wire.Merge} },
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				var revoked atomic.Bool
				net := newNetwork(t, transport)
				outcast := newScriptedPeer(t, net)
				guard := join(t, net.AddNode(), gossip.WithViewSizes(2, 8), gossip.WithAdmission(func(p peer.ID) bool {
					return p != outcast.Host.ID() || !revoked.Load()
				}))
				outcast.Join(guard.Info(), topicName)
				revoked.Store(true)
				outcast.Listen() // Any sooner, the guard's own Request would cross the join.
				guard.ResetPeer(outcast.Host.ID())
				s := outcast.Accept()
				s.Greet()
				retry := scripted.Expect[wire.Request](s)
				if retry.Kind != wire.Merge {
					t.Fatalf("the retry is %+v, which would evict nobody anyway", retry)
				}
				r := startRogue(t, outcast, s, retry.Link)

				friend := linkTo(t, net, guard)
				linkTo(t, net, guard)
				neighbors, source := guard.topic.Neighbors(), sourceOf(t, guard, guard)
				must(t, r.write(topicName, answer(retry), wire.Answer{Age: time.Hour}, wire.Graft{Source: source}, wire.Shuffle{}))
				awaitSent(r, func(d wire.Disconnect) bool { return d.Link == retry.Link })
				stillTalk(t, guard, friend)
				expectOnlyRefusals(t, r)
				if now := guard.topic.Neighbors(); !slices.Equal(now, neighbors) {
					t.Errorf("the neighbours went from %v to %v", neighbors, now)
				}
			})
		})
	}
}

func TestNeighborThatIsNoLongerAdmittedIsNotHandedItsBacklog(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		var revoked atomic.Bool
		net := newNetwork(t, transport)
		guard := join(t, net.AddNode(), gossip.WithPatience(0), gossip.WithAdmission(func(peer.ID) bool { return !revoked.Load() }))
		p := newScriptedPeer(t, net)
		s := p.Join(guard.Info(), topicName)
		s.Send(topicName, wire.Graft{Source: sourceOf(t, guard, guard)})
		const backlog = 80
		guard.publish(t, backlog, 64<<10) // The peer is not reading, so most of it waits.
		time.Sleep(time.Second)

		revoked.Store(true)
		s.Send(topicName, wire.Shuffle{})
		next[*gossip.NeighborDown](t, guard)
		r := startRogue(t, p, s, 0)
		awaitSent(r, func(wire.Disconnect) bool { return true })
		if got := len(sentTo[wire.Data](r)); got > backlog/4 {
			t.Errorf("the peer got %d batches, more than were on their way", got)
		}
	})
}

func TestBlockEndsTheStreamAndRejectsThePublisherByEveryRouteUntilUnblock(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		members := joinAll(t, newSwarm(t, transport, 3).Nodes)
		awaitNeighbors(t, 2, members...)
		guard, friend, pest := members[0], members[1], members[2]
		stillTalk(t, guard, pest)

		guard.Block(pest.ID())
		if down := next[*gossip.NeighborDown](t, guard); down.Peer != pest.ID() || down.Reason != gossip.DownBlocked {
			t.Errorf("got %+v", down)
		}
		time.Sleep(time.Minute)
		pest.publish(t, 4, 1000)
		friend.expectAll(t, pest)
		expectRejected(t, guard, pest.ID(), 3, 4)
		if stats := guard.Stats(); stats.Streams != 1 || stats.StreamsEnded != (gossip.StreamEnds{Aborted: 1}) {
			t.Errorf("while it is blocked: %+v", stats)
		}

		guard.Unblock(pest.ID())
		awaitNeighbors(t, 2, guard)
		pest.publish(t, 2, 1000)
		expectRejected(t, guard, pest.ID(), 5, 4)
	})
}
