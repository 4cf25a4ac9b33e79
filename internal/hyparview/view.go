// Package hyparview keeps one node's place in the overlay of one topic: a few
// neighbours (the active view) and a reserve of contacts to replace them from
// (the passive view).
//
// A View has no IO, lock, goroutine or clock. Equal calls and an equal random
// source give equal effects. docs/protocol.md explains the rules.
package hyparview

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/standing"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Config is what a View is told once.
type Config struct {
	Self            peer.ID
	Active, Passive int           // the sizes of the views
	Clients         int           // how many clients and writers we serve
	Writer          bool          // we only publish
	Urges           bool          // we insist as a member
	Timeout         time.Duration // how long a Request may stay unanswered
	Rand            *rand.Rand
}

// Cause says why a link ended.
type Cause uint8

// The causes of Env.Down.
const (
	Left    Cause = iota + 1 // either side left the topic
	Evicted                  // either side wanted the link no more
	Failed                   // the stream failed, or the peer had lost the link
)

// Env takes the effects of a View. It is called synchronously, and must not
// call back into the View.
type Env interface {
	// Send dials if need be. It is reliable and in order per peer, until
	// View.Failed reports that peer.
	Send(to wire.Contact, m wire.Membership)
	// Release follows the last Send to a peer that is neither a neighbour nor
	// asked to be one. It may be repeated, and need not follow View.Failed.
	Release(p peer.ID)
	// Up reports a link. The peer has it up, or ended, before it reads
	// anything sent from now on. Up and Down alternate for each peer.
	Up(p peer.ID, role wire.Role)
	// Expired reports that a Request has had no answer within the timeout.
	Expired(p peer.ID)
	// RoleChanged reports that a neighbour has become a member, or a client.
	RoleChanged(p peer.ID, role wire.Role)
	// Down reports the end of a link, before any Disconnect for it is sent.
	Down(p peer.ID, why Cause)
	// Self returns our current record.
	Self() wire.Contact
	// Dialable returns what the host knows now. It is asked in every Tick.
	Dialable() Dialable
	// WantPeers invites a later call of View.Suggest.
	WantPeers()
	// Standing returns a peer's score in package standing.
	Standing(p peer.ID) float64
	// Traffic returns when the newest message that a neighbour has announced or sent was new,
	// or zero, and a count of our own messages. A Tick is due soon after either has changed.
	Traffic() (heard time.Time, published uint64)
	// Testifies reports whether a neighbour has announced or sent a message that was new
	// after since, and has sent a payload since we last asked it for one.
	Testifies(p peer.ID, since time.Time) bool
}

// phase is how far a View is on its way out. The caller sets it, and runs the leave: Retire
// moves it from member to either of the next two and between them, and Leave ends it for good.
type phase uint8

const (
	member     phase = iota
	handingOff       // leaving, but messages wait for a neighbour
	retiring         // leaving, and content with the present links
	left
)

// A View is the membership state of one node in one topic. Its collections are
// slices: they are small, and their order is the same in every run.
type View struct {
	cfg   Config
	env   Env
	phase phase

	links         []link // with members: the active view
	clients       []link // with clients and writers, and visits
	requests      []request
	passive       []candidate
	gone          []tombstone
	targets       []*target
	hints         []hint
	callers       []caller
	acquaintances []acquaintance // in the order in which they are recalled

	status    status
	search    search
	canvass   canvass
	survey    survey
	insisted  insistence
	vigil     vigil
	joins     int   // Joins that bootstrap peers may still be asked to grant
	check     timer // asks after a bootstrap peer that is no neighbour
	shuffle   timer
	recalls   timer
	balancing timer
	want      timer // calls Env.WantPeers

	dials, evictions, replacements, probes, walks, turnedAway bucket

	now, deadline time.Time
}

// New returns a View that knows nobody. It does nothing until it is called.
func New(cfg Config, env Env) *View {
	v := &View{cfg: cfg, env: env, search: search{refusals: cfg.Active}}
	v.status.role = v.dueRole()
	return v
}

