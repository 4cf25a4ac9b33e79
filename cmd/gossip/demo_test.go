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
		`node 11 goes down`,
		`node 1 leaves gracefully`,
		`node 0 is killed`,
		`node 11 restarts`,
		`caught up +\d{3} messages in \d`, // 400 were published while it was down
		`delivered +6800 of 6800 `,
		`gaps +0\n`,
		`copies per delivery +1\.\d\d\n`,
		`latency +p50 \d`,
		`left open +0 streams, 0 goroutines, 0 protected peers\n`,
	} {
		demo.stdout.await(t, want)
	}
}

// Here the restarter comes back to a single member, which has been alone.
func TestSmallestDemoCatchesUp(t *testing.T) {
	t.Parallel()
	demo := launch(t, "demo", "--nodes", "4").exits(0)
	demo.stdout.await(t, `delivered +560 of 560 `)
	demo.stdout.await(t, `caught up +\d{3} messages`)
}

func TestDemoFailsUnlessEachMessageCameOnceAndInOrder(t *testing.T) {
	message := func(seq uint64) gossip.Event { return &gossip.Message{From: "publisher", Seq: seq} }
	caughtUp := &gossip.CaughtUp{}
	for name, c := range map[string]struct {
		events []gossip.Event
		pass   bool
	}{
		"whole":           {[]gossip.Event{message(1), caughtUp, message(2)}, true},
		"never caught up": {[]gossip.Event{message(1), message(2)}, false},
		"caught up twice": {[]gossip.Event{message(1), caughtUp, message(2), caughtUp}, false},
		"in doubt":        {[]gossip.Event{&gossip.Gap{Reason: gossip.GapUncertain}, message(1), message(2), caughtUp}, false},
		"short":           {[]gossip.Event{message(1), caughtUp}, false},
		"a gap":           {[]gossip.Event{&gossip.Gap{Count: 1}, message(2), caughtUp}, false},
		"repeated":        {[]gossip.Event{message(1), message(2), message(2), caughtUp}, false},
		"reordered":       {[]gossip.Event{message(2), message(1), caughtUp}, false},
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
