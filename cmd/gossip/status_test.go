package main

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/report"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func (p *process) statusAddr() string { return p.stderr.await(p.t, `run: gossip status (\S+)\n`) }

// awaitStatus returns the first output of the command that has all of the patterns.
func awaitStatus(t *testing.T, addr string, patterns ...string) (out string) {
	t.Helper()
	testutil.Eventually(t, processTimeout/2, func() error {
		out = launch(t, "status", addr).exits(0).stdout.String()
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(out) {
				return fmt.Errorf("nothing matches %q in:\n%s", pattern, out)
			}
		}
		return nil
	})
	return out
}

func TestStatusShowsANodeAtWorkAndThenWhyItIsAlone(t *testing.T) {
	founder := launch(t, "sub", "t")
	sub := launch(t, "sub", "t", "--peer", founder.addr(), "--metrics", "127.0.0.1:0")
	sub.stderr.await(t, "neighbor up")
	launch(t, "pub", "t", "a", "b", "--peer", founder.addr()).exits(0)
	short := regexp.QuoteMeta(report.ShortID(founder.id()))
	out := awaitStatus(t, sub.statusAddr(), `^Connected in "t", to 1 peer\.\n`, "node "+sub.id(),
		short+` +neighbor +\S+s +[\d.]+ms +\S+ +0 +/ip4/127`, `[0-9a-f]{16} +2 +2 +2 `, `1 +live +0 +0 +-\n`)
	for line := range strings.Lines(out) {
		if len(line) > statusWidth {
			t.Errorf("too wide: %s", line)
		}
	}

	noError(t, founder.Process.Kill())
	awaitStatus(t, sub.statusAddr(), `^Alone in "t": peer `+short+`, a neighbor until \S+ ago, (refuses the connection|does not answer)\. \w+`, `last error, \S+ ago \((connection refused|timeout)\): `)
	var doc report.Document
	noError(t, json.Unmarshal([]byte(launch(t, "status", sub.statusAddr(), "--json").exits(0).stdout.String()), &doc))
	if doc.Alone != 1 || doc.Topics[0].Alone.Peer != founder.id() {
		t.Errorf("the document is %+v", doc)
	}
}

func TestStatusNamesTheTopicsInWhichANodeIsAlone(t *testing.T) {
	secret := filepath.Join(t.TempDir(), "secret")
	launch(t, "secret", secret).exits(0)
	other := launch(t, "sub", "a", "--secret", secret)
	addr := launch(t, "serve", "a", "b", "--secret", secret, "--peer", other.addr(), "--metrics", "127.0.0.1:0").statusAddr()
	awaitStatus(t, addr, `^Alone in 1 of 2 topics\. In "b", peer \S+ is not in the topic`, `topic "a": member, private, 1 link`)
	launch(t, "status", addr, "--topic", "a").exits(0).stdout.await(t, `^Connected in "a"`)
	launch(t, "status", addr, "--topic", "c").exits(exitFailure, `--topic ["c"]`, `none of the topics that were asked for, but in "/presence/a", "/presence/b", "a", "b".`).printed("")
}

func TestStatusOfAChatNamesTheRoomRatherThanItsPresence(t *testing.T) {
	chat, _ := launchInteractive(t, "chat", "room", "--metrics", "127.0.0.1:0")
	awaitStatus(t, chat.statusAddr(), `^Alone in "room": there is nobody`)
	launch(t, "status", chat.statusAddr(), "--topic", "/presence/room", "--topic", "room").exits(0).stdout.await(t, `^Alone in both topics\. In "room", `)
	launch(t, "sub", "room", "--peer", chat.addr())
	awaitStatus(t, chat.statusAddr(), `^Connected in "room", to 1 peer`)
}

