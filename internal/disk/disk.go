// Package disk is the command's datastore: a LevelDB in a folder, with large values beside it. The library does not import it.
//
// Every write is atomic, and synced before it returns.
package disk

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/ipfs/go-datastore/query"
	"github.com/syndtr/goleveldb/leveldb"
	lderrors "github.com/syndtr/goleveldb/leveldb/errors"
	"github.com/syndtr/goleveldb/leveldb/filter"
	"github.com/syndtr/goleveldb/leveldb/opt"
	"github.com/syndtr/goleveldb/leveldb/storage"
	"github.com/syndtr/goleveldb/leveldb/util"
)

const (
	tableSize = 8 << 20
	// LevelDB's manifest grows until the next opening, which has to read it.
	reopenBytes = 16 << 30
	retryPause  = time.Second
)

var options = opt.Options{
	WriteBuffer:         8 << 20,
	BlockCacheCapacity:  8 << 20,
	BlockSize:           16 << 10,
	CompactionTableSize: tableSize,
	// Each flush is merged with much of level 1, so that is kept small. Below it, tables of records only move.
	CompactionTotalSizeMultiplierPerLevel: []float64{1, 1, 25, 250, 2500, 25000, 250000},
	OpenFilesCacheCapacity:                128,
	Filter:                                filter.NewBloomFilter(10),
	Compression:                           opt.NoCompression,
	DisableSeeksCompaction:                true,
	DisableLargeBatchTransaction:          true,
	// Not StrictCompaction, by which one bad block would stop all writing for good.
	Strict: opt.StrictJournalChecksum | opt.StrictBlockChecksum | opt.StrictReader,
}

// lenient iterators leave out damaged blocks.
var lenient = &opt.ReadOptions{DontFillCache: true, Strict: opt.StrictOverride}

type store struct {
	dir   string
	files storage.Storage

	writing sync.Mutex // comes before mu, and guards the next four
	failure error      // of the last write
	retry   time.Time
	written int64 // since the last opening
	tail    tail

	mu sync.RWMutex // either lock lets one use db, and replacing it takes both
	db *leveldb.DB
}

// Open opens the store in a folder, or makes one if the folder is missing or empty. The caller must close it.
func Open(dir string) (datastore.Batching, error) {
	files, err := openFolder(dir)
	if err != nil {
		return nil, explain(dir, err)
	}
	s := &store{dir: dir, files: files}
	if err := s.open(); err != nil {
		return nil, explain(dir, errors.Join(err, files.Close()))
	}
	return s, nil
}

func (s *store) open() error {
	db, err := leveldb.Open(s.files, &options)
	if lderrors.IsCorrupted(err) {
		db, err = leveldb.Recover(s.files, &options)
	}
	if err == nil {
		s.db, s.written = db, 0
	}
	return err
}

// reopen is the only way to make LevelDB write again once its journal has failed. If it still cannot, it may yet read.
func (s *store) reopen() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.db.Close() // All that was confirmed is synced.
	err := s.open()
	if err != nil {
		readOnly := options
		readOnly.ReadOnly = true
		if db, err := leveldb.Open(s.files, &readOnly); err == nil {
			s.db = db
		}
	}
	return err
}

// write adds values to a batch, and commits it. The caller holds s.writing.
func (s *store) write(b *leveldb.Batch, values map[string][]byte) error {
	if s.failure != nil && time.Now().Before(s.retry) {
		return s.failure
	}
	var err error
	if s.failure != nil || s.written > reopenBytes {
		err = s.reopen()
	}
	// The archive's keys fall with time, so this is the order in which they are read, and the kernel can read ahead.
	for _, key := range slices.Backward(slices.Sorted(maps.Keys(values))) {
		if err == nil {
			err = s.put(b, []byte(key), values[key])
		}
	}
	if err == nil {
		err = s.tail.sync()
	}
	if err == nil {
		s.written += int64(len(b.Dump()))
		err = s.db.Write(b, &opt.WriteOptions{Sync: true})
	}
	if s.failure = nil; err != nil {
		s.tail.close()
		s.failure, s.retry = explain(s.dir, err), time.Now().Add(retryPause)
	}
	return s.failure
}

