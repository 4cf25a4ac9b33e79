package batch_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	cryptopb "github.com/libp2p/go-libp2p/core/crypto/pb"
	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

const topic = "news"

// fataler is what *testing.T, *testing.F and *rapid.T share.
type fataler interface{ Fatal(...any) }

func must(t fataler, err error) {
	if err != nil {
		t.Fatal(err)
	}
}

func newKey(t fataler, keyType int) crypto.PrivKey {
	key, _, err := crypto.GenerateKeyPair(keyType, 2048)
	must(t, err)
	return key
}

// signed returns a batch that starts at seq 7.
func signed(t fataler, key crypto.PrivKey, payloads ...[]byte) *batch.Batch {
	id, err := peer.IDFromPrivateKey(key)
	must(t, err)
	var builder batch.Builder
	for _, payload := range payloads {
		builder.Add(payload)
	}
	b, err := builder.Build(batch.Header{Source: batch.Source{Publisher: id, Epoch: 3}, First: 7, Time: -5})
	must(t, err)
	signer, err := batch.NewSigner(key)
	must(t, err)
	must(t, signer.Sign(topic, &b.Header))
	return b
}

// receive does what a peer does with a batch off the wire, where it has no root.
func receive(h batch.Header, body []byte) (*batch.Batch, error) {
	clear(h.Root[:])
	b, err := batch.Parse(h, body)
	if err == nil {
		err = b.Verify(topic)
	}
	return b, err
}

func texts(words ...string) (payloads [][]byte) {
	for _, word := range words {
		payloads = append(payloads, []byte(word))
	}
	return payloads
}

func TestEveryKeyTypeSignsAndCarriesItsKeyOnlyIfTheIDLacksIt(t *testing.T) {
	for _, keyType := range crypto.KeyTypes {
		t.Run(cryptopb.KeyType(keyType).String(), func(t *testing.T) {
			b := signed(t, newKey(t, keyType), texts("one", "", "three")...)
			got, err := receive(b.Header, b.Body)
			must(t, err)
			if !reflect.DeepEqual(got, b) {
				t.Errorf("received %+v, sent %+v", got, b)
			}
			if embedded := keyType == crypto.Ed25519 || keyType == crypto.Secp256k1; embedded != (len(b.Key) == 0) {
				t.Errorf("the header has a key of %d bytes", len(b.Key))
			}

			forged := signed(t, newKey(t, keyType), texts("one")...)
			forged.Publisher = b.Publisher
			signer, err := batch.NewSigner(newKey(t, keyType))
			must(t, err)
			must(t, signer.Sign(topic, &forged.Header))
			if forged.Verify(topic) == nil {
				t.Error("another peer's key passed for the publisher's")
			}
		})
	}
}

func TestSignatureCoversEveryFieldAndByte(t *testing.T) {
	key := newKey(t, crypto.Ed25519)
	b := signed(t, key, texts("one", "two")...)
	for name, edit := range map[string]func(*batch.Header){
		"publisher":    func(h *batch.Header) { h.Publisher = signed(t, newKey(t, crypto.Ed25519), nil).Publisher },
		"epoch":        func(h *batch.Header) { h.Epoch++ },
		"direct":       func(h *batch.Header) { h.Direct = true },
		"first":        func(h *batch.Header) { h.First++ },
		"count":        func(h *batch.Header) { h.Count++ },
		"time":         func(h *batch.Header) { h.Time++ },
		"root":         func(h *batch.Header) { h.Root[31]++ },
		"no signature": func(h *batch.Header) { h.Signature = nil },
		"garbled key":  func(h *batch.Header) { h.Key = []byte("key") },
	} {
		h := b.Header
		if edit(&h); h.Verify(topic) == nil {
			t.Errorf("%s: the changed header verifies", name)
		}
	}
	if b.Verify("sport") == nil {
		t.Error("the header verifies in another topic")
	}
	for i := range b.Body {
		body := bytes.Clone(b.Body)
		body[i] ^= 1
		if _, err := receive(b.Header, body); err == nil {
			t.Errorf("byte %d of the body can be changed", i)
		}
	}
	if _, err := receive(b.Header, signed(t, key, texts("two", "one")...).Body); err == nil {
		t.Error("the messages can be reordered")
	}
}

func TestStubCannotLieAboutItsSize(t *testing.T) {
	b := signed(t, newKey(t, crypto.Ed25519), []byte("small")).Within(0)
	inflated := append(binary.AppendUvarint(nil, 1<<30|1), b.Body[1:]...)
	if _, err := receive(b.Header, inflated); err == nil {
		t.Error("a relay can pass a payload off as too large for us")
	}
}