// Receive handles a message from a peer.
func (v *View) Receive(now time.Time, from wire.Contact, m wire.Membership) {
	if from.ID == v.cfg.Self {
		return
	}
	v.now = now
	if v.shuns(from.ID) {
		if r, ok := m.(wire.Request); ok {
			v.disconnect(from, r.Link, wire.Barred, nil)
		}
		v.Drop(now, from.ID)
		return
	}
	v.refresh(from)
	v.reviewRole() // The connection that brings m may have proved us dialable.
	switch m := m.(type) {
	case wire.Request:
		v.onRequest(from, m)
	case wire.Accept:
		v.onAccept(from, m)
	case wire.Disconnect:
		v.onDisconnect(from, m)
	case wire.ForwardJoin:
		v.onForwardJoin(from.ID, m)
	case wire.Shuffle:
		v.onShuffle(from, m)
	case wire.Load:
		v.onLoad(from.ID, m)
	case wire.Trial:
		v.onTrial(from.ID, m)
	case wire.Probe:
		v.onProbe(from, m)
	}
	v.Tick(now)
}

// Failed reports that a dial or a stream failed, and that whatever was queued
// for p is lost.
func (v *View) Failed(now time.Time, p peer.ID) {
	v.now = now
	take(&v.survey.soundings, p)
	if l, ok := v.unlink(p, Failed); ok && v.worthRedialling(l) {
		v.lose(l)
		v.polled(l.Contact, silent)
	} else if r, ok := take(&v.requests, p); ok {
		v.unanswered(r)
	}
	v.Tick(now)
}

// Departed reports that p ended its stream gracefully. That voids a link, but
// not a Request, which is answered on the next stream.
func (v *View) Departed(now time.Time, p peer.ID) {
	v.now = now
	if l, ok := v.unlink(p, Left); ok {
		v.env.Release(p)
		v.parted(l)
	}
	v.Tick(now)
}

// Drop ends all dealings with a peer that the application does not admit, and
// tells it of no other member. A bootstrap peer is asked again later.
func (v *View) Drop(now time.Time, p peer.ID) {
	v.now = now
	if l, ok := v.unlink(p, Evicted); ok {
		v.disconnect(l.Contact, l.id, wire.Barred, nil)
	} else if r, ok := take(&v.requests, p); ok {
		v.disconnect(r.Contact, r.id, wire.Barred, nil)
	}
	v.endSounding(p)
	take(&v.survey.gauges, p)
	v.dismiss(p)
	v.RuleOut(p)
	v.Tick(now)
}

// Retire announces that we are leaving. Present links stay. New ones are sought
// and accepted only if needNeighbor is set, and only while there is none.
func (v *View) Retire(now time.Time, needNeighbor bool) {
	if v.phase == left {
		return
	}
	v.phase = retiring
	if needNeighbor {
		v.phase = handingOff
	}
	v.Tick(now)
}

// Leave ends every link and withdraws every Request, for good.
func (v *View) Leave(now time.Time) {
	v.now, v.phase, v.canvass = now, left, canvass{}
	// Neighbours are introduced in pairs, so that each pair can fill the two
	// slots that we vacate with one link.
	links := slices.Concat(v.links, v.clients)
	handovers := make([][]wire.Contact, len(links))
	for i, l := range links {
		var partner wire.Contact
		if max(i, i^1) < len(v.links) {
			partner = links[i^1].Contact
		}
		handovers[i] = v.sample(l.ID, partner)
	}
	for i, l := range links {
		v.unlink(l.ID, Left)
		v.disconnect(l.Contact, l.id, wire.Left, handovers[i])
	}
	requests := v.requests
	v.requests, v.passive, v.gone, v.targets, v.hints, v.acquaintances = nil, nil, nil, nil, nil, nil
	for _, r := range requests {
		v.disconnect(r.Contact, r.id, wire.Left, nil)
	}
	for _, p := range ids(v.survey.soundings) {
		v.endSounding(p)
	}
	v.survey, v.deadline = survey{}, time.Time{}
}

