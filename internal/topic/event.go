package topic

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// Kind says what an Event is, and so which of its fields are set.
type Kind uint8

// The kinds of Event.
const (
	Messages Kind = iota + 1 // Batch, and the Peer that passed it on

	GapLagged // Source and Count
	GapExpired
	GapRejected
	GapUncertain

	NeighborUp // Peer
	NeighborLeft
	NeighborEvicted
	NeighborFailed // and Err

	CaughtUp
)

// IsGap reports whether the kind is one of the gaps.
func (k Kind) IsGap() bool { return k > Messages && k < NeighborUp }

// An Event is what a subscription is told.
type Event struct {
	Kind   Kind
	Batch  *batch.Batch
	Peer   peer.ID
	Source batch.Source
	// First and Count are the seqs of a batch or a gap. First is 0 if they are direct or not known.
	First, Count uint64
	Err          error

	born instant // when the last of them was published, at the latest; 0 if that is unknown
	at   instant // when it was queued for the reader; 0 if that is unknown
}

func messagesOf(b *batch.Batch, via peer.ID, born instant) Event {
	e := Event{Kind: Messages, Batch: b, Peer: via, Source: gapSource(b), Count: uint64(b.Count), born: born}
	if !b.Direct {
		e.First = b.First
	}
	return e
}

func (e *Event) last() uint64 { return e.First + e.Count - 1 }

// gapSource keeps direct messages out of the count of their publisher's epoch.
func gapSource(b *batch.Batch) batch.Source {
	if b.Direct {
		return batch.Source{Publisher: b.Publisher}
	}
	return b.Source
}

// Unpack passes on a batch's messages in order, but for repeats, with a gap for each run of stubs.
// It reads nothing but the batch, and so needs no step.
func Unpack(b *batch.Batch, message func(seq uint64, payload []byte), gap func(Event)) {
	rejected := Event{Kind: GapRejected, Source: gapSource(b)}
	for seq, item := range b.All() {
		if item.Stub {
			rejected.Count++
			rejected.First = seq + 1 - rejected.Count
		}
		if rejected.Count > 0 && (!item.Stub || seq == b.Last()) {
			gap(rejected)
			rejected.Count = 0
		}
		if !item.Stub && !b.Note(seq).Repeat {
			message(seq, item.Bytes)
		}
	}
}
