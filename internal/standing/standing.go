// Package standing is what one topic has seen of each peer's conduct. A neighbour makes
// definite promises, so there is nothing to tune: the book counts those kept and broken.
//
// It decides nothing, and has no IO, lock, goroutine or clock. Times are counted from
// an origin of the caller's choice.
package standing

import (
	"math"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	// Shunned is the score of a peer that we have nothing to do with. Only invalid
	// messages or the application bring it there. Any other is above it, and at most 1.
	Shunned = -1.0
	// MaxPeers is how many peers a book remembers, beside neighbours and those with an opinion.
	MaxPeers = 1024
	// MaxOpinions is how many peers the application may have an opinion of.
	MaxOpinions = 4096

	halfLife = 10 * time.Minute
	// memory is about how many promises count, so that a long good record buys little.
	memory = 16
	// A broken promise weighs as much as brokenWeight that were kept.
	brokenWeight = 4
	// A peer is shunned while its invalid messages, fading, are above tolerance.
	tolerance, maxGuilt = 4, 32
	// faded is a count that says nothing any more.
	faded = 0.1
	// worst is the lowest score that is not Shunned.
	worst = -0.99
)

// A Record is one peer's conduct. The counts fade.
type Record struct {
	Peer                  peer.ID
	Kept, Broken, Invalid float64
	Delay                 time.Duration // how long it takes to keep a promise; 0 if unknown
	Opinion               float64       // the application's, which does not fade

	at time.Duration
}

// Score is 0 for a stranger, and higher for a peer that is of more use.
func (r Record) Score() float64 {
	if r.Invalid > tolerance || r.Opinion <= Shunned {
		return Shunned
	}
	bad := brokenWeight * (r.Broken + r.Invalid)
	return min(max((r.Kept-bad)/(r.Kept+bad+2)+r.Opinion, worst), 1)
}

func (r Record) fadedTo(now time.Duration) Record {
	if now-r.at >= time.Second {
		f := math.Exp2(-float64(now-r.at) / float64(halfLife))
		r.Kept, r.Broken, r.Invalid, r.at = r.Kept*f, r.Broken*f, r.Invalid*f, now
	}
	return r
}

// A Book holds the records. The zero value is empty.
type Book struct {
	// Linked, unless it is nil, names the peers whose records must stay.
	Linked func(peer.ID) bool

	records  []Record
	index    map[peer.ID]int
	opinions int
	// strangers is how first promises have turned out.
	strangers Record
	hand      int // where the search for a record to forget goes on
	sweptAt   time.Duration
}

// Of returns a peer's record, which is blank for a stranger.
func (b *Book) Of(now time.Duration, p peer.ID) Record {
	if i, known := b.index[p]; known {
		return b.records[i].fadedTo(now)
	}
	return Record{Peer: p, at: now}
}

// All returns a copy of every record.
func (b *Book) All(now time.Duration) []Record {
	all := slices.Clone(b.records)
	for i, r := range all {
		all[i] = r.fadedTo(now)
	}
	return all
}

// Kept notes that p brought us news, that long after we asked for it, or with 0 unasked.
func (b *Book) Kept(now time.Duration, p peer.ID, took time.Duration) {
	r := b.promise(now, p)
	b.noteFirst(now, r, 1, 0)
	if r.Kept++; r.Delay == 0 {
		r.Delay = took
	} else if took > 0 {
		r.Delay += (took - r.Delay) / 4
	}
}

// Broken notes that p did not supply what it had announced or confirmed, and another did.
func (b *Book) Broken(now time.Duration, p peer.ID) {
	r := b.promise(now, p)
	b.noteFirst(now, r, 0, 1)
	r.Broken++
}

// Proven reports whether the peer has brought us news, and that has not faded away.
func (r Record) Proven() bool { return r.Kept > faded }

func (b *Book) noteFirst(now time.Duration, r *Record, kept, broken float64) {
	if !r.Proven() {
		s := b.strangers.fadedTo(now)
		s.Kept, s.Broken = s.Kept*(memory-1)/memory+kept, max(0, s.Broken*(memory-1)/memory+broken)
		b.strangers = s
	}
}

