package overlay

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const timeout = 10 * time.Second

var (
	self     = batch.Source{Publisher: "me", Epoch: 1}
	neighbor = wire.Contact{ID: "a"}
)

// A leaver is an Overlay whose one peer the test plays. Package sim has the
// leaves among real peers.
type leaver struct {
	*Overlay
	t       *testing.T
	now     time.Time
	moving  bool
	request wire.Request
	goodbye bool
}

func (l *leaver) Send(_ wire.Contact, m wire.Message) {
	switch m := m.(type) {
	case wire.Request:
		l.request = m
	case wire.Disconnect:
		l.goodbye = m.Reason == wire.Left
	}
}

func (l *leaver) Moving(peer.ID) bool                  { return l.moving }
func (*leaver) Self() wire.Contact                     { return wire.Contact{ID: self.Publisher} }
func (*leaver) Offer(peer.ID, wire.Data) bool          { return true }
func (*leaver) Deliver(plumtree.Delivery) int          { return 0 }
func (*leaver) Release(peer.ID)                        {}
func (*leaver) Up(peer.ID)                             {}
func (*leaver) Down(peer.ID, hyparview.Cause)          {}
func (*leaver) WantPeers()                             {}
func (*leaver) Validate(*plumtree.Job)                 {}
func (*leaver) Lost(batch.Source, uint64)              {}
func (*leaver) Settled(bool, uint64, plumtree.Outcome) {}

func newLeaver(t *testing.T) *leaver {
	l := &leaver{t: t, now: time.Unix(1e9, 0)}
	l.Overlay = New(l.now,
		hyparview.Config{Self: self.Publisher, Active: 8, Passive: 48, Timeout: timeout, Rand: rand.New(rand.NewPCG(1, 1))},
		plumtree.Config{Self: self, MaxMessageSize: 1 << 20, HistoryAge: time.Hour, HistoryBytes: 1 << 20, Timeout: timeout}, l)
	return l
}

func (l *leaver) hear(messages ...wire.Message) {
	for _, m := range messages {
		l.Receive(l.now, neighbor, m)
		l.Advance(l.now)
	}
}

func (l *leaver) link() *leaver {
	l.hear(wire.Request{Link: 1}, wire.Ask{}, wire.Answer{Age: time.Minute})
	return l
}

func (l *leaver) message(from batch.Source, seq uint64) *batch.Batch {
	var builder batch.Builder
	builder.Add(nil)
	b, err := builder.Build(batch.Header{Source: from, First: seq})
	if err != nil {
		l.t.Fatal(err)
	}
	return b
}

func (l *leaver) publish() { l.Tree.Publish(l.now, l.message(self, l.Tree.Admit(0, false))) }

// expectEnd lets time pass with a silent peer, and checks how long the leave lasts.
func (l *leaver) expectEnd(after time.Duration, unsettled uint64) {
	l.t.Helper()
	start := l.now
	for !l.Advance(l.now) {
		if !l.Deadline().After(l.now) {
			l.t.Fatal("the leave waits for nothing")
		}
		l.now = l.Deadline()
		l.Tick(l.now)
	}
	if took := l.now.Sub(start); took != after || l.Tree.Unsettled() != unsettled {
		l.t.Errorf("left after %v with %d unsettled, want %v and %d", took, l.Tree.Unsettled(), after, unsettled)
	}
}

func (l *leaver) expectWaiting() {
	l.t.Helper()
	if l.Advance(l.now) || l.goodbye {
		l.t.Fatal("left too early")
	}
}

func TestLeaveWithNobodyToTryEndsAtOnce(t *testing.T) {
	l := newLeaver(t)
	l.publish()
	l.Leave(l.now)
	l.expectEnd(0, 1)
}

func TestLeaveAbandonsJoinUnlessMessagesWaitOnIt(t *testing.T) {
	l := newLeaver(t)
	l.Bootstrap(l.now, neighbor)
	l.Leave(l.now)
	l.expectEnd(0, 0)

	l = newLeaver(t)
	l.Bootstrap(l.now, neighbor)
	l.publish()
	l.Leave(l.now)
	l.expectWaiting()
	l.hear(wire.Accept{Link: l.request.Link}, wire.Ask{}, wire.Answer{}, wire.Answer{Leaving: true})
	l.expectWaiting()
	l.hear(wire.Confirm{Source: self, Watermark: 1})
	if l.expectEnd(0, 0); !l.goodbye {
		t.Error("the neighbour was not told")
	}
}

func TestLeaveTakesInAndThenHandsOver(t *testing.T) {
	theirs, third := batch.Source{Publisher: neighbor.ID, Epoch: 1}, batch.Source{Publisher: "third", Epoch: 1}
	l := newLeaver(t).link()
	l.Receive(l.now, wire.Contact{ID: "b"}, wire.Request{Link: 2})
	l.Receive(l.now, wire.Contact{ID: "b"}, wire.Data{Batch: l.message(third, 1)})
	l.Failed(l.now, "b")

	l.Leave(l.now)
	l.hear(wire.Answer{Leaving: true, Epoch: 1, Published: 1})
	l.expectWaiting()
	l.hear(wire.Data{Batch: l.message(theirs, 1)})
	l.expectWaiting()
	l.hear(wire.Have{Source: third, Low: 1, Watermark: 1})
	l.expectEnd(0, 0)
}

func TestLeaveGivesUpOnSilentNeighborButWaitsForSlowOne(t *testing.T) {
	for moving, want := range map[bool]time.Duration{false: timeout + timeout/10, true: 2*slowTimeouts*timeout + timeout/10} {
		l := newLeaver(t).link()
		l.moving = moving
		l.publish()
		l.Leave(l.now)
		l.expectEnd(want, 1)
	}
}

func TestEachConfirmationRenewsPatience(t *testing.T) {
	l := newLeaver(t).link()
	for range 5 {
		l.publish()
	}
	l.Leave(l.now)
	l.hear(wire.Answer{Leaving: true})
	for seq := range uint64(5) {
		l.expectWaiting()
		l.now = l.now.Add(timeout - 1)
		l.hear(wire.Confirm{Source: self, Watermark: seq + 1})
	}
	l.expectEnd(0, 0)
}

func TestNeighborCannotHoldLeaveByPromisingMessages(t *testing.T) {
	l := newLeaver(t).link()
	l.moving = true
	l.Leave(l.now)
	l.hear(wire.Answer{Leaving: true, Epoch: 1, Published: batch.MaxSeq})
	l.expectEnd(intakeTimeouts*timeout, 0)
}
