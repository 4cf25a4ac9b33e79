package topic

import (
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	maxWrite = 8 << 20
	// idleWrite is how often an idle topic saves its position, and lets the disk age.
	idleWrite = time.Minute
	// A keeper reads for maxReaders peers at once, counting those whose pages are still queued.
	maxReaders, maxFetchers = 16, 256
	// hungTimeouts is how long a write may take, behind a compaction perhaps, before the disk counts as failing.
	hungTimeouts = 6
)

// A Disk keeps a topic. Each done is called once, within a later step, unless the topic has ended.
type Disk interface {
	// Write is called again only after its done. Nil means that it is synced.
	Write(w history.Write, done func(error))
	Read(q history.Query, done func(history.Page, error))
	// Queued returns how many bytes wait to be sent to a peer.
	Queued(p peer.ID) int
}

// Retention makes a node a keeper of the topic.
type Retention struct {
	Disk     Disk             // nil for none
	Position *cursor.Position // of its last write; nil for a new store
}

// retention is a keeper's part. The store is one more reader, so it catches up as any other
// does, and what arrives during one write goes into the next.
type retention struct {
	t    *Topic
	feed *Feed

	write   *history.Write // under way, or to be tried again; nil if there is none
	gaps    []cursor.Mark  // that it passes
	bytes   int
	writing bool
	writeAt instant   // when to try again, or to write with nothing new
	hungAt  instant   // when the write under way counts as failing
	err     error     // of the last write
	gapAt   time.Time // of the last gap, which the disk may not know of yet

	synced, unstored cursor.Position // how far each source is on the disk, and the end of its last gap
	// The position that we save is some seconds old. After a crash we then get our last
	// messages again, and can confirm them to a publisher that has not heard of it.
	saved, fresh []byte
	freshAt      instant

	fetchers []*fetcher
}

// A fetcher is a peer that we serve, neighbour or not.
type fetcher struct {
	id      peer.ID
	reading int
	askedAt instant
}

func (r *retention) Wake()      {}
func (r *retention) Gone() bool { return false }

func (t *Topic) startRetaining() {
	r := &retention{t: t}
	t.retention = r
	live := t.readers.open(nil, nil)
	live.state, live.reader, live.whole = keepingUp, r, true
	r.feed = t.newFeed(live, Start{Replay: t.cfg.Replay, Position: t.cfg.Retention.Position})
	r.feed.merges, r.feed.wholeBatches = true, true
	if r.fresh = r.feed.Cursor(cursor.Mark{}); !r.feed.resumed {
		r.gapAt = t.wallAt(0)
		r.write = &history.Write{Cursor: r.fresh, Incomplete: r.gapAt}
	}
	r.saved = r.fresh
}

// Members returns some to join through after a restart.
func (t *Topic) Members() []wire.Contact { return t.view.Known() }

// linkUp has a write come soon, which saves the members' addresses.
func (r *retention) linkUp() {
	if r != nil {
		r.writeAt = min(r.writeAt, r.t.now+time.Second)
	}
}

// busy reports whether anything has yet to reach a disk that works.
func (r *retention) busy() bool {
	return r != nil && r.err == nil && (r.write != nil || r.feed.phase == following && r.feed.Ready())
}

// DiskError returns why the last write failed, or nil. It may be called at any time.
func (t *Topic) DiskError() error {
	if t.retention == nil {
		return nil
	}
	return t.retention.err
}

func (r *retention) advance() {
	t := r.t
	if r.write == nil && (r.feed.Ready() || t.now >= r.writeAt) {
		r.gather()
	}
	if r.write != nil && !r.writing && (r.err == nil || t.now >= r.writeAt) {
		r.writing, r.hungAt = true, t.now+hungTimeouts*t.cfg.Timeout
		t.cfg.Retention.Disk.Write(*r.write, r.written)
	}
	if r.writing && r.err == nil && t.now >= r.hungAt {
		r.err = fmt.Errorf("the datastore has not finished a write in %v", hungTimeouts*t.cfg.Timeout)
		r.feed.live.lag()
	}
	r.fetchers = slices.DeleteFunc(r.fetchers, func(f *fetcher) bool {
		idle := f.reading == 0 && t.now >= f.askedAt+t.cfg.Timeout
		if idle {
			t.letGo(usedToServe, f.id)
		}
		return idle
	})
}

func (r *retention) gather() {
	t, w := r.t, new(history.Write)
	// The disk takes nothing of a source before its last record. So what this write passes over
	// must not come again after a crash, or we would confirm it.
	passesOver, seen := false, make(map[batch.Source]bool)
	for r.bytes < min(maxWrite, t.tree.Allowance()) && r.feed.Ready() {
		switch e := r.feed.Take(); {
		case e.Kind == Messages:
			w.Records, r.bytes = append(w.Records, history.Record{Batch: e.Batch, Born: t.wallAt(e.born)}), r.bytes+e.Batch.Cost()
			_, known := r.synced.Reached(e.Source)
			passesOver = passesOver || e.Batch.Stubs > 0 || e.First > 1 && !known && !seen[e.Source]
			if seen[e.Source] = true; e.at == 0 && e.Batch.Stubs > 0 { // The history may have the payloads that this keeper's copy lacks.
				r.gaps = append(r.gaps, cursor.Mark{Source: e.Source, Seq: e.last()})
			}
		case e.Kind.IsGap():
			r.gapAt, passesOver = t.wallAt(t.now), true
			if w.Incomplete, r.bytes = r.gapAt, r.bytes+eventCost; e.First > 0 {
				r.gaps = append(r.gaps, cursor.Mark{Source: e.Source, Seq: e.last()})
			}
		}
	}
	if r.bytes == 0 && t.now < r.writeAt {
		return
	}
	if passesOver || t.now >= r.freshAt+t.cfg.Timeout/2 {
		r.saved, r.fresh, r.freshAt = r.fresh, r.feed.Cursor(cursor.Mark{}), t.now
	}
	if passesOver {
		r.saved = r.fresh
	}
	w.Cursor, r.write = r.saved, w
}

