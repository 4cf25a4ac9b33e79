package testutil

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	rsaBits     = 2048 // the least that libp2p accepts; other key types ignore it
	dialTimeout = 30 * time.Second
)

// Host is a real libp2p host whose traffic obeys the links of its [Network].
type Host struct {
	host.Host

	end     *endpoint
	cfg     config
	address netip.AddrPort

	mu    sync.Mutex
	nodes []io.Closer
}

// endpoint is what sockets know of a host. They outlive it, and must not keep
// it from being collected.
type endpoint struct {
	network *Network
	id      peer.ID
	killed  atomic.Bool

	site
	up, down line
}

func (n *Network) start(cfg config, address netip.AddrPort) *Host {
	n.t.Helper()
	h, err := n.newHost(cfg, address)
	if err != nil {
		n.t.Fatalf("testutil: start a %s host: %v", n.transport, err)
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.hosts[h] = struct{}{}
	n.ids = append(n.ids, h.ID())
	return h
}

func (n *Network) newHost(cfg config, address netip.AddrPort) (*Host, error) {
	var err error
	if cfg.key == nil {
		if cfg.key, _, err = crypto.GenerateKeyPair(cfg.keyType, rsaBits); err != nil {
			return nil, fmt.Errorf("generate a key of type %d: %w", cfg.keyType, err)
		}
	}
	id, err := peer.IDFromPrivateKey(cfg.key)
	if err != nil {
		return nil, err
	}

	end := &endpoint{network: n, id: id, site: cfg.site, up: line{rate: cfg.bandwidth}, down: line{rate: cfg.bandwidth}}
	inner, err := libp2p.New(
		libp2p.Identity(cfg.key),
		libp2p.DisableMetrics(),
		end.transportOptions(address),
		end.testOptions(cfg.host),
	)
	if err != nil {
		return nil, err
	}
	for _, listening := range inner.Network().ListenAddresses() {
		if port := portOf(listening); port != 0 {
			address = netip.AddrPortFrom(address.Addr(), port)
		}
	}
	return &Host{Host: inner, end: end, cfg: cfg, address: address}, nil
}

// Info returns the host's ID and addresses.
func (h *Host) Info() peer.AddrInfo {
	return *host.InfoFromHost(h)
}

// Dial connects to other directly, whatever back-off earlier failures have left,
// and ends the test if it cannot.
func (h *Host) Dial(other *Host) {
	t := h.end.network.t
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), dialTimeout)
	defer cancel()
	if err := h.Connect(network.WithForceDirectDial(ctx, "testutil"), other.Info()); err != nil {
		t.Fatalf("testutil: dial %s from %s: %v", other.ID(), h.ID(), err)
	}
}

// Close closes the host in the ordinary way, which its peers notice.
func (h *Host) Close() error {
	n := h.end.network
	n.mu.Lock()
	delete(n.hosts, h)
	n.mu.Unlock()
	return h.Host.Close()
}

// Kill stops the host and its nodes as a power cut would. Not one more byte
// leaves it, so its connections look alive to its peers until they time out.
func (h *Host) Kill() {
	h.end.killed.Store(true)
	h.Close()
	h.closeNodes()
}

// Restart kills the host if it is running, and returns a new one with the same
// key, options and address.
func (h *Host) Restart() *Host {
	h.end.network.t.Helper()
	h.Kill()
	return h.end.network.start(h.cfg, h.address)
}

// RestartElsewhere is like [Host.Restart], but with a new port on loopback and
// a new IP address on [Simnet], or a new port there if it shares its address.
func (h *Host) RestartElsewhere() *Host {
	n := h.end.network
	n.t.Helper()
	h.Kill()
	for {
		moved := n.start(h.cfg, n.freshAddress(h.cfg))
		if moved.address != h.address || h.address.Port() == 0 {
			return moved
		}
		moved.Close() // the system handed out the old port again
	}
}

func (h *Host) closeNodes() {
	h.mu.Lock()
	nodes := h.nodes
	h.nodes = nil
	h.mu.Unlock()
	for _, node := range nodes {
		node.Close()
	}
}
