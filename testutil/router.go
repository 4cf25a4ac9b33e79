package testutil

import (
	"container/heap"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/marcopolo/simnet"
)

// A router carries the packets of a Simnet network: through the sender's line, the
// link's delay, the receiver's firewall and the receiver's line. It has one goroutine.
// simnet's own keeps two for every host that ever ran, which a leak test would count.
type router struct {
	latency       latencyRange
	regions       regions
	wake, stopped chan struct{}
	running       sync.WaitGroup

	mu      sync.Mutex
	sockets map[netip.AddrPort]*simConn
	flights flights
	sent    uint64
}

// A flight is a packet on its way.
type flight struct {
	packet   *simnet.Packet
	from, to netip.AddrPort
	size     int
	due      time.Time
	order    uint64 // among those due at once
	admitted bool   // it is in the receiver's line
}

type latencyRange struct{ least, most time.Duration }

func number(ip netip.Addr) uint64 {
	bytes := ip.As16()
	return uint64(binary.BigEndian.Uint32(bytes[12:]))
}

// between draws from the range with the link as the seed.
func (r latencyRange) between(a, b netip.Addr) time.Duration {
	from, to := number(a), number(b)
	draw := rand.NewPCG(min(from, to), max(from, to)).Uint64()
	return r.least + time.Duration(draw%uint64(r.most-r.least+1))
}

// regions has the delay from each region to each.
type regions [][]time.Duration

func (r regions) valid() bool {
	return len(r) > 0 && !slices.ContainsFunc(r, func(row []time.Duration) bool { return len(row) != len(r) || slices.Min(row) < 0 })
}

func (r regions) between(a, b netip.Addr) time.Duration {
	// The last three bytes count the network's addresses, from 1.
	of := func(ip netip.Addr) uint64 { return (number(ip) - 1) % (1 << 24) % uint64(len(r)) }
	return r[of(a)][of(b)]
}

// A line is one direction of a host's bandwidth. The router's lock guards it.
type line struct {
	rate int // bytes per second, or 0 for no limit
	free time.Time
}

// carry returns when a packet will have passed, or false if the queue has no room for it.
func (l *line) carry(size int, now time.Time) (time.Time, bool) {
	limit := fault{rate: l.rate}
	wait := max(l.free.Sub(now), 0)
	if wait > max(queueTime, limit.transit(queueBytes)) {
		return now, false
	}
	l.free = now.Add(wait + limit.transit(size))
	return l.free, true
}

func startRouter(latency latencyRange, distances regions) *router {
	r := &router{
		latency: latency, regions: distances, wake: make(chan struct{}, 1), stopped: make(chan struct{}),
		sockets: make(map[netip.AddrPort]*simConn),
	}
	r.running.Go(r.run)
	return r
}

func (r *router) stop() {
	close(r.stopped)
	r.running.Wait()
}

func (r *router) plug(c *simConn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sockets[c.address] = c
}

func (r *router) unplug(c *simConn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.sockets, c.address)
}

func (r *router) send(from *simConn, p *simnet.Packet) {
	label, now := p.To.(label), time.Now()
	to := addrPort(label.UDPAddr)
	r.mu.Lock()
	defer r.mu.Unlock()
	if from.pinholes != nil {
		from.pinholes[to] = now
	}
	left, ok := from.end.up.carry(label.size, now)
	if !ok {
		return
	}
	r.sent++
	f := &flight{packet: p, from: from.address, to: to, size: label.size, order: r.sent}
	f.due = left.Add(r.latency.between(f.from.Addr(), to.Addr()) + r.regions.between(f.from.Addr(), to.Addr()))
	if heap.Push(&r.flights, f); r.flights[0] == f {
		select {
		case r.wake <- struct{}{}:
		default:
		}
	}
}

func (r *router) run() {
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		to, packet, wait := r.next(time.Now())
		if to != nil {
			to.RecvPacket(packet)
			continue
		}
		if timer.Stop(); wait > 0 {
			timer.Reset(wait)
		}
		select {
		case <-timer.C:
		case <-r.wake:
		case <-r.stopped:
			return
		}
	}
}

// next returns a packet to deliver now, or else how long it is until one may be, or else nothing.
func (r *router) next(now time.Time) (*simConn, *simnet.Packet, time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.flights) > 0 {
		if wait := r.flights[0].due.Sub(now); wait > 0 {
			return nil, nil, wait
		}
		f := heap.Pop(&r.flights).(*flight)
		switch to := r.sockets[f.to]; {
		case to == nil || !to.admits(f.from, now):
		case f.admitted || to.end.down.rate == 0:
			return to, f.packet, 0
		default:
			if f.due, f.admitted = to.end.down.carry(f.size, now); f.admitted {
				heap.Push(&r.flights, f)
			}
		}
	}
	return nil, nil, 0
}

// flights is a heap, soonest first.
type flights []*flight

func (h flights) Len() int      { return len(h) }
func (h flights) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *flights) Push(f any)   { *h = append(*h, f.(*flight)) }

func (h flights) Less(i, j int) bool {
	if c := h[i].due.Compare(h[j].due); c != 0 {
		return c < 0
	}
	return h[i].order < h[j].order
}

func (h *flights) Pop() any {
	last := len(*h) - 1
	f := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return f
}
