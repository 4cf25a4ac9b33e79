package e2e

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// blockedPair returns two neighbours, of which the first is stuck in a write to the
// second. None of its messages is confirmed, and more wait in its queue.
func blockedPair(t *testing.T, net *testutil.Network, opts ...gossip.PublishOption) (a, b *member) {
	t.Helper()
	a, b = linkedPair(t, net, gossip.WithPatience(0))
	net.Link(a.ID(), b.ID()).Freeze()
	a.publish(t, 64, 64<<10, append(opts, gossip.ToNeighbors())...)
	must(t, a.hear(soon(t), a.ID(), a.sent))
	awaitStats(t, a.Node, func(s gossip.Stats) bool { return s.QueuedBytes > 0 })
	return a, b
}

// beginShutdown returns once the node takes no more work.
func beginShutdown(ctx context.Context, t *testing.T, m *member) <-chan error {
	t.Helper()
	result := inBackground(func() error { return m.Shutdown(ctx) })
	untilNil(t, func() error { return expectEqual("closed", errors.Is(m.topic.AddPeers(), gossip.ErrClosed), true) })
	return result
}

func TestShutdownLetsItsStreamsFinishAndRefusesNewWork(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, withoutTimeouts())
		a, b := blockedPair(t, net)
		shutdown := beginShutdown(soon(t), t, a)

		if _, err := a.Join("other"); !errors.Is(err, gossip.ErrClosed) {
			t.Errorf("Join returned %v", err)
		}
		late := join(t, net.AddNode(), via(a.Node))
		untilNil(t, func() error {
			err := late.topic.WaitNeighbors(within(t, 0), 1)
			if reset, ok := errors.AsType[*network.StreamError](err); ok && reset.Remote && reset.ErrorCode == network.StreamShutdown {
				return nil
			}
			return errors.Join(errors.New("the newcomer does not report the reset"), err)
		})

		net.Heal()
		must(t, <-shutdown)
		b.expectAll(t, a)
		expectDown(t, b, gossip.DownLeft)
		awaitOnlyGracefulEnds(t, a.Node, 1)
		testutil.CheckClean(t, a.Host)
	})
}

func TestShutdownTakesANewStreamToHandOverWaitingMessages(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		silent := net.AddNode()
		a := join(t, net.AddNode(), via(silent))
		net.Link(a.ID(), silent.ID()).Freeze()
		a.publish(t, 10, 100)
		shutdown := beginShutdown(soon(t), t, a)
		b := join(t, net.AddNode(), via(a.Node))
		must(t, <-shutdown)
		b.expectAll(t, a)
	})
}

func TestShutdownDoesNotWaitForAHelloThatNothingNeeds(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m := join(t, net.AddNode())
		nodeOpened.reach(t, newScriptedPeer(t, net), m)
		took := stopwatch(t, transport)
		must(t, m.Shutdown(t.Context()))
		took("Shutdown", 100*time.Millisecond)
	})
}

func TestShutdownRefusesAHelloThatComesAfterItsTopicsHaveEnded(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		n := net.AddNode()
		latecomer := newScriptedPeer(t, net)
		late := latecomer.Open(n.Info())
		hello, err := late.Frame("", latecomer.Hello())
		must(t, err)
		_, err = late.Raw.Write(hello[:1])
		must(t, err)
		early := newScriptedPeer(t, net).Open(n.Info())
		early.Greet()

		shutdown := inBackground(func() error { return n.Shutdown(t.Context()) })
		scripted.Expect[wire.Goodbye](early)
		_, err = late.Raw.Write(hello[1:])
		must(t, err)
		took := stopwatch(t, transport)
		if code := late.ResetCode(); code != network.StreamShutdown {
			t.Errorf("the late stream was reset with %#x", code)
		}
		early.Send("", wire.Goodbye{})
		scripted.Expect[wire.Ack](early)
		early.Finish()
		must(t, <-shutdown)
		took("Shutdown", 100*time.Millisecond)
	})
}

func TestShutdownIsCutShortWhileAWriteIsBlocked(t *testing.T) {
	for _, cutBy := range []string{"Close", "the context"} {
		test := func(t *testing.T, transport testutil.Transport) {
			net := newNetwork(t, transport, withoutTimeouts())
			a, _ := blockedPair(t, net)
			ctx, cancel := context.WithCancel(soon(t))
			defer cancel()
			shutdown := beginShutdown(ctx, t, a)

			took := stopwatch(t, transport)
			if cutBy != "Close" {
				cancel()
			} else if err := a.Close(); undelivered(err) != uint64(a.sent) {
				t.Errorf("Close returned %v, want %d undelivered", err, a.sent)
			}
			err := <-shutdown
			took("the end", 100*time.Millisecond)
			if undelivered(err) != uint64(a.sent) || errors.Is(err, context.Canceled) != (cutBy != "Close") || errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("Shutdown returned %v, want %d undelivered", err, a.sent)
			}
			must(t, a.Close())
			must(t, expectEqual("queued bytes", a.Stats().QueuedBytes, 0))
			net.Heal()
			testutil.CheckClean(t, a.Host)
		}
		t.Run(cutBy, func(t *testing.T) { onAllThree(t, test) })
	}
}

