package batch

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	// PieceSize is the length of each piece of a payload but the last.
	PieceSize = 32 << 10
	// MaxWhole is the largest payload that a publisher does not cut into pieces. A larger one travels alone.
	MaxWhole = 2 * PieceSize

	manifestDomain = "libp2p-gossip-tree/pieces/1"
)

// A Digest is the SHA-256 of a piece.
type Digest = [sha256.Size]byte

// A Manifest lets the pieces of a batch's one payload be verified one by one. It has a
// signature of its own, since the batch's is older than pieces. It is immutable once signed.
type Manifest struct {
	Size      int    // of the payload
	Digests   []byte // of its pieces, one after another
	Signature []byte

	stub []byte // the batch's body without the payload
}

// Pieces returns how many pieces there are.
func (m *Manifest) Pieces() int { return len(m.Digests) / sha256.Size }

// Matches reports whether a digest and a length are those of piece i.
func (m *Manifest) Matches(i int, d Digest, length int) bool {
	return Digest(m.Digests[i*sha256.Size:]) == d && length == min(PieceSize, m.Size-i*PieceSize)
}

func (m *Manifest) cost() int {
	if m == nil {
		return 0
	}
	return len(m.Digests) + len(m.Signature) + len(m.stub)
}

func (m *Manifest) signedBytes(topic string, h *Header) []byte {
	sum := sha256.Sum256(m.Digests)
	return append(append([]byte(manifestDomain), h.SignedBytes(topic)...), sum[:]...)
}

// addManifest cuts up the payload of a new batch, which has this digest.
func (b *Batch) addManifest(payload Digest) {
	m := &Manifest{Size: b.Largest, stub: Item{Size: b.Largest, Stub: true, Bytes: payload[:]}.appendTo(nil)}
	b.Manifest = m
	for i := range (m.Size + PieceSize - 1) / PieceSize {
		d := sha256.Sum256(b.Piece(i))
		m.Digests = append(m.Digests, d[:]...)
	}
}

// SetManifest completes a batch that has just been parsed from an Outline.
func (b *Batch) SetManifest(digests, signature []byte) error {
	it, _, _ := cut(b.Body)
	switch pieces := (it.Size-1)/PieceSize + 1; {
	case b.Count != 1 || !it.Stub || b.Direct || it.Size <= MaxWhole:
		return errors.New("a manifest must come with the stub of one large message")
	case len(digests) != pieces*sha256.Size || len(signature) > maxSignatureSize:
		return fmt.Errorf("manifest of %d pieces has %d bytes of digests and %d of signature", pieces, len(digests), len(signature))
	}
	b.Manifest = &Manifest{Size: it.Size, Digests: digests, Signature: signature, stub: b.Body}
	return nil
}

// Outline returns a batch that has a manifest, without its payload.
func (b *Batch) Outline() *Batch {
	return &Batch{Header: b.Header, Body: b.Manifest.stub, Stubs: 1, Manifest: b.Manifest}
}

// IsOutline reports whether the payload has yet to be fetched in pieces.
func (b *Batch) IsOutline() bool { return b.Manifest != nil && b.Stubs > 0 }

// Plain returns the batch without its manifest.
func (b *Batch) Plain() *Batch {
	if b.Manifest == nil {
		return b
	}
	plain := *b
	plain.Manifest = nil
	return &plain
}

// Piece returns piece i of a batch that has a manifest and its payload.
func (b *Batch) Piece(i int) []byte {
	payload := b.Body[len(b.Body)-b.Manifest.Size:]
	return payload[i*PieceSize : min((i+1)*PieceSize, len(payload))]
}

// Join returns the batch that an outline stands for. If its publisher has signed the
// pieces of another payload, there is no such batch, and the result is Unwanted.
func (b *Batch) Join(pieces [][]byte) *Batch {
	prefix := binary.AppendUvarint(nil, uint64(b.Manifest.Size)<<1)
	whole, err := Parse(b.Header, bytes.Join(append([][]byte{prefix}, pieces...), nil))
	if err != nil || whole.Root != b.Root {
		return b.Unwanted()
	}
	whole.Manifest = b.Manifest
	return whole
}

// Verify checks that the publisher signed the header, and the manifest if there is one.
func (b *Batch) Verify(topic string) error {
	if err := b.Header.Verify(topic); err != nil || b.Manifest == nil {
		return err
	}
	return b.verify(b.Manifest.signedBytes(topic, &b.Header), b.Manifest.Signature)
}

// SignBatch signs the header, and the manifest if there is one.
func (s *Signer) SignBatch(topic string, b *Batch) (err error) {
	if err = s.Sign(topic, &b.Header); err == nil && b.Manifest != nil {
		b.Manifest.Signature, err = s.private.Sign(b.Manifest.signedBytes(topic, &b.Header))
	}
	return err
}
