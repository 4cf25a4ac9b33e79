package pb_test

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"flag"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/pb"
)

const vectorsFile = "testdata/vectors.json"

var add = flag.Bool("add", false, "rewrite "+vectorsFile+", to add vectors; those that are there must not change")

// vectors is the layout of the file. Bytes are hex, and 64-bit numbers decimal strings.
type vectors struct {
	About      string          `json:"about"`
	Batches    []batchVector   `json:"batches"`
	Stream     []frameVector   `json:"stream"`
	Accounting []frameVector   `json:"accounting"`
	Roles      []frameVector   `json:"roles"`
	Pieces     []frameVector   `json:"pieces"`
	Choice     []frameVector   `json:"choice"`
	Keeping    []frameVector   `json:"keeping"`
	Violation  []invalidVector `json:"violations"`
}

type batchVector struct {
	Name        string   `json:"name"`
	PrivateKey  string   `json:"privateKey"`
	Publisher   string   `json:"publisher"`
	Topic       string   `json:"topic"`
	Epoch       uint64   `json:"epoch,string"`
	Direct      bool     `json:"direct"`
	First       uint64   `json:"first,string"`
	Time        int64    `json:"time,string"`
	Payloads    []string `json:"payloads"`
	Body        string   `json:"body"`
	FirstAsStub string   `json:"bodyWithFirstAsStub"`
	Root        string   `json:"root"`
	Signed      string   `json:"signedBytes"`
	Signature   string   `json:"signature"`
}

type frameVector struct {
	Bytes  string          `json:"bytes"`
	Topic  string          `json:"topic"`
	Fields json.RawMessage `json:"fields"`
}

