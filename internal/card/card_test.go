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
	c, err := signer.Sign(Claim{Roll: 300, Seq: 7, Witness: 1<<63 + 5, Meta: meta})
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
		if !reflect.DeepEqual(got.Encode(), sent.Encode()) || !reflect.DeepEqual(got.News[0].Claim, s.Claim) ||
			got.News[0].Owner != s.Owner || !genuine(got.News[0]) || got.News[0].Verify("other") {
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
const version1 = "01ae02ad020800000000000000010190014124080112206b7eba080fe05ad1133e195bdd564b6c8c18bb5123b2a23a4d72818ec5e9dd6bac" +
	"02070080000000000000050a0bcb5328756272441fefff03616e6e4083e310a77dedd729042c4b744989d4c46fb4e8a2538c69920b7e7e85" +
	"5232232beba5deeef49283d0a489738c2f29c0480bc8b1b82d2463d02de9911920242a0f026c624d6633f2019c4a2706330315a9f44dc9c1" +
	"44c373026c624d6633f2019c4a270633"

func TestVersion1Opens(t *testing.T) {
	data, err := hex.DecodeString(version1)
	noError(t, err)
	f, err := Decode(append(data, 99, 1, 0)) // with an item of a later kind
	noError(t, err)
	s := f.News[0]
	if f.Header != (Header{302, 301, 8, 1}) || s.Seen() != 302 || s.Seq != 7 || s.Witness != 1<<63+5 ||
		string(s.Meta) != "ann" || !genuine(s) || f.Stamps[0] != s.Stamp {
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
