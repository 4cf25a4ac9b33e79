package gossip

import (
	"context"
	"fmt"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A dial is one attempt to open a stream.
type dial struct {
	cancel    context.CancelCauseFunc
	helloSent bool // guarded by the peer's lock
}

// startDial needs p.mu.
func (p *peerState) startDial(to wire.Contact, addrs []multiaddr.Multiaddr) {
	p.step(peerWanted)
	ctx, cancel := context.WithCancelCause(p.node.ctx)
	d := &dial{cancel: cancel}
	p.dial = d
	p.node.tasks.spawn(func() {
		s, err := p.open(ctx, d, append(to.Addrs(), addrs...))
		cancel(context.Canceled)
		if err != nil {
			p.failIf(err, func() bool { return p.dial == d })
			return
		}
		s.serve()
	})
}

// open returns a stream that has passed both hellos and is attached to the peer.
func (p *peerState) open(ctx context.Context, d *dial, addrs []multiaddr.Multiaddr) (*stream, error) {
	n := p.node
	ctx, cancel := n.helloContext(ctx)
	defer cancel()
	raw, err := n.newStream(ctx, peer.AddrInfo{ID: p.id, Addrs: addrs})
	if err != nil {
		return nil, err
	}
	s, err := n.wrapStream(raw, true)
	if err != nil {
		return nil, err
	}

	// The counter is drawn under the lock, so that it is below that of any Hello
	// with which we accept the peer's own stream in place of this one.
	p.mu.Lock()
	hello := s.hello()
	d.helloSent = p.dial == d
	current := d.helloSent
	p.mu.Unlock()

	var remote wire.Hello
	if current {
		remote, err = s.greet(ctx, &hello)
	}
	if err == nil {
		var aftermath func()
		aftermath, err = p.placeDialled(d, s, remote)
		aftermath()
	}
	if err != nil {
		s.reset(err)
		return nil, err
	}
	return s, nil
}

// placeDialled attaches the stream of a dial, unless something has overtaken the dial.
func (p *peerState) placeDialled(d *dial, s *stream, remote wire.Hello) (aftermath func(), err error) {
	aftermath = func() {}
	p.node.mu.Lock()
	defer p.node.mu.Unlock()
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.dial != d:
		return aftermath, errReplaced
	case p.restarted(remote):
		// Close or Block may be on its way to abort this state, and would miss a new one.
		if err := p.node.refusal(p.id); err != nil {
			return aftermath, err
		}
		aftermath = p.failLocked(fmt.Errorf("%w: the peer has restarted", errReplaced))
		p = p.node.addPeer(p.id)
		p.mu.Lock()
		defer p.mu.Unlock()
	}
	p.attach(s, remote)
	return aftermath, nil
}

func (n *Node) newStream(ctx context.Context, to peer.AddrInfo) (network.Stream, error) {
	n.mu.Lock()
	err := n.refusal(to.ID)
	n.mu.Unlock()
	if err != nil {
		return nil, err
	}
	if n.cfg.limitedConns {
		ctx = network.WithAllowLimitedConn(ctx, "gossip")
	}
	if err := n.connect(ctx, to); err != nil {
		return nil, err
	}
	raw, err := n.host.NewStream(network.WithNoDial(ctx, "gossip"), to.ID, n.cfg.protocol)
	if err != nil {
		return nil, fmt.Errorf("open stream: %w", err)
	}
	return raw, nil
}

func (n *Node) connect(ctx context.Context, to peer.AddrInfo) (err error) {
	net := n.host.Network()
	onlyLimited := func() bool { return net.Connectedness(to.ID) == network.Limited && !n.cfg.limitedConns }
	relayed := onlyLimited()
	if relayed {
		// The host would be content with the connection that it has.
		ctx = network.WithForceDirectDial(ctx, "gossip")
	}
	if relayed || net.Connectedness(to.ID) == network.NotConnected {
		// The host would shun a peer that has just restarted for five seconds or
		// more. Our callers back off by themselves.
		if s, ok := net.(interface{ Backoff() *swarm.DialBackoff }); ok {
			s.Backoff().Clear(to.ID)
		}
		before := net.ConnsToPeer(to.ID)
		err = n.host.Connect(ctx, to)
		n.conns.adopt(to.ID, before)
	}
	if onlyLimited() {
		return errLimited
	}
	return err
}