type invalidVector struct {
	Name  string `json:"name"`
	Bytes string `json:"bytes"`
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func unhex(t *testing.T, text string) []byte {
	t.Helper()
	raw, err := hex.DecodeString(text)
	check(t, err)
	return raw
}

// signed returns a batch and its vector. Both key types sign deterministically.
func signed(t *testing.T, name string, key crypto.PrivKey, h batch.Header, payloads ...string) (*batch.Batch, batchVector) {
	t.Helper()
	id, err := peer.IDFromPrivateKey(key)
	check(t, err)
	private, err := crypto.MarshalPrivateKey(key)
	check(t, err)
	h.Publisher = id
	v := batchVector{Name: name, PrivateKey: hex.EncodeToString(private), Publisher: id.String(), Topic: "news", Epoch: h.Epoch, Direct: h.Direct, First: h.First, Time: h.Time}
	var builder batch.Builder
	for _, payload := range payloads {
		builder.Add([]byte(payload))
		v.Payloads = append(v.Payloads, hex.EncodeToString([]byte(payload)))
	}
	b, err := builder.Build(h)
	check(t, err)
	signer, err := batch.NewSigner(key)
	check(t, err)
	check(t, signer.SignBatch(v.Topic, b))
	v.Body, v.Root = hex.EncodeToString(b.Body), hex.EncodeToString(b.Root[:])
	v.FirstAsStub = hex.EncodeToString(b.Strip(func(seq uint64, _ []byte) bool { return seq == b.First }).Body)
	v.Signed, v.Signature = hex.EncodeToString(b.SignedBytes(v.Topic)), hex.EncodeToString(b.Signature)
	return b, v
}

func encode(t *testing.T, e *wire.Encoder, topic string, m wire.Message) []byte {
	t.Helper()
	head, body, err := e.Append(nil, topic, m)
	check(t, err)
	return append(head, body...)
}

func withoutPrefix(framed []byte) []byte {
	_, n := binary.Uvarint(framed)
	return framed[n:]
}

func encodeStream(t *testing.T, messages []wire.Message) (stream []frameVector) {
	t.Helper()
	var encoder wire.Encoder
	for _, m := range messages {
		topic := ""
		switch m.(type) {
		case wire.Membership, wire.Broadcast:
			topic = "news"
		}
		framed := encode(t, &encoder, topic, m)
		var frame pb.Frame
		check(t, proto.Unmarshal(withoutPrefix(framed), &frame))
		fields, err := protojson.Marshal(&frame)
		check(t, err)
		stream = append(stream, frameVector{hex.EncodeToString(framed), topic, fields})
	}
	return stream
}

// makeVectors returns what the file should hold, and the messages of its streams.
func makeVectors(t *testing.T) (v vectors, messages, accounting, roles, pieces, choice, keeping []wire.Message) {
	t.Helper()
	seed := bytes.Repeat([]byte{7}, 32)
	edKey, err := crypto.UnmarshalEd25519PrivateKey(ed25519.NewKeyFromSeed(seed))
	check(t, err)
	secpKey, err := crypto.UnmarshalSecp256k1PrivateKey(seed)
	check(t, err)
	const clock = 1_700_000_000_123_456_789
	source := batch.Source{Epoch: 0xfedcba9876543210}
	b, three := signed(t, "three messages, one empty", edKey, batch.Header{Source: source, First: 1, Time: clock}, "hello", "", string(bytes.Repeat([]byte{0xff}, 70)))
	_, direct := signed(t, "direct, before 1970", edKey, batch.Header{Source: source, First: 1 << 40, Time: -1, Direct: true}, "hi")
	_, secp := signed(t, "secp256k1", secpKey, batch.Header{Source: source, First: 9, Time: clock}, "hello")
	v = vectors{
		About: "Test vectors of docs/wire.md. Bytes are hex. stream is one direction of a stream, in order, each frame with its " +
			"length prefix, the topic that it concerns, and its fields in protobuf's JSON form; an encoder may order fields otherwise. " +
			"accounting is another stream, between peers with that feature; its lack is of the first batch with its first payload as a stub. " +
			"roles is a third, between peers with that feature. " +
			"pieces is a fourth, with standing too; its message is 65537 bytes of 0x2a, signed with the first batch's key. " +
			"choice is a fifth, with roles too, and keeping a sixth. " +
			"Each of violations must make a member of its topic reset a stream on which it is the first frame after the hellos.",
		Batches: []batchVector{three, direct, secp},
	}

	start := wire.Start{Seq: 1, Age: time.Second}
	messages = []wire.Message{
		wire.Hello{Instance: 0x0102030405060708, Counter: 1, MaxMessageSize: 1 << 20, Timeout: 10 * time.Second},
		wire.Request{Link: 77, Kind: wire.Join}, wire.Accept{Link: 78},
		wire.Ask{}, wire.Answer{Age: time.Minute, Clock: clock}, wire.Shuffle{TTL: 3, Reply: true},
		wire.Scout{Header: &b.Header, Start: start}, wire.Data{Batch: b, Age: time.Millisecond, Start: start, Scouted: true},
		wire.Have{Source: b.Source, Low: 1, Watermark: 3, Age: time.Millisecond}, wire.Graft{Source: b.Source, Watermark: 3, Resend: true},
		wire.Confirm{Source: b.Source, Watermark: 9, Unread: 2, Refused: []wire.Span{{First: 4, Last: 4}, {First: 6, Last: 8}}},
		wire.Prune{Source: b.Source}, wire.Ask{Leaving: true}, wire.Answer{Leaving: true, Epoch: source.Epoch, Published: 3, Direct: 1},
		wire.Disconnect{Link: 77, Reason: wire.Evicted}, wire.Goodbye{}, wire.Progress{Bytes: 300}, wire.Ack{},
	}
	doubtful := wire.Start{Seq: 3, Age: time.Second, Doubt: 2, Prior: time.Minute}
	censored := b.Strip(func(seq uint64, _ []byte) bool { return seq == b.First })
	accounting = []wire.Message{
		wire.Hello{Instance: 1, Counter: 1, MaxMessageSize: 1 << 20, Timeout: 10 * time.Second, Features: wire.Accounting},
		wire.Notice{Source: b.Source, Seq: 3, Age: time.Hour, Early: true},
		wire.Scout{Header: &b.Header, Start: doubtful, Expired: true, Age: time.Second}, wire.Data{Batch: b, Start: doubtful},
		wire.Lack{Header: &b.Header, Stubs: censored.StubDigest(), Depth: 2}, wire.Confirm{Source: b.Source, Watermark: 3, Kept: true},
	}
	roles = []wire.Message{
		wire.Hello{Instance: 1, Counter: 1, MaxMessageSize: 1 << 20, Timeout: 10 * time.Second, Features: wire.Roles},
		wire.Request{Link: 77, Kind: wire.Join, Role: wire.Client}, wire.Accept{Link: 78, Role: wire.Member},
		wire.Load{Clients: 200}, wire.Disconnect{Link: 77, Reason: wire.Full},
	}
	large, _ := signed(t, "", edKey, batch.Header{Source: source, First: 4, Time: clock}, strings.Repeat("*", batch.MaxWhole+1))
	pull := wire.Pull{Source: b.Source, Seq: 4, Index: 2}
	pieces = []wire.Message{
		wire.Hello{Instance: 1, Counter: 1, MaxMessageSize: 1 << 20, Timeout: 10 * time.Second, Features: wire.Pieces | wire.Standing},
		wire.Answer{Age: time.Minute, Clock: clock, Validates: true},
		wire.Outline{Batch: large.Outline(), Start: start}, wire.Holding{Source: b.Source, Seq: 4, First: 1, Count: 3},
		wire.Data{Batch: large.Outline()}, pull, wire.Piece{Pull: pull, Bytes: large.Piece(2), Digest: sha256.Sum256([]byte("*"))},
	}
	choice = []wire.Message{
		wire.Hello{Instance: 1, Counter: 1, MaxMessageSize: 1 << 20, Timeout: 10 * time.Second, Features: wire.Roles | wire.Choice},
		wire.Probe{Nonce: 0x0102030405060709}, wire.Probe{Nonce: 3, Echo: 5}, wire.Probe{Echo: 7},
		wire.Request{Link: 77, Kind: wire.Near, Role: wire.Member}, wire.Request{Link: 78, Kind: wire.Visit, Role: wire.Member},
	}
	keeping = []wire.Message{
		wire.Hello{Instance: 1, Counter: 1, MaxMessageSize: 1 << 20, Timeout: 10 * time.Second, Features: wire.Keeping},
		wire.Keeper{}, wire.Fetch{ID: 1, Age: time.Hour, Bytes: 1 << 20}, wire.Fetch{ID: 2, Source: b.Source, After: 1, Through: 3, Bytes: 1 << 20},
		wire.Page{ID: 1, Count: 1, Next: 9, Complete: 2 * time.Hour}, wire.Stored{ID: 1, Batch: b, Age: time.Minute}, wire.Page{ID: 2, Busy: true},
	}
	v.Keeping = encodeStream(t, keeping)
	v.Pieces, v.Choice = encodeStream(t, pieces), encodeStream(t, choice)
	v.Stream, v.Accounting, v.Roles = encodeStream(t, messages), encodeStream(t, accounting), encodeStream(t, roles)

	invalid := func(name, topic string, edit func(*batch.Batch)) {
		forged := *b
		edit(&forged)
		v.Violation = append(v.Violation, invalidVector{name, hex.EncodeToString(encode(t, new(wire.Encoder), topic, wire.Data{Batch: &forged}))})
	}
	invalid("a payload is changed", "news", func(b *batch.Batch) { b.Body = bytes.Replace(b.Body, []byte("hello"), []byte("jello"), 1) })
	invalid("the seq is changed", "news", func(b *batch.Batch) { b.First++ })
	invalid("signed for another topic", "sport", func(*batch.Batch) {})
	invalid("the body is short", "news", func(b *batch.Batch) { b.Body = b.Body[:len(b.Body)-1] })
	invalid("the body goes on", "news", func(b *batch.Batch) { b.Count-- })
	invalid("a stub lies about its size", "news", func(b *batch.Batch) {
		b.Body = unhex(t, three.FirstAsStub)
		b.Body[0] += 2
	})
	v.Violation = append(v.Violation, invalidVector{"an empty slot is recalled", v.Stream[2].Bytes}, invalidVector{"not protobuf", "02ffff"})
	return v, messages, accounting, roles, pieces, choice, keeping
}

func expectStream(t *testing.T, stream []frameVector, messages []wire.Message) {
	t.Helper()
	var decoder wire.Decoder
	for i, v := range stream {
		topic, m, err := decoder.Decode(withoutPrefix(unhex(t, v.Bytes)))
		if err != nil || topic != v.Topic || !reflect.DeepEqual(m, messages[i]) {
			t.Errorf("frame %d decodes as %q, %+v, %v; want %q, %+v", i, topic, m, err, v.Topic, messages[i])
		}
		if d, ok := m.(wire.Data); ok {
			check(t, d.Batch.Verify(topic))
		}
	}
}

func TestWireFormatMatchesThePublishedVectors(t *testing.T) {
	made, messages, accounting, roles, pieces, choice, keeping := makeVectors(t)
	encoded, err := json.MarshalIndent(made, "", "  ")
	check(t, err)
	if encoded = append(encoded, '\n'); *add {
		check(t, os.WriteFile(vectorsFile, encoded, 0o600))
	}
	published, err := os.ReadFile(vectorsFile)
	check(t, err)
	if !bytes.Equal(encoded, published) {
		t.Fatalf("what we encode differs from %s:\n%s", vectorsFile, encoded)
	}

	expectStream(t, made.Stream, messages)
	expectStream(t, made.Accounting, accounting)
	expectStream(t, made.Roles, roles)
	expectStream(t, made.Pieces, pieces)
	expectStream(t, made.Choice, choice)
	expectStream(t, made.Keeping, keeping)
	for _, v := range made.Violation {
		topic, m, err := new(wire.Decoder).Decode(withoutPrefix(unhex(t, v.Bytes)))
		if err == nil && m.(wire.Data).Batch.Verify(topic) == nil {
			t.Errorf("%s: accepted", v.Name)
		}
	}
}
