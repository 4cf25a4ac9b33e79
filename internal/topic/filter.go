package topic

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A Filter applies the application's policy to what peers send. It stands outside
// the Topic because it calls the application, which must not happen in a step.
type Filter struct {
	Self           peer.ID
	MaxMessageSize int
	Blocked        func(peer.ID) bool
	Admission      func(peer.ID) bool // may be nil
}

// Admits reports whether p may be a neighbour or a contact.
func (f *Filter) Admits(p peer.ID) bool { return !f.Blocked(p) && f.AdmitsBootstrap(p) }

// AdmitsBootstrap is Admits, but for a blocked peer: that stays on the list, for when it is unblocked.
func (f *Filter) AdmitsBootstrap(p peer.ID) bool {
	return p != f.Self && (f.Admission == nil || f.Admission(p))
}

// Membership returns a message without the contacts that are not admitted, or nil
// if nothing is left of it. Its sender must be admitted: see [Topic.Exclude].
func (f *Filter) Membership(m wire.Membership) wire.Membership {
	excluded := func(c wire.Contact) bool { return !f.Admits(c.ID) }
	switch m := m.(type) {
	case wire.ForwardJoin:
		if excluded(m.Joiner) {
			return nil
		}
	case wire.Keeper:
		if m.Contact.ID != "" && excluded(m.Contact) {
			return nil
		}
	case wire.Trial:
		if excluded(m.Client) {
			return nil
		}
	case wire.Shuffle:
		m.Contacts = slices.DeleteFunc(m.Contacts, excluded)
		return m
	case wire.Disconnect:
		m.Contacts = slices.DeleteFunc(m.Contacts, excluded)
		return m
	}
	return m
}

// Signed is a header or a batch.
type Signed interface{ Verify(topic string) error }

// Broadcast returns a message without the payloads that we do not take, or nil if
// it is to be ignored, and what has the signatures that it rests on, if any.
func (f *Filter) Broadcast(m wire.Broadcast) (wire.Broadcast, Signed) {
	var signed Signed
	switch typed := m.(type) {
	case wire.Scout:
		signed = typed.Header
	case wire.Lack:
		signed = typed.Header
	case wire.Outline:
		if signed = typed.Batch; f.Take(typed.Batch) != typed.Batch {
			return nil, nil
		}
	case wire.Stored:
		typed.Batch = f.Take(typed.Batch)
		m, signed = typed, typed.Batch
	case wire.Data:
		if b := f.Take(typed.Batch); b != typed.Batch {
			typed.Batch = b
			m = typed
		}
		signed = typed.Batch
	}
	if about, _ := wire.SourceOf(m); signed != nil && about.Epoch == 0 {
		return nil, nil // Readers are promised that no message has it. A relay may be innocent.
	}
	return m, signed
}

// Take returns a batch without the payloads that we do not take.
func (f *Filter) Take(b *batch.Batch) *batch.Batch {
	if f.Blocked(b.Publisher) {
		return b.Unwanted()
	}
	return b.Within(f.MaxMessageSize)
}
