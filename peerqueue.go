package gossip

import (
	"fmt"
	"maps"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// maxOfferedBytes is how much data topics may queue for a peer. The rest waits in their histories.
	maxOfferedBytes = 1 << 20
	// smallBatch is the largest batch that skips the line of busy topics.
	smallBatch = 8 << 10
	// turnQuantum is about how much a topic in that line may queue in one turn.
	turnQuantum = 64 << 10
	// maxQueuedControl is how many unread control messages it takes to count as stalled.
	maxQueuedControl = 1 << 17
	// maxQueuedRefusals is the length beyond which a queue takes no answer to a stranger.
	maxQueuedRefusals = 1 << 13
	// writeRound is about how much the writer takes at a time, and so how long a hint waits.
	writeRound = 256 << 10
)

// editQueue keeps the node's memory in step with a change of the queue. It needs p.mu.
func (p *peerState) editQueue(edit func(*sendQueue)) {
	bytes, control := p.queue.bytes(), p.queue.control.Len()
	edit(&p.queue)
	p.node.memory.queued.Add(int64(p.queue.bytes() - bytes))
	p.node.memory.control.Add(int64(p.queue.control.Len() - control))
}

// scrubQueue is editQueue for a change that drops messages.
func (p *peerState) scrubQueue(drop func(*sendQueue)) {
	length := p.queue.len()
	p.editQueue(drop)
	p.node.counters.scrubbed.Add(uint64(length - p.queue.len()))
}

// push needs p.mu, and a peer that is not gone.
func (p *peerState) push(topic string, m wire.Message) {
	p.editQueue(func(q *sendQueue) { q.push(topic, m) })
	p.wakeWriter()
}

func (p *peerState) wakeWriter() {
	if p.stream != nil {
		p.stream.wakeWriter()
	}
}

// send queues a message without waiting. It returns an error if the peer has let
// so much pile up that it must be dropped.
func (p *peerState) send(topic string, m wire.Message) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase == peerGone {
		return nil
	}
	cfg := &p.node.cfg
	if p.queue.control.Len() >= maxQueuedControl || p.queue.dataBytes > cfg.memoryLimit/2+4*max(cfg.maxMessageSize, batch.MaxBytes) {
		return fmt.Errorf("%w: %d messages of %d bytes are queued", errStalled, p.queue.len(), p.queue.bytes())
	}
	if request, ok := m.(wire.Request); ok {
		p.asked[topic] = request
	} else {
		delete(p.asked, topic)
	}
	p.push(topic, m)
	return nil
}

// repeatRequests queues again the Requests that an ended stream left open. Their
// answers wait for the next stream, and a failure on the peer's side would scrub
// them unknown to us. It needs p.mu.
func (p *peerState) repeatRequests() {
	written := maps.Clone(p.asked)
	for out := range p.queue.control.Iter() {
		if request, ok := out.message.(wire.Request); ok && request == written[out.topic] {
			delete(written, out.topic)
		}
	}
	for topic, request := range written {
		p.push(topic, request)
	}
}

func (p *peerState) queuedControl() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.queue.control.Len()
}

// refuse answers a Request that no topic of ours takes, if there is room.
func (p *peerState) refuse(topic string, link wire.LinkID, reason wire.Reason) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.phase != peerGone && p.queue.len() < maxQueuedRefusals {
		p.push(topic, wire.Disconnect{Link: link, Reason: reason})
	}
}

func (p *peerState) offerLimit() int { return min(maxOfferedBytes, p.node.cfg.memoryLimit/128+1) }

// offer queues data if there is room and it is t's turn. Otherwise t joins the
// line, and is resumed when its turn comes.
func (p *peerState) offer(t *topicState, d wire.Data) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	waiting, held := p.holders[t]
	if !held {
		return false
	}
	cost, queued, limit := d.Batch.Cost(), p.queue.dataBytes, p.offerLimit()
	switch {
	case queued < limit && p.line.Len() == 0:
	case queued < limit && p.turn == t && p.quantum > 0:
		p.quantum -= cost
	case queued < 2*limit && cost <= smallBatch && !waiting && p.turn != t:
	default:
		if !waiting {
			p.holders[t] = true
			p.line.PushBack(t)
			p.wakeWriter()
		}
		return false
	}
	p.push(t.name, d)
	return true
}

// nextInLine gives the turn to the topic that has waited longest, and returns it.
// It returns nil if none waits, or there is no room.
func (p *peerState) nextInLine() *topicState {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.turn = nil
	if p.line.Len() > 0 && p.queue.dataBytes < p.offerLimit() {
		p.turn, p.quantum = p.line.PopFront(), turnQuantum
		p.holders[p.turn] = false
	}
	return p.turn
}

// scrub drops the data of a topic that one side has left.
func (p *peerState) scrub(topic string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.scrubQueue(func(q *sendQueue) { q.scrubData(topic) })
}

// take appends the next round of messages. It needs p.mu.
func (p *peerState) take(round []outgoing) []outgoing {
	p.editQueue(func(q *sendQueue) {
		for taken := 0; taken < writeRound && q.len() > 0; {
			out := q.pop()
			taken += out.cost
			round = append(round, out)
		}
	})
	return round
}
