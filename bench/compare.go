package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"regexp"
	"testing"
)

// One program cannot hold two versions of the library. So to compare them, each
// trial runs in a child process: a build of this command, given -trial.

// A reply is the sample that a child prints. It has no faults: a child fails at any.
type reply struct {
	Values values
	Due    int64
}

// betweenBuilds makes a case a contest between two builds of this command.
func betweenBuilds(c benchCase, before, after string, short bool) benchCase {
	programs := map[kind]string{kindBefore: before, kindOurs: after}
	c.systems = []system{{name: "before", kind: kindBefore}, {name: ours.name, kind: kindOurs}}
	c.trial = func(t *testing.T, sys system, round int) sample {
		child := exec.CommandContext(t.Context(), programs[sys.kind], "-only=ours",
			"-run=^"+regexp.QuoteMeta(c.name)+"$", fmt.Sprint("-short=", short), fmt.Sprint("-trial=", round+1))
		var log bytes.Buffer
		child.Stderr = &log
		out, err := child.Output()
		if err != nil {
			t.Fatalf("%s: %v\n%s", child, err, &log)
		}
		var r reply
		must(t, "read the trial's figures", json.Unmarshal(out, &r))
		return sample{values: r.Values, due: r.Due}
	}
	return c
}

// runAsChild runs one trial of a case's first system, and prints its reply.
func runAsChild(t *testing.T, c benchCase, round int, out io.Writer) {
	s := &series{system: c.systems[0]}
	runTrial(t, c, s, round)
	if !t.Failed() {
		must(t, "write the trial's figures", json.NewEncoder(out).Encode(reply{s.samples[0].values, s.samples[0].due}))
	}
}
