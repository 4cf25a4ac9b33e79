package redial

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	// probeGap is the head start of each address over the next, and probeTimeout
	// the time that it has. Both are the swarm's defaults.
	probeGap     = 250 * time.Millisecond
	probeTimeout = 15 * time.Second
)

var errNestedRelay = errors.New("the relay is itself behind a relay")

// An attempt is one dial to a peer.
type attempt struct {
	*Dialer
	id     peer.ID
	direct bool // the swarm is forced to dial directly
	shared bool // somebody else may be dialling too
	routes []*route

	// Set by the budget's grant.
	steered bool // some routes are kept from the swarm
	blind   bool // no lookup may add addresses

	// For its settle.
	unforeseen []*route // what a name or a lookup added, to no avail
	tripped    tally    // detectors that already refuse
}

// steerable reports whether single addresses can be kept from the swarm. That takes
// its back-off, which a forced dial ignores.
func (a *attempt) steerable() bool { return a.swarm != nil && !a.direct }

func (a *attempt) run(ctx context.Context) error {
	connect := func(ctx context.Context) error {
		if a.blind {
			return a.dialPeer(ctx)
		}
		return a.host.Connect(ctx, peer.AddrInfo{ID: a.id})
	}
	bySwarm := func(ctx context.Context) error {
		return a.through(ctx, connect, func(r *route) bool { return r.way == dialled })
	}
	if !slices.ContainsFunc(a.routes, func(r *route) bool { return r.way == probed }) {
		return bySwarm(ctx)
	}
	allowed, connected := a.vet(ctx)
	if connected {
		a.shared = true
		return nil
	}
	answered, err := a.race(ctx, bySwarm, allowed)
	if answered == nil {
		return err
	}
	a.shared = a.shared || a.limited() && a.beingDialled(a.id)
	return a.through(ctx, a.dialPeer, func(r *route) bool { return r == answered })
}

// dialPeer bypasses the lookup of a routed host.
func (a *attempt) dialPeer(ctx context.Context) error {
	_, err := a.host.Network().DialPeer(ctx, a.id)
	return err
}

// through has the swarm dial the chosen routes, keeps the others from it, and notes what that cost.
func (a *attempt) through(ctx context.Context, connect func(context.Context) error, chosen func(*route) bool) error {
	a.clearBackoff()
	defer a.clearBackoff()
	var open []ma.Multiaddr
	for _, r := range a.routes {
		if chosen(r) {
			open = append(open, r.addr)
		} else {
			a.swarm.Backoff().AddBackoff(a.id, r.addr)
		}
	}
	start := time.Now()
	err := connect(ctx)
	if report, ok := errors.AsType[*swarm.DialError](err); ok {
		a.read(report)
		if report.Skipped == 0 {
			return err
		}
	}
	// With no full report, we go by the order in which the swarm dials.
	ranked, reached := swarm.DefaultDialRanker(open), time.Since(start)
	conns := a.host.Network().ConnsToPeer(a.id)
	for _, next := range ranked {
		if err != nil || leadsTo(next.Addr, conns) {
			reached = max(reached, next.Delay)
		}
	}
	for _, next := range ranked {
		if r := a.find(next.Addr); r != nil && next.Delay <= reached {
			r.tried, r.lost = true, true
		}
	}
	return err
}

// read notes which addresses the swarm has really dialled.
func (a *attempt) read(report *swarm.DialError) {
	for _, e := range report.DialErrors {
		// Not errors.Is: a circuit's failure wraps that of the dial to its relay.
		switch r := a.find(e.Address); e.Cause {
		case swarm.ErrDialRefusedBlackHole:
			if which := counted(e.Address); which[udp] != which[ip6] {
				a.tripped[udp], a.tripped[ip6] = a.tripped[udp]+which[udp], a.tripped[ip6]+which[ip6]
			}
		case swarm.ErrDialBackoff, swarm.ErrGaterDisallowedConnection, swarm.ErrNoTransport, swarm.ErrDialToSelf:
		default:
			if r != nil {
				r.tried, r.lost = true, true
			}
		}
	}
}

func (a *attempt) clearBackoff() {
	if a.swarm == nil {
		return
	}
	lift := func(p peer.ID) {
		if p == a.id && a.steered || !a.budget.steering(p) {
			a.swarm.Backoff().Clear(p)
		}
	}
	lift(a.id)
	for _, r := range a.routes {
		if r.relay != nil {
			lift(r.relay.ID)
		}
	}
}

