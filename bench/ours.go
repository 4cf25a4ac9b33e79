package main

import (
	"context"
	"errors"
	"testing"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// ours is this library with no option set.
var ours = system{name: "ours", kind: kindOurs, mount: mountOurs}

type ourMember struct {
	node  *gossip.Node
	topic *gossip.Topic
	sub   *gossip.Subscription
}

func mountOurs(t *testing.T, hosts []*testutil.Host, app application) joiner {
	var opts []gossip.Option
	if app.maxSize > 0 {
		opts = append(opts, gossip.WithMaxMessageSize(app.maxSize))
	}
	nodes := mountAll(t, hosts, opts...)
	return func(topic string) []member {
		members := make([]member, len(nodes))
		for i, m := range joinTopics(t, nodes, []string{topic}, app.validators)[0] {
			members[i] = m
		}
		return members
	}
}

func (v validator) ourOptions() []gossip.TopicOption {
	if v == nil {
		return nil
	}
	return []gossip.TopicOption{gossip.WithValidator(func(ctx context.Context, _ *gossip.Message) error {
		if !v(ctx) {
			return errors.New("refused")
		}
		return nil
	})}
}

func mountAll(t *testing.T, hosts []*testutil.Host, opts ...gossip.Option) []*gossip.Node {
	nodes := make([]*gossip.Node, len(hosts))
	for i, h := range hosts {
		node, err := gossip.New(h, opts...)
		must(t, "mount", err)
		t.Cleanup(func() { node.Close() })
		nodes[i] = node
	}
	return nodes
}

// joinTopic subscribes every node to the topic and waits for their neighbours.
func joinTopic(t *testing.T, nodes []*gossip.Node, name string) []*ourMember {
	return joinTopics(t, nodes, []string{name}, nil)[0]
}

// joinTopics is joinTopic for many topics at once. It returns each one's members.
func joinTopics(t *testing.T, nodes []*gossip.Node, names []string, validators map[int]validator) [][]*ourMember {
	topics := make([][]*ourMember, len(names))
	for i, name := range names {
		for host, node := range nodes {
			topic, err := node.Join(name, validators[host].ourOptions()...)
			must(t, "join", err)
			sub, err := topic.Subscribe()
			must(t, "subscribe", err)
			topics[i] = append(topics[i], &ourMember{node, topic, sub})
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), setupTimeout)
	defer cancel()
	for _, members := range topics {
		for _, m := range members {
			must(t, "wait for neighbours", m.topic.WaitNeighbors(ctx, warmLinks(len(nodes))))
		}
	}
	return topics
}

func (m *ourMember) publish(ctx context.Context, data []byte) error {
	return m.topic.Publish(ctx, data)
}

func (m *ourMember) push() error { return nil }

// next passes over gaps: the ledger finds what is missing without being told.
func (m *ourMember) next(ctx context.Context) ([]byte, error) {
	for {
		event, err := m.sub.Next(ctx)
		if err != nil {
			return nil, err
		}
		if msg, ok := event.(*gossip.Message); ok {
			return msg.Data, nil
		}
	}
}

func (m *ourMember) exit(ctx context.Context) error { return m.node.Shutdown(ctx) }
