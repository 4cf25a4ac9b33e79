package e2e

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// nearby is a delay at which the network takes next to no time.
const nearby = 100 * time.Microsecond

// throwAway returns the one message of a new key.
func throwAway(t *testing.T, size int) wire.Message {
	key, _, err := crypto.GenerateEd25519Key(nil)
	must(t, err)
	id, err := peer.IDFromPrivateKey(key)
	must(t, err)
	signer, err := batch.NewSigner(key)
	must(t, err)
	var builder batch.Builder
	builder.Add(make([]byte, size))
	b, err := builder.Build(batch.Header{Source: batch.Source{Publisher: id, Epoch: 1}, First: 1, Time: time.Now().UnixNano()})
	must(t, err)
	must(t, signer.SignBatch(topicName, b))
	return wire.Data{Batch: b}
}

func TestFloodDuringAnOutageCostsAQuietPublisherNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, testutil.WithLatency(nearby, nearby))
		hub := join(t, net.AddNode())
		spoke := func() *member { return join(t, net.AddNode(), via(hub.Node), only(hub.ID()), gossip.WithPatience(0)) }
		quiet, flooder, reader := spoke(), spoke(), spoke()
		awaitNeighbors(t, 1, quiet, flooder, reader)
		flooder.sub.Close()

		link, start := net.Link(hub.ID(), reader.ID()), time.Now()
		link.Cut()
		quiet.publish(t, 5, 1000)
		hub.expectAll(t, quiet)
		hub.sub.Close()
		flooder.publish(t, 75<<20/(32<<10), 32<<10)
		must(t, flooder.topic.Flush(soon(t)))
		time.Sleep(329*time.Millisecond - time.Since(start))
		t.Logf("the outage lasted %v", time.Since(start))
		link.Heal()

		reader.expectAll(t, quiet)
		must(t, reader.read(soon(t), func(e gossip.Event) bool {
			gap, ok := e.(*gossip.Gap)
			return ok && gap.From == flooder.ID() || reader.tally.missed[flooder.ID()] > 0
		}))
	})
}

// A crossing is two publishers' way to a reader, over one link from a relay.
// If the reader has a bandwidth, a flood piles up at the relay.
type crossing struct {
	*testing.T
	net                 *testutil.Network
	quiet, near, reader *member
}

func newCrossing(t *testing.T, transport testutil.Transport, bandwidth int) *crossing {
	net := newNetwork(t, transport, testutil.WithLatency(25*time.Millisecond, 25*time.Millisecond))
	history := gossip.WithHistory(2*time.Minute, 8<<20)
	c := &crossing{T: t, net: net}
	quiet, near, reader := net.AddNode(), net.AddNode(), net.AddNode(testutil.WithBandwidth(bandwidth))
	c.near = join(t, near, history)
	c.quiet = join(t, quiet, history, via(near), only(near.ID()))
	c.reader = join(t, reader, history, via(near), only(near.ID()))
	awaitNeighbors(t, 1, c.quiet, c.reader)
	c.quiet.sub.Close()
	c.near.sub.Close()
	c.quiet.publish(t, 1, 8) // The first message builds the tree, and takes longer.
	c.reader.expectAll(t, c.quiet)
	return c
}

// p99 has the quiet publisher send a hundred messages in three seconds, all of which must arrive.
func (c *crossing) p99() time.Duration {
	const count, every = 100, 30 * time.Millisecond
	start, ctx := time.Now(), soon(c.T)
	sent := inBackground(func() (err error) {
		for i := 0; i < count && err == nil; i++ {
			err = c.quiet.send(ctx, 1, 1000)
			time.Sleep(every)
		}
		return err
	})
	var delays []time.Duration
	must(c.T, c.reader.read(ctx, func(e gossip.Event) bool {
		if m, ok := e.(*gossip.Message); ok && m.From == c.quiet.ID() {
			delays = append(delays, time.Since(start)-time.Duration(len(delays))*every)
		}
		return len(delays) == count || c.reader.tally.missed[c.quiet.ID()] > 0
	}))
	must(c.T, <-sent)
	must(c.T, expectEqual("messages of the quiet publisher", len(delays), count))
	slices.Sort(delays)
	return delays[count*99/100-1]
}

// A deluge runs until ctx ends.
type deluge func(ctx context.Context) error

func (c *crossing) oneFlooder() deluge {
	flooder := join(c.T, c.net.AddNode(), via(c.near.Node), only(c.near.ID()), gossip.WithPatience(0))
	awaitNeighbors(c.T, 1, flooder)
	flooder.sub.Close()
	return func(ctx context.Context) error { // 8 MiB a second
		for ctx.Err() == nil && flooder.send(ctx, 16, 16<<10) == nil {
			time.Sleep(30 * time.Millisecond)
		}
		return nil
	}
}

