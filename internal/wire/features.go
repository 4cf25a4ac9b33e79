package wire

// Features has a bit for each extension of the protocol. One is used on a stream only
// if both Hellos have it.
type Features uint64

const (
	// Accounting is Notice, Lack, Confirm.Kept, Scout.Age, and the Doubt and Prior of a Start.
	Accounting Features = 1 << iota
	// Roles is Trial, Load, each Role, and the reasons Full and Barred.
	Roles
	// Pieces is Outline, Holding, Pull, Piece, and an outline in Data.
	Pieces
	// Standing is Answer.Validates.
	Standing
	// Choice is Probe, the kinds Near and Visit, and each Trade.
	Choice
	// Keeping is Keeper, Fetch, Page and Stored.
	Keeping
	// Leaf only describes its sender, which passes on nothing of others. This module never sets it.
	Leaf
)

// Supported is what this module speaks.
const Supported = Accounting | Roles | Pieces | Standing | Choice | Keeping

// Restrict returns a message as a peer with these features may get it, or nil if it
// may not. The zero value of each added field means what its absence always has,
// so the state machines need not know what a neighbour speaks.
func (f Features) Restrict(m Message) Message {
	if f&Accounting == 0 {
		m = withoutAccounting(m)
	}
	if f&Choice == 0 {
		m = withoutChoice(m)
	}
	if f&Roles == 0 {
		m = withoutRoles(m)
	}
	switch typed := m.(type) {
	case Keeper, Fetch, Page, Stored:
		if f&Keeping == 0 {
			return nil
		}
	case Outline, Holding, Pull, Piece:
		if f&Pieces == 0 {
			return nil
		}
	case Data:
		if f&Pieces != 0 && typed.Batch.Manifest != nil {
			typed.Batch = typed.Batch.Outline()
			return typed
		}
	case Answer:
		typed.Validates = typed.Validates && f&Standing != 0
		return typed
	}
	return m
}

func withoutChoice(m Message) Message {
	switch m := m.(type) {
	case Probe:
		return nil
	case Request:
		if m.Trade = (Contact{}); m.Kind > Merge {
			m.Kind = Spare
		}
		return m
	case Accept:
		m.Trade = Contact{}
		return m
	}
	return m
}

func withoutRoles(m Message) Message {
	switch m := m.(type) {
	case Trial, Load:
		return nil
	case Request:
		if m.Kind == Join && m.Role == Writer { // It would be introduced to others.
			m.Kind = Urgent
		}
		m.Role = Unsaid
		return m
	case Accept:
		m.Role = Unsaid
		return m
	case Disconnect:
		m.Reason = min(m.Reason, Refused)
		return m
	}
	return m
}

func withoutAccounting(m Message) Message {
	switch m := m.(type) {
	case Notice, Lack:
		return nil
	case Data:
		m.Start = m.Start.ifExact()
		return m
	case Outline:
		m.Start = m.Start.ifExact()
		return m
	case Scout:
		m.Start, m.Age = m.Start.ifExact(), 0
		return m
	case Confirm:
		m.Kept = false
		return m
	}
	return m
}

func (s Start) ifExact() Start {
	if s.Doubt > 0 {
		return Start{}
	}
	return Start{Seq: s.Seq, Age: s.Age}
}