// seal has the next write save the position as it is, for a leave.
func (r *retention) seal() {
	if r != nil {
		r.fresh, r.freshAt, r.writeAt = r.feed.Cursor(cursor.Mark{}), r.t.now, r.t.now
		if r.write == nil {
			r.write = &history.Write{Cursor: r.fresh}
		}
		r.saved = r.fresh
		r.advance()
	}
}

func (r *retention) written(err error) {
	t := r.t
	if r.writing, r.err = false, err; err != nil {
		r.writeAt = t.now + t.cfg.Timeout/10
		r.feed.live.lag()
		return
	}
	marks := r.gaps
	for _, record := range r.write.Records {
		b := record.Batch
		if seq, _ := r.synced.Reached(b.Source); seq+1 < b.First {
			r.unstored.Advance(cursor.Mark{Source: b.Source, Seq: b.First - 1})
		}
		marks = append(marks, cursor.Mark{Source: b.Source, Seq: b.Last()})
		r.synced.Advance(marks[len(marks)-1])
	}
	for _, gap := range r.gaps {
		r.unstored.Advance(gap)
		r.synced.Advance(gap)
	}
	r.write, r.gaps, r.bytes, r.writeAt = nil, nil, 0, t.now+idleWrite
	for _, m := range marks {
		t.tree.Synced(t.time(), m.Source)
	}
}

func (e treeEnv) Stored(s batch.Source) (after, through uint64) {
	r := e.t.retention
	after, _ = r.unstored.Reached(s)
	through, _ = r.synced.Reached(s)
	return after, through
}

func (r *retention) deadline() instant {
	at := never
	if r == nil {
		return at
	}
	if at = r.t.keepers.advertAt; !r.writing {
		at = min(at, r.writeAt)
	} else if r.err == nil {
		at = min(at, r.hungAt)
	}
	for _, f := range r.fetchers {
		if f.reading == 0 {
			at = min(at, f.askedAt+r.t.cfg.Timeout)
		}
	}
	return at
}

// onFetch serves any peer that we would admit. One that does not read what it gets is sent no more.
func (t *Topic) onFetch(from wire.Contact, m wire.Fetch) {
	r := t.retention
	if r == nil || t.shuns(from.ID) {
		t.sendFor(usedToServe, from, wire.Page{ID: m.ID})
		t.letGo(usedToServe, from.ID)
		return
	}
	disk, others := t.cfg.Retention.Disk, 0
	var f *fetcher
	for _, other := range r.fetchers {
		if other.id == from.ID {
			f = other
		} else if other.reading > 0 || disk.Queued(other.id) > batch.PieceSize {
			others++
		}
	}
	if f == nil && len(r.fetchers) < maxFetchers {
		f = &fetcher{id: from.ID}
		r.fetchers = append(r.fetchers, f)
	}
	if f == nil || f.reading > 1 || others >= maxReaders || disk.Queued(from.ID) > maxPage+batch.MaxBytes {
		if t.sendFor(usedToServe, from, wire.Page{ID: m.ID, Busy: true}); f == nil {
			t.letGo(usedToServe, from.ID)
		}
		return
	}
	t.uses[from.ID] |= usedToServe
	f.reading, f.askedAt = f.reading+1, t.now
	r.read(m, false, func(answer wire.Message) {
		if _, first := answer.(wire.Page); first {
			f.reading, f.askedAt = f.reading-1, t.now
		}
		if t.uses[from.ID]&usedToServe != 0 { // Otherwise its stream has failed since.
			t.env.Send(from, answer)
		}
	})
}

// read answers a Fetch with a Page, and then the batches that this announces.
func (r *retention) read(m wire.Fetch, local bool, answer func(wire.Message)) {
	t, f := r.t, r.feed
	// While the store may be behind by more than the neighbours hold, it vouches for nothing. A scan
	// waits for that to end, unless we may be waiting for its sender. Our own reader asks again once we have a link.
	unsure := f.phase == scanning || t.past.doubts || r.err != nil
	behind := f.repair != nil || f.caughtUpDue && (t.past.linked || !local)
	if behind && !unsure && m.Source.Publisher == "" {
		answer(wire.Page{ID: m.ID, Busy: true})
		return
	}
	q := history.Query{Source: m.Source, After: m.After, Through: m.Through, Since: t.wallAt(t.now - m.Age), Bytes: min(max(m.Bytes, 1), maxPage)}
	t.cfg.Retention.Disk.Read(q, func(p history.Page, err error) {
		now := t.wallAt(t.now)
		page := wire.Page{ID: m.ID, Count: len(p.Records), Next: p.Next}
		if err == nil && !unsure {
			page.Complete = max(min(now.Sub(p.Incomplete), now.Sub(r.gapAt), wire.MaxAge), 0)
		}
		answer(page)
		for _, record := range p.Records {
			answer(wire.Stored{ID: m.ID, Batch: record.Batch, Age: min(max(now.Sub(record.Born), 0), wire.MaxAge)})
		}
	})
}

func (r *retention) held() int {
	if r == nil {
		return 0
	}
	return r.bytes
}
