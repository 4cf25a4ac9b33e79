package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

var kills = flag.Int("kills", 15, "how many processes TestKillsLoseAndRepeatNothing kills")

// A victim is a process that is started again after each kill.
type victim struct {
	name    string
	prepare func() *process
	*process
}

func (v *victim) start() { v.process = v.prepare().start() }

func (v *victim) kill() {
	v.t.Helper()
	_ = v.Process.Kill() // the status tells if it had ended
	_ = v.Wait()
	if v.ProcessState.ExitCode() == exitUsage || strings.Contains(v.stderr.String(), "gossip: ") {
		v.t.Fatalf("the %s ended by itself:\n%s", v.name, &v.stderr)
	}
}

// publishers runs one pub --durable after another.
type publishers struct {
	mu        sync.Mutex
	running   *exec.Cmd
	runs      int
	confirmed []string // the lines of the runs that exited with 0
	failures  []string // of the runs that ended by themselves, with another status
}

func (p *publishers) loop(ctx context.Context, addr string) error {
	for run := 0; ctx.Err() == nil; run++ {
		var said transcript
		cmd := exec.CommandContext(ctx, binary, "pub", "t", "--durable", "--peer", addr)
		cmd.Stderr = &said
		stdin, err := cmd.StdinPipe()
		if err != nil {
			return err
		}
		if err := cmd.Start(); err != nil && ctx.Err() == nil {
			return err
		} else if err != nil {
			break
		}
		p.mu.Lock()
		p.running, p.runs = cmd, run+1
		p.mu.Unlock()
		var lines []string
		for i := range 20 + rand.N(80) {
			lines = append(lines, fmt.Sprintf("%d-%d", run, i))
			fmt.Fprintln(stdin, lines[i])
			if rand.N(5) == 0 {
				time.Sleep(rand.N(60 * time.Millisecond)) // so that kills fall between messages too
			}
		}
		stdin.Close()
		err = cmd.Wait()
		p.mu.Lock()
		if p.running = nil; err == nil {
			p.confirmed = append(p.confirmed, lines...)
		} else if strings.Contains(said.String(), "gossip: ") || cmd.ProcessState.ExitCode() == exitUsage {
			p.failures = append(p.failures, said.String())
		}
		p.mu.Unlock()
	}
	return nil
}

func (p *publishers) kill() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.running != nil && p.running.Process.Kill() == nil
}

func (p *publishers) awaitConfirmation(t *testing.T) {
	t.Helper()
	before := -1
	testutil.Eventually(t, processTimeout/2, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		if before < 0 {
			before = len(p.confirmed)
		}
		if len(p.confirmed) == before {
			return fmt.Errorf("no pub is confirmed any more: %q", p.failures)
		}
		return nil
	})
}

// reading is what the output of sub --json amounts to.
type reading struct {
	times   map[string]int // how often each payload came
	repeats int
	gaps    []string
	skips   []string // messages that came before their publisher's previous one
}

func parseReading(output string) reading {
	r, last := reading{times: map[string]int{}}, map[string]uint64{}
	for line := range strings.Lines(output) {
		var e jsonEvent
		switch err := json.Unmarshal([]byte(line), &e); {
		case err != nil: // cut by a kill
		case e.Type == "gap":
			r.gaps = append(r.gaps, line)
		case e.Type == "message":
			if r.times[*e.Data]++; r.times[*e.Data] > 1 {
				r.repeats++
			}
			if *e.Seq > last[e.Epoch]+1 {
				r.skips = append(r.skips, fmt.Sprintf("%s after seq %d", *e.Data, last[e.Epoch]))
			}
			last[e.Epoch] = max(last[e.Epoch], *e.Seq)
		}
	}
	return r
}

func (r reading) hasAll(payloads []string) error {
	lacking := slices.DeleteFunc(slices.Clone(payloads), func(p string) bool { return r.times[p] > 0 })
	if len(lacking) > 0 {
		slices.Sort(lacking)
		return fmt.Errorf("%d of %d messages are missing: %.600s; the gaps: %.1500s", len(lacking), len(payloads), fmt.Sprint(lacking), fmt.Sprint(r.gaps))
	}
	return nil
}

