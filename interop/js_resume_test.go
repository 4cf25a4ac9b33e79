package interop

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ipfs/go-datastore"
	dssync "github.com/ipfs/go-datastore/sync"
	"github.com/libp2p/go-libp2p/core/crypto"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// weighty ends a message that shows in HistoryBytes, which also counts some bookkeeping.
var weighty = strings.Repeat(".", 60<<10)

// awaitExpiry returns once a member has had a weighty message, and holds neither that nor anything older.
func (m *member) awaitExpiry(text string) {
	m.t.Helper()
	for string(next[*gossip.Message](m).Data) != text+weighty {
		continue
	}
	await(m.t, "the history to expire", func() bool { return m.Stats().HistoryBytes < int64(len(weighty)) })
}

func TestCursorsPassBetweenGoAndJSClients(t *testing.T) {
	t.Parallel()
	secret := bytes.Repeat([]byte{7}, 32)
	hosts := newLeafNetwork(t, testutil.TCP)
	members := newMembers(t, hosts, 2, gossip.WithSecret(secret))
	author, other := members[0], members[1]
	texts := numbered(30, 0)
	author.publishAndFlush(texts...) // Each reader stops inside a batch.
	other.expectMessages(author.ID(), texts[:10]...)

	l := launchClient(t, nil)
	l.do("join", fields{"peers": []string{addrOf(other)}, "secret": secret, "resume": other.sub.Cursor(), "unread": true})
	l.do("read", fields{"count": 10})
	l.expectMessages(author.ID(), texts[10:20]...)

	cursor := l.do("cursor", nil).Cursor
	last := newMember(t, hosts.AddNode(), gossip.WithSecret(secret), gossip.WithBootstrap(author.Info()), gossip.WithResume(cursor))
	last.expectMessages(author.ID(), texts[20:]...)
	next[*gossip.CaughtUp](last)

	l.do("read", nil)
	l.expectMessages(author.ID(), texts[20:]...)
	l.expect("caught-up")
}

func TestJSClientResumesAfterAReloadThroughAnotherMember(t *testing.T) {
	for _, name := range []string{"same key", "new key"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			private, _, err := crypto.GenerateEd25519Key(nil)
			check(t, err)
			key, err := crypto.MarshalPrivateKey(private)
			check(t, err)
			members := newMembers(t, newLeafNetwork(t, testutil.WebSocket), 2)
			a, b := members[0], members[1]

			before := launchClient(t, fields{"key": key})
			before.do("join", fields{"peers": []string{addrOf(a)}, "own": true, "unread": true})
			before.publish("read", "unread")
			before.do("flush", nil)
			before.do("read", fields{"count": 1})
			before.expectMessages(before.info.ID, "read")
			cursor := before.do("cursor", nil).Cursor
			check(t, before.process.Kill())
			b.expectMessages(before.info.ID, "read", "unread")
			a.publishAndFlush("one", "two")
			b.expectMessages(a.ID(), "one", "two")

			config := fields{}
			if name == "same key" {
				config["key"] = key
			}
			l := launchClient(t, config)
			l.do("join", fields{"peers": []string{addrOf(b)}, "own": true, "resume": cursor})
			if texts, _ := l.tally(3); texts[before.info.ID] != "unread " || texts[a.ID()] != "one two " {
				t.Fatalf("the client got %q", texts)
			}
			l.expect("caught-up")
			l.publish("back")
			l.expectMessages(l.info.ID, "back")
			l.exit()
			l.expectLeft(0)
		})
	}
}

func TestJSClientReplaysOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	members := newMembers(t, newLeafNetwork(t, testutil.TCP), 2)
	m := members[0]
	m.publishAndFlush("old")
	l := joinThrough(t, m, nil)
	m.publish("new")
	l.expectMessages(m.ID(), "new")
	l.do("leave", nil)
	l.do("join", fields{"peers": []string{addrOf(m)}, "replay": time.Hour.Milliseconds()})
	l.expectMessages(m.ID(), "old", "new")
	l.expect("caught-up")
}

