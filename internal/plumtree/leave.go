package plumtree

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A departure is a graceful leave, in two stages. First we take in what the
// neighbours had when they heard of it, since they may be leaving too and have
// nobody else. Then we stop confirming, and wait until they have what we have.
type departure struct {
	handingOver bool
	unanswered  []*link
	debts       []debt // the neighbours' to us, and then ours to them
}

// A debt is a watermark that one side of a link has yet to reach.
type debt struct {
	link   *link
	source batch.Source
	seq    uint64
	direct bool
}

func (d *departure) confirmsNoMore() bool { return d != nil && d.handingOver }

// StartLeaving begins the first stage of a graceful leave.
func (t *Tree) StartLeaving(now time.Time) {
	t.setTime(now)
	t.leave = &departure{}
	for l := range t.eachLink {
		t.askToLeave(l)
	}
}

func (t *Tree) askToLeave(l *link) {
	t.leave.unanswered = append(t.leave.unanswered, l)
	t.env.Send(l.peer, wire.Ask{Leaving: true})
}

// seeOff tells a leaving neighbour all that we have, and what we are about to publish.
func (t *Tree) seeOff(l *link) {
	for _, s := range t.allSources() {
		if s.last != nil {
			t.sendHave(s, l)
		}
	}
	m := wire.Answer{Leaving: true, Epoch: t.cfg.Self.Epoch}
	if t.own.admitted > t.own.settled {
		m.Published = t.own.admitted
	}
	for _, d := range t.own.directs {
		if slices.Contains(d.waiting, l) {
			m.Direct = d.last
		}
	}
	if t.own.directAdmitted > t.own.directSealed {
		m.Direct = t.own.directAdmitted
	}
	t.env.Send(l.peer, m)
}

func (t *Tree) onLeaveAnswer(l *link, m wire.Answer) {
	d := t.leave
	if d == nil || !slices.Contains(d.unanswered, l) {
		return
	}
	d.unanswered = without(d.unanswered, l)
	if d.handingOver {
		return
	}
	d.debts = append(d.debts,
		debt{link: l, source: batch.Source{Publisher: l.peer, Epoch: m.Epoch}, seq: m.Published},
		debt{link: l, direct: true, seq: m.Direct})
	for _, s := range append(t.allSources()[1:], t.rumours()...) {
		if e := t.edge(s, l); e.has > s.mark && max(e.floor, e.low) <= e.has || len(s.checking) > 0 {
			d.debts = append(d.debts, debt{link: l, source: s.id, seq: e.has})
		}
	}
}

// HandOver begins the second stage.
func (t *Tree) HandOver(now time.Time) {
	t.setTime(now)
	d := t.leave
	d.handingOver, d.debts = true, nil
	for _, s := range t.allSources() {
		for l := range t.eachLink {
			// A link that has not answered yet may be owed anything.
			if len(s.held) > 0 && (!l.synced || t.owes(s, l)) {
				d.debts = append(d.debts, debt{link: l, source: s.id, seq: s.mark})
				t.reportTo(s, l, true)
			}
		}
	}
}

// Outstanding measures what the present stage of a leave still waits for. The
// stage is over at zero.
func (t *Tree) Outstanding() (total uint64) {
	d := t.leave
	d.unanswered = slices.DeleteFunc(d.unanswered, func(l *link) bool { return l.down })
	d.debts = slices.DeleteFunc(d.debts, func(debt debt) bool {
		left := debt.seq - min(debt.seq, t.reached(debt))
		total += min(left, 1<<32) // A neighbour's figure must not overflow the sum.
		return left == 0
	})
	if d.handingOver {
		return total
	}
	return total + uint64(len(d.unanswered))
}

func (t *Tree) reached(d debt) uint64 {
	s := t.sources[d.source]
	switch {
	case d.link.down:
		return d.seq
	case d.direct:
		return d.link.direct.done
	case !t.leave.handingOver && s == nil:
		return 0
	case !t.leave.handingOver:
		return s.mark
	case s == nil || len(s.held) == 0 || d.link.synced && !t.owes(s, d.link):
		return d.seq
	}
	return t.edge(s, d.link).has
}
