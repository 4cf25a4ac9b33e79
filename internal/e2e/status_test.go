package e2e

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	mocknet "github.com/libp2p/go-libp2p/p2p/net/mock"
	"github.com/multiformats/go-multiaddr"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func statusOf(t *testing.T, m *member, p peer.ID) gossip.PeerStatus {
	t.Helper()
	peers := m.topic.Status().Peers
	i := slices.IndexFunc(peers, func(s gossip.PeerStatus) bool { return s.ID == p })
	if i < 0 {
		t.Fatalf("%s is not among %+v", p, peers)
	}
	return peers[i]
}

func expectBetween[T time.Duration | int64](t *testing.T, what string, got, least, most T) {
	t.Helper()
	if got < least || got > most {
		t.Errorf("%s: got %v, want %v to %v", what, got, least, most)
	}
}

func TestStatusNamesEachNeighborsPart(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		hub := join(t, dialled(net, net.AddNode()))
		through := []gossip.TopicOption{via(hub.Node), only(hub.ID())}
		member := join(t, dialled(net, net.AddNode()), through...)
		client := join(t, net.AddNode(testutil.WithNoListenAddrs()), through...)
		writer := join(t, net.AddNode(), append(through, gossip.WithPublishOnly())...)
		awaitNeighbors(t, 3, hub)
		must(t, hub.topic.SetOpinion(member.ID(), 0.5))
		idle(time.Minute)
		for _, c := range []struct {
			topic        *gossip.Topic
			id           peer.ID
			role         gossip.Role
			is, hubIs    gossip.PeerState
			wantStanding float64
		}{
			{member.topic, member.ID(), gossip.RoleMember, gossip.PeerNeighbor, gossip.PeerNeighbor, 0.5},
			{client.topic, client.ID(), gossip.RoleClient, gossip.PeerClient, gossip.PeerServer, 0},
			{writer.topic, writer.ID(), gossip.RolePublishOnly, gossip.PeerPublishOnly, gossip.PeerServer, 0},
		} {
			seen, own := statusOf(t, hub, c.id), c.topic.Status()
			if seen.State != c.is || seen.Bootstrap || seen.Standing.Score != c.wantStanding || len(seen.Addrs) != 1 {
				t.Errorf("the hub sees a %s as %+v", c.role, seen)
			}
			expectBetween(t, "the link's age", time.Since(seen.Since), time.Minute, time.Minute+time.Second)
			if p := own.Peers[0]; own.Role != c.role || own.Alone != nil || p.State != c.hubIs || !p.Bootstrap || !p.Addrs[0].Equal(hub.Info().Addrs[0]) {
				t.Errorf("a %s sees %+v", c.role, own)
			}
		}
	})
}

func TestStatusGivesEachLinksRoundTrip(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		const far = 140 * time.Millisecond
		net := testutil.NewNetwork(t, transport, testutil.WithRegions([][]time.Duration{{0, far}, {far, 0}}))
		all := joinAll(t, []*testutil.Node{net.AddNode(), net.AddNode(), net.AddNode()})
		awaitNeighbors(t, 2, all...)
		idle(5 * time.Second)
		for other, want := range map[*member]time.Duration{all[1]: 2*far + 20*time.Millisecond, all[2]: 20 * time.Millisecond} {
			expectBetween(t, "there", statusOf(t, all[0], other.ID()).RoundTrip, want, want+15*time.Millisecond)
			expectBetween(t, "back", statusOf(t, other, all[0].ID()).RoundTrip, want, want+15*time.Millisecond)
		}
		// It follows the link, whose packets now queue.
		net.Link(all[0].ID(), all[2].ID()).Slow(20_000)
		all[0].publish(t, 100, 1000)
		idle(3 * time.Second)
		expectBetween(t, "congested", statusOf(t, all[0], all[2].ID()).RoundTrip, 80*time.Millisecond, 5*time.Second)
	})
}

func TestStatusGivesARoundTripOnEveryTransport(t *testing.T) {
	expectMeasured := func(t *testing.T, topic *gossip.Topic, least time.Duration) {
		untilNil(t, func() error {
			if peers := topic.Status().Peers; len(peers) == 0 || peers[0].RoundTrip < least {
				return fmt.Errorf("the peers are %+v", peers)
			}
			return nil
		})
	}
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		a, b := linkedPair(t, patientNetwork(t, transport))
		expectMeasured(t, a.topic, 1)
		expectMeasured(t, b.topic, 1)
	})
	t.Run("with no estimate of its own", func(t *testing.T) {
		net := mocknet.New()
		defer net.Close()
		net.SetLinkDefaults(mocknet.LinkOptions{Latency: 25 * time.Millisecond})
		var topics []*gossip.Topic
		for range 2 {
			key, _, err := crypto.GenerateEd25519Key(nil)
			must(t, err)
			h, err := net.AddPeer(key, multiaddr.StringCast("/ip4/127.0.0.1/tcp/1")) // It opens no socket.
			must(t, err)
			n, err := gossip.New(h)
			must(t, err)
			defer n.Close()
			topic, err := n.Join(topicName)
			must(t, err)
			topics = append(topics, topic)
		}
		must(t, net.LinkAll())
		must(t, net.ConnectAllButSelf())
		expectMeasured(t, topics[0], 50*time.Millisecond)
		runtime.KeepAlive(topics) // A handle that is collected leaves its topic.
	})
}

