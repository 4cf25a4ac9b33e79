package hyparview

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A swarm delivers messages in any order that keeps each pair's own. Swarms
// with real timing are the business of package sim.
type swarm struct {
	t      *rapid.T
	now    time.Time
	nodes  []*node
	flight []letter
	ups    int
}

type letter struct {
	from, to peer.ID
	m        wire.Membership // nil stands for data on a link
	link     wire.LinkID
}

// A node checks the promises that a View makes to its Env.
type node struct {
	*View
	s     *swarm
	id    peer.ID
	up    map[peer.ID]bool
	held  map[peer.ID]bool
	known map[wire.LinkID]bool // links that have been up here, or that we turned down
}

func (n *node) peerID() peer.ID    { return n.id }
func (n *node) Self() wire.Contact { return contact(n.id) }
func (n *node) WantPeers()         {}

func (n *node) Send(to wire.Contact, m wire.Membership) {
	if d, ok := m.(wire.Disconnect); ok {
		n.known[d.Link] = true
	}
	n.held[to.ID] = true
	n.s.flight = append(n.s.flight, letter{from: n.id, to: to.ID, m: m})
}

func (n *node) Release(p peer.ID) { delete(n.held, p) }

func (n *node) Dialable() Dialable { return Yes }
func (n *node) Up(p peer.ID, _ wire.Role) {
	if n.up[p] {
		n.s.t.Fatalf("%q: %q came up twice", n.id, p)
	}
	id := n.neighbor(p).id
	n.up[p], n.known[id] = true, true
	n.s.ups++
	n.s.flight = append(n.s.flight, letter{from: n.id, to: p, link: id})
}

func (n *node) Down(p peer.ID, _ Cause) {
	if !n.up[p] {
		n.s.t.Fatalf("%q: %q went down without being up", n.id, p)
	}
	delete(n.up, p)
}

func (n *node) check(t *rapid.T) {
	if len(n.links) > n.cfg.Active || len(n.passive) > n.cfg.Passive || len(n.up) != len(n.links)+len(n.clients) {
		t.Fatalf("%q: active %q, passive %q, up %v", n.id, n.Neighbors(), n.Passive(), n.up)
	}
	for _, other := range n.s.nodes {
		p := other.id
		if n.held[p] != n.engaged(p) && (!n.held[p] || find(n.survey.soundings, p) == nil) {
			t.Fatalf("%q: %q is held: %v, engaged: %v", n.id, p, n.held[p], n.engaged(p))
		}
		if find(n.passive, p) != nil && (p == n.id || find(n.links, p) != nil) {
			t.Fatalf("%q: %q is in the passive view", n.id, p)
		}
	}
}

// deliver hands over the first letter between the same two nodes as letter i.
func (s *swarm) deliver(i int) {
	like := s.flight[i]
	i = slices.IndexFunc(s.flight, func(l letter) bool { return l.from == like.from && l.to == like.to })
	l := s.flight[i]
	s.flight = slices.Delete(s.flight, i, i+1)
	to := *find(s.nodes, l.to)
	if l.m != nil {
		to.Receive(s.now, contact(l.from), l.m)
	} else if !to.known[l.link] {
		s.t.Fatalf("%q got data from %q ahead of their link", l.to, l.from)
	}
}

func (s *swarm) pass(d time.Duration) {
	s.now = s.now.Add(d)
	for _, n := range s.nodes {
		if due := n.Deadline(); !due.IsZero() && !due.After(s.now) {
			n.Tick(s.now)
		}
	}
}

func (s *swarm) cut(a, b *node) {
	s.flight = slices.DeleteFunc(s.flight, func(l letter) bool {
		return l.from == a.id && l.to == b.id || l.from == b.id && l.to == a.id
	})
	a.Release(b.id)
	b.Release(a.id)
	a.Failed(s.now, b.id)
	b.Failed(s.now, a.id)
}

// rest runs the swarm without faults.
func (s *swarm) rest(d time.Duration) {
	for end := s.now.Add(d); s.now.Before(end); {
		step := end.Sub(s.now)
		for _, n := range s.nodes {
			if due := n.Deadline(); !due.IsZero() {
				step = min(step, due.Sub(s.now))
			}
		}
		s.pass(step)
		for n := 0; len(s.flight) > 0; n++ {
			if s.deliver(0); n > 10000 {
				s.t.Fatal("messages never stop")
			}
		}
	}
}

func TestAnyInterleavingEndsInQuietSymmetricViews(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &swarm{t: t, now: epoch}
		active, seed := rapid.IntRange(1, 5).Draw(t, "active"), rapid.Uint64().Draw(t, "seed")
		for i, c := range contacts("n", rapid.IntRange(2, 11).Draw(t, "nodes")) {
			n := &node{s: s, id: c.ID, up: map[peer.ID]bool{}, held: map[peer.ID]bool{}, known: map[wire.LinkID]bool{}}
			n.View = New(Config{Self: c.ID, Active: active, Passive: 4, Timeout: timeout, Rand: rand.New(rand.NewPCG(seed, uint64(i)))}, n)
			s.nodes = append(s.nodes, n)
		}
		someone := func() *node { return s.nodes[rapid.IntRange(0, len(s.nodes)-1).Draw(t, "node")] }
		for range 200 {
			switch step := rapid.IntRange(0, 20).Draw(t, "step"); {
			case step < 13 && len(s.flight) > 0:
				s.deliver(rapid.IntRange(0, len(s.flight)-1).Draw(t, "letter"))
			case step < 16:
				someone().Bootstrap(s.now, someone().Self())
			case step == 16:
				someone().Suggest(s.now, someone().Self())
			case step == 17:
				s.cut(someone(), someone())
			case step == 18:
				someone().Drop(s.now, someone().id)
			case step == 19:
				s.pass(time.Millisecond << rapid.IntRange(0, 14).Draw(t, "wait"))
			case rapid.IntRange(0, 9).Draw(t, "leave") == 5:
				someone().Leave(s.now)
			}
			for _, n := range s.nodes {
				n.check(t)
			}
		}
		s.rest(20 * time.Minute)
		before := s.ups
		s.rest(20 * time.Minute)
		// Each node's rare check on a bootstrap peer may briefly link.
		if s.ups-before > 2*len(s.nodes) {
			t.Fatalf("%d links came up long after the last fault", s.ups-before)
		}
		for _, n := range s.nodes {
			n.check(t)
			for _, l := range n.links {
				if back := find((*find(s.nodes, l.ID)).links, n.id); back == nil || back.id != l.id {
					t.Fatalf("the link from %q to %q has no twin", n.id, l.ID)
				}
			}
		}
	})
}

func (*node) RoleChanged(peer.ID, wire.Role) {}

func (*node) Standing(peer.ID) float64     { return 0 }
func (*node) Traffic() (time.Time, uint64) { return time.Time{}, 0 }
func (*node) Expired(peer.ID)              {}

func (*node) Testifies(peer.ID, time.Time) bool { return false }
