package card

import (
	"bytes"
	"encoding/hex"
	"reflect"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
)

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sample returns a card of roll 300, stamped for roll 302.
func sample(t testing.TB, keyType int, meta []byte) Stamped {
	key, _, err := crypto.GenerateKeyPair(keyType, 2048)
	noError(t, err)
	signer, err := NewSigner("room", key)
	noError(t, err)
	c, err := signer.Sign(300, 7, false, meta)
	noError(t, err)
	stamp, _ := signer.Stamp(302)
	return Stamped{c, stamp}
}

func genuine(s Stamped) bool { return s.Verify("room") && s.Unstamped().Follows(s.Stamp) }

func TestALargeFrameSurvivesInParts(t *testing.T) {
	for _, keyType := range crypto.KeyTypes {
		s := sample(t, keyType, bytes.Repeat([]byte{'m'}, MaxMeta))
		sent := Frame{
			Header: Header{Roll: 302, Floor: 301, Neighbors: 8, Digest: 1 << 63}, News: []Stamped{s},
			Stamps: slices.Repeat([]Stamp{s.Stamp}, 2000), Listed: slices.Repeat([]Stamped{s}, 100), Ask: &Ask{To: s.Owner, Digests: [Buckets]uint32{63: 5}},
		}
		var got Frame
		for _, part := range sent.Encode() {
			f, err := Decode(part)
			noError(t, err)
			got = Frame{f.Header, append(got.News, f.News...), append(got.Stamps, f.Stamps...), append(got.Listed, f.Listed...), f.Ask}
		}
		if !reflect.DeepEqual(got.Encode(), sent.Encode()) || got.News[0].Owner != s.Owner || !genuine(got.News[0]) || got.News[0].Verify("other") {
			t.Errorf("key type %d: the frame has changed, or its card is not bound to its topic", keyType)
		}
	}
}

func TestNoBitOfACardCanBeChanged(t *testing.T) {
	data := (&Frame{News: []Stamped{sample(t, crypto.Ed25519, []byte("ann"))}}).Encode()[0]
	header := len((&Frame{}).Encode()[0])
	for bit := 8 * (header + 1); bit < 8*len(data); bit++ {
		changed := slices.Clone(data)
		changed[bit/8] ^= 1 << (bit % 8)
		if f, err := Decode(changed); err == nil && genuine(f.News[0]) {
			t.Errorf("bit %d is not covered", bit)
		}
	}
}

// version1 must keep opening: other nodes go on sending it.
const version1 = "01ae02ad020800000000000000010188013924080112206b9833414ec8b8df49d1b6c716b30610aac77294bd90e42a57eac1e4926db906ac" +
	"020700c004f4114e4115fda6e9113c03616e6e400baa6b771c9f395448a5ebeb41c8459670aab6def22d664b6779e62f08fb236c38c9ab4f" +
	"b2da7f3da0d6bd24eb31cb7f5b96021db6a46465a1b4d390558cab00024b8eadd2fe143245488cb7020315401d9b3d2aa7149d024b8eadd2" +
	"fe143245488cb702"

func TestVersion1Opens(t *testing.T) {
	data, err := hex.DecodeString(version1)
	noError(t, err)
	f, err := Decode(append(data, 99, 1, 0)) // with an item of a later kind
	noError(t, err)
	s := f.News[0]
	if f.Header != (Header{302, 301, 8, 1}) || s.Seen() != 302 || s.Seq != 7 || string(s.Meta) != "ann" || !genuine(s) || f.Stamps[0] != s.Stamp {
		t.Errorf("got %+v", f)
	}
}

func FuzzDecode(f *testing.F) {
	data, err := hex.DecodeString(version1)
	noError(f, err)
	for size := range len(data) + 1 {
		f.Add(data[:size])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		frame, err := Decode(data)
		if err != nil {
			return
		}
		for _, part := range frame.Encode() {
			_, err := Decode(part)
			noError(t, err)
		}
	})
}
