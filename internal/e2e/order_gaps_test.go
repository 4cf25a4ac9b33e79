package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestMessagesThatExpireBeforeAReaderHasHeardOfTheirPublisherAreCounted(t *testing.T) {
	const history = 64 << 10
	for name, expire := range map[string]func(*testing.T, *testutil.Network, *member){
		"by age": func(*testing.T, *testutil.Network, *member) { time.Sleep(time.Minute) },
		"by another's flood": func(t *testing.T, net *testutil.Network, publisher *member) {
			other := join(t, net.AddNode(), via(publisher.Node), only(publisher.ID()), gossip.WithPatience(0))
			other.publish(t, 2*history/1024, 1024)
			must(t, other.topic.Leave(soon(t)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := testutil.NewNetwork(t, transport, testutil.WithNodeOptions(gossip.WithMaxMessageSize(1024)))
				publisher := join(t, net.AddNode(), gossip.WithHistory(20*time.Second, history))
				witness := join(t, net.AddNode(), via(publisher.Node), only(publisher.ID()))
				publisher.publish(t, 1, 8)
				witness.expectAll(t, publisher)
				time.Sleep(time.Second)

				reader := join(t, net.AddNode(), via(publisher.Node), only(publisher.ID()))
				awaitNeighbors(t, 1, reader)
				link := net.Link(publisher.ID(), reader.ID())
				link.Cut()
				publisher.publish(t, 5, 8)
				must(t, publisher.topic.Flush(soon(t)))
				expire(t, net, publisher)
				link.Heal()
				awaitNeighbors(t, 1, reader)
				publisher.publish(t, 1, 8)

				reader.drain(t, time.Minute)
				if c := reader.tally; c.messages[publisher.ID()] != 1 || c.missed[publisher.ID()] != 5 || c.doubts > 0 {
					t.Errorf("got %d messages and %d in gaps, want 1 and 5; all gaps: %v", c.messages[publisher.ID()], c.missed[publisher.ID()], c.gaps)
				}
			})
		})
	}
}

// strangersBatch returns the only message of a new identity.
func strangersBatch(t *testing.T) *batch.Batch {
	t.Helper()
	key, _, err := crypto.GenerateEd25519Key(nil)
	must(t, err)
	id, err := peer.IDFromPrivateKey(key)
	must(t, err)
	signer, err := batch.NewSigner(key)
	must(t, err)
	var builder batch.Builder
	builder.Add(numbered(1, 8))
	b, err := builder.Build(batch.Header{Source: batch.Source{Publisher: id, Epoch: 1}, First: 1, Time: time.Now().UnixNano()})
	must(t, err)
	must(t, signer.Sign(topicName, &b.Header))
	return b
}

func TestReaderWithOneNeighborCatchesUpWithFiveThousandPublishers(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		const publishers = 5000
		net := testutil.NewNetwork(t, transport)
		hub := join(t, net.AddNode())
		reader := join(t, net.AddNode(), via(hub.Node), only(hub.ID()))
		awaitNeighbors(t, 1, reader)
		link := net.Link(hub.ID(), reader.ID())
		link.Cut()

		relay := rogueNeighbor(t, newScriptedPeer(t, net), hub.Node)
		var messages []wire.Message
		for range publishers {
			messages = append(messages, wire.Data{Batch: strangersBatch(t), Start: wire.Start{Seq: 1}})
		}
		relay.say(messages...)
		relay.vanish()
		link.Heal()
		must(t, reader.read(soon(t), func(gossip.Event) bool { return len(reader.tally.messages) == publishers }))
		reader.expectNoGap(t)
	})
}

