package main

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const demoTopic = "demo"

// demoNode is one member of the demo, and the record of what it has read. A restart
// replaces its host, node and topic.
type demoNode struct {
	host   host.Host
	node   *gossip.Node
	topic  *gossip.Topic
	reader sync.WaitGroup

	accounted atomic.Uint64 // messages read, or reported in a gap
	behind    atomic.Bool   // it has resumed, and not yet caught up
	progress  chan struct{} // one slot: those two may have changed

	// These belong to read, while it runs.
	record demoRecord
	cursor gossip.Cursor
}

// demoRecord is what a member's subscriptions saw.
type demoRecord struct {
	last             map[peer.ID]uint64 // each publisher's highest seq
	delivered        int
	gaps, disordered int
	latencies        []time.Duration // of other nodes' live messages
	duplicates       uint64          // payloads that its nodes received again

	resumed  time.Time     // when it restarted; zero unless it is catching up
	past     int           // messages that it read to catch up
	catchUps int           // CaughtUp events
	catchUp  time.Duration // from the restart to the CaughtUp
}

func newDemoNode() *demoNode { return &demoNode{progress: make(chan struct{}, 1)} }

// start joins on a new host, and reads from the cursor if there is one.
func (n *demoNode) start(contact *demoNode) error {
	if n.cursor != nil {
		n.record.resumed = time.Now()
		n.behind.Store(true)
	}
	h, err := newHost(libp2p.DisableMetrics(), libp2p.ListenAddrs(ma.StringCast("/ip4/127.0.0.1/tcp/0")))
	if err != nil {
		return err
	}
	node, err := gossip.New(h)
	if err != nil {
		h.Close()
		return err
	}
	n.host, n.node = h, node
	n.topic, err = node.Join(demoTopic, gossip.WithBootstrap(*host.InfoFromHost(contact.host)), gossip.WithResume(n.cursor))
	if err != nil {
		return err
	}
	sub, err := n.topic.Subscribe()
	if err != nil {
		return err
	}
	n.reader.Go(func() { n.read(sub) })
	return nil
}

// read returns when the node has ended.
func (n *demoNode) read(sub *gossip.Subscription) {
	for event, err := range sub.Events(context.Background()) {
		if err != nil {
			break
		}
		n.accounted.Add(n.record.add(n.host.ID(), event))
		n.behind.Store(!n.record.resumed.IsZero())
		select {
		case n.progress <- struct{}{}:
		default:
		}
	}
	n.cursor = sub.Cursor()
	n.record.duplicates += n.node.Stats().Duplicates
}

// add returns how many messages the event accounts for.
func (r *demoRecord) add(self peer.ID, event gossip.Event) uint64 {
	switch e := event.(type) {
	case *gossip.Gap:
		r.gaps++
		return e.Count
	case *gossip.CaughtUp:
		r.catchUps++
		r.catchUp, r.resumed = time.Since(r.resumed), time.Time{}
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
		if !r.resumed.IsZero() {
			r.past++ // Its age would measure the outage, not the swarm.
		} else if e.From != self {
			r.latencies = append(r.latencies, time.Since(e.Time))
		}
		return 1
	}
	return 0
}

// await returns when so many messages are accounted for and the node has caught up, or ctx ends.
func (n *demoNode) await(ctx context.Context, messages int) {
	for n.accounted.Load() < uint64(messages) || n.behind.Load() {
		select {
		case <-n.progress:
		case <-ctx.Done():
			return
		}
	}
}

// close takes the host away first, so the node can tell nobody.
func (n *demoNode) close() {
	if n.host == nil {
		return // It never started.
	}
	n.host.Close()
	n.node.Close()
	n.reader.Wait()
}
