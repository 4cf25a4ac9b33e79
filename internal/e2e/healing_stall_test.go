package e2e

import (
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestNeighborThatStopsReadingHoldsUpNobodyAndGoesDownAsStalled(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		overlapWaits(t, transport)
		net := newNetwork(t, transport)
		pair := joinAll(t, []*testutil.Node{net.AddNode(), dialled(net, net.AddNode())}, gossip.WithPatience(0))
		a, b := pair[0], pair[1]
		awaitNeighbors(t, 1, a, b)
		otherA, otherB := joinTopic(t, a.Node, "other"), joinTopic(t, b.Node, "other", via(a.Node))
		// A timeout of its own, so that no busy machine makes an honest peer miss it.
		impatient := join(t, net.AddHost().Mount(gossip.WithPeerTimeout(2*time.Second)), gossip.WithPatience(0))
		for _, m := range []*member{a, impatient} {
			deaf := newScriptedPeer(t, net).Join(m.Info(), topicName)
			deaf.Send(topicName, wire.Graft{Source: sourceOf(t, m, m)})
			m.publish(t, 64, 64<<10)
		}

		took := stopwatch(t, transport)
		b.expectAll(t, a)
		must(t, a.topic.Flush(soon(t)))
		expectBothWays(t, otherA, otherB)
		must(t, otherA.topic.Leave(soon(t)))
		a.publish(t, 1, 8)
		b.expectAll(t, a)
		took("the others' traffic", defaultPeerTimeout/2)

		expectErrorText(t, expectDown(t, impatient, gossip.DownStalled).Err, "moved no bytes")
		awaitStats(t, impatient.Node, func(s gossip.Stats) bool { return s.StreamsEnded.Stalled == 1 && s.QueuedBytes == 0 })
	})
}

func TestPeerThatTalksAndNeverReadsGoesDownAsStalled(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m := join(t, net.AddNode())
		s := newScriptedPeer(t, net).Join(m.Info(), topicName)
		talker := inBackground(func() (err error) {
			for ; err == nil; time.Sleep(time.Second) {
				err = s.Write(topicName, wire.Ask{})
			}
			return err
		})
		start := time.Now()
		must(t, m.read(within(t, time.Hour), func(e gossip.Event) bool {
			down, ok := e.(*gossip.NeighborDown)
			return ok && down.Reason == gossip.DownStalled
		}))
		if took := time.Since(start); (took - 6*defaultPeerTimeout).Abs() > time.Second {
			t.Errorf("the neighbour went down after %v", took)
		}
		expectErrorText(t, <-talker, "reset")
	})
}

func TestFrozenLinkGoesDownAfterThePeerTimeoutAndLosesNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		a, b := linkedPair(t, net)
		time.Sleep(time.Minute) // Until the join's last reports have passed.
		net.Link(a.ID(), b.ID()).Freeze()
		start := time.Now()
		a.publish(t, 10, 100)
		expectDown(t, a, gossip.DownStalled)
		if took := time.Since(start); (took - defaultPeerTimeout).Abs() > time.Second {
			t.Errorf("the neighbour went down after %v", took)
		}
		net.Heal()
		b.expectAll(t, a)
	})
}

func TestIdleLinkIsNotCut(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, transport))
		time.Sleep(10 * time.Minute)
		expectBothWays(t, a, b)
		must(t, expectEqual("ends", a.Stats().StreamsEnded, gossip.StreamEnds{}))
	})
}

func TestSlowLinkThatIsMovingALargeMessageIsNotCut(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		timeout, timeouts := 2*time.Second, 2
		if transport == testutil.Simnet {
			timeout, timeouts = defaultPeerTimeout, 10
		}
		overlapWaits(t, transport)
		const size = 512 << 10
		net := newNetwork(t, transport, testutil.WithNodeOptions(gossip.WithPeerTimeout(timeout)))
		a, b := linkedPair(t, net)
		net.Link(a.ID(), b.ID()).Slow(int(size / timeout.Seconds() / float64(timeouts)))
		start := time.Now()
		a.publish(t, 1, size)
		must(t, a.Shutdown(within(t, time.Hour)))
		if took := time.Since(start); took < timeout {
			t.Fatalf("the message took only %v", took)
		}
		b.expectAll(t, a)
		awaitOnlyGracefulEnds(t, a.Node, 1)
	})
}
