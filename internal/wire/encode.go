package wire

import (
	"encoding/binary"
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/pb"
)

const (
	// MaxSlots is how many names one direction of a stream remembers.
	MaxSlots = 4096
	// MaxHelloSize is the longest first frame.
	MaxHelloSize = 8 << 10

	// frameOverhead covers the most stubs, contacts or spans that a frame may hold.
	frameOverhead = 80 << 10

	bodyField protowire.Number = 3 // Frame.body
)

// MaxFrameSize is the longest frame for a peer that takes messages of this size.
func MaxFrameSize(maxMessageSize int) int { return max(maxMessageSize, batch.MaxBytes) + frameOverhead }

// A name is what a frame concerns: a topic, and for some a source in it.
type name struct {
	topic  string
	source batch.Source
}

// An Encoder encodes one direction of one stream. The zero value is ready.
type Encoder struct {
	slots map[name]uint32
	names []name // by slot-1
	reuse int    // the index of the next name to replace
	frame pb.Frame
}

// Append adds m's frame to buf, with its length in front. For Data or a Piece the frame is
// not complete until the caller has also written body, which it must not modify.
func (e *Encoder) Append(buf []byte, topic string, m Message) (head, body []byte, err error) {
	f := &e.frame
	defer f.Reset()
	switch m := m.(type) {
	case Keeper, Fetch, Page:
		encodeKeeping(f, m)
		e.setName(name{topic: topic})
	case Stored:
		body = encodeKeeping(f, m)
		e.setName(name{topic, m.Batch.Source})
	case Broadcast:
		source, _ := SourceOf(m)
		body = encodeBroadcast(f, m)
		e.setName(name{topic, source})
	case Membership:
		encodeMembership(f, m)
		e.setName(name{topic: topic})
	case Hello:
		f.Kind = &pb.Frame_Hello{Hello: &pb.Hello{
			Instance: m.Instance, Counter: m.Counter, MaxMessageSize: uint64(m.MaxMessageSize),
			Timeout: uint64(m.Timeout), Record: m.Self.envelope(), Features: uint64(m.Features),
		}}
	case Progress:
		f.Kind = &pb.Frame_Progress{Progress: &pb.Progress{Bytes: m.Bytes}}
	case Goodbye:
		f.Kind = &pb.Frame_Goodbye{Goodbye: &pb.Goodbye{}}
	case Ack:
		f.Kind = &pb.Frame_Ack{Ack: &pb.Ack{}}
	}

	size := proto.Size(f)
	if body != nil {
		size += protowire.SizeTag(bodyField) + protowire.SizeBytes(len(body))
	}
	buf = binary.AppendUvarint(buf, uint64(size))
	if buf, err = (proto.MarshalOptions{UseCachedSize: true}).MarshalAppend(buf, f); err != nil {
		return nil, nil, fmt.Errorf("encode %T: %w", m, err)
	}
	if body != nil {
		buf = protowire.AppendTag(buf, bodyField, protowire.BytesType)
		buf = protowire.AppendVarint(buf, uint64(len(body)))
	}
	return buf, body, nil
}

// setName spells a name out the first time, and gives its slot from then on.
func (e *Encoder) setName(n name) {
	if e.frame.Slot = e.slots[n]; e.frame.Slot != 0 {
		return
	}
	if e.slots == nil {
		e.slots = make(map[name]uint32)
	}
	index := len(e.names)
	if index < MaxSlots {
		e.names = append(e.names, n)
	} else {
		index, e.reuse = e.reuse, (e.reuse+1)%MaxSlots
		delete(e.slots, e.names[index])
		e.names[index] = n
	}
	e.frame.Slot = uint32(index + 1)
	e.slots[n] = e.frame.Slot
	e.frame.Name = &pb.Name{Topic: []byte(n.topic), Publisher: []byte(n.source.Publisher), Epoch: n.source.Epoch}
}

