package e2e

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	rcmgr "github.com/libp2p/go-libp2p/p2p/host/resource-manager"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestRefusalCrossesTheSwarmAsFastAsAMessage(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		swarm := testutil.NewSwarm(t, transport, 20, testutil.WithLatency(time.Millisecond, 5*time.Millisecond))
		members := joinAll(t, swarm.Nodes, gossip.WithValidator(refuseSpam))
		publisher := linkTo(t, swarm.Network, members[0])
		awaitNeighbors(t, 4, members...)
		for round := 1; round <= 5; round++ {
			must(t, publisher.topic.Publish(soon(t), append(make([]byte, 4000), "spam"...)))
			synctest.Wait() // The two go in batches of their own.
			took := stopwatch(t, transport)
			publisher.publish(t, 1, 8)
			for _, m := range members {
				expectRejected(t, m, publisher.ID(), round, round)
			}
			took("the good message", 200*time.Millisecond)
		}
	})
}

func TestSlowValidatorDeliversAsItGoesAndCountsAsProgress(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		reader := join(t, net.AddNode(), gossip.WithValidator(func(context.Context, *gossip.Message) error {
			time.Sleep(50 * time.Millisecond)
			return nil
		}))
		publisher := linkTo(t, net, reader)
		took := stopwatch(t, transport)
		publisher.publish(t, 400, 8)
		left := inBackground(func() error { return publisher.topic.Leave(soon(t)) })
		next[*gossip.Message](t, reader)
		took("the first message", 150*time.Millisecond)
		reader.expectAll(t, publisher)
		must(t, <-left)
	})
}

func TestMessageThatTheResourceManagerNeverHasRoomForDoesNotHoldUpTheNext(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		// This is the share of 1 MiB that TCP's multiplexer leaves, which takes 256 KiB for a stream.
		limits := rcmgr.PartialLimitConfig{PeerDefault: rcmgr.ResourceLimits{Memory: 768 << 10}}.Build(rcmgr.InfiniteLimits)
		manager, err := rcmgr.NewResourceManager(rcmgr.NewFixedLimiter(limits), rcmgr.WithMetricsDisabled())
		must(t, err)
		net := testutil.NewNetwork(t, transport)
		reader := join(t, net.AddNode(testutil.WithHostOptions(libp2p.ResourceManager(manager))))
		publisher := linkTo(t, net, reader)

		took := stopwatch(t, transport)
		publisher.publish(t, 1, 900<<10)
		publisher.publish(t, 1, 8)
		must(t, reader.hear(soon(t), publisher.ID(), 2))
		took("the second message", 5*time.Second)
		reader.drain(t, time.Minute)
		if got, ends := reader.tally.messages[publisher.ID()], reader.Stats().StreamsEnded; got == 0 || ends.Failed > 5 {
			t.Errorf("got %d messages and gaps %v, after stream ends %+v", got, reader.tally.gaps, ends)
		}
	})
}
