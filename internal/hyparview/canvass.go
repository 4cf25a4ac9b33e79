package hyparview

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A canvass looks for one particular sort of member when the present neighbours will
// not do, even if the view is full: a leaver for one that stays, or a member for one
// that is older than its neighbours. The caller judges each link that it brings.

const (
	// maxPolls bounds the peers that one canvass keeps track of. Beyond it, no new one is asked.
	maxPolls = 256
	// pollsAtOnce is how many contacts a leaver asks together.
	pollsAtOnce = 8
	// lostLately is how long a lost peer is retried by a canvass, and not just asked once.
	lostLately = time.Minute
)

var (
	pollBackoff = backoff{first: 20 * time.Millisecond, limit: 500 * time.Millisecond, factor: 2}
	// strayBackoff is how often a leaver tries another contact while it waits for a busy member.
	strayBackoff = backoff{first: 2 * time.Second, limit: 8 * time.Second, factor: 2}
	// memberPollRate keeps a neighbour that raises doubts from making us churn the swarm.
	memberPollRate = rate{burst: 8, interval: 5 * time.Second}
)

// Reach is whom a canvass asks.
type Reach uint8

// Each includes the one before.
const (
	Nobody   Reach = iota
	Trusted        // bootstrap peers, lost neighbours, and members that have turned us away
	Everyone       // and the passive view
)

// pollState is what came of asking a peer. Only ruledOut is for good.
//
//	state    | asked   | it refuses, or evicts us | no answer | it has left, or RuleOut
//	any else | pending | declined                 | silent    | ruledOut
type pollState uint8

const (
	pending pollState = iota
	declined
	silent
	ruledOut
)

type poll struct {
	wire.Contact
	timer
	state pollState
}

func (p poll) peerID() peer.ID { return p.ID }

type canvass struct {
	reach Reach
	polls []poll
	asked bucket
	stray timer // when we may next ask another peer than one that is busy
}

// Canvass starts, widens or ends the canvass. A member asks each peer once. A leaver goes
// on asking those that may stay, and remembers who will not do from one canvass to the next.
func (v *View) Canvass(now time.Time, reach Reach) {
	if reach == v.canvass.reach {
		return
	}
	if v.canvass.reach = reach; reach == Nobody && v.phase == member {
		v.canvass.polls = nil
	}
	v.Tick(now)
}

// RuleOut says that a peer is not the sort of member that we look for.
func (v *View) RuleOut(p peer.ID) { v.polled(wire.Contact{ID: p}, ruledOut) }

// polled notes what has come of a peer, whichever of our Requests it was about.
func (v *View) polled(c wire.Contact, state pollState) {
	p := find(v.canvass.polls, c.ID)
	if p == nil {
		if v.phase == member && v.canvass.reach == Nobody || len(v.canvass.polls) == maxPolls {
			return
		}
		v.canvass.polls = append(v.canvass.polls, poll{Contact: c})
		p = &v.canvass.polls[len(v.canvass.polls)-1]
	}
	if update(&p.Contact, c); p.state != ruledOut {
		if p.state = state; state == declined || state == silent {
			v.schedule(&p.timer, pollBackoff)
		}
	}
}

// unasked returns the peers within a reach that the canvass has yet to hear of, the most trusted first.
func (v *View) unasked(reach Reach) (trusted, others []wire.Contact) {
	isNew := func(p peer.ID) bool {
		return len(v.canvass.polls) < maxPolls && !v.IsNeighbor(p) && find(v.canvass.polls, p) == nil
	}
	for _, t := range v.targets {
		if !t.absent && isNew(t.ID) {
			trusted = append(trusted, t.Contact)
		}
	}
	for _, c := range v.passive {
		if reach == Everyone && isNew(c.ID) && v.target(c.ID) == nil {
			others = append(others, c.Contact)
		}
	}
	return trusted, others
}

