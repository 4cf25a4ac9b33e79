package gossip

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/driver"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/framing"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/secret"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// eofWait bounds the wait for the EOF that shows that our Ack was read.
const eofWait = 3 * time.Second

// A stream carries every topic between us and one peer, from the hellos to the
// closing handshake, which is the same on both sides:
//
//  1. Drain the queue and send Goodbye. The peer's Goodbye calls for the same.
//  2. Once both have passed, send Ack. The peer's Ack proves that it has read everything.
//  3. Once both Acks have, CloseWrite and read to EOF, so that closing the host cannot lose our Ack.
//
// It has one reader and one writer. Only the writer writes and half-closes.
type stream struct {
	*framing.Stream
	node     *Node
	raw      network.Stream
	outbound bool
	wake     chan struct{} // for the writer
	written  chan struct{} // closed when the writer has returned
	ending   sync.Once
	ended    chan struct{}
	private  secret.Index[*driver.Topic] // for the reader

	remote   wire.Hello  // set by greet
	hidden   bool        // likewise: nobody here could dial the peer
	peer     *peerState  // set by attach
	fruitful atomic.Bool // a message of a topic has come

	// The peer's lock guards the rest.
	sent, got   handshake
	reply       *wire.Hello // ours, while an inbound stream's writer has yet to send it
	wanted      bool        // by a topic at some time, so it ends when none does
	progressDue bool
}

// handshake is how far one direction of a stream has got. Each moves forward one step
// at a time, and neither says Ack until both have said Goodbye. A dash cannot happen.
//
//	sent, got  | talking       | saidGoodbye  | saidAck
//	talking    | open          | we drain     | -
//	saidGoodbye| the peer does | we send Ack  | we send Ack
//	saidAck    | -             | we await its | half-close
type handshake uint8

const (
	talking handshake = iota
	saidGoodbye
	saidAck
)

// newStream resets raw if it fails.
func (n *Node) newStream(raw network.Stream, outbound bool) (s *stream, err error) {
	s = &stream{
		node: n, raw: raw, outbound: outbound,
		wake: make(chan struct{}, 1), written: make(chan struct{}), ended: make(chan struct{}),
		private: n.shared.Private.Index(n.host.ID(), raw.Conn().RemotePeer()),
	}
	s.Stream, err = framing.New(raw, framing.Config{
		Tasks: &n.tasks, Timeout: n.cfg.timeout, MaxMessageSize: n.cfg.maxMessageSize, Starved: n.gate.Starved(raw.Conn().RemotePeer()),
		Checked: func(signer peer.ID) { n.gate.Checked(raw.Conn().RemotePeer(), signer, false) },
	}, s)
	if err != nil {
		s.reset(err)
		return nil, err
	}
	return s, nil
}

func (n *Node) hello() wire.Hello {
	return wire.Hello{
		Instance: n.instance, Counter: n.hellos.Add(1), MaxMessageSize: n.cfg.maxMessageSize,
		Timeout: n.cfg.timeout, Self: n.host.Self(), Features: wire.Supported,
	}
}

func (n *Node) helloContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, n.cfg.timeout, fmt.Errorf("%w: no hello within %v", fault.ErrStalled, n.cfg.timeout))
}

// open returns an outbound stream that has passed both hellos and is attached to the peer.
func (p *peerState) open(ctx context.Context, d *dial, addrs []multiaddr.Multiaddr) (*stream, error) {
	n := p.node
	ctx, cancel := n.helloContext(ctx)
	defer cancel()
	n.mu.Lock()
	err := n.refusal(p.id)
	n.mu.Unlock()
	if err != nil {
		return nil, err
	}
	raw, err := n.host.NewStream(ctx, peer.AddrInfo{ID: p.id, Addrs: addrs}, d.purpose)
	if err != nil {
		return nil, err
	}
	s, err := n.newStream(raw, true)
	if err != nil {
		return nil, err
	}

	// The counter is drawn under the lock, so that it is below that of any Hello
	// with which we accept the peer's own stream in place of this one.
	var hello *wire.Hello
	p.update(func() {
		if d.helloSent = p.dial == d; d.helloSent {
			hello = new(n.hello())
		}
	})
	if hello != nil {
		err = s.greet(ctx, hello)
	}
	if err == nil {
		err = p.placeOutbound(d, s)
	}
	if err != nil {
		s.reset(err)
		return nil, err
	}
	return s, nil
}

// Accept is the protocol's handler.
func (n internals) Accept(raw network.Stream) {
	id := raw.Conn().RemotePeer()
	s, err := n.newStream(raw, false)
	if err == nil {
		if err = n.accept(id, s); err == nil {
			s.serve()
			return
		}
		n.gate.Failed(id, err)
		s.reset(err)
	}
	n.log.StreamError(id, err)
}

