package hyparview

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Two members measure their round trip by echoing each other's nonces, so both learn it and
// neither can seem nearer than it is. The least of a few samples leaves out the dial and the queues.

const (
	// samples is how many round trips each side times. The opener's first is besides.
	samples = 2
	// soundingLimit ends an exchange with a peer that is gone, or does not know Probe.
	soundingLimit = 4 * time.Second
	maxGauges     = 48
)

// answerRate limits the exchanges that others open, and so how many are under way.
var answerRate = rate{burst: 16, interval: 500 * time.Millisecond}

// A gauge is a peer that we have measured, or tried to.
type gauge struct {
	wire.Contact
	rtt   time.Duration // 0 if unknown
	asked bool          // to be a near neighbour
}

// A sounding is an exchange of Probes that is under way.
type sounding struct {
	id            peer.ID
	ours          bool   // we opened it
	left          int    // nonces yet to send
	nonce         uint64 // that awaits its echo
	sent, expires time.Time
}

// sound opens an exchange.
func (v *View) sound(c wire.Contact) {
	v.probe(c, sounding{ours: true, left: samples + 1}, 0)
}

// probe starts our part in an exchange.
func (v *View) probe(c wire.Contact, s sounding, echo uint64) {
	all := &v.survey
	if find(all.gauges, c.ID) == nil {
		if len(all.gauges) == maxGauges {
			take(&all.gauges, all.gauges[0].ID)
		}
		all.gauges = append(all.gauges, gauge{Contact: c})
	}
	s.id, s.expires = c.ID, v.now.Add(soundingLimit)
	v.sendNonce(c, &s, echo)
	take(&all.soundings, c.ID)
	all.soundings = append(all.soundings, s)
}

func (v *View) sendNonce(c wire.Contact, s *sounding, echo uint64) {
	s.left, s.nonce, s.sent = s.left-1, v.cfg.Rand.Uint64()|1, v.now
	v.env.Send(c, wire.Probe{Nonce: s.nonce, Echo: echo})
}

func (v *View) onProbe(from wire.Contact, m wire.Probe) {
	s := find(v.survey.soundings, from.ID)
	if m.Echo == 0 {
		yields := s == nil || !s.ours || v.cfg.Self > from.ID // as with crossing Requests
		if yields && m.Nonce != 0 && v.phase == member && v.status.role == wire.Member && v.survey.answers.allow(v.now, answerRate) {
			v.probe(from, sounding{left: samples}, m.Nonce)
		}
		return
	}
	if s == nil || m.Echo != s.nonce {
		return
	}
	if g, rtt := find(v.survey.gauges, from.ID), max(1, v.now.Sub(s.sent)); g != nil && (g.rtt == 0 || rtt < g.rtt) {
		g.rtt, g.Address, g.Range = rtt, from.Address, from.Range
	}
	switch {
	case m.Nonce != 0 && s.left > 0:
		v.sendNonce(from, s, m.Nonce)
		return
	case m.Nonce != 0:
		v.env.Send(from, wire.Probe{Echo: m.Nonce})
	}
	v.endSounding(from.ID)
	v.reconsider()
}

func (v *View) endSounding(p peer.ID) {
	if _, ok := take(&v.survey.soundings, p); ok && !v.engaged(p) {
		v.env.Release(p)
	}
}

func (v *View) expireSoundings() {
	// All have the same limit, so the oldest is first.
	for len(v.survey.soundings) > 0 && v.reached(v.survey.soundings[0].expires) {
		v.endSounding(v.survey.soundings[0].id)
	}
}

// usualRTT is the median of what we have measured, or 0 if that is too little to say.
func (v *View) usualRTT() time.Duration {
	var known []time.Duration
	for _, g := range v.survey.gauges {
		if g.rtt > 0 {
			known = append(known, g.rtt)
		}
	}
	if len(known) < 3 {
		return 0
	}
	slices.Sort(known)
	return known[len(known)/2]
}