// Wary reports whether peers that have not proved themselves have mostly let us down. New keys are
// free, so a stream of strangers could otherwise each be trusted once.
func (b *Book) Wary(now time.Duration) bool {
	s := b.strangers.fadedTo(now)
	return s.Broken > s.Kept/2+1
}

// Late turns a broken promise into one that was kept after all.
func (b *Book) Late(now time.Duration, p peer.ID) {
	r := b.promise(now, p)
	b.noteFirst(now, r, 1, -1)
	r.Kept, r.Broken = r.Kept+1, max(0, r.Broken-1)
}

func (b *Book) promise(now time.Duration, p peer.ID) *Record {
	r := b.open(now, p)
	if sum := r.Kept + r.Broken; sum > memory {
		r.Kept, r.Broken = r.Kept*memory/sum, r.Broken*memory/sum
	}
	return r
}

// Invalid notes that p published or vouched for a message that no honest member would have.
func (b *Book) Invalid(now time.Duration, p peer.ID) {
	r := b.open(now, p)
	if r.Invalid++; r.Invalid > tolerance { // Or it would be back after seconds of fading.
		r.Invalid = min(2*r.Invalid, maxGuilt)
	}
}

// SetOpinion replaces the application's opinion of p. It reports false if there are MaxOpinions.
func (b *Book) SetOpinion(now time.Duration, p peer.ID, opinion float64) bool {
	switch had := b.Of(now, p).Opinion != 0; {
	case !had && opinion == 0:
		return true
	case !had && b.opinions == MaxOpinions:
		return false
	case !had:
		b.opinions++
	case opinion == 0:
		b.opinions--
	}
	b.open(now, p).Opinion = opinion
	return true
}

// Parted forgets a peer that has gone having done next to nothing, as most passers-by do.
func (b *Book) Parted(now time.Duration, p peer.ID) {
	i, known := b.index[p]
	if r := b.Of(now, p); !known || r.Kept > 1 || r.Broken > 0 || r.Invalid > 0 || r.Opinion != 0 {
		return
	}
	b.remove(i)
}

// Sweep forgets the peers of which nothing is left to say. It looks once in each half-life.
func (b *Book) Sweep(now time.Duration) {
	if now-b.sweptAt < halfLife {
		return
	}
	b.sweptAt = now
	for i := len(b.records) - 1; i >= 0; i-- {
		if r := b.records[i].fadedTo(now); r.Kept+r.Broken+r.Invalid <= faded && !b.pinned(r) {
			b.remove(i)
		}
	}
	b.records = slices.Clone(b.records)
}

func (b *Book) pinned(r Record) bool { return r.Opinion != 0 || b.Linked != nil && b.Linked(r.Peer) }

func (b *Book) remove(i int) {
	p, last := b.records[i].Peer, len(b.records)-1
	b.records[i], b.index[b.records[last].Peer] = b.records[last], i
	b.records[last], b.records = Record{}, b.records[:last]
	delete(b.index, p)
}

func (b *Book) open(now time.Duration, p peer.ID) *Record {
	i, known := b.index[p]
	if !known {
		if b.index == nil {
			b.index = make(map[peer.ID]int)
		}
		i = b.vacancy(now)
		b.index[p], b.records[i] = i, Record{Peer: p, at: now}
	}
	b.records[i] = b.records[i].fadedTo(now)
	return &b.records[i]
}

// vacancy makes room for a record. In a full book it forgets, of the next few that may
// go, the one that says least.
func (b *Book) vacancy(now time.Duration) int {
	const looks = 8
	found, least := -1, math.Inf(1)
	for seen, left := 0, len(b.records); len(b.records) >= MaxPeers+b.opinions && seen < looks && left > 0; left-- {
		b.hand = (b.hand + 1) % len(b.records)
		r := b.records[b.hand].fadedTo(now)
		if b.pinned(r) {
			continue
		}
		if seen++; math.Abs(r.Score()) < least {
			found, least = b.hand, math.Abs(r.Score())
		}
	}
	if found < 0 {
		b.records = append(b.records, Record{})
		return len(b.records) - 1
	}
	delete(b.index, b.records[found].Peer)
	return found
}
