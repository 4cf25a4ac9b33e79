package interop

import (
	"bufio"
	"context"
	"fmt"
	"os/exec"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// patience only keeps a failure from hanging the tests.
const patience = 30 * time.Second

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// await returns once cond holds.
func await(t *testing.T, what string, cond func() bool) {
	t.Helper()
	testutil.Eventually(t, patience, func() error {
		if !cond() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}

// receive returns the next value of a channel.
func receive[T any](t *testing.T, what string, ch <-chan T) T {
	t.Helper()
	select {
	case value, ok := <-ch:
		if ok {
			return value
		}
		t.Fatalf("the output ended before %s", what)
	case <-time.After(patience):
		t.Fatalf("still waiting for %s", what)
	}
	panic("unreachable")
}

// command returns a program that is killed when the test ends. A missing one
// fails the test: a skip would pass for proof.
func command(t *testing.T, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	if cmd.Err != nil {
		t.Fatalf("%v: run these tests with interop/run, which provides it", cmd.Err)
	}
	cmd.Stderr = t.Output()
	return cmd
}

// startForLines starts cmd, and hands each line of its stdout to handle, on
// another goroutine. If cmd.Stderr is nil, the lines of stderr come too.
func startForLines(t *testing.T, cmd *exec.Cmd, handle func(line []byte)) {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	check(t, err)
	if cmd.Stderr == nil {
		cmd.Stderr = cmd.Stdout
	}
	check(t, cmd.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		lines := bufio.NewScanner(stdout)
		lines.Buffer(nil, 4<<20)
		for lines.Scan() {
			handle(lines.Bytes())
		}
	}()
	t.Cleanup(func() {
		<-done
		_ = cmd.Wait() // it was killed
	})
}

// eventSource is a plain or a bridged subscription.
type eventSource interface {
	Next(context.Context) (gossip.Event, error)
}

// expectMessage fails unless this is the next message, with no gap before it.
func expectMessage(t *testing.T, sub eventSource, author peer.ID, text string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for {
		event, err := sub.Next(ctx)
		check(t, err)
		switch e := event.(type) {
		case *gossip.Gap:
			t.Fatalf("got %+v, want %.60q from %s", e, text, author)
		case *gossip.Message:
			if e.From != author || string(e.Data) != text {
				t.Fatalf("got %.60q from %s, want %.60q from %s", e.Data, e.From, text, author)
			}
			return
		}
	}
}
