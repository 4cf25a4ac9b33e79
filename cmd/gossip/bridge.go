package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
)

const (
	floodsubID = "/floodsub/1.0.0"
	// reportInterval bounds how much a flood of bad messages can make us print.
	reportInterval = 500 * time.Millisecond
	// silenceTimeout leaves the gateway time to get a peer's stream back by itself.
	silenceTimeout = 10 * reportInterval
)

// dropCauses names the counters of bridge.Drops, for people and for metrics.
var dropCauses = []struct {
	name, hint string
	count      func(bridge.Drops) uint64
}{
	{"unsigned", "", func(d bridge.Drops) uint64 { return d.Unsigned }},
	{"forged", "", func(d bridge.Drops) uint64 { return d.Forged }},
	{"malformed", "", func(d bridge.Drops) uint64 { return d.Malformed }},
	{"oversized", "", func(d bridge.Drops) uint64 { return d.Oversized }},
	{"undelivered", " (no neighbor confirmed)", func(d bridge.Drops) uint64 { return d.Undelivered }},
	{"missed", " (a gap in the swarm)", func(d bridge.Drops) uint64 { return d.Missed }},
	{"overflowed", " (more than --pace lets through)", func(d bridge.Drops) uint64 { return d.Overflowed }},
	{"unsent", " (no pubsub peer to take them)", func(d bridge.Drops) uint64 { return d.Unsent }},
}

type bridgeCommand struct {
	nodeFlags
	pubsubPeers []string
	pace        time.Duration
	expose      bool
}

func newBridgeCommand(force context.Context) *cobra.Command {
	c := bridgeCommand{nodeFlags: nodeFlags{bridged: true}}
	cmd := &cobra.Command{
		Use:   "bridge TOPIC",
		Short: "Carry a topic to and from libp2p pubsub",
		Long: `Carry a topic both ways between a swarm and libp2p pubsub peers, such as gossipsub
nodes or Kubo. Authors and their signatures are kept.

Members of the swarm take part with --bridged. A topic may have several gateways.`,
		Example: `  gossip bridge news --pubsub-peer "$KUBO_ADDR"

  # Elsewhere, with an address that the gateway has printed
  gossip chat news --bridged --peer "$ADDR"`,
		Args: c.topicArgs(false),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(force, cmd, args[0]) },
	}
	cmd.Flags().StringArrayVar(&c.pubsubPeers, "pubsub-peer", nil, "connect to the pubsub node at `MULTIADDR` (repeatable, or comma-separated)")
	cmd.Flags().DurationVar(&c.pace, "pace", bridge.DefaultPace, "leave `DURATION` between one author's messages to pubsub")
	c.register(cmd)
	cmd.Flags().BoolVar(&c.expose, "expose", false, "with --secret, agree that pubsub peers, who need no secret, read and write the topic")
	return cmd
}

func (c *bridgeCommand) run(force context.Context, cmd *cobra.Command, name string) error {
	peers, err := parsePeers("--pubsub-peer", c.pubsubPeers)
	if err != nil {
		return err
	}
	switch private := c.secretFile != ""; {
	case c.pace < 0 || c.pace > time.Second:
		return usagef("--pace %v is not between 0s and 1s", c.pace)
	case private && !c.expose:
		return usagef("pubsub has no secrets, so any peer that reaches this gateway or its pubsub network " +
			"could read the private topic, publish to it and learn its name: add --expose if you want that")
	case c.expose && !private:
		return usagef("--expose is for a private topic, and there is no --secret")
	}
	s, err := startSession(cmd, &c.nodeFlags, []string{name})
	if err != nil {
		return err
	}
	defer s.close()
	gateway, err := bridge.NewGateway([]*bridge.Topic{s.bridged}, bridge.WithPeers(peers...), bridge.WithPace(c.pace))
	if err != nil {
		return err
	}
	defer gateway.Close()
	registerGatewayMetrics(s.registry, gateway)
	if len(peers) == 0 {
		s.console.printf("no --pubsub-peer was given, so pubsub nodes must connect to us")
	}
	report := &gatewayReport{session: s, gateway: gateway}
	for _, p := range peers {
		s.helpers.Go(func() { report.checkPubsubPeer(p) })
	}

	for ticks := time.Tick(reportInterval); cmd.Context().Err() == nil; {
		select {
		case <-ticks:
			report.peers()
			report.drops()
			report.imports()
		case <-cmd.Context().Done():
		}
	}

	done := s.noteIfSlow("sending what is queued")
	err = gateway.Shutdown(force)
	done()
	report.drops()
	stats := gateway.Stats()
	s.console.printf("carried %s to the swarm and %d to pubsub peers", plural(stats.ToSwarm, "message"), stats.ToPubsub)
	return errors.Join(err, s.shutdown(force))
}

