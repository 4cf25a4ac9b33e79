package main

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const demoTopic = "demo"

// demoNode is one host of the demo, and the record of what it has read.
type demoNode struct {
	host  host.Host
	node  *gossip.Node
	topic *gossip.Topic

	accounted atomic.Uint64 // messages read, or reported in a gap
	progress  chan struct{} // one slot: accounted has risen
	record    demoRecord    // belongs to read, until it returns
}

// demoRecord is what a subscription saw.
type demoRecord struct {
	last             map[peer.ID]uint64 // each publisher's highest seq
	delivered        int
	gaps, disordered int
	latencies        []time.Duration // of other nodes' messages
}

func newDemoNode() (*demoNode, error) {
	h, err := newHost(libp2p.DisableMetrics(), libp2p.ListenAddrs(ma.StringCast("/ip4/127.0.0.1/tcp/0")))
	if err != nil {
		return nil, err
	}
	node, err := gossip.New(h)
	if err != nil {
		h.Close()
		return nil, err
	}
	return &demoNode{host: h, node: node, progress: make(chan struct{}, 1)}, nil
}

func (n *demoNode) join(contact *demoNode) (*gossip.Subscription, error) {
	var err error
	n.topic, err = n.node.Join(demoTopic, gossip.WithBootstrap(*host.InfoFromHost(contact.host)))
	if err != nil {
		return nil, err
	}
	return n.topic.Subscribe()
}

// read returns when the node has ended.
func (n *demoNode) read(sub *gossip.Subscription) {
	for event, err := range sub.Events(context.Background()) {
		if err != nil {
			return
		}
		n.accounted.Add(n.record.add(n.host.ID(), event))
		select {
		case n.progress <- struct{}{}:
		default:
		}
	}
}

// add returns how many messages the event accounts for.
func (r *demoRecord) add(self peer.ID, event gossip.Event) uint64 {
	switch e := event.(type) {
	case *gossip.Gap:
		r.gaps++
		return e.Count
	case *gossip.Message:
		if e.Seq <= r.last[e.From] {
			r.disordered++
			return 0
		}
		if r.last == nil {
			r.last = make(map[peer.ID]uint64)
		}
		r.last[e.From] = e.Seq
		r.delivered++
		if e.From != self {
			r.latencies = append(r.latencies, time.Since(e.Time))
		}
		return 1
	}
	return 0
}

// await returns when so many messages are accounted for, or ctx ends.
func (n *demoNode) await(ctx context.Context, messages int) {
	for n.accounted.Load() < uint64(messages) {
		select {
		case <-n.progress:
		case <-ctx.Done():
			return
		}
	}
}

// close takes the host away first, so the node can tell nobody.
func (n *demoNode) close() {
	n.host.Close()
	n.node.Close()
}
