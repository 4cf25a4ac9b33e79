package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestEveryPipedLineArrivesOnceAndInOrder(t *testing.T) {
	const lines = 200_000
	var input strings.Builder
	for i := range lines {
		fmt.Fprintln(&input, "line", i)
	}
	for name, pattern := range map[string]string{"TCP": `(\S+/tcp/\S+)\n`, "QUIC": `(\S+/quic-v1/\S+)\n`} {
		t.Run(name, func(t *testing.T) {
			sub := launch(t, "sub", "t", "--count", fmt.Sprint(lines))
			launchWithInput(t, input.String(), "pub", "t", "--peer", sub.stderr.await(t, "listening on "+pattern)).exits(0)
			sub.exits(0).printed(input.String())
		})
	}
}

func TestPipeGetsPayloadsUntouchedAndNothingElse(t *testing.T) {
	longest := strings.Repeat("x", maxMessageSize)
	sub := launch(t, "sub", "t", "--count", "7")
	pub := launch(t, "pub", "t", "two words", "", "--peer", sub.addr()).exits(0)
	launchWithInput(t, utf8BOM+longest+"\r\n\x1b[2J\xff\n\r\nunended", "pub", "t", "--peer", sub.addr()).exits(0)
	launchWithInput(t, utf8BOM+"raw\r\n\x00", "pub", "t", "--raw", "--peer", sub.addr()).exits(0)

	sub.exits(0, "neighbor up: "+pub.id(), "neighbor down: "+pub.id()+" (left)")
	sub.printed("two words\n\n" + longest + "\n\x1b[2J\xff\n\nunended\n" + utf8BOM + "raw\r\n\x00\n")
}

func TestJSONNamesThePublisherAndLosesNothing(t *testing.T) {
	payloads := []string{"text \x1b\x7f\u009b\u202e é", "", "\xff\x00binary"}
	sub := launch(t, "sub", "t", "--json", "--count", "3")
	pub := launchWithInput(t, strings.Join(payloads, "\n"), "pub", "t", "--peer", sub.addr()).exits(0)

	var events []jsonEvent
	for line := range strings.Lines(sub.exits(0).stdout.String()) {
		if strings.ContainsFunc(strings.TrimSuffix(line, "\n"), isControl) {
			t.Errorf("%q holds a control character", line)
		}
		events = append(events, jsonEvent{})
		noError(t, json.Unmarshal([]byte(line), &events[len(events)-1]))
	}
	if len(events) != 4 || events[0].Type != "neighbor_up" || events[0].Peer != pub.id() {
		t.Fatalf("want the neighbor and three messages, got:\n%s", &sub.stdout)
	}
	for i, e := range events[1:] {
		data := string(e.DataBase64)
		if e.Data != nil {
			data = *e.Data
		}
		if e.Type != "message" || e.From != pub.id() || *e.Seq != uint64(i+1) || data != payloads[i] {
			t.Errorf("message %d is wrong in:\n%s", i+1, &sub.stdout)
		}
	}
}

func TestReplayFetchesWhatCameBeforeTheJoin(t *testing.T) {
	first := launch(t, "sub", "t")
	launch(t, "pub", "t", "old", "--peer", first.addr()).exits(0)
	launch(t, "sub", "t", "--replay", "1m", "--count", "1", "--peer", first.addr()).exits(0).printed("old\n")
}

func TestOverlongLineIsRefusedByNumberAndTheRestIsSent(t *testing.T) {
	sub := launch(t, "sub", "t", "--count", "2")
	launchWithInput(t, "before\n"+strings.Repeat("x", maxMessageSize+1)+"\nafter\n", "pub", "t", "--peer", sub.addr()).
		exits(1, "line 2 is refused", "1048576", "1 of 3 messages not confirmed")
	sub.exits(0).printed("before\nafter\n")
}

func TestUTF16InputIsRefusedByName(t *testing.T) {
	launchWithInput(t, "\xff\xfeh\x00i\x00\r\x00\n\x00", "pub", "t").exits(1, "UTF-16")
}

func TestPubCountsWhatAnUnreachablePeerNeverGot(t *testing.T) {
	launchWithInput(t, "a\nb\nc\n", "pub", "t", "--wait", "1s", "--peer", deadAddr(t)).
		exits(1, "cannot reach", "refused", "3 of 3 messages not confirmed", `no neighbor in topic "t" within 1s`)
}

// libraryPeer returns the address of a node in this process that is in topic t.
func libraryPeer(t *testing.T, opts ...gossip.TopicOption) string {
	n := testutil.NewNetwork(t, testutil.TCP).AddNode()
	joined, err := n.Join("t", opts...)
	noError(t, err)
	t.Cleanup(func() { runtime.KeepAlive(joined) })
	return fullAddr(n.Host)
}

