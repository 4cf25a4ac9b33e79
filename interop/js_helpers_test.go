package interop

import (
	"context"
	"encoding/json"
	"io"
	"maps"
	"os"
	"runtime"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const leafTopic = "news"

// leafTimeout outlasts the tests' patience, so a wait that only a timeout would end fails them.
const leafTimeout = 2 * patience

// fields are the arguments of a command, as js/src/client.ts names them.
type fields = map[string]any

// jsEvent is a line that a client prints.
type jsEvent struct {
	Type, Topic, Addr, Reason, Error string
	Peer, From                       peer.ID
	Data, Cursor                     []byte
	Direct                           bool
	Count, Undelivered               int
}

// jsClient is a process of js/src/client.ts: the JavaScript package on a host of its own.
type jsClient struct {
	t       *testing.T
	info    peer.AddrInfo
	process *os.Process
	stdin   io.WriteCloser
	events  chan jsEvent
	done    chan jsEvent
	// loose makes expect pass over the events of neighbours.
	loose bool
}

// launchClient returns a client that is in no topic yet.
func launchClient(t *testing.T, config fields) *jsClient {
	t.Helper()
	all := fields{"peerTimeout": leafTimeout.Milliseconds()}
	maps.Copy(all, config)
	encoded, err := json.Marshal(all)
	check(t, err)
	cmd := command(t, "node", "--no-warnings", "js/src/client.ts", string(encoded))
	stdin, err := cmd.StdinPipe()
	check(t, err)

	// The buffer holds all that a test makes the client print, so the client never waits for us.
	l := &jsClient{t: t, stdin: stdin, events: make(chan jsEvent, 1<<13), done: make(chan jsEvent, 1), loose: true}
	startForLines(t, cmd, func(line []byte) {
		var e jsEvent
		if err := json.Unmarshal(line, &e); err != nil {
			t.Errorf("the client printed %.200q: %v", line, err)
		}
		to := l.events
		if e.Type == "done" {
			to = l.done
		}
		select {
		case to <- e:
		case <-t.Context().Done():
		}
	})
	l.process, l.info = cmd.Process, parseAddr(t, l.expect("ready").Addr)
	return l
}

// startClient returns a client that listens, is in the topic, and knows no member. Its tests expect every event.
func startClient(t *testing.T, transport testutil.Transport) *jsClient {
	t.Helper()
	listen := "/ip4/127.0.0.1/tcp/0"
	if transport == testutil.WebSocket {
		listen += "/ws"
	}
	l := launchClient(t, fields{"listen": listen})
	l.loose = false
	l.do("join", nil)
	return l
}

// try returns the answer to a command, which is about leafTopic unless it names another.
func (l *jsClient) try(action string, args fields) jsEvent {
	l.t.Helper()
	line := fields{"do": action, "topic": leafTopic}
	maps.Copy(line, args)
	check(l.t, json.NewEncoder(l.stdin).Encode(line))
	return receive(l.t, "the client to "+action, l.done)
}

func (l *jsClient) do(action string, args fields) jsEvent {
	l.t.Helper()
	answer := l.try(action, args)
	if answer.Error != "" {
		l.t.Fatalf("the client failed to %s: %s", action, answer.Error)
	}
	return answer
}

// meet gives the client a member's address, and waits until it has a neighbour.
func (l *jsClient) meet(m *member) {
	l.t.Helper()
	l.do("add", fields{"peers": []string{addrOf(m)}})
	l.do("wait", fields{"neighbors": 1})
}

func payloads(texts ...string) [][]byte {
	data := make([][]byte, len(texts))
	for i, text := range texts {
		data[i] = []byte(text)
	}
	return data
}

func (l *jsClient) publish(texts ...string) {
	l.t.Helper()
	l.do("publish", fields{"data": payloads(texts...)})
}

// exit has the client leave, and stop its host.
func (l *jsClient) exit() {
	l.t.Helper()
	check(l.t, l.stdin.Close())
}

// next returns the next event that the test cares for.
func (l *jsClient) next(what string) jsEvent {
	l.t.Helper()
	for {
		e := receive(l.t, "the client's "+what, l.events)
		if !l.loose || e.Peer == "" || e.Type == what {
			return e
		}
	}
}

// expect fails unless the next event is of this type.
func (l *jsClient) expect(kind string) jsEvent {
	l.t.Helper()
	e := l.next(kind)
	if e.Type != kind {
		e.Data = e.Data[:min(len(e.Data), 16)]
		l.t.Fatalf("the client reports %+v, want %s", e, kind)
	}
	return e
}

func (l *jsClient) expectMessages(author peer.ID, texts ...string) {
	l.t.Helper()
	for _, text := range texts {
		if e := l.expect("message"); e.From != author || string(e.Data) != text {
			l.t.Fatalf("the client got %.60q from %s, want %.60q from %s", e.Data, e.From, text, author)
		}
	}
}

func (l *jsClient) expectGap(author peer.ID, reason string, count int) {
	l.t.Helper()
	if e := l.expect("gap"); e.From != author || e.Reason != reason || e.Count != count {
		l.t.Fatalf("the client got %+v, want %d messages of %q %s", e, count, author, reason)
	}
}

// tally reads until so many messages are delivered or counted, and returns what each publisher's came to.
func (l *jsClient) tally(count int) (texts map[peer.ID]string, expired map[peer.ID]int) {
	l.t.Helper()
	texts, expired = map[peer.ID]string{}, map[peer.ID]int{}
	for count > 0 {
		switch e := l.next("message or gap"); {
		case e.Type == "message":
			texts[e.From] += string(e.Data) + " "
			count--
		case e.Reason == "expired":
			expired[e.From] += e.Count
			count -= e.Count
		default:
			l.t.Fatalf("the client reports %+v", e)
		}
	}
	return texts, expired
}

// expectEnd expects a link to end for a reason, with an error only if it failed.
func (l *jsClient) expectEnd(reason string) {
	l.t.Helper()
	if e := l.expect("neighbor-down"); e.Reason != reason || (e.Error != "") != (reason == "failed") {
		l.t.Fatalf("the client's link ended as %s with error %q, want %s", e.Reason, e.Error, reason)
	}
}

// expectLeft also expects the process to end by itself, which a timer or a stream would prevent.
func (l *jsClient) expectLeft(undelivered int) {
	l.t.Helper()
	if got := l.expect("left"); got.Undelivered != undelivered || got.Error != "" {
		l.t.Fatalf("the client left as %+v, want %d messages undelivered", got, undelivered)
	}
	l.expect("exit")
}

// member is a Go node in the clients' topic.
type member struct {
	*testutil.Node
	t     *testing.T
	topic *gossip.Topic
	sub   *gossip.Subscription
}

func newLeafNetwork(t *testing.T, transport testutil.Transport) *testutil.Network {
	return testutil.NewNetwork(t, transport, testutil.WithNodeOptions(gossip.WithPeerTimeout(leafTimeout)))
}

func newMember(t *testing.T, n *testutil.Node, opts ...gossip.TopicOption) *member {
	t.Helper()
	topic, err := n.Join(leafTopic, opts...)
	check(t, err)
	sub, err := topic.Subscribe()
	check(t, err)
	t.Cleanup(func() { runtime.KeepAlive(sub) })
	return &member{Node: n, t: t, topic: topic, sub: sub}
}

func (m *member) context() context.Context {
	ctx, cancel := context.WithTimeout(m.t.Context(), patience)
	m.t.Cleanup(cancel)
	return ctx
}

func (m *member) publish(texts ...string) {
	m.t.Helper()
	ctx := m.context()
	for _, text := range texts {
		check(m.t, m.topic.Publish(ctx, []byte(text)))
	}
}

func (m *member) expectMessages(author peer.ID, texts ...string) {
	m.t.Helper()
	for _, text := range texts {
		expectMessage(m.t, m.sub, author, text)
	}
}

// next skips to a member's next event of one kind.
func next[E gossip.Event](m *member) E {
	m.t.Helper()
	for ctx := m.context(); ; {
		event, err := m.sub.Next(ctx)
		check(m.t, err)
		if e, ok := event.(E); ok {
			return e
		}
	}
}

func (m *member) expectDown(p peer.ID, reason gossip.DownReason) {
	m.t.Helper()
	if down := next[*gossip.NeighborDown](m); down.Peer != p || down.Reason != reason {
		m.t.Fatalf("got %+v, want %s down as %s", down, p, reason)
	}
}

// expectGracefulEnd waits until the node has no stream, and fails if any ended without the handshake.
func (m *member) expectGracefulEnd() {
	m.t.Helper()
	await(m.t, "the stream to end", func() bool {
		stats := m.Stats()
		return stats.Streams == 0 && stats.StreamsEnded != gossip.StreamEnds{}
	})
	if ends := m.Stats().StreamsEnded; ends != (gossip.StreamEnds{Graceful: ends.Graceful}) {
		m.t.Fatalf("streams ended as %+v, want only graceful ends", ends)
	}
}
