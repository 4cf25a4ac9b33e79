package e2e

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	logging "github.com/ipfs/go-log/v2"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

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
		members := joinAll(t, newSwarm(t, transport, 6).Nodes, gossip.WithViewSizes(4, 8))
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
		net := newNetwork(t, transport, testutil.WithLatency(time.Millisecond, time.Millisecond))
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

func TestLinesBelowTheLevelDoNotDisplaceAWarning(t *testing.T) {
	log := openJournal(t, logging.LevelWarn)
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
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
		net := newNetwork(t, transport)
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
			net := newNetwork(t, transport)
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
