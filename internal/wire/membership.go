package wire

import "github.com/libp2p/go-libp2p/core/peer"

// MaxContacts is the most contacts that one message may carry.
const MaxContacts = 16

// A Contact is a member and the means to reach it.
type Contact struct {
	ID peer.ID
	// Record is the member's signed peer record, verified, or nil if only the
	// ID is known. A contact without a record is left out when encoding.
	Record *Record
}

// A Record is a peer's own signed statement of its addresses. It is immutable.
type Record struct {
	Seq      uint64 // higher in a later record of the same peer
	Envelope []byte
}

// Membership is a message between the HyParView machines of one topic.
type Membership interface {
	Message
	membership()
}

// A LinkID names one period of being neighbours, so that a late Disconnect
// cannot end a newer link. The requester draws it at random.
type LinkID uint64

// RequestKind says how much a Request may cost its receiver.
type RequestKind uint8

// The kinds of Request.
const (
	Spare  RequestKind = iota // only if the receiver has a free slot
	Join                      // the sender is new: make room, and introduce it to others
	Urgent                    // the sender is short of neighbours: make room
	Merge                     // the two lost each other to a failure: make room
)

// Reason says why a link ends or is refused.
type Reason uint8

// The reasons of a Disconnect.
const (
	Left    Reason = iota // the sender is not, or no longer, in the topic
	Evicted               // the sender gave the slot to another peer
	Refused               // the sender is in the topic but takes no link now
)

// Request asks the receiver to be a neighbour.
type Request struct {
	Link LinkID
	Kind RequestKind
}

// Accept grants a Request.
type Accept struct{ Link LinkID }

// Disconnect ends a link, or refuses or withdraws the Request for it.
type Disconnect struct {
	Link     LinkID
	Reason   Reason
	Contacts []Contact
}

// ForwardJoin walks the overlay to find a new member more neighbours.
type ForwardJoin struct {
	Joiner Contact
	TTL    uint8
}

// Shuffle spreads the addresses of members.
type Shuffle struct {
	Contacts []Contact
	TTL      uint8
	Reply    bool
}

func (Request) message()     {}
func (Accept) message()      {}
func (Disconnect) message()  {}
func (ForwardJoin) message() {}
func (Shuffle) message()     {}

func (Request) membership()     {}
func (Accept) membership()      {}
func (Disconnect) membership()  {}
func (ForwardJoin) membership() {}
func (Shuffle) membership()     {}
