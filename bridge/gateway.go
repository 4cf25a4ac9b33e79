package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/redial"
)

var log = logging.Logger("gossip")

// Gateway carries bridged topics between the swarm and libp2p pubsub peers,
// to which it looks like a floodsub node. Its methods are safe for concurrent use.
type Gateway struct {
	host   host.Host
	dialer *redial.Dialer
	config config
	topics map[string]*Topic // by pubsub name
	seen   seenSet
	tally  tally

	reminder reminder

	// A graceful end takes these steps in order; abort takes them all at once.
	importing   context.Context // ends when pubsub's messages are no longer taken
	stopImports context.CancelFunc
	exporters   sync.WaitGroup  // one per topic, until its subscription ends
	exporting   context.Context // ends when nothing more will be queued
	stopExports context.CancelFunc
	workers     sync.WaitGroup // the readers and writers of links
	running     context.Context
	abort       context.CancelFunc

	ending sync.Once

	mu    sync.Mutex // guards links, and the fields of each that say so
	links map[peer.ID]*link
}

// NewGateway starts a gateway for topics, which must share a host. It takes
// over the handles and leaves them when it ends, so an application that also
// publishes or reads should join again for a handle of its own. After an error,
// the handles are still the caller's to leave.
//
// Pubsub has no secrets. A gateway for a topic joined with [gossip.WithSecret] lets
// every pubsub peer read it, publish to it and learn its name.
//
// A host has room for one floodsub handler. NewGateway fails if it already runs
// another gateway, or go-libp2p-pubsub.
func NewGateway(topics []*Topic, opts ...Option) (*Gateway, error) {
	g := &Gateway{
		config: config{pace: DefaultPace},
		topics: make(map[string]*Topic),
		links:  make(map[peer.ID]*link),
	}
	if err := g.configure(topics, opts); err != nil {
		return nil, fmt.Errorf("start a gateway: %w", err)
	}
	subscriptions, err := subscribeAll(topics)
	if err != nil {
		return nil, fmt.Errorf("start a gateway: %w", err)
	}

	g.running, g.abort = context.WithCancel(context.Background())
	g.importing, g.stopImports = context.WithCancel(g.running)
	g.exporting, g.stopExports = context.WithCancel(g.running)
	g.mu.Lock()
	for id, addrs := range addrsByPeer(g.config.peers) {
		if id != g.host.ID() {
			g.addLink(peer.AddrInfo{ID: id, Addrs: addrs}, true)
		}
	}
	g.mu.Unlock()
	for _, s := range subscriptions {
		g.exporters.Go(func() { g.export(s) })
	}
	g.host.SetStreamHandler(floodsubID, g.serve)
	return g, nil
}

func (g *Gateway) configure(topics []*Topic, opts []Option) error {
	if len(topics) == 0 || slices.Contains(topics, nil) {
		return errors.New("it needs at least one topic, and no nil one")
	}
	g.host, g.dialer = topics[0].host, redial.New(topics[0].host)
	for _, t := range topics {
		if t.host.ID() != g.host.ID() {
			return fmt.Errorf("topics %q and %q are on different hosts", topics[0], t)
		}
		if g.topics[t.name] != nil {
			return fmt.Errorf("topic %q is given twice", t)
		}
		g.topics[t.name] = t
	}
	for i, opt := range opts {
		if opt == nil {
			return fmt.Errorf("option %d is nil", i+1)
		}
		if err := opt(&g.config); err != nil {
			return err
		}
	}
	if slices.Contains(g.host.Mux().Protocols(), floodsubID) {
		return fmt.Errorf("the host already handles %s, for go-libp2p-pubsub or another gateway: "+
			"give the gateway a host of its own", floodsubID)
	}
	return nil
}

func subscribeAll(topics []*Topic) ([]*gossip.Subscription, error) {
	var all []*gossip.Subscription
	for _, t := range topics {
		s, err := t.inner.Subscribe()
		if err != nil {
			for _, s := range all {
				s.Close()
			}
			return nil, err
		}
		all = append(all, s)
	}
	return all, nil
}

func addrsByPeer(peers []peer.AddrInfo) map[peer.ID][]ma.Multiaddr {
	addrs := make(map[peer.ID][]ma.Multiaddr)
	for _, p := range peers {
		addrs[p.ID] = append(addrs[p.ID], p.Addrs...)
	}
	return addrs
}

// Peers returns the pubsub peers that the gateway can send a topic's messages
// to right now, given the topic's pubsub name.
func (g *Gateway) Peers(topic string) []peer.ID {
	g.mu.Lock()
	defer g.mu.Unlock()
	var peers []peer.ID
	for id, l := range g.links {
		if l.open && l.topics[topic] {
			peers = append(peers, id)
		}
	}
	slices.Sort(peers)
	return peers
}

