package wire_test

import (
	"bytes"
	"runtime"
	"slices"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const keep = 8 << 10

func TestStrippedFrameKeepsWhatFitsAndStillVerifies(t *testing.T) {
	i, sized := newIdentity(t, crypto.Ed25519), func(n int) []byte { return make([]byte, n) }
	for name, c := range map[string]struct {
		batch *batch.Batch
		stubs int
	}{
		"one huge payload":       {i.batch(t, false, sized(4<<20)), 1},
		"small ones after a big": {i.batch(t, false, sized(keep-100), sized(200), sized(100), sized(32)), 1},
		"a full batch":           {i.batch(t, false, slices.Repeat([][]byte{sized(256)}, batch.MaxCount)...), batch.MaxCount - keep/256},
		"stubs already":          {i.batch(t, false, sized(1), sized(100)).Within(1), 1},
	} {
		frame := encode(t, new(wire.Encoder), topic, wire.Data{Batch: c.batch})
		stream := bytes.NewReader(append(frame, "next"...))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		short, err := wire.ReadStripped(stream, len(frame), keep)
		runtime.ReadMemStats(&after)
		must(t, err)
		_, m, err := new(wire.Decoder).Decode(short)
		must(t, err)
		got := m.(wire.Data).Batch
		must(t, got.Verify(topic))
		if spent := after.TotalAlloc - before.TotalAlloc; got.Stubs != c.stubs || stream.Len() != len("next") || spent > 1<<20 {
			t.Errorf("%s: %d stubs, %d bytes left unread, %d allocated", name, got.Stubs, stream.Len(), spent)
		}
	}
}

func TestStrippedReadRefusesWhatIsCutShortOrOnlyPadding(t *testing.T) {
	b := newIdentity(t, crypto.Ed25519).batch(t, false, make([]byte, 100), []byte("two"))
	frame := encode(t, new(wire.Encoder), topic, wire.Data{Batch: b})
	for n := range frame {
		if _, err := wire.ReadStripped(bytes.NewReader(frame[:n]), len(frame), 10); err == nil {
			t.Fatalf("%d of %d bytes passed for the frame", n, len(frame))
		}
	}
	field := func(number protowire.Number, value []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
	}
	for name, frame := range map[string][]byte{
		"one long field":            field(1000, make([]byte, 1<<20)),
		"many short fields":         bytes.Repeat(field(1000, nil), 1<<18),
		"many bodies":               bytes.Repeat(field(3, b.Body), 1<<12),
		"too many messages":         field(3, make([]byte, batch.MaxCount+1)),
		"a payload beyond its body": append(field(3, b.Body[:50]), field(1000, make([]byte, 100))...),
		"a group":                   protowire.AppendTag(nil, 1000, protowire.StartGroupType),
	} {
		if short, err := wire.ReadStripped(bytes.NewReader(frame), len(frame), keep); err == nil {
			t.Errorf("%s: read as %d bytes", name, len(short))
		}
	}
}
