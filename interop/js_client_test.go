package interop

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// joinThrough returns a client that cannot be dialled, once it has a neighbour.
func joinThrough(t *testing.T, m *member, config fields) *jsClient {
	t.Helper()
	l := launchClient(t, config)
	l.do("join", fields{"peers": []string{addrOf(m)}})
	l.do("wait", fields{"neighbors": 1})
	return l
}

// newMembers returns members that are linked with the first, and know that they can be dialled.
func newMembers(t *testing.T, hosts *testutil.Network, count int, opts ...gossip.TopicOption) []*member {
	t.Helper()
	members := make([]*member, count)
	for i := range members {
		n := hosts.AddNode()
		hosts.AddHost().Dial(n.Host)
		if members[i] = newMember(t, n, opts...); i > 0 {
			check(t, members[i].topic.AddPeers(members[0].Info()))
			check(t, members[i].topic.WaitNeighbors(members[i].context(), 1))
		}
	}
	return members
}

func (m *member) publishAndFlush(texts ...string) {
	m.t.Helper()
	m.publish(texts...)
	check(m.t, m.topic.Flush(m.context()))
}

func (m *member) serves(l *jsClient) bool { return slices.Contains(m.topic.Neighbors(), l.info.ID) }

func TestJSClientMovesThroughTheSwarmAsItsMembersDie(t *testing.T) {
	t.Parallel()
	hosts := newLeafNetwork(t, testutil.WebSocket)
	members := newMembers(t, hosts, 4)
	l := launchClient(t, fields{"browser": true})
	// The author is offered as a contact like any other, and bars the client.
	author := newMember(t, hosts.AddNode(), gossip.WithAdmission(func(p peer.ID) bool { return p != l.info.ID }))
	for _, m := range members {
		check(t, author.topic.AddPeers(m.Info()))
	}
	check(t, author.topic.WaitNeighbors(author.context(), len(members)))
	l.do("join", fields{"peers": []string{addrOf(members[0])}})
	l.do("wait", fields{"neighbors": 2})

	texts := numbered(300, 1<<10)
	for round := range slices.Chunk(texts, 100) {
		author.publish(round[:50]...)
		l.publish(round...)
		var victim int
		await(t, "a member that serves the client", func() bool {
			victim = slices.IndexFunc(members, func(m *member) bool { return m.serves(l) })
			return victim >= 0
		})
		members[victim].Kill()
		members = slices.Delete(members, victim, victim+1)
		author.publish(round[50:]...)
		l.expectMessages(author.ID(), round...)
	}
	l.do("flush", nil)
	for got := 0; got < len(texts); {
		switch e := next[gossip.Event](author).(type) {
		case *gossip.Gap:
			t.Fatalf("the author got %+v", e)
		case *gossip.Message:
			if e.From == l.info.ID {
				if string(e.Data) != texts[got] {
					t.Fatalf("message %d of the client is %.20q", got, e.Data)
				}
				got++
			}
		}
	}
}

func TestJSClientTakesEachPayloadAboutOnce(t *testing.T) {
	t.Parallel()
	members := newMembers(t, newLeafNetwork(t, testutil.TCP), 3)
	l := joinThrough(t, members[0], nil)
	l.do("wait", fields{"neighbors": 2})
	const size = 16 << 10
	texts := numbered(100, size)
	for _, m := range members {
		for round := range slices.Chunk(texts, 10) {
			m.publish(round...)
			l.expectMessages(m.ID(), round...)
		}
	}
	payload := len(members) * len(texts) * size
	if got := l.do("traffic", nil).Count; got < payload || got > payload*11/10 {
		t.Fatalf("the client has read %d bytes for %d of payloads", got, payload)
	}
}

func TestJSClientSharesOneStreamBetweenPublicAndPrivateTopics(t *testing.T) {
	t.Parallel()
	secret := bytes.Repeat([]byte{7}, 32)
	m := newMember(t, newLeafNetwork(t, testutil.TCP).AddNode())
	topic, err := m.Join("staff", gossip.WithSecret(secret))
	check(t, err)
	sub, err := topic.Subscribe()
	check(t, err)
	private := &member{Node: m.Node, t: t, topic: topic, sub: sub}
	l := joinThrough(t, m, nil)

	for _, wrong := range []fields{{"secret": bytes.Repeat([]byte{8}, 32)}, {}} {
		wrong["topic"], wrong["peers"] = "staff", []string{addrOf(m)}
		l.do("join", wrong)
		await(t, "the refusal", func() bool {
			return strings.Contains(l.try("wait", fields{"topic": "staff", "neighbors": 1, "timeout": 100}).Error, "not in the topic, or has another secret")
		})
		l.do("leave", fields{"topic": "staff"})
	}

	l.do("join", fields{"topic": "staff", "secret": secret, "peers": []string{addrOf(m)}})
	l.do("publish", fields{"topic": "staff", "data": payloads("for staff")})
	private.expectMessages(l.info.ID, "for staff")
	for name, in := range map[string]*member{"staff": private, leafTopic: m} {
		in.publish("in " + name)
		if e := l.expect("message"); e.Topic != name || string(e.Data) != "in "+name {
			t.Fatalf("the client got %+v, want the message of %s", e, name)
		}
	}
	if s := m.Stats(); s.Streams != 1 || s.StreamsEnded != (gossip.StreamEnds{}) {
		t.Fatalf("the member has %d streams and has ended %+v, want one for all", s.Streams, s.StreamsEnded)
	}

	// One topic's end leaves the other alone, and stopping the host ends that as a leave does.
	l.do("leave", nil)
	m.expectDown(l.info.ID, gossip.DownLeft)
	l.do("publish", fields{"topic": "staff", "data": payloads("last")})
	l.do("stop", fields{"topic": "staff"})
	private.expectMessages(m.ID(), "in staff")
	private.expectMessages(l.info.ID, "last")
	private.expectDown(l.info.ID, gossip.DownLeft)
	m.expectGracefulEnd()
	l.exit()
	l.expectLeft(0)
}

