package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
)

var errDisk = errors.New("the disk fails")

// A disk outlives the nodes that use it, one at a time. It holds only what is synced.
type disk struct {
	latency  time.Duration // the longest that a read or a write takes
	age      time.Duration
	capacity int
	pageSize int // in records
	failing  bool

	user       *node
	since      instant // its first use
	records    []history.Record
	evicted    int // how many came before those
	bytes      int
	reached    map[batch.Source]uint64
	cursor     []byte
	incomplete time.Time
}

// mount makes a new node a keeper.
func (d *disk) mount(n *node, cfg *topic.Config) {
	if d.user == nil {
		d.since, d.reached = n.w.now, map[batch.Source]uint64{}
	}
	d.user, n.disk = n, d
	cfg.Retention = topic.Retention{Disk: drive{d, n}, Position: n.w.decode(d.cursor)}
}

// A drive is one node's use of a disk.
type drive struct {
	*disk
	n *node
}

// Write is lost if the node ends before the sync. One that ends just after it never hears of it.
func (d drive) Write(write history.Write, done func(error)) {
	w := d.n.w
	w.after(w.upTo(d.latency), func() {
		var err error
		if d.failing {
			err = errDisk
		} else if d.n.state == running {
			d.sync(write)
		}
		w.after(w.upTo(d.latency)/4, func() { d.n.step(func() { done(err) }) })
	})
}

func (d drive) sync(write history.Write) {
	d.cursor = write.Cursor
	d.lose(write.Incomplete)
	for _, r := range write.Records {
		if b := r.Batch; b.Last() > d.reached[b.Source] {
			d.records = append(d.records, history.Record{Batch: b.Plain().With(nil), Born: r.Born})
			d.reached[b.Source], d.bytes = b.Last(), d.bytes+len(b.Body)
			d.n.w.account.synced(d.disk, b)
		}
	}
	for len(d.records) > 0 && (d.bytes > d.capacity || d.n.w.time().Sub(d.records[0].Born) > d.age) {
		d.lose(d.records[0].Born)
		d.records, d.evicted, d.bytes = d.records[1:], d.evicted+1, d.bytes-len(d.records[0].Batch.Body)
	}
}

func (d *disk) lose(born time.Time) {
	if born.After(d.incomplete) {
		d.incomplete = born
	}
}

func (d drive) Read(q history.Query, done func(history.Page, error)) {
	page, err := d.page(q), error(nil)
	if d.failing && d.n.w.rand.IntN(2) == 0 {
		page, err = history.Page{}, errDisk
	}
	d.n.w.after(d.n.w.upTo(d.latency), func() { d.n.step(func() { done(page, err) }) })
}

func (d drive) page(q history.Query) history.Page {
	page, all, start := history.Page{Incomplete: d.incomplete}, q.Source == batch.Source{}, 0
	if all && q.After > 0 {
		start = max(int(q.After)-d.evicted, 0)
	} else if all {
		start = slices.IndexFunc(d.records, func(r history.Record) bool { return !r.Born.Before(q.Since) })
	}
	for i, cost := start, 0; i >= 0 && i < len(d.records); i++ {
		r := d.records[i]
		if b := r.Batch; !all && (b.Source != q.Source || b.Last() <= q.After || b.First > q.Through) {
			continue
		}
		if cost >= q.Bytes || len(page.Records) == d.pageSize {
			if page.Next = uint64(d.evicted + i); !all {
				page.Next = page.Records[len(page.Records)-1].Batch.Last()
			}
			break
		}
		r.Batch = d.n.filter.Take(r.Batch)
		page.Records, cost = append(page.Records, r), cost+r.Batch.Cost()
	}
	return page
}

func (d drive) Queued(p peer.ID) int {
	if e := d.n.endTo(p); e != nil {
		return e.queued
	}
	return 0
}

// decode returns nil for an empty cursor.
func (w *world) decode(encoded []byte) *cursor.Position {
	if len(encoded) == 0 {
		return nil
	}
	p, err := cursor.Decode(cursor.Tag{}, encoded)
	if err != nil {
		w.violated("a cursor does not open: %v", err)
	}
	return &p
}
