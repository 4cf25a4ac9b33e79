package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/budget"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// The library's defaults.
const (
	peerTimeout    = 10 * time.Second
	maxMessageSize = 1 << 20
	historyBytes   = 64 << 20
	memoryLimit    = 256 << 20
	maxClients     = 256
	patience       = 2 * time.Second
)

// nodeState changes once, from running to either of the others.
type nodeState uint8

const (
	running nodeState = iota
	stopped           // its port refuses
	silent            // its packets vanish
)

// traits are how one node differs from the library's defaults and the run's settings.
type traits struct {
	bandwidth     int           // each way, in bytes per second; 0 for the run's uplink and any downlink
	signing       time.Duration // the longest that a signature takes
	judging       time.Duration // the longest that its validator takes for a message; 0 for no validator
	dislikes      byte          // the bits of a payload's first byte that its validator rejects
	excludes      []peer.ID     // its admission function refuses these
	blocks        []peer.ID
	connected     bool          // its host has connections to other members
	lacks         wire.Features // of the protocol's extensions
	confirmations int
	durable       bool
	disk          *disk          // nil unless it is a keeper
	resumes       *checkpoint    // for its first reader, or nil
	hidden        bool           // nobody can dial it
	dialable      topic.Dialable // as far as its host knows
	writer        bool           // it only publishes
	// tamper, unless it is nil, makes the node hostile: it returns what goes out in place of m, or nil.
	tamper func(to *node, m wire.Message) wire.Message
	ip     string // shared with others, or empty
	habits
}

// A node is one run of one peer's program. A restart makes a new node with the
// same ID and address. It drives a topic.Topic, in place of package driver.
type node struct {
	wire.Contact
	traits
	w       *world
	serial  int // its place in world.nodes
	address int
	joined  instant
	state   nodeState
	side    int // of a partition

	topic   *topic.Topic
	filter  topic.Filter
	handle  *topic.Handle // the first, through which it publishes
	readers []*reader     // the first reads everything at once
	outbox  *outbox       // nil until it publishes
	sealing bool
	wakeAt  instant // of the earliest timer event on the agenda, or 0

	clock   topic.Clock
	slept   time.Duration // for so long its monotonic clock has stood still
	skew    time.Duration // of its wall clock
	asleep  bool
	overdue []func() // the steps that fell into its sleep

	limit   budget.Limit
	others  budget.Usage // of its other topics
	squeeze budget.Squeeze

	ends                     []*end
	peers                    []peer.ID // at the far side of each end
	uplinkFree, downlinkFree instant
	neighbors                []peer.ID // by its first reader's events
}

// start brings up a node at an address, and has it join through the contacts.
func (w *world) start(address int, contacts ...*node) *node {
	n := &node{
		w: w, serial: len(w.nodes), address: address, joined: w.now, limit: memoryLimit,
		Contact: wire.Contact{ID: w.nameOf(address), Record: &wire.Record{Seq: uint64(len(w.nodes))}},
	}
	if old := w.current[n.ID]; old != nil {
		n.side = old.side
	}
	cfg := topic.Config{
		Self: n.source(), Active: w.cfg.Active, Passive: w.cfg.Passive, Rand: rand.New(rand.NewPCG(w.rand.Uint64(), 0)),
		MaxMessageSize: maxMessageSize, HistoryAge: w.cfg.History, HistoryBytes: historyBytes, Patience: patience, Timeout: peerTimeout, Confirmations: 1, Clients: maxClients,
	}
	if w.vary != nil {
		w.vary(n, &cfg)
	}
	cfg.Validate, cfg.PublishOnly, n.confirmations, n.Address = n.judging > 0, n.writer, cfg.Confirmations, n.ip
	if n.durable = cfg.Durable; n.resumes != nil {
		cfg.Resume = w.decode(n.resumes.cursor)
	}
	n.filter = topic.Filter{
		Self: n.ID, MaxMessageSize: cfg.MaxMessageSize,
		Blocked:   func(p peer.ID) bool { return slices.Contains(n.blocks, p) },
		Admission: func(p peer.ID) bool { return !slices.Contains(n.excludes, p) },
	}
	n.topic = topic.New(n.time(), cfg, n)
	w.nodes, w.current[n.ID] = append(w.nodes, n), n
	n.step(func() {
		n.handle = n.topic.Open(topic.Start{Replay: cfg.Replay, Position: cfg.Resume})
		if r := n.subscribe(n.handle, w.now); n.resumes != nil {
			r.resume(n.resumes)
		} else {
			r.behind = cfg.Replay > 0
		}
		for _, c := range contacts {
			if n.filter.AdmitsBootstrap(c.ID) {
				n.topic.Bootstrap(wire.Contact{ID: c.ID})
			}
		}
	})
	return n
}

func (n *node) source() batch.Source {
	return batch.Source{Publisher: n.ID, Epoch: uint64(n.serial) + 1}
}

func (w *world) publisherOf(s batch.Source) *node { return w.nodes[s.Epoch-1] }

