package gossip

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// serviceName is what the resource manager knows our streams by.
	serviceName = "libp2p.gossip"
	// eofWait bounds the wait for the EOF that shows that our Ack was read.
	eofWait = 3 * time.Second
)

// A stream carries every topic between us and one peer, from the hellos to the
// closing handshake, which is the same on both sides:
//
//  1. Drain the queue and send Goodbye. The peer's Goodbye calls for the same.
//  2. Once both have passed, send Ack. The peer's Ack proves that it has read everything.
//  3. Once both Acks have, CloseWrite and read to EOF, so that closing the host cannot lose our Ack.
//
// It has one reader and one writer. Only the writer writes and half-closes.
type stream struct {
	node     *Node
	raw      network.Stream
	outbound bool
	limited  bool
	in       frameReader
	out      frameWriter
	dog      watchdog
	wake     chan struct{} // for the writer
	written  chan struct{} // closed when the writer has returned
	ending   sync.Once
	ended    chan struct{}

	// Set by attach.
	peer   *peerState
	remote wire.Hello

	fruitful atomic.Bool // a message of a topic has come

	// The peer's lock guards the rest.
	reply              *wire.Hello // ours, while an inbound stream's writer has yet to send it
	wanted             bool        // by a topic at some time, so it ends when none does
	progressDue        bool
	gotGoodbye, gotAck bool
	sentAck            bool
}

// wrapStream charges raw to our service, or resets it.
func (n *Node) wrapStream(raw network.Stream, outbound bool) (*stream, error) {
	s := &stream{
		node: n, raw: raw, outbound: outbound, limited: raw.Conn().Stat().Limited,
		wake: make(chan struct{}, 1), written: make(chan struct{}), ended: make(chan struct{}),
	}
	frame := wire.MaxFrameSize(n.cfg.maxMessageSize)
	s.dog = watchdog{tasks: &n.tasks, timeout: n.cfg.timeout, frame: frame, report: s.reportProgress, stalled: s.fail}
	s.in.init(raw, &s.dog, frame)
	circuit, _ := raw.Conn().Stat().Extra[client.StatLimitData].(uint64)
	s.out = frameWriter{raw: raw, dog: &s.dog, budget: int(min(circuit/2, largestMessageSize))}

	err := raw.Scope().SetService(serviceName)
	if err == nil {
		// The scope releases it when the stream ends.
		err = raw.Scope().ReserveMemory(readBufferSize+reservedFrame, network.ReservationPriorityAlways)
	}
	if errors.Is(err, network.ErrResourceLimitExceeded) {
		err = fmt.Errorf("%w a stream: %w", errResources, err)
	}
	if err != nil {
		s.reset(err)
		return nil, err
	}
	return s, nil
}

func (s *stream) hello() wire.Hello {
	n := s.node
	return wire.Hello{
		Instance: n.instance, Counter: n.hellos.Add(1), MaxMessageSize: n.cfg.maxMessageSize,
		Timeout: n.cfg.timeout, Self: *n.self.Load(),
	}
}

// greet sends our hello, if one is given, and reads the peer's.
func (s *stream) greet(ctx context.Context, ours *wire.Hello) (remote wire.Hello, err error) {
	stop := context.AfterFunc(ctx, func() { s.reset(context.Cause(ctx)) })
	defer func() {
		if !stop() {
			err = context.Cause(ctx)
		}
	}()
	if ours != nil {
		if err := s.out.write([]outgoing{{message: *ours}}); err != nil {
			return remote, err
		}
	}
	_, m, err := s.in.next(wire.MaxHelloSize)
	if err != nil {
		return remote, err
	}
	remote, ok := m.(wire.Hello)
	if !ok {
		return remote, violation("%T before the hello", m)
	}
	if id := s.raw.Conn().RemotePeer(); remote.Self.ID != id {
		remote.Self = wire.Contact{ID: id}
	}
	return remote, nil
}

// greetBack attaches an inbound stream, and has its writer start with our hello. It needs p.mu.
func (s *stream) greetBack(p *peerState, remote wire.Hello) {
	hello := s.hello()
	s.reply = &hello
	p.attach(s, remote)
}

