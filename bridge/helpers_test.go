package bridge_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	news     = "news"
	patience = 90 * time.Second
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

func eventually[T comparable](t *testing.T, what string, want T, get func() T) {
	t.Helper()
	testutil.Eventually(t, patience, func() error {
		if got := get(); got != want {
			return fmt.Errorf("%s: got %+v, want %+v", what, got, want)
		}
		return nil
	})
}

// world is a swarm on the bridged topic news, and the pubsub peers around it.
type world struct {
	*testutil.Network
	t       *testing.T
	members []peer.AddrInfo
}

func newWorld(t *testing.T, transport testutil.Transport) *world {
	return &world{Network: testutil.NewNetwork(t, transport), t: t}
}

// simulate runs a test in virtual time.
func simulate(t *testing.T, test func(*testing.T, *world)) {
	synctest.Test(t, func(t *testing.T) { test(t, newWorld(t, testutil.Simnet)) })
}

// settle lets whatever is still on its way arrive, in virtual time.
func settle() { time.Sleep(5 * time.Second) }

type member struct {
	*testutil.Node
	topic *bridge.Topic
	t     *testing.T
}

// join returns once the node has every earlier member as a neighbour.
func (w *world) join(n *testutil.Node, opts ...gossip.TopicOption) *member {
	w.t.Helper()
	joined := must(bridge.Join(n.Host, n.Node, news, append(opts, gossip.WithBootstrap(w.members...))...))(w.t)
	w.t.Cleanup(func() { runtime.KeepAlive(joined) })
	eventually(w.t, "neighbours", len(w.members), func() int { return len(joined.Neighbors()) })
	w.members = append(w.members, n.Info())
	return &member{Node: n, topic: joined, t: w.t}
}

func (w *world) member(opts ...testutil.Option) *member { return w.join(w.AddNode(opts...)) }

func (w *world) pubsubPeer() *floodPeer { return newFloodPeer(w.t, w.AddHost(), news) }

// gateway returns once the member can send to each of the peers.
func (m *member) gateway(peers []*floodPeer, opts ...bridge.Option) *bridge.Gateway {
	m.t.Helper()
	for _, p := range peers {
		opts = append(opts, bridge.WithPeers(p.Info()))
	}
	g := must(bridge.NewGateway([]*bridge.Topic{m.topic}, opts...))(m.t)
	m.t.Cleanup(func() { g.Close() })
	awaitPeers(m.t, g, len(peers))
	return g
}

// gateway starts one on a new member.
func (w *world) gateway(peers ...*floodPeer) *bridge.Gateway { return w.member().gateway(peers) }

func awaitPeers(t *testing.T, g *bridge.Gateway, n int) {
	t.Helper()
	eventually(t, "pubsub peers", n, func() int { return len(g.Peers(news)) })
}

func awaitDrops(t *testing.T, g *bridge.Gateway, want bridge.Drops) {
	t.Helper()
	eventually(t, "drops", want, func() bridge.Drops { return g.Stats().Dropped })
}

func (m *member) say(texts ...string) {
	m.t.Helper()
	for _, text := range texts {
		check(m.t, m.topic.Publish(m.t.Context(), []byte(text)))
	}
}

func numbered(n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = fmt.Sprint("message ", i)
	}
	return texts
}

// reader skips the neighbour events of a plain or a bridged subscription.
type reader struct {
	t   *testing.T
	sub interface {
		Next(context.Context) (gossip.Event, error)
	}
}

func (m *member) reader() reader { return reader{m.t, must(m.topic.Subscribe())(m.t)} }

// next returns nil if no message or gap comes within patience.
func (r reader) next() gossip.Event {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	for {
		event, err := r.sub.Next(ctx)
		if ctx.Err() != nil {
			return nil
		}
		check(r.t, err)
		switch event.(type) {
		case *gossip.Message, *gossip.Gap:
			return event
		}
	}
}

func (r reader) expect(author peer.ID, text string) *gossip.Message {
	r.t.Helper()
	event := r.next()
	m, ok := event.(*gossip.Message)
	if !ok || m.From != author || string(m.Data) != text || m.Topic != news {
		r.t.Fatalf("got %+.60v, want %.60q from %s", event, text, author)
	}
	return m
}

// expectNothing is for virtual time only.
func (r reader) expectNothing() {
	r.t.Helper()
	if event := r.next(); event != nil {
		r.t.Fatalf("got %+.60v, want nothing more", event)
	}
}
