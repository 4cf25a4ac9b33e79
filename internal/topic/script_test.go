package topic

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	timeout    = 10 * time.Second
	historyAge = 2 * time.Minute
	plain      = 1000 // the size of an ordinary payload
)

var me = batch.Source{Publisher: "me", Epoch: 1}

// A script plays the peers of one Topic. Package sim has topics among real peers.
type script struct {
	*Topic
	t        *testing.T
	handle   *Handle
	out      map[peer.ID][]wire.Message
	outcomes []Outcome
	moving   bool
}

func contact(p peer.ID) wire.Contact { return wire.Contact{ID: p, Record: &wire.Record{}} }

// newScript returns a Topic with neighbours that joined a minute before it.
func newScript(t *testing.T, edit func(*Config), neighbors ...peer.ID) *script {
	cfg := Config{
		Self: me, Active: 8, Passive: 48, Confirmations: 1, MaxMessageSize: 1 << 20, HistoryAge: historyAge, HistoryBytes: 64 << 20,
		Patience: 2 * time.Second, Timeout: timeout, Rand: rand.New(rand.NewPCG(1, 1)),
	}
	if edit != nil {
		edit(&cfg)
	}
	s := &script{t: t, out: map[peer.ID][]wire.Message{}}
	s.Topic = New(time.Unix(1e9, 0), cfg, s)
	s.handle = s.Open(Start{})
	for _, p := range neighbors {
		s.meet(p, time.Minute)
	}
	return s
}

func (s *script) Send(to wire.Contact, m wire.Message) { s.out[to.ID] = append(s.out[to.ID], m) }
func (*script) Validate(*judge.Call)                   {}
func (s *script) Receiving(peer.ID) bool               { return false }
func (s *script) Join(*plumtree.Assembly)              {}
func (s *script) Moving(peer.ID) bool                  { return s.moving }
func (*script) Self() wire.Contact                     { return contact(me.Publisher) }
func (*script) Scrub(peer.ID)                          {}
func (*script) Release(peer.ID)                        {}
func (*script) WantPeers()                             {}
func (*script) Unreported(uint64)                      {}
func (*script) Wake()                                  {}
func (*script) Gone() bool                             { return false }

func (s *script) Offer(to peer.ID, d wire.Data) bool {
	s.Send(contact(to), d)
	return true
}

// sent returns the messages of one type that a peer has been sent.
func sent[M wire.Message](s *script, to peer.ID) (found []M) {
	for _, m := range s.out[to] {
		if wanted, ok := m.(M); ok {
			found = append(found, wanted)
		}
	}
	return found
}

func last[M wire.Message](s *script, to peer.ID) M {
	s.t.Helper()
	found := sent[M](s, to)
	if len(found) == 0 {
		s.t.Fatalf("%s has been sent no %T", string(to), *new(M))
	}
	return found[len(found)-1]
}

func (s *script) hear(p peer.ID, messages ...wire.Message) {
	for _, m := range messages {
		s.Receive(contact(p), m)
		s.Finish()
	}
}

// meet brings up a link to a peer that has been in the topic for age.
func (s *script) meet(p peer.ID, age time.Duration) {
	s.hear(p, wire.Request{Link: 1}, wire.Ask{}, wire.Answer{Age: age})
}

func (s *script) fail(p peer.ID) {
	s.Failed(p, errors.New("broken"))
	s.Finish()
}

func (s *script) pass(d time.Duration) {
	end := s.time().Add(d)
	for !s.Ended() && !s.Deadline().IsZero() && !s.Deadline().After(end) {
		due := s.Deadline()
		s.Begin(due)
		s.Tick()
		if s.Finish(); !s.Ended() && s.Deadline().Equal(due) {
			s.t.Fatalf("a Tick at %v left its deadline in place", s.now)
		}
	}
	s.Begin(end)
}

// message returns a batch of one payload.
func (s *script) message(from batch.Source, seq uint64, size int) *batch.Batch {
	var builder batch.Builder
	builder.Add(make([]byte, size))
	b, err := builder.Build(batch.Header{Source: from, First: seq})
	if err != nil {
		s.t.Fatal(err)
	}
	return b
}

func (s *script) publish(size int) { s.send(size, false) }

func (s *script) send(size int, direct bool) {
	s.t.Helper()
	if !s.Room(size, direct) {
		s.t.Fatal("no room to publish")
	}
	s.handle.Publish(make([]byte, size), direct, func(o Outcome) { s.outcomes = append(s.outcomes, o) })
	b, err := s.NextDraft(s.time()).Build()
	if err != nil {
		s.t.Fatal(err)
	}
	s.Seal(b)
	s.Finish()
}

// expectOutcomes checks the receipts since it was last called.
func (s *script) expectOutcomes(want ...Outcome) {
	s.t.Helper()
	if !slices.Equal(s.outcomes, want) {
		s.t.Fatalf("at %v the outcomes are %v, want %v", s.now, s.outcomes, want)
	}
	s.outcomes = nil
}

func (*script) Dialable() Dialable { return IsDialable }
