package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/ipfs/go-datastore/query"
	dssync "github.com/ipfs/go-datastore/sync"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A testDisk is a datastore whose Sync can be made to fail, or to hang.
type testDisk struct {
	datastore.Batching
	full, hung atomic.Bool
}

var errDiskFull = errors.New("no space left on device")

func newDisk() *testDisk { return &testDisk{Batching: dssync.MutexWrap(datastore.NewMapDatastore())} }

func (d *testDisk) Sync(ctx context.Context, key datastore.Key) error {
	for d.hung.Load() && ctx.Err() == nil {
		time.Sleep(100 * time.Millisecond)
	}
	if d.full.Load() {
		return errDiskFull
	}
	return d.Batching.Sync(ctx, key)
}

func (d *testDisk) entries(t *testing.T) []query.Entry {
	t.Helper()
	results, err := d.Query(t.Context(), query.Query{})
	must(t, err)
	all, err := results.Rest()
	must(t, err)
	return all
}

// keep starts a new node that retains the topic on d for a week.
func (d *testDisk) keep(t *testing.T, net *testutil.Network, opts ...gossip.TopicOption) *member {
	t.Helper()
	n := dialled(net, net.AddNode(testutil.WithNodeOptions(gossip.WithStore(d))))
	return join(t, n, append([]gossip.TopicOption{gossip.WithRetention(7*24*time.Hour, 1<<30)}, opts...)...)
}

// visit has a new publisher send some messages durably, and leave.
func visit(t *testing.T, net *testutil.Network, through *member, count, size int, opts ...gossip.TopicOption) *member {
	t.Helper()
	p := join(t, net.AddNode(), append(opts, via(through.Node), gossip.WithPublishOnly(), gossip.WithDurable())...)
	p.sub.Close()
	p.publish(t, count, size)
	must(t, p.Shutdown(soon(t)))
	return p
}

func TestReaderResumesHoursLaterFromAKeeperThatIsNoNeighborAndHasRestarted(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net, disk := newNetwork(t, tr, testutil.WithLatency(10*time.Millisecond, 50*time.Millisecond)), newDisk()
		keeper := disk.keep(t, net)
		relay := linkTo(t, net, keeper)
		reader := linkTo(t, net, relay)
		exchange(t, []*member{relay}, []*member{reader})
		cursor := reader.stop(t)
		first, second := visit(t, net, relay, 3000, 1000), visit(t, net, relay, 2, 300<<10)
		relay.publish(t, 5, 8)
		time.Sleep(time.Hour)
		keeper.stop(t)
		relay.publish(t, 7, 8)
		keeper = disk.keep(t, net, gossip.WithViewSizes(1, 48), gossip.WithMaxClients(1)) // It has no bootstrap peer.
		awaitNeighbors(t, 1, keeper)
		time.Sleep(time.Hour)

		reader = resume(t, reader, cursor, net.AddNode(), via(relay.Node), gossip.WithViewSizes(1, 0))
		reader.expectCaughtUpWith(t, relay, first, second)
		exchange(t, []*member{relay}, []*member{reader})
	})
}

func TestKeeperThatWasDownFetchesWhatItMissedFromAnother(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net, disk := newNetwork(t, tr), newDisk()
		steady := newDisk().keep(t, net)
		absent := disk.keep(t, net, via(steady.Node))
		awaitNeighbors(t, 1, absent)
		before := visit(t, net, steady, 10, 100)
		absent.expectAll(t, before)
		absent.stop(t)
		during := visit(t, net, steady, 2000, 2000)
		time.Sleep(time.Hour)
		absent = disk.keep(t, net)
		time.Sleep(time.Minute)
		steady.stop(t)
		join(t, net.AddNode(), via(absent.Node), gossip.WithReplay(2*time.Hour)).expectCaughtUpWith(t, before, during)
	})
}

