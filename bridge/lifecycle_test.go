package bridge_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestShutdownSendsAllThatTheGatewayConfirmed(t *testing.T) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		w := newWorld(t, transport)
		p := w.pubsubPeer()
		keeper := w.member()
		g := keeper.gateway([]*floodPeer{p})
		m := w.member()
		m.say(numbered(30)...)
		check(t, m.topic.Flush(t.Context()))

		check(t, g.Shutdown(t.Context()))
		keeper.Kill()
		if n := len(p.received()); n != 30 {
			t.Errorf("pubsub has %d of 30 messages", n)
		}
	}, testutil.TCP, testutil.QUIC)
}

func TestForcedEndIsPromptAndCountsTheQueue(t *testing.T) {
	for name, end := range map[string]func(*testing.T, *bridge.Gateway){
		"Close": func(t *testing.T, g *bridge.Gateway) { check(t, g.Close()) },
		"Shutdown with a deadline": func(t *testing.T, g *bridge.Gateway) {
			ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
			defer cancel()
			if err := g.Shutdown(ctx); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("got %v, want the context's error", err)
			}
		},
		"Close during Shutdown": func(t *testing.T, g *bridge.Gateway) {
			time.AfterFunc(200*time.Millisecond, func() { g.Close() })
			if err := g.Shutdown(t.Context()); !errors.Is(err, gossip.ErrClosed) {
				t.Errorf("got %v, want ErrClosed", err)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, w *world) {
				p := w.pubsubPeer()
				g := w.member().gateway([]*floodPeer{p}, bridge.WithPace(time.Second))
				w.member().say(numbered(10)...)
				eventually(t, "queued", 9, func() int { return g.Stats().Queued })

				began := time.Now()
				end(t, g)
				if took := time.Since(began); took > 200*time.Millisecond {
					t.Errorf("it took %v", took)
				}
				if want := (bridge.Stats{ToPubsub: 1, Dropped: bridge.Drops{Unsent: 9}}); g.Stats() != want {
					t.Errorf("got %+v, want %+v", g.Stats(), want)
				}
			})
		})
	}
}

func TestEndedGatewayLeavesNothingAndMakesRoomForAnother(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		m := w.member()
		g := m.gateway([]*floodPeer{p})
		check(t, g.Shutdown(t.Context()))
		check(t, g.Close())
		testutil.CheckClean(t, m.Host, floodsubID)
		if topics := m.Stats().Topics; topics != 0 {
			t.Errorf("the node is still in %d topics", topics)
		}

		m.topic = must(bridge.Join(m.Host, m.Node.Node, news))(t)
		m.gateway([]*floodPeer{w.pubsubPeer()})
	})
}

func TestShutdownReportsImportsThatNoNeighbourConfirmed(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		g := w.gateway(p)
		p.send(p.message(news, "anyone?"))
		eventually(t, "imports", 1, func() uint64 { return g.Stats().ToSwarm })
		if err := g.Shutdown(t.Context()); !errors.Is(err, gossip.ErrUndelivered) {
			t.Errorf("got %v, want ErrUndelivered", err)
		}
		awaitDrops(t, g, bridge.Drops{Undelivered: 1})
	})
}

func TestWhatComesFromPubsubDuringShutdownIsCounted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		g := w.member().gateway([]*floodPeer{p}, bridge.WithPace(time.Second))
		w.member().say(numbered(10)...)
		p.await(1)
		ended := make(chan error)
		go func() { ended <- g.Shutdown(t.Context()) }()
		p.await(3)
		p.send(p.message(news, "too late"))
		check(t, <-ended)
		p.await(10)
		awaitDrops(t, g, bridge.Drops{Undelivered: 1})
	})
}

func TestGatewayRedialsAPeerThatRestarts(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		g := w.gateway(p)
		p.Kill()
		awaitPeers(t, g, 0)
		time.Sleep(10 * time.Minute)

		p = newFloodPeer(t, p.Restart(), news)
		awaitPeers(t, g, 1)
		w.member().say("welcome back")
		p.await(1)
	})
}

