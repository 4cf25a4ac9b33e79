package hostnet

import (
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	circuit "github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/proto"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/redial"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
)

const (
	// connLinger is how long a connection of ours stays unused before we close it.
	connLinger = 3 * time.Second
	// At the end we look this often, and this many times, for a stream to name its protocol.
	negotiationWait  = 10 * time.Millisecond
	negotiationLooks = 10
	maxUnwanted      = 256
)

// conns is our footprint on the host's connections: the protection of the peers
// that topics need, and the closing of what we dialled.
type conns struct {
	host *Host

	// protecting orders our calls of the connection manager, which do not block.
	protecting sync.Mutex

	mu       sync.Mutex
	dialled  map[peer.ID]*dialledConns
	unwanted []peer.ID // oldest first
	closed   bool
}

type dialledConns struct {
	conns []network.Conn
	timer *time.Timer
}

// protect makes the connection manager agree with whether a topic needs p now.
func (c *conns) protect(id peer.ID) {
	c.protecting.Lock()
	defer c.protecting.Unlock()
	tag := c.tag()
	if c.host.node.Needs(id) {
		c.host.raw.ConnManager().Protect(id, tag)
	} else {
		c.host.raw.ConnManager().Unprotect(id, tag)
	}
}

// wantedByOthers reports whether anybody else may have a use for idle connections to a peer.
func (c *conns) wantedByOthers(id peer.ID) bool {
	raw := c.host.raw
	// A reservation has no stream and no tag, and ends with the connection.
	if hop, err := raw.Peerstore().FirstSupportedProtocol(id, circuit.ProtoIDv2Hop); err != nil || hop != "" {
		return true
	}
	manager := raw.ConnManager()
	if info := manager.GetTagInfo(id); info != nil && len(info.Tags) > 0 {
		return true
	}
	// A manager that does not show a protection of ours would not show the application's.
	c.protecting.Lock()
	defer c.protecting.Unlock()
	tag := c.tag() + ":check"
	manager.Protect(id, tag)
	shows := manager.IsProtected(id, "")
	manager.Unprotect(id, tag)
	return !shows || manager.IsProtected(id, "")
}

func (c *conns) tag() string { return "gossip:" + string(c.host.cfg.Protocol) }

// adopt notes a connection that we alone have dialled.
func (c *conns) adopt(conn network.Conn) {
	id, conns := conn.RemotePeer(), []network.Conn{conn}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		c.closeLast(id, conns)
		return
	}
	if c.dialled == nil {
		c.dialled = make(map[peer.ID]*dialledConns)
	}
	if earlier := c.dialled[id]; earlier != nil {
		task.Stop(earlier.timer)
		conns = append(conns, slices.DeleteFunc(slices.Clone(earlier.conns), network.Conn.IsClosed)...)
	}
	c.dialled[id] = &dialledConns{conns: conns}
	c.mu.Unlock()
	c.unused(id) // The dial may have outlived its purpose.
}

// noteUnwanted remembers a peer that we are done with, if nobody else on the host has dialled
// it. Its address stays in the peerstore, which would make our next dial look like another's too.
func (c *conns) noteUnwanted(id peer.ID) {
	open := c.host.raw.Network().ConnsToPeer(id)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(open) == 0 {
		return
	}
	c.unwanted = slices.DeleteFunc(c.unwanted, func(p peer.ID) bool { return p == id })
	if !slices.ContainsFunc(open, func(conn network.Conn) bool {
		return conn.Stat().Direction == network.DirOutbound && (c.dialled[id] == nil || !slices.Contains(c.dialled[id].conns, conn))
	}) {
		c.unwanted = append(c.unwanted[max(0, len(c.unwanted)+1-maxUnwanted):], id)
	}
}

// tidy is for when the peerstore has forgotten those addresses.
func (c *conns) tidy() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unwanted = nil
}

func (c *conns) isUnwanted(id peer.ID) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Contains(c.unwanted, id)
}

// unused starts the time after which our connections to a peer are closed, unless we are using them then.
func (c *conns) unused(id peer.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.dialled[id]
	if d == nil {
		return
	}
	task.Stop(d.timer)
	linger := connLinger
	for _, conn := range d.conns {
		if _, relayed := redial.Relay(conn.RemoteMultiaddr()); relayed {
			// Hole punching needs the circuit, and has no stream on it for the first five seconds.
			linger = max(linger, redial.PunchTime-time.Since(conn.Stat().Opened))
		}
	}
	d.timer = c.host.cfg.Tasks.After(linger, func() {
		if c.host.node.Talks(id) {
			return
		}
		if !c.closeIfOnlyOurs(id, d.conns, network.ConnGarbageCollected) {
			c.unused(id)
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.dialled[id] == d {
			delete(c.dialled, id)
		}
	})
}

// closeIfOnlyOurs closes the connections that nobody else has a use for. Those that
// somebody has are theirs from now on. It reports false if it is too early to tell.
func (c *conns) closeIfOnlyOurs(id peer.ID, conns []network.Conn, code network.ConnErrorCode) (decided bool) {
	if c.wantedByOthers(id) {
		return true
	}
	decided = true
	for _, conn := range conns {
		shared, unknown := false, false
		for _, s := range conn.GetStreams() {
			switch s.Protocol() {
			case identify.ID, identify.IDPush: // These come with any connection.
			case c.host.cfg.Protocol:
				unknown = unknown || code != network.ConnShutdown
			case "":
				unknown = true
			default:
				shared = true
			}
		}
		switch {
		case shared:
		case unknown:
			decided = false
		default:
			_ = conn.CloseWithError(code) // It is gone either way.
		}
	}
	return decided
}

func (c *conns) closeLast(id peer.ID, conns []network.Conn) {
	for range negotiationLooks {
		if c.closeIfOnlyOurs(id, conns, network.ConnShutdown) {
			return
		}
		time.Sleep(negotiationWait)
	}
}

// close closes every connection that only we needed, without lingering.
func (c *conns) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for id, d := range c.dialled {
		task.Stop(d.timer)
		c.host.cfg.Tasks.Go(func() {
			c.protect(id) // Our own protection may not have been lifted yet.
			c.closeLast(id, d.conns)
		})
	}
	c.dialled = nil
}
