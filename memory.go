package gossip

import (
	"fmt"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"
)

// minLevel leaves each topic room for a few small messages, however short memory is.
const minLevel = 4 << 10

// memory keeps the topics and queues of a node within WithMemoryLimit. Near the
// limit it sets a level, above which every topic gives up its oldest messages. So
// the busy topics pay, and a quiet one loses nothing.
type memory struct {
	node    *Node
	held    atomic.Int64 // by the topics
	parked  atomic.Int64 // the part of held that waits for a hole or a validator
	queued  atomic.Int64 // by the peers
	control atomic.Int64 // how many of the queued messages are not Data
	level   atomic.Int64 // 0 for none
	floor   atomic.Int64 // what the last reclaim could not free

	reclaiming sync.Mutex // comes before a topic's lock
}

// usage is a topic's part in the node's memory. The topic's lock guards it.
type usage struct {
	bytes, pinned, parked int
	level                 int
}

// A holder is a topic as a reclaim found it.
type holder struct {
	usage
	topic    *topicState
	activeAt time.Time
}

func (m *memory) total() int64 { return m.held.Load() + m.queued.Load() }

// short leaves an eighth of the limit for what arrives while we reclaim.
func (m *memory) short() bool {
	limit := int64(m.node.cfg.memoryLimit)
	return m.total() > max(limit-limit/8, m.floor.Load()+limit/32)
}

// crowded reports whether waiting batches, which no level can free, must be turned away.
func (m *memory) crowded() bool { return m.parked.Load() > int64(m.node.cfg.memoryLimit/2) }

// backlogged reports whether all peers together have left too many control messages
// unread. The bound is never below that of one peer, which an honest burst stays under.
func (m *memory) backlogged() bool {
	return m.control.Load() > int64(max(maxQueuedControl, m.node.cfg.memoryLimit/8/controlCost))
}

// shedBacklog resets the peer with the most unread control messages, if all have too
// many. It is called after each message from a peer, with no lock held.
func (m *memory) shedBacklog() {
	if !m.backlogged() {
		return
	}
	var worst *peerState
	most := 0
	for _, p := range m.node.allPeers() {
		if n := p.queuedControl(); n > most {
			worst, most = p, n
		}
	}
	if worst != nil {
		cause := fmt.Errorf("%w: %d messages are queued, the most of any peer", errStalled, most)
		worst.failIf(cause, func() bool { return worst.phase != peerGone && m.backlogged() })
	}
}

// balance is called after each step, with no lock held.
func (m *memory) balance() {
	switch total := m.total(); {
	case m.short():
		m.reclaim()
	case m.level.Load() != 0 && total < int64(m.node.cfg.memoryLimit/2):
		m.level.Store(0)
		m.floor.Store(0)
	case total < m.floor.Load():
		m.floor.Store(total) // What was stuck has gone, and excuses nothing any more.
	}
}

func (m *memory) reclaim() {
	m.reclaiming.Lock()
	defer m.reclaiming.Unlock()
	if !m.short() {
		return
	}
	var holders []holder
	for _, t := range m.node.allTopics() {
		t.mu.Lock()
		holders = append(holders, holder{t.usage, t, t.now})
		t.mu.Unlock()
	}
	target := m.node.cfg.memoryLimit - m.node.cfg.memoryLimit/4
	// Peers that do not read must not take all the room from the topics.
	level := fairLevel(holders, target-min(int(m.queued.Load()), m.node.cfg.memoryLimit/2))
	m.level.Store(int64(level))

	holders = slices.DeleteFunc(holders, func(h holder) bool { return h.bytes <= level })
	slices.SortFunc(holders, func(a, b holder) int { return a.activeAt.Compare(b.activeAt) })
	for _, h := range holders {
		m.step(h.topic, (*topicState).applyMemoryLevel)
	}
	// The level spares a topic's newest batch, and many large ones can fill the limit
	// by themselves. The longest idle go first, since theirs have been passed on.
	for _, h := range holders {
		if m.total() > int64(target) {
			m.step(h.topic, (*topicState).shedNewest)
		}
	}
	m.floor.Store(m.total())
}

// step is a step of t that does not balance. What it defers may, and so must not run under our lock.
func (m *memory) step(t *topicState, f func(*topicState)) {
	if t.enter(); t.phase != topicEnded {
		f(t)
	}
	if deferred := t.unlock(); len(deferred) > 0 {
		m.node.tasks.spawn(func() { runAll(deferred) })
	}
}

// fairLevel returns the highest level at which the topics fit the budget.
func fairLevel(holders []holder, budget int) int {
	tooHigh := sort.Search(max(budget, 0)+1, func(level int) bool {
		sum := 0
		for _, h := range holders {
			sum += max(h.pinned, min(h.bytes, level))
		}
		return sum > budget
	})
	return max(tooHigh-1, minLevel)
}

// capacity is how much the topic's history, and each of its subscriptions, may hold now.
func (t *topicState) capacity() int {
	if t.usage.level == 0 {
		return t.cfg.historyBytes
	}
	return min(t.usage.level, t.cfg.historyBytes)
}

func (t *topicState) applyMemoryLevel() {
	level := int(t.node.memory.level.Load())
	if level == t.usage.level {
		return
	}
	t.usage.level = level
	t.overlay.Tree.SetCapacity(t.capacity())
	if t.neighbors == 0 {
		t.overlay.Room(t.now, 0, false) // This drops waiting messages that nobody is coming for.
	}
	for _, s := range t.subs {
		s.trim()
	}
}

// shedNewest gives up even the last batch, if that alone is over the level.
func (t *topicState) shedNewest() {
	t.overlay.Tree.SetCapacity(t.capacity())
	for _, s := range t.subs {
		for s.bytes > t.capacity() {
			s.stopCounting()
			s.summarise(s.pop())
		}
	}
}

// account brings the node's total up to date. The history and the subscriptions
// each hold the latest of the same batches, so the largest stands for all.
func (t *topicState) account() {
	var bytes, pinned, parked int
	if t.overlay != nil {
		bytes, pinned = t.overlay.Tree.Bytes()
		parked = t.overlay.Tree.Parked()
	}
	if t.neighbors == 0 {
		pinned = 0
	}
	for _, s := range t.subs {
		bytes = max(bytes, s.bytes)
	}
	if bytes != t.usage.bytes {
		t.node.memory.held.Add(int64(bytes - t.usage.bytes))
	}
	if parked != t.usage.parked {
		t.node.memory.parked.Add(int64(parked - t.usage.parked))
	}
	t.usage.bytes, t.usage.pinned, t.usage.parked = bytes, pinned, parked
}