func TestMalformedBatchIsRefusedWithItsCause(t *testing.T) {
	stub := func(size uint64) []byte { return append(binary.AppendUvarint(nil, size<<1|1), make([]byte, 32)...) }
	one := batch.Header{First: 1, Count: 1}
	for _, c := range []struct {
		header batch.Header
		body   []byte
		want   string
	}{
		{batch.Header{First: 1}, nil, "0 messages"},
		{batch.Header{First: 1, Count: batch.MaxCount + 1}, make([]byte, batch.MaxCount+1), "1025 messages"},
		{batch.Header{Count: 1}, []byte{0}, "starts at seq 0"},
		{batch.Header{First: math.MaxUint64, Count: 2}, []byte{0, 0}, "starts at seq"},
		{batch.Header{First: 1, Count: 1, Key: make([]byte, 2049)}, []byte{0}, "key of 2049"},
		{batch.Header{First: 1, Count: 1, Signature: make([]byte, 1025)}, []byte{0}, "signature of 1025"},
		{one, nil, "ends in message 1"},
		{one, []byte{4, 'a'}, "ends in message 1"},
		{one, stub(1)[:32], "ends in message 1"},
		{one, stub(1 << 31), "ends in message 1"},
		{one, bytes.Repeat([]byte{0xff}, 11), "ends in message 1"},
		{one, []byte{0x82, 0, 'a'}, "is garbled or ends in message 1"}, // a padded varint
		{one, []byte{0, 0}, "after its last message"},
		{batch.Header{First: 1, Count: 2}, append(stub(batch.MaxBytes), stub(1)...), "exceeds 262144 bytes"},
	} {
		if _, err := batch.Parse(c.header, c.body); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestStrippedCopiesVerifyAndMergeToTheirUnion(t *testing.T) {
	key := newKey(t, crypto.Ed25519)
	rapid.Check(t, func(t *rapid.T) {
		payloads := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 200), 1, 20).Draw(t, "payloads")
		whole := signed(t, key, payloads...)
		strip := func(label string) (*batch.Batch, []bool) {
			drop := rapid.SliceOfN(rapid.Bool(), len(payloads), len(payloads)).Draw(t, label)
			return whole.Strip(func(seq uint64, _ []byte) bool { return drop[seq-whole.First] }), drop
		}
		a, notInA := strip("a")
		b, notInB := strip("b")
		merged := a.Merge(b)
		for _, edited := range []*batch.Batch{a, b, merged} {
			got, err := receive(edited.Header, edited.Body)
			must(t, err)
			if got.Stubs != edited.Stubs || got.Largest != edited.Largest {
				t.Fatalf("the sender counts %+v, the receiver %+v", edited, got)
			}
		}
		for seq, it := range merged.All() {
			i := seq - whole.First
			if it.Stub != (notInA[i] && notInB[i]) || it.Size != len(payloads[i]) || !it.Stub && !bytes.Equal(it.Bytes, payloads[i]) {
				t.Fatalf("message %d is %+v", i, it)
			}
		}
		if !bytes.Equal(whole.Body, signed(t, key, payloads...).Body) {
			t.Fatal("the shared original was changed")
		}
	})
}

func TestMergeTakesNothingFromAnotherBatchOfTheSameSeqs(t *testing.T) {
	key := newKey(t, crypto.Ed25519)
	stripped := signed(t, key, texts("yes", "yes")...).Within(0)
	if got := stripped.Merge(signed(t, key, texts("no!", "no!")...)); got.Stubs != 2 {
		t.Errorf("merged to %q", got.Body)
	}
}

func TestBatchLacksOnlyPayloadsThatWeWouldTake(t *testing.T) {
	whole := signed(t, newKey(t, crypto.Ed25519), texts("four", "twelve bytes")...)
	small := whole.Within(4)
	if small.Stubs != 1 || small.Largest != 4 {
		t.Fatalf("Within(4) left %+v", small)
	}
	got := []bool{whole.Lacks(100), small.Lacks(11), small.Lacks(12), whole.Unwanted().Lacks(100)}
	if want := []bool{false, false, true, false}; !slices.Equal(got, want) {
		t.Errorf("Lacks gave %v, want %v", got, want)
	}
	if small.Unwanted(); !small.Lacks(12) || whole.Unwanted().Stubs != 2 {
		t.Error("Unwanted changed the original, or kept a payload")
	}
}

func TestBuilderFillsToTheLimitsAndCanBeReused(t *testing.T) {
	var builder batch.Builder
	var built []*batch.Batch
	for size, want := range map[int]uint32{0: batch.MaxCount, 1 << 10: batch.MaxBytes >> 10, batch.MaxBytes + 1: 1} {
		for builder.Fits(size) {
			builder.Add(bytes.Repeat([]byte{byte(len(built))}, size))
		}
		b, err := builder.Build(batch.Header{First: 1})
		must(t, err)
		if built = append(built, b); b.Count != want {
			t.Errorf("%d payloads of %d bytes fit, want %d", b.Count, size, want)
		}
	}
	for _, b := range built {
		if again, err := batch.Parse(b.Header, b.Body); err != nil || again.Root != b.Root {
			t.Errorf("a later batch overwrote an earlier one: %v", err)
		}
	}
}

func TestStubDigestNamesWhichPayloadsAreLeftOut(t *testing.T) {
	b := signed(t, newKey(t, crypto.Ed25519), texts("a", "long", "b")...)
	sum := sha256.Sum256([]byte{0, 1, 0})
	if got := b.Within(1).StubDigest(); got != binary.BigEndian.Uint64(sum[:]) || got == b.StubDigest() {
		t.Errorf("the digest is %x, want the start of %x", got, sum)
	}
}

func TestPartHasItsOwnMessagesAndNoSignature(t *testing.T) {
	b := signed(t, newKey(t, crypto.Ed25519), texts("a", "long", "b", "c")...).Within(1)
	part, items := b.Part(8, 9), maps.Collect(b.All())
	want := map[uint64]batch.Item{8: items[8], 9: items[9]}
	if got := maps.Collect(part.All()); !reflect.DeepEqual(got, want) || part.Last() != 9 || part.Stubs != 1 || part.Verify(topic) == nil {
		t.Errorf("got %+v", part)
	}
}
