package wire_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/pb"
)

const topic = "news"

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An identity is a key and its peer, with one address.
type identity struct {
	peer.AddrInfo
	key crypto.PrivKey
}

func newIdentity(t testing.TB, keyType int) identity {
	t.Helper()
	key, _, err := crypto.GenerateKeyPair(keyType, 2048)
	must(t, err)
	id, err := peer.IDFromPrivateKey(key)
	must(t, err)
	return identity{peer.AddrInfo{ID: id, Addrs: []multiaddr.Multiaddr{multiaddr.StringCast("/ip4/127.0.0.1/tcp/1")}}, key}
}

func (i identity) contact(t testing.TB) wire.Contact {
	t.Helper()
	c, err := wire.SealRecord(i.key, i.AddrInfo)
	must(t, err)
	return c
}

func (i identity) batch(t testing.TB, direct bool, payloads ...[]byte) *batch.Batch {
	t.Helper()
	var builder batch.Builder
	for _, payload := range payloads {
		builder.Add(payload)
	}
	b, err := builder.Build(batch.Header{Source: batch.Source{Publisher: i.ID, Epoch: math.MaxUint64}, Direct: direct, First: 9, Time: -1})
	must(t, err)
	signer, err := batch.NewSigner(i.key)
	must(t, err)
	must(t, signer.SignBatch(topic, b))
	return b
}

// everyMessage has each kind with no field zero, and with all of them zero that may be.
func everyMessage(t testing.TB, i identity) []wire.Message {
	t.Helper()
	c, b, start := i.contact(t), i.batch(t, false, []byte("one"), nil, []byte("three")), wire.Start{Seq: 2, Age: time.Minute, Doubt: 1, Prior: time.Hour}
	large := i.batch(t, false, make([]byte, batch.MaxWhole+1)).Outline()
	pull := wire.Pull{Source: b.Source, Seq: 1, Index: 2}
	return []wire.Message{
		wire.Hello{Instance: 1, Counter: 2, MaxMessageSize: 3, Timeout: 4, Self: c, Features: math.MaxUint64}, wire.Hello{},
		wire.Progress{Bytes: math.MaxUint64}, wire.Progress{}, wire.Goodbye{}, wire.Ack{}, wire.Unknown{},
		wire.Request{Link: 1, Kind: wire.Join}, wire.Request{Kind: wire.Urgent}, wire.Request{Kind: wire.Merge}, wire.Request{},
		wire.Request{Kind: wire.Near, Trade: c}, wire.Request{Kind: wire.Visit}, wire.Accept{Trade: c}, wire.Probe{Nonce: 1, Echo: math.MaxUint64}, wire.Probe{},
		wire.Accept{Link: math.MaxUint64}, wire.Accept{},
		wire.Request{Role: wire.Writer}, wire.Accept{Role: wire.Client}, wire.Disconnect{Reason: wire.Barred}, wire.Trial{Client: c}, wire.Load{Clients: 1}, wire.Load{},
		wire.Disconnect{Link: 1, Reason: wire.Evicted, Contacts: []wire.Contact{c, c}}, wire.Disconnect{Reason: wire.Refused}, wire.Disconnect{},
		wire.ForwardJoin{Joiner: c, TTL: 255}, wire.ForwardJoin{Joiner: c},
		wire.Shuffle{Contacts: []wire.Contact{c}, TTL: 2, Reply: true}, wire.Shuffle{},
		wire.Ask{Leaving: true}, wire.Ask{},
		wire.Answer{Age: 1, Clock: -2, Leaving: true, Epoch: 3, Published: 4, Direct: 5}, wire.Answer{},
		wire.Data{Batch: b, Age: 1, Start: start, Skipped: true}, wire.Data{Batch: b.Within(3), Scouted: true},
		wire.Data{Batch: i.batch(t, true, nil), Repair: true},
		wire.Scout{Header: &b.Header, Start: start, Expired: true, Age: 1}, wire.Scout{Header: &b.Header},
		wire.Notice{Source: b.Source, Seq: 1, Age: 2, Early: true}, wire.Notice{Source: b.Source},
		wire.Lack{Header: &b.Header, Stubs: math.MaxUint64, Depth: 255}, wire.Lack{Header: &b.Header},
		wire.Graft{Source: b.Source, Watermark: 1, Resend: true}, wire.Graft{Source: b.Source}, wire.Prune{Source: b.Source},
		wire.Have{Source: b.Source, Low: 1, Watermark: 2, Age: 3, Stuck: true}, wire.Have{Source: b.Source},
		wire.Confirm{Source: b.Source, Watermark: 9, Unread: 2, Refused: []wire.Span{{First: 1, Last: 1}, {First: 3, Last: 8}}, Direct: true},
		wire.Confirm{Source: b.Source, Kept: true}, wire.Confirm{Source: b.Source},
		wire.Keeper{Contact: c, Age: 1}, wire.Keeper{}, wire.Fetch{ID: 1, Source: b.Source, After: 2, Through: 3, Age: 4, Bytes: 5}, wire.Fetch{},
		wire.Page{ID: 1, Count: 2, Next: 3, Complete: 4, Busy: true}, wire.Page{}, wire.Stored{ID: 1, Batch: b, Age: 2},
		wire.Answer{Validates: true}, wire.Outline{Batch: large, Age: 1, Start: start}, wire.Data{Batch: large, Repair: true},
		wire.Holding{Source: b.Source, Seq: 1, First: 2, Count: 3}, wire.Holding{Source: b.Source}, pull, wire.Pull{Source: b.Source},
		wire.Piece{Pull: pull, Bytes: []byte("piece"), Digest: sha256.Sum256([]byte("piece"))}, wire.Piece{Pull: pull, Digest: sha256.Sum256(nil)},
	}
}

