package bridge

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const (
	// namespace keeps envelopes away from the plain topic of the same name.
	namespace     = "/pubsub/"
	maxNameLength = 255 - len(namespace)
)

// Topic is a handle on a bridged topic. Its methods are those of
// [gossip.Topic], and are safe for concurrent use.
type Topic struct {
	name  string
	host  host.Host
	key   crypto.PrivKey
	inner *gossip.Topic
	// turn is held while publishing, so that sequence numbers leave in order.
	turn chan struct{}
}

// Join joins the bridged form of a pubsub topic, which is the gossip topic
// "/pubsub/" + topic. A name is 1 to 247 bytes of UTF-8. The node must be mounted
// on h, whose key signs what we publish. A validator among the options is given
// envelopes: see [Unwrap]. With [gossip.WithSecret] the topic is private until a
// member runs a [Gateway] for it, but each envelope holds its name.
func Join(h host.Host, n *gossip.Node, topic string, opts ...gossip.TopicOption) (*Topic, error) {
	switch {
	case h == nil || n == nil:
		return nil, errors.New("join a bridged topic: the host and the node must not be nil")
	case topic == "":
		return nil, errors.New("join a bridged topic: the name is empty")
	case len(topic) > maxNameLength:
		return nil, fmt.Errorf("join bridged topic %.32q...: the name is too long: %d bytes, the limit is %d", topic, len(topic), maxNameLength)
	case !utf8.ValidString(topic):
		return nil, fmt.Errorf("join bridged topic %q: pubsub needs a name in UTF-8", topic)
	}
	key := h.Peerstore().PrivKey(h.ID())
	if key == nil {
		return nil, fmt.Errorf("join bridged topic %q: the host's peerstore lacks its private key", topic)
	}
	inner, err := n.Join(namespace+topic, opts...)
	if err != nil {
		return nil, err
	}
	return &Topic{name: topic, host: h, key: key, inner: inner, turn: make(chan struct{}, 1)}, nil
}

// Publish signs data as a pubsub message and publishes that in the swarm. With
// its envelope, some 130 bytes and the topic's name for an Ed25519 key, it must
// fit both the node's size limit and pubsub's 1 MiB, or the error matches
// [gossip.ErrTooLarge]. Gateways do not carry a message sent with
// [gossip.ToNeighbors].
func (t *Topic) Publish(ctx context.Context, data []byte, opts ...gossip.PublishOption) error {
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return fmt.Errorf("publish on bridged topic %q: %w", t.name, ctx.Err())
	}
	sealed, err := seal(t.host.ID(), t.key, t.name, nextSeqno(), data)
	if err != nil {
		return fmt.Errorf("publish on bridged topic %q: sign: %w", t.name, err)
	}
	if len(sealed) > maxEnvelopeSize {
		return fmt.Errorf("publish on bridged topic %q: %w: %d bytes, pubsub leaves room for %d",
			t.name, gossip.ErrTooLarge, len(data), maxEnvelopeSize-(len(sealed)-len(data)))
	}
	return t.inner.Publish(ctx, sealed, opts...)
}

// Flush is [gossip.Topic.Flush]. It waits for a neighbour, not for a gateway.
func (t *Topic) Flush(ctx context.Context) error { return t.inner.Flush(ctx) }

// Subscribe is [gossip.Topic.Subscribe].
func (t *Topic) Subscribe() (*Subscription, error) {
	inner, err := t.inner.Subscribe()
	if err != nil {
		return nil, err
	}
	return &Subscription{inner: inner}, nil
}

// AddPeers is [gossip.Topic.AddPeers]. These are gossip peers; pubsub peers
// are given to a gateway, by [WithPeers].
func (t *Topic) AddPeers(peers ...peer.AddrInfo) error { return t.inner.AddPeers(peers...) }

// Neighbors is [gossip.Topic.Neighbors].
func (t *Topic) Neighbors() []peer.ID { return t.inner.Neighbors() }

// WaitNeighbors is [gossip.Topic.WaitNeighbors].
func (t *Topic) WaitNeighbors(ctx context.Context, n int) error { return t.inner.WaitNeighbors(ctx, n) }

// Status is [gossip.Topic.Status]. It names the gossip topic, "/pubsub/" + the name, and its
// publishers are those of the envelopes: a gateway stands for all whose messages it brings in.
func (t *Topic) Status() gossip.Status { return t.inner.Status() }

// StoreErr is [gossip.Topic.StoreErr].
func (t *Topic) StoreErr() error { return t.inner.StoreErr() }

// Leave is [gossip.Topic.Leave].
func (t *Topic) Leave(ctx context.Context) error { return t.inner.Leave(ctx) }

// String returns the name of the pubsub topic.
func (t *Topic) String() string { return t.name }

// lastSeqno serves the whole process, because Kubo keeps one mark per author
// for all topics and drops whatever is not above it.
var lastSeqno atomic.Uint64

// nextSeqno follows the clock, so that it also rises across restarts.
func nextSeqno() uint64 {
	for {
		last := lastSeqno.Load()
		next := max(last+1, uint64(time.Now().UnixNano()))
		if lastSeqno.CompareAndSwap(last, next) {
			return next
		}
	}
}
