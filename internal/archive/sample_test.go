package archive_test

import (
	"bytes"
	"encoding/hex"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

var sampleFile = flag.String("sample", "", "write a sample of the current format to this new file")

var (
	sampleStart    = time.Unix(1_700_000_000, 0)
	sampleContacts = [][]byte{[]byte("first"), []byte("second")}
)

// sampleRecords are signed by two publishers. The first is quiet, so that the samples, in
// which the second has given way, are small and yet span two segments.
func sampleRecords(t *testing.T) (records []history.Record) {
	for i := range 260 {
		seed := byte(2)
		if i%129 == 0 {
			seed = 1
		}
		key, _, err := crypto.GenerateEd25519Key(bytes.NewReader(bytes.Repeat([]byte{seed}, 32)))
		must(t, err)
		id, err := peer.IDFromPrivateKey(key)
		must(t, err)
		signer, err := batch.NewSigner(key)
		must(t, err)
		var builder batch.Builder
		builder.Add(fmt.Append(nil, "message ", i))
		builder.Add([]byte("left out"))
		born := sampleStart.Add(time.Duration(i+1) * time.Second)
		b, err := builder.Build(batch.Header{Source: batch.Source{Publisher: id, Epoch: 7}, First: uint64(2*i + 1), Time: born.UnixNano()})
		must(t, err)
		must(t, signer.Sign("news", &b.Header))
		records = append(records, history.Record{Batch: b.Strip(func(seq uint64, _ []byte) bool { return seq%2 == 0 }), Born: born})
	}
	return records
}

func TestWriteSample(t *testing.T) {
	if *sampleFile == "" {
		t.Skip("needs -sample")
	}
	ds, records := newFaulty(1), sampleRecords(t)
	l := open(t, ds, 0, 3000)
	write(t, l, records[:259]...)
	trim(t, l)
	must(t, l.Write(ctx, history.Write{Records: records[259:], Cursor: []byte("the end")}))
	must(t, l.SaveContacts(ctx, sampleContacts))
	file, err := os.OpenFile(*sampleFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	must(t, err)
	for _, key := range ds.keys("/") {
		fmt.Fprintf(file, "%s %x\n", key, ds.live[key])
	}
	must(t, file.Close())
}

// Every later release must pass this with the sample as it is.
func TestSampleOfVersion1(t *testing.T) {
	dump, err := os.ReadFile("testdata/v1.txt")
	must(t, err)
	ds := newFaulty(1)
	for line := range strings.Lines(string(dump)) {
		key, digits, _ := strings.Cut(strings.TrimSpace(line), " ")
		value, err := hex.DecodeString(digits)
		must(t, err)
		ds.set(key, value)
	}
	l, records := open(t, ds, 0, 0), sampleRecords(t)
	want := append([]history.Record{records[0], records[129]}, records[254:]...)
	for range 2 {
		if incomplete := expect(t, l, history.Query{}, want); !incomplete.Equal(records[253].Born) {
			t.Errorf("incomplete until %v", incomplete)
		}
		for _, r := range records[:2] {
			expect(t, l, all(r.Batch.Source), of(want, r.Batch.Source))
		}
		if contacts, err := l.Contacts(ctx); !reflect.DeepEqual(contacts, sampleContacts) || string(l.Cursor()) != "the end" {
			t.Errorf("the contacts are %q, %v, and the cursor is %q", contacts, err, l.Cursor())
		}
		more := new(press).record(source(len(want), 1), 1)
		must(t, l.Write(ctx, history.Write{Records: []history.Record{records[259], more}, Cursor: l.Cursor()}))
		want = append(want, more)
	}
}