func TestStatusShowsTheQueueOfAStalledPeer(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		m := join(t, net.AddNode(), gossip.WithPatience(0))
		stalled := linkTo(t, net, m)
		stillTalk(t, m, stalled)
		must(t, m.topic.Flush(soon(t)))
		net.Link(m.ID(), stalled.ID()).Freeze()
		m.publish(t, 500, 4000)
		idle(time.Second)
		p := statusOf(t, m, stalled.ID())
		expectBetween(t, "bytes", p.QueuedBytes, max(1, m.Stats().QueuedBytes), m.Stats().QueuedBytes)
		expectBetween(t, "frames", int64(p.QueuedFrames), 1, 500)
		must(t, expectEqual("unconfirmed", m.topic.Status().Unconfirmed, 500))

		idle(defaultPeerTimeout)
		if p = statusOf(t, m, stalled.ID()); p.LastError == nil || p.LastError.Cause != gossip.CauseStalled {
			t.Errorf("after the timeout: %+v", p)
		}
		net.Heal()
		must(t, m.topic.Flush(soon(t)))
		idle(time.Second)
		must(t, expectEqual("bytes", statusOf(t, m, stalled.ID()).QueuedBytes, 0))
		must(t, expectEqual("unconfirmed", m.topic.Status().Unconfirmed, 0))
	})
}

func TestStatusGivesEachPublishersPosition(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		far, relay := linkedPair(t, net)
		verdicts := make(chan struct{}, 100)
		m := join(t, net.AddNode(), via(relay.Node), only(relay.ID()), gossip.WithValidator(func(ctx context.Context, m *gossip.Message) error {
			if m.Seq > 5 {
				select {
				case <-verdicts:
				case <-ctx.Done():
				}
			}
			return nil
		}))
		awaitNeighbors(t, 1, m)
		m.publish(t, 2, 8)
		own := next[*gossip.Message](t, m)
		began := time.Now()
		relay.publish(t, 1, 8)
		idle(time.Second)
		far.publish(t, 5, 8)
		idle(time.Second)
		far.publish(t, 4, 8)
		idle(time.Second)
		got := m.topic.Status().Publishers
		must(t, expectEqual("publishers", len(got), 3))
		must(t, expectEqual("own", got[0], gossip.PublisherStatus{ID: m.ID(), Epoch: own.Epoch, Delivered: 2, Latest: 2, Read: got[0].Read, Active: got[0].Active}))
		must(t, expectEqual("far", got[1], gossip.PublisherStatus{ID: far.ID(), Epoch: got[1].Epoch, Delivered: 5, Latest: 9, Read: got[1].Read, Via: relay.ID(), Active: got[1].Active}))
		expectBetween(t, "the relay's activity", got[2].Active.Sub(began), 0, 100*time.Millisecond)
		close(verdicts)
		m.expectAll(t, far)
		must(t, expectEqual("delivered", m.topic.Status().Publishers[1].Delivered, 9))
	})
}

func TestStatusShowsAPublisherItsSlowestReaderAnywhere(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		all := []*member{join(t, net.AddNode())}
		for range 7 {
			all = append(all, join(t, net.AddNode(), via(all[0].Node)))
		}
		idle(10 * time.Second)
		publishers := all[:3]
		slow := join(t, net.AddNode(), via(all[7].Node), only(all[7].ID()))
		awaitNeighbors(t, 1, slow)
		round := func(readers ...*member) {
			for _, p := range publishers {
				p.publish(t, 5, 8)
			}
			for _, m := range readers {
				m.expectAll(t, publishers...)
			}
			idle(5 * time.Second)
		}
		round(append(all, slow)...) // The trees form.
		round(all...)
		for _, p := range publishers {
			must(t, expectEqual("read while one reader stands still", p.topic.Status().Publishers[0].Read, 5))
		}
		slow.expectAll(t, publishers...)
		idle(5 * time.Second)
		for _, m := range all {
			for _, p := range m.topic.Status().Publishers {
				must(t, expectEqual("read in the end", p.Read, 10))
			}
		}
	})
}

