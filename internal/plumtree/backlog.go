package plumtree

import (
	"slices"
	"sort"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

// A backlog is the sources with batches that did not fit a neighbour's queue. The holder
// that has been sent the fewest bytes is next, and its sources take turns.
type backlog struct {
	turns    []*turn // ordered by served
	byHolder map[history.Holder]*turn
}

type turn struct {
	holder  history.Holder // without the publisher, for a pool
	served  int64
	sources deque.Deque[*source]
}

func (b *backlog) empty() bool { return len(b.turns) == 0 }

func (b *backlog) add(s *source, h history.Holder) {
	if h.Pool != history.Established {
		h.Publisher = ""
	}
	t := b.byHolder[h]
	if t == nil {
		if t = (&turn{holder: h}); b.empty() {
			b.byHolder = make(map[history.Holder]*turn)
		} else {
			t.served = b.turns[0].served // It has saved up nothing while it did not wait.
		}
		b.byHolder[h] = t
		b.queue(t)
	}
	t.sources.PushBack(s)
}

func (b *backlog) queue(t *turn) {
	i := sort.Search(len(b.turns), func(i int) bool { return b.turns[i].served > t.served })
	b.turns = slices.Insert(b.turns, i, t)
}

// next needs the backlog not to be empty.
func (b *backlog) next() *source { return b.turns[0].sources.Front() }

// served ends the turn of next, which waits again if it has more.
func (b *backlog) served(bytes int, more bool) {
	t := b.turns[0]
	b.turns, t.served = slices.Delete(b.turns, 0, 1), t.served+int64(bytes)
	if s := t.sources.PopFront(); more {
		t.sources.PushBack(s)
	}
	if t.sources.Len() > 0 {
		b.queue(t)
	} else if delete(b.byHolder, t.holder); b.empty() {
		*b = backlog{}
	}
}
