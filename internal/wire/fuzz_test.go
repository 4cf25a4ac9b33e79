package wire_test

import (
	"bytes"
	"reflect"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// FuzzDecode holds that no two frames panic a decoder, and that what it takes from
// them can be passed on unchanged. The second frame may use a slot of the first.
func FuzzDecode(f *testing.F) {
	for _, keyType := range []int{crypto.Ed25519, crypto.ECDSA} {
		for _, m := range everyMessage(f, newIdentity(f, keyType)) {
			var e wire.Encoder
			f.Add(encode(f, &e, topic, m), encode(f, &e, topic, m))
		}
	}
	for _, frame := range malformedFrames(f) {
		f.Add(frame, []byte(nil))
	}

	f.Fuzz(func(t *testing.T, first, second []byte) {
		var d wire.Decoder
		for _, frame := range [][]byte{first, second} {
			topic, m, err := d.Decode(frame)
			if err != nil {
				return
			}
			passedOn := encode(t, new(wire.Encoder), topic, m)
			topic, m, err = new(wire.Decoder).Decode(passedOn)
			if err != nil {
				t.Fatalf("the next peer would reset us: %v", err)
			}
			if again := encode(t, new(wire.Encoder), topic, m); !bytes.Equal(again, passedOn) {
				t.Fatalf("%x is passed on as %x", passedOn, again)
			}
		}
	})
}

// FuzzReadStripped holds that a frame read in little memory says what it says read whole.
func FuzzReadStripped(f *testing.F) {
	for _, m := range everyMessage(f, newIdentity(f, crypto.Ed25519)) {
		f.Add(encode(f, new(wire.Encoder), topic, m), uint8(4))
	}
	f.Add(encode(f, new(wire.Encoder), topic, wire.Data{Batch: newIdentity(f, crypto.Ed25519).batch(f, false, make([]byte, 40))}), uint8(0))

	f.Fuzz(func(t *testing.T, frame []byte, keep uint8) {
		short, err := wire.ReadStripped(bytes.NewReader(frame), len(frame), int(keep))
		_, want, wholeErr := new(wire.Decoder).Decode(frame)
		if _, piece := want.(wire.Piece); err != nil || wholeErr != nil || piece { // A piece is short enough to be read whole.
			return
		}
		_, got, err := new(wire.Decoder).Decode(short)
		if d, ok := got.(wire.Data); ok && err == nil && !d.Batch.IsOutline() { // An outline has nothing to strip.
			d.Batch = d.Batch.Merge(want.(wire.Data).Batch)
			got = d
		}
		if s, ok := got.(wire.Stored); ok && err == nil {
			s.Batch = s.Batch.Merge(want.(wire.Stored).Batch)
			got = s
		}
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v and %v, want %+v", got, err, want)
		}
	})
}
