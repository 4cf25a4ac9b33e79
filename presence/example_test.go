package presence_test

import (
	"context"
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/presence"
)

// Alice watches Bob come, change his status and go.
func Example() {
	ctx := context.Background()
	aliceHost, alice := enter("alice")
	defer aliceHost.Close()
	bobHost, bob := enter("bob", gossip.WithBootstrap(*host.InfoFromHost(aliceHost)))
	defer bobHost.Close()

	for event, err := range alice.Events(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		// Anyone can say that he is Bob. A real program shows event.ID beside the name.
		fmt.Printf("%q %v; members: %d\n", event.Meta, event.Kind, len(alice.Members()))
		switch event.Kind {
		case presence.Joined:
			err = bob.Update([]byte("bob, at lunch"))
		case presence.Changed:
			err = bob.Leave(ctx)
		case presence.Left:
			err = alice.Leave(ctx) // This ends the loop.
		}
		if err != nil {
			log.Fatal(err)
		}
	}
	// Output:
	// "bob" joined; members: 2
	// "bob, at lunch" changed; members: 2
	// "bob, at lunch" left; members: 1
}

func enter(name string, opts ...gossip.TopicOption) (host.Host, *presence.Group) {
	h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
	if err != nil {
		log.Fatal(err)
	}
	node, err := gossip.New(h)
	if err != nil {
		log.Fatal(err)
	}
	group, err := presence.Join(h, node, "room", []byte(name), opts...)
	if err != nil {
		log.Fatal(err)
	}
	return h, group
}
