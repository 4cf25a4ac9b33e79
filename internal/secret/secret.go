// Package secret derives the names that stand for a private topic outside the node,
// and finds the topic that a peer's frame names. docs/wire.md has the derivation.
//
// There is no handshake: the name in a frame is a MAC over its sender and its receiver,
// whom libp2p has authenticated, and so is itself the proof.
package secret

import (
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// MinSize is the length of the shortest secret, in bytes.
	MinSize = 16

	salt    = "libp2p-gossip-tree/secret/1"
	keySize = sha256.Size
	// tagSize is how many bytes a derived name has. It is spelled in hex, so that it
	// comes back unchanged from a peer that takes names for text.
	tagSize = 16
)

// hidden is key material. No verb of package fmt follows a pointer to a string,
// whereas a Format method is passed over in an unexported field.
type hidden *string

// A Secret is what the members of a private topic share. A nil one stands for a public topic.
type Secret struct{ extracted hidden }

// New keeps no reference to secret.
func New(secret []byte) (*Secret, error) {
	if len(secret) < MinSize {
		return nil, fmt.Errorf("the secret has %d bytes, and needs at least %d random ones", len(secret), MinSize)
	}
	key, err := hkdf.Extract(sha256.New, secret, []byte(salt))
	if err != nil {
		return nil, err
	}
	return &Secret{new(string(key))}, nil
}

// Equal reports whether two secrets are the same, or both nil.
func (s *Secret) Equal(other *Secret) bool {
	return s == other || s != nil && other != nil && hmac.Equal([]byte(*s.extracted), []byte(*other.extracted))
}

// Names is what a topic is called outside the node. For a public topic, each is its own name.
type Names struct {
	signed, discovery hidden
	key               hidden // nil for a public topic
}

// Names returns those of a topic.
func (s *Secret) Names(topic string) Names {
	if s == nil {
		return Names{signed: &topic, discovery: &topic}
	}
	derived, err := hkdf.Expand(sha256.New, []byte(*s.extracted), topic, keySize+2*tagSize)
	if err != nil {
		panic(err) // It depends on the sizes alone, which are constant.
	}
	return Names{
		key:       new(string(derived[:keySize])),
		signed:    new(hex.EncodeToString(derived[keySize:][:tagSize])),
		discovery: new(hex.EncodeToString(derived[keySize+tagSize:])),
	}
}

// Private reports whether the topic has a secret.
func (n Names) Private() bool { return n.key != nil }

// Signed returns the name that signatures cover. A private topic's is never sent.
func (n Names) Signed() string { return *n.signed }

// Discovery returns the name that members advertise and look for.
func (n Names) Discovery() string { return *n.discovery }

// Wire returns the name in the frames that one peer sends to another.
func (n Names) Wire(from, to peer.ID) string {
	if !n.Private() {
		return *n.signed
	}
	var pair []byte
	for _, id := range [...]peer.ID{from, to} {
		pair = append(append(pair, byte(len(id))), id...)
	}
	mac := hmac.New(sha256.New, []byte(*n.key))
	mac.Write(pair)
	return hex.EncodeToString(mac.Sum(nil)[:tagSize])
}