func TestLiveReaderIsRepairedFromAStoreAfterALongOutage(t *testing.T) {
	for _, outage := range []time.Duration{5 * time.Minute, time.Hour} {
		t.Run(fmt.Sprint(outage), func(t *testing.T) {
			onSimnet(t, func(t *testing.T, tr testutil.Transport) {
				net := newNetwork(t, tr)
				keeper := newDisk().keep(t, net)
				linkTo(t, net, keeper) // Otherwise the keeper is cut off too, and cannot vouch for that time.
				reader := join(t, net.AddNode(), via(keeper.Node), only(keeper.ID()))
				awaitNeighbors(t, 1, reader)
				exchange(t, []*member{keeper}, []*member{reader})
				link := net.Link(reader.ID(), keeper.ID())
				link.Cut()
				visitor := visit(t, net, keeper, 20, 100, only(keeper.ID()))
				keeper.publish(t, 30, 100<<10)
				time.Sleep(outage)
				link.Heal()
				must(t, reader.hear(within(t, 5*time.Minute), visitor.ID(), visitor.sent))
				reader.expectAll(t, keeper, visitor)
				reader.drain(t, 5*time.Minute)
				reader.expectNoGap(t)
			})
		})
	}
}

func TestDurablePublisherSaysThatThereIsNoKeeper(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		reader := join(t, net.AddNode())
		p := join(t, net.AddNode(), via(reader.Node), gossip.WithDurable())
		exchange(t, []*member{p}, []*member{reader})
		expectErrorText(t, p.topic.Flush(within(t, 5*time.Second)), "retains the topic")
		err := p.topic.Leave(t.Context())
		expectErrorText(t, err, "retains the topic")
		must(t, expectEqual("undelivered", undelivered(err), 1))
	})
}

func TestDurablePublisherFindsTheOneKeeperOfASwarm(t *testing.T) {
	onSimnet(t, func(t *testing.T, _ testutil.Transport) {
		net, members := settledSwarm(t, 24, gossip.WithViewSizes(4, 48))
		keeper := newDisk().keep(t, net, via(members[0].Node), gossip.WithViewSizes(2, 48))
		time.Sleep(10 * time.Second)
		p := join(t, net.AddNode(), via(members[20].Node), gossip.WithDurable())
		p.publish(t, 5, 100)
		must(t, p.topic.Flush(soon(t)))
		must(t, expectEqual("messages at the keeper", keeper.Stats().PerTopic[topicName].Delivered, 5))
		visit(t, net, members[21], 5, 100)
	})
}

func TestFullDiskConfirmsNothingSaysWhyAndGoesOnRelaying(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net, disk := newNetwork(t, tr), newDisk()
		keeper := disk.keep(t, net)
		p, reader := join(t, net.AddNode(), via(keeper.Node), only(keeper.ID()), gossip.WithDurable()), join(t, net.AddNode(), via(keeper.Node), only(keeper.ID()))
		awaitNeighbors(t, 2, keeper)
		disk.full.Store(true)
		exchange(t, []*member{p}, []*member{reader})
		if err := p.topic.Flush(within(t, 20*time.Second)); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Flush returns %v", err)
		}
		if err := keeper.topic.StoreErr(); !errors.Is(err, errDiskFull) || keeper.Stats().Warnings.Store == 0 {
			t.Fatalf("the keeper says %v, and counts %+v", err, keeper.Stats().Warnings)
		}
		exchange(t, []*member{p}, []*member{reader})
		disk.full.Store(false)
		must(t, p.topic.Flush(soon(t)))
		must(t, keeper.topic.StoreErr())
	})
}

func TestDiskThatHangsIsReported(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net, disk := newNetwork(t, tr), newDisk()
		keeper := disk.keep(t, net)
		p := join(t, net.AddNode(), via(keeper.Node), gossip.WithDurable())
		awaitNeighbors(t, 1, keeper)
		disk.hung.Store(true)
		exchange(t, []*member{p}, []*member{keeper})
		time.Sleep(70 * time.Second)
		expectErrorText(t, keeper.topic.StoreErr(), "has not finished a write")
		must(t, expectEqual("StoreFailing while it hangs", keeper.stats().StoreFailing, true))
		disk.hung.Store(false)
		must(t, p.topic.Flush(soon(t)))
		must(t, expectEqual("StoreFailing afterwards", keeper.stats().StoreFailing, false))
		must(t, keeper.topic.StoreErr())
	})
}

func TestDamagedRecordIsAGap(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net, disk := newNetwork(t, tr), newDisk()
		keeper := disk.keep(t, net)
		p := linkTo(t, net, keeper)
		for _, size := range []int{100, 50_000, 100} {
			p.publish(t, 1, size)
			must(t, p.topic.Flush(soon(t)))
			time.Sleep(time.Second)
		}
		p.stop(t)
		time.Sleep(time.Hour)
		for _, e := range disk.entries(t) {
			if len(e.Value) > 50_000 {
				e.Value[30_000]++
				must(t, disk.Put(t.Context(), datastore.NewKey(e.Key), e.Value))
			}
		}
		reader := join(t, net.AddNode(), via(keeper.Node), gossip.WithReplay(2*time.Hour))
		if next[*gossip.CaughtUp](t, reader); reader.tally.messages[p.ID()] != 2 || reader.tally.missed[p.ID()] != 1 {
			t.Fatalf("%+v", reader.tally)
		}
	})
}

