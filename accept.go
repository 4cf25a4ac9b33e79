package gossip

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// How many inbound streams may wait for their hello, from one peer and from all.
	maxGreetingsPerPeer = 8
	maxGreetings        = 1024
	// maxPenalties bounds the peers whose return we delay.
	maxPenalties = 4096
	// rivalWait is how long an inbound stream waits for the peer's other stream to
	// open or to end. Beyond that, the other is taken to be on a dead connection.
	rivalWait = time.Second
)

// The gate decides who may open a stream. The node's lock guards it.
type gate struct {
	greetings map[peer.ID]int
	total     int
	penalties map[peer.ID]time.Time
}

// judge delays the return of a peer that has broken the protocol.
func (g *gate) judge(p peer.ID, cause error, delay time.Duration) {
	if !errors.Is(cause, errViolation) {
		return
	}
	now := time.Now()
	maps.DeleteFunc(g.penalties, func(_ peer.ID, until time.Time) bool { return !now.Before(until) })
	if g.penalties == nil {
		g.penalties = make(map[peer.ID]time.Time)
	}
	if len(g.penalties) < maxPenalties {
		g.penalties[p] = now.Add(delay)
	}
}

func (g *gate) enter(p peer.ID) error {
	if g.total >= maxGreetings || g.greetings[p] >= maxGreetingsPerPeer {
		return fmt.Errorf("%w: too many streams await their hello", errPenalised)
	}
	if g.greetings == nil {
		g.greetings = make(map[peer.ID]int)
	}
	g.total++
	g.greetings[p]++
	return nil
}

func (g *gate) exit(p peer.ID) {
	g.total--
	if g.greetings[p]--; g.greetings[p] == 0 {
		delete(g.greetings, p)
	}
}

// refusal says why there may be no stream with p now, or is nil. It needs n.mu.
func (n *Node) refusal(p peer.ID) error {
	switch {
	case n.phase >= nodeParting:
		return errShutdown
	case n.isBlocked(p):
		return errBlocked
	case time.Now().Before(n.gate.penalties[p]):
		return errPenalised
	}
	return nil
}

// accept is the protocol's handler.
func (n *Node) accept(raw network.Stream) {
	n.tasks.enter()
	defer n.tasks.exit()
	id := raw.Conn().RemotePeer()
	s, err := n.wrapStream(raw, false)
	if err == nil {
		if err = n.admit(id, s); err == nil {
			s.serve()
			return
		}
		s.reset(err)
	}
	n.log.streamError(id, err)
}

// admit reads an inbound stream's hello and attaches the stream to its peer.
func (n *Node) admit(id peer.ID, s *stream) (err error) {
	if s.limited && !n.cfg.limitedConns {
		return errLimited
	}
	if !n.takesStream(id) {
		return errShutdown
	}
	n.mu.Lock()
	if err = n.refusal(id); err == nil {
		err = n.gate.enter(id)
	}
	n.mu.Unlock()
	if err != nil {
		return err
	}
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.gate.exit(id)
		n.gate.judge(id, err, n.cfg.timeout)
	}()

	ctx, cancel := n.helloContext(n.ctx)
	defer cancel()
	remote, err := s.greet(ctx, nil)
	if err != nil {
		return err
	}
	patience, cancel := context.WithTimeout(n.ctx, rivalWait)
	defer cancel()
	for {
		rival, aftermath, err := n.place(id, s, remote, patience.Err() == nil)
		aftermath()
		if rival == nil {
			return err
		}
		_ = await(patience, rival) // Either way, we look again.
	}
}

func (n *Node) helloContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, n.cfg.timeout, fmt.Errorf("%w: no hello within %v", errStalled, n.cfg.timeout))
}

// takesStream is false while we shut down, unless the stream may carry waiting messages away.
func (n *Node) takesStream(id peer.ID) bool {
	n.mu.Lock()
	phase, p := n.phase, n.peers[id]
	n.mu.Unlock()
	return phase == nodeRunning || p != nil && p.isHeld() || slices.ContainsFunc(n.allTopics(), (*topicState).needsNeighbor)
}

// place decides between an inbound stream and what the peer has already. It
// attaches the stream, or refuses it, or returns a channel to wait on first.
func (n *Node) place(id peer.ID, s *stream, remote wire.Hello, mayWait bool) (rival <-chan struct{}, aftermath func(), err error) {
	aftermath = func() {}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := n.refusal(id); err != nil {
		return nil, aftermath, err
	}
	p := n.peers[id]
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		restarted := p.restarted(remote)
		switch {
		case p.greeted && !restarted && remote.Counter <= p.remote.Counter:
			return nil, aftermath, fmt.Errorf("%w: by a later one", errReplaced)
		case p.dial != nil && p.dial.helloSent && n.host.ID() < id && mayWait:
			// Both opened at once, and the stream of the lower ID stays.
			return p.changed.next(), aftermath, nil
		case restarted:
		case p.dial != nil:
			p.dial.cancel(errReplaced)
			s.greetBack(p, remote)
			return nil, aftermath, nil
		case p.stream.gotGoodbye && mayWait:
			// The peer has seen the old stream's end a moment before us.
			return p.changed.next(), aftermath, nil
		}
		// The new state is in place before any topic hears of the failure, so
		// that they answer on this stream and dial no dead connection.
		aftermath = p.failLocked(fmt.Errorf("%w: the peer opened a new one", errReplaced))
	}
	fresh := n.addPeer(id)
	fresh.mu.Lock()
	defer fresh.mu.Unlock()
	s.greetBack(fresh, remote)
	return nil, aftermath, nil
}
