package testutil

import (
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/transport"
	libp2pquic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/quicreuse"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	webtransport "github.com/libp2p/go-libp2p/p2p/transport/webtransport"
	ma "github.com/multiformats/go-multiaddr"
	"github.com/quic-go/quic-go"
	"go.uber.org/fx"
)

var listenFormats = map[Transport]string{
	TCP:          "/ip4/%s/tcp/%d",
	WebSocket:    "/ip4/%s/tcp/%d/ws",
	QUIC:         "/ip4/%s/udp/%d/quic-v1",
	Simnet:       "/ip4/%s/udp/%d/quic-v1",
	WebTransport: "/ip4/%s/udp/%d/quic-v1/webtransport",
}

// transportOptions sets up libp2p's own transports over sockets that obey the links.
func (e *endpoint) transportOptions(address netip.AddrPort) libp2p.Option {
	var constructor any
	switch e.network.transport {
	case TCP:
		constructor = func(u transport.Upgrader, rm network.ResourceManager) (*tcp.TcpTransport, error) {
			// With reuseport, two test processes could be handed the same port.
			return tcp.NewTCPTransport(upgrader{u, e}, rm, nil, tcp.DisableReuseport())
		}
	case WebSocket:
		constructor = func(u transport.Upgrader, rm network.ResourceManager) (*websocket.WebsocketTransport, error) {
			return websocket.New(upgrader{u, e}, rm, nil)
		}
	case QUIC, Simnet:
		constructor = libp2pquic.NewTransport
	case WebTransport:
		constructor = webtransport.New
	}

	ip := address.Addr()
	return libp2p.ChainOptions(
		libp2p.Transport(constructor),
		libp2p.ListenAddrStrings(fmt.Sprintf(listenFormats[e.network.transport], e.ownIP(ip), address.Port())),
		libp2p.QUICReuse(e.newQUICManager,
			quicreuse.OverrideListenUDP(func(_ string, local *net.UDPAddr) (net.PacketConn, error) {
				// A host that does not listen asks for 0.0.0.0 to dial from.
				return e.listenUDP(netip.AddrPortFrom(ip, local.AddrPort().Port()))
			}),
			quicreuse.OverrideSourceIPSelector(func() (quicreuse.SourceIPSelector, error) {
				return sourceIP(e.ownIP(ip).AsSlice()), nil
			}),
		),
	)
}

// newQUICManager ties the manager to the host, which closes only one that it made.
func (e *endpoint) newQUICManager(life fx.Lifecycle, reset quic.StatelessResetKey, token quic.TokenGeneratorKey, limits network.ResourceManager, opts ...quicreuse.Option) (*quicreuse.ConnManager, error) {
	if e.safeguards {
		opts = append(opts, quicreuse.ConnContext(admitQUIC(limits)), quicreuse.VerifySourceAddress(limits.VerifySourceAddress))
	}
	manager, err := quicreuse.NewConnManager(reset, token, opts...)
	if err != nil {
		return nil, err
	}
	life.Append(fx.StopHook(manager.Close))
	return manager, nil
}

// admitQUIC refuses a connection before its handshake, as the manager that libp2p makes does.
func admitQUIC(limits network.ResourceManager) func(context.Context, *quic.ClientInfo) (context.Context, error) {
	return func(ctx context.Context, client *quic.ClientInfo) (context.Context, error) {
		from, err := quicreuse.ToQuicMultiaddr(client.RemoteAddr, quic.Version1)
		if err != nil {
			return ctx, err
		}
		scope, err := limits.OpenConnection(network.DirInbound, false, from)
		if err != nil {
			return ctx, err
		}
		context.AfterFunc(ctx, scope.Done)
		return network.WithConnManagementScope(ctx, scope), nil
	}
}

// sourceIP makes QUIC dial from the socket that it listens on.
type sourceIP net.IP

func (ip sourceIP) PreferredSourceIPForDestination(*net.UDPAddr) (net.IP, error) {
	return net.IP(ip), nil
}

// portOf returns the TCP or UDP port in addr, or zero.
func portOf(addr ma.Multiaddr) uint16 {
	for _, part := range addr {
		if code := part.Code(); code == ma.P_TCP || code == ma.P_UDP {
			return binary.BigEndian.Uint16(part.RawValue())
		}
	}
	return 0
}
