package testutil

import (
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
)

// TB is the part of [testing.TB] that this package needs, so that property
// testers fit too. Whatever cannot be set up ends the test with Fatalf.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// Transport says how the hosts of a [Network] reach each other.
type Transport string

// All but Simnet use real sockets on 127.0.0.1, and libp2p's default limits.
const (
	TCP          Transport = "tcp"
	QUIC         Transport = "quic"
	WebSocket    Transport = "websocket"
	WebTransport Transport = "webtransport"

	// Simnet is QUIC on a network in memory, by default with a private IP address for
	// each host and no resource limits. Use it under [testing/synctest], where waiting is free.
	//
	// With -race, GOMAXPROCS is 1 while such a network exists, because the race
	// detector of Go 1.26 can crash under synctest otherwise. It still finds races.
	Simnet Transport = "simnet"
)

// Network is a set of hosts and the links between them. Its methods are safe
// for concurrent use.
type Network struct {
	t         TB
	transport Transport
	defaults  []Option
	sim       *simulation // nil on loopback
	faults    atomic.Pointer[faultTable]

	mu       sync.Mutex
	hosts    map[*Host]struct{}         // running ones only, so that churn frees memory
	ids      []peer.ID                  // of every host so far, for CheckClean
	sockets  map[netip.AddrPort]peer.ID // who owns each UDP address
	unpaired map[portPair]*streamConn   // connections whose far end is yet to show up
}

// NewNetwork returns a network with no hosts. Its options apply to every host.
//
// The test's cleanup closes the nodes, then the hosts, and leaves no goroutine
// running. Cleanups run last to first, so register a leak check before this call.
func NewNetwork(t TB, transport Transport, opts ...Option) *Network {
	t.Helper()
	cfg := newConfig(opts)
	switch {
	case listenFormats[transport] == "":
		t.Fatalf("testutil: unknown transport %q", transport)
	case cfg.key != nil:
		t.Fatalf("testutil: WithKey is for one host, not for a network")
	case cfg.latency != nil && transport != Simnet:
		t.Fatalf("testutil: WithLatency needs Simnet, not %s", transport)
	case cfg.latency != nil && (cfg.latency.least < 0 || cfg.latency.most < cfg.latency.least):
		t.Fatalf("testutil: WithLatency(%v, %v) is not a range of delays", cfg.latency.least, cfg.latency.most)
	}
	cfg.check(t, transport)

	n := &Network{
		t:         t,
		transport: transport,
		defaults:  opts,
		hosts:     make(map[*Host]struct{}),
		sockets:   make(map[netip.AddrPort]peer.ID),
		unpaired:  make(map[portPair]*streamConn),
	}
	n.faults.Store(&faultTable{links: map[peerPair]fault{}, replaced: make(chan struct{})})
	if transport == Simnet {
		if raceDetector {
			t.Cleanup(oneThread.hold())
		}
		n.sim = startSimulation(cfg)
	}
	t.Cleanup(n.close)
	return n
}

// AddHost starts a host with no gossip node and no connections.
func (n *Network) AddHost(opts ...Option) *Host {
	n.t.Helper()
	if newConfig(opts).latency != nil {
		n.t.Fatalf("testutil: WithLatency is for a network, not for one host")
	}
	if newConfig(opts).regions != nil {
		n.t.Fatalf("testutil: WithRegions is for a network, not for one host")
	}
	cfg := newConfig(slices.Concat(n.defaults, opts))
	cfg.check(n.t, n.transport)
	return n.start(cfg, n.freshAddress(cfg))
}

// freshAddress leaves the port to be chosen on listening.
func (n *Network) freshAddress(cfg config) netip.AddrPort {
	if n.sim != nil {
		return netip.AddrPortFrom(n.sim.ipFor(cfg), 0)
	}
	return netip.MustParseAddrPort("127.0.0.1:0")
}

func (n *Network) running() []*Host {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.Collect(maps.Keys(n.hosts))
}

func (n *Network) close() {
	n.Heal() // a write stuck on a frozen link would hold up its host
	hosts := n.running()
	for _, step := range []func(*Host){(*Host).closeNodes, func(h *Host) { h.Close() }} {
		var wg sync.WaitGroup
		for _, h := range hosts {
			wg.Go(func() { step(h) })
		}
		wg.Wait()
	}
	if n.sim != nil {
		n.sim.stop()
	}
}
