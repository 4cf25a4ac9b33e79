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

// Broadcast returns a message without the payloads that we do not take, or nil if
// it is to be ignored, and the header whose signature it rests on, if any.
func (f *Filter) Broadcast(m wire.Broadcast) (wire.Broadcast, *batch.Header) {
	var header *batch.Header
	switch typed := m.(type) {
	case wire.Scout:
		header = typed.Header
	case wire.Lack:
		header = typed.Header
	case wire.Data:
		if f.Blocked(typed.Batch.Publisher) {
			typed.Batch = typed.Batch.Unwanted()
			m = typed
		} else if typed.Batch.Largest > f.MaxMessageSize {
			typed.Batch = typed.Batch.Within(f.MaxMessageSize)
			m = typed
		}
		header = &typed.Batch.Header
	}
	if header != nil && header.Epoch == 0 {
		return nil, nil // Readers are promised that no message has it. A relay may be innocent.
	}
	return m, header
}
