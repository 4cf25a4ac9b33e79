package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

func tempPath(t *testing.T) string { return filepath.Join(t.TempDir(), "file") }

func numberedLines(first, last int) string {
	var lines strings.Builder
	for i := first; i <= last; i++ {
		fmt.Fprintln(&lines, i)
	}
	return lines.String()
}

func (p *process) killed() {
	p.t.Helper()
	noError(p.t, p.Process.Kill())
	_ = p.Wait() // it was killed
}

func TestServeKeepsSeveralTopicsAcrossAKill(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	serve := launch(t, "serve", "a", "b", "--store", dir, "--retain", "30d", "--retain-size", "64MiB")
	serve.stderr.await(t, "keeping up to 30d and 64MiB")
	for _, topic := range []string{"a", "b"} {
		pub := launch(t, "pub", topic, "in "+topic, "--durable", "--peer", serve.addr()).exits(0)
		serve.stderr.await(t, topic+": neighbor up: "+pub.id())
	}
	launch(t, "sub", "a", "--store", dir).exits(1, "another process is using it")
	serve.killed()
	serve.printed("")

	serve = launch(t, "serve", "b", "a", "--store", dir)
	for _, topic := range []string{"a", "b"} {
		launch(t, "sub", topic, "--replay", "1d", "--count", "1", "--peer", serve.addr()).exits(0).printed("in " + topic + "\n")
	}
}

func TestPubAndChatFillTheirOwnStores(t *testing.T) {
	t.Parallel()
	pubs, chats := t.TempDir(), t.TempDir()
	chat, stdin := launchInteractive(t, "chat", "t", "--store", chats)
	launch(t, "pub", "t", "hello", "--durable", "--store", pubs, "--peer", chat.addr()).exits(0)
	noError(t, stdin.Close())
	chat.exits(0)
	for _, dir := range []string{pubs, chats} {
		launch(t, "sub", "t", "--store", dir, "--replay", "1h", "--count", "1").exits(0).printed("hello\n")
	}
}

func TestDurableSaysThatNobodyRetains(t *testing.T) {
	t.Parallel()
	launch(t, "pub", "t", "x", "--durable", "--peer", launch(t, "serve", "t").addr()).exits(1, "1 of 1 message not confirmed", "retain", keeperHint)
}

func TestStateGoesOnAfterCountEvenInsideABatch(t *testing.T) {
	for name, flags := range map[string][]string{"plain": nil, "bridged": {"--bridged"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addr := launch(t, append([]string{"serve", "t", "--store", t.TempDir()}, flags...)...).addr()
			common := append([]string{"t", "--peer", addr}, flags...)
			launchWithInput(t, numberedLines(1, 1000), append([]string{"pub", "--durable"}, common...)...).exits(0)
			state, next := tempPath(t), 1
			noError(t, os.WriteFile(state, nil, 0o600)) // as from mktemp
			for _, count := range []int{1, 600, 399} {
				launch(t, append([]string{"sub", "--state", state, "--replay", "1h", "--count", fmt.Sprint(count)}, common...)...).
					exits(0).printed(numberedLines(next, next+count-1))
				next += count
			}
		})
	}
}

func TestStateKeepsItsStartAndOnlyItShowsCaughtUp(t *testing.T) {
	t.Parallel()
	if runtime.GOOS == "windows" {
		t.Skip("no interrupt can be sent")
	}
	addr, state := launch(t, "serve", "t").addr(), tempPath(t)
	first := launch(t, "sub", "t", "--state", state, "--peer", addr)
	first.stderr.await(t, "neighbor up")
	first.killed()
	launch(t, "pub", "t", "missed", "--peer", addr).exits(0)

	replay := launch(t, "sub", "t", "--json", "--replay", "1m", "--count", "2", "--peer", addr)
	second := launch(t, "sub", "t", "--json", "--state", state, "--peer", addr)
	second.stdout.await(t, `(?s)"missed".*\{"type":"caught_up"\}\n`)
	replay.stdout.await(t, "missed")
	noError(t, second.Process.Signal(os.Interrupt))
	second.exits(0)

	launch(t, "pub", "t", "later", "--peer", addr).exits(0)
	launch(t, "sub", "t", "--state", state, "--count", "1", "--peer", addr).exits(0).printed("later\n")
	if out := replay.exits(0).stdout.String(); strings.Contains(out, "caught_up") {
		t.Errorf("a plain replay printed:\n%s", out)
	}
}

func TestBadStateIsRefusedAndLeftAlone(t *testing.T) {
	t.Parallel()
	state := tempPath(t)
	sub := launch(t, "sub", "t", "--state", state, "--count", "1")
	launch(t, "pub", "t", "x", "--peer", sub.addr()).exits(0)
	sub.exits(0)
	cursor, err := os.ReadFile(state)
	noError(t, err)
	for want, content := range map[string][]byte{"another topic's": cursor, "checksum": cursor[:len(cursor)-1], "is no cursor": []byte("my notes\n")} {
		noError(t, os.WriteFile(state, content, 0o600))
		launch(t, "sub", "other", "--state", state).exits(1, want, state+" is left as it is")
		if after, err := os.ReadFile(state); err != nil || !bytes.Equal(after, content) {
			t.Errorf("the file now holds %q (%v)", after, err)
		}
	}
	launch(t, "sub", "t", "--state", t.TempDir()).exits(1, "is not a regular file")
	launch(t, "sub", "t", "--state", filepath.Join(tempPath(t), "state")).exits(1, "cannot save")
}
