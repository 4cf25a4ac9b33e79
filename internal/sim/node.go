package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/overlay"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// The library's defaults.
const (
	peerTimeout    = 10 * time.Second
	maxMessageSize = 1 << 20
	historyBytes   = 64 << 20
	patience       = 2 * time.Second
)

type nodeState uint8

const (
	running nodeState = iota
	stopped           // its port refuses
	silent            // its packets vanish
)

// A node is one run of one peer's program. A restart makes a new node with the
// same ID and address. It is the overlay's Env, in place of the root package.
type node struct {
	*overlay.Overlay
	wire.Contact
	w       *world
	serial  int // its place in world.nodes
	address int
	joined  instant
	state   nodeState
	side    int  // of a partition
	leaving bool // gracefully
	picky   bool // its validator rejects some payloads

	ends       []*end
	peers      []peer.ID // at the far side of each end
	uplinkFree instant
	neighbors  []peer.ID // by the Up and Down calls
	wakeAt     instant   // of the earliest timer event on the agenda, or 0
	outbox     *outbox   // nil until it publishes
}

// start brings up a node at an address, and has it join through the contacts.
func (w *world) start(address int, contacts ...*node) *node {
	n := &node{
		w: w, serial: len(w.nodes), address: address, joined: w.now, picky: w.rand.Float64() < w.picky,
		Contact: wire.Contact{ID: w.nameOf(address), Record: &wire.Record{Seq: uint64(len(w.nodes))}},
	}
	if old := w.current[n.ID]; old != nil {
		n.side = old.side
	}
	n.Overlay = overlay.New(w.time(), hyparview.Config{
		Self: n.ID, Active: w.cfg.Active, Passive: w.cfg.Passive, Timeout: peerTimeout,
		Rand: rand.New(rand.NewPCG(w.rand.Uint64(), 0)),
	}, plumtree.Config{
		Self: n.source(), MaxMessageSize: maxMessageSize, HistoryAge: w.cfg.History, HistoryBytes: historyBytes,
		Patience: patience, Timeout: peerTimeout, Validate: n.picky,
	}, n)
	w.nodes, w.current[n.ID] = append(w.nodes, n), n
	for _, c := range contacts {
		n.Bootstrap(w.time(), wire.Contact{ID: c.ID})
	}
	n.stepped()
	return n
}

func (n *node) source() batch.Source { return batch.Source{Publisher: n.ID, Epoch: uint64(n.serial)} }

// stepped follows every call into the overlay.
func (n *node) stepped() {
	w := n.w
	if n.outbox != nil {
		n.flush()
	}
	if n.Advance(w.time()) {
		n.state, n.Overlay = stopped, nil
		return
	}
	if deadline := n.Deadline(); !deadline.IsZero() {
		if at := max(deadline.Sub(origin), w.now); n.wakeAt == 0 || at < n.wakeAt {
			n.wakeAt = at
			w.at(at, n.wake)
		}
	}
}

func (n *node) wake() {
	if n.state != running || n.wakeAt != n.w.now {
		return
	}
	n.wakeAt = 0
	n.Tick(n.w.time())
	if n.stepped(); n.wakeAt == n.w.now {
		n.w.violated("%s is due again at once after a Tick", n)
	}
}

// crash ends the node with no goodbye.
func (n *node) crash(silently bool) {
	n.state, n.Overlay = stopped, nil
	if silently {
		n.state = silent
	}
	for _, e := range n.ends {
		if silently || muted(n, e.far.node) {
			e.far.watch()
		} else {
			e.reset()
		}
	}
}

func (n *node) leave() {
	n.leaving = true
	n.Leave(n.w.time())
	n.stepped()
}

func (n *node) String() string { return string(n.ID) }

func (n *node) Self() wire.Contact { return n.Contact }

// WantPeers finds nobody: the simulated hosts have no other connections.
func (n *node) WantPeers() {}

func (n *node) Send(to wire.Contact, m wire.Message) {
	n.w.trace(n, to.ID, m)
	n.streamTo(to.ID).send(m)
}

func (n *node) Offer(to peer.ID, d wire.Data) bool {
	if e := n.streamTo(to); e.refused || e.queued > queueLimit {
		e.refused = true
		return false
	}
	n.Send(wire.Contact{ID: to}, d)
	return true
}

func (n *node) Moving(p peer.ID) bool {
	e := n.endTo(p)
	return e != nil && !e.broken && e.queued > 0
}

func (n *node) Release(p peer.ID) {
	if e := n.endTo(p); e != nil && e.held {
		e.send(wire.Goodbye{})
	}
}

func (n *node) Up(p peer.ID) {
	if slices.Contains(n.neighbors, p) || len(n.neighbors) == n.w.cfg.Active {
		n.w.violated("%s takes %s as a neighbour beside %q", n, string(p), n.neighbors)
	}
	n.neighbors = append(n.neighbors, p)
	n.w.traffic.changes++
}

func (n *node) Down(p peer.ID, _ hyparview.Cause) {
	i := slices.Index(n.neighbors, p)
	if i < 0 {
		n.w.violated("%s loses %s, which is no neighbour", n, string(p))
		return
	}
	n.neighbors = slices.Delete(n.neighbors, i, i+1)
	n.w.traffic.changes++
}

// Validate takes a moment, and rejects the payloads that are marked for it.
func (n *node) Validate(j *plumtree.Job) {
	n.w.after(n.w.upTo(5*time.Millisecond), func() {
		if n.state == running {
			n.Tree.Validated(n.w.time(), j, j.Batch.Strip(func(_ uint64, payload []byte) bool { return objectionable(payload) }))
			n.stepped()
		}
	})
}

func objectionable(payload []byte) bool { return len(payload) > 0 && payload[0] != 0 }