func TestValidatorAndBlockApplyToWhatIsReadBack(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		keeper := newDisk().keep(t, net)
		judged, blocked := visit(t, net, keeper, 10, 100), visit(t, net, keeper, 4, 100)
		time.Sleep(time.Hour)
		n := net.AddNode()
		n.Block(blocked.ID())
		reader := join(t, n, via(keeper.Node), gossip.WithReplay(2*time.Hour), gossip.WithValidator(func(_ context.Context, m *gossip.Message) error {
			return expectEqual("parity", m.Seq%2, 0)
		}))
		next[*gossip.CaughtUp](t, reader)
		if c := reader.tally; c.messages[judged.ID()] != 5 || c.messages[blocked.ID()] != 0 || c.gaps[gossip.GapRejected] != 9 {
			t.Fatalf("%+v", c)
		}
	})
}

func TestKeepersStubsHideNothingThatTheNeighborsHold(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		relay := join(t, net.AddNode())
		p := linkTo(t, net, relay)
		newDisk().keep(t, net, via(relay.Node)).Block(p.ID())
		time.Sleep(5 * time.Minute)
		p.publish(t, 5, 5000)
		time.Sleep(5 * time.Second)
		join(t, net.AddNode(), via(relay.Node), gossip.WithReplay(time.Minute)).expectCaughtUpWith(t, p)
	})
}

func TestResumeFromBeyondTheRetentionIsUncertain(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		keeper := newDisk().keep(t, net, gossip.WithRetention(time.Hour, 1<<30))
		reader := linkTo(t, net, keeper)
		cursor := reader.stop(t)
		visit(t, net, keeper, 3, 100)
		time.Sleep(2 * time.Hour)
		keeper.stop(t)
		keeper = newDisk().keep(t, net)
		kept := visit(t, net, keeper, 3, 100)
		reader = resume(t, reader, cursor, net.AddNode(), via(keeper.Node))
		if next[*gossip.CaughtUp](t, reader); reader.tally.doubts == 0 || reader.tally.messages[kept.ID()] != 3 {
			t.Fatalf("%+v", reader.tally)
		}
	})
}

func TestReaderThatStaysOnlyForSecondsGetsOverADoubt(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		keeper := newDisk().keep(t, net)
		time.Sleep(10 * time.Minute)
		p := visit(t, net, keeper, 5, 10)
		reader := join(t, net.AddNode(), via(keeper.Node), gossip.WithReplay(time.Hour)) // from before the keeper began
		must(t, reader.hear(soon(t), p.ID(), 2))
		for range 3 {
			cursor := reader.stop(t)
			p = visit(t, net, keeper, 100, 10)
			time.Sleep(time.Hour)
			reader.tally.doubts = 0
			reader = resume(t, reader, cursor, net.AddNode(), via(keeper.Node))
			next[*gossip.CaughtUp](t, reader)
			reader.drain(t, 5*time.Second)
			must(t, expectEqual("messages", reader.tally.messages[p.ID()], p.sent))
		}
		if fetched := reader.Stats().PerTopic[topicName].Fetched; reader.tally.doubts > 0 || fetched > 200 {
			t.Fatalf("the third run has %d doubts, and fetches %d messages", reader.tally.doubts, fetched)
		}
	})
}

func TestCatchingUpGoesAtTheReadersPaceAndHoldsNoPublisherBack(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		keeper := newDisk().keep(t, net)
		keeper.sub.Close()
		past := visit(t, net, keeper, 400, 60<<10)
		time.Sleep(10 * time.Minute)
		reader := join(t, net.AddNode(), via(keeper.Node), gossip.WithReplay(time.Hour), gossip.WithHistory(time.Minute, 4<<20))
		must(t, reader.hear(soon(t), past.ID(), 1))
		time.Sleep(2 * time.Minute)
		if s := reader.Stats(); s.HistoryBytes > 2<<20 || s.PerTopic[topicName].Fetched > 40 {
			t.Fatalf("a reader that has stopped holds %+v", s)
		}
		took := stopwatch(t, tr)
		keeper.publish(t, 200, 60<<10)
		took("publishing", time.Second)
		reader.expectCaughtUpWith(t, past, keeper)
	})
}

