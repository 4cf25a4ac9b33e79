package main

import (
	"fmt"
	"io"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// launchGateways starts two gateways whose swarms meet only over pubsub. Their
// pubsub peer is a cable: it passes on to each whatever the other writes.
func launchGateways(t *testing.T, flags ...string) (west, east *process) {
	cable := testutil.NewNetwork(t, testutil.TCP).AddHost()
	streams := make(chan network.Stream, 2)
	cable.SetStreamHandler(floodsubID, func(s network.Stream) {
		select {
		case streams <- s:
		default:
			s.Reset()
		}
	})
	args := append([]string{"bridge", "t", "--pubsub-peer", fullAddr(cable)}, flags...)
	west, east = launch(t, args...), launch(t, args...)
	testutil.Eventually(t, processTimeout, func() error {
		if len(streams) < 2 {
			return fmt.Errorf("the gateways have not both dialled:\n%s%s", &west.stderr, &east.stderr)
		}
		return nil
	})

	ends := [2]network.Stream{<-streams, <-streams}
	var copiers sync.WaitGroup
	for i, in := range ends {
		out, err := cable.NewStream(t.Context(), ends[1-i].Conn().RemotePeer(), floodsubID)
		noError(t, err)
		copiers.Go(func() {
			defer in.Close()
			defer out.Close()
			_, _ = io.Copy(out, in) // until either gateway ends
		})
	}
	t.Cleanup(copiers.Wait)
	west.stderr.await(t, "pubsub peer up: "+cable.ID().String())
	east.stderr.await(t, "pubsub peer up: "+cable.ID().String())
	return west, east
}

func TestGatewaysCarryBridgedCommandsBetweenTwoSwarms(t *testing.T) {
	west, east := launchGateways(t, "--metrics", "127.0.0.1:0")

	chat, chatIn := launchInteractive(t, "chat", "t", "--bridged", "--peer", east.addr())
	chat.stderr.await(t, "neighbor up")
	pub := launch(t, "pub", "t", "eastward", "--bridged", "--peer", west.addr()).exits(0)
	chat.stdout.await(t, pub.id()+": eastward\n")

	sub := launch(t, "sub", "t", "--bridged", "--json", "--count", "1", "--peer", west.addr())
	sub.stdout.await(t, "neighbor_up")
	_, err := io.WriteString(chatIn, "westward\n")
	noError(t, err)
	sub.exits(0).stdout.await(t, `"from":"`+chat.id()+`".*"data":"westward"`)

	noError(t, west.Process.Kill())
	east.stderr.await(t, "pubsub peer down")
	_, err = io.WriteString(chatIn, "too late\n")
	noError(t, err)
	east.stderr.await(t, "dropped: 1 unsent")
	expectMetrics(t, east, `libp2p_gossip_bridge_carried_total{to="swarm"} 1`, `libp2p_gossip_bridge_dropped_total{cause="unsent"} 1`)
}
