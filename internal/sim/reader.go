package sim

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
)

// A reader is an application's loop over one subscription. It checks the order of
// what it is told, and keeps the figures that the account needs.
type reader struct {
	node   *node
	handle *topic.Handle
	queue  *topic.Feed
	record
	saved   *checkpoint // its latest, or nil
	opened  instant
	resumed bool
	behind  bool // it is owed a CaughtUp

	delay   time.Duration // it takes for each event
	busy    bool          // with one, or for good
	dropped bool          // the application has lost its last reference

	directs map[*node]uint64
}

// A record is what a reader has been told, also before it resumed.
type record struct {
	joined      instant // it is owed what was published since
	tracks      []track // by the publisher's outbox index
	uncertainAt instant // its last gap without a publisher
}

// A track is how far a reader has been told of one publisher's messages.
type track struct {
	first, next uint32 // zero before the first delivery
	lost        uint32 // the gaps before the first delivery
	doubt       uint32 // the count of a GapUncertain, which comes before even those
}

func (n *node) subscribe(h *topic.Handle, joined instant) *reader {
	r := &reader{node: n, handle: h, record: record{joined: joined}, opened: n.w.now}
	r.queue = h.Subscribe(r)
	n.readers = append(n.readers, r)
	return r
}

func (r *reader) Wake()      {}
func (r *reader) Gone() bool { return r.dropped }

// poll reads within a step, and reports whether it took anything.
func (r *reader) poll() (took bool) {
	for ; !r.busy && r.queue.Ready(); took = true {
		e := r.queue.Take()
		if e.Kind == 0 {
			continue
		}
		r.node.w.told(r, e)
		r.hear(e)
		if r.maySave(cursor.Mark{}); r.delay > 0 {
			r.pause(r.delay)
		}
	}
	return took
}

func (r *reader) pause(d time.Duration) {
	r.busy = true
	r.node.w.after(d, func() { r.node.step(func() { r.busy = r.dropped }) })
}

func (r *reader) isFirst() bool { return r == r.node.readers[0] }

func (r *reader) hear(e topic.Event) {
	switch {
	case e.Kind == topic.Messages && e.Batch.Direct:
		r.hearDirect(e)
	case e.Kind == topic.Messages:
		publisher := r.node.w.publisherOf(e.Batch.Source)
		r.place(publisher, e.Batch.First)
		topic.Unpack(e.Batch.With(nil), func(seq uint64, _ []byte) {
			r.hearMessage(publisher, seq, e)
			r.maySave(cursor.Mark{Source: e.Source, Seq: seq})
		}, r.hearGap)
	case e.Kind.IsGap():
		r.hearGap(e)
	case e.Kind == topic.CaughtUp:
		r.hearCaughtUp()
	case r.isFirst():
		r.hearNeighbor(e)
	}
}

func (r *reader) track(publisher *node) *track { return at(&r.tracks, publisher.outbox.index) }

// place checks that seq is the publisher's next, and fixes where the reader began.
func (r *reader) place(publisher *node, seq uint64) {
	c := r.track(publisher)
	if c.next == 0 && uint64(c.lost) < seq {
		c.first, c.next = uint32(seq)-c.lost, uint32(seq)
	} else if uint64(c.next) != seq {
		r.node.w.violated("%s gets message %d of %s, when %d is next", r.node, seq, publisher, max(c.next, c.lost+1))
	}
}

func (r *reader) hearMessage(publisher *node, seq uint64, e topic.Event) {
	n, w := r.node, r.node.w
	if w.err != nil {
		return
	}
	if r.track(publisher).next++; n.writer && n != publisher {
		w.violated("%s only publishes, and gets message %d of %s", n, seq, publisher)
	}
	m := publisher.outbox.messages[seq-1]
	if n != publisher && (n.judging > 0 && n.rejects(m.payload) || len(m.payload) > n.filter.MaxMessageSize) {
		w.violated("%s gets message %d of %s, which it should refuse", n, seq, publisher)
	}
	if r.isFirst() {
		hops := uint8(1)
		if n != publisher {
			hops = min(*at(&m.hops, w.current[e.Peer].serial), 254) + 1
			w.tally.note(n, m, int(hops)-1)
		}
		*at(&m.hops, n.serial) = hops
	}
}

