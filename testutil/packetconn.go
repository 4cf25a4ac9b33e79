package testutil

import (
	"bytes"
	"net"
	"net/netip"
	"sync"
	"time"
)

// A slow link queues a burst of this size or this duration, whichever is more,
// and drops the excess as a router would.
const (
	queueBytes = 32 << 10
	queueTime  = 100 * time.Millisecond
)

// outlet applies the faults of links to the packets that leave one socket.
type outlet struct {
	end   *endpoint
	local netip.AddrPort
	// write sends on the bare socket; oob is the control data of WriteMsgUDP.
	write    func(payload, oob []byte, to *net.UDPAddr)
	closed   chan struct{}
	drainers sync.WaitGroup

	mu     sync.Mutex
	queues map[peerPair]*packetQueue // each has a goroutine that drains it
}

type packet struct {
	payload, oob []byte
	to           *net.UDPAddr
}

type packetQueue struct {
	packets []packet
	bytes   int
}

func (e *endpoint) listenUDP(address netip.AddrPort) (net.PacketConn, error) {
	if sim := e.network.sim; sim != nil {
		return sim.listen(e, address), nil
	}
	conn, err := net.ListenUDP("udp4", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, err
	}
	return &udpConn{conn, e.newOutlet(conn.LocalAddr(), func(payload, oob []byte, to *net.UDPAddr) {
		_, _, _ = conn.WriteMsgUDP(payload, oob, to) // a lost packet, to QUIC
	})}, nil
}

func (e *endpoint) newOutlet(local net.Addr, write func(payload, oob []byte, to *net.UDPAddr)) *outlet {
	o := &outlet{
		end:    e,
		local:  addrPort(local),
		write:  write,
		closed: make(chan struct{}),
		queues: make(map[peerPair]*packetQueue),
	}
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	e.network.sockets[o.local] = e.id
	return o
}

// intercept reports whether it dropped or queued the packet. If not, the caller sends it.
func (o *outlet) intercept(payload, oob []byte, to net.Addr) bool {
	if o.end.killed.Load() {
		return true
	}
	n := o.end.network
	faults := n.faults.Load().links
	if len(faults) == 0 {
		return false
	}
	n.mu.Lock()
	link := pairOf(o.end.id, n.sockets[addrPort(to)])
	n.mu.Unlock()

	f := faults[link]
	if f.rate > 0 {
		o.enqueue(link, f, packet{bytes.Clone(payload), bytes.Clone(oob), to.(*net.UDPAddr)})
	}
	return f != fault{}
}

func (o *outlet) enqueue(link peerPair, f fault, p packet) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.queues == nil {
		return // closed
	}
	q := o.queues[link]
	if q == nil {
		q = new(packetQueue)
		o.queues[link] = q
		o.drainers.Go(func() { o.drain(link, q) })
	}
	if q.bytes < queueBytes || f.transit(q.bytes) < queueTime {
		q.packets = append(q.packets, p)
		q.bytes += len(p.payload)
	}
}

func (o *outlet) drain(link peerPair, q *packetQueue) {
	for {
		o.mu.Lock()
		if len(q.packets) == 0 {
			delete(o.queues, link)
			o.mu.Unlock()
			return
		}
		p := q.packets[0]
		q.packets = q.packets[1:]
		q.bytes -= len(p.payload)
		o.mu.Unlock()

		if o.end.network.cross(link, len(p.payload), o.closed) {
			o.write(p.payload, p.oob, p.to)
		}
	}
}

// close reports whether it was the first call.
func (o *outlet) close() bool {
	o.mu.Lock()
	open := o.queues != nil
	o.queues = nil
	o.mu.Unlock()
	if !open {
		return false
	}
	close(o.closed)
	o.drainers.Wait()
	n := o.end.network
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.sockets, o.local)
	return true
}

func addrPort(addr net.Addr) netip.AddrPort {
	a := addr.(*net.UDPAddr).AddrPort()
	return netip.AddrPortFrom(a.Addr().Unmap(), a.Port())
}

// udpConn keeps every method of the real socket, so that QUIC still batches
// its reads and writes.
type udpConn struct {
	*net.UDPConn
	out *outlet
}

func (c *udpConn) WriteTo(payload []byte, to net.Addr) (int, error) {
	if c.out.intercept(payload, nil, to) {
		return len(payload), nil
	}
	return c.UDPConn.WriteTo(payload, to)
}

func (c *udpConn) WriteMsgUDP(payload, oob []byte, to *net.UDPAddr) (n, oobn int, err error) {
	if c.out.intercept(payload, oob, to) {
		return len(payload), len(oob), nil
	}
	return c.UDPConn.WriteMsgUDP(payload, oob, to)
}

func (c *udpConn) Close() error {
	c.out.close()
	return c.UDPConn.Close()
}
