package gossip

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/libp2p/go-libp2p/core/discovery"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/driver"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/secret"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
)

// DefaultMaxMessageSize is the largest payload unless [WithMaxMessageSize] says otherwise.
const DefaultMaxMessageSize = 1 << 20

const (
	largestMessageSize = 1 << 30
	mostClients        = 4096
	mostConcurrency    = 1024
	largestActiveView  = 256
	largestPassiveView = 4096
)

// An Option configures a [Node].
type Option func(*nodeConfig) error

type nodeConfig struct {
	protocol       protocol.ID
	maxMessageSize int
	timeout        time.Duration
	memoryLimit    int
	limitedConns   bool
	discovery      discovery.Discovery
	store          datastore.Batching
}

func newNodeConfig(opts []Option) (nodeConfig, error) {
	c := nodeConfig{protocol: ProtocolID, maxMessageSize: DefaultMaxMessageSize, timeout: 10 * time.Second, memoryLimit: 256 << 20}
	if err := apply(&c, opts); err != nil {
		return c, err
	}
	if c.memoryLimit < c.maxMessageSize {
		return c, fmt.Errorf("WithMemoryLimit is %d bytes, less than one message: WithMaxMessageSize is %d", c.memoryLimit, c.maxMessageSize)
	}
	return c, nil
}

func apply[C any, O ~func(*C) error](config *C, opts []O) error {
	for i, opt := range opts {
		if opt == nil {
			return fmt.Errorf("option %d is nil", i+1)
		}
		if err := opt(config); err != nil {
			return err
		}
	}
	return nil
}

// WithProtocolID replaces [ProtocolID]. Nodes with different IDs never meet, even on one host.
func WithProtocolID(id protocol.ID) Option {
	return func(c *nodeConfig) error {
		if !strings.HasPrefix(string(id), "/") || strings.ContainsAny(string(id), "\r\n") || len(id) > 255 {
			return fmt.Errorf("WithProtocolID: %q is not one line of up to 255 bytes that starts with /", id)
		}
		c.protocol = id
		return nil
	}
}

// WithMaxMessageSize sets the largest payload that the node publishes or takes,
// 1 MiB by default. For a larger one from another node, readers get [GapRejected].
func WithMaxMessageSize(bytes int) Option {
	return func(c *nodeConfig) error {
		if bytes < 1 || bytes > largestMessageSize {
			return fmt.Errorf("WithMaxMessageSize: %d bytes, want 1 to %d", bytes, largestMessageSize)
		}
		c.maxMessageSize = bytes
		return nil
	}
}

// WithPeerTimeout sets how long a peer may owe an answer and move no bytes, 10 s by default.
func WithPeerTimeout(d time.Duration) Option {
	return func(c *nodeConfig) error {
		if d <= 0 {
			return fmt.Errorf("WithPeerTimeout: %v is not positive", d)
		}
		c.timeout = min(d, 365*24*time.Hour)
		return nil
	}
}

// WithMemoryLimit bounds the histories and queues of all topics together, 256 MiB
// by default. Near the limit, the topics that hold most give up their oldest messages.
// What cannot be dropped may exceed it: see docs/limits.md.
func WithMemoryLimit(bytes int) Option {
	return func(c *nodeConfig) error {
		if bytes <= 0 {
			return fmt.Errorf("WithMemoryLimit: %d bytes is not positive", bytes)
		}
		c.memoryLimit = bytes
		return nil
	}
}

// WithLimitedConns lets the node use limited connections, such as those through
// a circuit relay. By default it skips a peer that has no other.
func WithLimitedConns() Option {
	return func(c *nodeConfig) error {
		c.limitedConns = true
		return nil
	}
}

// WithDiscovery advertises each joined topic, and looks for its members while
// it is short of neighbours. The namespace is the protocol ID, "/" and the topic.
func WithDiscovery(d discovery.Discovery) Option {
	return func(c *nodeConfig) error {
		if d == nil {
			return errors.New("WithDiscovery: the discovery is nil")
		}
		c.discovery = d
		return nil
	}
}

// WithStore gives the node a datastore for the topics that it joins [WithRetention]. The node keeps
// to keys of its own, so the application may share the datastore, but no other node may. Close
// it after the node has ended. It holds no identity, and opens under any.
func WithStore(store datastore.Batching) Option {
	return func(c *nodeConfig) error {
		if store == nil {
			return errors.New("WithStore: the datastore is nil")
		}
		c.store = store
		return nil
	}
}

// A TopicOption configures a [Node.Join]. While the node is in the topic
// already, only [WithBootstrap], [WithReplay] and [WithResume] are allowed, and [WithPublishOnly]
// and [WithSecret] must be as in the first Join.
type TopicOption func(*topicConfig) error

