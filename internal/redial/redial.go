// Package redial dials for callers that retry for ever, without harm to the host's own dials.
//
// libp2p has two safeguards that a retry can trip for everybody. Its black-hole detectors
// refuse UDP or IPv6 once too few of the last 100 dials have succeeded, and never decay.
// Its resource manager limits the connections with one IP address, failed ones included.
// So all who dial through this package on one host share a budget for both. Past the
// detectors' share we probe on the bare transport, which they do not see, and let the
// swarm dial an address only once it has answered.
//
// Callers keep their own back-off. The swarm's is cleared before and after each dial: it
// would shun a peer that has restarted, and refuse the application's dial for our failure.
package redial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
)

// Why a dial was not made.
var (
	ErrDeferred = errors.New("dial put off, to leave the host its rate of connections")
	ErrWithheld = errors.New("dial withheld, since more failures could trip the host's black-hole detector")
)

const (
	// punchProtocol is hole punching's, which starts by itself on a new circuit.
	punchProtocol = "/libp2p/dcutr"
	// PunchTime covers its direct dial and three attempts, of five seconds each.
	PunchTime = 30 * time.Second
)

// A Dialer is one user's share in a host's budget. It is safe for concurrent use.
type Dialer struct {
	// Unwanted, unless it is nil, names peers that the host knows of only through this user. Without
	// a resource manager, somebody else is taken to be dialling any other peer whose address it has.
	Unwanted func(peer.ID) bool

	host   host.Host
	swarm  *swarm.Swarm // nil if the host's network is something else
	budget *budget

	failed, probed, deferred, withheld atomic.Uint64
}

// Stats counts a Dialer's dials. The root's DialStats describes the fields.
type Stats struct{ Failed, Probed, Deferred, Withheld uint64 }

// New does nothing to the host.
func New(h host.Host) *Dialer {
	s, _ := h.Network().(*swarm.Swarm)
	return &Dialer{host: h, swarm: s, budget: budgetOf(s)}
}

// Stats returns the counts so far.
func (d *Dialer) Stats() Stats {
	return Stats{d.failed.Load(), d.probed.Load(), d.deferred.Load(), d.withheld.Load()}
}

// Tidy frees what is older than Memory. Each dial does so too.
func (d *Dialer) Tidy() {
	seen := successes(d.host.Network().Conns())
	d.budget.mu.Lock()
	defer d.budget.mu.Unlock()
	d.budget.update(seen, time.Now())
}

// Connect returns nil once there is a connection to p, which is a limited one only if there is no better.
func (d *Dialer) Connect(ctx context.Context, p peer.AddrInfo, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(network.WithAllowLimitedConn(ctx, "redial"), timeout)
	defer cancel()
	_, err := d.Dial(ctx, p)
	if d.host.Network().Connectedness(p.ID) == network.Limited {
		return nil
	}
	return err
}

// Dial connects to p, or tries for a direct connection if there is only a limited one.
// It returns the new connection if nobody else was seen to be dialling p, and else nil.
func (d *Dialer) Dial(ctx context.Context, p peer.AddrInfo) (ours network.Conn, err error) {
	switch d.host.Network().Connectedness(p.ID) {
	case network.Connected:
		return nil, nil
	case network.Limited:
		if d.punching(p.ID) {
			return nil, nil // The swarm would merge our dial with the punch, and spoil its timing.
		}
		ctx = network.WithForceDirectDial(ctx, "redial")
	default:
	}
	if usable, _ := network.GetAllowLimitedConn(ctx); usable {
		return d.dial(ctx, p, nil)
	}
	ours, err = d.dial(ctx, p, d.budget.punchRefusal(p.ID))
	if d.host.Network().Connectedness(p.ID) == network.Limited && d.punches(p.ID) && err == nil {
		d.budget.punched(p.ID)
	}
	return ours, err
}

// Reached notes a direct connection with p, which shows that a hole punch is worth its circuit.
func (d *Dialer) Reached(p peer.ID) {
	d.budget.mu.Lock()
	defer d.budget.mu.Unlock()
	delete(d.budget.punches, p)
}

