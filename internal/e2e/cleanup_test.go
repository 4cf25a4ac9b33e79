package e2e

import (
	"context"
	"errors"
	"reflect"
	"runtime"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// heapSlack allows each of three nodes for its bounded list of departed peers, and
// for the room that emptied queues keep. Each also keeps a bookmark of each publisher, and
// the records of up to 64 peers that went without a word, which it would try if it were alone.
// Its subscription's cursor lists the latest publishers.
const heapSlack = 3 * (8<<10 + churnVisitors*64 + min(churnVisitors/2, 64)*320 + min(churnVisitors, cursor.MaxSources)*192)

// A footprint is what a swarm holds.
type footprint struct {
	goroutines, streams, conns, protections, tags int
	queued, history                               int64
}

// goroutinesInBubble counts those of the test at rest, and none that the runtime or an earlier test runs.
func goroutinesInBubble(t *testing.T) int {
	synctest.Wait()
	var stacks strings.Builder
	must(t, pprof.Lookup("goroutine").WriteTo(&stacks, 2))
	count := strings.Count(stacks.String(), "synctest bubble")
	if count == 0 {
		t.Fatal("no stack names a bubble")
	}
	return count
}

func footprintOf(t *testing.T, residents []*member, everyone []peer.ID) (f footprint) {
	f.goroutines = goroutinesInBubble(t)
	for _, m := range residents {
		// Unread events count as history.
		if err := m.read(within(t, time.Second), func(gossip.Event) bool { return false }); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatal(err)
		}
		stats, manager := m.Stats(), m.Host.ConnManager()
		f.streams += len(gossipStreams(m.Host))
		f.conns += len(m.Host.Network().Peers())
		f.queued += stats.QueuedBytes
		f.history += stats.HistoryBytes
		for _, p := range everyone {
			if manager.IsProtected(p, "") {
				f.protections++
			}
			if info := manager.GetTagInfo(p); info != nil {
				f.tags += len(info.Tags)
			}
		}
	}
	return f
}

func TestShortLivedIdentitiesLeaveNothingBehind(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		swarm := newSwarm(t, transport, 3)
		residents := joinAll(t, swarm.Nodes)
		var everyone []peer.ID
		for _, m := range residents {
			everyone = append(everyone, m.ID())
		}
		awaitNeighbors(t, 2, residents...)
		time.Sleep(time.Minute)
		before, heapBefore := footprintOf(t, residents, everyone), retainedBy(residents)

		for i := range churnVisitors {
			m := &member{Node: swarm.AddNode()}
			everyone = append(everyone, m.ID())
			var err error
			m.topic, err = m.Join(topicName, via(swarm.Nodes[i%len(residents)]))
			must(t, err)
			m.publish(t, 2, 1000)
			must(t, m.topic.Flush(soon(t)))
			for _, resident := range residents {
				resident.expectAll(t, m)
			}
			if i%2 == 0 {
				must(t, exitBy(soon(t), m, i%4 == 0))
			}
			m.Kill()
			time.Sleep(time.Second)
		}
		time.Sleep(80 * time.Minute) // A lost peer is retried for an hour.
		must(t, expectEqual("footprint", footprintOf(t, residents, everyone), before))
		heapAfter := retainedBy(residents)
		t.Logf("after %d visitors the nodes retain %d bytes, and %d before", churnVisitors, heapAfter, heapBefore)
		if heapAfter > heapBefore+heapSlack {
			t.Error("the nodes have grown")
		}
	})
}

// retainedBy measures the memory that the nodes can reach, short of their hosts.
// The process's heap would mostly show what libp2p and the test remember of a peer.
func retainedBy(members []*member) (bytes uintptr) {
	synctest.Wait()
	seen := heapWalk{}
	for _, m := range members {
		bytes += seen.beyond(reflect.ValueOf(m.Node.Node))
	}
	return bytes
}

type heapWalk map[uintptr]bool

// beyond returns the size of what v refers to.
func (seen heapWalk) beyond(v reflect.Value) (bytes uintptr) {
	switch v.Kind() {
	case reflect.String:
		return uintptr(v.Len())
	case reflect.Interface:
		return seen.beyond(v.Elem())
	case reflect.Pointer:
		if v.IsNil() || seen[v.Pointer()] || !isOurs(v.Type().Elem()) {
			return 0
		}
		seen[v.Pointer()] = true
		return v.Type().Elem().Size() + seen.beyond(v.Elem())
	case reflect.Struct:
		for i := 0; i < v.NumField() && isOurs(v.Type()); i++ {
			bytes += seen.beyond(v.Field(i))
		}
	case reflect.Slice:
		bytes, v = uintptr(v.Cap())*v.Type().Elem().Size(), v.Slice(0, v.Cap())
		fallthrough
	case reflect.Array:
		for i := range v.Len() {
			bytes += seen.beyond(v.Index(i))
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			bytes += key.Type().Size() + value.Type().Size() + seen.beyond(key) + seen.beyond(value)
		}
	}
	return bytes
}

// isOurs leaves out a stream's table of names, which has a fixed bound and lasts as long as the stream.
func isOurs(t reflect.Type) bool {
	if t == reflect.TypeFor[wire.Encoder]() || t == reflect.TypeFor[wire.Decoder]() {
		return false
	}
	path := t.PkgPath()
	return path == "" || path == "container/list" || strings.HasSuffix(path, "/deque") ||
		strings.HasPrefix(path, reflect.TypeFor[gossip.Node]().PkgPath()) && !strings.HasSuffix(path, "/testutil")
}

