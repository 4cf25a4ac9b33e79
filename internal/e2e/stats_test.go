package e2e

import (
	"strconv"
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestStatsCountEveryMessageByItsFate(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m := join(t, net.AddNode(), gossip.WithValidator(refuseSpam), gossip.WithHistory(time.Minute, 1<<20))
		idle := joinTopic(t, m.Node, "idle")
		r := rogueNeighbor(t, newScriptedPeer(t, net), m.Node)

		m.publish(t, 7, 8)
		first := wire.Data{Batch: r.Batch(topicName, 1, []byte("ham"), []byte("spam"))}
		r.say(first, first, wire.Data{Batch: r.Batch(topicName, 3, nil, nil, nil), Repair: true})
		r.say(wire.Data{Batch: r.Batch(topicName, 10, make([]byte, 1000)), Skipped: true})
		must(t, m.hear(soon(t), r.id(), 10))

		stats := m.Stats()
		got := stats.PerTopic[topicName]
		if got.HistoryBytes < 1000 || got.HistoryBytes > 10_000 || stats.HistoryBytes != got.HistoryBytes {
			t.Errorf("the topic holds %d bytes and the node %d", got.HistoryBytes, stats.HistoryBytes)
		}
		want := gossip.TopicStats{Neighbors: 1, Published: 7, Unconfirmed: 7, Delivered: 5, Copies: 8, Repairs: 3, Expired: 4, Rejected: 1, HistoryBytes: got.HistoryBytes}
		if got != want || stats.Topics != 2 || stats.Streams != 1 || stats.Duplicates != 2 || stats.PerTopic["idle"] != (gossip.TopicStats{}) {
			t.Errorf("got %+v\nwant the topic's to be %+v", stats, want)
		}

		for seq := range uint64(4) {
			r.say(wire.Data{Batch: r.Batch(topicName, 11+seq, make([]byte, 400<<10))})
		}
		must(t, m.hear(soon(t), r.id(), 14))
		if lagged := m.Stats().PerTopic[topicName].Lagged; lagged != 2 || m.tally.gaps[gossip.GapLagged] != 2 {
			t.Errorf("%d lagged, and the reader had gaps %v", lagged, m.tally.gaps)
		}

		r.vanish()
		_ = m.topic.Leave(soon(t)) // The rogue has confirmed nothing.
		must(t, idle.topic.Leave(soon(t)))
		if stats = m.Stats(); len(stats.PerTopic) > 0 || stats.HistoryBytes != 0 || stats.QueuedBytes != 0 || stats.Duplicates != 2 {
			t.Errorf("after leaving: %+v", stats)
		}
	})
}

func TestStatsFollowOurMessagesToTheirOutcome(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		p := join(t, net.AddNode())
		expect := func(unconfirmed, undelivered uint64) {
			t.Helper()
			if s := p.stats(); s.Unconfirmed != unconfirmed || s.Undelivered != undelivered {
				t.Fatalf("%d unconfirmed and %d undelivered, want %d and %d", s.Unconfirmed, s.Undelivered, unconfirmed, undelivered)
			}
		}
		for _, text := range []string{"ham", "spam", "ham"} {
			must(t, p.topic.Publish(t.Context(), []byte(text)))
		}
		expect(3, 0)
		join(t, net.AddNode(), via(p.Node), gossip.WithValidator(refuseSpam))
		must(t, expectEqual("undelivered by Flush", undelivered(p.topic.Flush(soon(t))), 1))
		expect(0, 1)
	})
}

func TestStatsShowALargeMessageInPiecesUnreadAndStored(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		const size, pieces = 1 << 20, 32
		net, disk := newNetwork(t, transport), newDisk()
		keeper := disk.keep(t, net)
		p := join(t, net.AddNode(), via(keeper.Node), gossip.WithDurable())
		awaitNeighbors(t, 1, p)
		p.publish(t, 1, size)
		must(t, p.topic.Flush(soon(t)))

		about := func(bytes int64) bool { return bytes >= size && bytes < size*11/10 }
		if s := p.stats(); s.PiecesServed != pieces || s.PiecesReceived != 0 || s.Keepers != 1 || s.StoredBytes != 0 {
			t.Errorf("the publisher has %+v", s)
		}
		kept := keeper.stats()
		if kept.PiecesReceived != pieces || kept.PiecesServed != 0 || kept.Keepers != 0 || !about(kept.StoredBytes) || !about(kept.UnreadBytes) {
			t.Errorf("the keeper has %+v", kept)
		}
		keeper.expectAll(t, p)
		must(t, expectEqual("bytes unread after reading", keeper.stats().UnreadBytes, 0))
		keeper.stop(t)
		must(t, expectEqual("bytes stored after a restart", disk.keep(t, net).stats().StoredBytes, kept.StoredBytes))
	})
}

func TestStatsCountEndedStreamsByCause(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		m := join(t, net.AddNode())
		var want gossip.StreamEnds
		expectOneMore := func(count *uint64, wait time.Duration) {
			t.Helper()
			*count++
			if time.Sleep(wait); m.Stats().StreamsEnded != want {
				t.Fatalf("got %+v, want %+v", m.Stats().StreamsEnded, want)
			}
		}
		must(t, linkTo(t, net, m).Shutdown(soon(t)))
		expectOneMore(&want.Graceful, time.Second)
		rogueNeighbor(t, newScriptedPeer(t, net), m.Node).vanish()
		expectOneMore(&want.Failed, time.Second)
		newScriptedPeer(t, net).Join(m.Info(), topicName) // It never reports its progress.
		expectOneMore(&want.Stalled, 20*time.Second)
		newScriptedPeer(t, net).Join(m.Info(), topicName).Send("", wire.Ack{})
		expectOneMore(&want.Violated, time.Second)
		twice := newScriptedPeer(t, net)
		twice.Open(m.Info()).Greet()
		twice.Open(m.Info()).Greet()
		expectOneMore(&want.Replaced, time.Second)
		m.ResetPeer(twice.Host.ID())
		expectOneMore(&want.Aborted, time.Second)
	})
}

func TestDuplicatesNeverDipWhileTopicsEnd(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		n := net.AddNode()
		r := rogueStranger(t, newScriptedPeer(t, net), n)
		data := wire.Data{Batch: r.Batch(topicName, 1, nil)}
		joinTopic(t, n, anchorTopic)
		r.anchor()
		for i := range 200 { // These widen the time in which a snapshot can miss a topic.
			joinTopic(t, n, strconv.Itoa(i))
		}

		stop, stopped := make(chan struct{}), make(chan struct{})
		go func() {
			defer close(stopped)
			for last := uint64(0); ; {
				now := n.Stats().Duplicates
				if now < last {
					t.Errorf("the counter went from %d to %d", last, now)
				}
				select {
				case <-stop:
					return
				default:
					last = now
				}
			}
		}()
		defer func() { close(stop); <-stopped }()
		const rounds = 50
		for range rounds {
			m := join(t, n, only(r.id()))
			r.say(wire.Request{Link: 1}, data, data, wire.Disconnect{Link: 1})
			_ = m.topic.Leave(within(t, 0))
		}
		if got := n.Stats().Duplicates; got != rounds {
			t.Errorf("%d duplicates, want %d", got, rounds)
		}
	}, testutil.TCP)
}