// accept reads an inbound stream's hello and attaches the stream to its peer.
func (n internals) accept(id peer.ID, s *stream) error {
	if s.raw.Conn().Stat().Limited && !n.cfg.limitedConns {
		return fault.ErrLimited
	}
	n.mu.Lock()
	running, err := n.phase == nodeRunning, n.refusal(id)
	n.mu.Unlock()
	// While we shut down, we take only a stream that may carry waiting messages away.
	if !running && !n.Needs(id) && !slices.ContainsFunc(n.allTopics(), needsNeighbor) {
		return fault.ErrShutdown
	}
	if err == nil {
		err = n.gate.Enter(id)
	}
	if err != nil {
		return err
	}
	defer n.gate.Exit(id)
	ctx, cancel := n.helloContext(n.ctx)
	defer cancel()
	if err := s.greet(ctx, nil); err != nil {
		return err
	}
	return n.placeInbound(id, s)
}

func needsNeighbor(t *driver.Topic) bool {
	t.Lock()
	defer t.Unlock()
	return t.Core().NeedsNeighbor()
}

// greet sends our hello, if one is given, and reads the peer's.
func (s *stream) greet(ctx context.Context, ours *wire.Hello) (err error) {
	stop := context.AfterFunc(ctx, func() { s.reset(context.Cause(ctx)) })
	defer func() {
		if !stop() {
			err = context.Cause(ctx)
		}
	}()
	if ours != nil {
		if err := s.Out.Write([]wire.Addressed{{Message: *ours}}); err != nil {
			return err
		}
	}
	_, m, err := s.next(wire.MaxHelloSize)
	if err != nil {
		return err
	}
	var ok bool
	if s.remote, ok = m.(wire.Hello); !ok {
		return fault.Violation("%T before the hello", m)
	}
	if id := s.raw.Conn().RemotePeer(); s.remote.Self.ID != id {
		s.remote.Self = wire.Contact{ID: id}
	}
	if s.raw.Conn().Stat().Limited { // Pieces of ever more messages would use up its circuit.
		s.remote.Features &^= wire.Pieces
	}
	s.remote.Self.Leaf = s.remote.Features&wire.Leaf != 0
	s.remote.Self, s.hidden = s.node.host.Meet(s.raw.Conn(), s.remote.Self)
	return nil
}

// serve runs an attached stream until it has ended.
func (s *stream) serve() {
	n := s.node
	s.Out.SetPeer(s.remote)
	s.Watchdog.Start(s.remote.Timeout)
	defer s.Watchdog.Stop()
	// An inbound stream gets this long to be of use to a topic.
	defer n.tasks.After(n.cfg.timeout, s.stopWaiting).Stop()
	n.tasks.Go(func() {
		defer close(s.written)
		if err := s.write(); err != nil {
			s.fail(err)
		}
	})
	n.preferDirect(s.peer.id)
	if err := s.read(); err != nil {
		s.fail(err)
		return
	}
	s.Watchdog.Stop()
	s.finish()
	s.peer.ended(s)
}

// stopWaiting lets the stream end even if no topic has ever wanted it.
func (s *stream) stopWaiting() { s.peer.update(func() { s.wanted = true }) }

func (s *stream) ProgressDue()        { s.peer.update(func() { s.progressDue = true }) }
func (s *stream) Stalled(cause error) { s.fail(cause) }

func (s *stream) wakeWriter() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// fail ends the peer, unless s is no longer its stream, or its Ack has already proved that nothing was lost.
func (s *stream) fail(cause error) {
	s.peer.failIf(cause, func() bool { return s.peer.stream == s && s.got != saidAck })
}

// lostTieBreak reports whether cause says that the peer gave s up for another stream
// before it carried anything. We may have attached it, if that other one has ended since.
func (s *stream) lostTieBreak(cause error) bool {
	reset, ok := errors.AsType[*network.StreamError](cause)
	return ok && reset.Remote && reset.ErrorCode == network.StreamSupplanted && !s.fruitful.Load()
}

// reset ends the stream at once. A plain Close would look like a clean end to the peer.
func (s *stream) reset(cause error) {
	s.ending.Do(func() {
		close(s.ended)
		// The deadline frees the reader and the writer even if the reset itself
		// blocks, as it does on yamux while the connection takes no bytes.
		_ = s.raw.SetDeadline(time.Unix(1, 0))
		s.node.tasks.Go(func() { _ = s.raw.ResetWithError(fault.ResetCode(cause)) })
	})
}

// next reads a message, once the peer's budget of fruitless signature checks allows it.
func (s *stream) next(limit int) (topic string, m wire.Message, err error) {
	if pause := s.node.gate.Pause(s.raw.Conn().RemotePeer()); pause > 0 {
		select {
		case <-time.After(pause):
		case <-s.ended:
		}
	}
	return s.In.Next(limit)
}

// read handles messages up to the peer's Ack. It alone writes s.got, and so may read it unlocked.
func (s *stream) read() error {
	for limit := wire.MaxFrameSize(s.node.cfg.maxMessageSize); ; {
		topic, m, err := s.next(limit)
		if err != nil {
			return err
		}
		switch m := m.(type) {
		case wire.Unknown:
		case wire.Progress:
			err = s.Watchdog.NoteProgress(m.Bytes)
		case wire.Hello:
			err = fault.Violation("a second hello")
		case wire.Goodbye:
			err = s.onGoodbye()
		case wire.Ack:
			return s.onAck()
		default:
			err = s.dispatch(topic, m)
		}
		if err != nil {
			return err
		}
	}
}

