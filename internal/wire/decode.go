package wire

import (
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/pb"
)

const (
	// MaxAge is where a peer's durations are cut off, so that sums of them cannot overflow.
	MaxAge = 20 * 365 * 24 * time.Hour

	maxPeerIDSize = 64
)

// A Decoder decodes one direction of one stream. The zero value is ready.
type Decoder struct {
	// Checked, unless it is nil, hears of each record that was verified. A forged one has no signer.
	Checked func(signer peer.ID)

	names   map[uint32]name
	records recordCache
	frame   pb.Frame
}

// Decode returns the message of a frame, and its topic if it has one. It keeps
// no reference to frame. Records are verified, and left out if forged; batches
// and headers are well formed, and not yet verified.
func (d *Decoder) Decode(frame []byte) (topic string, m Message, err error) {
	if err := checkLists(frame); err != nil {
		return "", nil, err
	}
	f := &d.frame
	defer f.Reset()
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(frame, f); err != nil {
		return "", nil, fmt.Errorf("garbled frame: %w", err)
	}
	n, err := d.name()
	if err != nil {
		return "", nil, err
	}
	switch kind := f.Kind.(type) {
	case nil:
		return "", Unknown{}, nil
	case *pb.Frame_Hello:
		h := kind.Hello
		self, _ := d.check(h.GetRecord())
		return "", Hello{
			Instance: h.GetInstance(), Counter: h.GetCounter(), Timeout: duration(h.GetTimeout()),
			MaxMessageSize: int(min(h.GetMaxMessageSize(), math.MaxInt32)), Self: self, Features: Features(h.GetFeatures()),
		}, nil
	case *pb.Frame_Progress:
		return "", Progress{Bytes: kind.Progress.GetBytes()}, nil
	case *pb.Frame_Goodbye:
		return "", Goodbye{}, nil
	case *pb.Frame_Ack:
		return "", Ack{}, nil
	case *pb.Frame_Data, *pb.Frame_Scout, *pb.Frame_Graft, *pb.Frame_Prune, *pb.Frame_Have, *pb.Frame_Confirm, *pb.Frame_Notice, *pb.Frame_Lack,
		*pb.Frame_Outline, *pb.Frame_Holding, *pb.Frame_Pull, *pb.Frame_Piece:
		if n.source.Publisher == "" {
			return "", nil, errors.New("frame names no publisher")
		}
		m, err = decodeOfSource(f, n.source)
	case *pb.Frame_Keeper, *pb.Frame_Fetch, *pb.Frame_Page, *pb.Frame_Stored:
		if n.topic == "" {
			return "", nil, errors.New("frame names no topic")
		}
		m, err = d.decodeKeeping(f, n.source)
	default:
		if n.topic == "" {
			return "", nil, errors.New("frame names no topic")
		}
		m = d.decodeOfTopic(f)
	}
	return n.topic, m, err
}

func (d *Decoder) name() (n name, err error) {
	slot, given := d.frame.GetSlot(), d.frame.GetName()
	if slot > MaxSlots {
		return n, fmt.Errorf("frame uses slot %d, the limit is %d", slot, MaxSlots)
	}
	if given == nil {
		n, known := d.names[slot]
		if !known && slot != 0 {
			return n, fmt.Errorf("frame recalls the empty slot %d", slot)
		}
		return n, nil
	}
	if size := len(given.GetTopic()); size == 0 || size > MaxTopicLength {
		return n, fmt.Errorf("topic name of %d bytes, want 1 to %d", size, MaxTopicLength)
	}
	n.topic, n.source.Epoch = string(given.GetTopic()), given.GetEpoch()
	if id := given.GetPublisher(); len(id) > 0 {
		if n.source.Publisher, err = peer.IDFromBytes(id); err != nil || len(id) > maxPeerIDSize {
			return n, errors.New("publisher is not a peer ID")
		}
	}
	if slot != 0 {
		if d.names == nil {
			d.names = make(map[uint32]name)
		}
		d.names[slot] = n
	}
	return n, nil
}

func decodeOfSource(f *pb.Frame, source batch.Source) (Message, error) {
	switch kind := f.Kind.(type) {
	case *pb.Frame_Data:
		return decodeData(kind.Data, source, f.GetBody())
	case *pb.Frame_Scout:
		m := kind.Scout
		h, err := decodeWholeHeader(m.GetHeader(), source)
		return Scout{Header: h, Start: decodeStart(m), Expired: m.GetExpired(), Age: duration(m.GetAge())}, err
	case *pb.Frame_Notice:
		m := kind.Notice
		return Notice{Source: source, Seq: seq(m.GetSeq()), Age: duration(m.GetAge()), Early: m.GetEarly()}, nil
	case *pb.Frame_Lack:
		h, err := decodeWholeHeader(kind.Lack.GetHeader(), source)
		return Lack{Header: h, Stubs: kind.Lack.GetStubs(), Depth: hops(kind.Lack.GetDepth())}, err
	case *pb.Frame_Graft:
		return Graft{Source: source, Watermark: seq(kind.Graft.GetWatermark()), Resend: kind.Graft.GetResend()}, nil
	case *pb.Frame_Have:
		m := kind.Have
		return Have{Source: source, Low: seq(m.GetLow()), Watermark: seq(m.GetWatermark()), Age: duration(m.GetAge()), Stuck: m.GetStuck()}, nil
	case *pb.Frame_Confirm:
		m := kind.Confirm
		refused, err := decodeSpans(m.GetRefused())
		return Confirm{Source: source, Watermark: seq(m.GetWatermark()), Unread: m.GetUnread(), Refused: refused, Direct: m.GetDirect(), Kept: m.GetKept()}, err
	case *pb.Frame_Prune:
		return Prune{Source: source}, nil
	}
	return decodePieces(f, source)
}

