package gossip

import (
	"errors"
	"go/parser"
	"go/token"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func check[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// linkedToScript returns a node whose one neighbour the test plays. Package testutil
// imports this one, and so cannot be used here.
func linkedToScript(t *testing.T, listen string) (*Topic, peer.AddrInfo, *scripted.Peer) {
	before := goleak.IgnoreCurrent()
	t.Cleanup(func() { goleak.VerifyNone(t, before) })
	newHost := func() host.Host {
		h := check(libp2p.New(libp2p.ListenAddrStrings(listen)))(t)
		t.Cleanup(func() { _ = h.Close() })
		return h
	}
	h, script := newHost(), scripted.New(t, newHost(), ProtocolID)
	n := check(New(h))(t)
	t.Cleanup(func() { _ = n.Close() })
	topic := check(n.Join("news"))(t)
	script.Join(*host.InfoFromHost(h), "news")
	return topic, *host.InfoFromHost(h), script
}

func TestLateReportsOfAnOldStreamCannotHurtTheNewOne(t *testing.T) {
	for name, listen := range map[string]string{"TCP": "/ip4/127.0.0.1/tcp/0", "QUIC": "/ip4/127.0.0.1/udp/0/quic-v1"} {
		t.Run(name, func(t *testing.T) {
			topic, addr, script := linkedToScript(t, listen)
			oldPeer := topic.node.peer(script.Host.ID())
			oldStream := oldPeer.currentStream()
			script.Instance++
			s := script.Open(addr)
			s.Greet()
			s.Grant("news")

			// These are all that a slow goroutine could report after its stream was replaced.
			oldStream.fail(errors.New("a late error"))
			oldPeer.ended(oldStream)
			oldPeer.abort(fault.ErrStalled)
			topic.driver.PeerDeparted(oldPeer)
			topic.driver.PeerFailed(oldPeer)

			if stats := topic.node.Stats(); stats.Streams != 1 || stats.StreamsEnded != (StreamEnds{Replaced: 1}) || len(topic.Neighbors()) != 1 {
				t.Fatalf("after the late reports the stats are %+v", stats)
			}
			if err := topic.Publish(t.Context(), []byte("hello")); err != nil {
				t.Fatal(err)
			}
			scripted.Expect[wire.Data](s)
		})
	}
}

func TestNothingEntersTheQueueOfAFailedPeer(t *testing.T) {
	topic, _, script := linkedToScript(t, "/ip4/127.0.0.1/tcp/0")
	p, data := topic.node.peer(script.Host.ID()), wire.Data{Batch: script.Batch("news", 1, nil)}
	if p.abort(errors.New("broken")); p.Acquire(topic.driver) {
		t.Error("a topic revived the peer")
	}
	p.Offer(topic.driver, data)
	p.Refuse("sport", 1, wire.Left)
	if p.Send(topic.driver, wire.Have{}); p.queue.Len() != 0 {
		t.Errorf("%d messages are queued", p.queue.Len())
	}
}

// documentedTable returns the cells of the table in the comment on peerPhase.
func documentedTable(t *testing.T) (rows [][]string) {
	file, err := parser.ParseFile(token.NewFileSet(), "peerstate.go", nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	for _, comment := range file.Comments {
		for line := range strings.Lines(comment.Text()) {
			if strings.Contains(line, " | ") {
				rows = append(rows, strings.Fields(strings.ReplaceAll(line, "|", "")))
			}
		}
	}
	return rows
}

func TestPeerPhasesFollowEveryCellOfTheirTable(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	phases := []string{peerIdle: "idle", peerDialing: "dialing", peerOpen: "open", peerDraining: "draining", peerGone: "gone"}
	events := []string{peerWanted: "wanted", peerHello: "hello", peerGoodbye: "goodbye", peerEnded: "ended", peerFailed: "failed"}
	walked := [][]string{append([]string{"phase"}, events...)}
	for from, name := range phases {
		row := []string{name}
		for e := range events {
			to, possible := peerPhase(from).next(peerEvent(e))
			switch {
			case possible:
				row = append(row, phases[to])
			case to == peerPhase(from):
				row = append(row, "-")
			default:
				t.Errorf("%s is impossible when %s, yet leads to %s", events[e], name, phases[to])
			}
		}
		walked = append(walked, row)
	}
	if table := documentedTable(t); !slices.EqualFunc(walked, table, slices.Equal) {
		t.Errorf("the code does\n%v\nand its table says\n%v", walked, table)
	}
}
