package framing

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	pool "github.com/libp2p/go-buffer-pool"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/multiformats/go-varint"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	readBufferSize = 8 << 10
	// reservedFrame is the frame size that a stream reserves memory for throughout. A piece fits it.
	reservedFrame = batch.PieceSize + 1<<10
	// starvedPayloads is how much of a batch is kept when there is no memory for its frame.
	starvedPayloads = 8 << 10
	// maxReservation stays within the 16 MiB that the resource manager grants a stream by default.
	maxReservation = 8 << 20
	// largestProgress is the size of the longest Progress frame.
	largestProgress = 13
)

// ErrPeerClosed is an EOF between two frames.
var ErrPeerClosed = errors.New("peer closed the stream without a goodbye")

// A Reader reads one stream's messages.
type Reader struct {
	source   streamSource
	buffered *bufio.Reader
	starved  bool
	decoder  wire.Decoder
}

// streamSource tells the watchdog of what it reads, and remembers how reading ended.
type streamSource struct {
	raw network.Stream
	dog *Watchdog
	err error
}

// Read never returns bytes with an error, because yamux can report a dead
// connection as bytes and a bare EOF. A real error comes again with the next call.
func (s *streamSource) Read(buf []byte) (int, error) {
	n, err := s.raw.Read(buf)
	if n > 0 {
		s.dog.noteRead(n)
		return n, nil
	}
	s.err = err
	return 0, err
}

// Next returns the next message. A frame over the limit is refused by its length alone.
func (r *Reader) Next(limit int) (topic string, m wire.Message, err error) {
	length, err := varint.ReadUvarint(r.buffered)
	switch {
	case err == io.EOF: // A dead yamux connection wraps EOF too.
		return "", nil, ErrPeerClosed
	case err != nil:
		return "", nil, r.explain(err)
	case length > uint64(limit):
		return "", nil, fault.Violation("frame of %d bytes, the limit is %d", length, limit)
	}
	size := int(length)
	if size > largestProgress {
		r.source.dog.startFrame()
	}
	if topic, m, err = r.decode(size); err != nil {
		return "", nil, err
	}
	if _, isProgress := m.(wire.Progress); !isProgress || size > largestProgress {
		r.source.dog.endFrame()
	}
	return topic, m, nil
}

// decode reads a frame within what the resource manager grants.
func (r *Reader) decode(size int) (topic string, m wire.Message, err error) {
	var frame []byte
	release, refusal := r.reserve(size)
	switch {
	case refusal == nil:
		defer release()
		frame = pool.Get(size)
		defer pool.Put(frame)
		_, err = io.ReadFull(r.buffered, frame)
	case r.starved:
		frame, err = wire.ReadStripped(r.buffered, size, starvedPayloads)
	default:
		return "", nil, fmt.Errorf("%w for a frame of %d bytes: %w", fault.ErrFrameMemory, size, refusal)
	}
	if err != nil && r.source.err != nil {
		return "", nil, r.explain(err)
	}
	if err == nil {
		topic, m, err = r.decoder.Decode(frame)
	}
	if err != nil {
		return "", nil, fault.Violation("%w", err)
	}
	return topic, m, nil
}

func (r *Reader) reserve(size int) (release func(), err error) {
	extra := min(size, maxReservation) - reservedFrame
	if extra <= 0 {
		return func() {}, nil
	}
	scope := r.source.raw.Scope()
	return func() { scope.ReleaseMemory(extra) }, scope.ReserveMemory(extra, network.ReservationPriorityAlways)
}

// explain tells the peer's faults from the network's, for an error inside a frame.
func (r *Reader) explain(err error) error {
	switch r.source.err {
	case nil:
		return fault.Violation("garbled length prefix: %w", err)
	case io.EOF:
		return fault.Violation("stream ends inside a frame")
	}
	return fmt.Errorf("read: %w", r.source.err)
}
