package cursor

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

var (
	chat  = TagOf("chat")
	start = time.Unix(1_800_000_000, 0)
)

func mark(i int, seq uint64, after time.Duration) Mark {
	return Mark{batch.Source{Publisher: peer.ID(fmt.Sprint("publisher ", i)), Epoch: uint64(i) + 1}, seq, start.Add(after)}
}

// sample is what testdata/version1.cursor holds.
func sample() Position {
	p := Start(start)
	p.Advance(mark(1, 7, time.Second))
	p.Advance(mark(2, 1<<40, 2*time.Second))
	p.Advance(mark(1, 9, 3*time.Second))
	p.Hear(start.Add(time.Hour))
	return p
}

func reopen(t *testing.T, p Position, unread Mark) Position {
	t.Helper()
	opened, err := Decode(chat, p.Encode(chat, unread))
	if err != nil {
		t.Fatal(err)
	}
	return opened
}

func expectSame(t *testing.T, got, want Position) {
	t.Helper()
	if !got.Since.Equal(want.Since) || !got.Heard.Equal(want.Heard) || got.Cut() != want.Cut() || !slices.Equal(slices.Collect(got.Marks()), slices.Collect(want.Marks())) {
		t.Fatalf("got %+v with %v, want %+v with %v", got, slices.Collect(got.Marks()), want, slices.Collect(want.Marks()))
	}
}

func seal(body []byte) []byte {
	return binary.BigEndian.AppendUint32(slices.Clone(body), crc32.ChecksumIEEE(body))
}

func sampleBody() []byte {
	p := sample()
	encoded := p.Encode(chat, Mark{})
	return encoded[:len(encoded)-crc32.Size]
}

func TestRoundTrip(t *testing.T) {
	for _, p := range []Position{{}, Start(start), sample()} {
		expectSame(t, reopen(t, p, Mark{}), p)
	}
}

// The file is never regenerated: applications hold cursors like it.
func TestVersion1SampleOpens(t *testing.T) {
	encoded, err := os.ReadFile("testdata/version1.cursor")
	if err != nil {
		t.Fatal(err)
	}
	p, err := Decode(chat, encoded)
	if err != nil {
		t.Fatal(err)
	}
	expectSame(t, p, sample())
}

func TestCursorInsideABatchGoesBackToIt(t *testing.T) {
	p, unread := sample(), mark(1, 8, 0)
	opened := reopen(t, p, unread)
	if seq, _ := opened.Reached(unread.Source); seq != 8 || opened.From().After(start.Add(3*time.Second)) {
		t.Errorf("it goes on after %d, from %v", seq, opened.From())
	}
	expectSame(t, p, sample())
}

func TestWaiverStopsShortOfWhatMayBeOnItsWay(t *testing.T) {
	for waived, want := range map[time.Duration]time.Duration{-time.Hour: 0, time.Minute: time.Minute, time.Hour: time.Hour - Slack} {
		p := sample()
		p.Waive(start.Add(waived))
		if got := reopen(t, p, Mark{}).Since.Sub(start); got != want {
			t.Errorf("waived until %v, it is owed what came since %v, want %v", waived, got, want)
		}
	}
}

func TestExactUpToTheLimitAndCutBeyond(t *testing.T) {
	p := Start(start)
	for i := range MaxSources {
		p.Advance(mark(i, 1, time.Duration(i)*time.Millisecond))
	}
	if expectSame(t, reopen(t, p, Mark{}), p); p.Cut() || p.Len() != MaxSources {
		t.Fatalf("at the limit it lists %d, and Cut is %v", p.Len(), p.Cut())
	}
	p.Advance(mark(MaxSources, 1, 5*time.Second))
	p = reopen(t, p, Mark{})
	if _, listed := p.Reached(mark(0, 0, 0).Source); listed || !p.Cut() || p.Len() != MaxSources || !p.Since.After(start) {
		t.Fatalf("beyond it the oldest is listed: %v, Cut is %v, and Since %v", listed, p.Cut(), p.Since)
	}
	if p.Hear(start.Add(2 * Slack)); p.Cut() {
		t.Error("it stays cut when nothing of that time can be on its way")
	}
}

func TestIdleSourcesAreLeftOutWithoutACut(t *testing.T) {
	p := Start(start)
	for i := range 1000 {
		at := time.Duration(i) * 10 * time.Minute
		p.Hear(start.Add(at))
		p.Advance(mark(i, 1, at))
	}
	if left := mark(999-fewSources, 1, (999-fewSources)*10*time.Minute); p.Len() != fewSources || p.Cut() || !p.Since.After(left.Born) {
		t.Errorf("it lists %d since %v, and Cut is %v", p.Len(), p.Since, p.Cut())
	}
}

func TestDamageIsRefused(t *testing.T) {
	body := sampleBody()
	good, last := seal(body), body[len(body)-1-len("publisher 1")-24:]
	bad := [][]byte{seal(body[:20]), seal(body[:len(body)-1]), seal(slices.Concat(body, last)), seal(slices.Concat(body, make([]byte, 25)))}
	for i := range good {
		flipped := slices.Clone(good)
		flipped[i] ^= 0x10
		bad = append(bad, flipped, good[:i])
	}
	for _, encoded := range bad {
		if _, err := Decode(chat, encoded); !errors.Is(err, errDamaged) {
			t.Fatalf("%x gives %v", encoded, err)
		}
	}
}

func TestOtherTopicAndNewerVersionAreNamed(t *testing.T) {
	body := sampleBody()
	if _, err := Decode(TagOf("news"), seal(body)); err == nil || !strings.Contains(err.Error(), "another topic") {
		t.Errorf("another topic's gives %v", err)
	}
	body[len(magic)] = version + 1
	if _, err := Decode(chat, seal(body)); err == nil || !strings.Contains(err.Error(), fmt.Sprint("has version ", version+1)) {
		t.Errorf("a newer one gives %v", err)
	}
}

// FuzzDecode adds the checksum, which would otherwise stop nearly every input.
func FuzzDecode(f *testing.F) {
	f.Add(sampleBody())
	f.Add([]byte(magic))
	f.Fuzz(func(t *testing.T, body []byte) {
		p, err := Decode(chat, seal(body))
		if err != nil {
			return
		}
		opened := reopen(t, p, Mark{})
		if opened.Len() != p.Len() {
			t.Fatalf("%d sources come back as %d", p.Len(), opened.Len())
		}
		p.Advance(mark(0, 1, 0))
	})
}
