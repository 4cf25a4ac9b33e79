package archive_test

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/ipfs/go-datastore"
	"github.com/ipfs/go-datastore/query"
)

var (
	errFull   = errors.New("no space left")
	errBroken = errors.New("input/output error")
)

// faulty is a datastore in memory whose batches are neither atomic nor ordered, and last only once synced.
type faulty struct {
	datastore.Batching // what the archive does not call

	mu           sync.Mutex
	live, synced map[string][]byte
	dirty        map[string]bool
	rand         *rand.Rand
	size         int

	capacity                 int // 0 for no limit
	tear, failSync, failGets bool
	badKey                   string
	gets, syncs, collections int
}

func newFaulty(seed uint64) *faulty {
	return &faulty{live: map[string][]byte{}, synced: map[string][]byte{}, dirty: map[string]bool{}, rand: rand.New(rand.NewPCG(seed, 0))}
}

func store(m map[string][]byte, key string, value []byte) {
	if m[key] = value; value == nil {
		delete(m, key)
	}
}

func (f *faulty) set(key string, value []byte) {
	f.size += len(value) - len(f.live[key])
	store(f.live, key, value)
	f.dirty[key] = true
}

// crash keeps a random part of what was not synced.
func (f *faulty) crash() {
	odds := f.rand.Float64() * 1.3
	for _, key := range slices.Sorted(maps.Keys(f.dirty)) {
		if f.rand.Float64() > odds {
			f.set(key, f.synced[key])
		}
		store(f.synced, key, f.live[key])
	}
	clear(f.dirty)
}

func (f *faulty) keys(part string) (keys []string) {
	for key := range f.live {
		if strings.Contains(key, part) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (f *faulty) corrupt(key string) {
	value := slices.Clone(f.live[key])
	value[f.rand.IntN(len(value))] ^= 1 << f.rand.IntN(8)
	f.set(key, value)
}

func (f *faulty) clone() *faulty {
	c := newFaulty(f.rand.Uint64())
	c.live, c.size = maps.Clone(f.live), f.size
	return c
}

func (f *faulty) Get(_ context.Context, key datastore.Key) ([]byte, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.gets++
	if f.failGets || key.String() == f.badKey {
		return nil, errBroken
	}
	if value, ok := f.live[key.String()]; ok {
		return value, nil
	}
	return nil, datastore.ErrNotFound
}

func (f *faulty) Query(_ context.Context, q query.Query) (query.Results, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var entries []query.Entry
	for key, value := range f.live {
		if strings.HasPrefix(key, q.Prefix+"/") {
			entries = append(entries, query.Entry{Key: key, Value: value})
		}
	}
	return query.ResultsWithEntries(q, entries), nil
}

func (f *faulty) Put(ctx context.Context, key datastore.Key, value []byte) error {
	return faultyBatch{f, map[string][]byte{key.String(): value}}.Commit(ctx)
}

func (f *faulty) Sync(_ context.Context, prefix datastore.Key) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.syncs++; f.failSync {
		return errBroken
	}
	for key := range f.dirty {
		if strings.HasPrefix(key+"/", prefix.String()+"/") {
			store(f.synced, key, f.live[key])
			delete(f.dirty, key)
		}
	}
	return nil
}

func (f *faulty) CollectGarbage(context.Context) error {
	f.collections++
	return nil
}

func (f *faulty) Batch(context.Context) (datastore.Batch, error) {
	return faultyBatch{f, map[string][]byte{}}, nil
}

type faultyBatch struct {
	f      *faulty
	values map[string][]byte
}

func (b faultyBatch) Put(_ context.Context, key datastore.Key, value []byte) error {
	b.values[key.String()] = value
	return nil
}

func (b faultyBatch) Delete(ctx context.Context, key datastore.Key) error {
	return b.Put(ctx, key, nil)
}

func (b faultyBatch) Commit(context.Context) (err error) {
	f := b.f
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, value := range b.values {
		if value != nil && f.capacity > 0 && f.size >= f.capacity {
			return errFull
		}
	}
	for _, key := range slices.Sorted(maps.Keys(b.values)) {
		if f.tear && f.rand.IntN(4) == 0 {
			err = errBroken
		} else {
			f.set(key, b.values[key])
		}
	}
	return err
}
