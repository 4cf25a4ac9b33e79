package main

import (
	"io"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// serveRelay makes h a relay with the default limits, and returns its circuit address.
func serveRelay(t *testing.T, h *testutil.Host) string {
	service, err := relay.New(h)
	noError(t, err)
	t.Cleanup(func() { service.Close() })
	return fullAddr(h) + "/p2p-circuit"
}

func TestCommandsMeetThroughARelayThatRestarts(t *testing.T) {
	hub := testutil.NewNetwork(t, testutil.TCP).AddHost()
	circuit := serveRelay(t, hub)
	sub := launch(t, "sub", "t", "--listen", circuit)
	addr := sub.stderr.await(t, "listening on ("+circuit+`/p2p/\w+)\n`)
	launch(t, "pub", "t", "first", "--peer", addr).exits(0)
	sub.stdout.await(t, "first")

	noError(t, hub.Close())
	sub.stderr.await(t, "relay down: .*refused.*still trying")
	serveRelay(t, hub.Restart())
	sub.stderr.await(t, "relay up")
	launch(t, "pub", "t", "second", "--peer", addr).exits(0)
	sub.stdout.await(t, "second")
}

func TestCommandSaysWhyACircuitIsOfNoUse(t *testing.T) {
	net := testutil.NewNetwork(t, testutil.TCP)
	// With an address to learn, the gateway would leave the circuit.
	unlisted := libp2p.AddrsFactory(func([]ma.Multiaddr) []ma.Multiaddr { return nil })
	hub, hidden := net.AddHost(), net.AddHost(testutil.WithHostOptions(unlisted))
	circuit := serveRelay(t, hub)
	addr := circuit + "/p2p/" + hidden.ID().String()

	launch(t, "sub", "t", "--listen", "/p2p-circuit").exits(1, "a relay's full address")
	launch(t, "sub", "t", "--listen", fullAddr(net.AddHost())+"/p2p-circuit").exits(1, "the relay gave us no slot")
	launch(t, "sub", "t", "--peer", addr).stderr.await(t, "cannot reach .*NO_RESERVATION")

	// Like a stock pubsub node, it opens no stream on a limited connection.
	hidden.SetStreamHandler(floodsubID, func(s network.Stream) {
		defer s.Close()
		_, _ = io.Copy(io.Discard, s) // until the gateway ends it
	})
	_, err := client.Reserve(t.Context(), hidden, hub.Info())
	noError(t, err)
	gateway := launch(t, "bridge", "t", "--pubsub-peer", addr, "--metrics", "127.0.0.1:0")
	gateway.stderr.await(t, "only through a relay with limits")
	gateway.stderr.await(t, "no stream from 1 pubsub peer")
	expectMetrics(t, gateway, "libp2p_gossip_bridge_silent_peers 1", "libp2p_gossip_bridge_interruptions_total 0")
}
