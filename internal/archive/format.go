package archive

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

// This file is version 1 of the format. Whatever changes here must still open the sample in testdata.

const (
	segmentPlaces = 256
	overhead      = 160 // about what a record's key, its line in a summary and its index take
	contactsName  = "contacts"
	segmentFolder = "g"
)

func commitName(generation uint64) string   { return fmt.Sprintf("commit%d", generation%2) }
func segmentName(id uint64) string          { return fmt.Sprintf("%s/%016x", segmentFolder, id) }
func sourceName(id sourceID) string         { return fmt.Sprintf("i/%x", id[:]) }
func stopName(id sourceID, n uint64) string { return fmt.Sprintf("i/%x-%x", id[:], n) }
func summaryName(id uint64) string          { return fmt.Sprintf("m/%016x", id) }

// recordName sorts after all else, and the newest first. So what an LSM flushes spans
// no older record, and it can move those down its levels without rewriting them.
func recordName(place uint64) string { return fmt.Sprintf("r/%016x", ^place) }

// A stamp is a time in Unix nanoseconds, or 0 for none.
type stamp uint64

func stampOf(t time.Time) stamp {
	switch {
	case t.Unix() < 0:
		return 0
	case t.Unix() >= math.MaxInt64/int64(time.Second):
		return math.MaxInt64
	}
	return stamp(t.UnixNano())
}

func (s stamp) time() time.Time {
	if s == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(s))
}

type sourceID [16]byte

func identify(s batch.Source, direct bool) sourceID {
	e := encoder(nil)
	e.bytes([]byte(s.Publisher))
	e.uints(s.Epoch, flag(direct))
	sum := sha256.Sum256(e)
	return sourceID(sum[:16])
}

