package main

import (
	"encoding/binary"
	"fmt"
	"strings"
	"time"
)

// A stamp opens every payload, so that arrivals are checked without trusting
// the system that carried them.
type stamp struct {
	publisher uint32
	seq       uint32        // from 0
	sent      time.Duration // since the swarm began; zero if the message is not timed
}

const stampSize = 16

func (s stamp) put(payload []byte) {
	binary.LittleEndian.PutUint32(payload, s.publisher)
	binary.LittleEndian.PutUint32(payload[4:], s.seq)
	binary.LittleEndian.PutUint64(payload[8:], uint64(s.sent))
}

func readStamp(payload []byte) stamp {
	return stamp{
		publisher: binary.LittleEndian.Uint32(payload),
		seq:       binary.LittleEndian.Uint32(payload[4:]),
		sent:      time.Duration(binary.LittleEndian.Uint64(payload[8:])),
	}
}

// A ledger is one receiver's record of arrivals. It does not grow while they
// come in order, so it adds nothing to a measured heap.
type ledger struct {
	next  []uint32           // for each publisher, the first seq not yet seen
	early map[stamp]struct{} // seen beyond that
	faults
}

func newLedger(publishers int) *ledger {
	return &ledger{next: make([]uint32, publishers), early: make(map[stamp]struct{})}
}

// record notes an arrival and reports whether it is the message's first.
func (l *ledger) record(s stamp) bool {
	s.sent = 0
	next := &l.next[s.publisher]
	if _, seen := l.early[s]; seen || s.seq < *next {
		l.repeated++
		return false
	}
	if s.seq > *next {
		l.overtook++
		l.early[s] = struct{}{}
		return true
	}
	for {
		*next++
		s.seq = *next
		if _, seen := l.early[s]; !seen {
			return true
		}
		delete(l.early, s)
	}
}

// faults counts deliveries that were not once and in order.
type faults struct {
	lost     int64
	damaged  int64 // of the wrong size, or from no known publisher
	repeated int64
	overtook int64 // came before an earlier message of their publisher
}

func (f *faults) add(other faults) {
	f.lost += other.lost
	f.damaged += other.damaged
	f.repeated += other.repeated
	f.overtook += other.overtook
}

// heldAgainst drops the faults that a system does not promise to avoid.
func (f faults) heldAgainst(k kind) faults {
	if k == kindGossipsub {
		f.repeated, f.overtook = 0, 0
	}
	return f
}

func (f faults) any() bool { return f != faults{} }

func (f faults) String() string {
	var parts []string
	note := func(count int64, what string) {
		if count != 0 {
			parts = append(parts, fmt.Sprintf("%s %s", grouped(count), what))
		}
	}
	note(f.lost, "lost")
	note(f.damaged, "damaged")
	note(f.repeated, "repeated")
	note(f.overtook, "out of order")
	return strings.Join(parts, ", ")
}
