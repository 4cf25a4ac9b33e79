package bridge

import (
	"cmp"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// The bounds of one peer's queue.
const (
	maxQueueLength = 1 << 14
	maxQueueBytes  = 16 << 20
	// maxPaceDelay bounds one author's backlog. It is well under the two minutes
	// for which pubsub remembers a message, so the copy that a slower gateway
	// sends is still known as a duplicate.
	maxPaceDelay = 40 * time.Second
)

// pacedQueue holds the frames for one peer. Authors take turns, and each rests
// for the pace after each of its frames, so a burst delays only its own author.
// Every author in backlog is in exactly one of ready and resting.
type pacedQueue struct {
	pace          time.Duration
	backlog       map[peer.ID][]waiting
	ready         []peer.ID // these have frames
	resting       []rest    // in the order in which they wake
	length, bytes int
}

type waiting struct {
	seqno uint64
	frame []byte
}

type rest struct {
	author peer.ID
	until  time.Time
}

// push reports whether there was room for the frame. An author's frames wait in
// the order of their sequence numbers, whatever topic or path brought them,
// because Kubo drops one that a higher number has overtaken.
func (q *pacedQueue) push(author peer.ID, seqno uint64, frame []byte) bool {
	frames, known := q.backlog[author]
	if q.length == maxQueueLength || q.bytes+len(frame) > maxQueueBytes ||
		time.Duration(len(frames))*q.pace >= maxPaceDelay {
		return false
	}
	if !known {
		q.ready = append(q.ready, author)
	}
	if q.backlog == nil {
		q.backlog = make(map[peer.ID][]waiting)
	}
	i, _ := slices.BinarySearchFunc(frames, seqno, func(w waiting, seqno uint64) int { return cmp.Compare(w.seqno, seqno) })
	q.backlog[author] = slices.Insert(frames, i, waiting{seqno, frame})
	q.length++
	q.bytes += len(frame)
	return true
}

// pop returns the next frame that is due. With none, it returns how long to
// wait before asking again, which is zero if the queue is empty.
func (q *pacedQueue) pop(now time.Time) (frame []byte, wait time.Duration) {
	for len(q.resting) > 0 && !q.resting[0].until.After(now) {
		if author := shift(&q.resting).author; len(q.backlog[author]) > 0 {
			q.ready = append(q.ready, author)
		} else {
			delete(q.backlog, author)
		}
	}
	if q.length == 0 {
		return nil, 0
	}
	if len(q.ready) == 0 {
		return nil, q.resting[0].until.Sub(now)
	}
	author := shift(&q.ready)
	frames := q.backlog[author]
	frame = shift(&frames).frame
	q.backlog[author] = frames
	q.resting = append(q.resting, rest{author, now.Add(q.pace)})
	q.length--
	q.bytes -= len(frame)
	return frame, 0
}

// scrub empties the queue and returns how many frames it held.
func (q *pacedQueue) scrub() int {
	length := q.length
	*q = pacedQueue{pace: q.pace}
	return length
}

// shift removes the first element, and lets go of what it points to.
func shift[T any](s *[]T) T {
	first := (*s)[0]
	clear((*s)[:1])
	*s = (*s)[1:]
	return first
}
