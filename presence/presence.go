// Package presence tells who is in a topic: each member with a little signed metadata,
// and an [Event] when one joins, changes, leaves or is lost.
//
// A newcomer has the list within 2 s, and a join, an update or a leave is seen everywhere as soon.
// A crash or a partition is seen within a minute. A member is lost only if no path has brought its
// answer for 30 s, and it joins again once one does.
//
// Presence runs in a companion topic, so the application's own topic carries none of it, and need
// not be joined at all. Only nodes that call [Join] or [Serve] take part. docs/presence.md has
// the costs, the limits and the format.
package presence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/roster"
)

const (
	// MaxMembers is the size of the largest group. Beyond it, members get [Full].
	MaxMembers = 2000
	// MaxMetaSize is the most metadata that a member can have, in bytes.
	MaxMetaSize = card.MaxMeta
)

// A Member is a node that is present.
type Member struct {
	ID peer.ID
	// Meta is signed by the member, and says whatever it likes. Do not modify it.
	Meta []byte
}

// A Group is our membership of a topic's list. It lasts until [Group.Leave], or until
// the node ends. Its methods are safe for concurrent use.
type Group struct {
	name   string
	self   peer.ID
	listed bool
	topic  *gossip.Topic

	wake    chan struct{} // the roster's deadline may have moved
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	roster  *roster.Roster
	readers map[*reader]struct{}
	ended   bool
}

// Join makes the node n, which is mounted on h, a member of a topic's list. It never waits for the network.
//
// Give it the [gossip.WithBootstrap], [gossip.WithSecret] and [gossip.WithAdmission] of the topic itself.
// [gossip.WithViewSizes] and [gossip.WithMaxClients] apply too. A validator, message IDs
// and a rate limit are ignored, and other options should be left out.
func Join(h host.Host, n *gossip.Node, topic string, meta []byte, opts ...gossip.TopicOption) (*Group, error) {
	g, err := start(h, n, topic, true, meta, opts)
	return g, failure("join", topic, err)
}

// Serve is like [Join], but keeps the node itself off the list. It is for a bootstrap
// peer, which members need in the companion topic if they cannot dial each other.
func Serve(h host.Host, n *gossip.Node, topic string, opts ...gossip.TopicOption) (*Group, error) {
	g, err := start(h, n, topic, false, nil, opts)
	return g, failure("serve", topic, err)
}

func start(h host.Host, n *gossip.Node, topic string, listed bool, meta []byte, opts []gossip.TopicOption) (*Group, error) {
	if h == nil || n == nil {
		return nil, errors.New("the host and the node must not be nil")
	}
	err := checkMeta(meta)
	if err != nil {
		return nil, err
	}
	g := &Group{name: topic, self: h.ID(), listed: listed, wake: make(chan struct{}, 1), readers: make(map[*reader]struct{})}
	cfg := roster.Config{Topic: topic, Self: g.self, Meta: slices.Clone(meta), Capacity: MaxMembers, Notify: g.notify}
	if listed {
		key := h.Peerstore().PrivKey(g.self)
		if key == nil {
			return nil, errors.New("the host's peerstore lacks its private key")
		}
		if cfg.Signer, err = card.NewSigner(topic, key); err != nil {
			return nil, err
		}
		cfg.Capacity--
	}
	g.roster = roster.New(cfg)

	var sub *gossip.Subscription
	if g.topic, sub, err = joinCompanion(n, topic, opts); err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	g.stop = stop
	g.running.Go(func() { g.receive(ctx, sub) })
	g.running.Go(func() { g.send(ctx) })
	return g, nil
}

func checkMeta(meta []byte) error {
	if len(meta) > MaxMetaSize {
		return fmt.Errorf("%w: %d bytes of metadata, the limit is %d", gossip.ErrTooLarge, len(meta), MaxMetaSize)
	}
	return nil
}

func failure(op, topic string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s presence of %.255q: %w", op, topic, err)
}

// Members returns the list in the order of IDs, ourselves included. It returns none once the group has ended.
func (g *Group) Members() []Member {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.ended {
		return nil
	}
	members := g.others()
	if g.listed {
		members = append(members, Member{g.self, g.roster.Meta()})
	}
	slices.SortFunc(members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return members
}

func (g *Group) others() (members []Member) {
	for _, c := range g.roster.Others() {
		members = append(members, Member{c.Owner, c.Meta})
	}
	return members
}

// Update replaces our metadata with a copy of meta. It does not wait. The others are told twice a second
// at most, so they may see only the last of several. The error matches [gossip.ErrTooLarge]
// or [gossip.ErrClosed] if that is its cause.
func (g *Group) Update(meta []byte) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	err := checkMeta(meta)
	switch {
	case g.ended:
		err = gossip.ErrClosed
	case !g.listed:
		err = errors.New("a node that only serves has no metadata")
	case err == nil:
		g.roster.Update(slices.Clone(meta))
		nudge(g.wake)
	}
	return failure("update", g.name, err)
}

// Leave tells the others that we go, and ends the group whatever it returns. Call it before
// [gossip.Node.Shutdown], and with a ctx that has not ended, or they will report us as [Lost].
// It takes a round trip or two, and a second at most. Like [gossip.Topic.Leave], it waits
// up to a peer timeout for a neighbour that is silent. Its error is that of ctx. Leaving twice is harmless.
func (g *Group) Leave(ctx context.Context) error {
	if !g.end() {
		return nil
	}
	g.change(func() { g.roster.Leave(time.Now()) })
	defer context.AfterFunc(ctx, g.stop)()
	g.running.Wait()
	// A frame that a neighbour has not confirmed is no loss: the list is mended without it.
	if err := g.topic.Leave(ctx); err != nil && errors.Is(err, ctx.Err()) {
		return failure("leave", g.name, ctx.Err())
	}
	return nil
}

// end closes the group to its user, and reports whether it was open. The roster runs on until stop.
func (g *Group) end() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	for r := range g.readers {
		nudge(r.wake)
	}
	first := !g.ended
	g.ended = true
	return first
}

func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
