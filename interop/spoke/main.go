// Spoke is a member of a topic that admits one neighbour only, its hub. The tests
// build it against the released library, whose command cannot be kept from
// linking with whomever it hears of. So it may use only the released API.
//
//	spoke TOPIC HUB_MULTIADDR
//
// It publishes each line of stdin, and reports as gossip sub --json does.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: spoke TOPIC HUB_MULTIADDR")
	}
	hub := must(peer.AddrInfoFromString(os.Args[2]))
	h := must(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableRelay()))
	onlyHub := gossip.WithAdmission(func(p peer.ID) bool { return p == hub.ID })
	topic := must(must(gossip.New(h)).Join(os.Args[1], gossip.WithBootstrap(*hub), onlyHub))
	sub := must(topic.Subscribe())
	log.Printf("listening on %s/p2p/%s", h.Addrs()[0], h.ID())

	go report(sub)
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(nil, 2*gossip.DefaultMaxMessageSize)
	for lines.Scan() {
		check(topic.Publish(context.Background(), lines.Bytes()))
	}
	check(lines.Err())
	check(topic.Leave(context.Background()))
}

func report(sub *gossip.Subscription) {
	out := json.NewEncoder(os.Stdout)
	for event, err := range sub.Events(context.Background()) {
		if err != nil {
			return
		}
		switch e := event.(type) {
		case *gossip.Message:
			check(out.Encode(map[string]any{"type": "message", "from": e.From, "data": string(e.Data)}))
		case *gossip.Gap:
			check(out.Encode(map[string]any{"type": "gap", "from": e.From.String(), "count": e.Count, "reason": e.Reason.String()}))
		case *gossip.NeighborUp:
			check(out.Encode(map[string]any{"type": "neighbor_up", "peer": e.Peer}))
		case *gossip.NeighborDown:
			check(out.Encode(map[string]any{"type": "neighbor_down", "peer": e.Peer, "reason": e.Reason.String()}))
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
