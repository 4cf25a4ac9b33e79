package hostnet

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/redial"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// holeLife is how long a firewall may let in a peer that we have dialled.
	holeLife = 2 * time.Minute
	maxHoles = 1024
)

// reach is what the host has seen of whether it can be dialled.
type reach struct {
	dialled     atomic.Bool // by a peer that no dial of ours had let in
	privateOnly atomic.Bool // none of its addresses is public

	mu    sync.Mutex
	holes []hole // oldest first
}

// A hole is a dial of ours, after which a firewall may let that peer in.
type hole struct {
	peer peer.ID
	at   time.Time
}

func (r *reach) noteDial(p peer.ID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.holes = slices.DeleteFunc(r.holes, func(h hole) bool { return h.peer == p || time.Since(h.at) > holeLife })
	r.holes = append(r.holes[max(0, len(r.holes)+1-maxHoles):], hole{p, time.Now()})
}

// tidy frees the holes once all have closed.
func (r *reach) tidy() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if n := len(r.holes); n > 0 && time.Since(r.holes[n-1].at) >= holeLife {
		r.holes = nil
	}
}

func (r *reach) hasHole(p peer.ID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.holes, func(h hole) bool { return h.peer == p && time.Since(h.at) <= holeLife })
}

// Dialable reports whether peers can dial the host, and whether that is known. One with
// only private addresses is taken to be among its like, unless the topic has gone afar.
func (h *Host) Dialable(afar bool) (can, known bool) {
	switch r := &h.reach; {
	case r.dialled.Load():
		return true, true
	case h.Self().Record == nil:
		return false, true
	case r.privateOnly.Load() && !afar:
		return true, true
	}
	return false, false
}

// reviseReach tells the node if change alters what Dialable says.
func (h *Host) reviseReach(change func()) {
	answers := func() (a [4]bool) {
		a[0], a[1] = h.Dialable(false)
		a[2], a[3] = h.Dialable(true)
		return a
	}
	before := answers()
	if change(); answers() != before {
		h.cfg.Tasks.Go(h.node.DialableChanged)
	}
}

// noteInbound learns from any connection of the host's, whoever uses it.
func (h *Host) noteInbound(conn network.Conn) {
	r, p := &h.reach, conn.RemotePeer()
	switch {
	case r.dialled.Load() || conn.Stat().Direction != network.DirInbound || conn.Stat().Limited && !h.cfg.LimitedConns:
	case r.privateOnly.Load() && !manet.IsPublicAddr(conn.RemoteMultiaddr()): // That is taken for granted.
	case r.hasHole(p) || len(h.raw.Network().ConnsToPeer(p)) > 1: // Beside another, it may have been punched.
	default:
		h.reviseReach(func() { r.dialled.Store(true) })
	}
}

// Meet learns from a connection that carries one of our streams. It returns the peer with its
// address, and whether it is behind a NAT that its record shows no way through.
func (h *Host) Meet(conn network.Conn, p wire.Contact) (met wire.Contact, hidden bool) {
	h.noteInbound(conn)
	remote := conn.RemoteMultiaddr()
	p.Afar, p.Range = manet.IsPublicAddr(remote), wire.RangeOf(remote)
	ip, err := manet.ToIP(remote)
	if _, relayed := redial.Relay(remote); err == nil && !relayed && !ip.IsLoopback() {
		if ip.To4() == nil {
			ip = ip.Mask(net.CIDRMask(56, 128)) // as libp2p's limit goes
		}
		p.Address = ip.String()
	}
	return p, p.Afar && conn.Stat().Direction == network.DirInbound && !slices.ContainsFunc(p.Addrs(), manet.IsPublicAddr)
}
