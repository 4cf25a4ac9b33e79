package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestFailingDiskIsReportedAndConfirmsOnlyOnceItWorks(t *testing.T) {
	t.Parallel()
	serve := launch(t, "serve", "t", "--store", t.TempDir())
	sub := launch(t, "sub", "t", "--peer", serve.addr())
	sub.stderr.await(t, "neighbor up")
	var limit unix.Rlimit
	noError(t, unix.Prlimit(serve.Process.Pid, unix.RLIMIT_FSIZE, nil, &limit))
	noError(t, unix.Prlimit(serve.Process.Pid, unix.RLIMIT_FSIZE, &unix.Rlimit{Max: limit.Max}, nil))

	pub := launch(t, "pub", "t", "hello", "--durable", "--wait", "30s", "--peer", serve.addr())
	serve.stderr.await(t, "store down: .*file too large")
	sub.stdout.await(t, "hello")
	pub.stderr.await(t, "waiting for")
	noError(t, unix.Prlimit(serve.Process.Pid, unix.RLIMIT_FSIZE, &limit, nil))
	serve.stderr.await(t, "store up")
	pub.exits(0)
}

func TestStateDoesNotPassWhatCouldNotBePrinted(t *testing.T) {
	t.Parallel()
	addr, state, log := launch(t, "serve", "t").addr(), tempPath(t), tempPath(t)
	launch(t, "pub", "t", "hello", "--peer", addr).exits(0)
	subInto := func(path string) *process {
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		noError(t, err)
		defer out.Close()
		p := prepare(t, "sub", "t", "--state", state, "--replay", "1m", "--count", "1", "--peer", addr)
		p.Stdout = out
		return p.start()
	}
	subInto("/dev/full").exits(1, "cannot print")
	noError(t, os.WriteFile(log, []byte("hel"), 0o600))
	subInto(log).exits(0)
	if got, err := os.ReadFile(log); string(got) != "hel\nhello\n" {
		t.Errorf("the log holds %q (%v)", got, err)
	}
}

func TestSlowCatchUpShowsProgressOnATerminal(t *testing.T) {
	t.Parallel()
	addr := launch(t, "serve", "t", "--store", t.TempDir()).addr()
	launchWithInput(t, strings.Repeat(strings.Repeat("x", 999)+"\n", 1000), "pub", "t", "--durable", "--peer", addr).exits(0)
	unread, out, err := os.Pipe()
	noError(t, err)
	defer unread.Close()
	sub, _ := launchWithTerminal(t, func(p *process, terminal *os.File) { p.Stdout, p.Stderr = out, terminal },
		"sub", "t", "--replay", "1h", "--peer", addr)
	out.Close()
	sub.stdout.await(t, `catching up: \d+ messages?, \d+s behind`)
	_, err = io.CopyN(io.Discard, unread, 1000*1000)
	noError(t, err)
	sub.stdout.await(t, "caught up after 1000 messages")
}
