package presence

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

const (
	namespace      = "/presence/"
	maxTopicLength = 255
)

func companionName(topic string) string {
	if len(namespace+topic) > maxTopicLength {
		return fmt.Sprintf("/presence-sha256/%x", sha256.Sum256([]byte(topic)))
	}
	return namespace + topic
}

func joinCompanion(n *gossip.Node, topic string, opts []gossip.TopicOption) (*gossip.Topic, *gossip.Subscription, error) {
	if topic == "" || len(topic) > maxTopicLength {
		return nil, nil, fmt.Errorf("the name has %d bytes, want 1 to %d", len(topic), maxTopicLength)
	}
	name := companionName(topic)
	// These replace the caller's, which were meant for its own messages. They also make a second Join fail.
	t, err := n.Join(name, append(slices.Clip(opts),
		gossip.WithMessageID(func(*gossip.Message) string { return "" }),
		gossip.WithRateLimit(math.MaxInt, math.MaxInt),
		gossip.WithValidator(refuseBroadcasts))...)
	if err != nil {
		if _, joined := n.Stats().PerTopic[name]; joined {
			err = errors.New("the node is in the group already")
		}
		return nil, nil, err
	}

	// With an ended context, Publish checks the size and sends nothing, and Leave does not wait.
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	sub, err := t.Subscribe()
	if probe := t.Publish(ended, make([]byte, card.MaxFrame), gossip.ToNeighbors()); errors.Is(probe, gossip.ErrTooLarge) {
		err = fmt.Errorf("WithMaxMessageSize must be at least %d", card.MaxFrame)
	}
	if err != nil {
		_ = t.Leave(ended) // Nothing was sent.
		return nil, nil, err
	}
	return t, sub, nil
}

// refuseBroadcasts leaves a member no way to reach the group but through its neighbours' rosters.
func refuseBroadcasts(_ context.Context, m *gossip.Message) error {
	if m.Seq != 0 {
		return errors.New("presence is sent to neighbours only")
	}
	return nil
}

// receive feeds the roster until the group or the node ends.
func (g *Group) receive(ctx context.Context, sub *gossip.Subscription) {
	defer g.stop()
	defer g.end()
	defer sub.Close()
	for event, err := range sub.Events(ctx) {
		if err != nil {
			return
		}
		switch e := event.(type) {
		case *gossip.NeighborUp:
			g.change(func() { g.roster.NeighborUp(time.Now(), e.Peer) })
		case *gossip.NeighborDown:
			g.change(func() { g.roster.NeighborDown(e.Peer, e.Reason == gossip.DownEvicted) })
		case *gossip.Message:
			if e.From != g.self {
				g.receiveFrame(e)
			}
		}
	}
}

func (g *Group) receiveFrame(m *gossip.Message) {
	f, err := card.Decode(m.Data)
	if err == nil {
		g.change(func() { err = g.roster.Receive(time.Now(), m.From, f) })
	}
	if err != nil && !errors.Is(err, card.ErrVersion) {
		_ = g.topic.SetOpinion(m.From, -1) // If too many are shunned already, this frame is still refused.
	}
}

func (g *Group) change(f func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	f()
	nudge(g.wake)
}

// send steps the roster, and publishes its frames up to the last.
func (g *Group) send(ctx context.Context) {
	defer g.stop()
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-timer.C:
		case <-g.wake:
		case <-ctx.Done():
			return
		}
		g.mu.Lock()
		f, deadline, gone := g.roster.Step(time.Now()), g.roster.Deadline(), g.roster.Gone()
		g.mu.Unlock()
		if f != nil {
			g.publish(ctx, f)
		}
		if gone {
			return
		}
		if timer.Stop(); !deadline.IsZero() {
			timer.Reset(time.Until(deadline))
		}
	}
}

// publish sends a frame. A failure needs no care: the next frame's digest shows a neighbour what it has missed.
func (g *Group) publish(ctx context.Context, f *card.Frame) {
	for _, part := range f.Encode() {
		if g.topic.Publish(ctx, part, gossip.ToNeighbors()) != nil {
			return
		}
	}
}
