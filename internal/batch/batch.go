package batch

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
)

// bookkeeping is roughly what holding a batch costs besides its bytes.
const bookkeeping = 320

// A Batch is a header and its messages. It is immutable once signed, and shared
// by the history, the queues and the subscriptions.
type Batch struct {
	Header
	// Body holds, for each message, the varint size<<1|stub, and then the
	// payload, or for a stub the payload's SHA-256 digest.
	Body    []byte
	Stubs   int // how many payloads are left out
	Largest int // the size of the largest payload that is present

	Manifest *Manifest // nil unless the payload may travel in pieces

	unwanted bool // the stubs are our own choice
	notes    *notes
}

// An Item is one message of a batch.
type Item struct {
	Size  int    // of the payload, present or not
	Stub  bool   // the payload is left out
	Bytes []byte // the payload, or for a stub its digest
}

func (it Item) digest() [sha256.Size]byte {
	if it.Stub {
		return [sha256.Size]byte(it.Bytes)
	}
	return sha256.Sum256(it.Bytes)
}

func (it Item) appendTo(body []byte) []byte {
	prefix := uint64(it.Size) << 1
	if it.Stub {
		prefix |= 1
	}
	return append(binary.AppendUvarint(body, prefix), it.Bytes...)
}

// cut splits the first item off a body.
func cut(body []byte) (it Item, rest []byte, ok bool) {
	prefix, n := binary.Uvarint(body)
	// A padded varint would pass the signature, and get the next relay reset by a stricter peer.
	if n <= 0 || n > 1 && body[n-1] == 0 || prefix>>1 > math.MaxInt32 {
		return Item{}, nil, false
	}
	it = Item{Size: int(prefix >> 1), Stub: prefix&1 == 1}
	length := it.Size
	if it.Stub {
		length = sha256.Size
	}
	if body = body[n:]; length > len(body) {
		return Item{}, nil, false
	}
	it.Bytes = body[:length:length]
	return it, body[length:], true
}

// Parse checks a body against a header, and computes the header's root from it.
// The batch keeps body. It is genuine only if Verify then succeeds.
func Parse(h Header, body []byte) (*Batch, error) {
	b, _, err := parse(h, body)
	return b, err
}

// parse also returns the digest of the last payload.
func parse(h Header, body []byte) (b *Batch, last Digest, err error) {
	if err := h.Check(); err != nil {
		return nil, last, err
	}
	b = &Batch{Header: h, Body: body}
	root, total := sha256.New(), 0
	var leaf [4 + sha256.Size]byte
	for i := range h.Count {
		it, rest, ok := cut(body)
		if !ok {
			return nil, last, fmt.Errorf("batch is garbled or ends in message %d of %d", i+1, h.Count)
		}
		if h.Count > 1 && it.Size > MaxBytes-total {
			return nil, last, fmt.Errorf("batch of several messages exceeds %d bytes", MaxBytes)
		}
		total += it.Size
		b.note(it)
		binary.BigEndian.PutUint32(leaf[:], uint32(it.Size))
		*(*[sha256.Size]byte)(leaf[4:]) = it.digest()
		root.Write(leaf[:])
		body = rest
	}
	if len(body) > 0 {
		return nil, last, errors.New("batch has bytes after its last message")
	}
	root.Sum(b.Root[:0])
	return b, Digest(leaf[4:]), nil
}

func (b *Batch) note(it Item) {
	if it.Stub {
		b.Stubs++
	} else {
		b.Largest = max(b.Largest, it.Size)
	}
}

// Cost is the memory that holding the batch takes, in bytes.
func (b *Batch) Cost() int {
	return len(b.Body) + len(b.Key) + len(b.Signature) + b.Manifest.cost() + b.notes.size() + bookkeeping
}

// All yields the messages with their seqs.
func (b *Batch) All() iter.Seq2[uint64, Item] {
	return func(yield func(uint64, Item) bool) {
		for seq, body := b.First, b.Body; len(body) > 0; seq++ {
			var it Item
			if it, body, _ = cut(body); !yield(seq, it) {
				return
			}
		}
	}
}

// A Cursor is a place in a batch.
type Cursor struct {
	Seq  uint64 // of the message that is next
	rest []byte
}

// Cursor returns the place of the first message.
func (b *Batch) Cursor() Cursor { return Cursor{b.First, b.Body} }

// End returns the place after the last.
func (b *Batch) End() Cursor { return Cursor{Seq: b.Last() + 1} }

// Done reports whether it is at the end.
func (c *Cursor) Done() bool { return len(c.rest) == 0 }

// Next returns the message at the cursor, and moves past it.
func (c *Cursor) Next() (it Item) {
	it, c.rest, _ = cut(c.rest)
	c.Seq++
	return it
}

// Lacks reports whether a payload of at most limit bytes is left out, with no manifest to fetch it by.
func (b *Batch) Lacks(limit int) bool {
	if b.Stubs > 0 && !b.unwanted && b.Manifest == nil {
		for _, it := range b.All() {
			if it.Stub && it.Size <= limit {
				return true
			}
		}
	}
	return false
}

// Strip returns the batch without the payloads that drop picks. It calls drop
// once for each payload that is present, in order.
func (b *Batch) Strip(drop func(seq uint64, payload []byte) bool) *Batch {
	var dropped [MaxCount]bool
	changed := false
	for seq, it := range b.All() {
		if !it.Stub && drop(seq, it.Bytes) {
			dropped[seq-b.First], changed = true, true
		}
	}
	if !changed {
		return b
	}
	if b.Manifest != nil { // It knows the digest of its one payload.
		return b.Outline().Plain()
	}
	return b.rewrite(func(seq uint64, it Item) Item {
		if !dropped[seq-b.First] {
			return it
		}
		digest := it.digest()
		return Item{Size: it.Size, Stub: true, Bytes: digest[:]}
	})
}

// Unwanted returns the batch without any payload, and such that it lacks none.
func (b *Batch) Unwanted() *Batch {
	out := *b.Strip(func(uint64, []byte) bool { return true })
	out.unwanted, out.Manifest = true, nil
	return &out
}

// Within returns the batch without the payloads of more than limit bytes.
func (b *Batch) Within(limit int) *Batch {
	if b.IsOutline() && b.Manifest.Size > limit {
		return b.Plain()
	}
	if b.Largest <= limit {
		return b
	}
	return b.Strip(func(_ uint64, payload []byte) bool { return len(payload) > limit })
}

// Merge returns the batch with its stubs filled from another copy of it. Anything
// but a copy, as from a publisher that signed one seq twice, changes nothing.
func (b *Batch) Merge(other *Batch) *Batch {
	if b.Stubs == 0 || other.First != b.First || other.Root != b.Root {
		return b
	}
	theirs := other.Body
	return b.rewrite(func(_ uint64, it Item) Item {
		var their Item
		if their, theirs, _ = cut(theirs); it.Stub {
			return their
		}
		return it
	})
}

func (b *Batch) rewrite(edit func(uint64, Item) Item) *Batch {
	out := &Batch{Header: b.Header}
	for seq, it := range b.All() {
		it = edit(seq, it)
		out.note(it)
		out.Body = it.appendTo(out.Body)
	}
	out.Body = bytes.Clone(out.Body) // Cost must not hide spare capacity.
	return out
}
