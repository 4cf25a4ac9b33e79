package e2e

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/discovery"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const noticeLife = 8 * time.Minute

// A noticeBoard is a discovery service in memory.
type noticeBoard struct {
	// before, if set, runs at the start of each call, and may fail it.
	before func(context.Context) error

	mu      sync.Mutex
	notices map[string]map[peer.ID]notice
	calls   int
}

type notice struct {
	peer.AddrInfo
	until time.Time
}

func (b *noticeBoard) addNode(net *testutil.Network) *testutil.Node {
	h := net.AddHost()
	return h.Mount(gossip.WithDiscovery(boardClient{b, h}))
}

func (b *noticeBoard) pin(namespace string, p peer.AddrInfo) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.notices == nil {
		b.notices = map[string]map[peer.ID]notice{}
	}
	if b.notices[namespace] == nil {
		b.notices[namespace] = map[peer.ID]notice{}
	}
	b.notices[namespace][p.ID] = notice{p, time.Now().Add(noticeLife)}
}

func (b *noticeBoard) current(namespace string) []notice {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(b.notices[namespace])), func(n notice) bool { return time.Now().After(n.until) })
}

func (b *noticeBoard) called() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.calls
}

func (b *noticeBoard) enter(ctx context.Context) error {
	b.mu.Lock()
	b.calls++
	b.mu.Unlock()
	if b.before == nil {
		return nil
	}
	return b.before(ctx)
}

type boardClient struct {
	*noticeBoard
	host *testutil.Host
}

func (c boardClient) Advertise(ctx context.Context, namespace string, _ ...discovery.Option) (time.Duration, error) {
	if err := c.enter(ctx); err != nil {
		return 0, err
	}
	c.pin(namespace, c.host.Info())
	return noticeLife, nil
}

func (c boardClient) FindPeers(ctx context.Context, namespace string, _ ...discovery.Option) (<-chan peer.AddrInfo, error) {
	if err := c.enter(ctx); err != nil {
		return nil, err
	}
	notices := c.current(namespace)
	found := make(chan peer.AddrInfo, len(notices))
	defer close(found)
	for _, n := range notices {
		found <- n.AddrInfo
	}
	return found, nil
}

func TestMembersThatStartTogetherFindEachOtherByDiscoveryAlone(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, board := newNetwork(t, transport), new(noticeBoard)
		var members []*member
		for range 6 {
			members = append(members, join(t, board.addNode(net)))
		}
		elsewhere := joinTopic(t, board.addNode(net), "sport")
		awaitNeighbors(t, 5, members...)
		stillTalk(t, members[0], members[5])
		if peers := elsewhere.Host.Network().Peers(); len(peers) > 0 {
			t.Errorf("the member of another topic was connected to %v", peers)
		}
	})
}

func TestAdvertisementIsRenewedUntilTheTopicIsLeft(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		board := new(noticeBoard)
		m := join(t, board.addNode(newNetwork(t, transport)))
		for minute := range 30 {
			if time.Sleep(time.Minute); len(board.current("/gossip-tree/1.0.0/news")) != 1 {
				t.Fatalf("no advertisement after %d minutes", minute+1)
			}
		}
		must(t, m.topic.Leave(soon(t)))
		calls := board.called()
		if time.Sleep(time.Hour); board.called() != calls || calls > 100 {
			t.Errorf("%d calls in half an hour alone, and %d after Leave", calls, board.called()-calls)
		}
	})
}

func TestDiscoveryThatFailsOrHangsIsRetriedWithBackOff(t *testing.T) {
	for name, fault := range map[string]func(context.Context) error{
		"fails": func(context.Context) error { return errors.New("no routing table yet") },
		"hangs": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				mended := time.Now().Add(5 * time.Minute)
				net, board := newNetwork(t, transport), &noticeBoard{before: func(ctx context.Context) error {
					if time.Now().Before(mended) {
						return fault(ctx)
					}
					return nil
				}}
				a, b := join(t, board.addNode(net)), join(t, board.addNode(net))
				if time.Sleep(time.Until(mended)); board.called() > 80 {
					t.Errorf("%d calls in five minutes", board.called())
				}
				must(t, a.topic.WaitNeighbors(within(t, 3*time.Minute), 1))
				stillTalk(t, a, b)
			})
		})
	}
}

func TestManyTopicsMakeFewDiscoveryCallsAtOnceAndCloseEndsThem(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		board := &noticeBoard{before: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}
		n := board.addNode(newNetwork(t, transport))
		for i := range 200 {
			joinTopic(t, n, fmt.Sprint(i))
		}
		if time.Sleep(30 * time.Second); board.called() != 16 {
			t.Errorf("%d calls at once, want 16", board.called())
		}
		before := time.Now()
		if must(t, n.Close()); time.Since(before) > 0 {
			t.Errorf("Close waited %v for the discovery", time.Since(before))
		}
	})
}

func TestLeaveFinishesADiscoveryThatItsMessagesWaitFor(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net, board := newNetwork(t, transport), &noticeBoard{before: func(context.Context) error {
			time.Sleep(400 * time.Millisecond)
			return nil
		}}
		reader := join(t, board.addNode(net))
		time.Sleep(time.Second)
		visitor := join(t, board.addNode(net))
		visitor.publish(t, 3, 8)
		must(t, visitor.topic.Leave(soon(t)))
		reader.expectAll(t, visitor)
	})
}

func TestRepeatedAddressDoesNotPushOutABootstrapPeersOthers(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		wanted := join(t, net.AddNode())
		stale := peer.AddrInfo{ID: wanted.ID(), Addrs: net.AddHost().Addrs()}
		awaitNeighbors(t, 1, join(t, net.AddNode(), via(wanted.Node), gossip.WithBootstrap(slices.Repeat([]peer.AddrInfo{stale}, 40)...)))
	})
}
