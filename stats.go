package gossip

import (
	"errors"
	"sync/atomic"
)

// Stats is a snapshot of a node. Later versions may add fields.
type Stats struct {
	// Topics is how many topics the node is in, and Streams with how many peers it has a stream.
	Topics, Streams int
	// QueuedBytes wait to be written to peers. HistoryBytes are held for repairs and readers.
	QueuedBytes, HistoryBytes int64
	// Duplicates counts payloads that were received again, and Scrubbed the queued
	// entries that were dropped because their stream or their topic had ended.
	Duplicates, Scrubbed uint64
	// StreamsEnded counts the streams that got past their hellos and have ended,
	// but for those that the peer gave up for another before it had used them.
	StreamsEnded StreamEnds
	// PerTopic has an entry for each topic that the node is in.
	PerTopic map[string]TopicStats
}

// StreamEnds counts ended streams by their cause.
type StreamEnds struct {
	Graceful uint64 // by the closing handshake
	Failed   uint64 // by the network, or the peer's reset
	Stalled  uint64 // the peer owed an answer and moved no bytes, or left too much unread
	Violated uint64 // the peer broke the protocol
	Replaced uint64 // by a newer stream with the same peer
	Aborted  uint64 // by ResetPeer, Block or Close
}

// TopicStats counts messages since the node joined the topic.
type TopicStats struct {
	Neighbors int
	Published uint64 // by this node
	Delivered uint64 // of other publishers, verified and validated
	Copies    uint64 // payloads received, duplicates included
	Repairs   uint64 // payloads that had to be asked for

	// The messages in gaps, by [GapReason]. Lagged counts each subscription's.
	Lagged, Expired, Rejected uint64

	HistoryBytes int64
}

// counters are the totals that outlive topics and peers.
type counters struct {
	duplicates atomic.Uint64 // of the topics that have ended
	scrubbed   atomic.Uint64

	// The node's lock guards the rest.
	ends            StreamEnds
	shownDuplicates uint64 // the most that Stats has returned
}

func (c *counters) streamEnded(cause error) {
	switch {
	case cause == nil:
		c.ends.Graceful++
	case errors.Is(cause, errStalled):
		c.ends.Stalled++
	case errors.Is(cause, errViolation):
		c.ends.Violated++
	case errors.Is(cause, errReplaced):
		c.ends.Replaced++
	case errors.Is(cause, errResetPeer), errors.Is(cause, errBlocked), errors.Is(cause, errShutdown):
		c.ends.Aborted++
	default:
		c.ends.Failed++
	}
}

// Stats returns the node's present figures.
func (n *Node) Stats() Stats {
	stats := Stats{Duplicates: n.counters.duplicates.Load(), PerTopic: make(map[string]TopicStats)}
	for _, t := range n.allTopics() {
		t.addStats(&stats)
	}
	stats.Topics = len(stats.PerTopic)
	for _, p := range n.allPeers() {
		if p.currentStream() != nil {
			stats.Streams++
		}
	}
	stats.QueuedBytes, stats.HistoryBytes = n.memory.queued.Load(), n.memory.held.Load()
	stats.Scrubbed = n.counters.scrubbed.Load()
	n.mu.Lock()
	defer n.mu.Unlock()
	stats.StreamsEnded = n.counters.ends
	// The sum misses a topic that ended while it was taken, and a counter must not dip.
	stats.Duplicates = max(stats.Duplicates, n.counters.shownDuplicates)
	n.counters.shownDuplicates = stats.Duplicates
	return stats
}

func (t *topicState) addStats(total *Stats) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.phase == topicEnded {
		return
	}
	stats, received := t.stats, t.overlay.Tree.Counters()
	stats.Neighbors, stats.HistoryBytes = t.neighbors, int64(t.usage.bytes)
	stats.Copies, stats.Repairs = received.Copies, received.Repairs
	total.Duplicates += received.Duplicates
	total.PerTopic[t.name] = stats
}
