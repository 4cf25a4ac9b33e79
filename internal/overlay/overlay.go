// Package overlay is one node's whole part in one topic: membership and
// broadcast, wired together, and the graceful leave that spans both. Like them
// it has no IO, lock, goroutine or clock. The node and the simulator both drive it.
package overlay

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Env takes an Overlay's effects. Its methods must not call back into the
// Overlay. Most are those of [hyparview.Env] and [plumtree.Env].
type Env interface {
	// Send queues a message, dialling if need be. Data may be overtaken, except
	// as [wire.FollowsData] says; all else keeps its order.
	Send(to wire.Contact, m wire.Message)
	Release(p peer.ID)
	Up(p peer.ID)
	Down(p peer.ID, why hyparview.Cause)
	Self() wire.Contact
	WantPeers()

	Offer(to peer.ID, d wire.Data) bool
	Validate(j *plumtree.Job)
	Deliver(d plumtree.Delivery) (readers int)
	Lost(source batch.Source, count uint64)
	Settled(direct bool, count uint64, o plumtree.Outcome)

	// Moving reports whether a neighbour is slowly working through bytes that we sent.
	Moving(p peer.ID) bool
}

// An Overlay is one node in one topic.
type Overlay struct {
	// Tree may be used directly, but for the methods that Overlay has too, and
	// those of links and leaving. Call Advance afterwards.
	Tree *plumtree.Tree
	// View may be read. Its steps go through the Overlay.
	View *hyparview.View

	// Searching says that the driver is looking for peers by its own means.
	Searching bool

	env     Env
	timeout time.Duration
	now     time.Time
	leave   departure
}

// New returns the Overlay of a node that joins now.
func New(now time.Time, view hyparview.Config, tree plumtree.Config, env Env) *Overlay {
	o := &Overlay{env: env, timeout: min(tree.Timeout, plumtree.Forever), now: now}
	o.Tree = plumtree.New(now, tree, treeEnv{env})
	o.View = hyparview.New(view, viewEnv{env, o})
	return o
}

type treeEnv struct{ Env }

func (e treeEnv) Send(to peer.ID, m wire.Broadcast) { e.Env.Send(wire.Contact{ID: to}, m) }

type viewEnv struct {
	Env
	o *Overlay
}

func (e viewEnv) Send(to wire.Contact, m wire.Membership) { e.Env.Send(to, m) }

func (e viewEnv) Up(p peer.ID) {
	e.Env.Up(p)
	e.o.Tree.LinkUp(e.o.now, p)
}

func (e viewEnv) Down(p peer.ID, why hyparview.Cause) {
	e.o.Tree.LinkDown(e.o.now, p, why == hyparview.Evicted)
	e.Env.Down(p, why)
}

// view returns the View for a step at this time.
func (o *Overlay) view(now time.Time) *hyparview.View {
	o.now = now
	return o.View
}

// Bootstrap is [hyparview.View.Bootstrap].
func (o *Overlay) Bootstrap(now time.Time, peers ...wire.Contact) {
	o.view(now).Bootstrap(now, peers...)
}

// Suggest is [hyparview.View.Suggest].
func (o *Overlay) Suggest(now time.Time, peers ...wire.Contact) { o.view(now).Suggest(now, peers...) }

// Failed is [hyparview.View.Failed].
func (o *Overlay) Failed(now time.Time, p peer.ID) { o.view(now).Failed(now, p) }

// Departed is [hyparview.View.Departed].
func (o *Overlay) Departed(now time.Time, p peer.ID) { o.view(now).Departed(now, p) }

// Drop is [hyparview.View.Drop]. Unlike an evicted peer, a dropped one is not handed its backlog.
func (o *Overlay) Drop(now time.Time, p peer.ID) {
	o.Tree.LinkDown(now, p, false)
	o.view(now).Drop(now, p)
}

// Receive takes a message of the topic from a peer.
func (o *Overlay) Receive(now time.Time, from wire.Contact, m wire.Message) {
	switch m := m.(type) {
	case wire.Membership:
		o.view(now).Receive(now, from, m)
	case wire.Broadcast:
		o.Tree.SetContacts(o.View.Contacts())
		o.Tree.Receive(now, from.ID, m)
	}
}

// Seeking reports whether there is anybody left to try for a neighbour.
func (o *Overlay) Seeking() bool { return o.Searching || o.View.Seeking() }

// Room reports whether a message of this size may be admitted to the Tree now.
func (o *Overlay) Room(now time.Time, size int, direct bool) bool {
	return o.Tree.Room(now, size, direct, !o.Tree.Linked() && o.Seeking())
}

// Tick does what has fallen due.
func (o *Overlay) Tick(now time.Time) {
	o.view(now).Tick(now)
	o.Tree.Tick(now)
}

// Deadline returns when Tick and Advance are next due, or zero if they are not.
func (o *Overlay) Deadline() time.Time {
	return Earliest(Earliest(o.View.Deadline(), o.Tree.Deadline()), o.leave.deadline())
}

// Earliest returns the earlier of two deadlines, where zero is none.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
