package sim

import (
	"reflect"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
)

// checkStatus holds a running node's snapshot against what the node does, and against its publishers.
func (w *world) checkStatus(n *node) {
	s := n.topic.Status(n.time())
	if again := n.topic.Status(n.time()); !reflect.DeepEqual(s, again) {
		w.violated("%s has the status %+v, and then at once %+v", n, s, again)
	}
	if why := n.topic.WhyFewer(1); (why == nil) != (s.Alone.Err == nil) {
		w.violated("%s is alone for %v by its status, and for %v by its errors", n, s.Alone.Err, why)
	}
	listed := make(map[peer.ID]bool)
	for i, p := range s.Peers {
		linked := slices.Contains(n.topic.Neighbors(), p.ID)
		if listed[p.ID] || linked != p.Relation.Linked() || linked != (i < n.topic.Degree()) || p.Due.IsZero() == (p.Relation == hyparview.Waiting) {
			w.violated("%s has the neighbours %q, and lists %+v as peer %d", n, n.topic.Neighbors(), p, i)
		}
		listed[p.ID] = true
	}
	if len(listed) < n.topic.Degree() || s.Alone.Peer != "" && !listed[s.Alone.Peer] {
		w.violated("%s has the neighbours %q and blames %q, but lists %+v", n, n.topic.Neighbors(), s.Alone.Peer, s.Peers)
	}
	for _, source := range s.Sources {
		if published := w.publisherOf(source.Source).topic.Stats().Published; source.Read > source.Delivered || source.Delivered > source.Latest || source.Latest > published {
			w.violated("%s is at %+v of a publisher that has published %d", n, source, published)
		}
	}
	for _, feed := range s.Feeds {
		r, claimed := feed.Reader().(*reader)
		if b := feed.Backlog(); claimed && !r.busy && !b.CatchingUp && b.Messages+b.Missed > 0 {
			w.violated("%s has an idle reader with the backlog %+v", n, b)
		}
	}
}
