package e2e

import (
	"errors"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestStreamErrorScrubsTheQueueAndSettlesEachReceiptOnce(t *testing.T) {
	for name, breakStream := range map[string]func(net *testutil.Network, a, b *member){
		"ResetPeer":         func(_ *testutil.Network, a, b *member) { a.ResetPeer(b.ID()) },
		"Block":             func(_ *testutil.Network, a, b *member) { a.Block(b.ID()) },
		"a reset stream":    func(_ *testutil.Network, a, _ *member) { gossipStreams(a.Host)[0].Reset() },
		"a lost connection": func(net *testutil.Network, a, b *member) { net.Link(a.ID(), b.ID()).Cut() },
	} {
		test := func(t *testing.T, transport testutil.Transport) {
			net := newNetwork(t, transport, withoutTimeouts())
			var direct, repairable receiptCount
			a, b := blockedPair(t, net, direct.option())
			second := join(t, a.Node)
			second.publish(t, 10, 100, repairable.option())
			flush := inBackground(func() error { return a.topic.Flush(soon(t)) })

			breakStream(net, a, b)
			must(t, expectEqual("undelivered", undelivered(<-flush), uint64(a.sent)))
			untilNil(t, func() error { return direct.is(0, a.sent) })
			awaitStats(t, a.Node, func(s gossip.Stats) bool { return s.QueuedBytes < 1<<10 && s.Scrubbed > 0 }) // A new Request may wait.
			must(t, repairable.is(0, 0))

			a.Unblock(b.ID())
			net.Heal()
			must(t, second.topic.Flush(soon(t)))
			must(t, a.Shutdown(soon(t)))
			untilNil(t, func() error { return errors.Join(direct.is(0, a.sent), repairable.is(second.sent, 0)) })
			must(t, expectEqual("queued bytes", a.Stats().QueuedBytes, 0))
		}
		t.Run(name, func(t *testing.T) { onLoopback(t, test) })
	}
}

func TestNothingQueuedForAFailedStreamAppearsOnTheNext(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, withoutTimeouts())
		m, p := join(t, net.AddNode(), gossip.WithPatience(0)), newScriptedPeer(t, net)
		old := p.Join(m.Info(), topicName)
		p.Listen()
		publisher := inBackground(func() error { return m.send(soon(t), 1<<20, 64<<10, gossip.ToNeighbors()) })
		awaitStats(t, m.Node, func(s gossip.Stats) bool { return s.QueuedBytes > 512<<10 })

		must(t, old.Raw.Reset())
		if err := <-publisher; !errors.Is(err, gossip.ErrUndelivered) {
			t.Fatalf("the blocked Publish returned %v", err)
		}
		s := p.Accept()
		s.Greet()
		if _, first, err := s.Read(); err != nil {
			t.Fatal(err)
		} else if request, ok := first.(wire.Request); !ok || request.Kind != wire.Merge {
			t.Fatalf("the new stream starts with %T, want the Request for a new link", first)
		}
		must(t, expectEqual("queued bytes", m.Stats().QueuedBytes, 0))
	})
}

func TestErrorOnTheReadingSideAloneEndsTheStream(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, withoutTimeouts())
		m := join(t, net.AddNode())
		s := newScriptedPeer(t, net).Join(m.Info(), topicName)
		var receipts receiptCount
		m.publish(t, 1, 8, gossip.ToNeighbors(), receipts.option())
		scripted.Expect[wire.Data](s)

		must(t, s.Raw.CloseWrite()) // The node's writes would still succeed.
		expectErrorText(t, expectDown(t, m, gossip.DownFailed).Err, "without a goodbye")
		untilNil(t, func() error { return receipts.is(0, 1) })
	})
}

// survive has a and b publish to each other while their link breaks again and again.
func survive(t *testing.T, a, b *member, breaks int, breakLink func(round int)) {
	t.Helper()
	var receipts receiptCount
	for round := range breaks {
		awaitNeighbors(t, 1, a, b)
		a.publish(t, 5, 2000, receipts.option())
		b.publish(t, 5, 100)
		if round%3 == 0 {
			must(t, a.topic.Flush(soon(t)))
		}
		breakLink(round)
	}
	a.expectAll(t, b)
	b.expectAll(t, a)
	untilNil(t, func() error { return receipts.is(a.sent, 0) })
}

// breaksOn is how often a test breaks a link. One that breaks young is relinked
// after a pause of up to a second, which only virtual time makes free.
func breaksOn(transport testutil.Transport) int {
	if transport == testutil.Simnet {
		return 200
	}
	return realTimeBreaks
}

func TestResetsOfTheStreamLoseNothing(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, transport))
		survive(t, a, b, breaksOn(transport), func(round int) {
			if round%3 != 1 {
				a.ResetPeer(b.ID())
			}
			if round%3 != 2 {
				b.ResetPeer(a.ID())
			}
		})
		if ends := a.Stats().StreamsEnded; ends.Aborted == 0 || ends.Violated+ends.Stalled > 0 {
			t.Errorf("the streams ended by %+v", ends)
		}
	})
}

func TestCutsOfTheConnectionLoseNothing(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		a, b := linkedPair(t, net)
		link := net.Link(a.ID(), b.ID())
		survive(t, a, b, breaksOn(transport), func(int) {
			streams := a.Stats().StreamsEnded
			link.Cut()
			awaitStats(t, a.Node, func(s gossip.Stats) bool { return s.StreamsEnded != streams || s.Streams == 0 })
			link.Heal()
		})
	})
}

func TestPeerThatResetsEveryStreamIsRetriedWithBackOff(t *testing.T) {
	for name, serve := range map[string]func(*scripted.Stream){
		"at once":         func(*scripted.Stream) {},
		"after the hello": func(s *scripted.Stream) { s.Greet(); scripted.Expect[wire.Request](s) },
		"after the link":  func(s *scripted.Stream) { s.Greet(); s.Grant(topicName) },
	} {
		test := func(t *testing.T, transport testutil.Transport) {
			overlapWaits(t, transport)
			net := newNetwork(t, transport)
			p := newScriptedPeer(t, net).Listen()
			join(t, net.AddNode(), gossip.WithBootstrap(p.Info()))
			// A busy machine can only lower the count, so real time has no lower bound.
			streams, window, least, most := 0, 60*time.Millisecond, 1, 9
			if transport == testutil.Simnet {
				window, least, most = 20*time.Second, 5, 50 // A tight loop makes over 300.
			}
			for start := time.Now(); time.Since(start) < window; streams++ {
				s := p.Accept()
				serve(s)
				must(t, s.Raw.ResetWithError(network.StreamRateLimited))
			}
			if streams < least || streams > most {
				t.Errorf("%d streams in %v, want %d to %d", streams, window, least, most)
			}
		}
		t.Run(name, func(t *testing.T) { onAllThree(t, test) })
	}
}
