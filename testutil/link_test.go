package testutil_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m)
}

const (
	echoProtocol = "/echo"
	patience     = 20 * time.Second       // for what must happen
	silence      = 150 * time.Millisecond // for what must not
)

var everyTransport = []testutil.Transport{
	testutil.TCP, testutil.QUIC, testutil.WebSocket, testutil.WebTransport, testutil.Simnet,
}

func echoing(h *testutil.Host) *testutil.Host {
	h.SetStreamHandler(echoProtocol, func(s network.Stream) {
		_, _ = io.Copy(s, s)
		s.Reset()
	})
	return h
}

// echo is a stream whose far end sends back what it gets.
type echo struct {
	network.Stream
	t *testing.T
}

func openEcho(t *testing.T, from, to *testutil.Host) echo {
	t.Helper()
	from.Dial(to)
	s, err := from.NewStream(t.Context(), to.ID(), echoProtocol)
	if err != nil {
		t.Fatal(err)
	}
	e := echo{s, t}
	e.roundTrip("hello")
	return e
}

func (e echo) send(text string) {
	e.t.Helper()
	if _, err := io.WriteString(e, text); err != nil {
		e.t.Fatalf("write: %v", err)
	}
}

func (e echo) read(size int, within time.Duration) ([]byte, error) {
	if err := e.SetReadDeadline(time.Now().Add(within)); err != nil {
		return nil, err
	}
	got := make([]byte, size)
	_, err := io.ReadFull(e, got)
	return got, err
}

func (e echo) expect(text string) {
	e.t.Helper()
	if got, err := e.read(len(text), patience); err != nil || !bytes.Equal(got, []byte(text)) {
		e.t.Fatalf("read %.20q, %v; want %.20q", got, err, text)
	}
}

func (e echo) roundTrip(text string) time.Duration {
	e.t.Helper()
	start := time.Now()
	e.send(text)
	e.expect(text)
	return time.Since(start)
}

func (e echo) expectSilence() {
	e.t.Helper()
	if got, err := e.read(1, silence); !isTimeout(err) {
		e.t.Fatalf("read %q, %v; want a timeout", got, err)
	}
}

func (e echo) expectFailure() {
	e.t.Helper()
	if got, err := e.read(1, patience); err == nil || isTimeout(err) {
		e.t.Fatalf("read %q, %v; want a failure", got, err)
	}
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}

func expectNoDial(t *testing.T, from, to *testutil.Host) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), silence)
	defer cancel()
	if from.Connect(ctx, to.Info()) == nil {
		t.Fatal("a dial got through")
	}
}

// onPair runs test on two echoing hosts of each transport.
func onPair(t *testing.T, test func(t *testing.T, n *testutil.Network, a, b *testutil.Host)) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		n := testutil.NewNetwork(t, transport)
		test(t, n, echoing(n.AddHost()), echoing(n.AddHost()))
	}, everyTransport...)
}

func TestFrozenLinkIsSilentAndLosesNothing(t *testing.T) {
	onPair(t, func(t *testing.T, n *testutil.Network, a, b *testutil.Host) {
		there, back := openEcho(t, a, b), openEcho(t, b, a)
		bystander := openEcho(t, n.AddHost(), b)

		link := n.Link(b.ID(), a.ID())
		link.Freeze()
		there.send("there")
		back.send("back")
		there.expectSilence()
		back.expectSilence()
		bystander.roundTrip("unaffected")

		link.Heal()
		there.expect("there")
		back.expect("back")
	})
}

func TestFrozenLinkHidesAClose(t *testing.T) {
	onPair(t, func(t *testing.T, n *testutil.Network, a, b *testutil.Host) {
		e := openEcho(t, a, b)
		n.Link(a.ID(), b.ID()).Freeze()
		b.Close()
		for range 2 {
			e.send("anyone?")
			e.expectSilence()
		}
	})
}