func TestCloseResetsStreamsWithTheShutdownCode(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m := join(t, net.AddNode())
		s := newScriptedPeer(t, net).Join(m.Info(), topicName)
		m.publish(t, 1, 8)
		scripted.Expect[wire.Data](s)
		must(t, expectEqual("undelivered", undelivered(m.Close()), 1))
		must(t, expectEqual("reset code", s.ResetCode(), network.StreamShutdown))
		testutil.CheckClean(t, m.Host)
	})
}

func TestCloseWaitsHalfASecondForAStuckReceipt(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		m := join(t, newNetwork(t, transport).AddNode())
		stuck := make(chan struct{})
		defer close(stuck)
		m.publish(t, 1, 8, gossip.WithReceipt(func(error) { <-stuck }))
		start := time.Now()
		must(t, expectEqual("undelivered", undelivered(m.Close()), 1))
		must(t, expectEqual("Close took", time.Since(start), 500*time.Millisecond))
	})
}

func TestNodeCanBeEndedFromItsOwnCallbacks(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		a, b := linkedPair(t, net)
		ended := make(chan error, 1)
		b.publish(t, 1, 8, gossip.WithReceipt(func(error) { ended <- b.Shutdown(t.Context()) }))
		must(t, <-ended)

		n := net.AddNode()
		c := join(t, n, via(a.Node), gossip.WithValidator(func(context.Context, *gossip.Message) error {
			ended <- n.Close()
			return nil
		}))
		awaitNeighbors(t, 1, c)
		a.publish(t, 1, 8)
		must(t, <-ended)
		testutil.CheckClean(t, n.Host)
	})
}

func TestClosingTheHostEndsTheNode(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		a, _ := linkedPair(t, newNetwork(t, transport))
		alone := joinTopic(t, a.Node, "alone")
		alone.publish(t, 2, 8)
		must(t, a.Host.Close())

		expectAllAfterExit(t, a, a)
		testutil.CheckClean(t, a.Host)
		if _, err := a.Join("other"); !errors.Is(err, gossip.ErrClosed) {
			t.Errorf("Join returned %v", err)
		}
		must(t, expectEqual("undelivered", undelivered(a.Close()), 2))
	})
}

// everyCall returns a call of each method that does not end the node. Those that
// must fail after the end are in refused.
func everyCall(ctx context.Context, m, other *member) (refused map[string]func() error, harmless []func()) {
	return map[string]func() error{
			"Join": func() error {
				topic, err := m.Join("other", via(other.Node))
				if err == nil {
					_ = topic.Leave(ctx)
				}
				return err
			},
			"Publish":       func() error { return m.topic.Publish(ctx, []byte("late")) },
			"Flush":         func() error { return m.topic.Flush(ctx) },
			"AddPeers":      func() error { return m.topic.AddPeers(other.Info()) },
			"WaitNeighbors": func() error { return m.topic.WaitNeighbors(ctx, 8) },
			"Subscribe": func() error {
				sub, err := m.topic.Subscribe()
				if err == nil {
					sub.Close()
				}
				return err
			},
			"Next": func() error {
				for {
					if _, err := m.sub.Next(ctx); err != nil {
						return err
					}
				}
			},
		}, []func(){
			func() { m.Stats(); m.topic.Neighbors(); _ = m.topic.String() },
			func() { m.ResetPeer(other.ID()) },
			func() { m.Block(other.ID()); m.Unblock(other.ID()) },
		}
}

func TestEveryMethodReturnsDuringAndAfterClose(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, withoutTimeouts())
		for round := range 10 {
			a, b := linkedPair(t, net)
			ctx := soon(t)
			refused, harmless := everyCall(ctx, a, b)
			var callers sync.WaitGroup
			for name, call := range refused {
				callers.Go(func() {
					for i := 0; i < 200 && !errors.Is(call(), gossip.ErrClosed); i++ {
					}
					if ctx.Err() != nil {
						t.Errorf("%s hung", name)
					}
				})
			}
			for _, call := range harmless {
				callers.Go(call)
			}
			enders := []func() error{a.Close, func() error { return a.Shutdown(ctx) }, func() error { return a.topic.Leave(ctx) }}
			for _, end := range enders[:1+round%len(enders)] {
				callers.Go(func() { _ = end() })
			}
			callers.Wait()

			for name, call := range refused {
				if err := call(); !errors.Is(err, gossip.ErrClosed) {
					t.Errorf("after Close, %s returned %v", name, err)
				}
			}
			for _, call := range append(harmless, a.sub.Close) {
				call()
			}
			must(t, errors.Join(a.Close(), a.Shutdown(ctx), ctx.Err()))
			testutil.CheckClean(t, a.Host)
		}
	})
}