func (s *store) Close() error {
	s.writing.Lock()
	defer s.writing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failure, s.retry = explain(s.dir, leveldb.ErrClosed), time.Now().AddDate(100, 0, 0)
	s.tail.close()
	return errors.Join(s.db.Close(), s.files.Close())
}

func (s *store) Sync(context.Context, datastore.Key) error { return nil }

func (s *store) Get(_ context.Context, key datastore.Key) ([]byte, error) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	value, err := s.get(key.Bytes())
	if errors.Is(err, fs.ErrNotExist) { // A sweep has just moved it.
		value, err = s.get(key.Bytes())
	}
	if errors.Is(err, leveldb.ErrNotFound) {
		return nil, datastore.ErrNotFound
	} else if err != nil {
		return nil, explain(s.dir, err)
	}
	return value, nil
}

func (s *store) get(key []byte) ([]byte, error) {
	held, err := s.db.Get(key, nil)
	if err != nil {
		return nil, err
	}
	return s.resolve(held)
}

func (s *store) Has(ctx context.Context, key datastore.Key) (bool, error) {
	return datastore.GetBackedHas(ctx, s, key)
}

func (s *store) GetSize(ctx context.Context, key datastore.Key) (int, error) {
	return datastore.GetBackedSize(ctx, s, key)
}

// Query gathers all that is under the prefix at once, since no iterator would outlive a reopening. It leaves out what is damaged.
func (s *store) Query(_ context.Context, q query.Query) (query.Results, error) {
	prefix := datastore.NewKey(q.Prefix).String()
	if prefix != "/" {
		prefix += "/"
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	it := s.db.NewIterator(util.BytesPrefix([]byte(prefix)), lenient)
	defer it.Release()
	var entries []query.Entry
	for it.Next() {
		value, err := s.resolve(bytes.Clone(it.Value()))
		if err != nil {
			if value, err = s.get(it.Key()); err != nil {
				continue
			}
		}
		entry := query.Entry{Key: string(it.Key()), Size: len(value)}
		if !q.KeysOnly {
			entry.Value = value
		}
		entries = append(entries, entry)
	}
	if err := it.Error(); err != nil {
		return nil, explain(s.dir, err)
	}
	rest := q
	rest.Prefix = ""
	return query.NaiveQueryApply(rest, query.ResultsWithEntries(q, entries)), nil
}

func (s *store) Put(ctx context.Context, key datastore.Key, value []byte) error {
	return (&batch{store: s, values: map[string][]byte{key.String(): value}}).Commit(ctx)
}

func (s *store) Delete(ctx context.Context, key datastore.Key) error {
	return (&batch{store: s, deleted: []string{key.String()}}).Commit(ctx)
}

func (s *store) Batch(context.Context) (datastore.Batch, error) {
	return &batch{store: s, values: map[string][]byte{}}, nil
}

type batch struct {
	store   *store
	deleted []string // before the values are put
	values  map[string][]byte
}

func (b *batch) Put(_ context.Context, key datastore.Key, value []byte) error {
	b.values[key.String()] = value
	return nil
}

func (b *batch) Delete(_ context.Context, key datastore.Key) error {
	delete(b.values, key.String())
	b.deleted = append(b.deleted, key.String())
	return nil
}

func (b *batch) Commit(context.Context) error {
	size := 0
	for key, value := range b.values {
		if size += 2*len(key) + 64; len(value) < largeValue {
			size += len(value)
		}
	}
	out := leveldb.MakeBatch(size)
	for _, key := range b.deleted {
		out.Delete([]byte(key))
	}
	noteGarbage(out, b.deleted)
	b.store.writing.Lock()
	defer b.store.writing.Unlock()
	return b.store.write(out, b.values)
}
