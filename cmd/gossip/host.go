package main

import (
	"fmt"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"
)

// newHost returns a host that does not listen yet, and contacts nobody by itself.
func newHost(opts ...libp2p.Option) (host.Host, error) {
	return libp2p.New(
		libp2p.NoListenAddrs,
		libp2p.DisableRelay(),
		// With port reuse, a second node on the same port would start without
		// complaint and take half of the first one's connections.
		libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()),
		libp2p.Transport(quic.NewTransport),
		libp2p.Transport(websocket.New),
		libp2p.ChainOptions(opts...),
	)
}

// listen insists on every address, where libp2p is content with any one.
func listen(h host.Host, addrs []ma.Multiaddr) error {
	for _, addr := range addrs {
		if err := h.Network().Listen(addr); err != nil {
			return fmt.Errorf("cannot listen on %s: %w", addr, err)
		}
	}
	return nil
}

func printAddrs(c *console, h host.Host) {
	local := true
	for _, addr := range h.Addrs() {
		c.printf("listening on %s/p2p/%s", addr, h.ID())
		local = local && manet.IsIPLoopback(addr)
	}
	if local {
		c.printf("only this machine can connect; to let others in, use --listen /ip4/0.0.0.0/tcp/4001")
	}
}
