package testutil

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/transport"
	manet "github.com/multiformats/go-multiaddr/net"
)

// readsPerSecond is how finely a slow link portions its bytes.
const readsPerSecond = 50

var errCut = errors.New("testutil: the link is cut")

// upgrader slips a streamConn under the encryption of TCP and WebSocket connections.
type upgrader struct {
	transport.Upgrader
	end *endpoint
}

func (u upgrader) Upgrade(ctx context.Context, t transport.Transport, conn manet.Conn, dir network.Direction, p peer.ID, scope network.ConnManagementScope) (transport.CapableConn, error) {
	return u.Upgrader.Upgrade(ctx, t, u.end.wrap(conn), dir, p, scope)
}

func (u upgrader) UpgradeGatedMaListener(t transport.Transport, l transport.GatedMaListener) transport.Listener {
	return u.Upgrader.UpgradeGatedMaListener(t, listener{l, u.end})
}

type listener struct {
	transport.GatedMaListener
	end *endpoint
}

func (l listener) Accept() (manet.Conn, network.ConnManagementScope, error) {
	conn, scope, err := l.GatedMaListener.Accept()
	if err != nil {
		return nil, nil, err
	}
	return l.end.wrap(conn), scope, nil
}

// streamConn applies a link's fault on the reading side. The kernel's buffers
// then play the wire, and writers feel back-pressure as they would on a real one.
type streamConn struct {
	manet.Conn
	near      *endpoint
	far       atomic.Pointer[endpoint] // nil if that host is not of this network
	ports     portPair
	closed    chan struct{}
	closeOnce sync.Once
}

type portPair struct{ local, remote uint16 }

// wrap pairs the two ends of a connection by their ports. Each end gets here
// before it writes, so both know the link by the time that either has read.
func (e *endpoint) wrap(conn manet.Conn) *streamConn {
	c := &streamConn{
		Conn:   conn,
		near:   e,
		ports:  portPair{portOf(conn.LocalMultiaddr()), portOf(conn.RemoteMultiaddr())},
		closed: make(chan struct{}),
	}
	n := e.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if other := n.unpaired[portPair{c.ports.remote, c.ports.local}]; other != nil {
		delete(n.unpaired, other.ports)
		other.far.Store(e)
		c.far.Store(other.near)
	} else {
		n.unpaired[c.ports] = c
	}
	return c
}

func (c *streamConn) fault() fault {
	far := c.far.Load()
	if far == nil {
		return fault{}
	}
	return c.near.network.faults.Load().links[pairOf(c.near.id, far.id)]
}

// Read ignores deadlines while it holds bytes back. libp2p does not depend on
// them: it closes a connection that it gives up on.
func (c *streamConn) Read(p []byte) (int, error) {
	if rate := c.fault().rate; rate > 0 {
		p = p[:min(len(p), rate/readsPerSecond+1)]
	}
	n, err := c.Conn.Read(p)
	far := c.far.Load()
	if far == nil {
		return n, err
	}
	if !c.near.network.cross(pairOf(c.near.id, far.id), n, c.closed) {
		return 0, c.failure()
	}
	if err != nil && far.killed.Load() {
		if n > 0 {
			return n, nil
		}
		<-c.closed // the kernel has told us of the death, which a power cut would not
	}
	return n, err
}

func (c *streamConn) Write(p []byte) (int, error) {
	if c.near.killed.Load() {
		return len(p), nil
	}
	if c.fault().cut {
		return 0, c.failure()
	}
	n, err := c.Conn.Write(p)
	if far := c.far.Load(); err != nil && far != nil && (far.killed.Load() || c.fault().frozen) {
		if !errors.Is(err, os.ErrDeadlineExceeded) && !c.isClosed() {
			return len(p), nil // news of the far end's close cannot have got here
		}
	}
	return n, err
}

// failure closes a connection that has lost bytes, so that healing cannot revive it.
func (c *streamConn) failure() error {
	if c.isClosed() {
		return net.ErrClosed
	}
	c.Close()
	return errCut
}

func (c *streamConn) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

func (c *streamConn) Close() error {
	c.closeOnce.Do(func() {
		close(c.closed)
		n := c.near.network
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.unpaired[c.ports] == c {
			delete(n.unpaired, c.ports)
		}
	})
	return c.Conn.Close()
}