func TestJSClientThatIsToldFullSaysSoAndGetsInLater(t *testing.T) {
	t.Parallel()
	m := newMembers(t, newLeafNetwork(t, testutil.TCP), 1, gossip.WithMaxClients(1))[0]
	first := joinThrough(t, m, nil)
	l := launchClient(t, nil)
	l.do("join", fields{"peers": []string{addrOf(m)}})
	await(t, "the refusal", func() bool {
		return strings.Contains(l.try("wait", fields{"neighbors": 1, "timeout": 100}).Error, m.ID().String()+": it has no room")
	})
	first.exit()
	first.expectLeft(0)
	l.do("wait", fields{"neighbors": 1})
	// One refusal and one leave. A client that did not back off would have been refused again and again.
	if ends := m.Stats().StreamsEnded; ends.Graceful > 4 {
		t.Fatalf("the member's streams have ended as %+v", ends)
	}
}

func TestJSClientWithoutAMemberHoldsBackAndOwnsUp(t *testing.T) {
	t.Parallel()
	l := launchClient(t, fields{"peerTimeout": 300})
	l.do("join", nil)
	large := numbered(5, gossip.DefaultMaxMessageSize-1)
	if e := l.try("publish", fields{"data": payloads(large...), "timeout": 200}); !strings.Contains(e.Error, "TimeoutError") {
		t.Fatalf("publishing beyond the window gave %+v, want it to wait", e)
	}
	if e := l.try("flush", fields{"timeout": 50}); e.Undelivered != 4 || !strings.Contains(e.Error, "no other member to try") {
		t.Fatalf("flush gave %+v, want four messages undelivered, and the cause", e)
	}
	l.exit()
	l.expectLeft(4)
}

func TestJSClientTellsASlowReaderWhatItHasDropped(t *testing.T) {
	t.Parallel()
	m := newMember(t, newLeafNetwork(t, testutil.TCP).AddNode())
	l := launchClient(t, nil)
	l.do("join", fields{"peers": []string{addrOf(m)}, "unread": true, "bufferSize": 64 << 10})
	texts := numbered(200, 4<<10)
	m.publishAndFlush(texts...)
	l.do("read", nil)
	gap := l.expect("gap")
	if gap.From != m.ID() || gap.Reason != "lagged" || gap.Count < len(texts)-16 {
		t.Fatalf("the client got %+v, want all but 64 KiB lagged", gap)
	}
	l.expectMessages(m.ID(), texts[gap.Count:]...)
}

func TestJSClientHoldsUpNobodyOverARejectedMessage(t *testing.T) {
	t.Parallel()
	hosts := newLeafNetwork(t, testutil.TCP)
	l := startClient(t, testutil.TCP)
	only := func(peers ...peer.ID) gossip.TopicOption {
		return gossip.WithAdmission(func(p peer.ID) bool { return slices.Contains(peers, p) })
	}
	a, b, c := hosts.AddNode(), hosts.AddNode(), hosts.AddNode()
	author := newMember(t, a, only(b.ID()))
	newMember(t, b, gossip.WithBootstrap(a.Info(), c.Info()), only(a.ID(), c.ID()), gossip.WithValidator(func(_ context.Context, msg *gossip.Message) error {
		if string(msg.Data) == "bad" {
			return errors.New("bad message")
		}
		return nil
	}))
	server := newMember(t, c, gossip.WithBootstrap(b.Info()), only(b.ID(), l.info.ID))
	check(t, server.topic.WaitNeighbors(server.context(), 1))
	l.loose = true
	l.meet(server)

	// The server passes the stub on only once all its neighbours have said that they lack the payload too.
	author.publish("good", "bad", "fine")
	l.expectMessages(author.ID(), "good")
	l.expectGap(author.ID(), "rejected", 1)
	l.expectMessages(author.ID(), "fine")
}

func TestJSClientWorksWithReleasedNodes(t *testing.T) {
	t.Parallel()
	released := buildProgram(t, checkOut(t, releasedCommit), "./cmd/gossip")
	first := startSub(t, released)
	second := startSub(t, released, "--peer", first.addr)
	second.awaitNeighbor(first.info.ID, true)
	l := launchClient(t, nil)
	l.do("join", fields{"peers": []string{first.addr}})
	l.do("wait", fields{"neighbors": 2})

	texts := numbered(50, 1<<10)
	l.publish(texts...)
	l.do("flush", nil)
	first.expectMessages(l.info.ID, texts...)
	second.expectMessages(l.info.ID, texts...)
	cursor := l.do("cursor", nil).Cursor
	l.do("leave", nil)

	author := runPub(t, released, second.addr, texts...)
	l.do("join", fields{"peers": []string{second.addr}, "resume": cursor})
	l.expectMessages(author, texts...)
	l.expect("caught-up")
	l.exit()
	l.expectLeft(0)
}
