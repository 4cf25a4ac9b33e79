package hyparview

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	maxBootstrap = 1024
	// bootstrapJoins is how many peers of one Bootstrap call must make room
	// for us. The others are asked only for a spare slot.
	bootstrapJoins = 2
	// lostPeerLife is how long a lost peer is retried.
	lostPeerLife = time.Hour
	// partingWait is the first wait for a bootstrap peer that said goodbye.
	partingWait = time.Second
)

var (
	retryBackoff = backoff{first: 100 * time.Millisecond, limit: 30 * time.Second, factor: 2}
	// flapBackoff delays the first retry of a peer whose links keep dying in their youth.
	flapBackoff  = backoff{first: 10 * time.Millisecond, limit: time.Second, factor: 2}
	checkBackoff = backoff{first: 15 * time.Minute, limit: time.Hour, factor: 2}
	// hurryRate limits the retries that are brought forward because their peer was seen again.
	hurryRate = rate{burst: 3, interval: time.Second}
)

// A target is a peer that is retried until it answers: a bootstrap peer, or a
// neighbour lost to a failure. Its timer runs until then. A bootstrap peer
// that has answered stays in the list, settled, with its timer stopped.
type target struct {
	wire.Contact
	timer
	bootstrap bool
	absent    bool             // its last word was that it is not in the topic
	kind      wire.RequestKind // Join until the first answer, Merge when lost, else Spare
	lost      time.Time
	answered  time.Time     // when it last did so as a member
	flap      time.Duration // see link.flap
	hurries   bucket
	visits    timer // when it may next be visited
}

func (v *View) target(p peer.ID) *target {
	if t := find(v.targets, p); t != nil {
		return *t
	}
	return nil
}

// Bootstrap adds peers that are retried for good. A contact needs no record if
// the driver knows its addresses. Peers beyond the first 1024 are ignored.
func (v *View) Bootstrap(now time.Time, peers ...wire.Contact) {
	v.now = now
	known := count(v.targets, func(t *target) bool { return t.bootstrap })
	for _, c := range peers {
		t := v.target(c.ID)
		isNew := t == nil || !t.bootstrap
		if c.ID == v.cfg.Self || v.phase == left || isNew && known == maxBootstrap {
			continue
		}
		if t == nil {
			// At a random place, so that nodes with one list start at different peers.
			t = &target{Contact: c}
			v.targets = slices.Insert(v.targets, v.cfg.Rand.IntN(len(v.targets)+1), t)
		}
		if isNew {
			known++
			t.bootstrap = true
		}
		v.refresh(c)
		if v.IsNeighbor(c.ID) {
			continue
		}
		t.timer = timer{due: now}
		if isNew && t.kind != wire.Merge {
			t.kind, v.joins = wire.Join, bootstrapJoins
		}
	}
	v.Tick(now)
}

// lose makes a target of a neighbour whose link has failed.
func (v *View) lose(l link) {
	t := v.target(l.ID)
	if t == nil {
		isLost := func(t *target) bool { return !t.bootstrap }
		if count(v.targets, isLost) >= max(8, 2*v.cfg.Active) {
			take(&v.targets, v.targets[slices.IndexFunc(v.targets, isLost)].ID)
		}
		t = &target{Contact: l.Contact}
		v.targets = append(v.targets, t)
	}
	if v.acquaint(l.Contact, true); v.now.Sub(l.since) >= youth {
		l.flap = 0
	}
	update(&t.Contact, l.Contact)
	t.kind, t.lost, t.flap = wire.Merge, v.now, flapBackoff.after(l.flap)
	t.timer = timer{due: v.now.Add(v.jitter(l.flap))}
}

// settle stops the retries of a target that has answered as a member.
func (v *View) settle(t *target) {
	if !t.bootstrap {
		take(&v.targets, t.ID)
	}
	t.due, t.kind, t.flap, t.absent, t.answered = time.Time{}, wire.Spare, 0, false, v.now
}

