package main

import (
	"bytes"
	"context"
	"sync"
	"testing"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// raisedQueue is more than any load here can put in one of gossipsub's queues.
const raisedQueue = 1 << 16

// Gossipsub signs and verifies every message in all of these, as it does by default.
var (
	gossipsubDefaults = system{name: "gossipsub, defaults", kind: kindGossipsub, mount: mountGossipsub(nil)}

	// Half of a default queue, which holds 32.
	gossipsubPaced = system{name: "gossipsub, defaults, paced", kind: kindGossipsub, mount: mountGossipsub(nil), window: 16}

	gossipsubRaised = system{name: "gossipsub, queues raised", kind: kindGossipsub, mount: mountGossipsub(
		[]pubsub.Option{pubsub.WithPeerOutboundQueueSize(raisedQueue), pubsub.WithValidateQueueSize(raisedQueue)},
		pubsub.WithBufferSize(raisedQueue),
	)}
)

type gossipsubMember struct {
	topic *pubsub.Topic
	sub   *pubsub.Subscription
	stop  context.CancelFunc
}

func mountGossipsub(opts []pubsub.Option, subOpts ...pubsub.SubOpt) func(*testing.T, []*testutil.Host, application) joiner {
	return func(t *testing.T, hosts []*testutil.Host, app application) joiner {
		routers := make([]router, len(hosts))
		for i, h := range hosts {
			routers[i] = startRouter(t, h, app, opts)
		}
		return func(name string) []member {
			members := make([]member, len(routers))
			for i, r := range routers {
				if v := app.validators[i]; v != nil {
					judge := func(ctx context.Context, _ peer.ID, _ *pubsub.Message) bool { return v(ctx) }
					must(t, "set a validator", r.RegisterTopicValidator(name, judge))
				}
				topic, err := r.Join(name)
				must(t, "join", err)
				sub, err := topic.Subscribe(subOpts...)
				must(t, "subscribe", err)
				members[i] = &gossipsubMember{topic, sub, r.stop}
			}
			for _, r := range routers {
				waitUntil(t, "the mesh is built", func() bool { return r.mesh.size(name) >= warmLinks(len(hosts)) })
			}
			return members
		}
	}
}

type router struct {
	*pubsub.PubSub
	mesh *mesh
	stop context.CancelFunc
}

func startRouter(t *testing.T, h *testutil.Host, app application, opts []pubsub.Option) router {
	ctx, stop := context.WithCancel(t.Context())
	t.Cleanup(stop)
	m := &mesh{peers: make(map[string]map[peer.ID]struct{})}
	opts = append([]pubsub.Option{pubsub.WithRawTracer(m)}, opts...)
	if app.maxSize > 0 {
		opts = append(opts, pubsub.WithMaxMessageSize(app.maxSize+pubsub.DefaultMaxMessageSize)) // It limits the frame, not the payload.
	}
	ps, err := pubsub.NewGossipSub(ctx, h, opts...)
	must(t, "mount", err)
	return router{ps, m, stop}
}

// publish copies data because gossipsub keeps it.
func (m *gossipsubMember) publish(ctx context.Context, data []byte) error {
	return m.topic.Publish(ctx, bytes.Clone(data))
}

func (m *gossipsubMember) push() error { return nil }

func (m *gossipsubMember) next(ctx context.Context) ([]byte, error) {
	msg, err := m.sub.Next(ctx)
	if err != nil {
		return nil, err
	}
	return msg.Data, nil
}

func (m *gossipsubMember) exit(context.Context) error {
	defer m.stop()
	m.sub.Cancel()
	return m.topic.Close()
}

// mesh follows one router's meshes, which only a tracer can see.
type mesh struct {
	mu    sync.Mutex
	peers map[string]map[peer.ID]struct{} // by topic
}

func (m *mesh) size(topic string) int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.peers[topic])
}

func (m *mesh) Graft(p peer.ID, topic string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.peers[topic] == nil {
		m.peers[topic] = make(map[peer.ID]struct{})
	}
	m.peers[topic][p] = struct{}{}
}

func (m *mesh) Prune(p peer.ID, topic string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.peers[topic], p)
}

func (m *mesh) OnClosedOutboundStream(p peer.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, peers := range m.peers {
		delete(peers, p)
	}
}

func (*mesh) OnNewOutboundStream(peer.ID, protocol.ID)             {}
func (*mesh) Join(string)                                          {}
func (*mesh) Leave(string)                                         {}
func (*mesh) ValidateMessage(*pubsub.Message)                      {}
func (*mesh) DeliverMessage(*pubsub.Message)                       {}
func (*mesh) RejectMessage(*pubsub.Message, string)                {}
func (*mesh) DuplicateMessage(*pubsub.Message)                     {}
func (*mesh) UndeliverableMessage(*pubsub.Message)                 {}
func (*mesh) ThrottlePeer(peer.ID)                                 {}
func (*mesh) RecvRPC(*pubsub.RPC)                                  {}
func (*mesh) SendRPC(*pubsub.RPC, peer.ID)                         {}
func (*mesh) SendRPCCompleted(*pubsub.RPC, peer.ID, time.Duration) {}
func (*mesh) DropRPC(*pubsub.RPC, peer.ID)                         {}
