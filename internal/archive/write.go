package archive

import (
	"context"
	"fmt"
	"slices"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

// Write stores w, and returns nil once it is durable. It skips a record that does not end after
// all that it holds of the source. After an error the log is as it was, though a restart may find w whole.
func (l *Log) Write(ctx context.Context, w history.Write) error {
	if err := l.write(ctx, w); err != nil {
		return fmt.Errorf("writing to the store: %w", err)
	}
	return nil
}

func (l *Log) write(ctx context.Context, w history.Write) error {
	e := l.edit()
	e.cursor, e.incomplete = slices.Clone(w.Cursor), max(e.incomplete, stampOf(w.Incomplete))
	for _, r := range w.Records {
		if err := e.add(ctx, r); err != nil {
			return err
		}
	}
	return e.finish(ctx)
}

// An edit is a commit in the making. It leaves the log alone until it is durable.
type edit struct {
	commit
	log       *Log
	records   changes
	summaries map[uint64][]entry
	sources   map[sourceID]*source // nil for one that has no records
	removed   []uint64             // places
}

func (l *Log) edit() *edit {
	return &edit{commit{head: l.head, changes: changes{}}, l, changes{}, map[uint64][]entry{}, map[sourceID]*source{}, nil}
}

func (e *edit) source(ctx context.Context, id sourceID) (*source, error) {
	if s, ok := e.sources[id]; ok {
		return s, nil
	}
	s, ok, err := e.log.source(ctx, id)
	if e.sources[id] = nil; ok {
		e.sources[id] = &s
	}
	return e.sources[id], err
}

func (e *edit) summary(ctx context.Context, id uint64) ([]entry, error) {
	entries, ok := e.summaries[id]
	i, exists := e.log.find(id)
	if ok || !exists {
		return entries, nil
	}
	entries, rebuilt, err := e.log.summary(ctx, e.log.segments[i])
	if rebuilt {
		e.summaries[id] = entries
		e.log.drifted = e.log.drifted || summarize(id, entries).bytes != e.log.segments[i].bytes
	}
	return entries, err
}

func (e *edit) add(ctx context.Context, r history.Record) error {
	b, segment := r.Batch, e.next/segmentPlaces
	if err := b.Check(); err != nil {
		return err
	}
	id := identify(b.Source, b.Direct)
	s, err := e.source(ctx, id)
	switch {
	case err != nil:
		return err
	case s == nil:
		s = &source{account: e.accounts.assign(b.Publisher)}
		e.sources[id] = s
	case b.Last() <= s.last:
		return nil
	case s.segment != segment:
		name := stopName(id, s.hi)
		e.changes[name] = s.stop.encode(name)
		s.hi++
	}
	s.stop, s.due = stop{segment, b.Last()}, max(s.due, stampOf(r.Born))

	entries, err := e.summary(ctx, segment)
	if err != nil {
		return err
	}
	at := entry{place: e.next, account: s.account, source: id, first: b.First, last: b.Last(), due: s.due}
	value := encodeRecord(r, at)
	at.size = sizeOf(value[:len(value)-4])
	e.records[recordName(at.place)], e.summaries[segment] = value, append(entries, at)
	e.sums = append(e.sums, sumOf(value))
	e.accounts.charge(at)
	e.next, e.latest = e.next+1, max(e.latest, at.due)
	return nil
}

// finish writes one batch: the new records, the commit, and the changes of the commit before.
// Whichever part of it a crash leaves, no key in use has changed but as a durable commit says.
func (e *edit) finish(ctx context.Context) error {
	l := e.log
	if l.recovered {
		if err := l.settle(ctx); err != nil {
			return err
		}
	}
	var segments []segment
	for id, entries := range e.summaries {
		s := summarize(id, entries)
		segments = append(segments, s)
		if e.changes[summaryName(id)], e.changes[segmentName(id)] = nil, nil; len(entries) > 0 {
			e.changes[summaryName(id)], e.changes[segmentName(id)] = encodeSummary(id, entries), s.encode()
		}
	}
	for id, s := range e.sources {
		name := sourceName(id)
		if e.changes[name] = nil; s != nil {
			e.changes[name] = s.encode(name)
		}
	}
	e.generation++
	e.incomplete = max(e.incomplete, stamp(l.damage.Load()))
	all := e.records
	all[commitName(e.generation)] = e.encode()
	for name, value := range l.pending {
		if _, again := e.changes[name]; !again {
			all[name] = value
		}
	}
	if err := l.save(ctx, all); err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	l.fresh, l.head, l.pending = l.head.next, e.head, e.changes
	l.size.Store(l.head.accounts.total())
	for _, s := range segments {
		switch i, exists := l.find(s.id); {
		case exists && s.bytes == 0:
			l.segments = slices.Delete(l.segments, i, i+1)
		case exists:
			l.segments[i] = s
		case s.bytes > 0:
			l.segments = slices.Insert(l.segments, i, s)
		}
	}
	return nil
}

// settle makes the pending changes now.
func (l *Log) settle(ctx context.Context) error {
	if err := l.save(ctx, l.pending); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending, l.recovered = nil, false
	return nil
}
