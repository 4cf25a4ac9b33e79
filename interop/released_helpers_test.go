package interop

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// releasedCommit is the version whose nodes must keep working beside ours.
const releasedCommit = "a6a87e19dceffb31e788220eb91b9513a6cae4a5"

// programs are the paths of what a mixed swarm runs.
type programs struct {
	released, present string // the gossip command
	releasedSpoke     string
}

func buildPrograms(t *testing.T) programs {
	t.Helper()
	source := checkOut(t, releasedCommit)
	check(t, os.CopyFS(filepath.Join(source, "cmd", "spoke"), os.DirFS("spoke")))
	return programs{
		released:      buildProgram(t, source, "./cmd/gossip"),
		present:       buildProgram(t, "..", "./cmd/gossip"),
		releasedSpoke: buildProgram(t, source, "./cmd/spoke"),
	}
}

// checkOut returns a directory with the files of a commit of this repository.
func checkOut(t *testing.T, commit string) string {
	t.Helper()
	archive, err := command(t, "git", "-C", "..", "archive", "--format=zip", commit).Output()
	if err != nil {
		t.Fatalf("cannot read the released commit %s from the repository's history: %v\n"+
			"These tests need a full clone. In a shallow one, run: git fetch --unshallow", commit, err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	check(t, err)
	dir := t.TempDir()
	check(t, os.CopyFS(dir, files))
	return dir
}

// buildProgram leaves the race detector out, whatever GOFLAGS says: dozens of
// these run at once, and a race in a released version is past mending.
func buildProgram(t *testing.T, module, pkg string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), filepath.Base(pkg)+".exe")
	check(t, command(t, "go", "build", "-C", module, "-race=false", "-buildvcs=false", "-o", binary, pkg).Run())
	return binary
}

// eachWay runs a test twice, with the two versions of the command in either role.
func (p programs) eachWay(t *testing.T, test func(t *testing.T, first, second string)) {
	t.Run("released first", func(t *testing.T) { test(t, p.released, p.present) })
	t.Run("present first", func(t *testing.T) { test(t, p.present, p.released) })
}

// A process is a running gossip sub --json or spoke. It is killed when the test ends.
type process struct {
	t     *testing.T
	addr  string
	info  peer.AddrInfo
	stdin io.Writer

	mu        sync.Mutex
	stderr    []byte
	unread    map[string][]string // payloads by publisher, until they are expected
	neighbors map[string]bool
	faults    []string // gaps, and lines that make no sense
}

var listeningOn = regexp.MustCompile(`listening on (/ip4/127\.0\.0\.1/tcp/\S+)\n`)

// startProcess returns once the program has joined its topic.
func startProcess(t *testing.T, program string, args ...string) *process {
	t.Helper()
	p := &process{t: t, unread: map[string][]string{}, neighbors: map[string]bool{}}
	cmd := command(t, program, args...)
	cmd.Stderr = p
	stdin, err := cmd.StdinPipe()
	check(t, err)
	p.stdin = stdin
	startForLines(t, cmd, p.record)
	p.await("its address", func() bool {
		if found := listeningOn.FindSubmatch(p.stderr); found != nil {
			p.addr = string(found[1])
		}
		return p.addr != ""
	})
	p.info = parseAddr(t, p.addr)
	return p
}

func startSub(t *testing.T, program string, flags ...string) *process {
	t.Helper()
	return startProcess(t, program, append([]string{"sub", leafTopic, "--json"}, flags...)...)
}

// startSpoke returns a released node that is linked with hub, and will be with nobody else.
func (p programs) startSpoke(t *testing.T, hub *member) *process {
	t.Helper()
	spoke := startProcess(t, p.releasedSpoke, leafTopic, addrOf(hub))
	spoke.awaitNeighbor(hub.ID(), true)
	return spoke
}

func addrOf(m *member) string { return fmt.Sprint(m.Info().Addrs[0], "/p2p/", m.ID()) }

// Write takes the process's stderr.
func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stderr = append(p.stderr, b...)
	return len(b), nil
}

// record takes a line of the process's stdout.
func (p *process) record(line []byte) {
	var event struct{ Type, From, Peer, Data string }
	err := json.Unmarshal(line, &event)
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case err == nil && event.Type == "message":
		p.unread[event.From] = append(p.unread[event.From], event.Data)
	case err == nil && strings.HasPrefix(event.Type, "neighbor_"):
		p.neighbors[event.Peer] = event.Type == "neighbor_up"
	default:
		p.faults = append(p.faults, string(line))
	}
}

// await returns once cond holds, which it calls under the lock. A gap fails the test.
func (p *process) await(what string, cond func() bool) {
	p.t.Helper()
	var faults []string
	testutil.Eventually(p.t, patience, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if faults = slices.Clone(p.faults); len(faults) > 0 || cond() {
			return nil
		}
		return fmt.Errorf("a process is still waiting for %s; its stderr:\n%s", what, p.stderr)
	})
	if len(faults) > 0 {
		p.t.Fatalf("a process that waited for %s printed %.200q", what, faults)
	}
}

func (p *process) awaitNeighbor(id peer.ID, up bool) {
	p.t.Helper()
	p.await(fmt.Sprintf("neighbour %s to be up=%v", id, up), func() bool { return p.neighbors[id.String()] == up })
}

// expectMessages fails unless these, and no more, are the author's messages since the last call.
func (p *process) expectMessages(author peer.ID, texts ...string) {
	p.t.Helper()
	var got []string
	p.await(fmt.Sprintf("%d messages of %s", len(texts), author), func() bool {
		if got = p.unread[author.String()]; len(got) < len(texts) {
			return false
		}
		delete(p.unread, author.String())
		return true
	})
	for i, text := range texts {
		if got[i] != text {
			p.t.Fatalf("message %d of %s is %.60q, want %.60q", i, author, got[i], text)
		}
	}
	if len(got) > len(texts) {
		p.t.Fatalf("got %d messages of %s, want %d", len(got), author, len(texts))
	}
}

// publish has a spoke publish, and returns once its own subscription shows that it has.
func (p *process) publish(texts ...string) {
	p.t.Helper()
	_, err := io.Copy(p.stdin, asLines(texts))
	check(p.t, err)
	p.expectMessages(p.info.ID, texts...)
}

func asLines(texts []string) io.Reader { return strings.NewReader(strings.Join(texts, "\n") + "\n") }

// runPubs runs count of gossip pub at once, each of which publishes texts through
// addr and must exit with 0. It returns their IDs.
func runPubs(t *testing.T, program string, count int, addr string, texts ...string) []peer.ID {
	t.Helper()
	said, errs := make([][]byte, count), make([]error, count)
	var running sync.WaitGroup
	for i := range count {
		cmd := command(t, program, "pub", leafTopic, "--peer", addr, "--wait", patience.String())
		cmd.Stdin, cmd.Stderr = asLines(texts), nil
		running.Go(func() { said[i], errs[i] = cmd.CombinedOutput() })
	}
	running.Wait()
	ids := make([]peer.ID, count)
	for i := range count {
		found := listeningOn.FindSubmatch(said[i])
		if errs[i] != nil || found == nil {
			t.Fatalf("pub %d of %d: %v\n%s", i+1, count, errs[i], said[i])
		}
		ids[i] = parseAddr(t, string(found[1])).ID
	}
	return ids
}

func runPub(t *testing.T, program, addr string, texts ...string) peer.ID {
	t.Helper()
	return runPubs(t, program, 1, addr, texts...)[0]
}