func TestStatusShowsHowFarBehindEachReaderIs(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		publisher := join(t, net.AddNode())
		m := join(t, net.AddNode(), via(publisher.Node), gossip.WithHistory(time.Hour, 2<<20))
		awaitNeighbors(t, 1, m)
		unclaimed, err := m.Join(topicName)
		must(t, err)
		expect := func(reader int, want gossip.ReaderStatus) {
			t.Helper()
			got := unclaimed.Status().Readers[reader]
			must(t, expectEqual("reader", gossip.ReaderStatus{State: got.State, Unread: got.Unread, Missed: got.Missed, Delay: got.Delay.Round(time.Second)}, want))
		}
		expect(0, gossip.ReaderStatus{State: gossip.ReaderLive})
		publisher.publish(t, 100, 8)
		idle(7 * time.Second)
		expect(1, gossip.ReaderStatus{State: gossip.ReaderUnclaimed, Unread: 100, Delay: 7 * time.Second})
		for left := uint64(100); left > 0; left-- { // through the middle of batches
			expect(0, gossip.ReaderStatus{State: gossip.ReaderLive, Unread: left, Delay: 7 * time.Second})
			next[*gossip.Message](t, m)
		}
		expect(0, gossip.ReaderStatus{State: gossip.ReaderLive})

		publisher.publish(t, 400, 10_000)
		idle(time.Minute)
		behind := m.topic.Status().Readers[0]
		must(t, m.hear(soon(t), publisher.ID(), 500))
		missed := uint64(m.tally.missed[publisher.ID()])
		if behind.State != gossip.ReaderLagging || missed == 0 || behind.Missed != missed || behind.Unread != 400-missed {
			t.Errorf("it was %+v, and then missed %d", behind, missed)
		}
		m.sub.Close()
		must(t, expectEqual("readers", len(m.topic.Status().Readers), 1))

		replaying := join(t, m.Node, gossip.WithReplay(time.Hour))
		must(t, expectEqual("state", m.topic.Status().Readers[1].State, gossip.ReaderCatchingUp))
		next[*gossip.CaughtUp](t, replaying)
		must(t, expectEqual("state", m.topic.Status().Readers[1].State, gossip.ReaderLive))
	})
}

func TestAPublisherThatNeverSubscribesIsNotBehind(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		m, n := join(t, net.AddNode()), net.AddNode()
		writer, err := n.Join(topicName, via(m.Node), gossip.WithPublishOnly())
		must(t, err)
		must(t, writer.Publish(t.Context(), []byte("hello")))
		must(t, writer.Flush(soon(t)))
		must(t, expectEqual("bytes unread", n.Stats().PerTopic[topicName].UnreadBytes, 0))
		must(t, expectEqual("readers", len(writer.Status().Readers), 0))
		sub, err := writer.Subscribe()
		must(t, err)
		defer sub.Close()
		must(t, expectEqual("unread once it subscribes", writer.Status().Readers[0].Unread, 1))
		expectBetween(t, "bytes unread then", n.Stats().PerTopic[topicName].UnreadBytes, 5, 2000)
	})
}

func TestStatusWorksFromCallbacksAndThroughTheEnd(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		a, n := join(t, net.AddNode()), net.AddNode()
		b := join(t, n, via(a.Node),
			gossip.WithAdmission(func(peer.ID) bool { return n.Status().ID == n.ID() }),
			gossip.WithValidator(func(context.Context, *gossip.Message) error { n.Status(); return nil }))
		var watchers sync.WaitGroup
		for _, m := range []*member{a, b} {
			watchers.Go(func() {
				for !m.topic.Status().Ended && t.Context().Err() == nil {
					m.Status()
					time.Sleep(100 * time.Microsecond)
				}
			})
		}
		awaitNeighbors(t, 1, a, b)
		b.publish(t, 200, 100, gossip.WithReceipt(func(error) { b.topic.Status() }))
		a.publish(t, 200, 100)
		must(t, b.read(soon(t), func(gossip.Event) bool { return b.topic.Status().Alone == nil && b.tally.messages[a.ID()] == 200 }))

		second, err := n.Join(topicName)
		must(t, err)
		must(t, b.topic.Leave(soon(t)))
		if ended, live := b.topic.Status(), second.Status(); !ended.Ended || ended.Topic != topicName || ended.Peers != nil || live.Leaving || len(live.Peers) != 1 {
			t.Errorf("one handle has %+v, and the other %+v", ended, live)
		}
		must(t, n.Shutdown(soon(t)))
		must(t, a.Host.Close())
		watchers.Wait()
		if s := n.Status(); !s.Closed || len(s.Topics) > 0 || !second.Status().Ended {
			t.Errorf("after the end: %+v", s)
		}
	})
}
