// Package budget is the policy of a node's memory limit: from what each topic
// holds to what it may. It is arithmetic only, with no state, lock or clock.
//
// Near the limit the node sets a level, above which every topic gives up its oldest
// messages. So the busy topics pay, and a quiet one loses nothing.
package budget

import "sort"

// minLevel leaves each topic room for a few small messages, however short memory is.
const minLevel = 4 << 10

// Usage is what one topic holds, in bytes. Buffered <= Pinned <= Total.
type Usage struct {
	Total    int
	Pinned   int // what no level can free
	Buffered int // batches that wait for a hole to fill, or for the validator
}

// A Limit is the bytes that a node's topics and queues may take together.
type Limit int

// A Squeeze is the outcome of the last time that the limit was near. The zero value is none.
type Squeeze struct {
	Level int // what each topic may hold
	Floor int // the total that was left, which the level could not free
}

// Review returns what remains of a squeeze at this total, and whether a new one is due.
// That leaves an eighth of the limit for what arrives meanwhile.
func (l Limit) Review(s Squeeze, total int) (_ Squeeze, due bool) {
	if total < int(l/2) {
		return Squeeze{}, false
	}
	s.Floor = min(s.Floor, total) // What has gone excuses nothing any more.
	return s, total > max(int(l-l/8), s.Floor+int(l/32))
}

// Target is the total that a level aims for.
func (l Limit) Target() int { return int(l - l/4) }

// BuffersFull reports whether early batches, which no level can free, must be turned away.
func (l Limit) BuffersFull(buffered int) bool { return buffered > int(l/2) }

// Level returns the highest level at which the topics meet the Target. The peers'
// queues count for half of the limit at most, or peers that do not read could take it all.
func (l Limit) Level(topics []Usage, queued int) int {
	room := l.Target() - min(queued, int(l/2))
	tooHigh := sort.Search(max(room, 0)+1, func(level int) bool {
		sum := 0
		for _, u := range topics {
			sum += max(u.Pinned, min(u.Total, level))
		}
		return sum > room
	})
	return max(tooHigh-1, minLevel)
}
