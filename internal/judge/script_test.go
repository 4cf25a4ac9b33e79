package judge

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

const (
	timeout    = 10 * time.Second
	historyAge = 2 * time.Minute
)

var origin = time.Unix(1e9, 0)

// A script plays the tree and the validator of one Judge.
type script struct {
	*Judge
	t       *testing.T
	clock   instant
	calls   []*Call
	told    []string // each message as it is reported: its payload, "-" if rejected, or "=" for a repeat
	open    int      // cases that have not had their last report
	seqs    map[batch.Source]uint64
	invalid map[peer.ID]int
	pool    int // of the cases from now on
	room    int
	asked   int
}

func newScript(t *testing.T, edit func(*Config)) *script {
	cfg := Config{Calls: true, Timeout: timeout, HistoryAge: historyAge, Since: origin}
	if edit != nil {
		edit(&cfg)
	}
	s := &script{t: t, seqs: map[batch.Source]uint64{}, invalid: map[peer.ID]int{}, room: 4 << 20}
	s.Judge = New(cfg, 64<<20, s)
	return s
}

func (s *script) Call(c *Call)         { s.calls = append(s.calls, c) }
func (s *script) Invalid(p peer.ID)    { s.invalid[p]++ }
func (s *script) Shuns(p peer.ID) bool { return s.invalid[p] > 4 }
func (s *script) Room() int            { return s.room }
func (s *script) Choked() bool         { return false }
func (s *script) Wall() time.Time      { return origin.Add(s.clock) }

func source(p peer.ID) batch.Source { return batch.Source{Publisher: p, Epoch: 1} }

func key(i int) peer.ID { return peer.ID(fmt.Sprint("key", i)) }

// hear adds a batch that is signed now, and comes through "relay".
func (s *script) hear(p peer.ID, payloads ...string) { s.hearDated(source(p), 0, payloads...) }

func (s *script) hearDated(from batch.Source, skew time.Duration, payloads ...string) {
	b := s.build(from, s.Wall().Add(skew), payloads...)
	told := b.First - 1
	s.open++
	s.Add(s.clock, Case{Batch: b, Via: "relay", Voucher: "relay", Pool: s.pool, Line: from, Report: func(judged *batch.Batch, through uint64) {
		if through <= told {
			s.t.Fatalf("a report through %d follows one through %d", through, told)
		}
		for seq, it := range judged.All() {
			switch {
			case seq <= told || seq > through:
			case it.Stub:
				s.told = append(s.told, "-")
			case judged.Note(seq).Repeat:
				s.told = append(s.told, "=")
			default:
				s.told = append(s.told, string(it.Bytes))
			}
		}
		if told = through; told == b.Last() {
			s.open--
		}
	}})
	s.Run(s.clock)
}

func (s *script) build(from batch.Source, at time.Time, payloads ...string) *batch.Batch {
	var builder batch.Builder
	for _, p := range payloads {
		builder.Add([]byte(p))
	}
	b, err := builder.Build(batch.Header{Source: from, First: s.seqs[from] + 1, Time: at.UnixNano()})
	if err != nil {
		s.t.Fatal(err)
	}
	s.seqs[from] = b.Last()
	return b
}

type validator func(payload string) Verdict

func always(v Verdict) validator { return func(string) Verdict { return v } }

// answer returns the i-th of the open calls. A payload that starts with # is its own ID.
func (s *script) answer(i int, v validator) {
	c := s.calls[i]
	s.calls = slices.Delete(s.calls, i, i+1)
	for c.More() {
		var note batch.Note
		_, payload := c.Next()
		if strings.HasPrefix(string(payload), "#") {
			copy(note.ID[:], payload)
		}
		s.asked++
		c.Decide(v(string(payload)), note)
	}
	s.Return(s.clock, c)
	s.Run(s.clock)
}

func (s *script) answerAll(v validator) {
	for len(s.calls) > 0 {
		s.answer(0, v)
	}
}

// pass lets time go by, while v answers at once, unless it is nil.
func (s *script) pass(d time.Duration, v validator) {
	for end := s.clock + d; ; {
		if v != nil {
			s.answerAll(v)
		}
		if s.Deadline() > end {
			s.clock = end
			return
		}
		s.clock = max(s.clock, s.Deadline())
		if s.Run(s.clock); s.Deadline() <= s.clock {
			s.t.Fatalf("a Run at %v left its deadline in place", s.clock)
		}
	}
}

func (s *script) expect(want ...string) {
	s.t.Helper()
	if !slices.Equal(s.told, want) {
		s.t.Fatalf("at %v got %q, want %q", s.clock, s.told, want)
	}
	s.told = nil
}

// tally takes what has been told, and counts it.
func (s *script) tally() (passed, refused int) {
	all := len(s.told)
	passed = len(slices.DeleteFunc(s.told, func(m string) bool { return m == "-" }))
	s.told = nil
	return passed, all - passed
}

func (s *script) expectTally(passed, refused int) {
	s.t.Helper()
	if p, r := s.tally(); p != passed || r != refused {
		s.t.Fatalf("at %v, %d have passed and %d are rejected, want %d and %d", s.clock, p, r, passed, refused)
	}
}

func times(n int, payload string) []string { return slices.Repeat([]string{payload}, n) }

// chain accepts the numbers from 1 up, each once the one before it has been.
func chain() validator {
	height := 0
	return func(payload string) Verdict {
		if payload != fmt.Sprint(height+1) {
			return Later
		}
		height++
		return Accept
	}
}