// vet returns the routes to probe that the host's gater allows. The swarm does not hand
// the gater out, but asks it about the peer and each address before it looks at the
// back-off. So we dial with every address backed off, and see which get that far.
func (a *attempt) vet(ctx context.Context) (allowed []*route, connected bool) {
	err := a.through(ctx, a.dialPeer, func(*route) bool { return false })
	report, ok := errors.AsType[*swarm.DialError](err)
	if !ok {
		return nil, err == nil
	}
	for _, r := range a.routes {
		i := slices.IndexFunc(report.DialErrors, func(e swarm.TransportError) bool { return e.Address.Equal(r.addr) })
		switch {
		case r.way != probed:
		case i >= 0 && report.DialErrors[i].Cause == swarm.ErrDialBackoff,
			i < 0 && report.Skipped > 0 && a.swarm.CanDial(a.id, r.addr): // The report holds only 16.
			allowed = append(allowed, r)
		}
	}
	return allowed, false
}

// race probes routes while the swarm dials the others. It returns the first that answers,
// or nil if the swarm has connected or all have failed.
func (a *attempt) race(ctx context.Context, bySwarm func(context.Context) error, routes []*route) (answered *route, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var (
		running sync.WaitGroup
		first   sync.Once
		results = make([]error, len(routes))
		delay   time.Duration
	)
	running.Go(func() {
		if err = bySwarm(ctx); err == nil {
			cancel()
		}
	})
	if slices.ContainsFunc(a.routes, func(r *route) bool { return r.way == dialled }) {
		delay = probeGap
	}
	started := make([]bool, len(routes))
	for i, r := range routes {
		running.Go(func() {
			select {
			case <-time.After(delay + time.Duration(i)*probeGap):
			case <-ctx.Done():
				return
			}
			started[i] = true
			if results[i] = a.probe(ctx, r); results[i] == nil {
				first.Do(func() { answered = r })
				cancel()
			}
		})
	}
	running.Wait()

	report, _ := errors.AsType[*swarm.DialError](err)
	for i, r := range routes {
		r.tried = r.tried || started[i]
		for j := 0; report != nil && j < len(report.DialErrors); j++ {
			if results[i] != nil && report.DialErrors[j].Address.Equal(r.addr) {
				report.DialErrors[j].Cause = results[i] // in place of our own back-off
			}
		}
	}
	switch {
	case err == nil:
		return nil, nil
	case report != nil:
		return answered, fmt.Errorf("failed to dial: %w", report)
	}
	return answered, err
}

// probe reports whether the peer answers on a route. No detector counts it. The
// transport applies the resource manager, and the gater's check of a secured connection.
func (a *attempt) probe(ctx context.Context, r *route) error {
	a.probed.Add(1)
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if r.relay != nil && a.host.Network().Connectedness(r.relay.ID) != network.Connected {
		if _, err := a.dial(ctx, *r.relay, errNestedRelay); err != nil {
			return fmt.Errorf("dial the relay: %w", err)
		}
	}
	transport := a.swarm.TransportForDialing(r.addr)
	if transport == nil {
		return swarm.ErrNoTransport // The host has closed.
	}
	conn, err := transport.Dial(network.WithNoDial(ctx, "probe"), r.addr, a.id)
	if err == nil {
		_ = conn.Close() // It has answered either way.
	}
	return err
}

// account completes what the budget must know, given the connections that were made.
func (a *attempt) account(made []network.Conn, failed bool) {
	for _, r := range a.routes {
		r.lost = r.lost && !leadsTo(r.addr, made)
	}
	if !failed {
		return
	}
	// The swarm puts every address that it dials in the peerstore.
	for _, addr := range a.host.Peerstore().Addrs(a.id) {
		if a.find(addr) == nil {
			a.unforeseen = append(a.unforeseen, a.route(addr))
		}
	}
}

// omitted says what was left untried for a detector's sake, or is nil.
func (a *attempt) omitted() error {
	for _, r := range a.routes {
		if errors.Is(r.barred, ErrWithheld) {
			return r.barred
		}
	}
	if a.blind {
		return fmt.Errorf("%w: no name or peer was looked up", ErrWithheld)
	}
	return nil
}

func (a *attempt) find(addr ma.Multiaddr) *route {
	if i := slices.IndexFunc(a.routes, func(r *route) bool { return r.addr.Equal(addr) }); i >= 0 {
		return a.routes[i]
	}
	return nil
}

func leadsTo(addr ma.Multiaddr, conns []network.Conn) bool {
	return slices.ContainsFunc(conns, func(c network.Conn) bool { return c.RemoteMultiaddr().Equal(addr) })
}
