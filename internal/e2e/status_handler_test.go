package e2e

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/quic-go/quic-go"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/report"
	"github.com/golibp2pgossip/go-libp2p-gossip/status"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func askHandler(n *gossip.Node, method, query string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	status.Handler(n).ServeHTTP(w, httptest.NewRequestWithContext(context.Background(), method, "/anywhere?"+query, nil))
	return w
}

func served(t *testing.T, n *gossip.Node, query string) (doc report.Document) {
	t.Helper()
	must(t, json.Unmarshal(askHandler(n, http.MethodGet, query).Body.Bytes(), &doc))
	return doc
}

func TestHandlerServesTheStatusUnderItsDocumentedNames(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		a, b := linkedPair(t, net)
		a.publish(t, 3, 8)
		epoch := next[*gossip.Message](t, b).Epoch
		idle(time.Second)
		w := askHandler(b.Node.Node, http.MethodGet, "")
		must(t, expectEqual("type", w.Header().Get("Content-Type"), "application/json"))
		for _, want := range []string{
			`"format": "gossip-status/1"`, `"summary": "Connected in \"news\", to 1 peer."`, `"node": "` + b.ID().String(), `"state": "neighbor"`,
			`"round_trip_ms": 2`, fmt.Sprintf(`"epoch": "%016x"`, epoch), `"delivered": 3`, `"unread": 2`, `"delay_ms": 10`, a.Info().Addrs[0].String(),
		} {
			if body := w.Body.String(); !strings.Contains(body, want) || strings.Contains(body, "null") {
				t.Errorf("want %s and no null in %s", want, body)
			}
		}
		must(t, expectEqual("POST", askHandler(b.Node.Node, http.MethodPost, "").Code, http.StatusMethodNotAllowed))
		must(t, expectEqual("summary", served(t, net.AddNode().Node, "").Summary, "In no topic."))
		must(t, b.Close())
		must(t, expectEqual("summary", served(t, b.Node.Node, "").Summary, "Closed: the node has ended."))
	})

	manual, err := os.ReadFile("../../docs/status.md")
	must(t, err)
	for _, object := range []any{report.Document{}, report.Topic{}, report.Peer{}, report.Problem{}, report.Publisher{}, report.Reader{}} {
		for field := range reflect.TypeOf(object).Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); !strings.Contains(string(manual), "`"+name+"`") {
				t.Errorf("docs/status.md lacks the field %s of %T", name, object)
			}
		}
	}
}

func TestHandlerPutsLonelyTopicsFirstAndBoundsTheRest(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		a, b := net.AddNode(), net.AddNode()
		for i := range 300 {
			joinTopic(t, a, fmt.Sprint("room", i))
			awaitNeighbors(t, 1, joinTopic(t, b, fmt.Sprint("room", i), via(a)))
		}
		must(t, expectEqual("summary", served(t, b.Node, "").Summary, "Connected in all 300 topics."))
		const odd = "z\xff\x1b[2J\u202e\"é"
		for range 20 {
			joinTopic(t, b, odd)
		}
		idle(time.Second)
		doc := served(t, b.Node, "")
		first := doc.Topics[0]
		if doc.Alone != 1 || len(doc.Topics) != 256 || doc.Omitted != 45 || string(first.NameBase64) != odd || first.Name != `z\xff\x1b[2J\u202e"é` ||
			!strings.HasPrefix(doc.Summary, `Alone in 1 of 301 topics. In "`+first.Name+`", peer *`) || len(first.Readers) != 16 || first.ReadersOmitted != 4 {
			t.Errorf("%q: %d topics, %d omitted, and first %+v", doc.Summary, len(doc.Topics), doc.Omitted, first)
		}
		must(t, expectEqual("summary", served(t, b.Node, "topic=none").Summary,
			`In none of the topics that were asked for, but in "room0", "room1", "room10", "room100", and 297 more.`))
		picked := served(t, b.Node, url.Values{"topic": {"room99", odd, "none"}}.Encode()).Topics
		if len(picked) != 2 || len(picked[0].Readers) != 20 || picked[1].Name != "room99" || picked[1].NameBase64 != nil {
			t.Errorf("picked %+v", picked)
		}
	})
}

// A peer's words reach our errors as the reason for which it closes a QUIC connection.
func TestStatusOfAPrivateTopicShowsNothingOfItsSecret(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		hub := join(t, net.AddNode(), holding(ourSecret))
		outsider, dead := join(t, net.AddNode(), holding(otherSecret)), aClosedHost(t, net)
		m := join(t, net.AddNode(), holding(ourSecret), gossip.WithBootstrap(hub.Info(), outsider.Info(), dead))
		stillTalk(t, m, hub)
		names := privateNames(t, topicName)
		derived := []string{names.Signed(), names.Discovery()}
		for _, p := range []peer.ID{hub.ID(), outsider.ID()} {
			derived = append(derived, names.Wire(m.ID(), p), names.Wire(p, m.ID()))
		}
		var conn *quic.Conn
		hub.Host.Network().ConnsToPeer(m.ID())[0].As(&conn)
		must(t, conn.CloseWithError(7, "\x1b[2Jbye\n"+strings.Join(derived, " ")+strings.Repeat(" x", 200)))
		idle(20 * time.Second)

		s := m.topic.Status()
		said := statusOf(t, m, hub.ID()).LastError.Err.Error()
		if !s.Private || !strings.Contains(said, `\x1b[2Jbye; (hidden) (hidden)`) || len(said) > 400 {
			t.Errorf("private: %v; the last error: %q", s.Private, said)
		}
		shown := askHandler(m.Node.Node, http.MethodGet, "").Body.String() + fmt.Sprintf("%+v", s)
		for _, p := range s.Peers {
			shown += fmt.Sprintf("%+v", p.LastError)
		}
		for _, secret := range append(derived, ourSecret, hex.EncodeToString([]byte(ourSecret))) {
			if strings.Contains(shown, secret[:12]) {
				t.Errorf("%s shows in %s", secret, shown)
			}
		}
	})
}