// serve runs an attached stream until it has ended.
func (s *stream) serve() {
	n := s.node
	s.out.limit = s.remote.MaxMessageSize
	s.dog.start(s.remote.Timeout)
	defer s.dog.stop()
	// An inbound stream gets this long to be of use to a topic.
	unused := n.tasks.after(n.cfg.timeout, func() { s.update(func() { s.wanted = true }) })
	defer unused.Stop()
	n.tasks.spawn(func() {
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
	s.dog.stop()
	s.finish()
	s.peer.ended(s)
}

// update changes what the peer's lock guards, and has the writer look at it.
func (s *stream) update(change func()) {
	s.peer.mu.Lock()
	defer s.peer.mu.Unlock()
	change()
	s.wakeWriter()
}

func (s *stream) reportProgress() { s.update(func() { s.progressDue = true }) }

func (s *stream) wakeWriter() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// fail ends the peer, unless its Ack has already proved that nothing was lost.
func (s *stream) fail(cause error) {
	s.peer.failIf(cause, func() bool { return s.peer.stream == s && !s.gotAck })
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
		s.node.tasks.spawn(func() { _ = s.raw.ResetWithError(resetCode(cause)) })
	})
}

// read handles messages up to the peer's Ack.
func (s *stream) read() error {
	limit := wire.MaxFrameSize(s.node.cfg.maxMessageSize)
	for saidGoodbye := false; ; {
		topic, m, err := s.in.next(limit)
		if err != nil {
			return err
		}
		switch m := m.(type) {
		case wire.Unknown:
		case wire.Progress:
			err = s.dog.noteProgress(m.Bytes)
		case wire.Hello:
			err = violation("a second hello")
		case wire.Ack:
			return s.onAck()
		case wire.Goodbye:
			if saidGoodbye {
				return violation("a second goodbye")
			}
			saidGoodbye = true
			s.onGoodbye()
		default:
			if saidGoodbye {
				return violation("%T after the goodbye", m)
			}
			s.fruitful.Store(true)
			err = s.dispatch(topic, m)
			s.node.memory.shedBacklog()
		}
		if err != nil {
			return err
		}
	}
}

func (s *stream) dispatch(topic string, m wire.Message) error {
	if t := s.node.topic(topic); t != nil {
		return t.receive(s, m)
	}
	if request, ok := m.(wire.Request); ok {
		s.peer.refuse(topic, request.Link, wire.Left)
	}
	return nil
}

// onGoodbye voids the links with the peer, unless our own Goodbye is out. We had
// none then, so any that we have now was granted for the next stream.
func (s *stream) onGoodbye() {
	p := s.peer
	var linked []*topicState
	p.mu.Lock()
	if p.phase == peerOpen {
		linked = slices.Collect(maps.Keys(p.holders))
	}
	p.mu.Unlock()
	for _, t := range linked {
		t.peerDeparted(p)
	}
	s.update(func() { s.gotGoodbye = true })
}

func (s *stream) onAck() (err error) {
	s.update(func() {
		if s.gotAck = s.gotGoodbye && s.peer.phase == peerDraining; !s.gotAck {
			err = violation("an ack before both goodbyes")
		}
	})
	return err
}

// finish waits for the peer's EOF and releases the stream. The EOF often comes
// as an error, or late, and by now neither is a failure.
func (s *stream) finish() {
	giveUp := s.node.tasks.after(min(eofWait, s.node.cfg.timeout), func() { s.reset(errStalled) })
	defer giveUp.Stop()
	_, _, err := s.in.next(0)
	if !errors.Is(err, errPeerClosed) {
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
	p := s.peer
	var round []outgoing
	for wasHeld := false; ; {
		var held, last bool
		if round, held, last = s.nextRound(round[:0]); held != wasHeld {
			wasHeld = held
			s.node.conns.protect(p.id)
		}
		resumed := false
		for t := p.nextInLine(); t != nil; t = p.nextInLine() {
			t.resume(p)
			resumed = true
		}
		if err := s.out.write(round); err != nil {
			return err
		}
		if last {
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

// nextRound appends what is to be written next. After the last round comes the half-close.
func (s *stream) nextRound(round []outgoing) (_ []outgoing, held, last bool) {
	p := s.peer
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stream != s {
		return round, false, false
	}
	held = len(p.holders) > 0
	if s.reply != nil {
		round, s.reply = append(round, outgoing{message: *s.reply}), nil
	}
	if s.progressDue && !s.sentAck {
		round, s.progressDue = append(round, outgoing{message: wire.Progress{Bytes: s.dog.bytesRead()}}), false
	}
	if p.phase == peerOpen {
		round = p.take(round)
		if p.queue.len() == 0 && (s.gotGoodbye || s.wanted && !held) {
			p.step(peerGoodbye)
			s.dog.awaitHandshake()
			round = append(round, outgoing{message: wire.Goodbye{}})
		}
	}
	if p.phase == peerDraining && s.gotGoodbye && !s.sentAck {
		round, s.sentAck = append(round, outgoing{message: wire.Ack{}}), true
	}
	return round, held, s.sentAck && s.gotAck
}
