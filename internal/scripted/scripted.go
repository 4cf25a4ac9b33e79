// Package scripted is a peer for tests that says exactly what it is told to,
// well formed or not, on a real stream.
package scripted

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-msgio"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// Patience bounds each read and write of a script.
	Patience = 30 * time.Second
	// redialPatience outlasts a node's longest back-off, which is 36 s with its jitter.
	redialPatience = 40 * time.Second

	maxMessageSize = 1 << 20
)

// TB is the part of testing.TB that a script needs.
type TB interface {
	Helper()
	Fatalf(format string, args ...any)
	Cleanup(func())
}

// A Peer speaks the protocol on a host that has no node. Methods that return no
// error fail the test instead, and so belong on its goroutine.
type Peer struct {
	Host     host.Host
	Instance uint64
	Counter  uint64
	// Source is the publisher of its batches.
	Source batch.Source

	t        TB
	protocol protocol.ID
	inbound  chan network.Stream
}

// New returns a peer that does not listen yet.
func New(t TB, h host.Host, id protocol.ID) *Peer {
	return &Peer{Host: h, Instance: rand.Uint64(), Source: batch.Source{Publisher: h.ID(), Epoch: 1}, t: t, protocol: id}
}

// Info returns the peer's ID and addresses.
func (p *Peer) Info() peer.AddrInfo { return *host.InfoFromHost(p.Host) }

func (p *Peer) must(what string, err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("scripted peer: %s: %v", what, err)
	}
}

// Listen queues inbound streams for Accept, and resets those that do not fit.
func (p *Peer) Listen() *Peer {
	p.inbound = make(chan network.Stream, 64)
	p.Host.SetStreamHandler(p.protocol, func(raw network.Stream) {
		select {
		case p.inbound <- raw:
		default:
			_ = raw.Reset()
		}
	})
	return p
}

// Accept returns the next inbound stream, on which nothing has been read.
func (p *Peer) Accept() *Stream {
	p.t.Helper()
	select {
	case raw := <-p.inbound:
		return p.wrap(raw)
	case <-time.After(redialPatience):
		p.t.Fatalf("scripted peer: no stream came")
		return nil
	}
}

// Open returns a new stream, on which nothing has been written.
func (p *Peer) Open(to peer.AddrInfo) *Stream {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	p.must("connect", p.Host.Connect(ctx, to))
	raw, err := p.Host.NewStream(ctx, to.ID, p.protocol)
	p.must("open", err)
	return p.wrap(raw)
}

// Join opens a stream, greets, and becomes a neighbour in a topic.
func (p *Peer) Join(to peer.AddrInfo, topic string) *Stream {
	p.t.Helper()
	s := p.Open(to)
	s.Greet()
	s.Link(topic)
	return s
}

// Hello returns the next honest Hello.
func (p *Peer) Hello() wire.Hello {
	p.t.Helper()
	self, err := wire.SealRecord(p.Host.Peerstore().PrivKey(p.Host.ID()), p.Info())
	p.must("seal record", err)
	p.Counter++
	return wire.Hello{Instance: p.Instance, Counter: p.Counter, MaxMessageSize: maxMessageSize, Timeout: Patience, Self: self}
}

// Batch signs payloads as Source, with the host's key.
func (p *Peer) Batch(topic string, first uint64, payloads ...[]byte) *batch.Batch {
	p.t.Helper()
	var builder batch.Builder
	for _, payload := range payloads {
		builder.Add(payload)
	}
	b, err := builder.Build(batch.Header{Source: p.Source, First: first, Time: time.Now().UnixNano()})
	p.must("build", err)
	signer, err := batch.NewSigner(p.Host.Peerstore().PrivKey(p.Host.ID()))
	p.must("signer", err)
	p.must("sign", signer.Sign(topic, &b.Header))
	return b
}

// A Stream is one stream of a Peer. One goroutine may read it while others write.
type Stream struct {
	// Raw is for bytes that are no frame, half-closes and resets.
	Raw network.Stream

	peer    *Peer
	frames  msgio.Reader
	decoder wire.Decoder
	read    uint64

	// writing orders the writes. A mutex would stop virtual time while one is blocked.
	writing chan struct{}
	encoder wire.Encoder
}

func (p *Peer) wrap(raw network.Stream) *Stream {
	s := &Stream{Raw: raw, peer: p, writing: make(chan struct{}, 1)}
	s.frames = msgio.NewVarintReaderSize(bufio.NewReader(counter{s}), wire.MaxFrameSize(maxMessageSize))
	p.t.Cleanup(func() { _ = raw.Reset() })
	return s
}

type counter struct{ *Stream }

