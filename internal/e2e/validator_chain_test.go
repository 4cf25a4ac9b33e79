package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A blockchain has the blocks named "1" and up. Each needs the one before it.
type blockchain struct {
	mu     sync.Mutex
	height int
}

func (c *blockchain) validate(_ context.Context, m *gossip.Message) error {
	var height int
	if _, err := fmt.Sscan(string(m.Data[:min(len(m.Data), 8)]), &height); err != nil {
		return fmt.Errorf("%w: %w", gossip.ErrInvalid, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if height > c.height+1 {
		return fmt.Errorf("block %d: %w", height, gossip.ErrLater)
	}
	c.height, m.ValidatorData = max(c.height, height), height
	return nil
}

func followChain() gossip.TopicOption { return gossip.WithValidator(new(blockchain).validate) }

var byHeight = gossip.WithMessageID(func(m *gossip.Message) string { return fmt.Sprint(m.ValidatorData) })

func (m *member) mine(t *testing.T, size int, heights ...int) {
	t.Helper()
	for _, height := range heights {
		must(t, m.topic.Publish(soon(t), fmt.Append(nil, height, " ", string(make([]byte, size)))))
	}
}

// heights reads for so long, fails on a gap, and returns the ValidatorData.
func heights(t *testing.T, m *member, d time.Duration) (all []int) {
	t.Helper()
	for e, err := range m.sub.Events(within(t, d)) {
		if message, ok := e.(*gossip.Message); ok {
			all = append(all, message.ValidatorData.(int))
		} else if gap, ok := e.(*gossip.Gap); ok || err != nil && !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("after blocks %v: %+v, %v", all, gap, err)
		}
	}
	return all
}

func expectHeights(t *testing.T, m *member, d time.Duration, want ...int) {
	t.Helper()
	if got := heights(t, m, d); !slices.Equal(got, want) {
		t.Fatalf("got blocks %v, want %v", got, want)
	}
}

func standingOf(m *member, p peer.ID) gossip.Standing {
	for _, s := range m.topic.Standings() {
		if s.Peer == p {
			return s
		}
	}
	return gossip.Standing{}
}

func TestBlocksFromThreeMinersAreDeliveredOnceWithNoGap(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		const blocks = 800
		nodes := newSwarm(t, transport, 5).Nodes
		var all []*member
		for _, n := range nodes {
			all = append(all, join(t, n, via(nodes[0]), followChain(), byHeight))
		}
		awaitNeighbors(t, 4, all...)
		var want []int
		for height := 1; height <= blocks; height++ {
			for _, miner := range all[:3] {
				miner.mine(t, 100, height)
			}
			if want = append(want, height); height%20 == 0 {
				time.Sleep(30 * time.Millisecond)
			}
		}
		for _, m := range all {
			must(t, m.topic.Flush(soon(t)))
			if got := slices.Sorted(slices.Values(heights(t, m, time.Second))); !slices.Equal(got, want) {
				t.Fatalf("got %d blocks: %v", len(got), got)
			}
		}
		if s := all[4].stats(); s.Delivered != blocks || s.Repeats != 2*blocks || s.Rejected != 0 {
			t.Errorf("%+v", s)
		}
		if got := heights(t, join(t, nodes[4], gossip.WithReplay(time.Minute)), time.Second); len(got) != blocks {
			t.Errorf("a replay has %d blocks", len(got))
		}
	})
}

func TestRepeatIsRelayedAndARejectedMessageTakesNoID(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		relay := join(t, net.AddNode(), gossip.WithValidator(refuseSpam), gossip.WithMessageID(func(m *gossip.Message) string { return string(m.Data[:1]) }))
		author, leaf := join(t, net.AddNode(), via(relay.Node), only(relay.ID())), join(t, net.AddNode(), via(relay.Node), only(relay.ID()))
		awaitNeighbors(t, 2, relay)
		for _, text := range []string{"a spam", "a first", "a second", "b"} {
			must(t, author.topic.Publish(soon(t), []byte(text)))
			time.Sleep(time.Second)
		}
		expectRejected(t, leaf, author.ID(), 3, 1)
		if first := next[*gossip.Message](t, relay); string(first.Data) != "a first" {
			t.Errorf("got %q", first.Data)
		}
		if e, err := relay.sub.Next(soon(t)); err != nil || string(e.(*gossip.Message).Data) != "b" {
			t.Errorf("got %+v, %v", e, err)
		}
	})
}

