package interop

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const pubsubTopic = "news"

// pubsubPeer is an unmodified pubsub node that subscribes to pubsubTopic. All of
// them verify signatures by default, so whatever one delivers was validly signed.
type pubsubPeer struct {
	info          peer.AddrInfo
	keyTypes      []int // those that it can verify
	publish       func(text string)
	hasSubscriber func(peer.ID) bool
	delivered     chan delivery // the messages of other authors

	dropsUnknownFields bool // and so finds the signature of such a message wrong
}

type delivery struct{ author, text string }

func newPubsubPeer() *pubsubPeer {
	return &pubsubPeer{
		keyTypes:  crypto.KeyTypes,
		delivered: make(chan delivery, 1000), // more than any test sends
	}
}

func (p *pubsubPeer) expect(t *testing.T, author peer.ID, text string) {
	t.Helper()
	got := receive(t, fmt.Sprintf("%.60q to reach pubsub", text), p.delivered)
	if got != (delivery{author.String(), text}) {
		t.Fatalf("pubsub got %.60q from %s, want %.60q from %s", got.text, got.author, text, author)
	}
}

// forEachPubsub runs a test against each implementation.
func forEachPubsub(t *testing.T, test func(*testing.T, *testutil.Network, *pubsubPeer)) {
	run := func(name string, start func(*testing.T, *testutil.Network) *pubsubPeer) {
		t.Run(name, func(t *testing.T) {
			network := testutil.NewNetwork(t, testutil.TCP)
			test(t, network, start(t, network))
		})
	}
	run("GoGossipsub", func(t *testing.T, n *testutil.Network) *pubsubPeer { return startGoGossipsub(t, n.AddHost()) })
	run("JSGossipsub", func(t *testing.T, _ *testutil.Network) *pubsubPeer { return startJSGossipsub(t) })
	run("Kubo", func(t *testing.T, _ *testutil.Network) *pubsubPeer { return startKubo(t) })
}

func startGoGossipsub(t *testing.T, h *testutil.Host, opts ...pubsub.Option) *pubsubPeer {
	router, err := pubsub.NewGossipSub(t.Context(), h, opts...)
	check(t, err)
	topic, err := router.Join(pubsubTopic)
	check(t, err)
	sub, err := topic.Subscribe()
	check(t, err)

	p := newPubsubPeer()
	p.info = h.Info()
	p.publish = func(text string) { check(t, topic.Publish(t.Context(), []byte(text))) }
	p.hasSubscriber = func(id peer.ID) bool { return slices.Contains(topic.ListPeers(), id) }
	var reader sync.WaitGroup
	t.Cleanup(reader.Wait)
	reader.Go(func() {
		for {
			m, err := sub.Next(t.Context())
			if err != nil {
				return
			}
			if m.GetFrom() != h.ID() {
				p.delivered <- delivery{m.GetFrom().String(), string(m.Data)}
			}
		}
	})
	return p
}

func startJSGossipsub(t *testing.T) *pubsubPeer {
	cmd := command(t, "node", "--no-warnings", "js/src/gossipsub-peer.ts", pubsubTopic)
	stdin, err := cmd.StdinPipe()
	check(t, err)

	p, listening := newPubsubPeer(), make(chan string, 1)
	p.keyTypes = []int{crypto.RSA, crypto.Ed25519, crypto.Secp256k1} // js-libp2p has no ECDSA peer IDs
	p.dropsUnknownFields = true
	var subscribers sync.Map
	startForLines(t, cmd, func(line []byte) {
		var report struct {
			Event, Addr, From string
			Data              []byte
		}
		if err := json.Unmarshal(line, &report); err != nil {
			t.Errorf("the JS peer printed %.200q: %v", line, err)
		}
		switch report.Event {
		case "listening":
			listening <- report.Addr
		case "subscribed":
			subscribers.Store(report.From, true)
		case "message":
			p.delivered <- delivery{report.From, string(report.Data)}
		}
	})
	p.info = parseAddr(t, receive(t, "the JS peer's address", listening))
	p.publish = func(text string) {
		_, err := fmt.Fprintln(stdin, text)
		check(t, err)
	}
	p.hasSubscriber = func(id peer.ID) bool {
		_, ok := subscribers.Load(id.String())
		return ok
	}
	return p
}

// kuboSettings turn pubsub on, and off what the test profile leaves that could
// reach beyond this machine. The profile itself listens on loopback only, and
// has no bootstrap peers, mDNS, delegated routers, AutoConf or port mapping.
var kuboSettings = [][2]string{
	{"Pubsub.Enabled", `true`},
	{"Routing.Type", `"none"`},
	{"Plugins.Plugins", `{"telemetry": {"Config": {"Mode": "off"}}}`},
	{"Addresses.Gateway", `[]`},
	{"AutoNAT.ServiceMode", `"disabled"`},
	{"Provide.Enabled", `false`},
	{"HTTPRetrieval.Enabled", `false`},
	{"Swarm.RelayClient.Enabled", `false`},
	{"Swarm.RelayService.Enabled", `false`},
	{"Swarm.EnableHolePunching", `false`},
	{"Version.SwarmCheckEnabled", `false`},
}

func startKubo(t *testing.T) *pubsubPeer {
	repo := t.TempDir()
	ipfs := func(args ...string) *exec.Cmd {
		cmd := command(t, "ipfs", args...)
		cmd.Env = append(os.Environ(), "IPFS_PATH="+repo, "IPFS_TELEMETRY=off")
		return cmd
	}
	output := func(cmd *exec.Cmd) string {
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", cmd, err)
		}
		return string(out)
	}

	output(ipfs("init", "--profile=test"))
	for _, setting := range kuboSettings {
		output(ipfs("config", "--json", setting[0], setting[1]))
	}
	ready := make(chan struct{}, 1)
	startForLines(t, ipfs("daemon"), func(line []byte) {
		if bytes.Equal(line, []byte("Daemon is ready")) {
			ready <- struct{}{}
		}
	})
	receive(t, "the Kubo daemon", ready)

	p := newPubsubPeer()
	addr, _, _ := strings.Cut(output(ipfs("id", "-f", "<addrs>")), "\n")
	p.info = parseAddr(t, addr)
	sub := ipfs("pubsub", "sub", "--enc=json", pubsubTopic)
	sub.Stderr = nil // it complains when the daemon is killed
	startForLines(t, sub, func(line []byte) {
		var m struct{ From, Data string }
		if json.Unmarshal(line, &m) != nil || m.From == "" || m.From == p.info.ID.String() {
			return
		}
		data, err := base64.RawURLEncoding.DecodeString(strings.TrimPrefix(m.Data, "u"))
		if err != nil {
			t.Errorf("Kubo printed %.200q: %v", line, err)
		}
		p.delivered <- delivery{m.From, string(data)}
	})
	await(t, "Kubo to subscribe", func() bool { return strings.Contains(output(ipfs("pubsub", "ls")), pubsubTopic) })

	p.publish = func(text string) {
		cmd := ipfs("pubsub", "pub", pubsubTopic)
		cmd.Stdin = strings.NewReader(text)
		output(cmd)
	}
	p.hasSubscriber = func(id peer.ID) bool {
		return strings.Contains(output(ipfs("pubsub", "peers", pubsubTopic)), id.String())
	}
	return p
}

func parseAddr(t *testing.T, addr string) peer.AddrInfo {
	t.Helper()
	info, err := peer.AddrInfoFromString(addr)
	check(t, err)
	return *info
}
