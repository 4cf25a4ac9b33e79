package hyparview

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Where most members are hostile, most neighbours are, however we choose them. The only peers
// that we have a reason to trust are the bootstrap peers. So while its neighbours are in doubt,
// a node visits those. A visit takes no slot of either active view, and no Request can evict
// it. If every honest node has an honest bootstrap peer, the visits alone join them up.

const (
	maxVisits = 3
	// stay is how long a visit outlasts its reason.
	stay = 30 * time.Second
	// A witness has announced a message that is at most this much older than the newest.
	witnessLag = 30 * time.Second
	// patience is how long witnesses may be few, since their word takes time.
	patience = 3 * time.Second
	// hush is how long a topic must have been silent for that to be suspect.
	hush = 15 * time.Second
	// forming is how long the evictions that follow our own join go uncounted.
	forming   = 10 * time.Second
	vigilStep = time.Second
)

var (
	// hushRate limits the visits for silence, which is mostly just that.
	hushRate     = rate{burst: 2, interval: 15 * time.Minute}
	visitBackoff = backoff{first: time.Second, limit: time.Hour, factor: 4}
)

// visiting is our part in a link, as far as visits go.
type visiting uint8

const (
	resident visiting = iota // it is no visit
	guest
	host
	errand // we are there as a writer: see Insist
)

// vigil is what we know of whether our neighbours keep us in the topic.
type vigil struct {
	formed    time.Time // evictions count from then on
	published uint64
	traffic   time.Time // when the newest message that we know of was new
	hushed    time.Time // when the silence since then is suspect; zero once it has been
	doubted   time.Time // since when witnesses have been few, or zero
	until     time.Time // visits last until then, and while doubted

	hushes, evictions bucket
}

func isVisit(l link) bool { return l.visit == guest }

// noteEviction counts a link that we have lost for another peer's sake. A whole view's worth is suspect.
func (v *View) noteEviction() {
	w := &v.vigil
	if !w.formed.IsZero() && v.now.After(w.formed) && !w.evictions.allow(v.now, rate{burst: v.cfg.Active + 4, interval: stay}) {
		w.until = v.now.Add(stay)
	}
}

// keepVigil starts and ends the visits.
func (v *View) keepVigil() {
	w := &v.vigil
	if v.cfg.Writer || v.cfg.Active < 4 || !slices.ContainsFunc(v.targets, func(t *target) bool { return t.bootstrap }) {
		return
	}
	if len(v.links) == 0 { // A bootstrap peer is now wanted for a Join.
		w.doubted, w.until, w.formed = time.Time{}, time.Time{}, time.Time{}
	} else {
		v.weighDoubts()
	}
	if !v.reached(w.until) || !w.doubted.IsZero() && v.reached(w.doubted.Add(patience)) {
		v.visitBootstrap()
		return
	}
	for i := slices.IndexFunc(v.clients, isVisit); i >= 0; i = slices.IndexFunc(v.clients, isVisit) {
		v.endVisit(v.clients[i])
	}
}

// weighDoubts looks for two signs: that messages flow and most neighbours have no part in
// that, and that the flow has stopped. An honest child announces nothing to its parent, so
// a lone publisher and a few others are in doubt for no fault. That costs them a link.
func (v *View) weighDoubts() {
	w := &v.vigil
	if w.formed.IsZero() {
		w.formed = v.now.Add(forming)
	}
	newest, published := v.env.Traffic()
	if published != w.published {
		w.published, newest = published, v.now
	}
	if newest.Sub(w.traffic) > vigilStep && v.now.Sub(newest) < hush {
		w.hushed = newest.Add(hush + time.Duration(v.cfg.Rand.Int64N(int64(hush/2))))
		w.traffic = newest
	}
	if !w.hushed.IsZero() && v.reached(w.hushed) {
		if w.hushed = (time.Time{}); v.hasChoice() && w.hushes.allow(v.now, hushRate) {
			w.until = v.now.Add(stay)
		}
	}
	if w.hushed.IsZero() { // The last verdict stands while there is nothing to go by.
		return
	}
	switch few := 2*count(v.links, v.witnesses) < len(v.links); {
	case few && w.doubted.IsZero():
		w.doubted = v.now
	case !few && !w.doubted.IsZero():
		if v.now.Sub(w.doubted) >= patience {
			w.until = v.now.Add(stay)
		}
		w.doubted = time.Time{}
	}
}

func (v *View) witnesses(l link) bool {
	return v.env.Testifies(l.ID, v.vigil.traffic.Add(-witnessLag)) && v.merit(l.ID) >= 0
}

// visitBootstrap keeps links with a few bootstrap peers. If there are more, they take turns until one is of use.
func (v *View) visitBootstrap() {
	t := pick(v, v.targets, func(t *target) bool {
		return t.bootstrap && t.due.IsZero() && !v.engaged(t.ID) && v.reached(t.visits.due) && !v.shuns(t.ID)
	})
	if t == nil {
		return
	}
	if count(v.clients, isVisit)+count(v.requests, func(r request) bool { return r.visit == guest }) >= maxVisits {
		i := slices.IndexFunc(v.clients, isVisit)
		if i < 0 || v.vigil.hushed.IsZero() || !v.reached(v.clients[i].since.Add(stay/2)) ||
			slices.ContainsFunc(v.clients, func(l link) bool { return isVisit(l) && v.witnesses(l) }) {
			return
		}
		v.endVisit(v.clients[i])
	}
	if v.now.Sub((*t).visits.due) > stay { // The last one lasted, or is long ago.
		(*t).visits.wait = 0
	}
	v.schedule(&(*t).visits, visitBackoff)
	v.send(request{Contact: (*t).Contact, kind: wire.Visit, origin: fromVigil, visit: guest})
	v.visitBootstrap()
}

func (v *View) endVisit(l link) {
	v.unlink(l.ID, Evicted)
	v.disconnect(l.Contact, l.id, wire.Evicted, nil)
}

// onVisit takes a visitor in on the terms of a client that has another server.
func (v *View) onVisit(from wire.Contact, m wire.Request) {
	if _, refused := v.refusalOf(from, wire.Client, wire.Spare); refused || m.Role == wire.Writer || v.cfg.Writer || v.phase != member {
		v.disconnect(from, m.Link, wire.Refused, nil)
		return
	}
	v.env.Send(from, wire.Accept{Link: m.Link, Role: v.status.role})
	v.link(link{Contact: from, id: m.Link, role: m.Role, as: v.status.role, visit: host})
}