func (c *crossing) thousandKeys() deluge {
	r := rogueNeighbor(c.T, newScriptedPeer(c.T, c.net), c.near.Node)
	var messages []wire.Message
	for range 1000 {
		messages = append(messages, throwAway(c.T, 16<<10))
	}
	return func(ctx context.Context) (err error) {
		for chunk := range slices.Chunk(messages, 10) {
			if ctx.Err() == nil {
				err = errors.Join(err, r.write(topicName, chunk...))
				time.Sleep(30 * time.Millisecond)
			}
		}
		return err
	}
}

func TestQuietPublisherKeepsItsMessagesAndItsLatencyInAFlood(t *testing.T) {
	// A full link has a queue of its own, which the transport fills and we cannot pass.
	// Nor can we interrupt a batch, of which the flooder's are the largest there are.
	const routerQueue, fullBatch = 100 * time.Millisecond, 85 * time.Millisecond
	for name, c := range map[string]struct {
		flood     func(*crossing) deluge
		bandwidth int
		queued    time.Duration
	}{
		"one flooder":                  {(*crossing).oneFlooder, 0, 0},
		"a thousand keys":              {(*crossing).thousandKeys, 0, 0},
		"one flooder at 25 Mbit/s":     {(*crossing).oneFlooder, 25e6 / 8, routerQueue + fullBatch},
		"a thousand keys at 25 Mbit/s": {(*crossing).thousandKeys, 25e6 / 8, routerQueue},
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				x := newCrossing(t, transport, c.bandwidth)
				flood, calm := c.flood(x), x.p99()
				ctx, stop := context.WithCancel(t.Context())
				flooded := inBackground(func() error { return flood(ctx) })
				delay := x.p99()
				stop()
				must(t, <-flooded)
				got := x.reader.Stats().PerTopic[topicName].Delivered - uint64(x.quiet.sent)
				if t.Logf("p99 %v in calm, %v among %d messages of the flood", calm, delay, got); delay > 2*calm+c.queued || got < 200 {
					t.Errorf("want at most %v, among 200 or more", 2*calm+c.queued)
				}
			})
		})
	}
}

func TestSubscriptionThatOverflowsDropsOnlyTheFlood(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		reader := join(t, net.AddNode(), gossip.WithHistory(time.Minute, 1<<20))
		quiet := join(t, net.AddNode(), via(reader.Node), only(reader.ID()))
		flooder := join(t, net.AddNode(), via(reader.Node), only(reader.ID()), gossip.WithPatience(0))
		awaitNeighbors(t, 1, quiet, flooder)
		flooder.publish(t, 1, 8)
		reader.expectAll(t, flooder)
		// The reader takes one event for each half MiB, so it never catches up.
		for i := range 40 {
			if i < 5 {
				quiet.publish(t, 1, 1000)
			}
			flooder.publish(t, 16, 32<<10)
			must(t, flooder.topic.Flush(soon(t)))
			if i >= 10 {
				next[gossip.Event](t, reader)
			}
		}
		must(t, expectEqual("messages of the quiet publisher during the flood", reader.tally.messages[quiet.ID()], 5))
		must(t, reader.hear(soon(t), flooder.ID(), flooder.sent))
		if c := reader.tally; c.gaps[gossip.GapLagged] == 0 || c.messages[flooder.ID()]+c.gaps[gossip.GapLagged] != flooder.sent {
			t.Errorf("of %d messages, %d came, and gaps %v", flooder.sent, c.messages[flooder.ID()], c.gaps)
		}
	})
}

func TestMemoryLimitCostsTheFloodAndNotAQuietPublisherOfTheSameTopic(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		reader := join(t, net.AddNode(testutil.WithNodeOptions(gossip.WithMemoryLimit(2<<20))))
		quiet := join(t, net.AddNode(), via(reader.Node), only(reader.ID()))
		awaitNeighbors(t, 1, quiet)
		quiet.publish(t, 5, 10_000)
		must(t, quiet.topic.Leave(soon(t)))
		r := rogueNeighbor(t, newScriptedPeer(t, net), reader.Node)
		for range 15 { // Tracking them takes the whole limit.
			var messages []wire.Message
			for range 100 {
				messages = append(messages, throwAway(t, 2000))
			}
			r.say(messages...)
		}
		if reader.Stats().PerTopic[topicName].Lagged == 0 {
			t.Fatal("memory was never short")
		}
		reader.expectAll(t, quiet)
		late := join(t, reader.Node, gossip.WithReplay(time.Minute))
		late.expectAll(t, quiet)
	})
}
