package batch

import (
	"bufio"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"slices"
)

// StubDigest names which payloads are left out: it is the first 8 bytes, big-endian, of
// the SHA-256 of one byte for each message, 1 for a stub and 0 for a payload.
func (b *Batch) StubDigest() uint64 {
	marks := make([]byte, b.Count)
	for seq, it := range b.All() {
		if it.Stub {
			marks[seq-b.First] = 1
		}
	}
	sum := sha256.Sum256(marks)
	return binary.BigEndian.Uint64(sum[:])
}

// Part returns a copy of the messages from first to last, for readers only: its
// header does not verify.
func (b *Batch) Part(first, last uint64) *Batch {
	out := &Batch{Header: Header{Source: b.Source, Direct: b.Direct, First: first, Count: uint32(last - first + 1), Time: b.Time}}
	for seq, it := range b.All() {
		if seq >= first && seq <= last {
			out.note(it)
			out.Body = it.appendTo(out.Body)
		}
	}
	out.Body = append([]byte(nil), out.Body...) // Cost must not hide spare capacity.
	if all := b.Notes(); all != nil {
		return out.With(slices.Clone(all[first-b.First : last-b.First+1]))
	}
	return out
}

// ReadStripped reads a body of this size, and returns it with stubs for the payloads
// that do not fit in keep bytes. Those are hashed as they pass, and never held.
func ReadStripped(r *bufio.Reader, size, keep int) (body []byte, err error) {
	garbled := errors.New("batch is garbled")
	for count := 1; size > 0; count++ {
		prefix, err := binary.ReadUvarint(r)
		if err != nil || prefix>>1 > math.MaxInt32 || count > MaxCount {
			return nil, garbled
		}
		it := Item{Size: int(prefix >> 1), Stub: prefix&1 == 1}
		length := it.Size
		if it.Stub {
			length = sha256.Size
		}
		if size -= len(binary.AppendUvarint(nil, prefix)) + length; size < 0 {
			return nil, garbled
		}
		if length <= max(keep, sha256.Size) {
			it.Bytes, keep = make([]byte, length), keep-length
			_, err = io.ReadFull(r, it.Bytes)
		} else {
			digest := sha256.New()
			_, err = io.CopyN(digest, r, int64(length))
			it.Stub, it.Bytes = true, digest.Sum(nil)
		}
		if err != nil {
			return nil, garbled
		}
		body = it.appendTo(body)
	}
	return body, nil
}