// Tick does whatever is due. Every other input ends with it.
func (v *View) Tick(now time.Time) {
	v.now, v.deadline = now, time.Time{}
	v.reviewRole()
	v.expireRequests()
	v.expireSoundings()
	v.pollMembers()
	if v.open() {
		v.retryTargets()
		v.fillSlots()
		v.askForPeers()
		v.recall()
	}
	v.insist()
	if v.phase == member {
		v.checkBootstrap()
		v.probeSuspects()
		v.startShuffle()
		v.askForTrial()
		v.balanceClients()
		v.improve()
		v.keepVigil()
	}
	for _, r := range v.requests {
		v.wakeAt(r.reserved)
		v.wakeAt(r.expires)
	}
}

// Deadline returns when Tick is next due, or zero if nothing is scheduled.
func (v *View) Deadline() time.Time { return v.deadline }

// Neighbors returns the active view, oldest link first.
func (v *View) Neighbors() []peer.ID { return ids(v.links) }

// IsNeighbor reports whether p is in the active view, or is served.
func (v *View) IsNeighbor(p peer.ID) bool { return v.neighbor(p) != nil }

// IsLeaf reports whether p is a neighbour that passes on nothing of others.
func (v *View) IsLeaf(p peer.ID) bool {
	l := v.neighbor(p)
	return l != nil && l.Leaf
}

// Passive returns the passive view.
func (v *View) Passive() []peer.ID { return ids(v.passive) }

// Known returns some dialable members with their records, neighbours first.
func (v *View) Known() (known []wire.Contact) {
	add := func(c wire.Contact) {
		if c.Record != nil && len(known) < wire.MaxContacts {
			known = append(known, c)
		}
	}
	for _, l := range slices.Concat(v.links, v.clients) {
		if !l.role.Served() {
			add(l.Contact)
		}
	}
	for _, c := range v.passive {
		if !c.suspect && !v.IsNeighbor(c.ID) {
			add(c.Contact)
		}
	}
	return known
}

// Contacts returns the size of the passive view.
func (v *View) Contacts() int { return len(v.passive) }

// Seeking reports whether a Request is unanswered or a peer is still to be tried.
func (v *View) Seeking() bool {
	return slices.ContainsFunc(v.requests, func(r request) bool { return r.origin < fromTrial }) ||
		slices.ContainsFunc(v.targets, func(t *target) bool { return !t.due.IsZero() }) ||
		len(v.links) < v.sought() && (len(v.hints) > 0 || len(v.passive) > 0 && !v.searchOver())
}

// open reports whether new links are sought and accepted.
func (v *View) open() bool {
	return v.phase == member || v.phase == handingOff && len(v.links) == 0
}

// short reports whether we have so few neighbours that others must make room.
func (v *View) short() bool { return len(v.links) < v.enough() }

// enough is a majority of the slots, but leaves a short node two free: one for
// the peer that makes room and one for the peer that it evicts. Otherwise the
// evicted peer would be short in turn, without end.
func (v *View) enough() int {
	if v.status.role.Served() {
		return max(1, min(v.status.wanted, v.cfg.Active))
	}
	return max(1, min(v.cfg.Active/2+1, v.cfg.Active-1))
}

// free counts the slots that are neither taken nor reserved for an answer.
func (v *View) free() int {
	return v.cfg.Active - len(v.links) - count(v.requests, v.reserves)
}

// missing counts the links that we look for and have not asked for.
func (v *View) missing() int { return v.free() - v.cfg.Active + v.sought() }

// shuns reports whether we have nothing to do with p.
func (v *View) shuns(p peer.ID) bool { return v.env.Standing(p) <= standing.Shunned }

// engaged reports whether p is a neighbour or has been asked to be one.
func (v *View) engaged(p peer.ID) bool {
	return v.IsNeighbor(p) || find(v.requests, p) != nil
}