// encode returns a frame without its length, which it checks.
func encode(t testing.TB, e *wire.Encoder, topic string, m wire.Message) []byte {
	t.Helper()
	head, body, err := e.Append(nil, topic, m)
	must(t, err)
	size, n := binary.Uvarint(head)
	frame := append(head[n:], body...)
	if size != uint64(len(frame)) {
		t.Fatalf("a %T of %d bytes is announced as %d", m, len(frame), size)
	}
	return frame
}

// roundTrip returns the size of m's frame.
func roundTrip(t testing.TB, e *wire.Encoder, d *wire.Decoder, topic string, m wire.Message) int {
	t.Helper()
	frame := encode(t, e, topic, m)
	gotTopic, got, err := d.Decode(frame)
	must(t, err)
	clear(frame) // The reader reuses it.
	switch m.(type) {
	case wire.Membership, wire.Broadcast:
	default:
		topic = ""
	}
	if gotTopic != topic || !reflect.DeepEqual(got, m) {
		t.Fatalf("sent %q %#v\n got %q %#v", topic, m, gotTopic, got)
	}
	return len(frame)
}

func marshal(t testing.TB, f *pb.Frame) []byte {
	t.Helper()
	frame, err := proto.Marshal(f)
	must(t, err)
	return frame
}

func TestEveryMessageSurvivesARoundTripWithEveryKeyType(t *testing.T) {
	var e wire.Encoder
	var d wire.Decoder
	kinds := map[protoreflect.FieldDescriptor]bool{}
	oneof := new(pb.Frame).ProtoReflect().Descriptor().Oneofs().ByName("kind")
	for _, keyType := range crypto.KeyTypes {
		for _, m := range everyMessage(t, newIdentity(t, keyType)) {
			roundTrip(t, &e, &d, topic, m)
			roundTrip(t, &e, &d, "not\xffUTF-8", m)
			var f pb.Frame
			must(t, proto.Unmarshal(encode(t, &e, topic, m), &f))
			kinds[f.ProtoReflect().WhichOneof(oneof)] = true
		}
	}
	for i := range oneof.Fields().Len() {
		if kind := oneof.Fields().Get(i); !kinds[kind] {
			t.Errorf("no message was a %s", kind.Name())
		}
	}
}

