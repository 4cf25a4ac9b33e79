package plumtree

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/standing"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	rtt        = 40 * time.Millisecond
	timeout    = 10 * time.Second
	historyAge = 2 * time.Minute
	plain      = 1000 // the size of a payload that is neither flooded nor a burden
)

var (
	me  = batch.Source{Publisher: "me", Epoch: 1}
	pub = batch.Source{Publisher: "pub", Epoch: 1}
)

// A script plays the neighbours of one Tree, and keeps a transcript of its effects.
type script struct {
	*Tree
	t         *testing.T
	clock     time.Time
	lines     []string
	quiet     []string // kinds of message that are left out of the transcript
	full      map[peer.ID]bool
	jobs      []*Job
	readers   int
	entries   []*history.Entry
	start     wire.Start // of the latest Data
	joining   []*Assembly
	receiving peer.ID // whose frame is arriving
	further   bool    // what AskFurther answers
}

// newScript returns a Tree that joined a minute ago, as did its neighbours.
func newScript(t *testing.T, edit func(*Config), neighbors ...peer.ID) *script {
	cfg := Config{Self: me, MaxMessageSize: 1 << 20, HistoryAge: historyAge, HistoryBytes: 64 << 20, Timeout: timeout, Standing: new(standing.Book)}
	if edit != nil {
		edit(&cfg)
	}
	s := &script{t: t, clock: time.Unix(1e9, 0), full: map[peer.ID]bool{}, quiet: []string{"have", "confirm", "notice", "lack"}}
	s.Tree = New(s.clock, cfg, new(history.Store), s)
	s.pass(time.Minute)
	for _, p := range neighbors {
		s.meet(p, time.Minute)
	}
	s.taken()
	return s
}

// meet brings up a link to a peer that has been in the topic for age.
func (s *script) meet(p peer.ID, age time.Duration) {
	s.LinkUp(s.clock, p, Part{})
	s.hear(p, wire.Ask{})
	s.pass(rtt)
	s.hear(p, wire.Answer{Age: age, Clock: s.clock.Add(-rtt / 2).UnixNano()})
}

