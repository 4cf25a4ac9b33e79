package main

import (
	"bufio"
	"context"
	"encoding/binary"
	"io"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	bareProtocol = "/bench/bare/1.0.0"
	bareBuffer   = 64 << 10
)

// bare is the ceiling: length-prefixed payloads on one buffered stream between
// two hosts, with no signature, history or confirmation.
var bare = system{name: "bare stream", kind: kindBare, mount: mountBare}

type bareMember struct {
	stream  network.Stream
	out     *bufio.Writer
	in      *bufio.Reader
	payload []byte // reused, so that the ceiling pays for no allocation
}

func mountBare(t *testing.T, hosts []*testutil.Host, _ application) joiner {
	return func(string) []member { return joinBare(t, hosts) }
}

func joinBare(t *testing.T, hosts []*testutil.Host) []member {
	accepted := make(chan network.Stream, 1)
	hosts[1].SetStreamHandler(bareProtocol, func(s network.Stream) { accepted <- s })
	opened, err := hosts[0].NewStream(t.Context(), hosts[1].ID(), bareProtocol)
	must(t, "open stream", err)
	_, err = opened.Write(nil) // Negotiation is lazy: the handler runs after a write.
	must(t, "negotiate", err)
	select {
	case s := <-accepted:
		return []member{newBareMember(t, opened), newBareMember(t, s)}
	case <-time.After(setupTimeout):
		t.Fatal("the bare stream was never accepted")
		return nil
	}
}

func newBareMember(t *testing.T, s network.Stream) *bareMember {
	context.AfterFunc(t.Context(), func() { s.Reset() }) // Reads take no context.
	return &bareMember{stream: s, out: bufio.NewWriterSize(s, bareBuffer), in: bufio.NewReaderSize(s, bareBuffer)}
}

func (m *bareMember) publish(_ context.Context, data []byte) error {
	if _, err := m.out.Write(binary.AppendUvarint(m.out.AvailableBuffer(), uint64(len(data)))); err != nil {
		return err
	}
	_, err := m.out.Write(data)
	return err
}

func (m *bareMember) push() error { return m.out.Flush() }

func (m *bareMember) next(context.Context) ([]byte, error) {
	size, err := binary.ReadUvarint(m.in)
	if err != nil {
		return nil, err
	}
	m.payload = slices.Grow(m.payload[:0], int(size))[:size]
	_, err = io.ReadFull(m.in, m.payload)
	return m.payload, err
}

func (m *bareMember) exit(context.Context) error { return m.stream.Close() }
