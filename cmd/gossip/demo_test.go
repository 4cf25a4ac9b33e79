package main

import (
	"io"
	"testing"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

func TestDemoDeliversEverythingAndLeavesNothingOpen(t *testing.T) {
	t.Parallel()
	demo := launch(t, "demo").exits(0)
	for _, want := range []string{
		`node 1 leaves gracefully`,
		`node 0 is killed`,
		`delivered +6800 of 6800 `,
		`gaps +0\n`,
		`copies per delivery +1\.\d\d\n`,
		`latency +p50 \d`,
		`left open +0 streams, 0 goroutines, 0 protected peers\n`,
	} {
		demo.stdout.await(t, want)
	}
}

func TestDemoFailsUnlessEachMessageCameOnceAndInOrder(t *testing.T) {
	message := func(seq uint64) gossip.Event { return &gossip.Message{From: "publisher", Seq: seq} }
	for name, c := range map[string]struct {
		events []gossip.Event
		pass   bool
	}{
		"whole":     {[]gossip.Event{message(1), message(2)}, true},
		"short":     {[]gossip.Event{message(1)}, false},
		"a gap":     {[]gossip.Event{&gossip.Gap{Count: 1}, message(2)}, false},
		"repeated":  {[]gossip.Event{message(1), message(2), message(2)}, false},
		"reordered": {[]gossip.Event{message(2), message(1)}, false},
	} {
		result := demoResult{survivors: 1, published: 2}
		for _, event := range c.events {
			result.add("reader", event)
		}
		if err := result.verdict(); (err == nil) != c.pass {
			t.Errorf("%s: the verdict is %v", name, err)
		}
	}
}

func TestDemoSeesWhatARunningSwarmHasOpen(t *testing.T) {
	d := &demo{out: io.Discard}
	defer d.close()
	noError(t, d.start(t.Context(), minDemoNodes))
	if left := leftOpen(d.nodes); left.streams == 0 || left.protected == 0 || left.goroutines < left.streams {
		t.Errorf("got %+v", left)
	}
}
