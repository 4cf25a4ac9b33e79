package wire

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// Broadcast is a message between the Plumtree machines of one topic.
type Broadcast interface {
	Message
	broadcast()
}

// Ask opens a link, or announces its end, and calls for an Answer.
type Ask struct{ Leaving bool }

// Answer says which messages the sender is owed, and how many it has published.
type Answer struct {
	Age   time.Duration // the sender wants what was published within this time
	Clock int64         // its Unix time, used only to estimate the transit
	// Validates says that the sender passes on only what its validator has accepted.
	Validates bool

	// Leaving marks the answer to an Ask of the same name. Only it sets the rest.
	Leaving   bool
	Epoch     uint64
	Published uint64 // the last seq that the sender has assigned
	Direct    uint64 // the last seq of a direct message meant for the receiver
}

// Start is the first message that a publisher published after the receiver
// joined, as far as the sender knows. The zero value says that it does not.
type Start struct {
	Seq   uint64
	Age   time.Duration
	Doubt uint64        // how many messages before Seq may have been published since the join too
	Prior time.Duration // the least age of the message before Seq; 0 if unknown
}

// Data carries a batch. If that is an outline, the sender holds all of its pieces.
type Data struct {
	Batch   *batch.Batch
	Age     time.Duration // how long relays have held the batch
	Start   Start
	Skipped bool // the sender cannot supply what it left out before this batch
	Scouted bool
	Repair  bool
	Quiet   bool // its publisher sends little, so it may overtake others' in our queue; not on the wire
}

// Scout announces a batch by its header.
type Scout struct {
	Header  *batch.Header
	Start   Start
	Expired bool          // the sender can supply nothing more up to this batch's end
	Age     time.Duration // of an expired batch
}

// Notice says that a message exists which the sender will not offer.
type Notice struct {
	Source batch.Source
	Seq    uint64
	Age    time.Duration
	Early  bool // the sender knows that it was published before the receiver's horizon
}

// Lack says that the sender cannot supply some payloads of a batch, and nor can any
// member within Depth hops of it.
type Lack struct {
	Header *batch.Header
	Stubs  uint64 // which payloads: see [batch.Batch.StubDigest]
	Depth  uint8
}

// Graft asks for every batch after the watermark, now and from now on.
type Graft struct {
	Source    batch.Source
	Watermark uint64
	Resend    bool // also those that were sent on this link before
}

// Prune undoes a Graft.
type Prune struct{ Source batch.Source }

// Have says that the sender can supply the seqs from Low to Watermark.
type Have struct {
	Source         batch.Source
	Low, Watermark uint64
	Age            time.Duration // since the sender reached the watermark
	Stuck          bool          // it was not given what comes next, so nobody should wait for it
}

// Confirm says that the sender has stored the seqs up to the watermark.
type Confirm struct {
	Source    batch.Source
	Watermark uint64
	Unread    uint64 // how many of the last seqs it or its subtree has yet to read
	Refused   []Span // exceptions, in rising order; told to the publisher only
	Direct    bool
	Kept      bool // the sender is leaving, and has passed them to a member that stays
}

// A Span is the seqs from First to Last, both included.
type Span struct{ First, Last uint64 }

// AddSpan appends a span that lies beyond the others, joining it to the last if they touch.
func AddSpan(spans []Span, first, last uint64) []Span {
	if n := len(spans); n > 0 && spans[n-1].Last+1 == first {
		spans[n-1].Last = last
		return spans
	}
	return append(spans, Span{First: first, Last: last})
}

// MaxSpans is the most spans in one Confirm.
const MaxSpans = 2 * batch.MaxCount

// SourceOf returns the source that m concerns, unless it concerns the link.
func SourceOf(m Broadcast) (source batch.Source, ok bool) {
	switch m := m.(type) {
	case Data:
		return m.Batch.Source, true
	case Scout:
		return m.Header.Source, true
	case Lack:
		return m.Header.Source, true
	case Notice:
		return m.Source, true
	case Graft:
		return m.Source, true
	case Prune:
		return m.Source, true
	case Have:
		return m.Source, true
	case Confirm:
		return m.Source, true
	case Outline:
		return m.Batch.Source, true
	case Stored:
		return m.Batch.Source, true
	case Holding:
		return m.Source, true
	case Pull:
		return m.Source, true
	case Piece:
		return m.Source, true
	}
	return source, false
}

// FollowsData reports whether m must not overtake the Data queued before it.
func FollowsData(m Message) bool {
	switch m := m.(type) {
	case Disconnect:
		return true
	case Scout:
		return m.Expired
	}
	return false
}

func (Ask) message()     {}
func (Answer) message()  {}
func (Data) message()    {}
func (Scout) message()   {}
func (Graft) message()   {}
func (Prune) message()   {}
func (Have) message()    {}
func (Confirm) message() {}
func (Notice) message()  {}
func (Lack) message()    {}

func (Ask) broadcast()     {}
func (Answer) broadcast()  {}
func (Data) broadcast()    {}
func (Scout) broadcast()   {}
func (Graft) broadcast()   {}
func (Prune) broadcast()   {}
func (Have) broadcast()    {}
func (Confirm) broadcast() {}
func (Notice) broadcast()  {}
func (Lack) broadcast()    {}
