package e2e

import (
	"context"
	"errors"
	"reflect"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// heapSlack allows each of three nodes for its bounded list of departed peers, and
// for the room that emptied queues keep.
const heapSlack = 3 * 8 << 10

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
		swarm := testutil.NewSwarm(t, transport, 3)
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
		time.Sleep(80 * time.Minute) // A lost peer is retried for an hour, and a publisher remembered a little longer.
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
