package gossip

import (
	"sort"
	"sync"
	"sync/atomic"
)

// minLevel leaves each topic room for a few small messages, however short memory is.
const minLevel = 4 << 10

// memory keeps the topics and queues of a node within WithMemoryLimit. Near the
// limit it sets a level, above which every topic gives up its oldest messages. So
// the busy topics pay, and a quiet one loses nothing.
type memory struct {
	node   *Node
	held   atomic.Int64 // by the topics
	queued atomic.Int64 // by the peers
	level  atomic.Int64 // 0 for none
	floor  atomic.Int64 // what the last reclaim could not free

	reclaiming sync.Mutex // comes before a topic's lock
}

// usage is a topic's part in the node's memory. The topic's lock guards it.
type usage struct {
	bytes, pinned int
	level         int
}

func (m *memory) total() int64 { return m.held.Load() + m.queued.Load() }

// short leaves an eighth of the limit for what arrives while we reclaim.
func (m *memory) short() bool {
	limit := int64(m.node.cfg.memoryLimit)
	return m.total() > max(limit-limit/8, m.floor.Load()+limit/32)
}

// balance is called after each step, with no lock held.
func (m *memory) balance() {
	if m.short() {
		m.reclaim()
	} else if m.level.Load() != 0 && m.total() < int64(m.node.cfg.memoryLimit/2) {
		m.level.Store(0)
		m.floor.Store(0)
	}
}

func (m *memory) reclaim() {
	m.reclaiming.Lock()
	defer m.reclaiming.Unlock()
	if !m.short() {
		return
	}
	topics := m.node.allTopics()
	usages := make([]usage, len(topics))
	for i, t := range topics {
		t.mu.Lock()
		usages[i] = t.usage
		t.mu.Unlock()
	}
	limit := m.node.cfg.memoryLimit
	level := fairLevel(usages, limit-limit/4-int(m.queued.Load()))
	m.level.Store(int64(level))
	for i, t := range topics {
		if usages[i].bytes > level {
			t.enter()
			// What the step defers may take steps of its own, and so must not run under our lock.
			if deferred := t.unlock(); len(deferred) > 0 {
				m.node.tasks.spawn(func() { runAll(deferred) })
			}
		}
	}
	m.floor.Store(m.total())
}

// fairLevel returns the highest level at which the topics fit the budget.
func fairLevel(usages []usage, budget int) int {
	tooHigh := sort.Search(max(budget, 0)+1, func(level int) bool {
		sum := 0
		for _, u := range usages {
			sum += max(u.pinned, min(u.bytes, level))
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

// account brings the node's total up to date. The history and the subscriptions
// each hold the latest of the same batches, so the largest stands for all.
func (t *topicState) account() {
	var bytes, pinned int
	if t.overlay != nil {
		bytes, pinned = t.overlay.Tree.Bytes()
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
	t.usage.bytes, t.usage.pinned = bytes, pinned
}
