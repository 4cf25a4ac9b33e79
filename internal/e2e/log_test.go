package e2e

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	logging "github.com/ipfs/go-log/v2"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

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

// sendGarbage has a new peer break the protocol.
func sendGarbage(t *testing.T, net *testutil.Network, n *testutil.Node) {
	t.Helper()
	s := newScriptedPeer(t, net).Open(n.Info())
	s.Send("", wire.Goodbye{})
	s.ResetCode()
}

func TestNormalRunningLogsNothingAboveDebug(t *testing.T) {
	log := openJournal(t, logging.LevelInfo)
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		members := joinAll(t, testutil.NewSwarm(t, transport, 6).Nodes, gossip.WithViewSizes(4, 8))
		time.Sleep(time.Minute)
		stillTalk(t, members[1], members[2])
		must(t, members[1].topic.Leave(soon(t)))
		time.Sleep(time.Minute)
		for _, m := range members {
			must(t, m.Shutdown(soon(t)))
		}
	})
	if lines := log.with(); len(lines) > 0 {
		t.Errorf("logged %q", lines)
	}
}

func TestPeersCannotFloodTheLog(t *testing.T) {
	log := openJournal(t, logging.LevelDebug)
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport, testutil.WithLatency(time.Millisecond, time.Millisecond))
		n := net.AddNode()
		began := time.Now()
		for range 30 {
			sendGarbage(t, net, n)
		}
		quitter := newScriptedPeer(t, net)
		for range 200 {
			s := quitter.Open(n.Info())
			s.Greet()
			_ = s.Raw.Reset()
		}
		seconds := int(time.Since(began)/time.Second) + 1
		if warnings, all := len(log.with("violation")), len(log.with()); warnings > 10+seconds || all > 60+6*seconds {
			t.Errorf("%d lines in %d s, %d of them warnings", all, seconds, warnings)
		}
		time.Sleep(time.Second)
		sendGarbage(t, net, n)
		log.await(t, "violation", "lines omitted")
	})
}

func TestLinesBelowTheLevelDoNotCrowdOutAWarning(t *testing.T) {
	log := openJournal(t, logging.LevelWarn)
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		n := net.AddNode()
		for range 3 {
			mute := newScriptedPeer(t, net)
			for range 8 {
				_, err := mute.Open(n.Info()).Raw.Write([]byte{100})
				must(t, err)
			}
		}
		time.Sleep(10*time.Second + 50*time.Millisecond) // They have all just stalled.
		sendGarbage(t, net, n)
		log.await(t, "violation")
	})
}

func TestLogQuotesWhatAPeerSent(t *testing.T) {
	log := openJournal(t, logging.LevelDebug)
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		const name = "news\nERROR \x1b[2Jforged line"
		net := testutil.NewNetwork(t, transport)
		m, p := joinTopic(t, net.AddNode(), name), newScriptedPeer(t, net)
		s := p.Join(m.Info(), name)
		s.Send(name, wire.Data{Batch: p.Batch("another topic", 1, nil)})
		if line := log.await(t, "forged line"); strings.ContainsAny(line, "\n\x1b") {
			t.Errorf("logged %q", line)
		}
	})
}

func TestLogObeysTheEnvironment(t *testing.T) {
	const isChild = "GOSSIP_TEST_LOG_CHILD"
	if os.Getenv(isChild) != "" {
		onSimnet(t, func(t *testing.T, transport testutil.Transport) {
			net := testutil.NewNetwork(t, transport)
			sendGarbage(t, net, net.AddNode())
		})
		return
	}
	for level, want := range map[string]bool{"": false, "error,gossip=warn": true} {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=2m")
		child.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "GOLOG_") }), isChild+"=1", "GOLOG_LOG_LEVEL="+level)
		out, err := child.CombinedOutput()
		if err != nil || strings.Contains(string(out), "protocol violation") != want {
			t.Errorf("with GOLOG_LOG_LEVEL=%q: %v\n%s", level, err, out)
		}
	}
}
