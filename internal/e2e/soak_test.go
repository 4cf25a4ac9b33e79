//go:build soak

package e2e

import (
	"testing"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	churnVisitors  = 2000
	randomPlans    = 500
	realTimeBreaks = 200
	exitTrials     = 1000
)

func TestSoakPublishThenExit(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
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
