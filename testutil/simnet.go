package testutil

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/marcopolo/simnet"
)

const (
	defaultLatency = 10 * time.Millisecond
	// pinholeLife is how long a firewall admits answers after the last packet out.
	// It is twice the keep-alive of libp2p's QUIC.
	pinholeLife = 30 * time.Second
)

// simulation hands out the addresses and sockets of a Simnet network.
type simulation struct {
	*router
	ports atomic.Uint32

	mu     sync.Mutex
	ips    uint32
	shared map[string]netip.Addr
}

func startSimulation(cfg config) *simulation {
	latency := cmp.Or(cfg.latency, &latencyRange{defaultLatency, defaultLatency})
	distances := cmp.Or(cfg.regions, &regions{{0}})
	return &simulation{router: startRouter(*latency, *distances), shared: make(map[string]netip.Addr)}
}

// ipFor returns the address that other hosts see a new host's packets come from.
func (s *simulation) ipFor(cfg config) netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ip, ok := s.shared[cfg.sharedIP]; ok {
		return ip
	}
	s.ips++
	ip := [4]byte{10, byte(s.ips >> 16), byte(s.ips >> 8), byte(s.ips)}
	if cfg.public {
		ip[0] = 11
	}
	if cfg.sharedIP != "" {
		s.shared[cfg.sharedIP] = netip.AddrFrom4(ip)
	}
	return netip.AddrFrom4(ip)
}

// ownIP is the address that a host takes for its own. Nothing is routed to one behind a NAT.
func (e *endpoint) ownIP(outside netip.Addr) netip.Addr {
	if e.reach != behindNAT {
		return outside
	}
	ip := outside.As4()
	return netip.AddrFrom4([4]byte{192, 168, ip[2], ip[3]})
}

func (s *simulation) listen(e *endpoint, address netip.AddrPort) net.PacketConn {
	if address.Port() == 0 {
		address = netip.AddrPortFrom(address.Addr(), 1024+uint16(s.ports.Add(1)%60000))
	}
	// libp2p dials the 16-byte form of an IP, and QUIC must see the answer come from it.
	udp := func(ip netip.Addr) *net.UDPAddr {
		return &net.UDPAddr{IP: net.IP(ip.AsSlice()).To16(), Port: int(address.Port())}
	}
	c := &simConn{SimConn: simnet.NewBlockingSimConn(udp(address.Addr())), sim: s, end: e, address: address}
	c.SetLocalAddr(udp(e.ownIP(address.Addr())))
	c.SetUpPacketReceiver(sender{c})
	if e.reach != reachable {
		c.pinholes = make(map[netip.AddrPort]time.Time)
	}
	c.out = e.newOutlet(udp(address.Addr()), func(payload, _ []byte, to *net.UDPAddr) {
		_, _ = c.write(payload, to) // a lost packet, to QUIC
	})
	s.plug(c)
	return c
}

type simConn struct {
	*simnet.SimConn
	sim     *simulation
	end     *endpoint
	address netip.AddrPort // as others see it
	out     *outlet
	// pinholes has the time of the last packet to each address, or is nil with no
	// firewall. The router's lock guards it.
	pinholes map[netip.AddrPort]time.Time
}

func (c *simConn) WriteTo(payload []byte, to net.Addr) (int, error) {
	if c.out.intercept(payload, nil, to) {
		return len(payload), nil
	}
	return c.write(payload, to.(*net.UDPAddr))
}

func (c *simConn) write(payload []byte, to *net.UDPAddr) (int, error) {
	return c.SimConn.WriteTo(payload, label{to, len(payload)})
}

func (c *simConn) admits(from netip.AddrPort, now time.Time) bool {
	return c.pinholes == nil || now.Sub(c.pinholes[from]) < pinholeLife
}

func (c *simConn) Close() error {
	err := c.SimConn.Close() // first, in case the router is blocked on it
	if c.out.close() {
		c.sim.unplug(c)
	}
	return err
}

// A label is a packet's destination and its size, which a simnet.Packet hides.
type label struct {
	*net.UDPAddr
	size int
}

// A sender takes what is written to a socket.
type sender struct{ from *simConn }

func (s sender) RecvPacket(p *simnet.Packet) { s.from.sim.send(s.from, p) }

// testOptions is the test's own options for libp2p, and then Simnet's, which give way to them.
func (e *endpoint) testOptions(opts []libp2p.Option) libp2p.Option {
	return func(cfg *libp2p.Config) error {
		transports := len(cfg.Transports)
		if err := cfg.Apply(opts...); err != nil || e.network.sim == nil {
			return err
		}
		if e.public && (cfg.EnableAutoNATv2 || cfg.EnableService || cfg.NATManager != nil || len(cfg.Transports) > transports) {
			return errors.New("WithPublicAddrs rules out more transports, AutoNAT servers and port mapping, which open real sockets")
		}
		if cfg.ResourceManager == nil && !e.safeguards {
			cfg.ResourceManager = &network.NullResourceManager{}
		}
		return cfg.Apply(libp2p.DisableIdentifyAddressDiscovery()) // it stalls virtual time
	}
}
