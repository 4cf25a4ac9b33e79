package framing

import (
	"fmt"
	"sync"

	"github.com/libp2p/go-libp2p/core/network"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A body up to copiedBody is copied, to share one write with the frames around it.
const copiedBody = 256 << 10

// writeBuffers keeps an idle stream from holding a buffer.
var writeBuffers = sync.Pool{New: func() any { return new([]byte) }}

// A Writer writes one stream's messages.
type Writer struct {
	raw      network.Stream
	dog      *Watchdog
	encoder  wire.Encoder
	features wire.Features
	limit    int // the largest payload that the peer takes
	budget   int // the most payload of one batch that a relay's circuit is trusted with; 0 for no limit
}

// SetPeer says what the peer takes, before anything but our Hello is written.
func (w *Writer) SetPeer(h wire.Hello) { w.limit, w.features = h.MaxMessageSize, h.Features }

// fitMessage returns what can get through of m, or nil.
func (w *Writer) fitMessage(m wire.Message) wire.Message {
	switch typed := m.(type) {
	case wire.Data:
		if b := w.fit(typed.Batch); b != typed.Batch {
			typed.Batch = b
			return typed
		}
	case wire.Stored:
		typed.Batch = w.fit(typed.Batch)
		return typed
	case wire.Outline:
		if w.fit(typed.Batch) != typed.Batch {
			return nil
		}
	}
	return m
}

// fit replaces by their digests the payloads that cannot get through. A batch that
// no circuit can carry whole would be tried for ever.
func (w *Writer) fit(b *batch.Batch) *batch.Batch {
	b = b.Within(w.limit)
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

// Write sends messages in as few writes as it can, since yamux joins none.
func (w *Writer) Write(round []wire.Addressed) (err error) {
	pooled := writeBuffers.Get().(*[]byte)
	buf := (*pooled)[:0]
	defer func() {
		*pooled = buf
		writeBuffers.Put(pooled)
	}()
	owed := false
	for _, out := range round {
		if out.Message = w.features.Restrict(w.fitMessage(out.Message)); out.Message == nil {
			continue
		}
		_, isProgress := out.Message.(wire.Progress)
		owed = owed || !isProgress
		var body []byte
		if buf, body, err = w.encoder.Append(buf, out.Topic, out.Message); err != nil {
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

func (w *Writer) flush(buf []byte, owed bool) error {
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
