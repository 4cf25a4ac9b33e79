package testutil_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
	"go.uber.org/goleak"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestClosedHostIsNoticed(t *testing.T) {
	onPair(t, func(t *testing.T, _ *testutil.Network, a, b *testutil.Host) {
		e := openEcho(t, a, b)
		b.Close()
		e.expectFailure()
	})
}

func TestKilledHostLooksAliveWhicheverSideDialled(t *testing.T) {
	onPair(t, func(t *testing.T, n *testutil.Network, dialler, victim *testutil.Host) {
		dialled := n.AddHost()
		victim.Dial(dialled)
		streams := []echo{openEcho(t, dialler, victim), openEcho(t, dialled, victim)}

		victim.Kill()
		for _, e := range streams {
			e.send("anyone?")
			e.expectSilence()
			e.send("anyone at all?")
		}
		for _, h := range []*testutil.Host{dialler, dialled} {
			if got := h.Network().Connectedness(victim.ID()); got != network.Connected {
				t.Errorf("the killed host is %v", got)
			}
		}
	})
}

func TestRestartKeepsTheKeyAndKeepsOrChangesTheAddress(t *testing.T) {
	onPair(t, func(t *testing.T, _ *testutil.Network, a, b *testutil.Host) {
		want := b.Info()
		sameAddress := func() bool { return slices.EqualFunc(b.Addrs(), want.Addrs, ma.Multiaddr.Equal) }
		openEcho(t, b, a)

		if b = b.Restart(); b.ID() != want.ID || !sameAddress() {
			t.Errorf("Restart gave %v, want %v", b.Info(), want)
		}
		openEcho(t, b, a)

		if b = b.RestartElsewhere(); b.ID() != want.ID || sameAddress() {
			t.Errorf("RestartElsewhere gave %v after %v", b.Info(), want)
		}
		openEcho(t, b, a)
	})
}

func TestLinkFaultOutlastsARestart(t *testing.T) {
	onPair(t, func(t *testing.T, n *testutil.Network, a, b *testutil.Host) {
		n.Link(a.ID(), b.ID()).Cut()
		expectNoDial(t, a, b.RestartElsewhere())
	})
}

func TestLinkAppliesToAHostThatDoesNotListen(t *testing.T) {
	onPair(t, func(t *testing.T, n *testutil.Network, a, _ *testutil.Host) {
		client := n.AddHost(testutil.WithHostOptions(libp2p.NoListenAddrs))
		if addrs := client.Addrs(); len(addrs) > 0 {
			t.Fatalf("the host listens on %v", addrs)
		}
		e := openEcho(t, client, a)
		n.Link(client.ID(), a.ID()).Freeze()
		e.send("anyone?")
		e.expectSilence()
	})
}

func TestHostsOfDifferentNetworksReachEachOtherOnLoopback(t *testing.T) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		openEcho(t, testutil.NewNetwork(t, transport).AddHost(), echoing(testutil.NewNetwork(t, transport).AddHost()))
	}, testutil.TCP, testutil.QUIC)
}

func TestHostHasTheKeyAskedFor(t *testing.T) {
	n := testutil.NewNetwork(t, testutil.TCP)
	for _, keyType := range crypto.KeyTypes {
		h := n.AddHost(testutil.WithKeyType(keyType))
		key := h.Peerstore().PrivKey(h.ID())
		if int(key.Type()) != keyType {
			t.Errorf("got a key of type %v, want %d", key.Type(), keyType)
		}
		if twin := n.AddHost(testutil.WithKey(key)); twin.ID() != h.ID() {
			t.Errorf("WithKey gave %s, want %s", twin.ID(), h.ID())
		}
	}
}

func TestEndedHostsLeaveNoGoroutines(t *testing.T) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		n := testutil.NewNetwork(t, transport)
		hub := echoing(n.AddHost())
		visit := func() {
			h := n.AddHost()
			openEcho(t, h, hub)
			n.Link(h.ID(), hub.ID()).Slow(1000)
			h.Kill()
		}
		visit() // the first connection starts goroutines that stay
		time.Sleep(time.Minute)
		before := goleak.IgnoreCurrent()
		for range 20 {
			visit()
		}
		time.Sleep(time.Minute)
		synctest.Wait() // Periodic work may be due at this very instant.
		goleak.VerifyNone(t, before)
	}, testutil.Simnet)
}

// fatal is a TB that records the failure that it is meant to see.
type fatal struct {
	*testing.T
	message string
}

func (f *fatal) Fatalf(format string, args ...any) {
	f.message = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func expectFatal(t *testing.T, want string, misuse func(testutil.TB)) {
	t.Helper()
	f, done := &fatal{T: t}, make(chan struct{})
	go func() {
		defer close(done)
		misuse(f)
	}()
	<-done
	if !strings.Contains(f.message, want) {
		t.Errorf("failed with %q, want %q", f.message, want)
	}
}

func TestMisuseNamesItsCause(t *testing.T) {
	key, _, err := crypto.GenerateKeyPair(crypto.Ed25519, 0)
	if err != nil {
		t.Fatal(err)
	}
	latency := testutil.WithLatency(0, time.Second)
	for want, misuse := range map[string]func(testutil.TB){
		"unknown transport":    func(t testutil.TB) { testutil.NewNetwork(t, "pigeon") },
		"is for one host":      func(t testutil.TB) { testutil.NewNetwork(t, testutil.TCP, testutil.WithKey(key)) },
		"needs Simnet":         func(t testutil.TB) { testutil.NewNetwork(t, testutil.TCP, latency) },
		"not a range":          func(t testutil.TB) { testutil.NewNetwork(t, testutil.Simnet, testutil.WithLatency(2, 1)) },
		"is for a network":     func(t testutil.TB) { testutil.NewNetwork(t, testutil.Simnet).AddHost(latency) },
		"WithRegions is for a": func(t testutil.TB) { testutil.NewNetwork(t, testutil.Simnet).AddHost(testutil.WithRegions(nil)) },
		"not a square table": func(t testutil.TB) {
			testutil.NewNetwork(t, testutil.Simnet, testutil.WithRegions([][]time.Duration{{0, 1}}))
		},
		"key of type 99":       func(t testutil.TB) { testutil.NewNetwork(t, testutil.TCP).AddHost(testutil.WithKeyType(99)) },
		"WithNAT needs Simnet": func(t testutil.TB) { testutil.NewNetwork(t, testutil.TCP).AddHost(testutil.WithNAT()) },
		"cannot be negative":   func(t testutil.TB) { testutil.NewNetwork(t, testutil.Simnet, testutil.WithBandwidth(-1)) },
		"open real sockets": func(t testutil.TB) {
			testutil.NewNetwork(t, testutil.Simnet, testutil.WithPublicAddrs()).AddHost(testutil.WithHostOptions(libp2p.EnableNATService()))
		},
		"must be positive": func(t testutil.TB) { testutil.NewNetwork(t, testutil.TCP).Link(peer.ID("a"), peer.ID("b")).Slow(0) },
	} {
		expectFatal(t, want, misuse)
	}
}
