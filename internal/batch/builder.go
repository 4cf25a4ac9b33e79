package batch

import (
	"bytes"
	"sync"
)

// buffers keeps an idle publisher from holding one.
var buffers = sync.Pool{New: func() any { return new([]byte) }}

// A Builder gathers the payloads of one batch. The zero value is empty.
type Builder struct {
	body         *[]byte
	count, bytes int
	notes        []Note // may be fewer than count
}

// Count is the number of payloads added.
func (b *Builder) Count() int { return b.count }

// Fits reports whether the batch has room for a payload of this size.
func (b *Builder) Fits(size int) bool {
	return b.count == 0 || b.count < MaxCount && b.bytes+size <= MaxBytes && size <= MaxWhole && (b.count > 1 || b.bytes <= MaxWhole)
}

// Add copies in a payload, which must fit.
func (b *Builder) Add(payload []byte) {
	if b.body == nil {
		b.body = buffers.Get().(*[]byte)
	}
	*b.body = Item{Size: len(payload), Bytes: payload}.appendTo(*b.body)
	b.count++
	b.bytes += len(payload)
}

// Annotate gives the last payload a note.
func (b *Builder) Annotate(n Note) {
	b.notes = append(append(b.notes, make([]Note, b.count-1-len(b.notes))...), n)
}

// Build returns the payloads as an unsigned batch, with the count and root of
// its header filled in, and leaves the builder empty for reuse.
func (b *Builder) Build(h Header) (*Batch, error) {
	h.Count = uint32(b.count)
	var body []byte
	if b.body != nil {
		body, *b.body = bytes.Clone(*b.body), (*b.body)[:0]
		buffers.Put(b.body)
	}
	notes := b.notes
	*b = Builder{}
	built, digest, err := parse(h, body)
	if err == nil && built.Count == 1 && built.Largest > MaxWhole && !h.Direct {
		built.addManifest(digest)
	}
	if err == nil && notes != nil {
		all := make([]Note, built.Count)
		copy(all, notes)
		built = built.With(all)
	}
	return built, err
}