func flag(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

// An entry is a record's line in the summary of its segment.
type entry struct {
	place, account, size uint64
	source               sourceID
	first, last          uint64
	// due is the latest birth in the source up to this record, so that a source expires from its start.
	due stamp
}

func encodeRecord(r history.Record, at entry) []byte {
	b := r.Batch
	e := make(encoder, 0, len(b.Body)+len(b.Publisher)+len(b.Signature)+len(b.Key)+128)
	e.uints(at.account, uint64(at.due), uint64(stampOf(r.Born)), b.Epoch, flag(b.Direct), b.First,
		uint64(b.Count), uint64(b.Time), uint64(b.Stubs), uint64(b.Largest))
	for _, field := range [][]byte{[]byte(b.Publisher), b.Root[:], b.Signature, b.Key, b.Body} {
		e.bytes(field)
	}
	return e.seal(recordName(at.place))
}

// decodeRecord does not hash the payloads again: the checksum vouches for the root.
func decodeRecord(place uint64, value []byte) (history.Record, entry, error) {
	d, b := decoder{rest: value}, new(batch.Batch)
	at := entry{place: place, size: sizeOf(value), account: d.below(accounts), due: stamp(d.uint())}
	born := stamp(d.uint())
	b.Epoch, b.Direct, b.First = d.uint(), d.below(2) == 1, d.uint()
	b.Count, b.Time = uint32(d.below(batch.MaxCount+1)), int64(d.uint())
	b.Stubs, b.Largest = int(d.below(batch.MaxCount+1)), int(d.below(math.MaxInt32))
	b.Publisher = peer.ID(d.bytes())
	d.fill(b.Root[:])
	b.Signature, b.Key, b.Body = d.bytes(), d.bytes(), d.bytes()
	d.require(b.Check() == nil)
	at.source, at.first, at.last = identify(b.Source, b.Direct), b.First, b.Last()
	return history.Record{Batch: b, Born: born.time()}, at, d.end()
}

// sizeOf is what an unsealed record counts for in retention.
func sizeOf(value []byte) uint64 { return uint64(len(value)) + overhead }

func encodeSummary(id uint64, entries []entry) []byte {
	e := make(encoder, 0, 48*len(entries))
	for _, at := range entries {
		e.uints(at.place%segmentPlaces, at.account, at.size, at.first, at.last-at.first, uint64(at.due))
		e.bytes(at.source[:])
	}
	return e.seal(summaryName(id))
}

func decodeSummary(id uint64, value []byte) ([]entry, error) {
	d, entries := decoder{rest: value}, make([]entry, 0, segmentPlaces)
	for len(d.rest) > 0 && len(entries) < segmentPlaces {
		at := entry{place: id*segmentPlaces + d.below(segmentPlaces), account: d.below(accounts), size: d.uint(), first: d.uint()}
		at.last, at.due = at.first+d.uint(), stamp(d.uint())
		d.fill(at.source[:])
		entries = append(entries, at)
	}
	return entries, d.end()
}

// A segment is all that stays in memory of the records in a run of places.
type segment struct {
	id, bytes      uint64
	oldest, newest stamp
}

func summarize(id uint64, entries []entry) segment {
	s := segment{id: id, oldest: math.MaxInt64}
	for _, at := range entries {
		s.bytes += at.size
		s.oldest, s.newest = min(s.oldest, at.due), max(s.newest, at.due)
	}
	return s
}

func (s segment) encode() []byte {
	var e encoder
	e.uints(s.bytes, uint64(s.oldest), uint64(s.newest))
	return e.seal(segmentName(s.id))
}

func decodeSegment(id uint64, sealed []byte) (segment, error) {
	value, _ := unseal(segmentName(id), sealed) // nothing fails to decode too
	d := decoder{rest: value}
	s := segment{id, d.uint(), stamp(d.uint()), stamp(d.uint())}
	return s, d.end()
}

// A stop says that a source has records in a segment, up to the seq last.
type stop struct{ segment, last uint64 }

func (s stop) encode(name string) []byte {
	var e encoder
	e.uints(s.segment, s.last)
	return e.seal(name)
}

// A source has the stops numbered from lo to hi. The last is kept here, and the others under their own keys.
type source struct {
	stop
	lo, hi, account uint64
	due             stamp
}

func (s source) encode(name string) []byte {
	var e encoder
	e.uints(s.segment, s.last, s.lo, s.hi-s.lo, s.account, uint64(s.due))
	return e.seal(name)
}

func decodeSource(value []byte) (source, error) {
	d := decoder{rest: value}
	s := source{stop: stop{d.uint(), d.uint()}, lo: d.below(1 << 62)}
	s.hi, s.account, s.due = s.lo+d.below(1<<62), d.below(accounts), stamp(d.uint())
	return s, d.end()
}

// A head is the state of a log that is not in its segments.
type head struct {
	generation uint64
	next       uint64 // the place of the next record
	latest     stamp  // the latest birth of any record so far
	incomplete stamp
	cursor     []byte
	accounts   ledger
}

// A commit makes a write count.
type commit struct {
	head
	sums    []uint32 // the checksums of the records that came with it, which end before next
	changes changes  // to all other keys; the batch after this one makes them
}

func (c *commit) encode() []byte {
	var e encoder
	e.uints(c.generation, c.next, uint64(c.latest), uint64(c.incomplete))
	e.bytes(c.cursor)
	e.uints(uint64(len(c.sums)))
	for _, sum := range c.sums {
		e.uints(uint64(sum))
	}
	for i, a := range c.accounts {
		if a.bytes > 0 {
			e.uints(uint64(i), a.owner, a.bytes, a.from)
		}
	}
	e.uints(accounts)
	for _, name := range slices.Sorted(maps.Keys(c.changes)) {
		e.bytes([]byte(name))
		e.bytes(c.changes[name])
	}
	return e.seal(commitName(c.generation))
}

func decodeCommit(value []byte) (*commit, error) {
	d, c := decoder{rest: value}, &commit{changes: changes{}}
	c.generation, c.next, c.latest, c.incomplete = d.uint(), d.uint(), stamp(d.uint()), stamp(d.uint())
	c.cursor = slices.Clone(d.bytes())
	for range d.below(min(c.next, uint64(len(value)))) {
		c.sums = append(c.sums, uint32(d.uint()))
	}
	for i := d.below(accounts + 1); i < accounts && !d.failed; i = d.below(accounts + 1) {
		c.accounts[i] = account{d.uint(), d.uint(), d.uint()}
	}
	for len(d.rest) > 0 {
		name := string(d.bytes())
		d.require(name != "" && name[len(name)-1] != '/')
		c.changes[name] = d.bytes()
	}
	return c, d.end()
}

func sumOf(sealed []byte) uint32 { return binary.BigEndian.Uint32(sealed[len(sealed)-4:]) }
