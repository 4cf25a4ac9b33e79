package topic

import (
	"cmp"
	"slices"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// An Outcome is the fate of one of our messages.
type Outcome uint8

// The outcomes. Only the first two mean that a neighbour has the message.
const (
	Confirmed Outcome = iota + 1
	Partial           // some of the neighbours of a direct message did not confirm it
	Refused           // every neighbour refused it
	Abandoned         // we stopped waiting for a confirmation
)

// The two numberings of our messages.
const (
	treeLane = iota
	directLane
	lanes
)

func laneOf(direct bool) int {
	if direct {
		return directLane
	}
	return treeLane
}

// Marks holds a seq for each lane.
type Marks [lanes]uint64

// The ledger is the one account of our own messages. Each passes through:
//
//	assigned  it has a seq, and lies in a draft
//	sealed    its batch is signed and on its way
//	settled   it has its Outcome, which its handle and its receipt are told once
type ledger struct {
	cfg *Config
	*step
	neighbors *neighbors
	env       Env
	tree      *plumtree.Tree
	history   *history.Store
	stats     *Stats
	capacity  int // of the history now

	lanes    [lanes]lane
	drafts   drafts
	pacer    pacer
	directs  sentBatches // unsettled; the history has those of the other lane
	unsealed int         // bytes in drafts, and with the signer
	datedAt  instant     // when the signer took its draft

	heardAt    instant // when a neighbour last settled a message, or we lost one
	membersDue instant // when clients' confirmations count without a member's; 0 while none waits for that
	refused    bool    // the last message to fail was refused

	// A leaving neighbour's Confirm counts only if it says that a member which stays has
	// the messages, or if we are among the last.
	provisional bool // an unsettled message has one that does not say so
}

// A lane keeps the order settled <= sealed <= assigned.
type lane struct {
	assigned, sealed, settled uint64
	runs                      deque.Deque[run] // the owners of the unsettled messages, in order
	witnesses                 []*witness
}

// A run is consecutive messages of one handle. One with a receipt is one message.
type run struct {
	handle  *Handle
	count   uint64
	receipt func(Outcome)
}

func (l *ledger) assigned() Marks {
	return Marks{l.lanes[treeLane].assigned, l.lanes[directLane].assigned}
}

// unsettled returns how many messages up to a mark await their outcome.
func (l *ledger) unsettled(upTo Marks) (n uint64) {
	for i, seq := range upTo {
		n += seq - min(seq, l.lanes[i].settled)
	}
	return n
}

func (l *ledger) sealedUpTo(m Marks) bool {
	return l.lanes[treeLane].sealed >= m[treeLane] && l.lanes[directLane].sealed >= m[directLane]
}

func (l *ledger) linked() bool {
	return slices.ContainsFunc(*l.neighbors, func(n *neighbor) bool { return !n.writer })
}

// assign gives a message its seq, and its place in a draft.
func (l *ledger) assign(h *Handle, payload []byte, direct bool, receipt func(Outcome)) {
	lane := &l.lanes[laneOf(direct)]
	lane.assigned++
	l.drafts.add(l.now, lane.assigned, payload, direct)
	l.unsealed += len(payload) + messageOverhead
	h.published[laneOf(direct)] = lane.assigned
	h.pending++
	if n := lane.runs.Len(); n > 0 && receipt == nil && lane.runs.Back().receipt == nil && lane.runs.Back().handle == h {
		lane.runs.Set(n-1, run{handle: h, count: lane.runs.Back().count + 1})
	} else {
		lane.runs.PushBack(run{handle: h, count: 1, receipt: receipt})
	}
}

// seal sends the next batch of a lane.
func (l *ledger) seal(b *batch.Batch) {
	for _, it := range b.All() {
		l.unsealed -= it.Size + messageOverhead
	}
	l.lanes[laneOf(b.Direct)].sealed = b.Last()
	if !b.Direct {
		l.tree.Publish(l.time(), b)
		l.pace(b)
		return
	}
	l.directs.add(b, l.now)
	for _, n := range *l.neighbors {
		if !n.writer {
			l.env.Send(wire.Contact{ID: n.id}, wire.Data{Batch: b})
		}
	}
	l.decide(directLane, false)
}

func (l *ledger) linkUp(n *neighbor) {
	if n.writer {
		return
	}
	tree, direct := &l.lanes[treeLane], &l.lanes[directLane]
	// A peer is one witness, however often it links. It repeats its word on the new link.
	tree.witnesses = slices.DeleteFunc(tree.witnesses, func(w *witness) bool { return w.neighbor.id == n.id })
	tree.witnesses = append(tree.witnesses, &witness{neighbor: n, first: 1, last: batch.MaxSeq})
	direct.witnesses = append(direct.witnesses, &witness{neighbor: n, first: direct.sealed + 1, last: batch.MaxSeq})
}

// linkDown keeps a neighbour as a witness of the direct messages that it was sent. After
// a graceful end it also keeps the last few leavers, whose word may yet come to count.
func (l *ledger) linkDown(n *neighbor, graceful bool) {
	if n.writer {
		return
	}
	tree, direct := &l.lanes[treeLane], &l.lanes[directLane]
	w := tree.witness(n)
	if w.last, w.firm = 0, 0; graceful && n.theirs != unsaid && len(tree.witnesses) <= len(*l.neighbors)+2*l.cfg.Active {
		w.last = w.answered
	}
	direct.witness(n).last = direct.sealed
	l.heardAt = l.now
	l.decide(directLane, false)
	l.decide(treeLane, false)
}

func (l *lane) witness(n *neighbor) *witness {
	return l.witnesses[slices.IndexFunc(l.witnesses, func(w *witness) bool { return w.neighbor == n })]
}

func (l *ledger) onConfirm(n *neighbor, m wire.Confirm) {
	if lane := &l.lanes[laneOf(m.Direct)]; m.Watermark <= lane.sealed {
		lane.witness(n).note(m, m.Direct || m.Kept || n.theirs == unsaid)
		l.decide(laneOf(m.Direct), false)
	}
}

// decide settles a lane's messages in order, as far as the witnesses have spoken. Last
// says that we know of no member that stays.
func (l *ledger) decide(index int, last bool) {
	lane := &l.lanes[index]
	for lane.settled < lane.sealed {
		v := poll(lane.witnesses, lane.settled+1, lane.sealed, index == treeLane && l.cfg.Durable)
		if index == treeLane && v.silentMember && v.clients > 0 {
			// A client may relay to nobody, so its word counts only where no member's comes.
			if by := l.tree.Unconfirmed()[0].Stored + l.cfg.Timeout; l.now < by {
				v.have, l.membersDue = v.have-v.clients, by
			}
		}
		outcome := v.ofBroadcast(l.cfg.Confirmations, last)
		if index == directLane {
			outcome = v.ofDirect()
		}
		if outcome == 0 {
			break
		}
		if l.settle(index, v.through, outcome); index == treeLane {
			l.pacer.grow(l.tree.Settle(l.time(), v.through))
			l.heardAt = l.now
		}
	}
	l.directs.dropThrough(l.lanes[directLane].settled)
	lane.witnesses = slices.DeleteFunc(lane.witnesses, func(w *witness) bool { return w.last <= lane.settled || w.last < w.first })
	if index == treeLane {
		l.provisional = slices.ContainsFunc(lane.witnesses, func(w *witness) bool { return w.answered > max(w.firm, lane.settled) })
	}
}

// settle gives a lane's messages up to seq their outcome.
func (l *ledger) settle(index int, seq uint64, outcome Outcome) {
	lane := &l.lanes[index]
	for lane.settled < seq {
		r := lane.runs.PopFront()
		n := min(seq-lane.settled, r.count)
		if lane.settled += n; n < r.count {
			lane.runs.PushFront(run{handle: r.handle, count: r.count - n})
		}
		lost := outcome == Refused || outcome == Abandoned
		if lost {
			l.refused = outcome == Refused
			l.stats.Undelivered += n
		}
		if h := r.handle; !h.Ended() { // One that has ended has counted these as lost.
			if h.pending -= n; lost {
				h.lost += n
			}
		}
		if r.receipt != nil {
			r.receipt(outcome)
		}
	}
}

// abandonOldest gives up on our oldest unconfirmed batch.
func (l *ledger) abandonOldest() {
	last := l.tree.Unconfirmed()[0].Batch.Last()
	l.settle(treeLane, last, Abandoned)
	l.tree.Abandon(last)
	l.decide(treeLane, false)
}

// close abandons every message that is not settled, and lets go of them.
func (l *ledger) close() {
	for i := range l.lanes {
		l.settle(i, l.lanes[i].assigned, Abandoned)
	}
	*l = ledger{refused: l.refused}
}

// expiryAt is when our oldest unconfirmed batch has waited for the history's age.
func (l *ledger) expiryAt() instant {
	if waiting := l.tree.Unconfirmed(); len(waiting) > 0 {
		return waiting[0].Stored + l.cfg.HistoryAge
	}
	return never
}

func (l *ledger) deadline() instant {
	return min(l.expiryAt(), l.roomAt(), cmp.Or(l.membersDue, never))
}

func (l *ledger) tick() {
	if l.membersDue != 0 && l.membersDue <= l.now {
		l.membersDue = 0
		l.decide(treeLane, false)
	}
	for l.expiryAt() <= l.now {
		l.abandonOldest()
	}
	l.pacer.forget(0, l.now-l.cfg.Patience)
}
