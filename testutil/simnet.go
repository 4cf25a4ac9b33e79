package testutil

import (
	"encoding/binary"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/marcopolo/simnet"
)

const defaultLatency = 10 * time.Millisecond

// simulation uses simnet's router directly. Its Simnet type would keep two
// goroutines for every host that ever ran, which a leak test would count.
type simulation struct {
	router  simnet.VariableLatencyRouter
	routing sync.WaitGroup
	ips     atomic.Uint32
	ports   atomic.Uint32
}

type latencyRange struct{ least, most time.Duration }

// of draws from the range with the packet's link as the seed.
func (r *latencyRange) of(p *simnet.Packet) time.Duration {
	number := func(addr net.Addr) uint64 {
		return uint64(binary.BigEndian.Uint32(addr.(*net.UDPAddr).IP.To16()[12:]))
	}
	from, to := number(p.From), number(p.To)
	draw := rand.NewPCG(min(from, to), max(from, to)).Uint64()
	return r.least + time.Duration(draw%uint64(r.most-r.least+1))
}

func startSimulation(latency *latencyRange) *simulation {
	if latency == nil {
		latency = &latencyRange{defaultLatency, defaultLatency}
	}
	s := new(simulation)
	s.router.LatencyFunc = latency.of
	s.router.CloseSignal = make(chan struct{})
	s.router.Start(&s.routing)
	return s
}

func (s *simulation) stop() {
	close(s.router.CloseSignal)
	s.routing.Wait()
}

// freshIP is private, since libp2p stops dialling public UDP addresses after a
// run of failures such as a partition causes.
func (s *simulation) freshIP() netip.Addr {
	n := s.ips.Add(1)
	return netip.AddrFrom4([4]byte{10, byte(n >> 16), byte(n >> 8), byte(n)})
}

func (s *simulation) listen(e *endpoint, address netip.AddrPort) net.PacketConn {
	// The router tells a 4-byte IP from its 16-byte form, and libp2p dials the latter.
	local := &net.UDPAddr{IP: net.IP(address.Addr().AsSlice()).To16(), Port: int(address.Port())}
	if local.Port == 0 {
		local.Port = 1024 + int(s.ports.Add(1)%60000)
	}
	conn := simnet.NewBlockingSimConn(local)
	conn.SetUpPacketReceiver(&s.router)
	s.router.AddNode(local, conn)
	return &simConn{conn, s, e.newOutlet(local, func(payload, _ []byte, to *net.UDPAddr) {
		_, _ = conn.WriteTo(payload, to) // a lost packet, to QUIC
	})}
}

type simConn struct {
	*simnet.SimConn
	sim *simulation
	out *outlet
}

func (c *simConn) WriteTo(payload []byte, to net.Addr) (int, error) {
	if c.out.intercept(payload, nil, to) {
		return len(payload), nil
	}
	return c.SimConn.WriteTo(payload, to)
}

func (c *simConn) Close() error {
	err := c.SimConn.Close() // first, in case the router is blocked on it
	if c.out.close() {
		c.sim.router.RemoveNode(c.LocalAddr())
	}
	return err
}

// simnetDefaults is a libp2p option. It goes last, to give way to the test's own.
func (n *Network) simnetDefaults(cfg *libp2p.Config) error {
	if n.sim == nil {
		return nil
	}
	if cfg.ResourceManager == nil {
		// The default one limits how often an address outside loopback may redial.
		cfg.ResourceManager = &network.NullResourceManager{}
	}
	return cfg.Apply(libp2p.DisableIdentifyAddressDiscovery()) // it stalls virtual time
}
