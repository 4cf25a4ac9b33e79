// Package secret is what closes a private topic.
package secret

import (
	"crypto/subtle"
	"fmt"
	"slices"
)

// MinSize is the length of the shortest secret, in bytes.
const MinSize = 16

// A Secret is one private topic's. A nil one stands for a public topic.
type Secret struct{ key []byte }

// New keeps a copy of a secret.
func New(secret []byte) (*Secret, error) {
	if len(secret) < MinSize {
		return nil, fmt.Errorf("the secret has %d bytes, and needs at least %d random ones", len(secret), MinSize)
	}
	return &Secret{key: slices.Clone(secret)}, nil
}

// Equal reports whether two secrets are the same, or both nil.
func (s *Secret) Equal(other *Secret) bool {
	return s == other || s != nil && other != nil && subtle.ConstantTimeCompare(s.key, other.key) == 1
}
