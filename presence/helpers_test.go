package presence

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	topicName = "room"
	promptly  = 2 * time.Second
)

// A room is a group of real hosts on simnet, with 10 to 50 ms between any two.
type room struct {
	*testutil.Network
	t       *testing.T
	members []*member // those that should be on the lists
	opts    []gossip.TopicOption
}

type member struct {
	*testutil.Node
	*Group
	meta []byte

	mu     sync.Mutex
	events []Event
}

func inRoom(t *testing.T, test func(*testing.T, *room)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &room{t: t, Network: testutil.NewNetwork(t, testutil.Simnet, testutil.WithLatency(10*time.Millisecond, 50*time.Millisecond))})
	})
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fill adds members, all at once and through the first, and waits for their lists.
func (r *room) fill(count int, opts ...testutil.Option) {
	r.t.Helper()
	for range count {
		r.join(r.AddNode(opts...), fmt.Sprint("member ", len(r.members)))
	}
	agree(r.t, time.Minute, r.members)
}

func (r *room) join(node *testutil.Node, meta string) *member {
	r.t.Helper()
	opts := r.opts
	if len(r.members) > 0 {
		opts = append(slices.Clip(opts), gossip.WithBootstrap(r.members[0].Info()))
	}
	m := startMember(r.t, node, meta, opts...)
	r.members = append(r.members, m)
	return m
}

func startMember(t *testing.T, node *testutil.Node, meta string, opts ...gossip.TopicOption) *member {
	t.Helper()
	g, err := Join(node.Host, node.Node, topicName, []byte(meta), opts...)
	noError(t, err)
	m := &member{Node: node, Group: g, meta: []byte(meta)}
	go func() { // It ends with the node, which synctest checks.
		for e, err := range g.Events(context.Background()) {
			if err != nil {
				t.Error(err)
			}
			m.mu.Lock()
			m.events = append(m.events, e)
			m.mu.Unlock()
		}
	}()
	return m
}

// remove takes members off the expected list.
func (r *room) remove(gone ...*member) {
	r.members = slices.DeleteFunc(slices.Clone(r.members), func(m *member) bool { return slices.Contains(gone, m) })
}

func (r *room) neighborsOf(m *member) []*member {
	neighbors := m.topic.Neighbors()
	return slices.DeleteFunc(slices.Clone(r.members), func(other *member) bool { return !slices.Contains(neighbors, other.ID()) })
}

func ids(members []*member) (list []peer.ID) {
	for _, m := range members {
		list = append(list, m.ID())
	}
	return list
}

// agree waits until each of members lists exactly them, and returns how long that took.
func agree(t *testing.T, within time.Duration, members []*member) time.Duration {
	t.Helper()
	return lists(t, within, members, members)
}

// lists waits until each of observers has listed exactly members, and returns how long that took.
func lists(t *testing.T, within time.Duration, observers, members []*member) time.Duration {
	t.Helper()
	want := make(map[peer.ID][]byte)
	for _, m := range members {
		want[m.ID()] = m.meta
	}
	wrong := func(m Member) bool {
		meta, ok := want[m.ID]
		return !ok || !bytes.Equal(meta, m.Meta)
	}
	start := time.Now()
	for _, o := range observers {
		for got := o.Members(); len(got) != len(want) || slices.ContainsFunc(got, wrong); got = o.Members() {
			if time.Since(start) >= within {
				t.Fatalf("after %v, %q lists %d members, want %d; any wrong: %v", within, o.meta, len(got), len(want), slices.ContainsFunc(got, wrong))
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
	return time.Since(start)
}

// expectEvents checks that each member's events since the last call are those given, in any order.
func (r *room) expectEvents(want ...Event) {
	r.t.Helper()
	synctest.Wait()
	for _, m := range r.members {
		expected := slices.DeleteFunc(slices.Clone(want), func(e Event) bool { return e.ID == m.ID() })
		if got, expected := describe(m.takeEvents()), describe(expected); !slices.Equal(got, expected) {
			r.t.Fatalf("%q got %q, want %q", m.meta, got, expected)
		}
	}
}

// settle lets the rolls of the group's founding close, and forgets the events so far.
func (r *room) settle() {
	time.Sleep(time.Minute)
	for _, m := range r.members {
		m.takeEvents()
	}
}

func (m *member) takeEvents() []Event {
	m.mu.Lock()
	defer m.mu.Unlock()
	events := m.events
	m.events = nil
	return events
}

func describe(events []Event) (lines []string) {
	for _, e := range events {
		lines = append(lines, fmt.Sprintf("%s %v %s", e.Meta, e.Kind, e.ID))
	}
	slices.Sort(lines)
	return lines
}

func each(kind Kind, members ...*member) (events []Event) {
	for _, m := range members {
		events = append(events, Event{kind, Member{m.ID(), m.meta}})
	}
	return events
}
