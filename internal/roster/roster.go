// Package roster is the logic of package presence: who is in a group, as one member sees it.
// It is pure: time, frames and neighbours come in, and frames and events go out.
//
// Members flood their signed cards. At rest they only send beacons to their neighbours. One that
// misses a neighbour calls a roll, by raising a number that all frames carry. Every member
// answers with a stamp, and each drops those whose stamp has not come when the roll closes. So no
// frame says that another member is lost, and the dead need no living neighbour to be missed.
package roster

import (
	"bytes"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

const (
	// A crash is seen after silence and rollLength at most, which must stay below a minute.
	beaconGap  = 12 * time.Second
	silence    = 26 * time.Second
	rollLength = 30 * time.Second

	frameGap = 50 * time.Millisecond  // lets news gather into one frame
	cardGap  = 500 * time.Millisecond // between our own cards
	stampGap = 5 * time.Second        // between our own stamps, however often a liar calls
)

// ErrForged says that a neighbour has sent what no honest member would pass on.
var ErrForged = errors.New("forged")

// A Kind says what an Event reports.
type Kind uint8

// Package presence describes these.
const (
	Joined Kind = iota + 1
	Changed
	Left
	Lost
	Full
)

// An Event is a change in the list of the others.
type Event struct {
	Kind Kind
	Card *card.Card
}

// Config is what a Roster starts with.
type Config struct {
	Topic string
	Self  peer.ID
	// Signer is nil for a node that serves the group, and is no member.
	Signer *card.Signer
	Meta   []byte
	// Capacity is how many others the list holds.
	Capacity int
	Notify   func(Event)
}

// A Roster is one node's state. After any call, its owner calls Step by Deadline.
type Roster struct {
	cfg       Config
	list      list
	rolls     rolls
	neighbors []*neighbor
	wards     wards
	repair    repair
	own       own
	leaving   leaving

	told card.Header // in our last frame
	sent time.Time
	owed bool // a frame, even if it has nothing new
}

// own is our own card.
type own struct {
	card.Stamped // has no Card until we know the group's roll
	meta         []byte
	seq          uint64 // the highest on any card of ours, from an earlier run too
	outdated     bool
	signed       time.Time
	answered     time.Time // a roll, with a stamp or a card
}

// New returns the roster of a node that has no neighbour yet.
func New(cfg Config) *Roster {
	return &Roster{cfg: cfg, list: newList(cfg.Capacity, cfg.Notify), wards: newWards(cfg.Self), own: own{meta: cfg.Meta, outdated: true}}
}

// Others returns the cards of the other members, in no order.
func (r *Roster) Others() []*card.Card {
	cards := make([]*card.Card, 0, r.list.others)
	for id, e := range r.list.byOwner {
		if id != r.cfg.Self && !e.Left {
			cards = append(cards, e.Card)
		}
	}
	return cards
}

// Refused returns the card of the last Full event while the list is still full, or else nil.
func (r *Roster) Refused() *card.Card { return r.list.refused }

// Meta returns our own metadata.
func (r *Roster) Meta() []byte { return r.own.meta }

// Update replaces our own metadata.
func (r *Roster) Update(meta []byte) {
	r.own.outdated = r.own.outdated || !bytes.Equal(meta, r.own.meta)
	r.own.meta = meta
}

// Receive takes a neighbour's frame. After ErrForged, the neighbour should be dropped.
func (r *Roster) Receive(now time.Time, from peer.ID, f *card.Frame) error {
	n := r.neighbor(from)
	if n == nil || f.Floor > f.Roll || f.Roll > highestRoll(now) {
		return nil
	}
	n.hear(now, f.Header)
	r.wards.hear(now, from)
	r.followRolls(now, f.Header)
	before := r.list.digest
	for _, s := range f.News {
		if err := r.takeCard(now, s, true); err != nil {
			return err
		}
	}
	for _, s := range f.Stamps {
		if e := r.list.byTag[s.Tag]; e != nil && !r.takeStamp(e, s, true) {
			break // Not proof of a lie, since an owner can give two of its cards one tag.
		}
	}
	// A list is not passed on, or each newcomer would echo it. Who lacks it asks.
	for _, s := range f.Listed {
		if err := r.takeCard(now, s, false); err != nil {
			return err
		}
	}
	if r.list.digest != before {
		if r.repair.changed = now; len(f.Listed) > 0 {
			n.patience = 0
		}
	}
	if f.Ask != nil && f.Ask.To == r.cfg.Self {
		r.repair.wanted |= r.list.differences(f.Ask.Digests)
	}
	r.noteFarewells(now, n, f.News)
	r.compare(now)
	return nil
}

// takeCard makes the cheap checks first: only a card that we would keep costs a signature.
func (r *Roster) takeCard(now time.Time, s card.Stamped, passOn bool) error {
	old := r.list.byOwner[s.Owner]
	switch {
	case s.Roll > r.rolls.latest || s.Seen() > r.rolls.latest || s.Seen() < r.rolls.floor:
		return nil
	case old != nil && old.Tag == s.Tag:
		r.takeStamp(old, s.Stamp, passOn)
		return nil
	case old != nil && (!s.Supersedes(old.Card) || old.tooBusy(now) && (old.Left || !s.Left)): // A farewell cannot wait.
		return nil
	}
	refused := s.Owner != r.cfg.Self && !r.list.hasRoom(old, s.Card)
	switch {
	case refused && (s.Left || r.list.refused != nil):
	case !s.Verify(r.cfg.Topic) || !s.Unstamped().Follows(s.Stamp):
		return ErrForged
	case refused:
		r.list.overflow(s.Card)
	case s.Owner == r.cfg.Self: // It is from an earlier run, and only a later card can displace it.
		r.own.seq, r.own.outdated = max(r.own.seq, s.Seq), true
	default:
		r.list.admit(now, s, passOn)
		r.wards.note(now, s.Card)
	}
	return nil
}

// takeStamp reports false if it has checked the stamp in vain.
func (r *Roster) takeStamp(e *entry, s card.Stamp, passOn bool) bool {
	if s.Step <= e.Stamp.Step || e.Left || e.Roll+uint64(s.Step) > r.rolls.latest {
		return true
	}
	genuine := e.Follows(s)
	if genuine {
		r.list.restamp(e, s, passOn)
	}
	return genuine
}

// Step does what is due, and returns a frame for the neighbours if there is one.
func (r *Roster) Step(now time.Time) *card.Frame {
	r.watchNeighbors(now)
	r.raiseFloor(now, r.rolls.closed(now))
	if reached(now, r.callDue()) {
		r.rolls.advance(now, r.rolls.latest+1)
	}
	if reached(now, r.ownDue()) {
		r.renew(now)
	}
	if reached(now, r.goneDue()) {
		r.goAway(now)
	}
	r.compare(now)
	if !reached(now, r.frameDue()) {
		return nil
	}
	f := &card.Frame{Header: r.header(), Listed: r.answer(now), Ask: r.ask(now)}
	f.News, f.Stamps = r.list.takeNews()
	f.News, r.leaving.untold = append(r.leaving.untold, f.News...), nil
	r.told, r.sent, r.owed = f.Header, now, false
	return f
}

// Deadline returns when Step is next due, which may be long past, or the zero time for never.
func (r *Roster) Deadline() time.Time {
	return earliest(r.silenceDue(), r.callDue(), r.rolls.closeDue(), r.ownDue(), r.goneDue(), r.frameDue())
}

func (r *Roster) header() card.Header {
	return card.Header{Roll: r.rolls.latest, Floor: r.rolls.floor, Neighbors: uint64(len(r.neighbors)), Digest: r.list.digest}
}

func (r *Roster) frameDue() time.Time {
	if len(r.neighbors) == 0 {
		return time.Time{}
	}
	soonest := r.sent.Add(frameGap)
	if r.owed || len(r.list.news) > 0 || r.header() != r.told {
		return soonest
	}
	_, asking := r.askDue()
	return latest(soonest, earliest(r.sent.Add(beaconGap), r.answerDue(), asking))
}

func (r *Roster) ownDue() time.Time {
	switch {
	case r.cfg.Signer == nil || r.rolls.latest == 0 || !r.leaving.since.IsZero():
	case r.cardOutdated():
		return r.own.signed.Add(cardGap)
	case r.own.Seen() < r.rolls.floor:
		return r.own.answered.Add(frameGap)
	case r.own.Seen() < r.rolls.latest:
		return r.own.answered.Add(stampGap)
	}
	return time.Time{}
}

func (r *Roster) cardOutdated() bool { return r.own.outdated || r.own.Witness != r.witness() }

// renew answers the latest roll, with a stamp if that will do.
func (r *Roster) renew(now time.Time) {
	o := &r.own
	o.answered = now
	// With nobody on our list we are probably on nobody's, and a stamp would mean nothing.
	if stamp, ok := r.cfg.Signer.Stamp(r.rolls.latest); ok && !r.cardOutdated() && r.list.others > 0 {
		o.Stamp = stamp
		r.list.restamp(r.list.byOwner[r.cfg.Self], stamp, true)
		return
	}
	r.sign(now, card.Claim{Witness: r.witness(), Meta: o.meta})
}

func (r *Roster) sign(now time.Time, claim card.Claim) {
	o := &r.own
	o.seq++
	claim.Roll, claim.Seq = r.rolls.latest, o.seq
	c, err := r.cfg.Signer.Sign(claim)
	if o.signed, o.outdated = now, err != nil; err == nil {
		o.Stamped = c.Unstamped()
		r.list.put(o.Stamped, true)
	}
}

// The zero time stands for never in the next two.

func reached(now, due time.Time) bool { return !due.IsZero() && !now.Before(due) }

func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
