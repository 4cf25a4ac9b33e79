package testutil_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A unit test in which a node is cut off for half a minute of virtual time.
func Example() {
	// In your own package, name this function TestIsolatedNodeCatchesUp.
	_ = isolatedNodeCatchesUp
}

func isolatedNodeCatchesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()

		swarm := testutil.NewSwarm(t, testutil.Simnet, 5, testutil.WithLatency(10*time.Millisecond, 50*time.Millisecond))
		topics := swarm.Join("scores")
		sub, err := topics[4].Subscribe()
		if err != nil {
			t.Fatal(err)
		}
		if err := topics[4].WaitNeighbors(ctx, 1); err != nil {
			t.Fatal(err)
		}

		for _, node := range swarm.Nodes[:4] {
			swarm.Link(node.ID(), swarm.Nodes[4].ID()).Freeze()
		}
		if err := topics[0].Publish(ctx, []byte("1-0")); err != nil {
			t.Fatal(err)
		}
		time.Sleep(30 * time.Second)
		swarm.Heal()

		for {
			event, err := sub.Next(ctx)
			if err != nil {
				t.Fatal(err)
			}
			if message, ok := event.(*gossip.Message); ok {
				if string(message.Data) != "1-0" {
					t.Errorf("got %q", message.Data)
				}
				return
			}
		}
	})
}
