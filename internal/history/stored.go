package history

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// This file is what a topic asks of a disk. Its times are the wall clock's, since they outlive the process.

// A Record is a batch as it was signed, perhaps with stubs.
type Record struct {
	Batch *batch.Batch
	Born  time.Time // when it was published, as far as we knew
}

// A Write is stored whole or not at all. The records of each source rise in seq, within it and from one to the next.
type Write struct {
	Records []Record
	Cursor  []byte // where the writer goes on after a restart
	// Incomplete, unless it is zero, says that messages published up to then may be missing.
	Incomplete time.Time
}

// A Query asks for a page of records.
type Query struct {
	// With a Source, it is for that one's batches that end after the seq After and begin by Through.
	// Without, it is for all in the order of their writing: those that follow the place After,
	// or if that is 0, from no later than the first that was born at Since or after.
	Source         batch.Source
	After, Through uint64
	Since          time.Time
	Bytes          int // the page ends with the record that reaches this cost
}

// A Page answers a Query.
type Page struct {
	Records []Record
	Next    uint64 // the After of the next page; 0 if this is the last for now
	Left    int64  // about how many bytes follow, without a Source
	// Incomplete is the latest birth of any message that the disk never had, has given up, or cannot read.
	Incomplete time.Time
}
