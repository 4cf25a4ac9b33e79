package sim

import (
	"fmt"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// The account holds the module to its promises. It knows only what applications and
// the network can see, and nothing of a node's state:
//
//   - Every message published since a subscription's Join is delivered or counted in a gap,
//     unless no member that is left has heard of it. Where the count cannot be known, the
//     gap says so.
//   - A confirmed message does not vanish while a member stays, unless a node that has it
//     crashes, or leaves while it is cut off.
type account struct {
	w *world
	// cutOffUntil is when the last failure of the network has surely been noticed and repaired.
	cutOffUntil instant
	split       bool
	// healthy says that nothing happens which could leave a reader uncertain.
	healthy   bool
	slowLinks bool
	merging   bool  // keepers may turn any uncertain gap into one without a publisher
	keeper    *disk // that has had everything and can always be reached, or nil
}

// fate is what the account knows of a message.
type fate struct {
	holders []*node // the first few others that the payload has arrived at
	doomed  bool    // one of them, or the publisher, went without a chance to hand it on

	syncedAt map[*disk]instant // even as a stub
	disks    int               // of others, that have had the payload
}

// maxHolders keeps a large run cheap. A message that has got so far no longer depends on any one node.
const maxHolders = 32

// arrived notes the payloads that the network has brought a node.
func (a *account) arrived(n, from *node, d wire.Data) {
	publisher := a.w.publisherOf(d.Batch.Source)
	if n.writer && n != publisher && (n.lacks|from.lacks)&wire.Roles == 0 {
		a.w.violated("%s only publishes, and is sent payloads by %s", n, from)
	}
	if d.Batch.Direct || n == publisher || n.writer {
		return
	}
	for seq, item := range d.Batch.All() {
		if m := publisher.outbox.messages[seq-1]; !item.Stub && len(m.holders) < maxHolders && !slices.Contains(m.holders, n) {
			m.holders = append(m.holders, n)
		}
	}
}

// settled notes the receipt of the last of a publisher's messages.
func (a *account) settled(publisher *node, messages []*message, outcome topic.Outcome) {
	m := messages[len(messages)-1]
	if m.outcome != 0 {
		a.w.violated("%s has two receipts for message %d", publisher, len(messages))
	}
	if m.outcome = outcome; outcome == topic.Confirmed && len(m.holders) < publisher.confirmations {
		a.w.violated("%s has a confirmation for a message that only %v got", publisher, m.holders)
	}
	if outcome == topic.Confirmed && publisher.durable && m.disks < publisher.confirmations {
		a.w.violated("%s has a durable confirmation for message %d, which is on %d disks", publisher, len(messages), m.disks)
	}
	// A hostile member confirms what it will never hand on.
	m.doomed = m.doomed || slices.ContainsFunc(m.holders, func(n *node) bool { return !n.honest() })
}

// lostWith notes that a node goes without handing anything on.
func (a *account) lostWith(n *node) {
	for _, publisher := range a.w.publishers {
		for _, m := range publisher.outbox.messages {
			m.doomed = m.doomed || publisher == n || slices.Contains(m.holders, n)
		}
	}
}

// left notes the end of a graceful leave. It was cut off if the network had failed, and no neighbour that stays was in reach.
func (a *account) left(n *node) {
	inReach := func(p peer.ID) bool {
		other, e := a.w.current[p], n.endTo(p)
		return other.state == running && other.honest() && !other.writer && !other.topic.Leaving() && e != nil && !e.broken && !muted(n, other)
	}
	if (a.split || a.w.now < a.cutOffUntil) && !slices.ContainsFunc(n.neighbors, inReach) {
		a.lostWith(n)
	}
}

// debt describes a promise that is not kept yet, or returns "". The faults must have ended.
func (a *account) debt() string {
	members := a.w.subscribers()
	for _, n := range members {
		if len(members) > 1 && slices.ContainsFunc(n.readers, func(r *reader) bool { return r.behind && !r.queue.Finished() && !r.dropped }) {
			return fmt.Sprintf("a reader of %s is not told that it has caught up", n)
		}
	}
	for _, publisher := range a.w.publishers {
		known := a.known(publisher, members)
		for _, n := range members {
			if n.disk != nil {
				if debt := a.storeDebt(n, publisher, known); debt != "" {
					return debt
				}
			}
			for _, r := range n.readers {
				if seq := r.untold(publisher, known); seq > 0 && !r.queue.Finished() && !r.dropped {
					return fmt.Sprintf("%s, reading since %v, is told nothing of message %d of %s/%d: %+v", n, r.joined, seq, publisher, publisher.source().Epoch, *r.track(publisher))
				}
			}
		}
	}
	return ""
}

// known returns how many of a publisher's messages the members must know to exist.
func (a *account) known(publisher *node, members []*node) (count int) {
	messages := publisher.outbox.messages
	if slices.Contains(members, publisher) {
		return len(messages)
	}
	for _, n := range members {
		c := n.readers[0].track(publisher)
		count = max(count, int(c.next)-1, int(c.lost))
	}
	for i, m := range messages {
		if m.outcome == topic.Confirmed && !m.doomed {
			count = max(count, i+1)
		}
	}
	return count
}

// untold returns the seq of a message that the reader is owed word of, among the first count, or 0.
func (r *reader) untold(publisher *node, count int) int {
	messages, c := publisher.outbox.messages[:count], r.track(publisher)
	first := 1 + slices.IndexFunc(messages, func(m *message) bool { return m.born > r.joined })
	next := int(c.next)
	switch {
	case first == 0:
		return 0
	case next == 0:
		next = first + int(c.lost+c.doubt)
	case int(c.first)-int(c.doubt) > first && (!r.node.w.account.merging || publisher.outbox.messages[c.first-2].born > r.uncertainAt):
		return first
	}
	// A gap without a publisher stands only for what came after the reader's last word of one.
	if next > count || messages[count-1].born <= r.uncertainAt {
		return 0
	}
	return next
}
