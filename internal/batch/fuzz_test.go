package batch_test

import (
	"bytes"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// FuzzVerify holds that whatever verifies says only what the publisher said.
func FuzzVerify(f *testing.F) {
	// The keys are fixed, so that a failing input still fails in the next run.
	edwards, _, err := crypto.GenerateEd25519Key(bytes.NewReader(make([]byte, 32)))
	must(f, err)
	koblitz, err := crypto.UnmarshalSecp256k1PrivateKey(bytes.Repeat([]byte{1}, 32))
	must(f, err)
	payloads := texts("one", "", "a longer third message, of more than a digest's length")
	genuine := []*batch.Batch{signed(f, edwards, payloads...), signed(f, koblitz, payloads...)}
	for i, key := range []crypto.PrivKey{edwards, koblitz} {
		public, err := crypto.MarshalPublicKey(key.GetPublic())
		must(f, err)
		b := genuine[i]
		for _, body := range [][]byte{b.Body, b.Within(3).Body, b.Unwanted().Body, b.Body[:4]} {
			f.Add(uint8(i), b.Epoch, b.First, b.Count, b.Time, b.Direct, []byte(nil), b.Signature, body)
			f.Add(uint8(i), b.Epoch, b.First, b.Count, b.Time, b.Direct, public, b.Signature, body)
		}
	}

	f.Fuzz(func(t *testing.T, publisher uint8, epoch, first uint64, count uint32, time int64, direct bool, key, signature, body []byte) {
		want := genuine[int(publisher)%len(genuine)]
		got, err := receive(batch.Header{
			Source: batch.Source{Publisher: want.Publisher, Epoch: epoch},
			First:  first, Count: count, Time: time, Direct: direct, Key: key, Signature: signature,
		}, body)
		if got == nil {
			return
		}
		// A node strips a batch to its size limit before it verifies it.
		if again, parseErr := batch.Parse(got.Header, got.Within(3).Body); parseErr != nil || again.Root != got.Root {
			t.Fatalf("stripping changed the root: %v", parseErr)
		}
		if err != nil {
			return
		}
		if !bytes.Equal(got.SignedBytes(topic), want.SignedBytes(topic)) {
			t.Fatalf("a header that nobody signed verifies: %+v", got.Header)
		}
		for seq, it := range got.Merge(want).All() {
			if !bytes.Equal(it.Bytes, payloads[seq-want.First]) {
				t.Fatalf("seq %d verifies as %q", seq, it.Bytes)
			}
		}
	})
}