type topicConfig struct {
	bootstrap   []peer.AddrInfo
	replay      time.Duration
	publishOnly bool
	cursor      Cursor
	position    *cursor.Position // the cursor, once Join has read it

	topicWide       string         // the name of the last option that set one of the following
	secret          *secret.Secret // nil for a public topic
	retentionAge    time.Duration
	retentionBytes  int64
	durable         bool
	disk            *driver.Disk // once Join has opened it
	earlyRelay      bool
	validator       func(context.Context, *Message) error
	concurrency     int
	messageID       func(*Message) string
	rate            judge.Rate
	admission       func(peer.ID) bool
	historyAge      time.Duration
	historyBytes    int
	patience        time.Duration
	active, passive int
	confirmations   int
	clients         int
}

func newTopicConfig(opts []TopicOption, maxMessageSize int) (topicConfig, error) {
	c := topicConfig{historyAge: 2 * time.Minute, historyBytes: max(64<<20, maxMessageSize), patience: 2 * time.Second, active: 8, passive: 48, confirmations: 1, clients: 256}
	if err := apply(&c, opts); err != nil {
		return c, err
	}
	if c.confirmations > c.active {
		return c, fmt.Errorf("WithConfirmations is %d, more than the %d neighbours that the view holds: see WithViewSizes", c.confirmations, c.active)
	}
	if c.concurrency > 0 && c.validator == nil {
		return c, errors.New("WithValidatorConcurrency needs WithValidator")
	}
	if c.publishOnly && c.replay > 0 {
		return c, errors.New("WithReplay asks for others' messages, which WithPublishOnly rules out")
	}
	if c.publishOnly && (len(c.cursor) > 0 || c.retentionAge > 0) {
		return c, errors.New("WithResume and WithRetention need others' messages, which WithPublishOnly rules out")
	}
	if c.retentionAge > 0 && c.retentionBytes < int64(maxMessageSize) {
		return c, fmt.Errorf("WithRetention is %d bytes, less than one message: WithMaxMessageSize is %d", c.retentionBytes, maxMessageSize)
	}
	if c.historyBytes < maxMessageSize {
		return c, fmt.Errorf("WithHistory is %d bytes, less than one message: WithMaxMessageSize is %d", c.historyBytes, maxMessageSize)
	}
	return c, nil
}

// WithBootstrap names members to join through; one is enough. They are retried
// for as long as they are needed. Our own ID is ignored, so every node can be
// given the same list. Without any, the node tries the host's connected peers.
func WithBootstrap(peers ...peer.AddrInfo) TopicOption {
	return func(c *topicConfig) error {
		if err := checkPeers(peers); err != nil {
			return fmt.Errorf("WithBootstrap: %w", err)
		}
		c.bootstrap = append(c.bootstrap, peers...)
		return nil
	}
}

func checkPeers(peers []peer.AddrInfo) error {
	for i, p := range peers {
		if p.ID == "" {
			return fmt.Errorf("peer %d has no ID", i+1)
		}
		// The text of an Ed25519 ID happens to be a well-formed multihash too.
		_, notText := peer.Decode(string(p.ID))
		if _, err := peer.IDFromBytes([]byte(p.ID)); err != nil || notText == nil {
			return fmt.Errorf("peer %d has the malformed ID %.64q: parse text with peer.Decode, not with a cast", i+1, string(p.ID))
		}
	}
	return nil
}

// WithValidator has f judge each message once, before it is delivered or relayed. An
// error is final, gives readers [GapRejected], and penalises nobody, unless it matches
// [ErrLater] or [ErrInvalid]. What f puts in [Message.ValidatorData] reaches the readers.
//
// Calls are in order for one publisher, and concurrent across publishers, who take turns.
// A slow one holds up no other topic. The context ends with the topic. [Topic.Publish]
// calls f too, with its own context, and before the message has a Seq. It does not
// wait for [ErrLater], but fails with an error that matches both that and [ErrRejected].
func WithValidator(f func(context.Context, *Message) error) TopicOption {
	return func(c *topicConfig) error {
		if f == nil {
			return errors.New("WithValidator: the function is nil")
		}
		c.topicWide, c.validator = "WithValidator", f
		return nil
	}
}

// WithValidatorConcurrency lets the validator judge up to n messages of one publisher at
// once, 1 by default and at most 1024. They are delivered in order all the same.
func WithValidatorConcurrency(n int) TopicOption {
	return func(c *topicConfig) error {
		if n < 1 || n > mostConcurrency {
			return fmt.Errorf("WithValidatorConcurrency: %d, want 1 to %d", n, mostConcurrency)
		}
		c.topicWide, c.concurrency = "WithValidatorConcurrency", n
		return nil
	}
}