func (s *stream) dispatch(topic string, m wire.Message) error {
	if s.got != talking {
		return fault.Violation("%T after the goodbye", m)
	}
	s.fruitful.Store(true)
	defer s.node.shedBacklog()
	request, isRequest := m.(wire.Request)
	if isRequest && request.Role == wire.Member && s.hidden { // It asked before it saw where we are.
		request.Role = wire.Client
		m = request
	}
	t, match := s.private.Find(topic)
	if match == secret.Proven {
		return t.Receive(s.peer, s.remote.Self, m)
	}
	// A peer without the secret refuses us under our own name. We believe no more than that it is no member.
	if refusal, ok := m.(wire.Disconnect); ok && match == secret.Echo {
		return t.Receive(s.peer, s.remote.Self, wire.Disconnect{Link: refusal.Link, Reason: wire.Left})
	}
	if t := s.node.topic(topic); t != nil && t.Config().Secret == nil {
		return t.Receive(s.peer, s.remote.Self, m)
	}
	if isRequest {
		s.peer.Refuse(topic, request.Link, wire.Left)
	}
	return nil
}

// onGoodbye voids the links with the peer, unless our own Goodbye is out. We had
// none then, so any that we have now was granted for the next stream.
func (s *stream) onGoodbye() error {
	if s.got != talking {
		return fault.Violation("a second goodbye")
	}
	var linked []route
	s.peer.update(func() {
		if s.sent == talking {
			linked = s.peer.queue.Users()
		}
	})
	for _, r := range linked {
		r.topic.PeerDeparted(s.peer)
	}
	s.peer.update(func() { s.got = saidGoodbye })
	return nil
}

func (s *stream) onAck() (err error) {
	s.peer.update(func() {
		if s.got == talking || s.sent == talking {
			err = fault.Violation("an ack before both goodbyes")
		} else {
			s.got = saidAck
		}
	})
	return err
}

// finish waits for the peer's EOF and releases the stream. The EOF often comes
// as an error, or late, and by now neither is a failure.
func (s *stream) finish() {
	defer s.node.tasks.After(min(eofWait, s.node.cfg.timeout), func() { s.reset(fault.ErrStalled) }).Stop()
	if _, _, err := s.In.Next(0); !errors.Is(err, framing.ErrPeerClosed) {
		s.reset(err)
	}
	select {
	case <-s.written:
	case <-s.ended:
	}
	s.ending.Do(func() {
		close(s.ended)
		_ = s.raw.Close()
	})
}

// write sends the queue and our part of the handshake.
func (s *stream) write() error {
	var round []wire.Addressed
	for wasNeeded := false; ; {
		var needed, last bool
		if round, needed, last = s.nextRound(round[:0]); needed != wasNeeded {
			wasNeeded = needed
			s.node.host.Protect(s.peer.id)
		}
		resumed := s.resumeTopics()
		if err := s.Out.Write(round); err != nil {
			return err
		}
		if last {
			// Close would stop our reads too, and we would never see the peer's half-close.
			return s.raw.CloseWrite()
		}
		if len(round) > 0 || resumed {
			clear(round)
			continue
		}
		if cap(round) > 16 {
			round = nil // An idle stream holds little.
		}
		select {
		case <-s.wake:
		case <-s.ended:
			return nil
		}
	}
}

// resumeTopics gives the topics that wait for room in the queue their turns.
func (s *stream) resumeTopics() (resumed bool) {
	for p := s.peer; ; resumed = true {
		p.mu.Lock()
		r, ok := p.queue.NextInLine()
		p.mu.Unlock()
		if !ok {
			return resumed
		}
		r.topic.Resume(p)
	}
}

// nextRound appends what is to be written next. After the last round comes the half-close.
func (s *stream) nextRound(round []wire.Addressed) (_ []wire.Addressed, needed, last bool) {
	p := s.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream != s {
		return round, false, false
	}
	if s.reply != nil {
		round, s.reply = append(round, wire.Addressed{Message: *s.reply}), nil
	}
	if s.progressDue && s.sent != saidAck {
		round, s.progressDue = append(round, wire.Addressed{Message: wire.Progress{Bytes: s.Watchdog.BytesRead()}}), false
	}
	if needed = p.queue.InUse(); s.sent == talking {
		if round = p.queue.Take(round); p.queue.Len() == 0 && (s.got != talking || s.wanted && !needed) {
			p.step(peerGoodbye)
			s.Watchdog.AwaitHandshake()
			round, s.sent = append(round, wire.Addressed{Message: wire.Goodbye{}}), saidGoodbye
		}
	}
	if s.sent == saidGoodbye && s.got != talking {
		round, s.sent = append(round, wire.Addressed{Message: wire.Ack{}}), saidAck
	}
	return round, needed, s.sent == saidAck && s.got == saidAck
}