func TestOrphanWaitsForItsParentFromAnyoneOrForRevalidate(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, chain := newNetwork(t, transport), new(blockchain)
		reader := join(t, net.AddNode(), gossip.WithValidator(chain.validate))
		a, b := linkTo(t, net, reader), linkTo(t, net, reader)

		a.mine(t, 8, 3, 2, 1)
		expectHeights(t, reader, time.Second, 3, 2, 1)
		a.mine(t, 200_000, 5)
		expectHeights(t, reader, 15*time.Second)
		must(t, expectEqual("deferred", reader.stats().Deferred, 1))
		b.mine(t, 8, 4)
		expectHeights(t, reader, time.Second, 4, 5)

		a.mine(t, 8, 7)
		expectHeights(t, reader, time.Second)
		reader.mine(t, 8, 6)
		expectHeights(t, reader, time.Second, 6, 7)

		a.mine(t, 8, 9)
		expectHeights(t, reader, time.Second)
		must(t, chain.validate(t.Context(), &gossip.Message{Data: []byte("8")}))
		reader.topic.Revalidate()
		expectHeights(t, reader, time.Millisecond, 9)

		if err := reader.topic.Publish(soon(t), []byte("99")); !errors.Is(err, gossip.ErrLater) || !errors.Is(err, gossip.ErrRejected) {
			t.Errorf("Publish of an orphan returned %v", err)
		}
		a.mine(t, 8, 99, 10)
		expectHeights(t, reader, 29*time.Second)
		if gap := next[*gossip.Gap](t, reader); gap.Count != 1 || gap.Reason != gossip.GapRejected || standingOf(reader, a.ID()).Invalid > 0 {
			t.Errorf("got %+v, and %+v", gap, standingOf(reader, a.ID()))
		}
		expectHeights(t, reader, time.Second, 10)
	})
}

func TestOrphanThatFillsTheBufferGivesWayAndHoldsUpNoOtherPublisher(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		relay := join(t, net.AddNode())
		reader := join(t, net.AddNode(), via(relay.Node), only(relay.ID()), followChain(), gossip.WithHistory(time.Minute, 2<<20))
		flooder, miner := join(t, net.AddNode(), via(relay.Node), gossip.WithPatience(0)), linkTo(t, net, relay)
		awaitNeighbors(t, 3, relay)
		miner.mine(t, 8, 1)
		expectHeights(t, reader, 2*time.Second, 1)

		took := stopwatch(t, transport)
		flooder.mine(t, 8, 99)
		flooder.mine(t, 20_000, slices.Repeat([]int{1}, 50)...)
		time.Sleep(time.Second)
		miner.mine(t, 8, 2)
		must(t, reader.hear(soon(t), miner.ID(), 1))
		took("the other publisher's block", 1500*time.Millisecond)
		expectRejected(t, reader, flooder.ID(), 50, 1)
		took("giving up the orphan", 10*time.Second)
	})
}

func TestValidatorDataOfOurOwnMessageOutlastsTheCallersBuffer(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, transport), gossip.WithValidator(func(_ context.Context, m *gossip.Message) error {
			m.ValidatorData = m.Data[1:]
			return nil
		}))
		buffer := make([]byte, 2)
		for i := range byte(100) {
			buffer[1] = i
			must(t, a.topic.Publish(soon(t), buffer))
		}
		must(t, a.topic.Publish(soon(t), buffer, gossip.ToNeighbors()))
		for i := range 202 {
			if m := next[*gossip.Message](t, []*member{a, b}[i%2]); !bytes.Equal(m.ValidatorData.([]byte), m.Data[1:]) {
				t.Fatalf("%v has the data %v", m.Data, m.ValidatorData)
			}
		}
	})
}

func TestOnePublishersMessagesAreJudgedAtOnceAndDeliveredInOrder(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		const n = 16
		net := newNetwork(t, transport)
		var inside atomic.Int32
		reader := join(t, net.AddNode(), gossip.WithValidatorConcurrency(n), gossip.WithValidator(func(_ context.Context, m *gossip.Message) error {
			defer inside.Add(-1)
			if calls := inside.Add(1); calls > n {
				t.Errorf("%d calls at once", calls)
			}
			time.Sleep(time.Duration(150-m.Seq*37%100) * time.Millisecond)
			return nil
		}))
		author := linkTo(t, net, reader)
		took := stopwatch(t, transport)
		author.publish(t, 20*n, 8)
		reader.expectAll(t, author)
		took("32 s of validation", 2500*time.Millisecond)
	})
}

func TestBadValidatorOptionsAreNamed(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		node := newNetwork(t, transport).AddNode()
		for cause, opt := range map[string]gossip.TopicOption{
			"WithValidatorConcurrency: 0":    gossip.WithValidatorConcurrency(0),
			"WithValidatorConcurrency: 1025": gossip.WithValidatorConcurrency(1025),
			"needs WithValidator":            gossip.WithValidatorConcurrency(2),
			"WithMessageID":                  gossip.WithMessageID(nil),
			"WithRateLimit: 0 messages":      gossip.WithRateLimit(0, 1),
			"-1 bytes":                       gossip.WithRateLimit(math.MaxInt, -1),
		} {
			_, err := node.Join(topicName, opt)
			expectErrorText(t, err, cause)
		}
	})
}
