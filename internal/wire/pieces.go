package wire

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"math"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/pb"
)

// Outline announces a large message ahead of the trees. Its batch is an outline, it
// has no flags, and Holdings follow.
type Outline Data

// Holding says that the sender can supply Count pieces, from First on and round to piece 0.
// The receiver should pull them in that order.
type Holding struct {
	Source       batch.Source
	Seq          uint64
	First, Count int
}

// Pull asks for one piece, and calls for one Piece.
type Pull struct {
	Source batch.Source
	Seq    uint64
	Index  int
}

// Piece answers a Pull. Without bytes, it says that the sender can supply no piece of that message.
type Piece struct {
	Pull
	Bytes  []byte
	Digest batch.Digest // of Bytes, which the receiver works out
}

func (Outline) message() {}
func (Holding) message() {}
func (Pull) message()    {}

func (Outline) broadcast() {}
func (Holding) broadcast() {}
func (Pull) broadcast()    {}

func encodePieces(f *pb.Frame, m Broadcast) (body []byte) {
	switch m := m.(type) {
	case Outline:
		f.Kind = &pb.Frame_Outline{Outline: encodeData(Data(m))}
		return m.Batch.Body
	case Holding:
		f.Kind = &pb.Frame_Holding{Holding: &pb.Holding{Seq: m.Seq, First: uint32(m.First), Count: uint32(m.Count)}}
	case Pull:
		f.Kind = &pb.Frame_Pull{Pull: &pb.Pull{Seq: m.Seq, Index: uint32(m.Index)}}
	case Piece:
		f.Kind = &pb.Frame_Piece{Piece: &pb.Piece{Seq: m.Seq, Index: uint32(m.Index)}}
		return m.Bytes
	}
	return nil
}

func decodePieces(f *pb.Frame, source batch.Source) (Message, error) {
	switch kind := f.Kind.(type) {
	case *pb.Frame_Outline:
		m, err := decodeData(kind.Outline, source, f.GetBody())
		if err == nil && !m.Batch.IsOutline() {
			err = errors.New("outline has no digests")
		}
		return Outline{Batch: m.Batch, Age: m.Age, Start: m.Start}, err
	case *pb.Frame_Holding:
		m := kind.Holding
		return Holding{Source: source, Seq: seq(m.GetSeq()), First: index(m.GetFirst()), Count: index(m.GetCount())}, nil
	case *pb.Frame_Pull:
		return Pull{Source: source, Seq: seq(kind.Pull.GetSeq()), Index: index(kind.Pull.GetIndex())}, nil
	}
	m, body := f.GetPiece(), f.GetBody()
	if len(body) > batch.PieceSize {
		return nil, fmt.Errorf("piece of %d bytes, the limit is %d", len(body), batch.PieceSize)
	}
	return Piece{Pull: Pull{Source: source, Seq: seq(m.GetSeq()), Index: index(m.GetIndex())}, Bytes: body, Digest: sha256.Sum256(body)}, nil
}

func index(n uint32) int { return int(min(n, math.MaxInt32/2)) }