func TestStoreNeedsItsOptionsAndOutlivesARejoin(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net, disk, week := newNetwork(t, tr), newDisk(), gossip.WithRetention(7*24*time.Hour, 1<<30)
		_, err := net.AddNode().Join(topicName, week)
		expectErrorText(t, err, "WithStore")
		keeper := disk.keep(t, net)
		_, err = keeper.Join(topicName, week)
		expectErrorText(t, err, "joined already")
		_, err = keeper.Join("other", gossip.WithRetention(time.Hour, 1000))
		expectErrorText(t, err, "less than one message")

		p := visit(t, net, keeper, 3, 100)
		must(t, keeper.topic.Leave(soon(t)))
		time.Sleep(time.Hour)
		join(t, keeper.Node, week, gossip.WithReplay(2*time.Hour)).expectCaughtUpWith(t, p)
	})
}

func TestPrivateTopicsStoreIsServedOnlyToHolders(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net, secret := newNetwork(t, tr), gossip.WithSecret(noise(32))
		disk := newDisk()
		keeper := disk.keep(t, net, secret)
		p := visit(t, net, keeper, 3, 100, secret)
		time.Sleep(time.Hour)
		join(t, net.AddNode(), via(keeper.Node), secret, gossip.WithReplay(2*time.Hour)).expectCaughtUpWith(t, p)

		// The same store, and the same name without the secret.
		keeper.stop(t)
		keeper = disk.keep(t, net)
		reader := join(t, net.AddNode(), via(keeper.Node), gossip.WithReplay(2*time.Hour))
		next[*gossip.CaughtUp](t, reader)
		must(t, expectEqual("messages", reader.tally.messages[p.ID()], 0))

		must(t, keeper.topic.Leave(soon(t)))
		join(t, keeper.Node, secret, gossip.WithRetention(24*time.Hour, 1<<30))
		stranger := newScriptedPeer(t, net)
		s, hello := stranger.Open(keeper.Info()), stranger.Hello()
		hello.Features = wire.Supported
		s.Send("", hello)
		s.Send(topicName, wire.Fetch{ID: 1, Age: 2 * time.Hour, Bytes: 1 << 20})
		_ = s.Drain(func(_ string, m wire.Message) {
			switch m.(type) {
			case wire.Goodbye:
				_ = s.Raw.Reset()
			case wire.Page, wire.Stored, wire.Keeper:
				t.Errorf("a stranger is sent %T", m)
			}
		})
	})
}

func TestPayloadThatOneKeeperRefusedIsFetchedFromAnother(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		small := join(t, net.AddNode(testutil.WithNodeOptions(gossip.WithStore(newDisk()), gossip.WithMaxMessageSize(1000))), gossip.WithRetention(time.Hour, 1<<30))
		full := newDisk().keep(t, net, via(small.Node))
		time.Sleep(5 * time.Minute)
		p := visit(t, net, full, 5, 5000, only(full.ID()))
		time.Sleep(10 * time.Minute)
		join(t, net.AddNode(), via(small.Node), gossip.WithViewSizes(1, 0), gossip.WithReplay(11*time.Minute)).expectCaughtUpWith(t, p)
	})
}

func TestReaderGetsWhatOnlyTheDiskOfACrashedKeeperHas(t *testing.T) {
	onSimnet(t, func(t *testing.T, tr testutil.Transport) {
		net, disk := newNetwork(t, tr), newDisk()
		keeper := disk.keep(t, net)
		time.Sleep(time.Second)
		reader := linkTo(t, net, keeper)
		p := join(t, net.AddNode(), via(keeper.Node), gossip.WithPublishOnly(), gossip.WithDurable())
		exchange(t, []*member{p}, []*member{reader})
		cursor := reader.stop(t)
		p.publish(t, 5, 8)
		must(t, p.Shutdown(soon(t)))
		keeper.Kill()
		time.Sleep(time.Second)

		keeper = disk.keep(t, net)
		linkTo(t, net, keeper) // It is too young to say what the keeper has missed, which leaves that in doubt.
		reader = resume(t, reader, cursor, net.AddNode(), via(keeper.Node))
		must(t, reader.hear(within(t, time.Minute), p.ID(), p.sent))
	})
}