// dial leaves circuits out if it is given a reason to.
func (d *Dialer) dial(ctx context.Context, p peer.AddrInfo, noCircuits error) (ours network.Conn, err error) {
	a := &attempt{Dialer: d, id: p.ID, shared: d.beingDialled(p.ID)}
	a.direct, _ = network.GetForceDirectDial(ctx)
	before := d.host.Network().ConnsToPeer(p.ID)
	d.host.Peerstore().AddAddrs(p.ID, d.budget.addrs(p), peerstore.TempAddrTTL)
	for _, addr := range d.host.Peerstore().Addrs(p.ID) {
		if r := d.route(addr); r.relay == nil || !a.direct {
			if r.relay != nil {
				r.barred = noCircuits
			}
			a.routes = append(a.routes, r)
		}
	}
	if err := d.budget.grant(a, d.host.Network().Conns()); err != nil {
		if errors.Is(err, ErrWithheld) {
			d.withheld.Add(1)
		} else {
			d.deferred.Add(1)
		}
		return nil, err
	}

	err = a.run(ctx)

	made := slices.DeleteFunc(d.host.Network().ConnsToPeer(p.ID), func(c network.Conn) bool {
		return c.Stat().Direction != network.DirOutbound || slices.Contains(before, c)
	})
	failed := err != nil && !errors.Is(ctx.Err(), context.Canceled)
	a.account(made, failed)
	d.budget.settle(a, d.host.Network().Conns(), err, failed)
	if failed {
		d.failed.Add(1)
		if omitted := a.omitted(); omitted != nil {
			d.withheld.Add(1)
			err = fmt.Errorf("%w; %w", err, omitted)
		}
	}
	// Of several, one may be a hole punch's.
	if len(made) == 1 && !a.shared {
		ours = made[0]
	}
	return ours, err
}

// beingDialled reports whether a dial to p may be under way, which the swarm would merge
// with ours. Only the resource manager knows: a transport names the peer before it dials.
func (d *Dialer) beingDialled(p peer.ID) bool {
	net := d.host.Network()
	if !d.limited() {
		return len(d.host.Peerstore().Addrs(p)) > 0 && (d.Unwanted == nil || !d.Unwanted(p)) // Nobody can dial without them.
	}
	pending := 0
	err := net.ResourceManager().ViewPeer(p, func(scope network.PeerScope) error {
		pending = scope.Stat().NumConnsOutbound
		return nil
	})
	for _, c := range net.ConnsToPeer(p) {
		if c.Stat().Direction == network.DirOutbound {
			pending--
		}
	}
	return err != nil || pending > 0
}

// limited reports whether the host has a resource manager that does anything.
func (d *Dialer) limited() bool {
	manager := d.host.Network().ResourceManager()
	_, null := manager.(*network.NullResourceManager)
	return manager != nil && !null
}

// punches reports whether p tries to punch a hole for each circuit that it accepts.
func (d *Dialer) punches(p peer.ID) bool {
	found, _ := d.host.Peerstore().FirstSupportedProtocol(p, punchProtocol) // "" on an error
	return found != ""
}

// punching reports whether the host and p may be punching a hole now.
func (d *Dialer) punching(p peer.ID) bool {
	return d.punches(p) && slices.Contains(d.host.Mux().Protocols(), punchProtocol) &&
		slices.ContainsFunc(d.host.Network().ConnsToPeer(p), func(c network.Conn) bool { return time.Since(c.Stat().Opened) < PunchTime })
}

// Relay returns the relay that a /p2p-circuit address goes through, if it names one.
func Relay(addr ma.Multiaddr) (relay peer.AddrInfo, ok bool) {
	hop, circuit := ma.SplitFunc(addr, func(c ma.Component) bool { return c.Code() == ma.P_CIRCUIT })
	info, err := peer.AddrInfoFromP2pAddr(hop)
	if len(circuit) == 0 || err != nil {
		return peer.AddrInfo{}, false
	}
	return *info, true
}
