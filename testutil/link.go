package testutil

import (
	"maps"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	ma "github.com/multiformats/go-multiaddr"
)

// Link is the direct path between two peers of a [Network], in both directions,
// whichever of them dials. It is in one state at a time, which outlasts
// restarts. Relayed traffic takes the links to the relay instead.
type Link struct {
	network *Network
	peers   peerPair
}

// Link returns the link between two peers. They need not be connected.
func (n *Network) Link(a, b peer.ID) Link {
	return Link{n, pairOf(a, b)}
}

// Freeze lets nothing through and tells nobody. Writes succeed until buffers
// fill, and dials hang. Connections that have not timed out by the time of
// [Link.Heal] carry on with nothing lost.
func (l Link) Freeze() {
	l.set(fault{frozen: true})
}

// Cut closes the link's connections at both ends, dropping what is in flight.
// Dials fail until [Link.Heal]: at once on TCP and WebSocket, else by timeout.
func (l Link) Cut() {
	l.set(fault{cut: true})
	for _, h := range l.network.running() {
		if h.ID() != l.peers.low && h.ID() != l.peers.high {
			continue
		}
		for _, conn := range h.Network().Conns() {
			_, notRelayed := conn.RemoteMultiaddr().ValueForProtocol(ma.P_CIRCUIT)
			if notRelayed != nil && pairOf(h.ID(), conn.RemotePeer()) == l.peers {
				conn.Close()
			}
		}
	}
}

// Slow limits each direction to a rate, which includes the transport's overhead.
func (l Link) Slow(bytesPerSecond int) {
	l.network.t.Helper()
	if bytesPerSecond <= 0 {
		l.network.t.Fatalf("testutil: Slow(%d): the rate must be positive; Freeze stops a link", bytesPerSecond)
	}
	l.set(fault{rate: bytesPerSecond})
}

// Heal ends the link's fault. It does not redial.
func (l Link) Heal() {
	l.network.editFaults(func(links map[peerPair]fault) { delete(links, l.peers) })
}

func (l Link) set(f fault) {
	l.network.editFaults(func(links map[peerPair]fault) { links[l.peers] = f })
}

// Partition freezes every link between the two groups, all at the same moment.
func (n *Network) Partition(left, right []peer.ID) {
	n.editFaults(func(links map[peerPair]fault) {
		for _, a := range left {
			for _, b := range right {
				links[pairOf(a, b)] = fault{frozen: true}
			}
		}
	})
}

// Heal ends the fault of every link.
func (n *Network) Heal() {
	n.editFaults(func(links map[peerPair]fault) { clear(links) })
}

type peerPair struct{ low, high peer.ID }

func pairOf(a, b peer.ID) peerPair {
	return peerPair{min(a, b), max(a, b)}
}

// fault is the state of a link. At most one field is set, and none if it is healthy.
type fault struct {
	frozen bool
	cut    bool
	rate   int // bytes per second
}

// transit is how long size bytes occupy the link.
func (f fault) transit(size int) time.Duration {
	if f.rate == 0 {
		return 0
	}
	return time.Duration(size) * time.Second / time.Duration(f.rate)
}

// faultTable is replaced, never changed, so that sockets read it without a lock.
type faultTable struct {
	links    map[peerPair]fault
	replaced chan struct{}
}

func (n *Network) editFaults(edit func(map[peerPair]fault)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	old := n.faults.Load()
	links := maps.Clone(old.links)
	edit(links)
	n.faults.Store(&faultTable{links: links, replaced: make(chan struct{})})
	close(old.replaced)
}

// cross waits until size bytes have crossed a link. It reports false if the
// link is cut or stop is closed first.
func (n *Network) cross(link peerPair, size int, stop <-chan struct{}) bool {
	start := time.Now()
	for {
		table := n.faults.Load()
		f := table.links[link]
		var arrived <-chan time.Time
		switch {
		case f.cut:
			return false
		case f.rate > 0:
			arrived = time.After(f.transit(size) - time.Since(start))
		case !f.frozen:
			return true
		}
		select {
		case <-arrived:
			return true
		case <-stop:
			return false
		case <-table.replaced:
		}
	}
}