// Stats returns the gateway's counters. It also works after the end.
func (g *Gateway) Stats() Stats {
	g.mu.Lock()
	defer g.mu.Unlock()
	stats := g.tally.snapshot()
	for _, l := range g.links {
		stats.Queued += l.queue.length
		if l.open && l.inbound == nil {
			stats.Silent++
		}
		if l.open && l.limited {
			stats.Limited++
		}
	}
	return stats
}

// Shutdown stops taking messages from pubsub, leaves the topics, and sends what
// is queued at the usual pace. Call it before the node's Shutdown. Its error
// matches [gossip.ErrUndelivered] if no neighbour confirmed some message from
// pubsub, and ctx.Err() or [gossip.ErrClosed] if ctx or Close cut it short.
// Ending a gateway again does nothing, and returns nil.
func (g *Gateway) Shutdown(ctx context.Context) (err error) {
	defer context.AfterFunc(ctx, g.abort)()
	g.ending.Do(func() {
		defer g.abort()
		if err = g.end(); g.running.Err() != nil {
			err = errors.Join(err, fmt.Errorf("shut the gateway down: %w", cmp.Or(ctx.Err(), gossip.ErrClosed)))
		}
	})
	return err
}

// Close ends the gateway at once, even during Shutdown, and counts what was
// queued as unsent. It closes neither the node nor the host.
func (g *Gateway) Close() (err error) {
	g.abort()
	g.ending.Do(func() { err = g.end() })
	return err
}

func (g *Gateway) end() error {
	g.host.RemoveStreamHandler(floodsubID)
	g.mu.Lock()
	g.stopImports() // under the lock, so that no worker starts from here on
	g.mu.Unlock()

	var errs []error
	for _, t := range g.topics {
		// Being cut short is a failure only if it cost a message.
		if err := t.Leave(g.running); g.running.Err() == nil || errors.Is(err, gossip.ErrUndelivered) {
			errs = append(errs, err)
		}
	}
	g.exporters.Wait()
	g.stopExports()
	g.workers.Wait()
	g.reminder.close(g.host)
	return errors.Join(errs...)
}

// export queues a topic's messages for pubsub until its subscription ends.
func (g *Gateway) export(s *gossip.Subscription) {
	defer s.Close()
	for event, err := range s.Events(g.running) {
		if err != nil {
			return
		}
		switch event := event.(type) {
		case *gossip.Gap:
			g.tally.gap(event)
		case *gossip.Message:
			if oneHop := event.Seq == 0; !oneHop {
				g.exportMessage(event)
			}
		}
	}
}

func (g *Gateway) exportMessage(m *gossip.Message) {
	e, err := carried(m)
	if err == nil {
		err = g.seen.admit(e)
	}
	switch {
	case errors.Is(err, errDuplicate) && m.From == g.host.ID():
		// We hear our own imports.
	case err != nil:
		g.tally.refused(err)
	case g.flood(e, e.encode(), "") == 0:
		g.tally.add(&g.tally.Dropped.Unsent, 1)
	}
}

// importMessage publishes in the swarm what a pubsub peer sent, and relays it to
// our other pubsub peers, since its echo from the swarm will count as seen.
func (g *Gateway) importMessage(source peer.ID, encoded []byte) error {
	e, err := parseEnvelope(encoded)
	if err != nil {
		return err
	}
	t := g.topics[string(e.topic)]
	if t == nil {
		return nil
	}
	if err := g.seen.admit(e); err != nil {
		return err
	}
	if err := g.importing.Err(); err != nil {
		return err
	}
	encoded = e.encode()
	if err := t.inner.Publish(g.importing, encoded, gossip.WithReceipt(g.settleImport)); err != nil {
		return err
	}
	g.tally.add(&g.tally.ToSwarm, 1)
	g.flood(e, encoded, source)
	return nil
}

func (g *Gateway) settleImport(err error) {
	if err != nil {
		g.tally.add(&g.tally.Dropped.Undelivered, 1)
	}
}

// flood queues a message for each subscribed peer but its source and its
// author, and returns how many peers are subscribed.
func (g *Gateway) flood(e *envelope, encoded []byte, source peer.ID) (subscribed int) {
	author, frame := peer.ID(e.from), publishFrame(encoded)
	g.mu.Lock()
	defer g.mu.Unlock()
	for id, l := range g.links {
		if !l.topics[string(e.topic)] {
			continue
		}
		subscribed++
		if id != source && id != author {
			l.enqueue(author, e.sequence(), frame)
		}
	}
	return subscribed
}