func TestReplayReachesPastANeighborThatIsTooYoung(t *testing.T) {
	for _, publishesAgain := range []bool{true, false} {
		t.Run(fmt.Sprint("publishesAgain=", publishesAgain), func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := testutil.NewNetwork(t, transport)
				publisher, witness := linkedPair(t, net)
				publisher.publish(t, 3, 8)
				witness.expectAll(t, publisher)
				time.Sleep(5 * time.Second)
				// These two fill the reader's view, so it meets an older member only by asking for one.
				young := []*member{linkTo(t, net, publisher), linkTo(t, net, publisher)}
				time.Sleep(5 * time.Second)
				reader := join(t, net.AddNode(), via(young[0].Node), via(young[1].Node), gossip.WithViewSizes(2, 8), gossip.WithReplay(time.Minute))
				if awaitNeighbors(t, 1, reader); publishesAgain {
					publisher.publish(t, 1, 8)
				}
				reader.expectAll(t, publisher)
				reader.drain(t, time.Minute)
				reader.expectNoGap(t)
			})
		})
	}
}

func TestReplayThatCannotReachPastAYoungNeighborSaysWhatItMayHaveMissed(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		publisher, witness := linkedPair(t, net)
		publisher.publish(t, 3, 8)
		witness.expectAll(t, publisher)
		time.Sleep(5 * time.Second)
		young := linkTo(t, net, publisher)
		reader := join(t, net.AddNode(), via(young.Node), only(young.ID()), gossip.WithReplay(time.Minute))
		awaitNeighbors(t, 1, reader)
		publisher.publish(t, 1, 8)

		must(t, reader.hear(soon(t), publisher.ID(), 4))
		if c := reader.tally; c.messages[publisher.ID()] < 4 && c.gaps[gossip.GapUncertain] != 3 {
			t.Errorf("got %d messages, and gaps %v", c.messages[publisher.ID()], c.gaps)
		}
	})
}

func TestOutageLongerThanAnyoneRemembersEndsInAGapThatNamesNobody(t *testing.T) {
	for name, forget := range map[string]func(*testing.T, *member){
		"the hub has forgotten": func(*testing.T, *member) { time.Sleep(2 * time.Hour) },
		"the hub is new": func(t *testing.T, hub *member) {
			must(t, hub.topic.Leave(soon(t)))
			time.Sleep(time.Minute)
			join(t, hub.Node)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := testutil.NewNetwork(t, transport)
				hub := join(t, net.AddNode())
				reader := join(t, net.AddNode(), via(hub.Node), only(hub.ID()))
				awaitNeighbors(t, 1, reader)
				link := net.Link(hub.ID(), reader.ID())
				link.Cut()
				must(t, (&member{Node: net.AddNode()}).publishOnce(soon(t), via(hub.Node)))
				forget(t, hub)
				link.Heal()

				reader.drain(t, 2*time.Minute)
				if c := reader.tally; c.doubts != 1 || len(c.missed) != 1 || c.missed[""] != 0 || c.gaps[gossip.GapUncertain] != 0 {
					t.Errorf("%d uncertain gaps, with %v by publisher and %v by reason", c.doubts, c.missed, c.gaps)
				}
				must(t, expectEqual("uncertain gaps in the stats", reader.Stats().PerTopic[topicName].Uncertain, 1))
			})
		})
	}
}

func TestNewcomersToAHealthyTopicGetNoGap(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport, testutil.WithLatency(time.Millisecond, 50*time.Millisecond))
		views := gossip.WithViewSizes(4, 16)
		members := []*member{join(t, net.AddNode(), views)}
		members = append(members, join(t, net.AddNode(), via(members[0].Node), views))
		steady, rare := members[0], members[1]
		// The pauses put earlier messages in flight, in the history, out of it, and out of mind.
		for i, pause := range []time.Duration{0, 0, 30 * time.Millisecond, time.Second, 0, 3 * time.Minute, 0, time.Second, 15 * time.Minute, 0, 0, time.Second} {
			if steady.publish(t, 2, 8); i%4 == 0 {
				rare.publish(t, 1, 8)
				must(t, (&member{Node: net.AddNode()}).publishOnce(soon(t), via(steady.Node), views))
			}
			time.Sleep(pause)
			// Each joins through the one before, which knows the least.
			members = append(members, join(t, net.AddNode(), via(members[len(members)-1].Node), views))
			awaitNeighbors(t, 1, members[len(members)-1])
		}
		steady.publish(t, 1, 8)
		rare.publish(t, 1, 8)
		time.Sleep(time.Minute)
		for _, m := range members {
			m.drain(t, time.Millisecond)
			if m.expectNoGap(t); m.tally.messages[steady.ID()] == 0 || m.tally.messages[rare.ID()] == 0 {
				t.Errorf("%s has only %v", m.ID(), m.tally.messages)
			}
		}
	})
}

