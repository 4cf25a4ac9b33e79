package e2e

import (
	"errors"
	"math"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestOptionsAtTheirExtremesWork(t *testing.T) {
	const most = math.MaxInt
	for name, c := range map[string]struct {
		node  []gossip.Option
		topic []gossip.TopicOption
	}{
		"largest": {
			[]gossip.Option{gossip.WithMaxMessageSize(1 << 30), gossip.WithMemoryLimit(most), gossip.WithPeerTimeout(math.MaxInt64)},
			[]gossip.TopicOption{
				gossip.WithHistory(math.MaxInt64, most), gossip.WithReplay(math.MaxInt64),
				gossip.WithPatience(math.MaxInt64), gossip.WithViewSizes(256, 4096),
			},
		},
		"smallest": {
			[]gossip.Option{gossip.WithMaxMessageSize(8), gossip.WithMemoryLimit(8)},
			[]gossip.TopicOption{gossip.WithHistory(1e9, 8), gossip.WithPatience(1), gossip.WithViewSizes(1, 0)},
		},
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				a, b := linkedPair(t, testutil.NewNetwork(t, transport, testutil.WithNodeOptions(c.node...)), c.topic...)
				for range 3 {
					a.publish(t, 1, 8)
					b.expectAll(t, a)
				}
				must(t, errors.Join(a.Shutdown(soon(t)), b.Shutdown(soon(t))))
			})
		})
	}
}

func TestPeerIDCastFromTextIsRefusedWithTheRemedy(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		m := join(t, testutil.NewNetwork(t, transport).AddNode())
		cast := peer.AddrInfo{ID: peer.ID(m.ID().String())}
		_, err := m.Join("sport", gossip.WithBootstrap(cast))
		expectErrorText(t, err, "peer.Decode")
		expectErrorText(t, m.topic.AddPeers(m.Info(), peer.AddrInfo{ID: "alice"}), "peer 2 has the malformed ID")
	})
}
