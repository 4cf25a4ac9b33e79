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
	gossipsubDefaults = system{name: "gossipsub, defaults", kind: kindGossipsub, join: joinGossipsub(nil)}

	// Half of a default queue, which holds 32.
	gossipsubPaced = system{name: "gossipsub, defaults, paced", kind: kindGossipsub, join: joinGossipsub(nil), window: 16}

	gossipsubRaised = system{name: "gossipsub, queues raised", kind: kindGossipsub, join: joinGossipsub(
		[]pubsub.Option{pubsub.WithPeerOutboundQueueSize(raisedQueue), pubsub.WithValidateQueueSize(raisedQueue)},
		pubsub.WithBufferSize(raisedQueue),
	)}
)

type gossipsubMember struct {
	topic *pubsub.Topic
	sub   *pubsub.Subscription
	stop  context.CancelFunc
}

func joinGossipsub(opts []pubsub.Option, subOpts ...pubsub.SubOpt) func(*testing.T, []*testutil.Host) []member {
	return func(t *testing.T, hosts []*testutil.Host) []member {
		members := make([]member, len(hosts))
		meshes := make([]*mesh, len(hosts))
		for i, h := range hosts {
			ctx, stop := context.WithCancel(t.Context())
			t.Cleanup(stop)
			meshes[i] = &mesh{peers: make(map[peer.ID]struct{})}
			router, err := pubsub.NewGossipSub(ctx, h, append([]pubsub.Option{pubsub.WithRawTracer(meshes[i])}, opts...)...)
			must(t, "mount", err)
			topic, err := router.Join(topicName)
			must(t, "join", err)
			sub, err := topic.Subscribe(subOpts...)
			must(t, "subscribe", err)
			members[i] = &gossipsubMember{topic, sub, stop}
		}
		for _, m := range meshes {
			waitUntil(t, "the mesh is built", func() bool { return m.size() >= warmLinks(len(hosts)) })
		}
		return members
	}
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

// mesh follows one router's mesh, which only a tracer can see.
type mesh struct {
	mu    sync.Mutex
	peers map[peer.ID]struct{}
}

func (m *mesh) size() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.peers)
}

func (m *mesh) Graft(p peer.ID, _ string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.peers[p] = struct{}{}
}

func (m *mesh) Prune(p peer.ID, _ string) { m.OnClosedOutboundStream(p) }

func (m *mesh) OnClosedOutboundStream(p peer.ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.peers, p)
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