// worthRetrying reports whether a leaver asks a peer again.
func (v *View) worthRetrying(p poll) bool {
	if v.phase == member || p.state != silent {
		return v.phase != member && p.state == declined
	}
	t := v.target(p.ID)
	return t != nil && !t.absent && (t.bootstrap || v.now.Sub(t.lost) < lostLately)
}

// Canvassing reports whether anybody within a reach has yet to answer, or is worth asking again.
func (v *View) Canvassing(reach Reach) bool {
	return v.hopes(reach, v.worthRetrying) || v.hearing()
}

// hearing reports whether a member's newest link has yet to show whether it will do. To ask
// on could evict it, and to give up would be too soon.
func (v *View) hearing() bool {
	return v.phase == member && len(v.links) > 0 && !v.reached(v.links[len(v.links)-1].since.Add(reservation))
}

// KnowsMember reports whether some peer other than our neighbours may be a member that
// stays. A bootstrap peer may even if it does not answer, and no other.
func (v *View) KnowsMember() bool {
	return v.hopes(Everyone, func(p poll) bool {
		return v.worthRetrying(p) && (p.state == declined || v.target(p.ID).bootstrap)
	})
}

func (v *View) hopes(reach Reach, again func(poll) bool) bool {
	trusted, others := v.unasked(reach)
	return len(trusted)+len(others) > 0 || slices.ContainsFunc(v.canvass.polls, func(p poll) bool {
		return !v.IsNeighbor(p.ID) && (p.state == pending && v.engaged(p.ID) || again(p))
	})
}

func (v *View) pollMembers() {
	if v.canvass.reach == Nobody || v.hearing() {
		return
	}
	// The caller has yet to hear of a link that this very input has made, and may then end the canvass.
	if n := len(v.links); n > 0 && !v.reached(v.links[n-1].since.Add(time.Millisecond)) {
		return
	}
	// Where many leave through one member, hearsay is mostly of them, and their dials to
	// each other would take the processors and the time that they need to be served in turn.
	queued := v.phase != member && slices.ContainsFunc(v.targets, v.busy)
	if !queued {
		v.canvass.stray = timer{}
	}
	askHearsay := func(c wire.Contact) {
		if !queued || !v.engaged(c.ID) && v.fired(&v.canvass.stray, strayBackoff) {
			v.askInCanvass(c)
		}
	}
	atOnce := pollsAtOnce
	for i := range v.canvass.polls {
		switch p := v.canvass.polls[i]; {
		case !v.worthRetrying(p) || !v.reached(p.due):
		case v.target(p.ID) != nil:
			v.askInCanvass(p.Contact)
		default:
			askHearsay(p.Contact)
		}
	}
	trusted, others := v.unasked(v.canvass.reach)
	if v.phase == member {
		trusted, others, atOnce = nil, append(trusted, others...), 1
	}
	for _, c := range trusted {
		v.askInCanvass(c)
	}
	awaited := func(r request) bool { return v.reserves(r) && v.target(r.ID) != nil }
	for _, c := range others {
		if slices.ContainsFunc(v.requests, awaited) || count(v.requests, func(r request) bool { return r.origin == fromCanvass && v.reserves(r) }) >= atOnce {
			return
		}
		askHearsay(c)
	}
}

// busy reports whether a bootstrap peer is a live member that may stay, but has no slot for us just now.
func (v *View) busy(t *target) bool {
	p := find(v.canvass.polls, t.ID)
	return !t.absent && !v.IsNeighbor(t.ID) && (p == nil || p.state == pending || p.state == declined) &&
		!t.answered.IsZero() && !v.reached(t.answered.Add(v.cfg.Timeout))
}

func (v *View) askInCanvass(c wire.Contact) {
	if v.shuns(c.ID) {
		v.RuleOut(c.ID)
		return
	}
	if v.engaged(c.ID) || !v.mayAsk(fromCanvass) {
		return
	}
	if v.phase == member && !v.spend(&v.canvass.asked, memberPollRate) || !v.mayDial() {
		return
	}
	v.polled(c, pending)
	v.ask(c, wire.Urgent, fromCanvass)
}
