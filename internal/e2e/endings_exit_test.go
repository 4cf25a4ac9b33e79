package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// exitLoads go from one small message to more than any transport's first window.
var exitLoads = []struct{ count, size int }{{1, 8}, {1, 32 << 10}, {1000, 100}, {3, 1 << 20}}

// exitBy ends a member in one of the two graceful ways, and closes its host on the next line.
func exitBy(ctx context.Context, m *member, shutdown bool) error {
	end := m.topic.Leave
	if shutdown {
		end = m.Shutdown
	}
	return errors.Join(end(ctx), m.Host.Close())
}

// publishThenExit runs one short life of a publisher, and returns how many of its
// messages the listener lacks at its DownLeft. The trial's number picks the kind of life.
func publishThenExit(t *testing.T, net *testutil.Network, listener *member, trial int) (sent, lost int, err error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	m := &member{Node: net.AddNode()}
	m.topic, err = m.Join(topicName, via(listener.Node))
	must(t, err)
	load := exitLoads[trial%len(exitLoads)]
	if trial /= len(exitLoads); trial&1 == 0 {
		must(t, m.topic.WaitNeighbors(ctx, 1))
	}
	must(t, m.send(ctx, load.count, load.size))
	err = exitBy(ctx, m, trial&2 == 0)

	err = errors.Join(err, listener.read(ctx, func(e gossip.Event) bool {
		down, ok := e.(*gossip.NeighborDown)
		if ok && down.Reason != gossip.DownLeft {
			t.Errorf("the publisher went down as %v: %v", down.Reason, down.Err)
		}
		return ok
	}))
	return m.sent, m.sent - listener.tally.messages[m.ID()], err
}

func TestPublishThenExitLosesNothing(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		listener := join(t, net.AddNode())
		for trial := range 4 * len(exitLoads) {
			if sent, lost, err := publishThenExit(t, net, listener, trial); lost != 0 || err != nil {
				t.Fatalf("trial %d lost %d of %d messages: %v", trial, lost, sent, err)
			}
		}
	})
}

func TestBothSidesExitAtOnceAndLoseNothing(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		for trial := range 2 * len(exitLoads) {
			a, b := linkedPair(t, net)
			load := exitLoads[trial/2]
			a.publish(t, load.count, load.size)
			b.publish(t, load.count, load.size)
			other := inBackground(func() error { return exitBy(soon(t), b, true) })
			must(t, errors.Join(exitBy(soon(t), a, trial%2 == 0), <-other))
			expectAllAfterExit(t, a, b)
			expectAllAfterExit(t, b, a)
		}
	})
}

func TestNeighborThatExitsOnTheLastMessageStillConfirmsIt(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		for trial := range 2 * len(exitLoads) {
			a, b := linkedPair(t, net)
			load := exitLoads[trial/2]
			reader := inBackground(func() error {
				return errors.Join(b.hear(soon(t), a.ID(), load.count), exitBy(soon(t), b, true))
			})
			a.publish(t, load.count, load.size)
			if trial%2 == 0 {
				must(t, a.topic.Flush(soon(t)))
			}
			must(t, errors.Join(exitBy(soon(t), a, true), <-reader))
		}
	})
}

func TestMessagesOutrunNodesThatExitAlongAPath(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		for trial, load := range exitLoads {
			path := linkedPath(t, net, 5)
			path[0].publish(t, load.count, load.size)
			for i, m := range path {
				must(t, exitBy(soon(t), m, (trial+i)%2 == 0))
				expectAllAfterExit(t, m, path[0])
			}
		}
	})
}

func TestNeighborsDeathDuringShutdownIsNoErrorOnceAllIsConfirmed(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, transport))
		a.publish(t, 10, 100)
		must(t, a.topic.Flush(soon(t)))
		b.Kill()
		took := stopwatch(t, transport)
		must(t, a.Shutdown(t.Context()))
		took("Shutdown", defaultPeerTimeout+2*time.Second)
	})
}

func TestNeighbourHasEverythingAfterPublishShutdownAndHostClose(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		stays := join(t, net.AddNode())
		for trial := range 20 {
			goes := join(t, net.AddNode(), via(stays.Node))
			goes.publish(t, 1+trial*trial, 1024)
			must(t, goes.Shutdown(soon(t)))
			must(t, goes.Host.Close())
			stays.expectAll(t, goes)
		}
	})
}
