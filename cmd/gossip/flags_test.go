package main

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

func TestBadCommandLineIsExplained(t *testing.T) {
	const id = "/p2p/12D3KooWJ2fUCd2yaNZmgxrFqKuPKkvnFKVysy22i46sRMebh3Rq"
	for line, want := range map[string]string{
		"sub":                                      "a topic is required",
		"sub t extra":                              `unexpected argument "extra"`,
		"sub t --peer /ip4/127.0.0.1/tcp/1":        "does not end in /p2p/ID",
		"sub t --peer " + id:                       "who but not where",
		"sub t --peer /ip4/x":                      "--peer: failed to parse",
		"sub t --peer=":                            "--peer has no address",
		"sub t --listen 127.0.0.1:1":               "is not a multiaddr",
		"sub t --metrics 9090":                     "not a host and a port",
		"sub t --count 0":                          "at least 1",
		"sub t --replay -1s":                       "negative",
		"sub t --replay 5":                         "missing unit",
		"serve":                                    "a topic is required",
		"serve a b a":                              `"a" is named twice`,
		"sub t --state=":                           "--state has no file name",
		"serve t --store=":                         "--store has no folder name",
		"serve t --retain 1d":                      "add --store DIR",
		"chat t --retain-size 1GB":                 "add --store DIR",
		"pub t --store d --retain 0":               "--retain 0 is not positive",
		"sub t --store d --retain 7":               "missing unit",
		"sub t --store d --retain-size 500":        "give a unit",
		"pub t --raw message":                      "takes no MESSAGE",
		"pub t --confirm 0":                        "--confirm 0 is not between 1 and 8",
		"pub t --confirm -1":                       "--confirm -1 is not between 1 and 8",
		"pub t --confirm 9":                        "the most neighbors that a node keeps",
		"pub t --confirm all":                      `invalid argument "all" for "--confirm"`,
		"pub t --wait 0s":                          "not positive",
		"pub t --peer " + id + ", " + id + " x":    "in quotes",
		"pub t --peer " + id + " ," + id:           "in quotes",
		"pub t --peer " + id + " , " + id:          "in quotes",
		"sub t --key=":                             "--key has no file name",
		"sub t --listen /ip4/127.0.0.1/tcp/0" + id: "use --peer",
		"sub " + strings.Repeat("x", 256):          "the limit is 255",
		"bridge t --pubsub-peer /ip4/127.0.0.1":    "--pubsub-peer /ip4/127.0.0.1 does not end in /p2p/ID",
		"bridge t --pace 1h":                       "between 0s and 1s",
		"demo --nodes 1":                           "between 4 and",
		"publish":                                  "unknown command",
	} {
		launch(t, strings.Fields(line)...).exits(exitUsage, want, "--help").printed("")
	}
}

func TestEveryHelpTextHasAnExample(t *testing.T) {
	launch(t, "--help").exits(0).stdout.await(t, `Examples:\n(?s:.*)  gossip `)
	for _, cmd := range subcommands(t.Context()) {
		launch(t, cmd.Name(), "--help").exits(0).stdout.await(t, `Examples:\n(?s:.*) gossip `+cmd.Name())
	}
}

func TestVersionNamesTheProtocol(t *testing.T) {
	launch(t, "--version").exits(0).stdout.await(t, `^gossip version \S+ \(protocol `+string(gossip.ProtocolID))
}

func TestPeersMayBeListedOrRepeatedAndOneBeDead(t *testing.T) {
	a, b, c := launch(t, "sub", "t"), launch(t, "sub", "t"), launch(t, "sub", "t")
	dead := deadAddr(t)
	hub := launch(t, "sub", "t", "--peer", " "+a.addr()+" , "+dead+",\n"+b.addr()+",", "--peer", c.addr())
	for _, p := range []*process{a, b, c} {
		hub.stderr.await(t, "neighbor up: "+p.id())
	}
	hub.stderr.await(t, "cannot reach "+filepath.Base(dead))
}

func TestPeerInAnotherTopicIsReported(t *testing.T) {
	t.Parallel()
	other := launch(t, "sub", "other")
	launch(t, "sub", "t", "--peer", other.addr()).stderr.await(t, `reached \w+, but it is not in topic "t"`)
}

func TestPubsubPeerWithoutPubsubIsReported(t *testing.T) {
	launch(t, "bridge", "t", "--pubsub-peer", launch(t, "sub", "t").addr()).stderr.await(t, "does not speak /floodsub/1.0.0")
}

func TestListenIsLocalByDefaultAndFailsOnATakenPort(t *testing.T) {
	first := launch(t, "sub", "t")
	first.stderr.await(t, `^(listening on /ip4/127.0.0.1/\S+\n){2}only this machine can connect.*--listen`)
	taken, _, _ := strings.Cut(first.addr(), "/p2p/")
	launch(t, "sub", "t", "--listen", "/ip4/127.0.0.1/udp/0/quic-v1,"+taken).exits(1, "cannot listen on "+taken)
}

func TestKeyFileIsCreatedPrivateAndKeepsTheIdentity(t *testing.T) {
	file := filepath.Join(t.TempDir(), "node.key")
	first := launch(t, "sub", "t", "--key", file)
	printedID := first.id()

	stored, err := os.ReadFile(file)
	noError(t, err)
	key, err := crypto.UnmarshalPrivateKey(stored)
	noError(t, err)
	if id, err := peer.IDFromPrivateKey(key); err != nil || id.String() != printedID {
		t.Errorf("the file holds the key of %s (%v), not of %s", id, err, printedID)
	}
	info, err := os.Stat(file)
	noError(t, err)
	if runtime.GOOS != "windows" && info.Mode().Perm() != 0o600 {
		t.Errorf("its mode is %v", info.Mode())
	}

	twin := launch(t, "sub", "t", "--key", file, "--peer", first.addr())
	twin.stderr.await(t, "ignoring peer "+printedID+", which is this node")
}

func TestFileThatIsNoKeyIsLeftAlone(t *testing.T) {
	for _, content := range [][]byte{[]byte("my notes\n"), nil} {
		file := filepath.Join(t.TempDir(), "notes")
		noError(t, os.WriteFile(file, content, 0o600))
		launch(t, "sub", "t", "--key", file).exits(1, file+" is not a private key")
		if after, err := os.ReadFile(file); err != nil || !bytes.Equal(after, content) {
			t.Errorf("the file now holds %q (%v)", after, err)
		}
	}
}

func TestMetricsShowTheNodeAtWork(t *testing.T) {
	sub := launch(t, "sub", "t", "--metrics", "127.0.0.1:0")
	launch(t, "pub", "t", "one", "two", "--peer", sub.addr()).exits(0)
	sub.stdout.await(t, "two")
	expectMetrics(t, sub, `libp2p_gossip_topic_delivered_total{gossip_node="default",topic="t"} 2`, "libp2p_swarm_connections_opened_total", "go_goroutines")
}

func expectMetrics(t *testing.T, p *process, want ...string) {
	t.Helper()
	response, err := http.Get(p.stderr.await(t, `metrics at (\S+)\n`))
	noError(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	noError(t, err)
	for _, metric := range want {
		if !bytes.Contains(page, []byte(metric)) {
			t.Errorf("%s is not in:\n%s", metric, page)
		}
	}
}
