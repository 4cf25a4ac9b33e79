// Package batch signs, verifies and edits runs of consecutive messages.
//
// The signature covers the size and digest of each message, not the message
// itself. So a relay can leave a payload out, and the rest still verify.
package batch

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// MaxCount is the most messages in one batch.
	MaxCount = 1024
	// MaxBytes is the most payload bytes in a batch of several messages. A
	// larger message travels alone.
	MaxBytes = 256 << 10
	// MaxSeq is the highest seq. It leaves room to add to one without overflow.
	MaxSeq = 1 << 62

	// Both fit RSA-8192, the largest key that libp2p takes.
	maxKeySize       = 2048
	maxSignatureSize = 1024

	domain = "libp2p-gossip-tree/batch/1"
)

// A Source is one publisher during one stay in a topic.
type Source struct {
	Publisher peer.ID
	Epoch     uint64
}

// Compare orders sources by publisher, then by epoch.
func (s Source) Compare(other Source) int {
	return cmp.Or(cmp.Compare(s.Publisher, other.Publisher), cmp.Compare(s.Epoch, other.Epoch))
}

// A Header describes a batch. It is immutable once signed.
type Header struct {
	Source
	Direct    bool // for neighbours only, and numbered apart from the rest
	Count     uint32
	First     uint64
	Time      int64 // the publisher's clock, in Unix nanoseconds
	Root      [sha256.Size]byte
	Signature []byte
	Key       []byte // empty if the publisher's ID embeds its public key
}

// Last is the seq of the batch's last message.
func (h *Header) Last() uint64 { return h.First + uint64(h.Count) - 1 }

// Check reports whether the header's fields are within the protocol's limits.
func (h *Header) Check() error {
	switch {
	case h.Count == 0 || h.Count > MaxCount:
		return fmt.Errorf("batch of %d messages, want 1 to %d", h.Count, MaxCount)
	case h.First == 0 || h.First > MaxSeq-MaxCount:
		return fmt.Errorf("batch starts at seq %d", h.First)
	case len(h.Key) > maxKeySize || len(h.Signature) > maxSignatureSize:
		return fmt.Errorf("batch has a key of %d bytes and a signature of %d", len(h.Key), len(h.Signature))
	}
	return nil
}

// SignedBytes is what the publisher's signature covers.
func (h *Header) SignedBytes(topic string) []byte {
	b := make([]byte, 0, len(domain)+len(topic)+len(h.Publisher)+31+len(h.Root))
	b = append(b, domain...)
	b = append(append(b, byte(len(topic))), topic...)
	b = append(append(b, byte(len(h.Publisher))), h.Publisher...)
	b = binary.BigEndian.AppendUint64(b, h.Epoch)
	if h.Direct {
		b = append(b, 1)
	} else {
		b = append(b, 0)
	}
	b = binary.BigEndian.AppendUint64(b, h.First)
	b = binary.BigEndian.AppendUint32(b, h.Count)
	b = binary.BigEndian.AppendUint64(b, uint64(h.Time))
	return append(b, h.Root[:]...)
}

// Verify checks that the publisher signed the header for this topic.
func (h *Header) Verify(topic string) error { return h.verify(h.SignedBytes(topic), h.Signature) }

func (h *Header) verify(signed, signature []byte) error {
	key, err := h.publicKey()
	if err != nil {
		return fmt.Errorf("key of publisher %s: %w", h.Publisher, err)
	}
	if ok, err := key.Verify(signed, signature); err != nil || !ok {
		return fmt.Errorf("bad signature on seq %d of publisher %s", h.First, h.Publisher)
	}
	return nil
}

func (h *Header) publicKey() (crypto.PubKey, error) {
	if len(h.Key) == 0 {
		return h.Publisher.ExtractPublicKey()
	}
	key, err := crypto.UnmarshalPublicKey(h.Key)
	if err != nil {
		return nil, err
	}
	if !h.Publisher.MatchesPublicKey(key) {
		return nil, errors.New("it belongs to another peer")
	}
	return key, nil
}

// A Signer signs batches as one peer.
type Signer struct {
	private crypto.PrivKey
	public  []byte // what Header.Key must hold
}

// NewSigner returns a signer for the peer that owns key.
func NewSigner(key crypto.PrivKey) (*Signer, error) {
	id, err := peer.IDFromPrivateKey(key)
	if err != nil {
		return nil, err
	}
	s := &Signer{private: key}
	if _, err = id.ExtractPublicKey(); errors.Is(err, peer.ErrNoPublicKey) {
		s.public, err = crypto.MarshalPublicKey(key.GetPublic())
	}
	return s, err
}

// Sign fills in the header's key and signature.
func (s *Signer) Sign(topic string, h *Header) (err error) {
	h.Key = s.public
	h.Signature, err = s.private.Sign(h.SignedBytes(topic))
	return err
}
