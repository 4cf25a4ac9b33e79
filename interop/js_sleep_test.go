//go:build unix

package interop

import (
	"syscall"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// sleepThrough stops a client's process as a browser freezes a tab, until its members have given up on it.
func sleepThrough(t *testing.T, history gossip.TopicOption, meanwhile func(members []*member)) (l *jsClient, known, stranger peer.ID) {
	t.Helper()
	hosts := testutil.NewNetwork(t, testutil.WebSocket, testutil.WithNodeOptions(gossip.WithPeerTimeout(2*time.Second)))
	members := newMembers(t, hosts, 2, history)
	l = joinThrough(t, members[0], nil)
	l.do("wait", fields{"neighbors": 2})
	members[0].publish("before")
	l.expectMessages(members[0].ID(), "before")

	check(t, l.process.Signal(syscall.SIGSTOP))
	for _, m := range members {
		m.publish("unread") // It lies in the socket, and must not pass for news on waking.
		await(t, "the member to give up", func() bool { return !m.serves(l) })
	}
	members[0].publishAndFlush("one", "two")
	passing := newMember(t, hosts.AddNode(), gossip.WithBootstrap(members[1].Info()))
	passing.publish("three", "four", "five"+weighty)
	check(t, passing.Shutdown(passing.context()))
	meanwhile(members)
	check(t, l.process.Signal(syscall.SIGCONT))
	return l, members[0].ID(), passing.ID()
}

func TestJSClientCatchesUpAfterASleep(t *testing.T) {
	t.Parallel()
	l, known, stranger := sleepThrough(t, gossip.WithHistory(time.Minute, 16<<20), func([]*member) {})
	texts, expired := l.tally(7)
	if texts[known] != "unread one two " || texts[stranger] != "three four five"+weighty+" " || len(expired) > 0 {
		t.Fatalf("the client got %.40q, and gaps of %v", texts, expired)
	}
}

func TestJSClientCountsWhatExpiredDuringASleep(t *testing.T) {
	t.Parallel()
	l, known, stranger := sleepThrough(t, gossip.WithHistory(2*time.Second, 16<<20), func(members []*member) {
		for _, m := range members {
			m.awaitExpiry("five")
		}
	})
	// Whether the reset spares what lay in the socket is up to the muxer.
	texts, expired := l.tally(7)
	if expired[stranger] != 3 || expired[known] != map[string]int{"": 3, "unread ": 2}[texts[known]] {
		t.Fatalf("the client got %.40q, and gaps of %v", texts, expired)
	}
}
