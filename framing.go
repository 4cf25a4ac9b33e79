package gossip

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-msgio"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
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
	// A body up to copiedBody is copied, to share one write with the frames around it.
	copiedBody = 256 << 10
)

// errPeerClosed is an EOF between two frames.
var errPeerClosed = errors.New("peer closed the stream without a goodbye")

// A frameReader reads one stream's messages.
type frameReader struct {
	source  streamSource
	frames  msgio.Reader
	decoder wire.Decoder
}

// streamSource tells the watchdog of what it reads, and remembers how reading ended.
type streamSource struct {
	raw network.Stream
	dog *watchdog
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

func (r *frameReader) init(raw network.Stream, dog *watchdog, limit int) {
	r.source = streamSource{raw: raw, dog: dog}
	r.frames = msgio.NewVarintReaderSize(bufio.NewReaderSize(&r.source, readBufferSize), limit)
}

// next returns the next message. A frame over the limit is refused by its length alone.
func (r *frameReader) next(limit int) (topic string, m wire.Message, err error) {
	size, err := r.frames.NextMsgLen()
	switch {
	case err == io.EOF: // A dead yamux connection wraps EOF too.
		return "", nil, errPeerClosed
	case err != nil:
		return "", nil, r.explain(err)
	case size < 0 || size > limit:
		return "", nil, violation("frame of %d bytes, the limit is %d", uint64(size), limit)
	}
	if size > largestProgress {
		r.source.dog.startFrame()
	}
	if extra := min(size, maxReservation) - reservedFrame; extra > 0 {
		scope := r.source.raw.Scope()
		if err := scope.ReserveMemory(extra, network.ReservationPriorityAlways); err != nil {
			return "", nil, fmt.Errorf("%w memory for a frame of %d bytes: %w", errResources, size, err)
		}
		defer scope.ReleaseMemory(extra)
	}
	frame, err := r.frames.ReadMsg()
	defer r.frames.ReleaseMsg(frame)
	if err != nil {
		return "", nil, r.explain(err)
	}
	if topic, m, err = r.decoder.Decode(frame); err != nil {
		return "", nil, violation("%w", err)
	}
	if _, isProgress := m.(wire.Progress); !isProgress || size > largestProgress {
		r.source.dog.endFrame()
	}
	return topic, m, nil
}

// explain tells the peer's faults from the network's, for an error inside a frame.
func (r *frameReader) explain(err error) error {
	switch r.source.err {
	case nil:
		return violation("garbled length prefix: %w", err)
	case io.EOF:
		return violation("stream ends inside a frame")
	}
	return fmt.Errorf("read: %w", r.source.err)
}

// writeBuffers keeps an idle stream from holding a buffer.
var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// A frameWriter writes one stream's messages.
type frameWriter struct {
	raw     network.Stream
	dog     *watchdog
	encoder wire.Encoder
	limit   int // the largest payload that the peer takes
	budget  int // the most payload of one batch that a relay's circuit is trusted with; 0 for no limit
}

// fit replaces by their digests the payloads that cannot get through. A batch that
// no circuit can carry whole would be tried for ever.
func (w *frameWriter) fit(b *batch.Batch) *batch.Batch {
	if b.Largest > w.limit {
		b = b.Within(w.limit)
	}
	if left := w.budget; left > 0 && len(b.Body) > left {
		b = b.Strip(func(_ uint64, payload []byte) bool {
			if len(payload) > left {
				return true
			}
			left -= len(payload)
			return false
		})
	}
	return b
}

// write sends messages in as few writes as it can, since yamux joins none.
func (w *frameWriter) write(round []outgoing) (err error) {
	pooled := writeBuffers.Get().(*[]byte)
	buf := (*pooled)[:0]
	defer func() {
		*pooled = buf
		writeBuffers.Put(pooled)
	}()
	owed := false
	for _, out := range round {
		switch m := out.message.(type) {
		case wire.Progress:
		case wire.Data:
			owed = true
			if b := w.fit(m.Batch); b != m.Batch {
				m.Batch = b
				out.message = m
			}
		default:
			owed = true
		}
		var body []byte
		if buf, body, err = w.encoder.Append(buf, out.topic, out.message); err != nil {
			return err
		}
		if len(body) <= copiedBody {
			buf = append(buf, body...)
			continue
		}
		if err := w.flush(buf, true); err != nil {
			return err
		}
		if err := w.flush(body, true); err != nil {
			return err
		}
		buf = buf[:0]
	}
	return w.flush(buf, owed)
}

func (w *frameWriter) flush(buf []byte, owed bool) error {
	if len(buf) == 0 {
		return nil
	}
	w.dog.startWrite(len(buf), owed)
	defer w.dog.endWrite()
	if _, err := w.raw.Write(buf); err != nil {
		return fmt.Errorf("write: %w", err)
	}
	return nil
}