func TestJSClientAdmitsAnOutageThatNoMemberRemembers(t *testing.T) {
	t.Parallel()
	m := newMember(t, newLeafNetwork(t, testutil.TCP).AddNode())
	l := joinThrough(t, m, nil)
	m.publishAndFlush("before")
	l.expectMessages(m.ID(), "before")

	m = newMember(t, m.Restart())
	l.expectGap("", "uncertain", 0)
	m.publish("after")
	l.expectMessages(m.ID(), "after")
}

func TestJSClientFetchesFromAKeeperWhatTheMembersHaveLetGo(t *testing.T) {
	t.Parallel()
	hosts := newLeafNetwork(t, testutil.TCP)
	// A keeper confirms only what is still in its history once it is synced.
	history := gossip.WithHistory(4*time.Second, 16<<20)
	m := newMembers(t, hosts, 1, history)[0]
	store := testutil.WithNodeOptions(gossip.WithStore(dssync.MutexWrap(datastore.NewMapDatastore())))
	keeper := newMember(t, hosts.AddNode(store), history, gossip.WithRetention(time.Hour, 1<<30), gossip.WithBootstrap(m.Info()))
	check(t, keeper.topic.WaitNeighbors(keeper.context(), 1))
	l := joinThrough(t, m, nil)
	m.publishAndFlush("before")
	l.expectMessages(m.ID(), "before")
	cursor := l.do("cursor", nil).Cursor
	l.do("leave", nil)

	// These are many pages, and more than the reader's buffer.
	texts := numbered(100, 50<<10)
	m.publishAndFlush(texts...)
	stranger := newMember(t, hosts.AddNode(), gossip.WithBootstrap(keeper.Info()), gossip.WithDurable(), history)
	stranger.publish("passing by" + weighty)
	check(t, stranger.Shutdown(stranger.context()))
	m.awaitExpiry("passing by")
	keeper.awaitExpiry("passing by")

	for _, start := range []fields{{"resume": cursor}, {"replay": time.Hour.Milliseconds()}} {
		start["peers"], start["bufferSize"] = []string{addrOf(m)}, 4<<20
		l.do("join", start)
		want := texts
		if start["replay"] != nil {
			want = slices.Concat([]string{"before"}, texts)
		}
		l.expectMessages(m.ID(), want...)
		l.expectMessages(stranger.ID(), "passing by"+weighty)
		l.expect("caught-up")
		l.do("leave", nil)
	}
}

// As events, one page of these messages outgrows the reader's buffer. The keeper has no place for the
// client, so it ends their stream while the reader pauses.
func TestJSClientTakesAKeepersPastAtItsReadersPace(t *testing.T) {
	t.Parallel()
	hosts := newLeafNetwork(t, testutil.TCP)
	history := gossip.WithHistory(4*time.Second, 16<<20)
	m := newMembers(t, hosts, 1, history)[0]
	store := gossip.WithStore(dssync.MutexWrap(datastore.NewMapDatastore()))
	node := hosts.AddNode(testutil.WithNodeOptions(store, gossip.WithPeerTimeout(2*time.Second)))
	keeper := newMember(t, node, history, gossip.WithRetention(time.Hour, 1<<30), gossip.WithBootstrap(m.Info()), gossip.WithMaxClients(1))
	check(t, keeper.topic.WaitNeighbors(keeper.context(), 1))
	occupant := launchClient(t, nil)
	occupant.do("join", fields{"peers": []string{addrOf(keeper)}, "unread": true})
	occupant.do("wait", fields{"neighbors": 2})
	l := joinThrough(t, m, nil)
	m.publishAndFlush("before")
	l.expectMessages(m.ID(), "before")
	cursor := l.do("cursor", nil).Cursor
	l.do("leave", nil)
	texts := numbered(6000, 100)
	m.publish(texts...)
	m.publish("last" + weighty)
	m.awaitExpiry("last")
	keeper.awaitExpiry("last")

	l.do("join", fields{"resume": cursor, "peers": []string{addrOf(m)}, "bufferSize": 512 << 10, "unread": true})
	l.do("read", fields{"count": 1})
	l.expectMessages(m.ID(), texts[0])
	await(t, "the keeper to end the idle stream", func() bool { return keeper.Stats().Streams == 2 })
	for part := range slices.Chunk(texts[1:], 500) {
		l.do("read", fields{"count": len(part)})
		l.expectMessages(m.ID(), part...)
	}
}
