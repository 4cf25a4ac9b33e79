package hyparview

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// insistence is the member that the caller needs a link with, and when we may next ask it.
type insistence struct {
	wire.Contact
	timer
	earlier []peer.ID // the last few before it, which go last when we make room: the caller may need several
}

// Insist gets and keeps a link with one member, whatever our role and however full either
// view is, until it is called with another or with the zero Contact. A leave does not end that
// before [View.Leave]. Many may want that member, so unless we are short of neighbours or Config.Urges, we
// go there as a writer, which evicts nobody and is sent no payloads.
func (v *View) Insist(now time.Time, c wire.Contact) {
	if v.now = now; c.ID == v.cfg.Self {
		c = wire.Contact{}
	}
	if old := v.insisted.ID; old != c.ID {
		earlier := append(v.insisted.earlier, old)
		v.insisted = insistence{Contact: c, earlier: earlier[max(0, len(earlier)-v.cfg.Active):]}
		if l := v.neighbor(old); l != nil && l.visit == errand {
			v.endVisit(*l)
		} else if r := find(v.requests, old); r != nil && r.origin == fromInsist {
			withdrawn, _ := take(&v.requests, old)
			v.disconnect(withdrawn.Contact, withdrawn.id, wire.Refused, nil)
		}
	}
	v.refresh(c)
	v.Tick(now)
}

func (v *View) insist() {
	i := &v.insisted
	if i.ID == "" || v.phase == left {
		return
	}
	if l := v.neighbor(i.ID); l != nil {
		if v.reached(l.since.Add(youth)) {
			i.timer = timer{}
		}
		if l.visit != errand || len(v.links) > 0 || v.cfg.Writer || v.phase != member {
			return
		}
		v.endVisit(*l) // It may be the only member left to read from.
	}
	if v.engaged(i.ID) || !v.reached(i.due) {
		return
	}
	switch v.schedule(&i.timer, retryBackoff); {
	case v.shuns(i.ID):
	case (v.short() || v.cfg.Urges) && v.open():
		v.ask(i.Contact, wire.Urgent, fromInsist)
	default:
		v.send(request{Contact: i.Contact, origin: fromInsist, as: wire.Writer, visit: errand})
	}
}
