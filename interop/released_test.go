package interop

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/ipfs/go-datastore"
	dssync "github.com/ipfs/go-datastore/sync"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/conngater"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// TestReleased mixes nodes of the released commit with present ones. A released
// node is a process. A present one is a process, or a member within the test.
// Every expectation is of messages once and in order, with no gap.
func TestReleased(t *testing.T) {
	p := buildPrograms(t)
	t.Run("MessagesFlowBothWays", p.messagesFlowBothWays)
	t.Run("MixedSwarmLargerThanAView", p.mixedSwarmLargerThanAView)
	t.Run("ReleasedNodeIsTheOnlyRelay", p.releasedNodeIsTheOnlyRelay)
	t.Run("PresentNodeIsTheOnlyRelay", p.presentNodeIsTheOnlyRelay)
	t.Run("PublishThenExit", p.publishThenExit)
	t.Run("Replay", p.replay)
	t.Run("BothCatchUpAfterACut", p.bothCatchUpAfterACut)
	t.Run("ManyPresentPubsThroughAReleasedSub", p.manyPresentPubsThroughAReleasedSub)
	t.Run("FewReleasedPubsThroughAPresentSub", p.fewReleasedPubsThroughAPresentSub)
	t.Run("ClientAndWriterThroughAReleasedSub", p.clientAndWriterThroughAReleasedSub)
	t.Run("KeeperAmongReleasedNodes", p.keeperAmongReleasedNodes)
	t.Run("KeyFileKeepsItsIdentity", p.keyFileKeepsItsIdentity)
}

// The keeper's own history is too short to supply the reader.
func (p programs) keeperAmongReleasedNodes(t *testing.T) {
	hosts := testutil.NewNetwork(t, testutil.TCP)
	store := testutil.WithNodeOptions(gossip.WithStore(dssync.MutexWrap(datastore.NewMapDatastore())))
	keeper := newMember(t, hosts.AddNode(store), gossip.WithRetention(time.Hour, 1<<30), gossip.WithHistory(time.Minute, 8<<20))
	texts := numbered(200, 30_000)
	author := runPub(t, p.released, addrOf(keeper), texts...)
	keeper.expectMessages(author, texts...)
	later := runPub(t, p.released, addrOf(keeper), texts...)
	keeper.expectMessages(later, texts...)
	onlyKeeper := gossip.WithAdmission(func(id peer.ID) bool { return id == keeper.ID() })
	reader := newMember(t, hosts.AddNode(), gossip.WithBootstrap(keeper.Info()), onlyKeeper, gossip.WithReplay(time.Minute))
	reader.expectMessages(author, texts...)
	reader.expectMessages(later, texts...)
}

// talk has a present and a released node publish, and each hear the other.
func talk(m *member, spoke *process, texts ...string) {
	m.t.Helper()
	m.publish(texts...)
	m.expectMessages(m.ID(), texts...)
	spoke.expectMessages(m.ID(), texts...)
	spoke.publish(texts...)
	m.expectMessages(spoke.info.ID, texts...)
}

func (p programs) messagesFlowBothWays(t *testing.T) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		m := newMember(t, testutil.NewNetwork(t, transport).AddNode())
		spoke := p.startSpoke(t, m)
		talk(m, spoke, mixedBurst()...)
		talk(m, spoke, "and", "no more")
	}, testutil.TCP, testutil.QUIC)
}

// Twelve do not fit a view of eight, so the two kinds refer and evict each other.
func (p programs) mixedSwarmLargerThanAView(t *testing.T) {
	hosts := testutil.NewNetwork(t, testutil.TCP)
	subs := []*process{startSub(t, p.released)}
	members := []*member{newMember(t, hosts.AddNode(), gossip.WithBootstrap(subs[0].info))}
	for range 5 {
		subs = append(subs, startSub(t, p.released, "--peer", addrOf(members[0])))
		members = append(members, newMember(t, hosts.AddNode(), gossip.WithBootstrap(subs[0].info)))
	}
	texts := append(numbered(100, 1000), numbered(2, 300_000)...) // The last go whole or in pieces, as each link allows.
	allHear := func(author peer.ID) {
		for i := range subs {
			subs[i].expectMessages(author, texts...)
			members[i].expectMessages(author, texts...)
		}
	}
	for _, m := range members {
		m.publish(texts...)
		allHear(m.ID())
	}
	allHear(runPub(t, p.released, addrOf(members[5]), texts...))
	allHear(runPub(t, p.present, subs[5].addr, texts...))
}

func (p programs) releasedNodeIsTheOnlyRelay(t *testing.T) {
	hosts, relay := testutil.NewNetwork(t, testutil.TCP), startSub(t, p.released)
	onlyRelay := gossip.WithAdmission(func(id peer.ID) bool { return id == relay.info.ID })
	a := newMember(t, hosts.AddNode(), gossip.WithBootstrap(relay.info), onlyRelay)
	b := newMember(t, hosts.AddNode(), gossip.WithBootstrap(relay.info), onlyRelay)
	texts := mixedBurst()
	for _, from := range []*member{a, b} {
		from.publish(texts...)
		a.expectMessages(from.ID(), texts...)
		b.expectMessages(from.ID(), texts...)
	}
}

func (p programs) presentNodeIsTheOnlyRelay(t *testing.T) {
	relay := newMember(t, testutil.NewNetwork(t, testutil.TCP).AddNode())
	a, b := p.startSpoke(t, relay), p.startSpoke(t, relay)
	texts := mixedBurst()
	for from, to := range map[*process]*process{a: b, b: a} {
		from.publish(texts...)
		to.expectMessages(from.info.ID, texts...)
	}
}

