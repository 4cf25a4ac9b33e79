package bridge

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

func TestQueueIsBoundedWhoeverFillsIt(t *testing.T) {
	for size, want := range map[int]int{1: maxQueueLength, maxRPCSize: maxQueueBytes / maxRPCSize} {
		q, frame := pacedQueue{pace: DefaultPace}, make([]byte, size)
		for i := range 2 * maxQueueLength {
			q.push(peer.ID(fmt.Sprint(i)), 1, frame)
		}
		if got := q.scrub(); got != want {
			t.Errorf("it took %d frames of %d bytes, want %d", got, size, want)
		}
		if !q.push("anyone", 1, frame) {
			t.Error("it has no room after a scrub")
		}
	}
}

func TestQueuePacesAcrossAnEmptySpellAndThenForgetsTheAuthor(t *testing.T) {
	q, start := pacedQueue{pace: time.Second}, time.Now()
	expect := func(at time.Duration, want string, wantWait time.Duration) {
		t.Helper()
		if got, wait := q.pop(start.Add(at)); string(got) != want || wait != wantWait {
			t.Fatalf("at %v: got %q and a wait of %v, want %q and %v", at, got, wait, want, wantWait)
		}
	}
	q.push("a", 1, []byte("first"))
	expect(0, "first", 0)
	expect(time.Second/4, "", 0)
	q.push("a", 2, []byte("second"))
	q.push("a", 3, []byte("third"))
	expect(time.Second/4, "", 3*time.Second/4)
	// A writer that was held up earns no burst.
	expect(time.Minute, "second", 0)
	expect(time.Minute, "", time.Second)
	expect(time.Hour, "third", 0)
	expect(2*time.Hour, "", 0)
	if len(q.backlog)+len(q.ready)+len(q.resting)+q.bytes != 0 {
		t.Errorf("left behind: %+v", q)
	}
}

func TestUncertainGapsAreCountedApartFromDrops(t *testing.T) {
	var counts tally
	counts.gap(&gossip.Gap{From: "p", Count: 3, Reason: gossip.GapExpired})
	counts.gap(&gossip.Gap{From: "p", Count: 1000, Reason: gossip.GapUncertain})
	counts.gap(&gossip.Gap{Reason: gossip.GapUncertain})
	if got := counts.snapshot(); got != (Stats{Dropped: Drops{Missed: 3}, Uncertain: 2}) {
		t.Errorf("got %+v", got)
	}
}

func TestSeenSetKeepsTheLatestAndIsBounded(t *testing.T) {
	id := func(i int) (id messageID) {
		binary.BigEndian.PutUint64(id[:], uint64(i))
		return id
	}
	var s seenSet
	for i := range 3 * seenCapacity {
		if !s.add(id(i)) || s.add(id(max(0, i-seenCapacity))) {
			t.Fatalf("wrong about what is new after %d IDs", i)
		}
	}
	if n := len(s.young) + len(s.old); n > 2*seenCapacity {
		t.Errorf("it holds %d IDs", n)
	}
}

func TestSequenceNumbersRiseAcrossRestarts(t *testing.T) {
	before := nextSeqno()
	time.Sleep(20 * time.Millisecond) // a restart outlasts a tick of any clock
	lastSeqno.Store(0)
	if after := nextSeqno(); after <= before {
		t.Errorf("%d follows %d", after, before)
	}
}

// FuzzOnlySignedContentVerifies feeds a stream's bytes through every decoder.
func FuzzOnlySignedContentVerifies(f *testing.F) {
	key, _, err := crypto.GenerateEd25519Key(bytes.NewReader(make([]byte, 32)))
	author, idErr := peer.IDFromPrivateKey(key)
	sealed, sealErr := seal(author, key, "topic", 7, []byte("signed"))
	if err := errors.Join(err, idErr, sealErr); err != nil {
		f.Fatal(err)
	}
	f.Add(publishFrame(sealed))
	f.Add(publishFrame(appendField(bytes.Clone(sealed), fieldData, []byte("appended"))))
	f.Add(subscribeFrame("topic"))
	f.Add(binary.AppendUvarint(nil, 1<<63))

	f.Fuzz(func(t *testing.T, stream []byte) {
		rpc, err := readRPC(bufio.NewReader(bytes.NewReader(stream)))
		if err != nil {
			return
		}
		err = eachField(rpc, func(f field) error {
			if f.number == fieldSubscription {
				_, _, err := parseSubscription(f.bytes)
				return err
			}
			e, err := parseEnvelope(f.bytes)
			if err == nil {
				encoded := e.encode()
				if again, err := parseEnvelope(encoded); err != nil || !reflect.DeepEqual(again, e) || len(encoded) != e.size() || len(encoded) > len(f.bytes) {
					t.Errorf("%x would be passed on as %x, which is longer or reads differently: %v", f.bytes, encoded, err)
				}
			}
			if err == nil && e.verify() == nil && peer.ID(e.from) == author && (string(e.data) != "signed" || string(e.topic) != "topic") {
				t.Errorf("%q in %q passed for what was signed", e.data, e.topic)
			}
			return err
		})
		if err != nil && !errors.Is(err, errMalformed) {
			t.Errorf("%v would not be counted as malformed", err)
		}
	})
}
