package e2e

import (
	"bytes"
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/metrics"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func noise(size int) []byte {
	payload := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(payload)
	return payload
}

// A download counts the bytes that a host reads from its streams.
type download struct {
	metrics.Reporter
	bytes atomic.Int64
}

func (d *download) LogRecvMessageStream(size int64, _ protocol.ID, _ peer.ID) { d.bytes.Add(size) }
func (*download) LogSentMessageStream(int64, protocol.ID, peer.ID)            {}
func (*download) LogRecvMessage(int64)                                        {}
func (*download) LogSentMessage(int64)                                        {}

func (d *download) option() testutil.Option {
	return testutil.WithHostOptions(libp2p.BandwidthReporter(d))
}

func TestMessageOf64MiBCrossesTwentyHostsAboutOnce(t *testing.T) {
	const size = largestMessage
	over(t, func(t *testing.T, tr testutil.Transport) {
		var read download
		swarm := newSwarm(t, tr, 20, read.option(), withoutTimeouts(), testutil.WithNodeOptions(gossip.WithMaxMessageSize(size)))
		members, payload := joinAll(t, swarm.Nodes, gossip.WithHistory(time.Minute, 2*size)), noise(size)
		exchange(t, members[:1], members)
		must(t, members[7].topic.Publish(soon(t), payload))
		for _, m := range members {
			if got := next[*gossip.Message](t, m); !bytes.Equal(got.Data, payload) {
				t.Fatalf("%s has another payload, of %d bytes", m.ID(), len(got.Data))
			}
		}
		if copies := float64(read.bytes.Load()) / float64(19*size); copies > 1.5 {
			t.Fatalf("%.2f copies for each receiver", copies)
		}
	}, testutil.TCP)
}

func TestSlowMemberFetchesLargeMessagesOnceAndInTime(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		const count, size, transfer = 8, 256 << 10, 2100 * time.Millisecond
		swarm := newSwarm(t, tr, 8, testutil.WithLatency(10*time.Millisecond, 50*time.Millisecond), testutil.WithBandwidth(50e6/8))
		var read download
		members := joinAll(t, swarm.Nodes)
		slow := join(t, dialled(swarm.Network, swarm.AddNode(read.option(), testutil.WithBandwidth(1e6/8))), via(members[0].Node))
		awaitNeighbors(t, 8, slow)
		before := read.bytes.Load()
		for range count {
			period := time.After(2 * transfer)
			members[0].publish(t, 1, size)
			must(t, slow.hear(within(t, 2*transfer), members[0].ID(), members[0].sent))
			<-period
		}
		if slow.expectNoGap(t); float64(read.bytes.Load()-before) > 1.1*count*size {
			t.Fatalf("%.2f copies", float64(read.bytes.Load()-before)/(count*size))
		}
	})
}

func TestShortMessageOvertakesALargeOneOfAnotherTopic(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		const size, latency = 8 << 20, 20 * time.Millisecond
		net := newNetwork(t, tr, testutil.WithLatency(latency, latency), testutil.WithBandwidth(50e6/8), testutil.WithNodeOptions(gossip.WithMaxMessageSize(size)))
		a, b := linkedPair(t, net)
		fromA, toB := joinTopic(t, a.Node, "chat"), joinTopic(t, b.Node, "chat", via(a.Node))
		awaitNeighbors(t, 1, fromA, toB)
		exchange(t, []*member{fromA}, []*member{toB})
		a.publish(t, 1, size)
		for range 10 {
			time.Sleep(50 * time.Millisecond)
			took := stopwatch(t, tr)
			exchange(t, []*member{fromA}, []*member{toB})
			took("a short message", 3*latency)
		}
		if b.Stats().PerTopic[topicName].Delivered > 0 {
			t.Fatal("the transfer was over too soon to be in the way")
		}
		b.expectAll(t, a)
	})
}

func TestLeaveWaitsForALargeMessageThatIsSlowlyPulled(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		const size = 4 << 20 // takes over three peer timeouts
		a, b := linkedPair(t, newNetwork(t, tr, testutil.WithBandwidth(1e6/8), testutil.WithNodeOptions(gossip.WithMaxMessageSize(size))))
		a.publish(t, 1, size)
		must(t, a.Shutdown(t.Context()))
		must(t, a.Host.Close())
		b.expectAll(t, a)
	})
}

func TestLargeMessageThatARelayRejectsGoesNoFurther(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		var read download
		a, c := net.AddNode(), net.AddNode(read.option())
		relay := join(t, net.AddNode(), gossip.WithValidator(func(_ context.Context, m *gossip.Message) error {
			return expectEqual("seq", m.Seq, 2)
		}))
		from, to := join(t, a, via(relay.Node), only(relay.ID())), join(t, c, via(relay.Node), only(relay.ID()))
		awaitNeighbors(t, 2, relay)
		from.publish(t, 2, 512<<10)
		if expectRejected(t, to, a.ID(), 1, 1); read.bytes.Load() > 600<<10 {
			t.Fatalf("%d bytes have come through", read.bytes.Load())
		}
	})
}
