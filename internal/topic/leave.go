package topic

import (
	"maps"
	"slices"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// intakeTimeouts bounds the waits for others' messages, whose number is theirs to name.
const intakeTimeouts = 6

// stage is how far the topic's leave has got. It only moves forward, one stage at a
// time but for Quit and Abort, which end it from any. Each wait is a [progress].
//
//	stage       | lasts until
//	staying     | no handle is open
//	sealing     | our last draft is signed
//	flushing    | our messages are settled; we have what the neighbours had when they heard that
//	            | we leave, since they may be leaving too; and a member that stays has what is
//	            | in our custody. If no neighbour will do for that, we canvass for another
//	handingOver | the neighbours have what we have
//	gone        |
type stage uint8

const (
	staying stage = iota
	sealing
	flushing
	handingOver
	gone
)

// A departure is the one graceful leave of a topic.
type departure struct {
	stage     stage
	own       progress        // of our unsettled messages
	custody   progress        // of the sources that are not kept
	reach     hyparview.Reach // of the canvass
	exchange  progress        // of the debts of this stage
	intakeEnd instant
	wakeAt    instant
}

// parting is one link's part in the leave of either side.
type parting struct {
	theirs, ours farewell
	debts        []plumtree.Position // its to us while we flush, and then ours to it
	directDebt   uint64
}

// farewell is how far one side's leave has been told to the other. It only moves forward.
type farewell uint8

const (
	unsaid   farewell = iota
	asked             // the Ask is sent
	answered          // and so is the Answer
)

// Ended reports whether the topic has been left. It may be called at any time.
func (t *Topic) Ended() bool { return t.leave.stage == gone }

// Leaving reports whether no handle is open. It may be called at any time.
func (t *Topic) Leaving() bool { return t.leave.stage != staying }

// NeedsNeighbor reports whether a new link could carry waiting messages away. It may be called at any time.
func (t *Topic) NeedsNeighbor() bool {
	return t.Unsettled() > 0 && !t.ledger.linked() || t.leave.reach != hyparview.Nobody
}

func (t *Topic) askToLeave(n *neighbor) {
	if t.leave.stage >= flushing {
		n.ours = asked
		t.env.Send(wire.Contact{ID: n.id}, wire.Ask{Leaving: true})
	}
}

func (t *Topic) onLeaveMessage(n *neighbor, m wire.Broadcast) {
	switch m := m.(type) {
	case wire.Ask:
		if m.Leaving {
			n.theirs = max(n.theirs, asked)
			t.view.RuleOut(n.id)
		}
	case wire.Answer:
		if m.Leaving && n.ours == asked {
			t.onLeaveAnswer(n, m)
		}
	}
	if n.theirs == asked && t.tree.SeeOff(t.time(), n.id) {
		n.theirs = answered
		t.answerLeave(n)
	}
}

// answerLeave tells a leaving neighbour what we have yet to send it of our own.
func (t *Topic) answerLeave(n *neighbor) {
	m := wire.Answer{Leaving: true, Epoch: t.cfg.Self.Epoch}
	if lane := &t.ledger.lanes[treeLane]; !n.writer && lane.assigned > lane.settled {
		m.Published = lane.assigned
	}
	if lane := &t.ledger.lanes[directLane]; !n.writer && lane.assigned >= max(lane.witness(n).first, lane.witness(n).answered+1) {
		m.Direct = lane.assigned
	}
	t.env.Send(wire.Contact{ID: n.id}, m)
}

func (t *Topic) onLeaveAnswer(n *neighbor, m wire.Answer) {
	if n.ours = answered; t.leave.stage == flushing && !t.cfg.PublishOnly {
		theirs := plumtree.Position{Source: batch.Source{Publisher: n.id, Epoch: m.Epoch}, Seq: m.Published}
		n.debts, n.directDebt = append(t.tree.Offered(n.id), theirs), m.Direct
	}
}

// outstanding measures the debts of the present stage.
func (t *Topic) outstanding() (total uint64) {
	count := func(left uint64) (paid bool) {
		total += min(left, 1<<32) // A neighbour's figure must not overflow the sum.
		return left == 0
	}
	if t.retention.busy() {
		total++
	}
	for _, n := range t.neighbors {
		if t.leave.stage == handingOver {
			n.debts = slices.DeleteFunc(n.debts, func(p plumtree.Position) bool { return count(t.tree.Lacking(n.id, p)) })
			continue
		}
		n.debts = slices.DeleteFunc(n.debts, func(p plumtree.Position) bool { return count(p.Seq - min(p.Seq, t.tree.Delivered(p.Source))) })
		if count(n.directDebt - min(n.directDebt, t.tree.DirectAnswered(n.id))); n.ours == asked {
			total++
		}
	}
	return total
}

func (t *Topic) advanceLeave() {
	d := &t.leave
	if d.stage == sealing && t.ledger.sealedUpTo(t.ledger.assigned()) {
		d.stage, d.own, d.custody, d.exchange = flushing, t.newProgress(), t.newProgress(), t.newProgress()
		t.view.Canvass(t.time(), hyparview.Nobody) // One for an older member is of no use now.
		t.view.Retire(t.time(), t.Unsettled() > 0)
		t.tree.SetConfirming(t.time(), plumtree.ConfirmKept)
		d.intakeEnd = t.now + intakeTimeouts*t.cfg.Timeout
		for _, n := range t.neighbors {
			t.askToLeave(n)
		}
	}
	if d.stage == flushing && t.flushed() {
		t.startHandover()
	}
	if d.stage == handingOver {
		if t.over(&d.exchange, t.outstanding()) {
			t.Quit()
		}
		d.wakeAt = d.exchange.until
	}
}

// stayers counts the neighbours that have not said that they leave.
func (t *Topic) stayers() (count int) {
	for _, n := range t.neighbors {
		if n.theirs == unsaid && !n.writer && !n.leaf {
			count++
		}
	}
	return count
}

// knowsStayer reports whether any member that we know of, or are about to, may stay.
func (t *Topic) knowsStayer() bool { return t.stayers() > 0 || t.searching || t.view.KnowsMember() }

// settleIfLast lets the confirmations of leaving neighbours count, if nothing better can come.
func (t *Topic) settleIfLast() {
	if t.ledger.provisional && !t.knowsStayer() {
		t.ledger.decide(treeLane, true)
	}
}

// canvass looks for a member that stays, if our own messages or those in our custody need
// one. It returns how many sources in our custody are worth waiting for.
func (t *Topic) canvass() (unkept int) {
	d := &t.leave
	unkept, hopeful := t.tree.Unkept()
	own := &t.ledger.lanes[treeLane]
	switch d.reach = hyparview.Nobody; {
	case own.settled < own.assigned && t.stayers() < t.cfg.Confirmations, unkept > 0 && !hopeful && t.stayers() == 0:
		d.reach = hyparview.Everyone
	case unkept > 0 && !hopeful:
		// Those that stay are too young for the messages. That is usual at the end of a
		// rolling restart, and no reason to disturb the whole swarm.
		d.reach = hyparview.Trusted
	}
	for _, n := range t.neighbors {
		if n.writer || n.leaf || n.theirs != unsaid || n.ours == answered && unkept > 0 && !hopeful {
			t.view.RuleOut(n.id)
		}
	}
	t.view.Retire(t.time(), d.reach != hyparview.Nobody)
	if t.view.Canvass(t.time(), d.reach); !hopeful && !t.searching && !t.view.Canvassing(d.reach) {
		return 0
	}
	return unkept
}

func (t *Topic) flushed() bool {
	d := &t.leave
	unkept := t.canvass()
	if t.searching || t.view.KnowsMember() {
		t.tree.SetConfirming(t.time(), plumtree.ConfirmKept)
	} else {
		t.tree.SetConfirming(t.time(), plumtree.ConfirmIfLast)
	}
	t.settleIfLast()
	if d.wakeAt = never; (t.ledger.linked() || t.seeking()) && !t.over(&d.own, t.Unsettled()) {
		d.wakeAt = d.own.until
	}
	for _, wait := range [...]struct {
		*progress
		left uint64
	}{{&d.exchange, t.outstanding()}, {&d.custody, uint64(unkept)}} {
		if t.now < d.intakeEnd && !t.over(wait.progress, wait.left) {
			d.wakeAt = min(d.wakeAt, wait.until, d.intakeEnd)
		}
	}
	return d.wakeAt == never
}

func (t *Topic) startHandover() {
	d := &t.leave
	t.retention.seal()
	d.reach = hyparview.Nobody
	t.view.Canvass(t.time(), d.reach)
	t.view.Retire(t.time(), false)
	t.tree.SetConfirming(t.time(), plumtree.ConfirmNoFurther)
	for _, n := range t.neighbors {
		n.debts = t.tree.HandOver(t.time(), n.id)
	}
	timedOut := d.own.timedOut || d.custody.timedOut || d.exchange.timedOut
	if d.stage, d.exchange = handingOver, t.newProgress(); timedOut {
		// Having just waited out one timeout in vain, we do not wait another.
		d.exchange.left, d.exchange.until = t.outstanding(), t.now+t.cfg.Timeout/10
	}
}

func (t *Topic) leaveDeadline() instant {
	at := never
	if t.leave.stage >= flushing {
		at = t.leave.wakeAt
	}
	for _, h := range t.handles {
		if h.state == handleFlushing && h.flush.until > t.now {
			at = min(at, h.flush.until)
		}
	}
	return at
}

// Quit says goodbye to the neighbours at once, and ends the topic.
func (t *Topic) Quit() {
	t.leave = departure{stage: gone}
	t.view.Leave(t.time())
	t.end()
}

// Abort ends the topic without a word to anyone, and drops every handle.
func (t *Topic) Abort() {
	t.Shutdown()
	t.leave = departure{stage: gone}
	t.end()
}

// end lets go of everything but what the subscriptions have yet to read.
func (t *Topic) end() {
	t.ledger.close()
	for len(t.handles) > 0 {
		t.handles[0].end()
	}
	if t.retention != nil {
		t.retention.feed.Close()
		t.retention.write = nil
	}
	t.advanceFeeds()
	for _, p := range slices.Sorted(maps.Keys(t.uses)) {
		t.letGo(usedToFetch|usedToServe, p)
	}
	t.stats = t.Stats()
	t.view, t.tree, t.judge, t.history, t.neighbors, t.readers = nil, nil, nil, nil, nil, readers{}
}
