package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// processTimeout only keeps a broken command from hanging the tests.
const processTimeout = time.Minute

// binary is the built command.
var binary string

func TestMain(m *testing.M) {
	if journal := os.Getenv(journalVariable); journal != "" {
		log.Fatal(runExactReader(journal, os.Args[1]))
	}
	dir, err := os.MkdirTemp("", "gossip-command")
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = os.RemoveAll(dir) }() // it is temporary anyway
	binary = filepath.Join(dir, "gossip.exe")
	if out, err := exec.Command("go", "build", "-buildvcs=false", "-o", binary, ".").CombinedOutput(); err != nil {
		log.Panicf("%v\n%s", err, out)
	}
	m.Run()
}

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// transcript is output that can be read while it is written.
type transcript struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *transcript) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *transcript) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// await returns the last group of the pattern's first match, once there is one.
func (o *transcript) await(t *testing.T, pattern string) string {
	t.Helper()
	var match []string
	re := regexp.MustCompile(pattern)
	testutil.Eventually(t, processTimeout/2, func() error {
		if match = re.FindStringSubmatch(o.String()); match == nil {
			return fmt.Errorf("nothing matches %q in:\n%.2000s", pattern, o)
		}
		return nil
	})
	return match[len(match)-1]
}

// process is one run of the command.
type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr transcript
}

// prepare returns a process whose input and output can still be changed.
func prepare(t *testing.T, args ...string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), processTimeout)
	p := &process{Cmd: exec.CommandContext(ctx, binary, args...), t: t}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	t.Cleanup(func() {
		cancel()
		if p.ProcessState == nil {
			_ = p.Wait() // it was killed
		}
	})
	return p
}

func (p *process) start() *process {
	p.t.Helper()
	noError(p.t, p.Start())
	return p
}

func launch(t *testing.T, args ...string) *process {
	t.Helper()
	return prepare(t, args...).start()
}

// launchWithInput starts a process whose stdin holds input and then ends.
func launchWithInput(t *testing.T, input string, args ...string) *process {
	t.Helper()
	p := prepare(t, args...)
	p.Stdin = strings.NewReader(input)
	return p.start()
}

// launchInteractive starts a process whose stdin stays open.
func launchInteractive(t *testing.T, args ...string) (*process, io.WriteCloser) {
	t.Helper()
	p := prepare(t, args...)
	stdin, err := p.StdinPipe()
	noError(t, err)
	return p.start(), stdin
}

// addr returns the node's full TCP address.
func (p *process) addr() string {
	p.t.Helper()
	return p.stderr.await(p.t, `listening on (/ip4/127.0.0.1/tcp/\d+/p2p/\w+)\n`)
}

func (p *process) id() string {
	p.t.Helper()
	return path.Base(p.addr())
}

// exits waits for the process, and checks its status and what it said on stderr.
func (p *process) exits(status int, said ...string) *process {
	p.t.Helper()
	_ = p.Wait() // the status says more
	if got := p.ProcessState.ExitCode(); got != status {
		p.t.Fatalf("%.200q exited with %d, want %d; it said:\n%s", p.Args[1:], got, status, &p.stderr)
	}
	for _, want := range said {
		if !strings.Contains(p.stderr.String(), want) {
			p.t.Errorf("%.200q did not say %q, but:\n%s", p.Args[1:], want, &p.stderr)
		}
	}
	return p
}

func (p *process) printed(want string) {
	p.t.Helper()
	if got := p.stdout.String(); got != want {
		p.t.Errorf("%q printed %d bytes, %.200q; want %d, %.200q", p.Args[1:], len(got), got, len(want), want)
	}
}

// deadAddr returns the address of a node that is no more.
func deadAddr(t *testing.T) string {
	p := launch(t, "sub", "t")
	addr := p.addr()
	noError(t, p.Process.Kill())
	_ = p.Wait() // it was killed
	return addr
}
