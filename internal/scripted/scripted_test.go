package scripted_test

import (
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestWriterBehindABlockedOneDoesNotStopVirtualTime(t *testing.T) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		n, p := net.AddNode(), scripted.New(t, net.AddHost(), gossip.ProtocolID)
		s := p.Open(n.Info())
		s.Greet()
		large := wire.Data{Batch: p.Batch("news", 1, make([]byte, 64<<10))}

		net.Link(n.ID(), p.Host.ID()).Freeze()
		written := make(chan error)
		for range 2 {
			go func() { written <- s.Write("news", large) }()
		}
		select {
		case err := <-written:
			t.Fatalf("a write on a frozen link returned %v", err)
		case <-time.After(time.Second):
		}
		net.Heal()
		for range 2 {
			if err := <-written; err != nil {
				t.Error(err)
			}
		}
	}, testutil.Simnet)
}