func encodeBroadcast(f *pb.Frame, m Broadcast) (body []byte) {
	switch m := m.(type) {
	case Data:
		f.Kind = &pb.Frame_Data{Data: encodeData(m)}
		return m.Batch.Body
	case Scout:
		f.Kind = &pb.Frame_Scout{Scout: &pb.Scout{
			Header: encodeHeader(m.Header, m.Header.Root[:]),
			Start:  m.Start.Seq, StartAge: uint64(m.Start.Age), Doubt: m.Start.Doubt, PriorAge: uint64(m.Start.Prior),
			Expired: m.Expired, Age: uint64(m.Age),
		}}
	case Notice:
		f.Kind = &pb.Frame_Notice{Notice: &pb.Notice{Seq: m.Seq, Age: uint64(m.Age), Early: m.Early}}
	case Lack:
		f.Kind = &pb.Frame_Lack{Lack: &pb.Lack{Header: encodeHeader(m.Header, m.Header.Root[:]), Stubs: m.Stubs, Depth: uint32(m.Depth)}}
	case Graft:
		f.Kind = &pb.Frame_Graft{Graft: &pb.Graft{Watermark: m.Watermark, Resend: m.Resend}}
	case Prune:
		f.Kind = &pb.Frame_Prune{Prune: &pb.Prune{}}
	case Have:
		f.Kind = &pb.Frame_Have{Have: &pb.Have{Low: m.Low, Watermark: m.Watermark, Age: uint64(m.Age), Stuck: m.Stuck}}
	case Confirm:
		confirm := &pb.Confirm{Watermark: m.Watermark, Unread: m.Unread, Direct: m.Direct, Kept: m.Kept}
		for _, span := range m.Refused {
			confirm.Refused = append(confirm.Refused, span.First, span.Last)
		}
		f.Kind = &pb.Frame_Confirm{Confirm: confirm}
	case Ask:
		f.Kind = &pb.Frame_Ask{Ask: &pb.Ask{Leaving: m.Leaving}}
	case Answer:
		f.Kind = &pb.Frame_Answer{Answer: &pb.Answer{
			Age: uint64(m.Age), Clock: m.Clock,
			Leaving: m.Leaving, Epoch: m.Epoch, Published: m.Published, Direct: m.Direct, Validates: m.Validates,
		}}
	default:
		return encodePieces(f, m)
	}
	return nil
}

func encodeData(m Data) *pb.Data {
	d := &pb.Data{
		Header: encodeHeader(&m.Batch.Header, nil), Age: uint64(m.Age),
		Start: m.Start.Seq, StartAge: uint64(m.Start.Age), Doubt: m.Start.Doubt, PriorAge: uint64(m.Start.Prior),
		Skipped: m.Skipped, Scouted: m.Scouted, Repair: m.Repair,
	}
	if m.Batch.IsOutline() {
		d.Digests, d.DigestsSignature = m.Batch.Manifest.Digests, m.Batch.Manifest.Signature
	}
	return d
}

func encodeHeader(h *batch.Header, root []byte) *pb.Header {
	return &pb.Header{First: h.First, Count: h.Count, Time: h.Time, Root: root, Signature: h.Signature, Key: h.Key, Direct: h.Direct}
}

func encodeMembership(f *pb.Frame, m Membership) {
	switch m := m.(type) {
	case Request:
		f.Kind = &pb.Frame_Request{Request: &pb.Request{
			Link: uint64(m.Link), Kind: pb.Request_Kind(m.Kind), Role: pb.Role(m.Role), Trade: m.Trade.envelope(),
		}}
	case Accept:
		f.Kind = &pb.Frame_Accept{Accept: &pb.Accept{Link: uint64(m.Link), Role: pb.Role(m.Role), Trade: m.Trade.envelope()}}
	case Probe:
		f.Kind = &pb.Frame_Probe{Probe: &pb.Probe{Nonce: m.Nonce, Echo: m.Echo}}
	case Disconnect:
		f.Kind = &pb.Frame_Disconnect{Disconnect: &pb.Disconnect{
			Link: uint64(m.Link), Reason: pb.Disconnect_Reason(m.Reason), Contacts: envelopes(m.Contacts),
		}}
	case ForwardJoin:
		f.Kind = &pb.Frame_ForwardJoin{ForwardJoin: &pb.ForwardJoin{Joiner: m.Joiner.envelope(), Ttl: uint32(m.TTL)}}
	case Load:
		f.Kind = &pb.Frame_Load{Load: &pb.Load{Clients: uint32(m.Clients)}}
	case Trial:
		f.Kind = &pb.Frame_Trial{Trial: &pb.Trial{Client: m.Client.envelope()}}
	case Shuffle:
		f.Kind = &pb.Frame_Shuffle{Shuffle: &pb.Shuffle{Contacts: envelopes(m.Contacts), Ttl: uint32(m.TTL), Reply: m.Reply}}
	}
}

func envelopes(contacts []Contact) (out [][]byte) {
	for _, c := range contacts {
		if c.Record != nil && len(out) < MaxContacts {
			out = append(out, c.Record.Envelope)
		}
	}
	return out
}
