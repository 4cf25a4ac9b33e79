package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// noLeaks fails the test if a goroutine started during it outlives its cleanups.
// Call it first, and outside any bubble.
func noLeaks(t *testing.T) {
	t.Helper()
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
}

// over runs a test on each transport, with a leak check.
func over(t *testing.T, test func(*testing.T, testutil.Transport), transports ...testutil.Transport) {
	t.Helper()
	noLeaks(t)
	testutil.Run(t, test, transports...)
}

// onLoopback runs a test over TCP and over QUIC, in real time.
func onLoopback(t *testing.T, test func(*testing.T, testutil.Transport)) {
	t.Helper()
	over(t, test, testutil.TCP, testutil.QUIC)
}

// onSimnet runs a test in virtual time.
func onSimnet(t *testing.T, test func(*testing.T, testutil.Transport)) {
	t.Helper()
	over(t, test, testutil.Simnet)
}

// onAllThree runs a test over TCP and QUIC, and in virtual time.
func onAllThree(t *testing.T, test func(*testing.T, testutil.Transport)) {
	t.Helper()
	over(t, test, testutil.TCP, testutil.QUIC, testutil.Simnet)
}

// overlapWaits runs a test's transports side by side, if they wait in real time.
func overlapWaits(t *testing.T, transport testutil.Transport) {
	if transport != testutil.Simnet {
		t.Parallel()
	}
}

const (
	defaultPeerTimeout = 10 * time.Second
	gossipTag          = "gossip:" + string(gossip.ProtocolID)
)

// withoutTimeouts leaves no timer that could do a handshake's work within a test.
func withoutTimeouts() testutil.Option {
	return testutil.WithNodeOptions(gossip.WithPeerTimeout(time.Hour))
}

// asOnTheInternet gives simulated hosts libp2p's safeguards, and addresses that they apply to.
func asOnTheInternet(transport testutil.Transport, opts []testutil.Option) []testutil.Option {
	if transport != testutil.Simnet {
		return opts
	}
	return append([]testutil.Option{testutil.WithSafeguards(), testutil.WithPublicAddrs()}, opts...)
}

// newNetwork and newSwarm are what every test here starts its hosts with.
func newNetwork(t *testing.T, transport testutil.Transport, opts ...testutil.Option) *testutil.Network {
	t.Helper()
	return testutil.NewNetwork(t, transport, asOnTheInternet(transport, opts)...)
}

func newSwarm(t *testing.T, transport testutil.Transport, size int, opts ...testutil.Option) *testutil.Swarm {
	t.Helper()
	return testutil.NewSwarm(t, transport, size, asOnTheInternet(transport, opts)...)
}

// patientNetwork has, in real time, a peer timeout that a busy machine cannot reach.
func patientNetwork(t *testing.T, transport testutil.Transport, opts ...testutil.Option) *testutil.Network {
	if transport != testutil.Simnet {
		opts = append(opts, withoutTimeouts())
	}
	return newNetwork(t, transport, opts...)
}

// within returns a context that ends after d, or with the test.
func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// soon bounds a wait that should be short, loosely enough for a busy machine.
func soon(t *testing.T) context.Context { return within(t, time.Minute) }

// stopwatch returns a check that at most limit has passed since now. It holds
// only virtual time to that, since a busy machine stretches real time at will.
func stopwatch(t *testing.T, transport testutil.Transport) func(what string, limit time.Duration) {
	start := time.Now()
	return func(what string, limit time.Duration) {
		t.Helper()
		if took := time.Since(start); transport == testutil.Simnet && took > limit {
			t.Errorf("%s took %v, want at most %v", what, took, limit)
		}
	}
}

func inBackground(f func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	return result
}

func untilNil(t *testing.T, check func() error) {
	t.Helper()
	testutil.Eventually(t, time.Minute, check)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectEqual[T comparable](what string, got, want T) error {
	if got != want {
		return fmt.Errorf("%s: got %+v, want %+v", what, got, want)
	}
	return nil
}

func expectErrorText(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want an error with %q", err, want)
	}
}

// undelivered returns the count in err's UndeliveredError, or 0.
func undelivered(err error) uint64 {
	if u, ok := errors.AsType[*gossip.UndeliveredError](err); ok {
		return u.Count
	}
	return 0
}