// step runs f as a step of a running node, and then whatever its application has waited for.
func (n *node) step(f func()) {
	if n.state != running {
		return
	}
	if n.asleep {
		n.overdue = append(n.overdue, f)
		return
	}
	n.topic.Begin(n.time())
	n.topic.Leap(n.clock.Leap(n.w.time().Add(n.skew), n.w.now-n.slept))
	f()
	for busy := true; busy; {
		n.topic.Finish()
		n.balance()
		busy = n.write()
		for _, r := range n.readers {
			busy = r.poll() || busy
		}
	}
	if n.topic.Ended() {
		n.state = stopped
		n.w.account.left(n)
	} else if deadline := n.topic.Deadline(); !deadline.IsZero() {
		if at := max(deadline.Sub(origin)+n.slept, n.w.now); n.wakeAt == 0 || at < n.wakeAt {
			n.wakeAt = at
			n.w.at(at, n.wake)
		}
	}
}

// time reads the monotonic clock.
func (n *node) time() time.Time { return n.w.time().Add(-n.slept) }

// sleep suspends the node's machine, and with it its monotonic clock.
func (n *node) sleep(d time.Duration) {
	n.asleep, n.w.account.cutOffUntil = true, max(n.w.account.cutOffUntil, n.w.now+d+keepAlive)
	for _, e := range n.ends {
		e.far.watch()
	}
	n.w.after(d, func() {
		n.asleep, n.slept = false, n.slept+d
		for _, e := range n.ends {
			e.watch()
		}
		n.wakeAt = 0 // Its timer has stood still too.
		n.step(func() {})
		for _, f := range n.overdue {
			n.step(f)
		}
		n.overdue = nil
	})
}

func (n *node) wake() {
	if n.wakeAt != n.w.now {
		return
	}
	n.wakeAt = 0
	if n.step(n.topic.Tick); n.wakeAt == n.w.now {
		n.w.violated("%s is due again at once after a Tick", n)
	}
}

// balance keeps the node within its memory limit, beside its other topics.
func (n *node) balance() {
	if n.topic.Ended() {
		return
	}
	usage := n.topic.Usage()
	total := func() int { return n.topic.Usage().Total + max(n.others.Pinned, min(n.others.Total, n.squeeze.Level)) }
	squeeze, due := n.limit.Review(n.squeeze, usage.Total+n.others.Total)
	if n.squeeze = squeeze; due {
		n.squeeze.Level = n.limit.Level([]budget.Usage{usage, n.others}, 0)
	}
	if n.topic.SetMemory(n.squeeze.Level, n.limit.BuffersFull(usage.Buffered+n.others.Buffered)); due {
		if total() > n.limit.Target() {
			n.topic.Shed()
		}
		n.others.Total = total() - n.topic.Usage().Total
		n.squeeze.Floor = total()
		n.topic.Finish()
	}
}

// receive passes a frame through the node's filter.
func (n *node) receive(from *node, m wire.Message) {
	switch m := m.(type) {
	case wire.Membership:
		if !n.filter.Admits(from.ID) {
			n.topic.Exclude(from.ID)
			if request, ok := m.(wire.Request); ok {
				n.Send(from.Contact, wire.Disconnect{Link: request.Link, Reason: wire.Barred})
				n.Release(from.ID)
			}
		} else if m = n.filter.Membership(m); m != nil {
			n.topic.Receive(from.Contact, m)
		}
	case wire.Broadcast:
		if p, ok := m.(wire.Piece); ok {
			m = n.w.workshop.hashed(p)
		}
		if m, _ := n.filter.Broadcast(m); m != nil {
			n.topic.Receive(from.Contact, m)
		}
	}
}

// crash ends the node with no goodbye.
func (n *node) crash(silently bool) {
	n.w.account.lostWith(n)
	if n.topic.Abort(); silently {
		n.state = silent
	} else {
		n.state = stopped
	}
	for _, e := range n.ends {
		if silently || muted(n, e.far.node) {
			e.far.broken = true
			e.far.watch()
		} else {
			e.reset()
		}
	}
}

func (n *node) leave() { n.step(n.topic.Shutdown) }

func (n *node) String() string { return string(n.ID) }

// The rest is the topic's Env.

func (n *node) Self() wire.Contact { return n.Contact }

func (n *node) Dialable() topic.Dialable { return n.dialable }

func (n *node) Unreported(uint64) {}

// Scrub does nothing: a simulated frame is on the wire as soon as it is sent.
func (n *node) Scrub(peer.ID) {}

func (n *node) WantPeers() {
	if n.connected {
		n.w.after(0, func() {
			if other := n.w.anyOf(n.w.nodes); n.filter.Admits(other.ID) {
				n.step(func() { n.topic.Suggest(wire.Contact{ID: other.ID}) })
			}
		})
	}
}

func (n *node) Send(to wire.Contact, m wire.Message) {
	e := n.streamTo(to.ID)
	if n.tamper != nil {
		m = n.tamper(e.far.node, m)
	}
	if m = (wire.Supported &^ (n.lacks | e.far.node.lacks)).Restrict(m); m != nil {
		if d, ok := m.(wire.Data); ok && !d.Batch.IsOutline() {
			d.Batch = d.Batch.Plain().With(nil) // A whole batch has no manifest or notes on the wire.
			m = d
		} else if s, ok := m.(wire.Stored); ok {
			s.Batch = s.Batch.Plain().With(nil)
			m = s
		}
		n.w.trace(n, to.ID, m)
		e.send(m)
	}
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
	if e := n.endTo(p); e != nil && e.inUse {
		e.send(wire.Goodbye{})
	}
}