// unreachable follows a Request that failed or timed out.
func (v *View) unreachable(p peer.ID) {
	v.addTombstone(p)
	v.polled(wire.Contact{ID: p}, silent)
	if t := v.target(p); t != nil {
		v.schedule(&t.timer, retryBackoff)
		v.detectMassFailure()
	}
}

// dismiss stops our attempts on p, unless it is a bootstrap peer.
func (v *View) dismiss(p peer.ID) {
	if t := v.target(p); t != nil && t.kind == wire.Merge {
		v.settle(t)
	}
	take(&v.hints, p)
	take(&v.acquaintances, p)
	v.unreachable(p)
}

// absent handles a peer that says it is not in the topic.
func (v *View) absent(p peer.ID) {
	v.dismiss(p)
	find(v.gone, p).declined = true
	if v.RuleOut(p); v.target(p) != nil {
		v.target(p).absent = true
	}
}

// parted handles a neighbour that left the topic.
func (v *View) parted(l link) {
	if t := v.target(l.ID); t != nil {
		t.wait = partingWait / 2 // to be doubled
	} else if l.role.Served() {
		return
	}
	v.absent(l.ID)
}

// hurry cuts short the wait for a target that has been seen again. The wait after a
// flap stands: that peer never was out of sight.
func (v *View) hurry(t *target) {
	if t.wait > 0 && t.due.After(v.now) && t.hurries.allow(v.now, hurryRate) {
		t.due = v.now
	}
}

// forgetLost gives up on the peers that were lost long ago. A bootstrap peer
// that does not answer either may be behind the same split, and takes their place.
func (v *View) forgetLost() {
	before := len(v.targets)
	v.targets = slices.DeleteFunc(v.targets, func(t *target) bool {
		return !t.bootstrap && v.now.Sub(t.lost) > lostPeerLife
	})
	if len(v.targets) == before {
		return
	}
	for _, t := range v.targets {
		if t.kind == wire.Spare && !t.due.IsZero() {
			t.kind = wire.Merge
		}
	}
}

// retryTargets asks the targets that are due, the longest overdue first.
func (v *View) retryTargets() {
	v.forgetLost()
	var due []*target
	for _, t := range v.targets {
		if t.due.IsZero() && len(v.links) == 0 && !v.IsNeighbor(t.ID) {
			v.schedule(&t.timer, retryBackoff)
		}
		if !t.due.IsZero() && v.reached(t.due) && !v.engaged(t.ID) {
			due = append(due, t)
		}
	}
	slices.SortStableFunc(due, func(a, b *target) int { return a.due.Compare(b.due) })
	for _, t := range due {
		if !v.mayAsk(fromTarget) {
			return
		}
		v.retry(t)
	}
}

func (v *View) retry(t *target) {
	kind, first := t.kind, t.wait == 0
	switch {
	case v.shuns(t.ID):
		v.dismiss(t.ID)
		return
	case kind == wire.Merge:
	case len(v.links) == 0 || kind == wire.Join && v.joins > 0:
		kind = wire.Join
		if count(v.requests, func(r request) bool { return r.kind == wire.Join && v.reserves(r) }) >= bootstrapJoins {
			return
		}
	case first && (len(v.links) >= v.sought() || v.search.refusals <= 0):
		v.settle(t) // a long list is not worked through for nothing
		return
	case first && v.missing() <= 0:
		return
	default:
		kind = wire.Spare
	}
	r := v.ask(t.Contact, kind, fromTarget)
	if !first && len(v.links) > 0 {
		r.reserved = v.now // an answer is too unlikely to keep a slot for
	}
}

// checkBootstrap asks, rarely, after one settled bootstrap peer. It may have
// restarted knowing nobody, unseen by any node that would retry it.
func (v *View) checkBootstrap() {
	settled := func(t *target) bool { return t.due.IsZero() && !v.engaged(t.ID) && !v.shuns(t.ID) }
	if v.status.role.Served() || !slices.ContainsFunc(v.targets, settled) {
		v.check.due = time.Time{}
	} else if v.fired(&v.check, checkBackoff) && v.mayAsk(fromTarget) {
		v.ask((*pick(v, v.targets, settled)).Contact, wire.Spare, fromTarget)
	}
}