func TestNameIsSpelledOnceUntilItsSlotIsReused(t *testing.T) {
	var e wire.Encoder
	var d wire.Decoder
	spelled := func(i int) bool {
		return roundTrip(t, &e, &d, fmt.Sprintf("%0100d", i), wire.Ask{}) > 100
	}
	for i := range 3 * wire.MaxSlots {
		if !spelled(i) || spelled(i) || spelled(max(0, i-wire.MaxSlots+1)) {
			t.Fatalf("after %d names, one is spelled out or recalled at the wrong time", i+1)
		}
	}
	if !spelled(0) {
		t.Error("a name was recalled from a slot that another has taken")
	}
}

func TestLargestFramesFitTheirLimits(t *testing.T) {
	i, name := newIdentity(t, crypto.RSA), strings.Repeat("t", wire.MaxTopicLength)
	const size = batch.MaxBytes / batch.MaxCount // It fills both limits of a batch.
	full := i.batch(t, false, slices.Repeat([][]byte{make([]byte, size)}, batch.MaxCount)...)
	padded := wire.Contact{ID: i.ID, Record: &wire.Record{Envelope: make([]byte, wire.MaxRecordSize)}}
	confirm := wire.Confirm{Source: full.Source, Watermark: batch.MaxSeq}
	for n := range uint64(wire.MaxSpans) {
		confirm.Refused = append(confirm.Refused, wire.Span{First: 1<<61 + 2*n, Last: 1<<61 + 2*n})
	}
	roundTrip(t, new(wire.Encoder), new(wire.Decoder), name, confirm)
	for _, c := range []struct {
		m     wire.Message
		limit int
	}{
		{wire.Data{Batch: full}, wire.MaxFrameSize(size)},
		{wire.Data{Batch: full.Within(1)}, wire.MaxFrameSize(1)},
		{wire.Data{Batch: i.batch(t, false, make([]byte, 1<<20))}, wire.MaxFrameSize(1 << 20)},
		{wire.Shuffle{Contacts: slices.Repeat([]wire.Contact{padded}, wire.MaxContacts)}, wire.MaxFrameSize(1)},
		{confirm, wire.MaxFrameSize(1)},
		{wire.Hello{Self: padded}, wire.MaxHelloSize},
	} {
		if size := len(encode(t, new(wire.Encoder), name, c.m)); size > c.limit {
			t.Errorf("a %T takes %d bytes, the limit is %d", c.m, size, c.limit)
		}
	}
}

