package topic

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A neighbor is what the topic keeps about a link, beside the View and the Tree.
type neighbor struct {
	id     peer.ID
	writer bool // it only publishes, and so can neither confirm nor keep anything
	keeps  bool // it retains the topic, and so confirms only what it has synced
	client bool // it may have nobody to relay to
	leaf   bool // it relays nothing, and so cannot take custody
	parting
	earlier *setback // the last before this link, or nil

	testified instant // when the newest message that it has announced or sent was new; 0 if none
	owes      bool    // we have grafted it, and had no payload since
}

// said notes what a message shows of whether n takes part in the broadcast.
func (n *neighbor) said(now instant, m wire.Broadcast) {
	switch m := m.(type) {
	case wire.Have:
		n.testified = max(n.testified, now-m.Age)
	case wire.Scout:
		n.testified = max(n.testified, now-m.Age)
	case wire.Outline:
		n.testified = max(n.testified, now-m.Age)
	case wire.Data:
		n.testified = max(n.testified, now-m.Age)
		n.owes = n.owes && m.Batch.Stubs == int(m.Batch.Count) && !m.Batch.IsOutline()
	}
}

// neighbors mirrors the View's links, in their order.
type neighbors []*neighbor

func (all neighbors) find(p peer.ID) *neighbor {
	for _, n := range all {
		if n.id == p {
			return n
		}
	}
	return nil
}

// told notes a message that we send.
func (all neighbors) told(p peer.ID, m wire.Broadcast) {
	if _, asks := m.(wire.Graft); asks {
		if n := all.find(p); n != nil {
			n.owes = true
		}
	}
}

func (all neighbors) readers() (count int) {
	for _, n := range all {
		if !n.writer {
			count++
		}
	}
	return count
}

var errLinkLost = errors.New("the peer has lost the link")

// viewEnv passes the View's links on to the other parts.
type viewEnv struct {
	Env
	t *Topic
}

func (e viewEnv) Send(to wire.Contact, m wire.Membership) {
	if _, ok := m.(wire.Request); ok && e.t.neighbors.find(to.ID) == nil {
		e.t.setbacks.asked(to.ID)
	}
	if d, ok := m.(wire.Disconnect); ok && d.Reason == wire.Full {
		e.t.stats.TurnedAway++
	}
	e.t.sendFor(usedByView, to, m)
}

func (e viewEnv) Release(p peer.ID) { e.t.letGo(usedByView, p) }

func (e viewEnv) Up(p peer.ID, role wire.Role) {
	t, n := e.t, &neighbor{id: p, writer: role == wire.Writer, client: role == wire.Client, leaf: e.t.view.IsLeaf(p)}
	t.neighbors = append(t.neighbors, n)
	if old := t.setbacks.take(p); old.happened() {
		n.earlier = &old
	}
	if n.writer {
		t.setBack(p, ErrWriter)
	}
	t.readers.notify(Event{Kind: NeighborUp, Peer: p})
	t.introduceKeepers(p)
	t.retention.linkUp()
	t.tree.LinkUp(t.time(), p, plumtree.Part{Writer: n.writer, Leaf: n.leaf})
	t.ledger.linkUp(n)
	if t.leave.stage != staying {
		t.askToLeave(n)
	}
}

func (e viewEnv) Expired(p peer.ID) { e.t.setBack(p, ErrSilent) }

func (e viewEnv) RoleChanged(p peer.ID, role wire.Role) {
	e.t.neighbors.find(p).client = role == wire.Client
	e.t.ledger.decide(treeLane, false)
}

func (e viewEnv) Down(p peer.ID, why hyparview.Cause) {
	t, n := e.t, e.t.neighbors.find(p)
	t.neighbors = slices.DeleteFunc(t.neighbors, func(other *neighbor) bool { return other == n })
	if why == hyparview.Failed && !n.writer && !t.ledger.linked() && !t.cfg.PublishOnly {
		t.tree.CutOff(p)
	}
	t.tree.LinkDown(t.time(), p, why == hyparview.Evicted)
	t.book.Parted(t.now, p)
	t.ledger.linkDown(n, why != hyparview.Failed)
	down := Event{Kind: NeighborEvicted, Peer: p}
	switch why {
	case hyparview.Left:
		down.Kind = NeighborLeft
		t.forgetKeeper(p)
		e.Scrub(p)
	case hyparview.Failed:
		if down.Kind, down.Err = NeighborFailed, t.failing; down.Err == nil {
			down.Err = errLinkLost
		}
	}
	if !t.Ended() { // Otherwise it is we who leave.
		t.noteParting(n, down)
		t.readers.notify(down)
	}
}

func (e viewEnv) Traffic() (heard time.Time, published uint64) {
	var newest instant
	for _, n := range e.t.neighbors {
		newest = max(newest, n.testified)
	}
	if newest > 0 {
		heard = e.t.origin.Add(newest)
	}
	return heard, e.t.stats.Published
}

func (e viewEnv) Testifies(p peer.ID, since time.Time) bool {
	n := e.t.neighbors.find(p)
	return !n.owes && n.testified > max(0, since.Sub(e.t.origin))
}

func (e viewEnv) Standing(p peer.ID) float64 { return e.t.book.Of(e.t.now, p).Score() }
