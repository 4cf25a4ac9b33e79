package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	quic "github.com/libp2p/go-libp2p/p2p/transport/quic"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"
	"github.com/libp2p/go-libp2p/p2p/transport/websocket"
	ma "github.com/multiformats/go-multiaddr"
	manet "github.com/multiformats/go-multiaddr/net"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/redial"
)

const (
	relayTag = "gossip:relay"
	// We look this often whether a reservation has ended, and at first retry as often.
	reservationCheck    = time.Second
	maxReservationRetry = 30 * time.Second
)

// newHost returns a host that does not listen yet, and contacts nobody by itself.
func newHost(opts ...libp2p.Option) (host.Host, error) {
	return libp2p.New(
		libp2p.NoListenAddrs,
		libp2p.EnableRelay(), // as a client
		// With port reuse, a second node on the same port would start without
		// complaint and take half of the first one's connections.
		libp2p.Transport(tcp.NewTCPTransport, tcp.DisableReuseport()),
		libp2p.Transport(quic.NewTransport),
		libp2p.Transport(websocket.New),
		libp2p.ChainOptions(opts...),
	)
}

// circuits is our addresses at relays, which libp2p leaves to us to announce.
type circuits struct {
	mu    sync.Mutex
	addrs []ma.Multiaddr
}

func (c *circuits) add(addr ma.Multiaddr) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.addrs = append(c.addrs, addr)
}

// hostOptions lets a host be reached through its circuits, and replace a
// circuit with a direct connection where it can.
func (c *circuits) hostOptions() libp2p.Option {
	return libp2p.ChainOptions(libp2p.EnableHolePunching(), libp2p.AddrsFactory(func(direct []ma.Multiaddr) []ma.Multiaddr {
		c.mu.Lock()
		defer c.mu.Unlock()
		return slices.Concat(direct, c.addrs)
	}))
}

// listen insists on every address, where libp2p is content with any one.
func (s *session) listen(addrs []ma.Multiaddr) error {
	for _, addr := range addrs {
		if err := s.listenOn(addr); err != nil {
			return fmt.Errorf("cannot listen on %s: %w", addr, err)
		}
	}
	return nil
}

func (s *session) listenOn(addr ma.Multiaddr) error {
	if _, err := addr.ValueForProtocol(ma.P_CIRCUIT); err != nil {
		return s.host.Network().Listen(addr)
	}
	relay, ok := redial.Relay(addr)
	if !ok || addr[len(addr)-1].Code() != ma.P_CIRCUIT {
		return errors.New("it must be a relay's full address, with its /p2p/ID, and then /p2p-circuit")
	}
	s.host.ConnManager().Protect(relay.ID, relayTag)
	held, err := s.reserve(relay)
	if err != nil {
		return err
	}
	s.circuits.add(addr)
	s.helpers.Go(func() { s.keepReservation(relay, held) })
	return nil
}

// A reservation is a slot at a relay, which ends when we are disconnected from it.
type reservation struct {
	conns []network.Conn
	renew time.Time
}

func (r reservation) stands() bool {
	return time.Now().Before(r.renew) && slices.ContainsFunc(r.conns, func(c network.Conn) bool { return !c.IsClosed() })
}

func (s *session) reserve(relay peer.AddrInfo) (reservation, error) {
	if err := redial.New(s.host).Connect(s.ctx, relay, reachTimeout); err != nil {
		return reservation{}, fmt.Errorf("cannot reach the relay: %s", dialFailure(err))
	}
	ctx, cancel := context.WithTimeout(s.ctx, reachTimeout)
	defer cancel()
	slot, err := client.Reserve(ctx, s.host, relay)
	if err != nil {
		return reservation{}, fmt.Errorf("the relay gave us no slot: %w", err)
	}
	// By the wall clock, which goes on while the machine sleeps.
	renew := slot.Expiration.Add(-time.Until(slot.Expiration) / 2)
	return reservation{s.host.Network().ConnsToPeer(relay.ID), renew}, nil
}

// keepReservation renews a slot until the session ends, and reports each outage once.
func (s *session) keepReservation(relay peer.AddrInfo, held reservation) {
	for delay, lost := reservationCheck, false; ; {
		select {
		case <-time.After(delay):
		case <-s.ctx.Done():
			return
		}
		if held.stands() {
			continue
		}
		var err error
		switch held, err = s.reserve(relay); {
		case s.ctx.Err() != nil:
			return
		case err != nil && !lost:
			s.console.printf("relay down: %s: %v; still trying", relay.ID, err)
		case err == nil && lost:
			s.console.printf("relay up: %s", relay.ID)
		}
		if lost = err != nil; lost {
			delay = min(2*delay, maxReservationRetry)
		} else {
			delay = reservationCheck
		}
	}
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