// malformedFrames are by what their error must say.
func malformedFrames(t testing.TB) map[string][]byte {
	t.Helper()
	ofTopic := &pb.Name{Topic: []byte(topic)}
	ofSource := &pb.Name{Topic: []byte(topic), Publisher: []byte(newIdentity(t, crypto.Ed25519).ID)}
	ask, header := &pb.Frame_Ask{}, &pb.Header{First: 1, Count: 1}
	confirm := func(bounds ...uint64) *pb.Frame {
		return &pb.Frame{Name: ofSource, Kind: &pb.Frame_Confirm{Confirm: &pb.Confirm{Refused: bounds}}}
	}
	frames := map[string][]byte{"garbled frame": {0xff}}
	for want, f := range map[string]*pb.Frame{
		"slot 4097":           {Slot: wire.MaxSlots + 1, Name: ofTopic, Kind: ask},
		"empty slot 5":        {Slot: 5, Kind: ask},
		"names no topic":      {Kind: ask},
		"names no publisher":  {Name: ofTopic, Kind: &pb.Frame_Prune{}},
		"name of 0 bytes":     {Name: &pb.Name{}, Kind: ask},
		"name of 256 bytes":   {Name: &pb.Name{Topic: make([]byte, 256)}, Kind: ask},
		"not a peer ID":       {Name: &pb.Name{Topic: []byte(topic), Publisher: []byte("me")}, Kind: &pb.Frame_Prune{}},
		"is not a peer":       {Name: &pb.Name{Topic: []byte(topic), Publisher: append([]byte{0, 63}, make([]byte, 63)...)}, Kind: ask},
		"batch of 0 messages": {Name: ofSource, Kind: &pb.Frame_Data{}},
		"ends in message 1":   {Name: ofSource, Kind: &pb.Frame_Data{Data: &pb.Data{Header: header}}},
		"root of 0 bytes":     {Name: ofSource, Kind: &pb.Frame_Scout{Scout: &pb.Scout{Header: header}}},
		"starts at seq 0":     {Name: ofSource, Kind: &pb.Frame_Scout{Scout: &pb.Scout{Header: &pb.Header{Count: 1, Root: make([]byte, 32)}}}},
		"root of 31 bytes":    {Name: ofSource, Kind: &pb.Frame_Lack{Lack: &pb.Lack{Header: &pb.Header{First: 1, Count: 1, Root: make([]byte, 31)}}}},
		"a root of 0":         {Name: ofSource, Kind: &pb.Frame_Lack{}},
		"no publisher":        {Name: ofTopic, Kind: &pb.Frame_Notice{}},
		"17 contacts":         {Name: ofTopic, Kind: &pb.Frame_Shuffle{Shuffle: &pb.Shuffle{Contacts: make([][]byte, 17)}}},
		"an even number":      confirm(1),
		"spans out of order":  confirm(3, 4, 1, 2),
		"out of order":        confirm(1, math.MaxUint64),
		"2049 spans":          confirm(make([]uint64, 2*wire.MaxSpans+2)...),
	} {
		frames[want] = marshal(t, f)
	}
	return frames
}