func TestEarlierEpochOfARestartedPublisherComesFirst(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport, testutil.WithLatency(time.Millisecond, 50*time.Millisecond))
		hub := join(t, net.AddNode())
		service := linkTo(t, net, hub)
		const lives = 4
		for life := range lives {
			if life > 0 {
				must(t, service.Shutdown(soon(t)))
				service = succeed(t, service, service.Restart(), via(hub.Node))
			}
			service.publish(t, 2, 8)
			must(t, service.topic.Flush(soon(t)))
		}
		// The service itself holds only the last epoch, and so is the worst first neighbour.
		for _, contact := range []*member{service, hub, service, hub} {
			reader := join(t, net.AddNode(), via(contact.Node), gossip.WithReplay(time.Minute))
			for want := 1; want <= service.sent; want++ {
				if got := next[*gossip.Message](t, reader); string(got.Data) != string(numbered(want, 8)) {
					t.Fatalf("got message %x, want %d", got.Data, want)
				}
			}
			reader.expectNoGap(t)
			must(t, reader.Shutdown(soon(t)))
		}
	})
}

func TestTwoLiveEpochsOfOneKeyDoNotBlockEachOther(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		key, _, err := crypto.GenerateEd25519Key(nil)
		must(t, err)
		nodes := []*testutil.Node{net.AddNode(testutil.WithKey(key)), net.AddNode(), net.AddNode(), net.AddNode(), net.AddNode(testutil.WithKey(key))}
		left, middle, right := nodes[1], nodes[2], nodes[3]
		reader := join(t, middle, only(left.ID(), right.ID()))
		relays := []*member{join(t, left, via(middle), only(middle.ID(), nodes[0].ID())), join(t, right, via(middle), only(middle.ID(), nodes[4].ID()))}
		// One is confined to each side, since a host keeps one stream for each identity.
		twins := []*member{join(t, nodes[0], via(left), only(left.ID())), join(t, nodes[4], via(right), only(right.ID()))}
		awaitNeighbors(t, 2, reader, relays[0], relays[1])

		for round := range 10 {
			took := stopwatch(t, transport)
			twins[round%2].publish(t, 1, 8)
			twins[1-round%2].publish(t, 1, 8)
			must(t, reader.hear(soon(t), twins[0].ID(), 2*(round+1)))
			took("a round", 500*time.Millisecond)
		}
		reader.expectNoGap(t)
	})
}

func TestEarlierEpochComesFirstWhileASlowValidatorWorksThroughIt(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		hub := join(t, net.AddNode())
		reader := join(t, net.AddNode(), via(hub.Node), only(hub.ID()), gossip.WithValidator(func(context.Context, *gossip.Message) error {
			time.Sleep(50 * time.Millisecond)
			return nil
		}))
		awaitNeighbors(t, 1, reader)
		service := linkTo(t, net, hub)
		service.publish(t, 1000, 8)
		must(t, service.topic.Flush(soon(t)))
		service = succeed(t, service, service.Restart(), via(hub.Node))
		service.publish(t, 1, 8)
		for want := 1; want <= service.sent; want++ {
			if got := next[*gossip.Message](t, reader); string(got.Data) != string(numbered(want, 8)) {
				t.Fatalf("got message %x, want %d", got.Data, want)
			}
		}
	})
}
