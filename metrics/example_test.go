package metrics_test

import (
	"fmt"
	"log"

	"github.com/libp2p/go-libp2p"
	"github.com/prometheus/client_golang/prometheus"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/metrics"
)

func ExampleNewCollector() {
	host, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
	if err != nil {
		log.Fatal(err)
	}
	defer host.Close()
	node, err := gossip.New(host)
	if err != nil {
		log.Fatal(err)
	}
	defer node.Close()

	registry := prometheus.NewRegistry()
	registry.MustRegister(metrics.NewCollector(node))

	// A service would serve the registry with promhttp.HandlerFor.
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	for _, family := range families {
		fmt.Println(family.GetName())
	}
	// Output:
	// libp2p_gossip_dials_total
	// libp2p_gossip_duplicates_total
	// libp2p_gossip_history_bytes
	// libp2p_gossip_queued_bytes
	// libp2p_gossip_scrubbed_total
	// libp2p_gossip_streams
	// libp2p_gossip_streams_ended_total
	// libp2p_gossip_topics
	// libp2p_gossip_warnings_total
}
