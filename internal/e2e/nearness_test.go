package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func neighborsOf(members []*member) (all [][]peer.ID) {
	for _, m := range members {
		all = append(all, m.topic.Neighbors())
	}
	return all
}

func TestMembersTradeOnlyWhereDistanceMattersAndThenRest(t *testing.T) {
	for name, c := range map[string]struct {
		least, most time.Duration
		trades      bool
	}{
		"one network": {50 * time.Microsecond, 3 * time.Millisecond, false},
		"far apart":   {5 * time.Millisecond, 80 * time.Millisecond, true},
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, tr testutil.Transport) {
				members := joinAll(t, testutil.NewSwarm(t, tr, 16, testutil.WithLatency(c.least, c.most)).Nodes)
				time.Sleep(15 * time.Second)
				first := neighborsOf(members)
				time.Sleep(90 * time.Second)
				second, lost := neighborsOf(members), 0
				for i := range first {
					lost += len(slices.DeleteFunc(first[i], func(p peer.ID) bool { return slices.Contains(second[i], p) }))
				}
				if c.trades != (lost > 0) {
					t.Errorf("%d neighbours were given up", lost)
				}
				time.Sleep(time.Minute)
				if !slices.EqualFunc(second, neighborsOf(members), slices.Equal) {
					t.Error("the views are not at rest")
				}
				spare := 0
				for _, m := range members {
					spare += len(m.Host.Network().Peers()) - len(m.topic.Neighbors())
				}
				if spare > len(members)/2 { // Two that dial each other at once cannot tell whose the connection is.
					t.Errorf("%d connections have outlived their use", spare/2)
				}
				exchange(t, members[:3], members)
			})
		})
	}
}
