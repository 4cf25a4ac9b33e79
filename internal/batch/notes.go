package batch

// noteCost is the size of a Note.
const noteCost = 40

// An ID is a digest of the name that the application gives a message. Zero is none.
type ID [16]byte

// A Note is what this node has made of a message. It never travels.
type Note struct {
	Data   any // the validator's
	ID     ID
	Repeat bool // readers have had another message with the ID, and do not get this one
}

// IsZero reports whether the note says nothing.
func (n Note) IsZero() bool { return n.Data == nil && n.ID == ID{} }

type notes struct {
	all  []Note
	cost int
}

// With returns the batch with a note for each message, or with nil for none.
// The validator's data is taken to be as large as the payload that it was made from.
func (b *Batch) With(all []Note) *Batch {
	if all == nil && b.notes == nil {
		return b
	}
	out := *b
	if out.notes = nil; all != nil {
		out.notes = &notes{all: all, cost: len(all) * noteCost}
	}
	for i, at := 0, b.Cursor(); i < len(all); i++ {
		if size := at.Next().Size; all[i].Data != nil {
			out.notes.cost += size
		}
	}
	return &out
}

// Notes returns what With was given.
func (b *Batch) Notes() []Note {
	if b.notes == nil {
		return nil
	}
	return b.notes.all
}

func (n *notes) size() int {
	if n == nil {
		return 0
	}
	return n.cost
}

// Note returns that of a message.
func (b *Batch) Note(seq uint64) Note {
	if b.notes == nil {
		return Note{}
	}
	return b.notes.all[seq-b.First]
}

// Shown returns how many of the messages readers get.
func (b *Batch) Shown() int {
	shown := int(b.Count) - b.Stubs
	for _, n := range b.Notes() {
		if n.Repeat {
			shown--
		}
	}
	return shown
}
