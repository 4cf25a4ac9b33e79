package judge

import (
	"container/list"
	"time"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// This file is what a Judge remembers of messages that it has reported.

const (
	publisherCost, idCost = 320, 64
	// maxPublishers bounds the newcomers, and apart from them the others.
	maxPublishers = 8192
	// publisherLife is how long an idle publisher is remembered beyond the history's age.
	publisherLife = 10 * time.Minute
)

type publisher struct {
	id       peer.ID
	pool     int // as in its latest Case
	activeAt instant
	recency  *list.Element
	own      share
	usage    usage
}

// publishers keeps the newcomers apart, so that a crowd of them pushes out only each other.
type publishers struct {
	byID             map[peer.ID]*publisher
	newcomers, known list.List // longest idle first
	limit            int
}

func (t *publishers) listOf(p *publisher) *list.List {
	if p.pool == 0 {
		return &t.known
	}
	return &t.newcomers
}

func (t *publishers) open(now instant, id peer.ID, pool int) *publisher {
	p := t.byID[id]
	if p != nil {
		t.listOf(p).Remove(p.recency)
	} else {
		if t.byID == nil {
			t.byID = make(map[peer.ID]*publisher)
		}
		p = &publisher{id: id}
		t.byID[id] = p
	}
	p.pool, p.activeAt = pool, now
	p.recency = t.listOf(p).PushBack(p)
	t.setLimit(t.limit)
	return p
}

func (t *publishers) setLimit(n int) {
	t.limit = n
	for _, all := range [...]*list.List{&t.newcomers, &t.known} {
		for all.Len() > n {
			t.remove(all.Front().Value.(*publisher))
		}
	}
}

func (t *publishers) remove(p *publisher) {
	t.listOf(p).Remove(p.recency)
	if delete(t.byID, p.id); len(t.byID) == 0 {
		t.byID = nil
	}
}

func (t *publishers) longestIdle() (found *publisher) {
	for _, all := range [...]*list.List{&t.newcomers, &t.known} {
		if el := all.Front(); el != nil && (found == nil || el.Value.(*publisher).activeAt < found.activeAt) {
			found = el.Value.(*publisher)
		}
	}
	return found
}

func (t *publishers) expire(by instant) {
	for p := t.longestIdle(); p != nil && p.activeAt <= by; p = t.longestIdle() {
		t.remove(p)
	}
}

// ids is those of the messages that readers have had.
type ids struct {
	seen  map[batch.ID]struct{}
	order deque.Deque[sighting]
	limit int
}

type sighting struct {
	id batch.ID
	at instant
}

// repeats records the ID of a message that is being delivered, and reports whether it was known.
func (j *Judge) repeats(id batch.ID) bool {
	if id == (batch.ID{}) {
		return false
	}
	t := &j.ids
	t.expire(j.now - j.cfg.HistoryAge)
	if _, known := t.seen[id]; known {
		return true
	}
	if t.seen == nil {
		t.seen = make(map[batch.ID]struct{})
	}
	t.seen[id] = struct{}{}
	t.order.PushBack(sighting{id, j.now})
	t.setLimit(t.limit)
	return false
}

func (t *ids) setLimit(n int) {
	for t.limit = n; t.order.Len() > n; {
		delete(t.seen, t.order.PopFront().id)
	}
}

func (t *ids) expire(by instant) {
	for t.order.Len() > 0 && t.order.Front().at <= by {
		if delete(t.seen, t.order.PopFront().id); len(t.seen) == 0 {
			t.seen = nil
		}
	}
}