func fullAddr(h *testutil.Host) string { return fmt.Sprint(h.Addrs()[0], "/p2p/", h.ID()) }

func TestPubCountsWhatItsNeighborRefuses(t *testing.T) {
	addr := libraryPeer(t, gossip.WithValidator(func(_ context.Context, m *gossip.Message) error {
		if string(m.Data) == "bad" {
			return errors.New("bad")
		}
		return nil
	}))
	launch(t, "pub", "t", "good", "bad", "good", "bad", "--peer", addr).exits(1, "2 of 4 messages not confirmed", "refused")
}

func TestPubWithConfirmSucceedsOnlyWithThatManyNeighbors(t *testing.T) {
	first := launch(t, "sub", "t", "--count", "1")
	launch(t, "pub", "t", "never", "--confirm", fmt.Sprint(maxConfirm), "--wait", "500ms", "--peer", first.addr()).
		exits(1, "1 of 1 message not confirmed", `neighbor in topic "t" within 500ms`)

	pub := launch(t, "pub", "t", "twice", "--confirm", "2", "--wait", "1m", "--peer", first.addr())
	first.stderr.await(t, "neighbor up: "+pub.id())
	second := launch(t, "sub", "t", "--count", "1", "--peer", pub.addr())
	pub.exits(0)
	first.exits(0).printed("twice\n")
	second.exits(0).printed("twice\n")
}

func TestPubWithConfirmCountsWhatOneOfTwoNeighborsRefuses(t *testing.T) {
	picky := libraryPeer(t, gossip.WithValidator(func(context.Context, *gossip.Message) error { return errors.New("bad") }))
	launch(t, "pub", "t", "once", "--confirm", "2", "--peer", libraryPeer(t), "--peer", picky).exits(1, "1 sent, but unconfirmed", "refused")
}

func TestUncertainGapIsNotShownAsACountOfLosses(t *testing.T) {
	from := peer.ID("p")
	for gap, want := range map[gossip.Gap]struct{ text, json string }{
		{From: from, Epoch: 10, Count: 3, Reason: gossip.GapUncertain}: {
			"gap: may have missed up to 3 messages from " + from.String() + " (uncertain)",
			`{"type":"gap","from":"` + from.String() + `","epoch":"000000000000000a","count":3,"reason":"uncertain"}`,
		},
		{Reason: gossip.GapUncertain}: {
			"gap: may have missed messages from unknown publishers (uncertain)",
			`{"type":"gap","count":0,"reason":"uncertain"}`,
		},
		{Count: 2, Reason: gossip.GapLagged}: {
			"gap: missed 2 messages from several publishers (lagged)",
			`{"type":"gap","count":2,"reason":"lagged"}`,
		},
	} {
		var got bytes.Buffer
		newConsole(&got).event(&gap)
		if got.Write(appendJSON(nil, &gap)); got.String() != want.text+"\n"+want.json+"\n" {
			t.Errorf("%+v is shown as:\n%s", gap, &got)
		}
	}
}

func TestSubReportsAGap(t *testing.T) {
	relay := launch(t, "sub", "t", "--json")
	text := launch(t, "sub", "t", "--peer", relay.addr())
	text.stderr.await(t, "neighbor up")

	// This node takes larger messages than the command does.
	large := testutil.NewNetwork(t, testutil.TCP).AddNode(testutil.WithNodeOptions(gossip.WithMaxMessageSize(2 * maxMessageSize)))
	contact, err := peer.AddrInfoFromString(relay.addr())
	noError(t, err)
	joined, err := large.Join("t", gossip.WithBootstrap(*contact))
	noError(t, err)
	noError(t, joined.Publish(t.Context(), make([]byte, maxMessageSize+1)))
	relay.stdout.await(t, `{"type":"gap","from":"`+large.ID().String()+`","epoch":"[0-9a-f]{16}","count":1,"reason":"rejected"}`)
	text.stderr.await(t, "gap: missed 1 message from "+large.ID().String())
	text.printed("")
	runtime.KeepAlive(joined)
}

func TestChatShowsWhoSpokeInBothDirections(t *testing.T) {
	first, firstIn := launchInteractive(t, "chat", "t")
	second, secondIn := launchInteractive(t, "chat", "t", "--peer", first.addr())
	_, err := io.WriteString(secondIn, "hello\n")
	noError(t, err)
	first.stdout.await(t, "hello")
	_, err = io.WriteString(firstIn, "bye \x1b[2J\n")
	noError(t, errors.Join(err, firstIn.Close()))
	first.exits(0)
	second.stderr.await(t, "neighbor down: "+first.id())
	noError(t, secondIn.Close())

	want := second.id() + ": hello\n" + first.id() + `: bye \x1b[2J` + "\n"
	first.printed(want)
	second.exits(0).printed(want)
}
