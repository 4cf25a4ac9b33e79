package history

import "github.com/libp2p/go-libp2p/core/peer"

// A Queue keeps things in their order of arrival, and knows which is to give way: the
// oldest of the largest holder. A pool of newcomers is one holder, and within it the
// largest publisher gives way. Of equals it is the one that has been idle longest.
// A change costs the logarithm of the number of publishers. The zero value is empty.
type Queue[T any] struct {
	all       chain[T]
	len, load int

	// The newest place is in no share until another follows it. So it never gives way
	// to older ones, and a queue that is emptied as fast as it is filled keeps no shares.
	newest       *Place[T]
	newestHolder Holder

	root        share[T]
	pools       map[Pool]*share[T]
	byPublisher map[peer.ID]*share[T]
	spare       *share[T]
	clock       uint64
	crowded     bool // the maps and heaps have grown, and keep their room
}

// A Place is one thing's part in a Queue. It must not be copied while it is in one.
type Place[T any] struct {
	Value T
	cost  int
	share *share[T]
	links [2]struct{ prev, next *Place[T] }
}

// The two chains that a place is in.
const (
	ofAll = iota
	ofShare
)

// Prev returns the place that came before p, or nil.
func (p *Place[T]) Prev() *Place[T] { return p.links[ofAll].prev }

// Next returns the place that came after p, or nil.
func (p *Place[T]) Next() *Place[T] { return p.links[ofAll].next }

type chain[T any] struct{ first, last *Place[T] }

func (c *chain[T]) push(p *Place[T], k int) {
	if p.links[k].prev = c.last; c.last == nil {
		c.first = p
	} else {
		c.last.links[k].next = p
	}
	c.last = p
}

func (c *chain[T]) remove(p *Place[T], k int) {
	prev, next := p.links[k].prev, p.links[k].next
	if p.links[k].prev, p.links[k].next = nil, nil; prev == nil {
		c.first = next
	} else {
		prev.links[k].next = next
	}
	if next == nil {
		c.last = prev
	} else {
		next.links[k].prev = prev
	}
}

// A share is what a publisher holds, which has places, or a pool or the root, which have members.
type share[T any] struct {
	publisher peer.ID
	load      int
	activeAt  uint64
	places    chain[T]
	members   []*share[T] // a heap, with the next to give way first
	parent    *share[T]
	index     int // in the parent's members
}

func (s *share[T]) before(other *share[T]) bool {
	return s.load > other.load || s.load == other.load && s.activeAt < other.activeAt
}

// settle moves s to where it belongs among its parent's members.
func (s *share[T]) settle() {
	heap := s.parent.members
	swap := func(other *share[T]) {
		s.index, other.index = other.index, s.index
		heap[s.index], heap[other.index] = s, other
	}
	for s.index > 0 && s.before(heap[(s.index-1)/2]) {
		swap(heap[(s.index-1)/2])
	}
	for child := 2*s.index + 1; child < len(heap); child = 2*s.index + 1 {
		if child+1 < len(heap) && heap[child+1].before(heap[child]) {
			child++
		}
		if !heap[child].before(s) {
			return
		}
		swap(heap[child])
	}
}

func (s *share[T]) add(load int) {
	for ; s.parent != nil; s = s.parent {
		s.load += load
		s.settle()
	}
}

func (s *share[T]) attach(parent *share[T]) {
	s.parent, s.index, parent.members = parent, len(parent.members), append(parent.members, s)
	s.settle()
	parent.add(s.load)
}

func (s *share[T]) detach() {
	parent, end := s.parent, len(s.parent.members)-1
	last := parent.members[end]
	parent.members[s.index], last.index = last, s.index
	if parent.members[end], parent.members = nil, parent.members[:end]; last != s {
		last.settle()
	}
	s.parent = nil
	parent.add(-s.load)
}

// Len returns how many places there are.
func (q *Queue[T]) Len() int { return q.len }

// Load returns the sum of their costs.
func (q *Queue[T]) Load() int { return q.load }

// Oldest returns the first place, or nil.
func (q *Queue[T]) Oldest() *Place[T] { return q.all.first }

// Newest returns the last place, or nil.
func (q *Queue[T]) Newest() *Place[T] { return q.all.last }

// Push adds a place, at a cost above zero. All that its publisher holds goes with it to h's pool.
func (q *Queue[T]) Push(p *Place[T], h Holder, cost int) {
	if q.newest != nil {
		q.charge(q.newest, q.newestHolder)
	}
	p.cost, q.newest, q.newestHolder = cost, p, h
	q.all.push(p, ofAll)
	q.len, q.load = q.len+1, q.load+cost
}

func (q *Queue[T]) charge(p *Place[T], h Holder) {
	if q.byPublisher == nil {
		q.byPublisher, q.pools = make(map[peer.ID]*share[T]), map[Pool]*share[T]{Established: &q.root}
	}
	s, pool := q.byPublisher[h.Publisher], q.pools[h.Pool]
	if pool == nil {
		pool = new(share[T])
		q.pools[h.Pool] = pool
		pool.attach(&q.root)
	}
	switch {
	case s == nil:
		if s, q.spare = q.spare, nil; s == nil {
			s = new(share[T])
		}
		s.publisher, q.byPublisher[h.Publisher] = h.Publisher, s
		q.crowded = q.crowded || len(q.byPublisher) > 64
		s.attach(pool)
	case s.parent != pool:
		s.detach()
		s.attach(pool)
	}
	q.clock++
	p.share, s.activeAt = s, q.clock
	s.places.push(p, ofShare)
	s.add(p.cost)
}

// Remove takes out a place that is in the queue.
func (q *Queue[T]) Remove(p *Place[T]) {
	q.all.remove(p, ofAll)
	q.len, q.load = q.len-1, q.load-p.cost
	if s := p.share; s == nil {
		q.newest = nil
	} else {
		p.share = nil
		s.places.remove(p, ofShare)
		if s.add(-p.cost); s.places.first == nil {
			s.detach()
			delete(q.byPublisher, s.publisher)
			q.spare = s
		}
	}
	if q.len == 0 && q.crowded {
		*q = Queue[T]{}
	}
}

// Surplus returns the place that is to give way, or nil, and how much its holder has.
func (q *Queue[T]) Surplus() (p *Place[T], held int) {
	if len(q.byPublisher) == 0 {
		return q.newest, 0
	}
	s := q.root.members[0]
	if held = s.load; s.places.first == nil {
		s = s.members[0]
	}
	return s.places.first, held
}

// heldBy returns a publisher's oldest place and its load, leaving out the newest of all.
func (q *Queue[T]) heldBy(publisher peer.ID) (oldest *Place[T], load int) {
	if s := q.byPublisher[publisher]; s != nil {
		return s.places.first, s.load
	}
	return nil, 0
}