func TestMalformedFrameIsRefusedWithItsCause(t *testing.T) {
	for want, frame := range malformedFrames(t) {
		if _, _, err := new(wire.Decoder).Decode(frame); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// The fields come from the schema, so that a list added to it is tested too.
func TestLongListIsRefusedBeforeItIsDecoded(t *testing.T) {
	const elements = 1 << 18
	wrap := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	kinds := new(pb.Frame).ProtoReflect().Descriptor().Oneofs().ByName("kind").Fields()
	tested := 0
	for i := range kinds.Len() {
		kind := kinds.Get(i)
		for j := range kind.Message().Fields().Len() {
			list := kind.Message().Fields().Get(j)
			if !list.IsList() {
				continue
			}
			tested++
			element := wrap(list.Number(), []byte{1})
			forms := [][]byte{wrap(kind.Number(), bytes.Repeat(element, elements)), bytes.Repeat(wrap(kind.Number(), element), elements)}
			if list.IsPacked() {
				unpacked := append(protowire.AppendTag(nil, list.Number(), protowire.VarintType), 1)
				forms = append(forms, wrap(kind.Number(), bytes.Repeat(unpacked, elements)), wrap(kind.Number(), wrap(list.Number(), make([]byte, elements))))
			}
			for form, frame := range forms {
				var before, after runtime.MemStats
				runtime.ReadMemStats(&before)
				_, _, err := new(wire.Decoder).Decode(frame)
				runtime.ReadMemStats(&after)
				if spent := after.TotalAlloc - before.TotalAlloc; err == nil || spent > elements {
					t.Errorf("%s, form %d: error %v after allocating %d bytes", list.FullName(), form, err, spent)
				}
			}
		}
	}
	if tested == 0 {
		t.Error("the schema has no list")
	}
}

func TestUnknownAndAbsurdValuesAreReadSafely(t *testing.T) {
	source := batch.Source{Publisher: newIdentity(t, crypto.Ed25519).ID}
	name := &pb.Name{Topic: []byte(topic), Publisher: []byte(source.Publisher)}
	const absurd = math.MaxUint64
	for f, want := range map[*pb.Frame]wire.Message{
		{}: wire.Unknown{},
		{Kind: &pb.Frame_Request{Request: &pb.Request{Kind: 99}}}:                             wire.Request{Kind: wire.Spare},
		{Kind: &pb.Frame_Disconnect{Disconnect: &pb.Disconnect{Reason: -1}}}:                  wire.Disconnect{Reason: wire.Refused},
		{Kind: &pb.Frame_Shuffle{Shuffle: &pb.Shuffle{Ttl: 256}}}:                             wire.Shuffle{TTL: 255},
		{Kind: &pb.Frame_Graft{Graft: &pb.Graft{Watermark: absurd}}}:                          wire.Graft{Source: source, Watermark: batch.MaxSeq},
		{Kind: &pb.Frame_Have{Have: &pb.Have{Watermark: absurd, Age: absurd}}}:                wire.Have{Source: source, Watermark: batch.MaxSeq, Age: wire.MaxAge},
		{Kind: &pb.Frame_Notice{Notice: &pb.Notice{Seq: absurd, Age: absurd}}}:                wire.Notice{Source: source, Seq: batch.MaxSeq, Age: wire.MaxAge},
		{Kind: &pb.Frame_Hello{Hello: &pb.Hello{MaxMessageSize: absurd, Timeout: absurd}}}:    wire.Hello{MaxMessageSize: math.MaxInt32, Timeout: wire.MaxAge},
		{Kind: &pb.Frame_ForwardJoin{ForwardJoin: &pb.ForwardJoin{Joiner: []byte("nobody")}}}: wire.Unknown{},
	} {
		f.Name = name
		frame := protowire.AppendString(protowire.AppendTag(marshal(t, f), 1000, protowire.BytesType), "from a later version")
		if _, got, err := new(wire.Decoder).Decode(frame); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %#v and %v, want %#v", got, err, want)
		}
	}
}

func TestPeerWithoutAccountingGetsNoneOfItsFramesOrFields(t *testing.T) {
	i := newIdentity(t, crypto.Ed25519)
	b, exact := i.batch(t, false, nil), wire.Start{Seq: 5, Age: 1}
	dated, doubtful := wire.Start{Seq: 5, Age: 1, Prior: 2}, wire.Start{Seq: 5, Age: 1, Prior: 2, Doubt: 3}
	for _, c := range []struct{ m, want wire.Message }{
		{wire.Notice{Source: b.Source, Seq: 1}, nil},
		{wire.Lack{Header: &b.Header}, nil},
		{wire.Data{Batch: b, Age: 1, Start: dated}, wire.Data{Batch: b, Age: 1, Start: exact}},
		{wire.Data{Batch: b, Start: doubtful}, wire.Data{Batch: b}}, // It would take the start for certain.
		{wire.Scout{Header: &b.Header, Start: dated, Expired: true, Age: 1}, wire.Scout{Header: &b.Header, Start: exact, Expired: true}},
		{wire.Scout{Header: &b.Header, Start: doubtful}, wire.Scout{Header: &b.Header}},
		{wire.Confirm{Watermark: 1, Kept: true}, wire.Confirm{Watermark: 1}},
		{wire.Have{Watermark: 1, Age: 1}, wire.Have{Watermark: 1, Age: 1}},
	} {
		if got := (^wire.Accounting).Restrict(c.m); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%+v became %+v, want %+v", c.m, got, c.want)
		}
	}
	for _, m := range everyMessage(t, i) {
		if got := wire.Supported.Restrict(m); !reflect.DeepEqual(got, m) {
			t.Errorf("for a peer with every feature, %+v became %+v", m, got)
		}
	}
}