func TestKillsLoseAndRepeatNothing(t *testing.T) {
	dir := t.TempDir()
	in := func(name string) string { return filepath.Join(dir, name) }
	listen := "/ip4/127.0.0.1/tcp/0"
	archive := &victim{name: "archive", prepare: func() *process {
		return prepare(t, "serve", "t", "--store", in("store"), "--key", in("key"), "--listen", listen)
	}}
	archive.start()
	addr := archive.addr()
	listen, _, _ = strings.Cut(addr, "/p2p/")

	output, err := os.OpenFile(in("output"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	noError(t, err)
	defer output.Close()
	sub := &victim{name: "sub --state", prepare: func() *process {
		p := prepare(t, "sub", "t", "--json", "--state", in("state"), "--peer", addr)
		p.Stdout = output
		return p
	}}
	self, err := os.Executable()
	noError(t, err)
	exact := &victim{name: "exact reader", prepare: func() *process {
		p := prepare(t, addr)
		p.Path, p.Env = self, append(os.Environ(), journalVariable+"="+in("journal"))
		return p
	}}
	readers := map[*victim]func() string{
		sub:   func() string { text, _ := os.ReadFile(in("output")); return string(text) },
		exact: func() string { all, _, _ := readJournal(in("journal")); return string(all.Events) },
	}
	for v, read := range readers {
		v.start()
		testutil.Eventually(t, processTimeout/2, func() error {
			if !strings.Contains(read(), "neighbor_up") {
				return fmt.Errorf("the %s has not joined: %s", v.name, &v.stderr)
			}
			return nil
		})
	}

	var pubs publishers
	var publishing sync.WaitGroup
	ctx, stopPublishing := context.WithCancel(t.Context())
	defer publishing.Wait()
	defer stopPublishing()
	publishing.Go(func() {
		if err := pubs.loop(ctx, addr); err != nil {
			t.Error(err)
		}
	})

	// Most rounds kill all four, in a random order and at random moments.
	members := []*victim{archive, sub, exact}
	for killed, round := 0, 0; killed < *kills; round++ {
		pubs.awaitConfirmation(t)
		if round%3 == 0 { // All at once, or a reader would give the archive what it had confirmed too early.
			for _, v := range members {
				v.kill()
			}
			for _, v := range members {
				v.start()
			}
			killed += len(members)
			continue
		}
		for _, i := range rand.Perm(4)[:min(4, *kills-killed)] {
			time.Sleep(rand.N(500 * time.Millisecond))
			if v := []*victim{archive, sub, exact, nil}[i]; v != nil {
				v.kill()
				v.start()
			} else if !pubs.kill() {
				continue
			}
			killed++
		}
	}
	pubs.awaitConfirmation(t)
	stopPublishing()
	publishing.Wait()

	// With nobody else left to hold a message, the store must have all that was confirmed.
	for _, v := range members {
		v.kill()
	}
	archive.start()
	archive.addr()
	audit := launch(t, "sub", "t", "--json", "--replay", "1d", "--state", in("audit"), "--peer", addr)
	audit.stdout.await(t, `"caught_up"`)
	stored := parseReading(audit.stdout.String())
	noError(t, audit.Process.Kill())
	if err := stored.hasAll(pubs.confirmed); err != nil {
		t.Errorf("the store: %v", err)
	}
	t.Logf("at least %d kills; %d runs of pub, of which %d gave up; %d messages confirmed, %d stored", *kills, pubs.runs, len(pubs.failures), len(pubs.confirmed), len(stored.times))

	for v, read := range readers {
		v.start()
		var got reading
		testutil.Eventually(t, processTimeout/2, func() error {
			got = parseReading(read())
			if err := got.hasAll(slices.Collect(maps.Keys(stored.times))); err != nil {
				return fmt.Errorf("the %s: %w", v.name, err)
			}
			return nil
		})
		t.Logf("the %s: %d messages, %d repeats, %d gaps %.400s", v.name, len(got.times), got.repeats, len(got.gaps), fmt.Sprint(got.gaps))
		if len(got.skips) > 0 || v == exact && got.repeats > 0 {
			t.Errorf("the %s repeated %d messages, and skipped to %q", v.name, got.repeats, got.skips)
		}
	}
}
