package hostnet

import (
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
)

const (
	// connLinger is how long a connection of ours stays unused before we close it.
	connLinger = 3 * time.Second
	// At the end we look this often, and this many times, for a stream to name its protocol.
	negotiationWait  = 10 * time.Millisecond
	negotiationLooks = 10
)

// conns is our footprint on the host's connections: the protection of the peers
// that topics need, and the closing of what we dialled.
type conns struct {
	host *Host

	// protecting orders our calls of the connection manager, which do not block.
	protecting sync.Mutex

	mu      sync.Mutex
	dialled map[peer.ID]*dialledConns
	closed  bool
}

type dialledConns struct {
	conns []network.Conn
	timer *time.Timer
}

// protect makes the connection manager agree with whether a topic needs p now.
func (c *conns) protect(id peer.ID) {
	c.protecting.Lock()
	defer c.protecting.Unlock()
	tag := "gossip:" + string(c.host.cfg.Protocol)
	if c.host.node.Needs(id) {
		c.host.raw.ConnManager().Protect(id, tag)
	} else {
		c.host.raw.ConnManager().Unprotect(id, tag)
	}
}

// adopt notes the outbound connections to a peer that it did not have before we dialled.
func (c *conns) adopt(id peer.ID, before []network.Conn) {
	conns := slices.DeleteFunc(c.host.raw.Network().ConnsToPeer(id), func(conn network.Conn) bool {
		return conn.Stat().Direction != network.DirOutbound || slices.Contains(before, conn)
	})
	if len(conns) == 0 {
		return
	}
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

// unused starts the time after which our connections to a peer are closed, unless we are using them then.
func (c *conns) unused(id peer.ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	d := c.dialled[id]
	if d == nil {
		return
	}
	task.Stop(d.timer)
	d.timer = c.host.cfg.Tasks.After(connLinger, func() {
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
	if c.host.raw.ConnManager().IsProtected(id, "") {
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
