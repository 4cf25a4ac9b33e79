package driver

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/archive"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A Store lends each topic its log, to one user at a time.
type Store struct {
	archive *archive.Store
	log     *fault.PeerLog

	mu   sync.Mutex
	lent map[string]chan struct{} // closed when the log is given back
}

// OpenStore checks that a datastore is one that we can use.
func OpenStore(ctx context.Context, ds datastore.Batching, log *fault.PeerLog) (*Store, error) {
	a, err := archive.Open(ctx, ds)
	return &Store{archive: a, log: log, lent: make(map[string]chan struct{})}, err
}

// A Disk is one topic's log. It is a [topic.Disk] once a Topic has been made with it.
type Disk struct {
	Position *cursor.Position // nil for a new log
	Members  []peer.AddrInfo

	store *Store
	name  string
	log   *archive.Log
	topic *Topic
	users sync.WaitGroup

	writing sync.Mutex // for Write and Trim
	// The topic's lock guards these.
	trimming bool
	savedAt  time.Time
}

// Disk opens the log of the topic that is signed under a name. It waits for an earlier user to leave.
func (s *Store) Disk(ctx context.Context, name string, age time.Duration, bytes int64) (*Disk, error) {
	for {
		s.mu.Lock()
		returned, lent := s.lent[name]
		if !lent {
			s.lent[name] = make(chan struct{})
		}
		s.mu.Unlock()
		if !lent {
			break
		}
		if task.Await(ctx, returned) != nil {
			return nil, errors.New("an earlier Join of the topic is still using the store")
		}
	}
	d := &Disk{store: s, name: name}
	if err := d.open(ctx, age, bytes); err != nil {
		d.Close()
		return nil, fmt.Errorf("the store: %w", err)
	}
	return d, nil
}

func (d *Disk) open(ctx context.Context, age time.Duration, bytes int64) (err error) {
	if d.log, err = d.store.archive.Topic(ctx, d.name, age, bytes); err != nil {
		return err
	}
	// With a damaged position we go on as a new keeper would, and vouch for nothing earlier.
	if p, err := cursor.Decode(cursor.TagOf(d.name), d.log.Cursor()); err == nil {
		d.Position = &p
	}
	records, err := d.log.Contacts(ctx)
	for _, record := range records {
		if c, ok := wire.OpenRecord(record); ok {
			d.Members = append(d.Members, peer.AddrInfo{ID: c.ID, Addrs: c.Addrs()})
		}
	}
	return err
}

// Close gives the log back, once nothing is using it.
func (d *Disk) Close() {
	d.users.Wait()
	d.store.mu.Lock()
	defer d.store.mu.Unlock()
	close(d.store.lent[d.name])
	delete(d.store.lent, d.name)
}

func (d *Disk) use(f func()) {
	d.users.Add(1)
	d.topic.Tasks.Go(func() {
		defer d.users.Done()
		f()
	})
}

func (d *Disk) note(err error) {
	if err != nil && d.topic.ctx.Err() == nil {
		d.store.log.StoreError(d.topic.cfg.Name, err)
	}
}

// Write also saves the members' addresses, and has the retention enforced.
func (d *Disk) Write(w history.Write, done func(error)) {
	t := d.topic
	var members [][]byte
	if t.now.Sub(d.savedAt) >= 10*time.Second || len(w.Records) == 0 {
		for _, c := range t.core.Members() {
			members, d.savedAt = append(members, c.Record.Envelope), t.now
		}
	}
	d.use(func() {
		d.writing.Lock()
		if len(members) > 0 {
			d.note(d.log.SaveContacts(t.ctx, members))
		}
		err := d.log.Write(t.ctx, w)
		d.writing.Unlock()
		d.note(err)
		t.Step(func() {
			if done(err); !d.trimming {
				d.trimming = true
				d.use(d.trim)
			}
		})
	})
}

func (d *Disk) trim() {
	t := d.topic
	for again := true; again && t.ctx.Err() == nil; {
		var err error
		d.writing.Lock()
		again, err = d.log.Trim(t.ctx, time.Now())
		d.writing.Unlock()
		d.note(err)
		again = again && err == nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	d.trimming = false
}

// Read leaves out the payloads that we do not take now, whatever we did when they were written.
func (d *Disk) Read(q history.Query, done func(history.Page, error)) {
	t := d.topic
	d.use(func() {
		page, err := d.log.Read(t.ctx, q)
		d.note(err)
		for i, r := range page.Records {
			page.Records[i].Batch = t.cfg.Filter.Take(r.Batch)
		}
		t.Step(func() { done(page, err) })
	})
}

// Queued returns the bytes of stored batches that wait for a peer.
func (d *Disk) Queued(id peer.ID) int {
	if p := d.topic.peers.byID[id]; p != nil {
		return p.Queued()
	}
	return 0
}

// StoredBytes returns the size of the topic's log, or 0 if it has none.
func (t *Topic) StoredBytes() int64 {
	if t.cfg.Disk == nil {
		return 0
	}
	return t.cfg.Disk.log.Size()
}