// awaitNothingHeld waits until neither node has a stream, a queue or a protection for the other.
func awaitNothingHeld(t *testing.T, a, b *testutil.Node) {
	t.Helper()
	for n, other := range map[*testutil.Node]peer.ID{a: b.ID(), b: a.ID()} {
		awaitStats(t, n, func(s gossip.Stats) bool {
			return s.Streams == 0 && s.QueuedBytes == 0 && len(gossipStreams(n.Host)) == 0
		})
		awaitUnprotected(t, n, other)
	}
}

func TestLastLeaveQuitsTheTopicAndEndsTheStreamByItsHandshake(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, transport, withoutTimeouts()))
		second, err := b.Join(topicName)
		must(t, err)
		must(t, b.topic.Leave(soon(t)))
		must(t, second.Publish(soon(t), []byte("still here")))

		took := stopwatch(t, transport)
		must(t, second.Leave(soon(t)))
		took("Leave", 500*time.Millisecond)
		if s := b.Stats(); s.Topics != 0 || s.HistoryBytes != 0 {
			t.Errorf("after the last Leave the stats are %+v", s)
		}
		expectDown(t, a, gossip.DownLeft)
		must(t, expectEqual("messages before DownLeft", a.tally.messages[b.ID()], 1))
		awaitNothingHeld(t, a.Node, b.Node)
		for _, m := range []*member{a, b} {
			if ends := m.Stats().StreamsEnded; ends.Graceful == 0 || ends != (gossip.StreamEnds{Graceful: ends.Graceful}) {
				t.Errorf("the streams ended by %+v", ends)
			}
		}
	})
}

func TestLeaveKeepsAStreamThatAnotherTopicUses(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		a, b := linkedPair(t, newNetwork(t, transport))
		otherA, otherB := joinTopic(t, a.Node, "other"), joinTopic(t, b.Node, "other", via(a.Node))
		awaitNeighbors(t, 1, otherA, otherB)
		must(t, b.topic.Leave(soon(t)))
		expectDown(t, a, gossip.DownLeft)

		otherB.publish(t, 10, 100)
		otherA.expectAll(t, otherB)
		must(t, expectEqual("ends", b.Stats().StreamsEnded, gossip.StreamEnds{}))
		must(t, expectEqual("protected", b.Host.ConnManager().IsProtected(a.ID(), gossipTag), true))
	})
}

func TestDroppedHandleIsLeftOnceItsSubscriptionIsDroppedToo(t *testing.T) {
	onLoopback(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, withoutTimeouts())
		a, forgetful := join(t, net.AddNode()), net.AddNode()
		subscribe := func(name string) *gossip.Subscription {
			topic, err := forgetful.Join(name, via(a.Node))
			must(t, err)
			must(t, topic.Publish(soon(t), []byte("not flushed")))
			sub, err := topic.Subscribe()
			must(t, err)
			return sub
		}
		collectDownTo := func(topics int) {
			awaitStats(t, forgetful, func(s gossip.Stats) bool {
				runtime.GC()
				return s.Topics == topics
			})
		}
		sub := subscribe(topicName)
		_, err := forgetful.Join("proof that cleanups have run")
		must(t, err)
		collectDownTo(1)
		a.publish(t, 1, 8)
		(&member{Node: forgetful, sub: sub}).expectAll(t, a)

		collectDownTo(0)
		expectDown(t, a, gossip.DownLeft)
		must(t, expectEqual("messages before DownLeft", a.tally.messages[forgetful.ID()], 1))
		awaitNothingHeld(t, a.Node, forgetful)
		must(t, forgetful.Shutdown(soon(t)))
	})
}

func TestOnlyAConnectionThatWeDialledAndNobodyUsesIsClosed(t *testing.T) {
	type hook func(t *testing.T, ours, theirs *testutil.Host)
	nothing := func(*testing.T, *testutil.Host, *testutil.Host) {}
	for name, c := range map[string]struct {
		before, after hook
		want          network.Connectedness
	}{
		"ours":                       {nothing, nothing, network.NotConnected},
		"dialled by the application": {func(_ *testing.T, ours, theirs *testutil.Host) { ours.Dial(theirs) }, nothing, network.Connected},
		"dialled by the peer":        {func(_ *testing.T, ours, theirs *testutil.Host) { theirs.Dial(ours) }, nothing, network.Connected},
		"protected": {nothing, func(_ *testing.T, ours, theirs *testutil.Host) {
			ours.ConnManager().Protect(theirs.ID(), "application")
		}, network.Connected},
		"used by another protocol": {nothing, func(t *testing.T, ours, theirs *testutil.Host) {
			theirs.SetStreamHandler("/other", func(network.Stream) {})
			s, err := ours.NewStream(soon(t), theirs.ID(), "/other")
			must(t, err)
			_, err = s.Write([]byte("hello"))
			must(t, err)
		}, network.Connected},
	} {
		test := func(t *testing.T, transport testutil.Transport) {
			net := newNetwork(t, transport)
			x, y := net.AddNode(), net.AddNode()
			c.before(t, y.Host, x.Host)
			a, b := join(t, x), join(t, y, via(x))
			awaitNeighbors(t, 1, a, b)
			c.after(t, y.Host, x.Host)
			if transport == testutil.Simnet {
				must(t, b.topic.Leave(soon(t)))
				time.Sleep(20 * time.Second) // The peer, now alone, asks us again a few times.
				must(t, expectEqual("after Leave", y.Host.Network().Connectedness(x.ID()), c.want))
			}
			must(t, b.Shutdown(soon(t)))
			awaitConnectedness(t, y, x.ID(), c.want)
			testutil.CheckClean(t, y.Host)
		}
		t.Run(name, func(t *testing.T) { onAllThree(t, test) })
	}
}
