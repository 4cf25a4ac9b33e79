package roster

import (
	"cmp"
	"container/heap"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

const topic = "room"

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// A swarm runs rosters in virtual time. Frames are passed as they are, so all share
// the cards, and each signature is checked once. A failed link tells nobody.
type swarm struct {
	t        *testing.T
	rand     *rand.Rand
	now      time.Time
	agenda   agenda
	order    int
	capacity int
	nodes    []*node
	silent   func(a, b *node) bool
}

type node struct {
	*Roster
	id      peer.ID
	key     crypto.PrivKey
	skew    time.Duration
	latency time.Duration
	links   []*node
	dead    bool
	due     time.Time
	events  map[Kind]int
	listed  int // cards that it has sent in answers
}

func newKey(t *testing.T) (crypto.PrivKey, peer.ID) {
	key, _, err := crypto.GenerateEd25519Key(nil)
	noError(t, err)
	id, err := peer.IDFromPrivateKey(key)
	noError(t, err)
	return key, id
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newSwarm starts size nodes at once, with eight neighbours each in the mean, and lets them come to rest.
func newSwarm(t *testing.T, size, capacity int) *swarm {
	s := &swarm{t: t, rand: rand.New(rand.NewPCG(1, 2)), now: epoch, capacity: capacity}
	for range size {
		s.add()
	}
	for range 4 {
		ring := s.rand.Perm(size)
		for i := range ring {
			s.link(s.nodes[ring[i]], s.nodes[ring[(i+1)%size]])
		}
	}
	s.rest()
	return s
}

func (s *swarm) rest() {
	s.run(time.Minute)
	for _, n := range s.nodes {
		clear(n.events)
		n.listed = 0
	}
}

func (s *swarm) add() *node {
	key, _ := newKey(s.t)
	return s.start(key, "")
}

func (s *swarm) start(key crypto.PrivKey, meta string) *node {
	signer, err := card.NewSigner(topic, key)
	noError(s.t, err)
	n := &node{key: key, events: make(map[Kind]int), latency: time.Duration(5+s.rand.IntN(21)) * time.Millisecond}
	n.id, err = peer.IDFromPrivateKey(key)
	noError(s.t, err)
	n.Roster = New(Config{
		Topic: topic, Self: n.id, Signer: signer, Meta: []byte(meta), Capacity: s.capacity, Notify: func(e Event) { n.events[e.Kind]++ },
	})
	s.nodes = append(s.nodes, n)
	return n
}

func (s *swarm) clock(n *node) time.Time { return s.now.Add(n.skew) }

func (s *swarm) link(a, b *node) {
	if a == b || slices.Contains(a.links, b) {
		return
	}
	a.links, b.links = append(a.links, b), append(b.links, a)
	a.NeighborUp(s.clock(a), b.id)
	b.NeighborUp(s.clock(b), a.id)
	s.step(a)
	s.step(b)
}

func (s *swarm) unlink(a, b *node, eviction bool) {
	for _, ends := range [][2]*node{{a, b}, {b, a}} {
		n, other := ends[0], ends[1]
		n.links = slices.DeleteFunc(n.links, func(l *node) bool { return l == other })
		n.NeighborDown(other.id, eviction)
		s.step(n)
	}
}

// enter links a newcomer with some nodes.
func (s *swarm) enter(n *node) *node {
	for range 4 {
		s.link(n, s.pick())
	}
	return n
}

func (s *swarm) pick() *node { return s.nodes[s.rand.IntN(len(s.nodes))] }

func (s *swarm) kill(victims ...*node) {
	for _, n := range victims {
		n.dead = true
	}
	s.nodes = slices.DeleteFunc(slices.Clone(s.nodes), func(n *node) bool { return n.dead })
}

func (s *swarm) leave(n *node) {
	n.Leave(s.clock(n))
	s.nodes = slices.DeleteFunc(slices.Clone(s.nodes), func(other *node) bool { return other == n })
	s.step(n)
}

func (s *swarm) hangUp(n *node) {
	n.dead = true
	s.at(s.now.Add(200*time.Millisecond), func() {
		for _, other := range slices.Clone(n.links) {
			s.unlink(n, other, false)
		}
	})
}

func (s *swarm) step(n *node) {
	if n.dead {
		return
	}
	if s.send(n, n.Step(s.clock(n))); n.Gone() {
		s.hangUp(n)
		return
	}
	due := n.Deadline()
	if due.IsZero() {
		return
	}
	if due = due.Add(-n.skew); !due.After(s.now) {
		s.t.Fatalf("a step at %v left work for %v", s.now, due)
	}
	if !n.due.After(s.now) || due.Before(n.due) {
		n.due = due
		s.at(due, func() {
			if n.due.Equal(due) {
				s.step(n)
			}
		})
	}
}

func (s *swarm) send(from *node, f *card.Frame) {
	if f == nil {
		return
	}
	from.listed += len(f.Listed)
	for _, to := range from.links {
		s.at(s.now.Add(from.latency+to.latency), func() {
			if !to.dead && (s.silent == nil || !s.silent(from, to)) {
				noError(s.t, to.Receive(s.clock(to), from.id, f))
				s.step(to)
			}
		})
	}
}

func (s *swarm) at(when time.Time, do func()) {
	s.order++
	heap.Push(&s.agenda, appointment{when, s.order, do})
}

func (s *swarm) run(d time.Duration) {
	end := s.now.Add(d)
	for len(s.agenda) > 0 && !s.agenda[0].when.After(end) {
		next := heap.Pop(&s.agenda).(appointment)
		s.now = next.when
		next.do()
	}
	s.now = end
}

// agree runs for d, after which each of nodes must list exactly them.
func (s *swarm) agree(d time.Duration, nodes []*node) {
	s.t.Helper()
	s.run(d)
	for i, n := range nodes {
		if n.list.others != len(nodes)-1 {
			s.t.Fatalf("after %v, node %d lists %d others, want %d", d, i, n.list.others, len(nodes)-1)
		}
		for _, other := range nodes {
			if e := n.list.byOwner[other.id]; other != n && (!e.present() || string(e.Meta) != string(other.Meta())) {
				s.t.Fatalf("after %v, node %d has the wrong card of a member: %+v", d, i, e)
			}
		}
	}
}

// expect checks how many events of a kind each node has had since the rest.
func (s *swarm) expect(kind Kind, count int) {
	s.t.Helper()
	for i, n := range s.nodes {
		if n.events[kind] != count {
			s.t.Fatalf("node %d had %d events of kind %d, want %d", i, n.events[kind], kind, count)
		}
	}
}

type appointment struct {
	when  time.Time
	order int
	do    func()
}

type agenda []appointment

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(x any)   { *a = append(*a, x.(appointment)) }

func (a agenda) Less(i, j int) bool {
	return cmp.Or(a[i].when.Compare(a[j].when), a[i].order-a[j].order) < 0
}

func (a *agenda) Pop() any {
	last := len(*a) - 1
	x := (*a)[last]
	(*a)[last], *a = appointment{}, (*a)[:last]
	return x
}
