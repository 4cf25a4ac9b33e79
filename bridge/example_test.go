package bridge_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
)

// What the application has set up.
var (
	ctx           context.Context
	h             host.Host
	node          *gossip.Node
	contact, kubo peer.AddrInfo
)

// A member reads a bridged topic like any other.
func ExampleJoin() {
	topic, err := bridge.Join(h, node, "news", gossip.WithBootstrap(contact))
	if err != nil {
		log.Fatal(err)
	}
	sub, err := topic.Subscribe()
	if err != nil {
		log.Fatal(err)
	}
	for event, err := range sub.Events(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		if m, ok := event.(*gossip.Message); ok {
			fmt.Printf("%s wrote %q\n", m.From, m.Data) // the author, on either side
		}
	}
}

// A gateway ends before its node.
func ExampleNewGateway() {
	topic, err := bridge.Join(h, node, "news", gossip.WithBootstrap(contact))
	if err != nil {
		log.Fatal(err)
	}
	gateway, err := bridge.NewGateway([]*bridge.Topic{topic}, bridge.WithPeers(kubo))
	if err != nil {
		log.Fatal(err)
	}
	<-ctx.Done()
	if err := errors.Join(gateway.Shutdown(context.Background()), node.Shutdown(context.Background())); err != nil {
		log.Print(err)
	}
	fmt.Printf("dropped: %+v\n", gateway.Stats().Dropped)
}