// gatewayReport prints what has changed since it last looked.
type gatewayReport struct {
	*session
	gateway                  *bridge.Gateway
	neighbors, pubsubPeers   []peer.ID
	dropped                  bridge.Drops
	uncertain, interruptions uint64
	silentFor                time.Duration // how long some pubsub peer has been silent
}

// checkPubsubPeer tells the user if a peer from --pubsub-peer is of no use.
func (r *gatewayReport) checkPubsubPeer(p peer.AddrInfo) {
	if !r.checkPeer(p, floodsubID) {
		return
	}
	select {
	case <-r.ctx.Done():
	case <-time.After(joinTimeout):
		switch {
		case slices.Contains(r.gateway.Peers(r.name), p.ID):
		case r.host.Network().Connectedness(p.ID) == network.Limited:
			r.console.printf("reached %s, but only through a relay with limits, which pubsub does not use: "+
				"it needs a direct connection, or a relay without limits", p.ID)
		default:
			r.console.printf("reached %s, but it has not subscribed to %q, and relays nothing until it does", p.ID, r.name)
		}
	}
}

func (r *gatewayReport) peers() {
	r.neighbors = r.changes("neighbor", r.neighbors, r.topic.Neighbors())
	r.pubsubPeers = r.changes("pubsub peer", r.pubsubPeers, r.gateway.Peers(r.name))
}

func (r *gatewayReport) changes(role string, before, now []peer.ID) []peer.ID {
	for _, p := range before {
		if !slices.Contains(now, p) {
			r.console.printf("%s down: %s", role, p)
		}
	}
	for _, p := range now {
		if !slices.Contains(before, p) {
			r.console.printf("%s up: %s", role, p)
		}
	}
	return now
}

func (r *gatewayReport) drops() {
	stats := r.gateway.Stats()
	now := stats.Dropped
	var news []string
	for _, cause := range dropCauses {
		if n := cause.count(now) - cause.count(r.dropped); n > 0 {
			news = append(news, fmt.Sprintf("%d %s%s", n, cause.name, cause.hint))
		}
	}
	if len(news) > 0 {
		r.console.printf("dropped: %s", strings.Join(news, ", "))
	}
	if n := stats.Uncertain - r.uncertain; n > 0 {
		r.console.printf("%s in the swarm; messages may have been lost", plural(n, "uncertain gap"))
	}
	r.dropped, r.uncertain = now, stats.Uncertain
}

// imports reports the losses on the way from pubsub, which no drop counts.
func (r *gatewayReport) imports() {
	stats := r.gateway.Stats()
	if n := stats.Interruptions - r.interruptions; n > 0 {
		r.console.printf("%s from pubsub broke; messages may have been lost", plural(n, "stream"))
	}
	r.interruptions = stats.Interruptions
	if stats.Silent == 0 {
		r.silentFor = 0
	} else if r.silentFor += reportInterval; r.silentFor == silenceTimeout {
		r.console.printf("no stream from %s, so nothing comes from there; still asking", plural(uint64(stats.Silent), "pubsub peer"))
	}
}

func registerGatewayMetrics(registry *prometheus.Registry, gateway *bridge.Gateway) {
	counter := func(name, help string, labels prometheus.Labels, read func(bridge.Stats) uint64) {
		opts := prometheus.CounterOpts{Name: "libp2p_gossip_bridge_" + name, Help: help, ConstLabels: labels}
		registry.MustRegister(prometheus.NewCounterFunc(opts, func() float64 { return float64(read(gateway.Stats())) }))
	}
	const carried = "Messages that the gateway has carried."
	counter("carried_total", carried, prometheus.Labels{"to": "swarm"}, func(s bridge.Stats) uint64 { return s.ToSwarm })
	counter("carried_total", carried, prometheus.Labels{"to": "pubsub"}, func(s bridge.Stats) uint64 { return s.ToPubsub })
	counter("interruptions_total", "Streams from pubsub peers that broke.", nil, func(s bridge.Stats) uint64 { return s.Interruptions })
	counter("uncertain_gaps_total", "Gaps in the swarm that may have cost messages.", nil, func(s bridge.Stats) uint64 { return s.Uncertain })
	registry.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "libp2p_gossip_bridge_silent_peers", Help: "Pubsub peers that have no stream to the gateway."},
		func() float64 { return float64(gateway.Stats().Silent) }))
	for _, cause := range dropCauses {
		counter("dropped_total", "Messages that the gateway has dropped.", prometheus.Labels{"cause": cause.name},
			func(s bridge.Stats) uint64 { return cause.count(s.Dropped) })
	}
}
