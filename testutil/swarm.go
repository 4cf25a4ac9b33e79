package testutil

import (
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// Swarm is a [Network] that starts with some nodes.
type Swarm struct {
	*Network

	// Nodes is the test's to change: adding or restarting a node does not touch it.
	Nodes []*Node
}

// NewSwarm starts size hosts with a gossip node on each, not yet connected.
// They are cleaned up as [NewNetwork] describes.
func NewSwarm(t TB, transport Transport, size int, opts ...Option) *Swarm {
	t.Helper()
	if size < 0 {
		t.Fatalf("testutil: a swarm cannot have %d nodes", size)
	}
	s := &Swarm{Network: NewNetwork(t, transport, opts...)}
	for range size {
		s.Nodes = append(s.Nodes, s.AddNode())
	}
	return s
}

// Join joins all of Nodes to a topic through the first, and returns their
// handles in the same order. Like [gossip.Node.Join], it does not wait for the
// network, and a node whose handle is dropped leaves the topic.
func (s *Swarm) Join(topic string, opts ...gossip.TopicOption) []*gossip.Topic {
	s.t.Helper()
	topics := make([]*gossip.Topic, len(s.Nodes))
	for i, node := range s.Nodes {
		var err error
		topics[i], err = node.Join(topic, append(slices.Clip(opts), gossip.WithBootstrap(s.Nodes[0].Info()))...)
		if err != nil {
			s.t.Fatalf("testutil: node %d: %v", i, err)
		}
	}
	return topics
}

// Node is a gossip node and the host that it is mounted on.
type Node struct {
	*gossip.Node
	Host *Host

	opts []gossip.Option
}

// AddNode starts a host with a gossip node and no connections.
func (n *Network) AddNode(opts ...Option) *Node {
	n.t.Helper()
	return n.AddHost(opts...).Mount()
}

// Mount starts a gossip node on the host, with opts after those of
// [WithNodeOptions].
func (h *Host) Mount(opts ...gossip.Option) *Node {
	t := h.end.network.t
	t.Helper()
	node, err := gossip.New(h, slices.Concat(h.cfg.node, opts)...)
	if err != nil {
		t.Fatalf("testutil: mount a node: %v", err)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.nodes = append(h.nodes, node)
	return &Node{Node: node, Host: h, opts: opts}
}

// ID returns the host's ID.
func (n *Node) ID() peer.ID { return n.Host.ID() }

// Info returns the host's ID and addresses, as [gossip.WithBootstrap] takes them.
func (n *Node) Info() peer.AddrInfo { return n.Host.Info() }

// Kill is [Host.Kill].
func (n *Node) Kill() { n.Host.Kill() }

// Restart does [Host.Restart] and mounts a new node with the same options,
// which is in no topic yet.
func (n *Node) Restart() *Node {
	n.Host.end.network.t.Helper()
	return n.Host.Restart().Mount(n.opts...)
}

// RestartElsewhere is like [Node.Restart], with [Host.RestartElsewhere].
func (n *Node) RestartElsewhere() *Node {
	n.Host.end.network.t.Helper()
	return n.Host.RestartElsewhere().Mount(n.opts...)
}