func (c counter) Read(buf []byte) (int, error) {
	n, err := c.Raw.Read(buf)
	if c.read += uint64(n); n > 0 {
		return n, nil
	}
	return 0, err
}

// Frame returns the bytes of a message without sending them.
func (s *Stream) Frame(topic string, m wire.Message) ([]byte, error) {
	head, body, err := s.encoder.Append(nil, topic, m)
	return append(head, body...), err
}

// Write sends a message.
func (s *Stream) Write(topic string, m wire.Message) error {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	frame, err := s.Frame(topic, m)
	if err != nil {
		return err
	}
	_ = s.Raw.SetWriteDeadline(time.Now().Add(Patience))
	_, err = s.Raw.Write(frame)
	return err
}

// Send is Write that must succeed.
func (s *Stream) Send(topic string, m wire.Message) {
	s.peer.t.Helper()
	s.peer.must("send", s.Write(topic, m))
}

// Read returns the next message. It reports no progress: see Report.
func (s *Stream) Read() (topic string, m wire.Message, err error) {
	_ = s.Raw.SetReadDeadline(time.Now().Add(Patience))
	frame, err := s.frames.ReadMsg()
	if err != nil {
		return "", nil, err
	}
	return s.decoder.Decode(frame)
}

// Report tells the node how much has been read. It belongs on the reading goroutine.
func (s *Stream) Report() error { return s.Write("", wire.Progress{Bytes: s.read}) }

// Drain reads until the stream ends, and returns the error that ended it. Like a
// live peer it reports its progress. It passes each message to see, unless that is nil.
func (s *Stream) Drain(see func(topic string, m wire.Message)) error {
	for {
		topic, m, err := s.Read()
		if err != nil {
			return err
		}
		if _, isProgress := m.(wire.Progress); !isProgress {
			_ = s.Report() // If it fails, so will the next read, with the reason.
		}
		if see != nil {
			see(topic, m)
		}
	}
}

// ResetCode reads until the stream ends, which must be by a reset, and returns its code.
func (s *Stream) ResetCode() network.StreamErrorCode {
	s.peer.t.Helper()
	for {
		if _, _, err := s.Read(); err != nil {
			reset, ok := errors.AsType[*network.StreamError](err)
			if !ok {
				s.peer.t.Fatalf("scripted peer: the stream ended with %v, want a reset", err)
			}
			return reset.ErrorCode
		}
	}
}

// Expect reads up to the next message of type M, skipping others.
func Expect[M wire.Message](s *Stream) M {
	s.peer.t.Helper()
	for {
		_, m, err := s.Read()
		if err != nil {
			s.peer.t.Fatalf("scripted peer: waiting for %T: %v", *new(M), err)
		}
		if wanted, ok := m.(M); ok {
			return wanted
		}
	}
}

// Greet exchanges hellos, and returns the node's.
func (s *Stream) Greet() wire.Hello {
	s.peer.t.Helper()
	s.Send("", s.peer.Hello())
	return Expect[wire.Hello](s)
}

// Link becomes a neighbour in a topic, and wants everything that the node holds.
func (s *Stream) Link(topic string) wire.LinkID {
	s.peer.t.Helper()
	link := wire.LinkID(rand.Uint64())
	s.Send(topic, wire.Request{Link: link, Kind: wire.Urgent})
	s.Sync(topic)
	return link
}

// Grant accepts the node's next Request, which must be for this topic.
func (s *Stream) Grant(topic string) wire.LinkID {
	s.peer.t.Helper()
	link := Expect[wire.Request](s).Link
	s.Send(topic, wire.Accept{Link: link})
	s.Sync(topic)
	return link
}

// Sync returns once the node has handled our Answer, and so will send us what it publishes.
func (s *Stream) Sync(topic string) {
	s.peer.t.Helper()
	Expect[wire.Ask](s)
	s.Send(topic, wire.Answer{Age: time.Hour, Clock: time.Now().UnixNano()})
	s.Send(topic, wire.Ask{})
	Expect[wire.Answer](s)
}

// Acknowledge answers the node's Ack, and expects its half-close.
func (s *Stream) Acknowledge() {
	s.peer.t.Helper()
	s.Send("", wire.Ack{})
	if _, m, err := s.Read(); err != io.EOF {
		s.peer.t.Fatalf("scripted peer: after both acks came %T and %v, want a half-close", m, err)
	}
}

// Finish ends the closing handshake, once the node's Ack has been read.
func (s *Stream) Finish() {
	s.peer.t.Helper()
	s.Acknowledge()
	_ = s.Raw.Close() // The node is free to have gone by now.
}