func (p programs) publishThenExit(t *testing.T) {
	texts := mixedBurst()
	p.eachWay(t, func(t *testing.T, pubProgram, subProgram string) {
		sub := startSub(t, subProgram)
		sub.expectMessages(runPub(t, pubProgram, sub.addr, texts...), texts...)
	})
	t.Run("present library", func(t *testing.T) {
		sub := startSub(t, p.released)
		m := newMember(t, testutil.NewNetwork(t, testutil.TCP).AddNode(), gossip.WithBootstrap(sub.info))
		m.publish(texts...)
		check(t, m.Shutdown(m.context()))
		check(t, m.Host.Close())
		sub.expectMessages(m.ID(), texts...)
	})
	t.Run("closing handshake", func(t *testing.T) {
		m := newMember(t, testutil.NewNetwork(t, testutil.TCP).AddNode())
		author := runPub(t, p.released, addrOf(m), texts...)
		m.expectMessages(author, texts...)
		m.expectGracefulEnd()
	})
}

// The publishers, one of each kind, have gone before the reader starts.
func (p programs) replay(t *testing.T) {
	p.eachWay(t, func(t *testing.T, holderProgram, readerProgram string) {
		holder, texts := startSub(t, holderProgram), numbered(300, 100)
		authors := []peer.ID{runPub(t, p.released, holder.addr, texts...), runPub(t, p.present, holder.addr, texts...)}
		reader := startSub(t, readerProgram, "--peer", holder.addr, "--replay", "2m")
		for _, author := range authors {
			reader.expectMessages(author, texts...)
		}
	})
}

func (p programs) bothCatchUpAfterACut(t *testing.T) {
	// The links of testutil reach only its own hosts, so a gater keeps the process out.
	gater, err := conngater.NewBasicConnectionGater(nil)
	check(t, err)
	m := newMember(t, testutil.NewNetwork(t, testutil.TCP).AddNode(testutil.WithHostOptions(libp2p.ConnectionGater(gater))))
	spoke := p.startSpoke(t, m)
	texts := numbered(200, 1000)
	// At the first cut neither has heard the other, and at the second both have.
	for range 2 {
		check(t, gater.BlockPeer(spoke.info.ID))
		check(t, m.Host.Network().ClosePeer(spoke.info.ID))
		m.expectDown(spoke.info.ID, gossip.DownFailed)
		spoke.awaitNeighbor(m.ID(), false)

		m.publish(texts...)
		m.expectMessages(m.ID(), texts...)
		spoke.publish(texts...)

		check(t, gater.UnblockPeer(spoke.info.ID))
		spoke.expectMessages(m.ID(), texts...)
		m.expectMessages(spoke.info.ID, texts...)
		talk(m, spoke, "after the cut")
	}
}

// expectPubsArrive runs rounds of concurrent publishers through one subscriber.
func expectPubsArrive(t *testing.T, pubProgram string, atOnce int, subProgram string) {
	t.Helper()
	sub := startSub(t, subProgram)
	for range 3 {
		for _, author := range runPubs(t, pubProgram, atOnce, sub.addr, "hello") {
			sub.expectMessages(author, "hello")
		}
	}
}

// The full subscriber refers the publishers to each other, and they all leave.
// What they confirm among themselves must still reach the one that stays.
func (p programs) manyPresentPubsThroughAReleasedSub(t *testing.T) {
	expectPubsArrive(t, p.present, 30, p.released)
}

// Released publishers that are referred to each other can lose what they confirm
// among themselves, whatever the subscriber does. These few fit its view.
func (p programs) fewReleasedPubsThroughAPresentSub(t *testing.T) {
	expectPubsArrive(t, p.released, 4, p.present)
}

// A released node knows no roles, and takes both for members.
func (p programs) clientAndWriterThroughAReleasedSub(t *testing.T) {
	hosts, sub := testutil.NewNetwork(t, testutil.TCP), startSub(t, p.released)
	onlySub := gossip.WithAdmission(func(id peer.ID) bool { return id == sub.info.ID })
	client := newMember(t, hosts.AddNode(testutil.WithNoListenAddrs()), gossip.WithBootstrap(sub.info), onlySub)
	writer := newMember(t, hosts.AddNode(), gossip.WithBootstrap(sub.info), gossip.WithPublishOnly(), onlySub)
	texts := mixedBurst()
	for _, from := range []*member{client, writer} {
		from.publish(texts...)
		sub.expectMessages(from.ID(), texts...)
		client.expectMessages(from.ID(), texts...)
	}
	for _, stats := range writer.Stats().PerTopic {
		if stats.Delivered > 0 {
			t.Errorf("a node that only publishes has taken %d messages", stats.Delivered)
		}
	}
}

func (p programs) keyFileKeepsItsIdentity(t *testing.T) {
	p.eachWay(t, func(t *testing.T, writer, reader string) {
		file := filepath.Join(t.TempDir(), "node.key")
		want := startSub(t, writer, "--key", file).info.ID
		written, err := os.ReadFile(file)
		check(t, err)

		if got := startSub(t, reader, "--key", file).info.ID; got != want {
			t.Errorf("the key of %s opens as %s", want, got)
		}
		read, err := os.ReadFile(file)
		check(t, err)
		if !bytes.Equal(read, written) {
			t.Error("opening the key file has changed it")
		}
	})
}
