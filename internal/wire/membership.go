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
	// Address names the IP address of its connection with us, or is empty if any number of
	// peers may share that. It is never sent.
	Address string
	// Range is the range of that connection's address. It is never sent.
	Range Range
	// Afar says that the connection is with a public address. It is never sent.
	Afar bool
	// Leaf says that its Hello has that bit. It is never sent.
	Leaf bool
}

// A Record is a peer's own signed statement of its addresses. It is immutable.
type Record struct {
	Seq      uint64 // higher in a later record of the same peer
	Envelope []byte
	Ranges   []Range // of the public addresses in it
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
	Near                      // make room if the sender has been measured as near
	Visit                     // the link takes no slot of either active view
)

// Reason says why a link ends or is refused.
type Reason uint8

// The reasons of a Disconnect.
const (
	Left    Reason = iota // the sender is not, or no longer, in the topic
	Evicted               // the sender gave the slot to another peer
	Refused               // the sender is in the topic but takes no link now
	Full                  // the sender has no room for another client or writer, or member on that address
	Barred                // the sender's application does not admit the receiver
)

// Role is a peer's part in a topic.
type Role uint8

// The roles.
const (
	Unsaid Role = iota // a member that lacks the feature
	Member
	Client // it is not known to be dialable
	Writer // it only publishes
)

// Served reports whether the role takes no slot of an active view, and is nobody's contact.
func (r Role) Served() bool { return r >= Client }

// Request asks the receiver to be a neighbour. For a link that is up, it changes the sender's role.
type Request struct {
	Link LinkID
	Kind RequestKind
	Role Role
	// Trade, unless it is zero, is the neighbour that the sender will give up for the link.
	// It is a partner for the one that the receiver gives up.
	Trade Contact
}

// Accept grants a Request.
type Accept struct {
	Link  LinkID
	Role  Role
	Trade Contact // the neighbour that the sender has given up, if the Request had a Trade
}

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

// Trial asks that a client be dialled, so that it learns whether it can be.
type Trial struct{ Client Contact }

// Load tells a member how many clients the sender has.
type Load struct{ Clients int }

// Probe measures a round trip. The first of an exchange has no Echo, and the last no Nonce.
type Probe struct{ Nonce, Echo uint64 }

func (Probe) message()       {}
func (Load) message()        {}
func (Trial) message()       {}
func (Request) message()     {}
func (Accept) message()      {}
func (Disconnect) message()  {}
func (ForwardJoin) message() {}
func (Shuffle) message()     {}

func (Probe) membership()       {}
func (Load) membership()        {}
func (Trial) membership()       {}
func (Request) membership()     {}
func (Accept) membership()      {}
func (Disconnect) membership()  {}
func (ForwardJoin) membership() {}
func (Shuffle) membership()     {}
