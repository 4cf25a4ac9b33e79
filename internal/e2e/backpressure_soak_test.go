//go:build soak

package e2e

import (
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// With the default patience this holds only on a machine that carries the floor
// of 4 MiB a second to 19 hosts, so it is not among the ordinary tests.
func TestSoakFullSpeedPublisherLosesNothingWithDefaultOptions(t *testing.T) {
	over(t, func(t *testing.T, tr testutil.Transport) {
		members := joinAll(t, testutil.NewSwarm(t, tr, 20).Nodes)
		awaitNeighbors(t, 4, members...)
		const fourHistories = 4 * 64 << 10
		flood(t, members, fourHistories, busyFor(20*time.Microsecond))
	}, testutil.TCP)
}