func (r *reader) hearGap(e topic.Event) {
	w := r.node.w
	r.checkKept(e)
	if e.Kind == topic.GapUncertain {
		r.hearUncertain(e)
		return
	}
	if e.Source.Epoch == 0 { // of direct messages, which nobody is owed
		return
	}
	publisher := w.publisherOf(e.Source)
	c := r.track(publisher)
	if c.next == 0 {
		c.lost += uint32(e.Count)
	} else {
		if e.First > 0 {
			r.place(publisher, e.First)
		}
		c.next += uint32(e.Count)
	}
	if e.Count == 0 || int(max(c.lost+1, c.next)) > len(publisher.outbox.messages)+1 {
		w.violated("%s is told of a gap of %d in messages that %s never published", r.node, e.Count, publisher)
	}
	// A member that lags may owe a newcomer what others date before its join, and do not send.
	// A slow link may take longer for a batch than a hole is given.
	if w.account.healthy && !w.account.slowLinks && e.Kind == topic.GapExpired && w.cfg.History > w.now && c.next > 0 &&
		publisher.outbox.messages[min(int(c.next)-1, len(publisher.outbox.messages))-1].born > r.joined {
		w.violated("%s is told in a healthy topic that %d messages of %s have expired", r.node, e.Count, publisher)
	}
	if r.isFirst() && r.node.honest() && e.Kind != topic.GapRejected {
		w.tally.gaps += int(e.Count)
	}
}

func (r *reader) hearUncertain(e topic.Event) {
	w := r.node.w
	if w.account.healthy && !r.node.topic.Leaving() { // One that leaves does not look for an older member.
		w.violated("%s is told of an uncertain gap in a healthy topic: %d of %q", r.node, e.Count, string(e.Source.Publisher))
	}
	if e.Source.Epoch == 0 {
		r.uncertainAt = w.now
		return
	}
	publisher := w.publisherOf(e.Source)
	c := r.track(publisher)
	if c.next > 0 || c.doubt > 0 && !r.resumed || e.Count == 0 || int(e.Count) > len(publisher.outbox.messages) {
		w.violated("%s is told of an uncertain gap of %d in the messages of %s, at %+v", r.node, e.Count, publisher, *c)
	}
	c.doubt = max(c.doubt, uint32(e.Count))
}

func (r *reader) hearDirect(e topic.Event) {
	b, publisher := e.Batch, r.node.w.publisherOf(batch.Source{Epoch: e.Batch.Epoch})
	if b.First <= r.directs[publisher] || e.Peer != b.Publisher {
		r.node.w.violated("%s gets direct message %d of %s again, or from afar", r.node, b.First, publisher)
	}
	if r.directs == nil {
		r.directs = map[*node]uint64{}
	}
	r.directs[publisher] = b.Last()
}

func (r *reader) hearNeighbor(e topic.Event) {
	n := r.node
	switch i := slices.Index(n.neighbors, e.Peer); {
	case e.Kind == topic.NeighborUp && (i >= 0 || len(n.neighbors) >= n.w.cfg.Active+maxClients):
		n.w.violated("%s takes %s as a neighbour beside %q", n, string(e.Peer), n.neighbors)
	case e.Kind == topic.NeighborUp:
		n.neighbors = append(n.neighbors, e.Peer)
	case i < 0:
		n.w.violated("%s loses %s, which is no neighbour", n, string(e.Peer))
	default:
		n.neighbors = slices.Delete(n.neighbors, i, i+1)
	}
	if n.honest() {
		n.w.traffic.changes++
	}
}