func TestCutLinkFailsAtBothEndsUntilHealed(t *testing.T) {
	onPair(t, func(t *testing.T, n *testutil.Network, a, b *testutil.Host) {
		there, back := openEcho(t, a, b), openEcho(t, b, a)
		bystander := openEcho(t, n.AddHost(), b)

		link := n.Link(a.ID(), b.ID())
		link.Cut()
		there.expectFailure()
		back.expectFailure()
		expectNoDial(t, a, b)
		expectNoDial(t, b, a)
		bystander.roundTrip("unaffected")

		link.Heal()
		openEcho(t, a, b)
	})
}

func TestLinkCanBeCutAndRedialledOverAndOver(t *testing.T) {
	onPair(t, func(t *testing.T, n *testutil.Network, a, b *testutil.Host) {
		link := n.Link(a.ID(), b.ID())
		for range 20 {
			e := openEcho(t, a, b)
			link.Cut()
			link.Heal()
			e.expectFailure()
			a, b = b, a
		}
	})
}

func TestSlowLinkKeepsToItsRate(t *testing.T) {
	const size, rate = 64 << 10, 256 << 10
	onPair(t, func(t *testing.T, n *testutil.Network, a, b *testutil.Host) {
		e := openEcho(t, a, b)
		n.Link(a.ID(), b.ID()).Slow(rate)
		if took, least := e.roundTrip(strings.Repeat("x", size)), time.Second*size/rate; took < least {
			t.Errorf("took %v, want at least %v", took, least)
		}
	})
}

func TestSlowLinkDeliversMostOfItsRateAndHealsAtOnce(t *testing.T) {
	const size, rate = 200_000, 20_000
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		n := testutil.NewNetwork(t, transport)
		a, b := n.AddHost(), echoing(n.AddHost())
		e, text := openEcho(t, a, b), strings.Repeat("x", size)

		link := n.Link(a.ID(), b.ID())
		link.Slow(rate)
		if took := e.roundTrip(text); took < 10*time.Second || took > 17*time.Second {
			t.Errorf("%d bytes at %d a second took %v", size, rate, took)
		}
		link.Heal()
		if took := e.roundTrip(text); took > 3*time.Second {
			t.Errorf("took %v after healing", took)
		}
	}, testutil.Simnet)
}

func TestPartitionSeparatesOnlyItsTwoGroups(t *testing.T) {
	onPair(t, func(t *testing.T, n *testutil.Network, a, b *testutil.Host) {
		c := echoing(n.AddHost())
		within, across := openEcho(t, a, b), openEcho(t, a, c)

		n.Partition([]peer.ID{a.ID(), b.ID()}, []peer.ID{c.ID()})
		across.send("later")
		across.expectSilence()
		expectNoDial(t, c, b)
		within.roundTrip("still here")

		n.Heal()
		across.expect("later")
	})
}

func TestEachSimnetLinkHasItsOwnLatencyInRange(t *testing.T) {
	const least, most = 10 * time.Millisecond, 50 * time.Millisecond
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		n := testutil.NewNetwork(t, transport, testutil.WithLatency(least, most))
		hub := echoing(n.AddHost())
		var delays []time.Duration
		for range 12 {
			delays = append(delays, openEcho(t, n.AddHost(), hub).roundTrip("x")/2)
		}
		low, high := slices.Min(delays), slices.Max(delays)
		if low < least || high > most || high-low < (most-least)/2 {
			t.Errorf("delays %v are not spread from %v to %v", delays, least, most)
		}
	}, testutil.Simnet)
}

func TestRegionsAddTheirDistanceToEachLink(t *testing.T) {
	const ms = time.Millisecond
	onSimnet(t, func(t *testing.T, n *testutil.Network) {
		hub := echoing(n.AddHost())
		for i, want := range []time.Duration{45 * ms, 105 * ms, 6 * ms, 45 * ms} {
			if got := openEcho(t, n.AddHost(), hub).roundTrip("x") / 2; got < want || got > want+ms {
				t.Errorf("host %d is %v from the first, want %v", i+2, got, want)
			}
		}
	}, testutil.WithLatency(5*ms, 5*ms), testutil.WithRegions([][]time.Duration{{ms, 40 * ms, 100 * ms}, {40 * ms, 0, 0}, {100 * ms, 0, 0}}))
}
