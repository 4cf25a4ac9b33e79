package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// stop ends a member, and returns its cursor.
func (m *member) stop(t *testing.T) gossip.Cursor {
	t.Helper()
	cursor := m.sub.Cursor()
	must(t, m.Shutdown(soon(t)))
	return cursor
}

// resume goes on from a stopped member's cursor on a new node, and checks its events against the old tally.
func resume(t *testing.T, old *member, cursor gossip.Cursor, n *testutil.Node, opts ...gossip.TopicOption) *member {
	t.Helper()
	m := join(t, n, append(opts, gossip.WithResume(cursor))...)
	m.tally = old.tally
	clear(m.tally.up)
	return m
}

// expectCaughtUpWith reads up to CaughtUp, by which the member must have had all that the publishers have sent.
func (m *member) expectCaughtUpWith(t *testing.T, publishers ...*member) {
	t.Helper()
	next[*gossip.CaughtUp](t, m)
	for i, p := range publishers {
		must(t, expectEqual(fmt.Sprint("messages of publisher ", i), m.tally.messages[p.ID()], p.sent))
	}
	m.expectNoGap(t)
}

func TestResumeGoesOnInsideABatchUnderAnyIdentityAndThroughAnyMember(t *testing.T) {
	onAllThree(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		p, reader := linkedPair(t, net)
		other := linkTo(t, net, p)
		p.publish(t, 500, 8)
		must(t, reader.hear(soon(t), p.ID(), 123))
		cursor := reader.stop(t)

		p.publish(t, 5, 8)
		visitor := linkTo(t, net, other)
		visitor.publish(t, 3, 8)
		visitor.stop(t)
		reader = resume(t, reader, cursor, net.AddNode(), via(other.Node))
		reader.expectCaughtUpWith(t, p, visitor)
		exchange(t, []*member{p}, []*member{reader})
	})
}

func TestResumeCountsWhatHasExpired(t *testing.T) {
	for name, c := range map[string]struct {
		away  time.Duration
		exact bool
	}{"from the history": {5 * time.Minute, true}, "from memory": {time.Hour, false}} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, tr testutil.Transport) {
				net := newNetwork(t, tr)
				p, reader := linkedPair(t, net)
				exchange(t, []*member{p}, []*member{reader})
				cursor := reader.stop(t)
				visitor := linkTo(t, net, p)
				p.publish(t, 4, 8)
				visitor.publish(t, 3, 8)
				visitor.stop(t)
				time.Sleep(c.away)
				reader = resume(t, reader, cursor, net.AddNode(), via(p.Node))
				next[*gossip.CaughtUp](t, reader)
				if got := reader.tally; got.missed[p.ID()] != 4 || c.exact != (got.missed[visitor.ID()] == 3) || c.exact != (got.doubts == 0) {
					t.Fatalf("gaps %v by publisher, and %d uncertain", got.missed, got.doubts)
				}
			})
		})
	}
}

func TestCursorOfAReaderThatHasHadNothingResumesFromItsJoin(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		p, witness := linkedPair(t, net)
		exchange(t, []*member{p}, []*member{witness})
		time.Sleep(time.Second)
		reader := linkTo(t, net, p)
		cursor := reader.stop(t)
		p.publish(t, 2, 8)
		reader = resume(t, reader, cursor, net.AddNode(), via(witness.Node))
		next[*gossip.CaughtUp](t, reader)
		must(t, expectEqual("messages", reader.tally.messages[p.ID()], 2))
		reader.expectNoGap(t)
	})
}

func TestBadCursorIsNamedAndAnEmptyOneIsAFreshStart(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		n := newNetwork(t, tr).AddNode()
		cursor := joinTopic(t, n, "other").sub.Cursor()
		damaged := slices.Clone(cursor)
		damaged[20]++
		for want, bad := range map[string]gossip.Cursor{"another topic's": cursor, "checksum": damaged, "damaged": cursor[:len(cursor)-1], "no cursor": []byte("x")} {
			_, err := n.Join(topicName, gossip.WithResume(bad))
			expectErrorText(t, err, want)
		}
		m := join(t, n, gossip.WithResume(nil))
		exchange(t, []*member{m}, []*member{m})
	})
}

func TestReplayComesInTheOrderOfPublicationAndEndsWithCaughtUp(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr, testutil.WithLatency(10*time.Millisecond, 50*time.Millisecond))
		a, b := linkedPair(t, net)
		speakers := []*member{a, b, b, a, b, a, a, b}
		for _, m := range speakers {
			m.publish(t, 1, 8)
			time.Sleep(time.Second)
		}
		late := join(t, net.AddNode(), via(a.Node), gossip.WithReplay(time.Minute))
		for i, want := range speakers {
			if got := next[*gossip.Message](t, late); got.From != want.ID() {
				t.Fatalf("message %d is out of turn", i+1)
			}
		}
		late.expectCaughtUpWith(t, a, b)
		a.publish(t, 1, 8)
		must(t, late.read(soon(t), func(e gossip.Event) bool {
			if _, again := e.(*gossip.CaughtUp); again {
				t.Error("a second CaughtUp")
			}
			return late.tally.messages[a.ID()] == a.sent
		}))
	})
}

func TestFounderThatReplaysIsCaughtUpAndHearsItself(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		m := join(t, newNetwork(t, tr).AddNode(), gossip.WithReplay(time.Minute))
		m.expectCaughtUpWith(t)
		exchange(t, []*member{m}, []*member{m})
	})
}
