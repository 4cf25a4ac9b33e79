package gossip_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

func Example() {
	ctx := context.Background()
	hostA := check(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
	defer hostA.Close()
	hostB := check(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
	defer hostB.Close()

	// Mount a node on a host, join a topic, and subscribe.
	a := check(gossip.New(hostA))
	defer a.Close()
	sub := check(check(a.Join("news")).Subscribe())

	// Join through any member, and publish without waiting.
	b := check(gossip.New(hostB))
	defer b.Close()
	topic := check(b.Join("news", gossip.WithBootstrap(*host.InfoFromHost(hostA))))
	if err := topic.Publish(ctx, []byte("hello")); err != nil {
		log.Fatal(err)
	}
	if err := topic.Leave(ctx); err != nil { // Nil means that it was confirmed.
		log.Fatal(err)
	}

	for event, err := range sub.Events(ctx) {
		switch e := check(event, err).(type) {
		case *gossip.Message:
			fmt.Printf("message %d: %s\n", e.Seq, e.Data)
		case *gossip.Gap:
			fmt.Printf("missed %d: %v\n", e.Count, e.Reason)
		case *gossip.NeighborDown:
			fmt.Println("neighbour", e.Reason)
			return
		}
	}
	// Output:
	// message 1: hello
	// neighbour left
}

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