func (s *script) log(format string, args ...any) {
	s.lines = append(s.lines, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func flag(set bool, name string) string {
	if set {
		return " " + name
	}
	return ""
}

func (s *script) Send(to peer.ID, m wire.Broadcast) {
	var text string
	switch m := m.(type) {
	case wire.Data:
		s.start = m.Start
		text = fmt.Sprint("data ", m.Batch.First, flag(m.Scouted, "scouted"), flag(m.Repair, "repair"), flag(m.Skipped, "skipped"), flag(m.Batch.Direct, "direct"))
	case wire.Scout:
		text = fmt.Sprint("scout ", m.Header.First, flag(m.Expired, "expired"))
	case wire.Graft:
		text = fmt.Sprint("graft ", m.Watermark, flag(m.Resend, "resend"))
	case wire.Prune:
		text = "prune"
	case wire.Have:
		text = fmt.Sprintf("have %d-%d age %v", m.Low, m.Watermark, m.Age)
		if m.Stuck {
			text = fmt.Sprint("stuck ", m.Watermark)
		}
	case wire.Confirm:
		text = fmt.Sprint("confirm ", m.Watermark, flag(m.Unread > 0, fmt.Sprint("unread ", m.Unread)), flag(m.Refused != nil, fmt.Sprint("but ", m.Refused)), flag(m.Kept, "kept"))
	case wire.Notice:
		text = fmt.Sprint("notice ", m.Seq, flag(m.Early, "early"))
	case wire.Lack:
		text = fmt.Sprint("lack ", m.Header.First, " depth ", m.Depth)
	case wire.Outline:
		text = fmt.Sprint("outline ", m.Batch.First)
	case wire.Holding:
		text = fmt.Sprintf("holding %d from %d", m.Count, m.First)
	case wire.Pull:
		text = fmt.Sprint("pull ", m.Index)
	case wire.Piece:
		text = fmt.Sprint("piece ", m.Index, flag(m.Bytes == nil, "none"))
	case wire.Ask:
		text = "ask" + flag(m.Leaving, "leaving")
	case wire.Answer:
		text = "answer" + flag(m.Leaving, "leaving")
	}
	if !slices.Contains(s.quiet, strings.Fields(text)[0]) {
		s.log("%s: %s", string(to), text)
	}
}

func (s *script) Offer(to peer.ID, d wire.Data) bool {
	if !s.full[to] {
		s.Send(to, d)
	}
	return !s.full[to]
}

func (s *script) Validate(j *Job) { s.jobs = append(s.jobs, j) }

func (*script) DropLine(any) {}

func (s *script) Deliver(d Delivery) int {
	s.log("deliver %d%s", d.Batch.First, flag(d.Batch.Stubs > 0, "rejected"))
	s.entries = append(s.entries, d.Entry)
	return s.readers
}

func (s *script) Lost(l Loss) { s.log("lost %d", l.Count) }

func (s *script) Stored(batch.Source) (after, through uint64) { return 0, 0 }

func (s *script) Uncertain(_ batch.Source, count uint64) { s.log("uncertain %d", count) }

func (s *script) AskFurther() bool { return s.further }

func (s *script) Join(a *Assembly) { s.joining = append(s.joining, a) }

func (s *script) Receiving(p peer.ID) bool { return p == s.receiving }

// taken returns the transcript since it was last taken.
func (s *script) taken() []string {
	lines := s.lines
	s.lines = nil
	return lines
}

func (s *script) expect(want ...string) {
	s.t.Helper()
	if got := s.taken(); !slices.Equal(got, want) {
		s.t.Fatalf("at %v:\n got %q\nwant %q", s.now, got, want)
	}
}

// tally takes the transcript, and counts the lines that start with prefix.
func (s *script) tally(prefix string) int {
	return len(slices.DeleteFunc(s.taken(), func(line string) bool { return !strings.HasPrefix(line, prefix) }))
}

func (s *script) pass(d time.Duration) {
	end := s.clock.Add(d)
	for due := s.Deadline(); !due.IsZero() && !due.After(end); due = s.Deadline() {
		if due.After(s.clock) {
			s.clock = due
		}
		if s.Tick(s.clock); s.Deadline().Equal(due) {
			s.t.Fatalf("a Tick at %v left its deadline in place", s.now)
		}
	}
	s.clock = end
}

func (s *script) hear(p peer.ID, m wire.Broadcast) { s.Receive(s.clock, p, m) }

// message returns a batch of one payload, which travels whole.
func (s *script) message(from batch.Source, seq uint64, size int) *batch.Batch {
	return s.build(from, seq, make([]byte, size)).Plain()
}

func (s *script) build(from batch.Source, seq uint64, payload []byte) *batch.Batch {
	var builder batch.Builder
	builder.Add(payload)
	b, err := builder.Build(batch.Header{Source: from, First: seq})
	if err != nil {
		s.t.Fatal(err)
	}
	return b
}

func stripped(b *batch.Batch) *batch.Batch {
	return b.Strip(func(uint64, []byte) bool { return true })
}

func (s *script) dataFrom(p peer.ID, seqs ...uint64) {
	for _, seq := range seqs {
		s.hear(p, wire.Data{Batch: s.message(pub, seq, plain)})
	}
}

func (s *script) scoutFrom(p peer.ID, seq uint64) {
	s.hear(p, wire.Scout{Header: &s.message(pub, seq, plain).Header})
}

func (s *script) haveFrom(p peer.ID, low, watermark uint64) {
	s.hear(p, wire.Have{Source: pub, Low: low, Watermark: watermark})
}

// follow makes p our parent for pub, and takes the first message from it, off the record.
func (s *script) follow(p peer.ID) {
	s.scoutFrom(p, 1)
	s.dataFrom(p, 1)
	s.pass(time.Second)
	s.taken()
}

func (s *script) publish(size int) {
	s.Publish(s.clock, s.message(me, s.Delivered(me)+1, size))
}

func (s *script) bytes() int { return s.history.Bytes() + s.Buffered() }

func (s *script) validateAll() {
	for len(s.jobs) > 0 {
		s.validate(true)
	}
}

// validate returns the oldest job, with its payload or without.
func (s *script) validate(ok bool) {
	j := s.jobs[0]
	s.jobs = s.jobs[1:]
	if ok {
		s.Validated(s.clock, j, j.Batch, j.Batch.Last())
	} else {
		s.Validated(s.clock, j, stripped(j.Batch), j.Batch.Last())
	}
}

func validating(c *Config) { c.Validate = true }
