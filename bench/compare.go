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

// A reply is the sample that a child prints. The parent judges its faults.
type reply struct {
	Values                            values
	Due                               int64
	Lost, Damaged, Repeated, Overtook int64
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
		return sample{values: r.Values, due: r.Due, faults: faults{r.Lost, r.Damaged, r.Repeated, r.Overtook}}
	}
	return c
}

// runAsChild runs one trial of a case's first system, and prints its reply.
func runAsChild(t *testing.T, c benchCase, round int, out io.Writer) {
	s := &series{system: c.systems[0]}
	s.system.kind = kindBefore // so that a fault does not fail the child
	runTrial(t, c, s, round)
	if !t.Failed() {
		smp := s.samples[0]
		f := smp.faults
		must(t, "write the trial's figures", json.NewEncoder(out).Encode(reply{smp.values, smp.due, f.lost, f.damaged, f.repeated, f.overtook}))
	}
}
