//go:build unix

package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

const asCommand = "BENCH_TEST_AS_COMMAND"

// TestMain lets the test binary stand in for the command, so that none need be built.
func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	m.Run()
}

// compareWith runs a comparison in which a shell script is the earlier build.
func compareWith(t *testing.T, script string) (output string, err error) {
	before := filepath.Join(t.TempDir(), "before")
	must(t, "write script", os.WriteFile(before, []byte("#!/bin/sh\n"+script), 0o755))
	command := exec.CommandContext(t.Context(), os.Args[0], "-before", before, "-short", "-rounds=2", "-run=rate/256B/tcp")
	command.Env = append(os.Environ(), asCommand+"=1")
	out, err := command.CombinedOutput()
	return string(out), err
}

func TestBuildsTakeTurnsAndAreSetSideBySide(t *testing.T) {
	// The script's rate is the number of the round that it is asked for.
	out, err := compareWith(t, `echo "{\"Values\": {\"deliveries/s\": ${4#-trial=}00}}"`)
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	for _, want := range []string{
		`1  before .*\n.* 1  ours .*\n.* 2  ours .*\n.* 2  before `,
		`\| Case \| Ours \| Before \| Ratio to before \|`,
		`\| 2 hosts, 256 B, TCP \| [1-9].* \| 150 \(100–200\) \| [\d,.]+x`,
	} {
		if !regexp.MustCompile(want).MatchString(out) {
			t.Errorf("want %s in:\n%s", want, out)
		}
	}
}

func TestComparisonFailsWithTheWordsOfAFailedBuild(t *testing.T) {
	out, err := compareWith(t, "echo 3 lost >&2; exit 1")
	if _, failed := errors.AsType[*exec.ExitError](err); !failed ||
		!strings.Contains(out, "3 lost") || !strings.Contains(out, "| void: the trial failed |") {
		t.Errorf("got error %v and:\n%s", err, out)
	}
}

func TestLossOfTheEarlierBuildVoidsItAndFailsNothing(t *testing.T) {
	out, err := compareWith(t, `echo '{"Values": {"deliveries/s": 1}, "Due": 9, "Lost": 3}'`)
	if err != nil || !strings.Contains(out, "| void: 3 lost of 9 |") {
		t.Errorf("got error %v and:\n%s", err, out)
	}
}
