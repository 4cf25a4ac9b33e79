package overlay

import (
	"math"
	"slices"
	"time"
)

// stage is how far a graceful leave has got.
type stage uint8

const (
	staying     stage = iota
	flushing          // our messages get confirmed, and we take in the neighbours'
	handingOver       // the neighbours catch up with us
	gone
)

const (
	// intakeTimeouts bounds the wait for the neighbours' messages, whose number is theirs to name.
	intakeTimeouts = 6
	// slowTimeouts bounds the wait for a link that moves bytes and completes nothing.
	slowTimeouts = 30
)

type departure struct {
	stage     stage
	own       Patience // with our unconfirmed messages
	exchange  Patience // with what the Tree's stage waits for
	intakeEnd time.Time
	wakeAt    time.Time
}

func (d *departure) deadline() time.Time { return d.wakeAt }

// Patience runs out when an amount has not shrunk for the peer timeout.
type Patience struct {
	left       uint64
	progressAt time.Time
	Until      time.Time // when to ask Exhausted again
}

// NewPatience starts a wait.
func (o *Overlay) NewPatience(now time.Time) Patience {
	return Patience{left: math.MaxUint64, progressAt: now, Until: now.Add(o.timeout)}
}

// Exhausted notes how much is left, and reports whether to stop waiting for it.
func (o *Overlay) Exhausted(now time.Time, p *Patience, left uint64) bool {
	if left < p.left && !p.Until.IsZero() {
		p.progressAt, p.Until = now, now.Add(o.timeout)
	}
	p.left = left
	switch {
	case left == 0 || p.Until.IsZero() || !o.Tree.Linked() && !o.Seeking():
		return true
	case now.Before(p.Until):
		return false
	case now.Sub(p.progressAt) < slowTimeouts*o.timeout && slices.ContainsFunc(o.View.Neighbors(), o.env.Moving):
		p.Until = now.Add(o.timeout)
		return false
	}
	p.Until = time.Time{}
	return true
}

// Leave starts a graceful leave, which Advance carries on. Nothing may be admitted after it.
func (o *Overlay) Leave(now time.Time) {
	if o.leave.stage == staying {
		o.leave = departure{
			stage: flushing, own: o.NewPatience(now), exchange: o.NewPatience(now),
			intakeEnd: now.Add(intakeTimeouts * o.timeout),
		}
		o.Tree.StartLeaving(now)
	}
}

// Advance carries a leave forward after any step, and reports whether it is over.
// Messages that are unsettled then are undelivered.
func (o *Overlay) Advance(now time.Time) (over bool) {
	d := &o.leave
	if d.stage == flushing {
		o.view(now).Wind(now, o.Tree.Unsettled() > 0)
		d.wakeAt = time.Time{}
		if !o.Exhausted(now, &d.own, o.Tree.Unsettled()) {
			d.wakeAt = d.own.Until
		}
		if now.Before(d.intakeEnd) && !o.Exhausted(now, &d.exchange, o.Tree.Outstanding()) {
			d.wakeAt = Earliest(d.wakeAt, Earliest(d.exchange.Until, d.intakeEnd))
		}
		if !d.wakeAt.IsZero() {
			return false
		}
		o.View.Wind(now, false)
		o.Tree.HandOver(now)
		// Having just waited out one timeout in vain, we do not wait another.
		timedOut := d.own.Until.IsZero() || d.exchange.Until.IsZero()
		d.stage, d.exchange = handingOver, o.NewPatience(now)
		if timedOut {
			d.exchange.left, d.exchange.Until = o.Tree.Outstanding(), now.Add(o.timeout/10)
		}
	}
	if d.stage == handingOver {
		if !o.Exhausted(now, &d.exchange, o.Tree.Outstanding()) {
			d.wakeAt = d.exchange.Until
			return false
		}
		o.Quit(now)
	}
	return d.stage == gone
}

// Quit says goodbye to the neighbours at once, and is the last step.
func (o *Overlay) Quit(now time.Time) {
	if o.leave.stage != gone {
		o.leave = departure{stage: gone}
		o.view(now).Leave(now)
	}
}