func TestSubscriptionsOutliveOurStream(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		m := w.member()
		g := m.gateway([]*floodPeer{p})
		p.mu.Lock()
		ours := p.in[m.ID()]
		p.mu.Unlock()
		ours.Reset()
		settle()
		awaitPeers(t, g, 1)
		w.member().say("again")
		p.await(1)
	})
}

func TestStalledPeerIsDroppedAndHoldsUpNobody(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		healthy, stalled := w.pubsubPeer(), w.pubsubPeer()
		keeper := w.member()
		g := keeper.gateway([]*floodPeer{healthy, stalled})
		w.Link(keeper.ID(), stalled.ID()).Freeze()

		const count = 8
		began := time.Now()
		w.member().say(slices.Repeat([]string{strings.Repeat("x", 64<<10)}, count)...)
		if took := healthy.await(count)[count-1].at.Sub(began); took > 5*time.Second {
			t.Errorf("the healthy peer waited for %v", took)
		}
		awaitPeers(t, g, 1)
		if stats := g.Stats(); stats.Queued != 0 || stats.Dropped.Unsent == 0 || stats.ToPubsub+stats.Dropped.Unsent != 2*count {
			t.Errorf("%+v does not account for %d messages to two peers", stats, count)
		}
	})
}

func TestUninvitedPeersAreServedUpToALimit(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		const limit = 64
		m := w.member()
		g := m.gateway(nil)
		visit := func() *floodPeer {
			p := w.pubsubPeer()
			p.Dial(m.Host)
			check(t, p.open(m.ID(), news))
			return p
		}
		first := visit()
		for range limit - 1 {
			visit()
		}
		awaitPeers(t, g, limit)

		late := visit()
		if _, err := late.out[m.ID()].Read(make([]byte, 1)); !errors.Is(err, network.ErrReset) {
			t.Fatalf("got %v, want a reset", err)
		}
		first.Kill()
		awaitPeers(t, g, limit-1)
		check(t, late.open(m.ID(), news))
		awaitPeers(t, g, limit)
		m.say("welcome")
		late.await(1)
	})
}

// A floodPeer never reopens its stream, so it stays silent.
func TestSilentPeerIsReportedStillServedAndRemindedRarely(t *testing.T) {
	const reminderID = "/gossip/bridge/reminder"
	simulate(t, func(t *testing.T, w *world) {
		p, m := w.pubsubPeer(), w.member()
		g := m.gateway([]*floodPeer{p}, bridge.WithPace(time.Second))
		author := w.member()
		settle()
		changes := must(m.Host.EventBus().Subscribe(new(event.EvtLocalProtocolsUpdated), eventbus.BufSize(1000)))(t)
		defer changes.Close()

		p.out[m.ID()].Reset()
		author.say(numbered(30)...) // these wait while our stream is replaced
		p.await(30)
		time.Sleep(time.Hour)
		if want := (bridge.Stats{ToPubsub: 30, Interruptions: 1, Silent: 1}); g.Stats() != want {
			t.Errorf("got %+v, want %+v", g.Stats(), want)
		}
		if n := len(changes.Out()); n == 0 || n > 20 {
			t.Errorf("the host's protocols changed %d times in an hour", n)
		}
		testutil.Eventually(t, time.Hour, func() error {
			if !slices.Contains(m.Host.Mux().Protocols(), reminderID) {
				return errors.New("there is no reminder for Close to remove")
			}
			return nil
		})
		check(t, g.Close())
		testutil.CheckClean(t, m.Host, floodsubID, reminderID)
	})
}

func TestGuestThatStaysSilentIsGivenUp(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p, m := w.pubsubPeer(), w.member()
		g := m.gateway(nil)
		p.Dial(m.Host)
		check(t, p.open(m.ID(), news))
		awaitPeers(t, g, 1)
		p.out[m.ID()].Reset()
		awaitPeers(t, g, 0)
		if want := (bridge.Stats{Interruptions: 1}); g.Stats() != want {
			t.Errorf("got %+v, want %+v", g.Stats(), want)
		}
		if m.Host.Network().Connectedness(p.ID()) != network.Connected {
			t.Error("the connection was closed")
		}
	})
}
