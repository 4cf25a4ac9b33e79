package wire

import (
	"errors"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/pb"
)

// Keeper says that a member retains the topic.
type Keeper struct {
	Contact Contact       // zero for the sender
	Age     time.Duration // since that member said so
}

// Fetch asks a keeper for a page of its store, and calls for one Page.
type Fetch struct {
	ID uint64
	// With a Source, it is for that one's batches that end after the seq After and begin by Through.
	// Without, it is for all that follow the place After, or if that is 0, those of at most this Age.
	Source         batch.Source
	After, Through uint64
	Age            time.Duration
	Bytes          int
}

// Page answers a Fetch. Count Storeds follow.
type Page struct {
	ID       uint64
	Count    int
	Next     uint64        // the After of the next page; 0 if this is the last
	Complete time.Duration // the sender knows of no message of at most this age that it lacks
	Busy     bool          // ask again
}

// Stored carries a batch of a Page.
type Stored struct {
	ID    uint64
	Batch *batch.Batch
	Age   time.Duration
}

func (Keeper) message() {}
func (Fetch) message()  {}
func (Page) message()   {}
func (Stored) message() {}

func (Keeper) membership() {}
func (Fetch) membership()  {}
func (Page) membership()   {}
func (Stored) broadcast()  {}

func encodeKeeping(f *pb.Frame, m Message) (body []byte) {
	switch m := m.(type) {
	case Keeper:
		f.Kind = &pb.Frame_Keeper{Keeper: &pb.Keeper{Record: m.Contact.envelope(), Age: uint64(m.Age)}}
	case Fetch:
		f.Kind = &pb.Frame_Fetch{Fetch: &pb.Fetch{
			Id: m.ID, Publisher: []byte(m.Source.Publisher), Epoch: m.Source.Epoch,
			After: m.After, Through: m.Through, Age: uint64(m.Age), Bytes: uint32(m.Bytes),
		}}
	case Page:
		f.Kind = &pb.Frame_Page{Page: &pb.Page{Id: m.ID, Count: uint32(m.Count), Next: m.Next, Complete: uint64(m.Complete), Busy: m.Busy}}
	case Stored:
		f.Kind = &pb.Frame_Stored{Stored: &pb.Stored{Id: m.ID, Header: encodeHeader(&m.Batch.Header, nil), Age: uint64(m.Age)}}
		return m.Batch.Body
	}
	return nil
}

func (d *Decoder) decodeKeeping(f *pb.Frame, source batch.Source) (Message, error) {
	switch kind := f.Kind.(type) {
	case *pb.Frame_Keeper:
		m := Keeper{Age: duration(kind.Keeper.GetAge())}
		if record := kind.Keeper.GetRecord(); len(record) > 0 {
			var ok bool
			if m.Contact, ok = d.open(record); !ok {
				return Unknown{}, nil
			}
		}
		return m, nil
	case *pb.Frame_Fetch:
		m := kind.Fetch
		if len(m.GetPublisher()) > maxPeerIDSize {
			return nil, errors.New("publisher is not a peer ID")
		}
		return Fetch{
			ID: m.GetId(), Source: batch.Source{Publisher: peer.ID(m.GetPublisher()), Epoch: m.GetEpoch()},
			After: m.GetAfter(), Through: seq(m.GetThrough()), Age: duration(m.GetAge()), Bytes: int(min(m.GetBytes(), math.MaxInt32)),
		}, nil
	case *pb.Frame_Page:
		m := kind.Page
		return Page{ID: m.GetId(), Count: index(m.GetCount()), Next: m.GetNext(), Complete: duration(m.GetComplete()), Busy: m.GetBusy()}, nil
	}
	m := f.GetStored()
	if source.Publisher == "" {
		return nil, errors.New("frame names no publisher")
	}
	b, err := batch.Parse(decodeHeader(m.GetHeader(), source), f.GetBody())
	return Stored{ID: m.GetId(), Batch: b, Age: duration(m.GetAge())}, err
}
