package secret

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/libp2p/go-libp2p/core/peer"
)

// A Directory is a node's private topics. The zero value is ready, and safe for concurrent use.
type Directory[T comparable] struct {
	mu      sync.Mutex // for writers
	serial  uint64
	entries atomic.Pointer[entries[T]] // never changed, only replaced
}

// entries are in the order of their serials.
type entries[T any] []entry[T]

type entry[T any] struct {
	serial uint64
	names  Names
	topic  T
}

func (all entries[T]) search(serial uint64) (int, bool) {
	return slices.BinarySearchFunc(all, serial, func(e entry[T], serial uint64) int { return cmp.Compare(e.serial, serial) })
}

func (d *Directory[T]) load() entries[T] {
	if all := d.entries.Load(); all != nil {
		return *all
	}
	return nil
}

// Add lists a private topic.
func (d *Directory[T]) Add(topic T, names Names) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.serial++
	d.entries.Store(new(append(slices.Clip(d.load()), entry[T]{d.serial, names, topic})))
}

// Remove undoes Add, if there was one.
func (d *Directory[T]) Remove(topic T) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.entries.Store(new(slices.DeleteFunc(slices.Clone(d.load()), func(e entry[T]) bool { return e.topic == topic })))
}

// A Match says what a frame's name proves.
type Match uint8

// The matches.
const (
	None   Match = iota // it is no private topic's
	Echo                // it is the name that we send to the peer, and proves nothing
	Proven              // the peer holds the secret
)

// An Index finds the private topics that one peer names. It works out each topic's names
// once, so that a frame costs one look-up whatever it names. It is for one goroutine.
type Index[T comparable] struct {
	directory    *Directory[T]
	self, remote peer.ID
	seen         uint64 // the latest serial in known
	known        map[spelling]reference
}

type spelling [2 * tagSize]byte

// A reference has no pointer, so that a quiet stream keeps no ended topic alive.
type reference struct {
	serial uint64
	match  Match
}

// Index returns one for the frames that remote sends us.
func (d *Directory[T]) Index(self, remote peer.ID) Index[T] {
	return Index[T]{directory: d, self: self, remote: remote}
}

// Find returns the topic that a name stands for, unless the match is None.
func (x *Index[T]) Find(name string) (topic T, _ Match) {
	if len(name) != len(spelling{}) {
		return topic, None
	}
	all := x.directory.load()
	x.catchUp(all)
	ref := x.known[spelling([]byte(name))]
	if i, listed := all.search(ref.serial); listed {
		return all[i].topic, ref.match
	}
	return topic, None
}

// catchUp adds the topics that are new, and drops the ended ones once they are the majority.
func (x *Index[T]) catchUp(all entries[T]) {
	next, _ := all.search(x.seen + 1)
	for _, e := range all[next:] {
		if x.known == nil {
			x.known = make(map[spelling]reference)
		}
		x.known[spelling([]byte(e.names.Wire(x.remote, x.self)))] = reference{e.serial, Proven}
		x.known[spelling([]byte(e.names.Wire(x.self, x.remote)))] = reference{e.serial, Echo}
		x.seen = e.serial
	}
	if len(x.known) > 4*len(all) {
		maps.DeleteFunc(x.known, func(_ spelling, ref reference) bool {
			_, listed := all.search(ref.serial)
			return !listed
		})
	}
}
