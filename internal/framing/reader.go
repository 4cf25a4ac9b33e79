package framing

import (
	"errors"
	"fmt"
	"io"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-msgio"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	readBufferSize = 8 << 10
	// reservedFrame is the frame size that a stream reserves memory for throughout.
	reservedFrame = 16 << 10
	// maxReservation stays within the 16 MiB that the resource manager grants a stream by default.
	maxReservation = 8 << 20
	// largestProgress is the size of the longest Progress frame.
	largestProgress = 13
)

// ErrPeerClosed is an EOF between two frames.
var ErrPeerClosed = errors.New("peer closed the stream without a goodbye")

// A Reader reads one stream's messages.
type Reader struct {
	source  streamSource
	frames  msgio.Reader
	decoder wire.Decoder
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
	size, err := r.frames.NextMsgLen()
	switch {
	case err == io.EOF: // A dead yamux connection wraps EOF too.
		return "", nil, ErrPeerClosed
	case err != nil:
		return "", nil, r.explain(err)
	case size < 0 || size > limit:
		return "", nil, fault.Violation("frame of %d bytes, the limit is %d", uint64(size), limit)
	}
	if size > largestProgress {
		r.source.dog.startFrame()
	}
	if extra := min(size, maxReservation) - reservedFrame; extra > 0 {
		scope := r.source.raw.Scope()
		if err := scope.ReserveMemory(extra, network.ReservationPriorityAlways); err != nil {
			return "", nil, fmt.Errorf("%w memory for a frame of %d bytes: %w", fault.ErrResources, size, err)
		}
		defer scope.ReleaseMemory(extra)
	}
	frame, err := r.frames.ReadMsg()
	defer r.frames.ReleaseMsg(frame)
	if err != nil {
		return "", nil, r.explain(err)
	}
	if topic, m, err = r.decoder.Decode(frame); err != nil {
		return "", nil, fault.Violation("%w", err)
	}
	if _, isProgress := m.(wire.Progress); !isProgress || size > largestProgress {
		r.source.dog.endFrame()
	}
	return topic, m, nil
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