func decodeData(m *pb.Data, source batch.Source, body []byte) (Data, error) {
	b, err := batch.Parse(decodeHeader(m.GetHeader(), source), body)
	if err == nil && len(m.GetDigests()) > 0 {
		err = b.SetManifest(m.GetDigests(), m.GetDigestsSignature())
	}
	return Data{
		Batch: b, Age: duration(m.GetAge()), Start: decodeStart(m),
		Skipped: m.GetSkipped(), Scouted: m.GetScouted(), Repair: m.GetRepair(),
	}, err
}

func decodeHeader(h *pb.Header, source batch.Source) batch.Header {
	return batch.Header{
		Source: source, Direct: h.GetDirect(), First: h.GetFirst(), Count: h.GetCount(), Time: h.GetTime(),
		Signature: h.GetSignature(), Key: h.GetKey(),
	}
}

// decodeWholeHeader is for a header that comes without its body.
func decodeWholeHeader(h *pb.Header, source batch.Source) (*batch.Header, error) {
	header := decodeHeader(h, source)
	if len(h.GetRoot()) != len(header.Root) {
		return nil, fmt.Errorf("header has a root of %d bytes", len(h.GetRoot()))
	}
	copy(header.Root[:], h.GetRoot())
	return &header, header.Check()
}

// A startCarrier is a Data or a Scout.
type startCarrier interface {
	GetStart() uint64
	GetStartAge() uint64
	GetDoubt() uint64
	GetPriorAge() uint64
}

func decodeStart(m startCarrier) Start {
	return Start{Seq: seq(m.GetStart()), Age: duration(m.GetStartAge()), Doubt: seq(m.GetDoubt()), Prior: duration(m.GetPriorAge())}
}

func decodeSpans(bounds []uint64) (spans []Span, err error) {
	if len(bounds)%2 != 0 {
		return nil, fmt.Errorf("confirm has %d bounds of spans, want an even number", len(bounds))
	}
	for i, previous := 0, uint64(0); i < len(bounds); i += 2 {
		span := Span{First: bounds[i], Last: bounds[i+1]}
		if span.First <= previous || span.Last < span.First || span.Last > batch.MaxSeq {
			return nil, errors.New("confirm has spans out of order")
		}
		spans, previous = append(spans, span), span.Last
	}
	return spans, nil
}

func (d *Decoder) decodeOfTopic(f *pb.Frame) Message {
	switch kind := f.Kind.(type) {
	case *pb.Frame_Ask:
		return Ask{Leaving: kind.Ask.GetLeaving()}
	case *pb.Frame_Answer:
		m := kind.Answer
		return Answer{
			Age: duration(m.GetAge()), Clock: m.GetClock(),
			Leaving: m.GetLeaving(), Epoch: m.GetEpoch(), Published: seq(m.GetPublished()), Direct: seq(m.GetDirect()),
			Validates: m.GetValidates(),
		}
	case *pb.Frame_Request:
		m := Request{Link: LinkID(kind.Request.GetLink()), Kind: Spare, Role: role(kind.Request.GetRole())}
		if k := kind.Request.GetKind(); k >= 0 && k <= pb.Request_KIND_VISIT {
			m.Kind = RequestKind(k)
		}
		m.Trade, _ = d.open(kind.Request.GetTrade())
		return m
	case *pb.Frame_Accept:
		trade, _ := d.open(kind.Accept.GetTrade())
		return Accept{Link: LinkID(kind.Accept.GetLink()), Role: role(kind.Accept.GetRole()), Trade: trade}
	case *pb.Frame_Probe:
		return Probe{Nonce: kind.Probe.GetNonce(), Echo: kind.Probe.GetEcho()}
	case *pb.Frame_Disconnect:
		contacts := d.decodeContacts(kind.Disconnect.GetContacts())
		m := Disconnect{Link: LinkID(kind.Disconnect.GetLink()), Reason: Refused, Contacts: contacts}
		if r := kind.Disconnect.GetReason(); r >= 0 && r <= pb.Disconnect_REASON_BARRED {
			m.Reason = Reason(r)
		}
		return m
	case *pb.Frame_ForwardJoin:
		if joiner, ok := d.open(kind.ForwardJoin.GetJoiner()); ok {
			return ForwardJoin{Joiner: joiner, TTL: hops(kind.ForwardJoin.GetTtl())}
		}
	case *pb.Frame_Load:
		return Load{Clients: int(min(kind.Load.GetClients(), math.MaxInt32/2))}
	case *pb.Frame_Trial:
		if client, ok := d.open(kind.Trial.GetClient()); ok {
			return Trial{Client: client}
		}
	case *pb.Frame_Shuffle:
		contacts := d.decodeContacts(kind.Shuffle.GetContacts())
		return Shuffle{Contacts: contacts, TTL: hops(kind.Shuffle.GetTtl()), Reply: kind.Shuffle.GetReply()}
	}
	return Unknown{}
}

func (d *Decoder) decodeContacts(envelopes [][]byte) (contacts []Contact) {
	for _, envelope := range envelopes {
		if c, ok := d.open(envelope); ok {
			contacts = append(contacts, c)
		}
	}
	return contacts
}

func duration(nanoseconds uint64) time.Duration {
	return time.Duration(min(nanoseconds, uint64(MaxAge)))
}

// role takes one that it does not know for a client's, which is owed everything and trusted with least.
func role(r pb.Role) Role {
	if r < 0 || r > pb.Role_ROLE_WRITER {
		return Client
	}
	return Role(r)
}

func seq(n uint64) uint64 { return min(n, batch.MaxSeq) }

func hops(n uint32) uint8 { return uint8(min(n, math.MaxUint8)) }