// WithMessageID has messages for which f returns the same ID delivered once within the
// history's age, from whichever publisher is first, ourselves included. The others are validated,
// relayed and confirmed as usual, and make no gap, so readers see their Seq skipped. An
// empty ID is none. Only a reader that lags may find some of them counted in its [GapLagged].
//
// f is called concurrently, for each message that the validator has accepted, and can use its
// ValidatorData. A message of our own has no Seq yet.
func WithMessageID(f func(*Message) string) TopicOption {
	return func(c *topicConfig) error {
		if f == nil {
			return errors.New("WithMessageID: the function is nil")
		}
		c.topicWide, c.messageID = "WithMessageID", f
		return nil
	}
}

// WithRateLimit limits each publisher to so many messages and payload bytes a second. Give
// all members the same. [Topic.Publish] waits for it, after a burst of two seconds' worth.
// What another sends beyond five seconds' worth is neither delivered nor relayed, and
// is a [GapRejected]. A message larger than a burst passes, and delays the next.
//
// The limit goes by [Message.Time], which is believed up to 10 s ahead of our clock, so catching up
// is no flood. Old messages pass at twice the limit, and only as far as their publisher has left
// it unused. The node relays only whole messages, even with [WithEarlyRelay].
func WithRateLimit(messages, bytes int) TopicOption {
	return func(c *topicConfig) error {
		if messages <= 0 || bytes <= 0 {
			return fmt.Errorf("WithRateLimit: %d messages and %d bytes, both must be positive: math.MaxInt is no limit", messages, bytes)
		}
		c.topicWide, c.rate = "WithRateLimit", judge.Rate{Messages: messages, Bytes: bytes}
		return nil
	}
}

// WithEarlyRelay has a node with a validator pass on the pieces of a large message as
// they arrive, as a node without one does. That saves the time of a whole transfer at each
// hop. The pieces are the publisher's own, but the validator may yet reject the message.
func WithEarlyRelay() TopicOption {
	return func(c *topicConfig) error {
		c.topicWide, c.earlyRelay = "WithEarlyRelay", true
		return nil
	}
}

// WithAdmission has f decide who may be our neighbour or a contact that we keep
// and pass on. It does not decide who may publish: a validator does that.
//
// f is called often and concurrently, on goroutines that serve other topics too,
// so it must answer from memory. A bootstrap peer that it refuses is dropped.
func WithAdmission(f func(peer.ID) bool) TopicOption {
	return func(c *topicConfig) error {
		if f == nil {
			return errors.New("WithAdmission: the function is nil")
		}
		c.topicWide, c.admission = "WithAdmission", f
		return nil
	}
}

// WithSecret makes the topic private: only holders of the secret can link with us, read,
// publish or learn members' addresses, and its name appears neither on the wire nor in
// discovery. The secret is at least 16 random bytes, not a password.
func WithSecret(key []byte) TopicOption {
	s, err := secret.New(key)
	return func(c *topicConfig) error {
		if c.secret = s; err != nil {
			return fmt.Errorf("WithSecret: %w", err)
		}
		return nil
	}
}

// WithHistory sets how long and how much the node keeps of a topic for repairs
// and replays: 2 minutes and 64 MiB by default. A subscription may fall that
// many bytes behind before it gets [GapLagged].
func WithHistory(age time.Duration, bytes int) TopicOption {
	return func(c *topicConfig) error {
		if age <= 0 || bytes <= 0 {
			return fmt.Errorf("WithHistory: %v and %d bytes, both must be positive", age, bytes)
		}
		c.topicWide, c.historyAge, c.historyBytes = "WithHistory", min(age, topic.Forever), bytes
		return nil
	}
}

// WithReplay starts the handle's first subscription d before the Join, as far
// as the messages are held: by the neighbours, by a member that retains the topic, or by
// this node if it is in the topic already. A [CaughtUp] marks the end of the past.
func WithReplay(d time.Duration) TopicOption {
	return func(c *topicConfig) error {
		if d < 0 {
			return fmt.Errorf("WithReplay: %v is negative", d)
		}
		c.replay = min(d, topic.Forever)
		return nil
	}
}

// WithResume starts the handle's first subscription just after a [Subscription.Cursor], under any
// identity and through any member. Everything after it is delivered or counted in a [Gap], nothing
// before it is repeated, and a [CaughtUp] marks the end of the past. It overrides [WithReplay],
// unless the cursor is empty. Join fails if the cursor is damaged, or is another topic's.
func WithResume(from Cursor) TopicOption {
	from = slices.Clone(from)
	return func(c *topicConfig) error {
		c.cursor = from
		return nil
	}
}

