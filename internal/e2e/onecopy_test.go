package e2e

import (
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestEachReceiverGetsAboutOneCopyWhenAllPublish(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		members := joinAll(t, newSwarm(t, tr, 16, testutil.WithLatency(10*time.Millisecond, 50*time.Millisecond)).Nodes)
		time.Sleep(10 * time.Second)
		for range 20 {
			for _, m := range members {
				m.publish(t, 1, 1024)
			}
			time.Sleep(200 * time.Millisecond)
		}
		var copies, delivered uint64
		for _, m := range members {
			m.expectAll(t, members...)
			stats := m.Stats().PerTopic[topicName]
			copies, delivered = copies+stats.Copies, delivered+stats.Delivered
		}
		if delivered != 16*15*20 || copies > delivered*105/100 {
			t.Fatalf("%d copies for %d deliveries", copies, delivered)
		}
	})
}
