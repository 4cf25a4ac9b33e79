package presence

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/quic-go/quic-go"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/roster"
)

var groupSize = flag.Int("members", 10, "how many hosts TestTimesAndTraffic starts")

// traffic has the bytes that each connection has sent and received, with their IPv4 and UDP headers.
type traffic map[network.Conn]uint64

func (r *room) traffic() traffic {
	const headers = 20 + 8
	counts := make(traffic)
	for _, m := range r.members {
		for _, conn := range m.Host.Network().Conns() {
			var q *quic.Conn
			if !conn.As(&q) {
				r.t.Fatalf("%v is not QUIC", conn)
			}
			s := q.ConnectionStats()
			counts[conn] = s.BytesSent + s.BytesReceived + headers*(s.PacketsSent+s.PacketsReceived)
		}
	}
	return counts
}

// since returns the mean and the largest of the members' bytes.
func (r *room) since(before traffic) (mean, most float64) {
	now := r.traffic()
	for _, m := range r.members {
		var bytes float64
		for _, conn := range m.Host.Network().Conns() {
			bytes += float64(now[conn] - before[conn])
		}
		mean, most = mean+bytes/float64(len(r.members)), max(most, bytes)
	}
	return mean, most
}

// This is the source of the figures in docs/presence.md.
func TestTimesAndTraffic(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		name := func() string { return fmt.Sprintf("%32d", len(r.members)) }
		for r.join(r.AddNode(), name()); len(r.members) < *groupSize; time.Sleep(time.Second) {
			for range min(len(r.members), *groupSize-len(r.members)) { // The group doubles.
				contact := r.members[len(r.members)/2]
				r.members = append(r.members, startMember(t, r.AddNode(), name(), gossip.WithBootstrap(contact.Info())))
			}
		}
		agree(t, time.Minute, r.members)
		r.settle()

		const window = 30.0 // seconds
		before := r.traffic()
		time.Sleep(window * time.Second)
		rest, mostRest := r.since(before)
		t.Logf("%d members at rest: %.0f B/s in the mean, %.0f at most", len(r.members), rest/window, mostRest/window)
		r.expectEvents()

		start, old := time.Now(), slices.Clone(r.members)
		newcomer := r.join(r.AddNode(), name())
		t.Logf("the newcomer has the list after %v", lists(t, promptly, []*member{newcomer}, r.members))
		lists(t, promptly-time.Since(start), old, r.members)
		t.Logf("the join is seen everywhere after %v", time.Since(start))
		time.Sleep(promptly)

		leaver := r.members[len(r.members)/2]
		r.remove(leaver)
		left := make(chan error)
		go func() { left <- leaver.Leave(t.Context()) }()
		t.Logf("a leave is seen everywhere after %v", agree(t, promptly, r.members))
		noError(t, <-left)
		time.Sleep(5 * time.Second)

		victim := r.members[len(r.members)/2]
		r.remove(victim)
		before = r.traffic()
		victim.Kill()
		took := agree(t, time.Minute, r.members)
		crash, mostCrash := r.since(before)
		t.Logf("a crash is seen everywhere after %v", took)
		t.Logf("with its roll and new links, it costs %.0f B in the mean", crash-rest/window*took.Seconds())

		// The routine roll is counted as that one, with all the traffic that went on beside it.
		worst := mostRest/window + mostCrash/roster.RoutineGap.Seconds()
		if t.Logf("at rest with the routine roll: %.0f B/s at most", worst); worst >= 2000 {
			t.Error("that is not under 2 kB/s")
		}
	})
}