// WithRetention keeps the topic in the node's store, up to an age and a size: see [WithStore]. The
// node then confirms a message only once it is synced, serves any member's replays, cursors and
// repairs, fetches what it missed while it was down, and remembers members to join through.
func WithRetention(age time.Duration, bytes int64) TopicOption {
	return func(c *topicConfig) error {
		if age <= 0 || bytes <= 0 {
			return fmt.Errorf("WithRetention: %v and %d bytes, both must be positive", age, bytes)
		}
		c.topicWide, c.retentionAge, c.retentionBytes = "WithRetention", min(age, topic.Forever), bytes
		return nil
	}
}

// WithDurable has only the confirmations of other members that retain the topic count, and
// links with one. It does not apply to [ToNeighbors].
func WithDurable() TopicOption {
	return func(c *topicConfig) error {
		c.topicWide, c.durable = "WithDurable", true
		return nil
	}
}

// WithPatience sets how long an unread message may hold [Topic.Publish] back, 2 s
// by default. Publish waits while a window of our messages is unread anywhere in
// the swarm, but no reader can slow it below one full window per d. The window opens
// from 256 KiB to 8 MiB as messages are confirmed, or to less when many publish or
// the history is small. It counts memory, of which each batch takes a few hundred
// bytes besides its payloads. Zero turns this off.
func WithPatience(d time.Duration) TopicOption {
	return func(c *topicConfig) error {
		if d < 0 {
			return fmt.Errorf("WithPatience: %v is negative", d)
		}
		c.topicWide, c.patience = "WithPatience", min(d, topic.Forever)
		return nil
	}
}

// WithViewSizes sets how many neighbours the node keeps in the topic, and how
// many contacts in reserve: 8 and 48 by default. Below about 4 neighbours a
// large swarm is likely to split.
func WithViewSizes(active, passive int) TopicOption {
	return func(c *topicConfig) error {
		if active < 1 || active > largestActiveView || passive < 0 || passive > largestPassiveView {
			return fmt.Errorf("WithViewSizes: %d and %d, want 1 to %d and 0 to %d", active, passive, largestActiveView, largestPassiveView)
		}
		c.topicWide, c.active, c.passive = "WithViewSizes", active, passive
		return nil
	}
}

// WithConfirmations has a message count as confirmed only once n different neighbours
// have it, so that it survives the crash of n-1 of them. The default is 1. With fewer
// neighbours than n, messages wait for more. It does not apply to [ToNeighbors].
func WithConfirmations(n int) TopicOption {
	return func(c *topicConfig) error {
		if n < 1 {
			return fmt.Errorf("WithConfirmations: %d is not positive", n)
		}
		c.topicWide, c.confirmations = "WithConfirmations", n
		return nil
	}
}

// WithMaxClients sets how many clients the node serves in the topic, beside its active
// view: 256 by default, and at most 4096. A client is a member that is not known to be
// dialable, which every node is for a moment, or one that only publishes. Beyond the
// bound they are told so, and try other members.
func WithMaxClients(n int) TopicOption {
	return func(c *topicConfig) error {
		if n < 1 || n > mostClients {
			return fmt.Errorf("WithMaxClients: %d, want 1 to %d", n, mostClients)
		}
		c.topicWide, c.clients = "WithMaxClients", n
		return nil
	}
}

// WithPublishOnly joins the topic to write to it. The node takes no slot of any active view,
// is sent no payloads, and relays and confirms nothing. Its subscriptions yield only its
// own messages and its neighbours' comings and goings.
func WithPublishOnly() TopicOption {
	return func(c *topicConfig) error {
		c.publishOnly = true
		return nil
	}
}

// A PublishOption configures a [Topic.Publish].
type PublishOption func(*publishConfig) error

type publishConfig struct {
	direct  bool
	receipt func(error)
}

// ToNeighbors sends the message to the present neighbours and no further. It has
// Seq 0, is not ordered with other messages, and is never repaired or replayed.
// With no neighbour, Publish fails with [ErrUndelivered].
func ToNeighbors() PublishOption {
	return func(c *publishConfig) error {
		c.direct = true
		return nil
	}
}

// WithReceipt has f called exactly once if Publish returns nil: with nil once a
// neighbour has confirmed the message (with [ToNeighbors], once each has), or
// else with an error that matches [ErrUndelivered]. The receipts of a topic run
// one at a time, on a goroutine of their own.
func WithReceipt(f func(error)) PublishOption {
	return func(c *publishConfig) error {
		if f == nil {
			return errors.New("WithReceipt: the function is nil")
		}
		c.receipt = f
		return nil
	}
}
