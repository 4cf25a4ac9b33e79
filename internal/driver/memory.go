package driver

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/budget"
)

// Memory keeps a node's topics and queues within a limit, by the policy of package budget.
type Memory struct {
	Limit  budget.Limit
	Topics func() []*Topic
	Queued func() int // the bytes in the peers' queues

	held, buffered atomic.Int64 // the sums of the topics' usage
	level, floor   atomic.Int64 // of the present squeeze; written under balancing

	balancing sync.Mutex // comes before a topic's lock
}

// Held returns the bytes that the topics hold.
func (m *Memory) Held() int { return int(m.held.Load()) }

func (m *Memory) total() int { return m.Held() + m.Queued() }

func (m *Memory) squeeze() budget.Squeeze {
	return budget.Squeeze{Level: int(m.level.Load()), Floor: int(m.floor.Load())}
}

// balance is called after each step, with no topic's lock held.
func (m *Memory) balance() {
	present := m.squeeze()
	if next, due := m.Limit.Review(present, m.total()); !due && next == present {
		return
	}
	m.balancing.Lock()
	defer m.balancing.Unlock()
	if next, due := m.Limit.Review(m.squeeze(), m.total()); due {
		m.reclaim()
	} else {
		m.level.Store(int64(next.Level))
		m.floor.Store(int64(next.Floor))
	}
}

func (m *Memory) reclaim() {
	type snapshot struct {
		topic     *Topic
		total     int
		steppedAt time.Time
	}
	var topics []snapshot
	var usage []budget.Usage
	for _, t := range m.Topics() {
		t.mu.Lock()
		topics, usage = append(topics, snapshot{t, t.usage.Total, t.now}), append(usage, t.usage)
		t.mu.Unlock()
	}
	level := m.Limit.Level(usage, m.Queued())
	m.level.Store(int64(level))

	topics = slices.DeleteFunc(topics, func(s snapshot) bool { return s.total <= level })
	slices.SortFunc(topics, func(a, b snapshot) int { return a.steppedAt.Compare(b.steppedAt) })
	for _, s := range topics {
		s.topic.shrink(false)
	}
	// The level spares a topic's newest batch, and many large ones can fill the limit
	// by themselves. The longest idle go first, since theirs have been passed on.
	for _, s := range topics {
		if m.total() > m.Limit.Target() {
			s.topic.shrink(true)
		}
	}
	m.floor.Store(int64(m.total()))
}

// shrink is a step that applies the level, and does not balance in turn.
func (t *Topic) shrink(shedNewest bool) {
	t.Enter()
	defer t.mu.Unlock()
	if shedNewest && !t.core.Ended() {
		t.core.Shed()
	}
	t.finish()
}

func (t *Topic) applyMemory() {
	if m := t.Memory; !t.core.Ended() {
		t.core.SetMemory(int(m.level.Load()), m.Limit.BuffersFull(int(m.buffered.Load())))
	}
}

// account brings the node's sums up to date.
func (t *Topic) account() {
	usage := t.core.Usage()
	if usage.Total != t.usage.Total {
		t.Memory.held.Add(int64(usage.Total - t.usage.Total))
	}
	if usage.Buffered != t.usage.Buffered {
		t.Memory.buffered.Add(int64(usage.Buffered - t.usage.Buffered))
	}
	t.usage = usage
}