func TestStatusTakesAddressesAsPeopleGiveThem(t *testing.T) {
	for text, want := range map[string]string{
		"127.0.0.1:9090":                   "http://127.0.0.1:9090/status",
		" 127.0.0.1:9090\r\n":              "http://127.0.0.1:9090/status",
		":9090":                            "http://127.0.0.1:9090/status",
		"9090":                             "http://127.0.0.1:9090/status",
		"0.0.0.0:9090":                     "http://127.0.0.1:9090/status",
		"http://[::]:9090/metrics":         "http://127.0.0.1:9090/status",
		"HTTP://127.0.0.1:9090/":           "http://127.0.0.1:9090/status",
		"127.0.0.1:9090/metrics/":          "http://127.0.0.1:9090/status",
		"[::1]:9090":                       "http://[::1]:9090/status",
		"localhost:9090":                   "http://localhost:9090/status",
		"https://127.0.0.1/app/metrics":    "https://127.0.0.1/app/status",
		"http://127.0.0.1:1/debug/gossip/": "http://127.0.0.1:1/debug/gossip/",
	} {
		if got, err := statusURL(text); err != nil || got.String() != want {
			t.Errorf("%q gives %v and %v, want %s", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"/ip4/127.0.0.1/tcp/4001": "multiaddr", "": "not an address", "news": "no port", "127.0.0.1": "no port", "127.0.0.1:0": "no port",
		"127.0.0.1:65536": "no port", "127.0.0.1:http": "not an address", "ftp://127.0.0.1:1": "not an address", "127.0.0.1 :1": "not an address",
	} {
		if got, err := statusURL(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v and %v, want an error with %q", text, got, err, want)
		}
	}
	launch(t, "status").exits(exitUsage, "an address is required")
	launch(t, "status", "/ip4/127.0.0.1/tcp/4001").exits(exitUsage, "multiaddr", "--metrics")
}

func serving(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func saying(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, text) }
}

func TestStatusExplainsAServerThatIsNoNode(t *testing.T) {
	const head = `{"format":"` + report.Format + `",`
	released := http.NewServeMux()
	released.Handle("GET /metrics", saying("libp2p_gossip_topics 1\n"))
	for want, handler := range map[string]http.HandlerFunc{
		"404 Not Found":         http.NotFound,
		"an older release":      released.ServeHTTP,
		`begins "<html>\x1b[2J`: saying("<html>\x1b[2J"),
		"not a gossip node's":   saying(`{"status":"ok"}`),
		"use a newer release":   saying(`{"format":"gossip-status/2"}`),
		"garbled":               saying(head + `"topics":7}`),
		"lists more":            saying(head + `"topics":[` + strings.Repeat("{},", report.MaxTokens) + `{}]}`),
		"redirects to":          http.RedirectHandler("/login", http.StatusFound).ServeHTTP,
		"broke off":             func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "9") },
		"over 32MiB": func(w http.ResponseWriter, _ *http.Request) {
			for spaces, err := strings.Repeat(" ", 1<<16), error(nil); err == nil; {
				_, err = io.WriteString(w, spaces)
			}
		},
	} {
		launch(t, "status", serving(t, handler)).exits(exitFailure, want).printed("")
	}
	unending := serving(t, func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush() // The command's error shows whether it worked.
		<-r.Context().Done()
	})
	launch(t, "status", unending, "--timeout", "100ms").exits(exitFailure, "no whole answer", "within 100ms")

	launch(t, "status", "https://"+unending).exits(exitFailure, "leave out the https://")
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer untrusted.Close()
	launch(t, "status", untrusted.URL).exits(exitFailure, "HTTPS with", "certificate")

	node := launch(t, "sub", "t")
	port := node.stderr.await(t, `listening on /ip4/127.0.0.1/tcp/(\d+)`)
	launch(t, "status", port).exits(exitFailure, "does not answer in HTTP", "not that of --listen")
	noError(t, node.Process.Kill())
	_ = node.Wait() // it was killed
	launch(t, "status", port).exits(exitFailure, "cannot reach 127.0.0.1:"+port, "--metrics")
}

func TestStatusKeepsTheServersTextAsText(t *testing.T) {
	const evil = "\x1b[2J\n\t\r\u009b\u202e"
	problem := &report.Problem{Cause: evil, Peer: evil, Error: evil}
	peer := report.Peer{ID: evil, State: evil, Addresses: []string{evil}, LastError: problem}
	topic := report.Topic{
		Name: evil, Summary: evil, Role: evil, Alone: problem, Links: 1, Peers: []report.Peer{peer, peer},
		Publishers: []report.Publisher{{ID: evil, Epoch: evil, Via: evil}}, Readers: []report.Reader{{State: evil}},
	}
	body, err := json.Marshal(report.Document{Format: report.Format, Node: evil + "x", Summary: evil, Addresses: []string{evil}, Topics: []report.Topic{topic, topic}})
	noError(t, err)
	addr := serving(t, saying(string(body)))
	launch(t, "status", addr, "--json").exits(0).printed(string(body))
	table := launch(t, "status", addr).exits(0).stdout.String()
	for _, out := range []string{table, string(escapeJSON(body))} {
		if strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && isControl(r) }) {
			t.Errorf("a control character is in %q", out)
		}
	}
	if !strings.HasPrefix(table, `\x1b[2J\n\t\r\u009b\u202e`+"\n") {
		t.Errorf("the table is %q", table)
	}
}
