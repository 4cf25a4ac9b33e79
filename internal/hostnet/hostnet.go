// Package hostnet is all that a node does to its libp2p host beyond a stream:
// mounting, dialling, its own addresses, connections, the host's events, and discovery.
//
// It reads and writes no frame and knows no topic's state. Its methods may block
// in the host, so call none under a lock but Self and Dialable.
package hostnet

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/discovery"
	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"
	"github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/redial"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// mounting makes the check for another handler and our own registration one step.
var mounting sync.Mutex

// Config is what a Host is made with.
type Config struct {
	Protocol     protocol.ID
	Key          crypto.PrivKey
	LimitedConns bool
	Discovery    discovery.Discovery // may be nil
	Tasks        *task.Group
	Log          *fault.PeerLog
}

// A Node is what is mounted. It is called with no lock held that it could need.
type Node interface {
	// Accept serves an inbound stream.
	Accept(network.Stream)
	// Identified tells of a connected peer that handles the protocol.
	Identified(peer.ID)
	// DialableChanged tells that [Host.Dialable] has another answer.
	DialableChanged()
	// HostClosed tells that the application has closed the host.
	HostClosed()
	// Talks reports whether there is a stream with the peer, or one is being opened.
	Talks(peer.ID) bool
	// Needs reports whether a topic needs the peer.
	Needs(peer.ID) bool
}

// A Host is a libp2p host, as one node uses it.
type Host struct {
	raw  host.Host
	cfg  Config
	node Node
	self atomic.Pointer[wire.Contact]
	ctx  context.Context // Mount's

	dialer      *redial.Dialer
	reach       reach
	flights     flights
	conns       conns
	identified  identified
	discovering chan struct{} // a slot for each call of the discovery
}

// New does nothing to the host until Mount.
func New(h host.Host, cfg Config, node Node) *Host {
	n := &Host{raw: h, cfg: cfg, node: node, dialer: redial.New(h), discovering: make(chan struct{}, maxDiscoveryCalls)}
	n.conns.host, n.flights.byPeer = n, make(map[peer.ID]*flight)
	n.dialer.Unwanted = n.conns.isUnwanted
	return n
}

// Mount sets the handler, and follows the host's peers, addresses and end until ctx ends.
func (h *Host) Mount(ctx context.Context) error {
	mounting.Lock()
	defer mounting.Unlock()
	if slices.Contains(h.raw.Mux().Protocols(), h.cfg.Protocol) {
		return fmt.Errorf("the host already handles %s: close the other node first, or use WithProtocolID", h.cfg.Protocol)
	}
	var closed <-chan struct{} // stays nil for a mock network
	if swarm, ok := h.raw.Network().(interface{ Done() <-chan struct{} }); ok {
		closed = swarm.Done()
	}
	select {
	case <-closed:
		return errors.New("the host is closed")
	default:
	}
	if err := h.signAddrs(); err != nil {
		return err
	}
	kinds := []any{new(event.EvtPeerIdentificationCompleted), new(event.EvtLocalAddressesUpdated)}
	events, err := h.raw.EventBus().Subscribe(kinds, eventbus.Name("gossip")) // The name labels the host's metrics.
	if err != nil {
		return fmt.Errorf("subscribe to the host's events: %w", err)
	}
	h.ctx = ctx
	h.raw.SetStreamHandler(h.cfg.Protocol, func(s network.Stream) { h.cfg.Tasks.Run(func() { h.node.Accept(s) }) })
	h.cfg.Tasks.Go(func() { h.watch(ctx, events, closed) })
	return nil
}

// Unmount removes the handler, and closes every connection that only we needed.
func (h *Host) Unmount() {
	h.flights.close()
	h.conns.close()
	h.raw.RemoveStreamHandler(h.cfg.Protocol)
}

// ID returns the host's peer ID.
func (h *Host) ID() peer.ID { return h.raw.ID() }

// Self returns our signed addresses.
func (h *Host) Self() wire.Contact { return *h.self.Load() }

// signAddrs signs what the host would publish itself. Its Addrs ignores the setting that
// keeps private addresses private, and its own entry in the peerstore obeys it.
func (h *Host) signAddrs() error {
	published := h.raw.Peerstore().Addrs(h.raw.ID())
	addrs := slices.DeleteFunc(slices.Clone(h.raw.Addrs()), func(a multiaddr.Multiaddr) bool {
		return !manet.IsPublicAddr(a) && !multiaddr.Contains(published, a)
	})
	self, err := wire.SealRecord(h.cfg.Key, peer.AddrInfo{ID: h.raw.ID(), Addrs: addrs})
	if err != nil {
		return fmt.Errorf("sign the host's addresses: %w", err)
	}
	h.reach.privateOnly.Store(!slices.ContainsFunc(addrs, manet.IsPublicAddr))
	h.self.Store(&self)
	return nil
}

// Protect makes the connection manager agree with whether a topic needs p now.
func (h *Host) Protect(p peer.ID) { h.conns.protect(p) }

// Forget undoes what talking to p did to the host.
func (h *Host) Forget(p peer.ID) {
	h.conns.protect(p)
	h.conns.unused(p)
	h.conns.noteUnwanted(p)
}
