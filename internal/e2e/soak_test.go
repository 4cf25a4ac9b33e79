//go:build soak

package e2e

import (
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	churnVisitors  = 2000
	randomPlans    = 500
	realTimeBreaks = 200
	smallCrowds    = 5
	exitTrials     = 1000
)

func TestSoakPublishThenExit(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		listener := join(t, net.AddNode())
		var sent, lost, failed int
		for trial := range exitTrials {
			published, missing, err := publishThenExit(t, net, listener, trial)
			sent, lost = sent+published, lost+missing
			if missing > 0 || err != nil {
				failed++
				t.Errorf("trial %d lost %d of %d messages: %v", trial, missing, published, err)
			}
		}
		t.Logf("%d of %d trials failed, %d of %d messages lost", failed, exitTrials, lost, sent)
	}, testutil.TCP, testutil.QUIC, testutil.WebSocket, testutil.WebTransport)
}

// With the default patience this holds only on a machine that carries the floor
// of 4 MiB a second to 19 hosts, so it is not among the ordinary tests.
func TestSoakFullSpeedPublisherLosesNothingWithDefaultOptions(t *testing.T) {
	over(t, func(t *testing.T, tr testutil.Transport) {
		members := joinAll(t, newSwarm(t, tr, 20).Nodes)
		awaitNeighbors(t, 4, members...)
		const fourHistories = 4 * 64 << 10
		flood(t, members, fourHistories, busyFor(20*time.Microsecond))
	}, testutil.TCP)
}
