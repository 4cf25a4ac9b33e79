package hyparview

import (
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// maxAcquaintances bounds the peers that a node falls back on once it is alone.
const maxAcquaintances = 64

var recallBackoff = backoff{first: time.Second, limit: 30 * time.Second, factor: 2}

// An acquaintance is a peer that did not answer. The fault may have been the path's, or ours.
type acquaintance struct {
	wire.Contact
	wasNeighbor bool
}

func (a acquaintance) peerID() peer.ID { return a.ID }

// acquaint puts a peer last in turn. Hearsay gives way before any former neighbour.
func (v *View) acquaint(c wire.Contact, wasNeighbor bool) {
	old, _ := take(&v.acquaintances, c.ID)
	if update(&c, old.Contact); c.Record == nil && !wasNeighbor && !old.wasNeighbor {
		return
	}
	v.acquaintances = append(v.acquaintances, acquaintance{c, wasNeighbor || old.wasNeighbor})
	if len(v.acquaintances) > maxAcquaintances {
		i := max(0, slices.IndexFunc(v.acquaintances, func(a acquaintance) bool { return !a.wasNeighbor }))
		v.acquaintances = slices.Delete(v.acquaintances, i, i+1)
	}
}

// nextToRecall returns the index of the acquaintance whose turn it is, or -1.
func (v *View) nextToRecall() int {
	return slices.IndexFunc(v.acquaintances, func(a acquaintance) bool {
		// A server's others are mostly clients that it has put to the trial.
		return !v.engaged(a.ID) && !v.shuns(a.ID) && v.target(a.ID) == nil && (a.wasNeighbor || len(v.clients) == 0)
	})
}

// recall asks one acquaintance after another, for as long as we have no link with a member.
func (v *View) recall() {
	switch i := v.nextToRecall(); {
	case len(v.links) > 0:
		v.recalls = timer{}
	case i >= 0 && v.fired(&v.recalls, recallBackoff) && v.mayAsk(fromRecall):
		c := v.acquaintances[i].Contact
		v.acquaint(c, false)
		v.ask(c, wire.Urgent, fromRecall).reserved = v.now
	}
}
