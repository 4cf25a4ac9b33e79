package e2e

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func awaitStats(t *testing.T, n *testutil.Node, ok func(gossip.Stats) bool) {
	t.Helper()
	untilNil(t, func() error {
		if stats := n.Stats(); !ok(stats) {
			return fmt.Errorf("the stats are %+v", stats)
		}
		return nil
	})
}

func awaitOnlyGracefulEnds(t *testing.T, n *testutil.Node, count uint64) {
	t.Helper()
	awaitStats(t, n, func(s gossip.Stats) bool { return s.StreamsEnded == gossip.StreamEnds{Graceful: count} })
}

func awaitUnprotected(t *testing.T, n *testutil.Node, p peer.ID) {
	t.Helper()
	untilNil(t, func() error { return expectEqual("protected", n.Host.ConnManager().IsProtected(p, gossipTag), false) })
}

func awaitConnectedness(t *testing.T, n *testutil.Node, p peer.ID, want network.Connectedness) {
	t.Helper()
	untilNil(t, func() error { return expectEqual("connectedness", n.Host.Network().Connectedness(p), want) })
}

// gossipStreams returns the streams of our protocol that the host knows of.
func gossipStreams(h host.Host) (streams []network.Stream) {
	for _, conn := range h.Network().Conns() {
		for _, s := range conn.GetStreams() {
			if s.Protocol() == gossip.ProtocolID {
				streams = append(streams, s)
			}
		}
	}
	return streams
}

// reachableHeap returns the bytes that the whole process still needs.
func reachableHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // Pools are emptied over two cycles.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// receiptCount counts the calls of the receipts that it hands out, by outcome.
type receiptCount struct{ confirmed, undelivered, other atomic.Int64 }

func (c *receiptCount) option() gossip.PublishOption {
	return gossip.WithReceipt(func(err error) {
		switch {
		case err == nil:
			c.confirmed.Add(1)
		case errors.Is(err, gossip.ErrUndelivered):
			c.undelivered.Add(1)
		default:
			c.other.Add(1)
		}
	})
}

func (c *receiptCount) is(confirmed, undelivered int) error {
	got := [3]int64{c.confirmed.Load(), c.undelivered.Load(), c.other.Load()}
	return expectEqual("confirmed, undelivered and other receipts", got, [3]int64{int64(confirmed), int64(undelivered)})
}

// A journal holds what the gossip logger has written.
type journal struct {
	mu    sync.Mutex
	lines []string
}

// openJournal takes the log from stderr until the test ends. Call it outside any bubble.
func openJournal(t *testing.T, level logging.LogLevel) *journal {
	config, j, done := logging.GetConfig(), new(journal), make(chan struct{})
	logging.SetupLogging(logging.Config{Level: logging.LevelError, SubsystemLevels: map[string]logging.LogLevel{"gossip": level}})
	pipe := logging.NewPipeReader()
	go func() {
		defer close(done)
		for lines := bufio.NewScanner(pipe); lines.Scan(); {
			var entry struct{ Logger, Msg string }
			if json.Unmarshal(lines.Bytes(), &entry) == nil && entry.Logger == "gossip" {
				j.mu.Lock()
				j.lines = append(j.lines, entry.Msg)
				j.mu.Unlock()
			}
		}
	}()
	t.Cleanup(func() {
		_ = pipe.Close()
		<-done
		logging.SetupLogging(config)
	})
	return j
}

// with returns the lines so far that contain all of the parts.
func (j *journal) with(parts ...string) []string {
	// The pipe takes a line only once those before it are stored.
	logging.Logger("journal").Error("flush")
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(j.lines), func(line string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
	})
}

func (j *journal) await(t *testing.T, parts ...string) (line string) {
	t.Helper()
	untilNil(t, func() error {
		found := j.with(parts...)
		if len(found) == 0 {
			return fmt.Errorf("no line with %q among %q", parts, j.with())
		}
		line = found[0]
		return nil
	})
	return line
}
