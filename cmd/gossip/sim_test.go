package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSimPrintsOneLineOfJSONThatItsSeedDecides(t *testing.T) {
	run := func(seed string) string {
		return launch(t, "sim", "--nodes", "60", "--crash", "0.5", "--json", "--seed", seed).exits(0, "joining\n", "publishing\n").stdout.String()
	}
	line := run("7")
	var got map[string]float64
	noError(t, json.Unmarshal([]byte(line), &got))
	if strings.Count(line, "\n") != 1 || got["delivered"] != 1 || got["survivors"] != 30 ||
		got["copies"] < 1 || got["hops"] < 2 || got["p50_ms"] < 10 || got["p99_ms"] < got["p50_ms"] {
		t.Errorf("printed %s", line)
	}
	if again, other := run("7"), run("8"); again != line || other == line {
		t.Errorf("seeds 7, 7 and 8 gave\n%s%s%s", line, again, other)
	}
}

func TestSimPrintsATableAndDrawsEveryNode(t *testing.T) {
	file := filepath.Join(t.TempDir(), "overlay.svg")
	p := launch(t, "sim", "--nodes", "5", "--idle", "1m", "--svg", file).exits(0)
	p.stdout.await(t, `delivered +100.000% (?s:.*)\nidle minute 1 +0 neighbor changes`)
	svg, err := os.ReadFile(file)
	noError(t, err)
	if n := strings.Count(string(svg), "<circle"); n != 5 {
		t.Errorf("%d nodes are drawn", n)
	}
	missing := filepath.Join(t.TempDir(), "missing", "overlay.svg")
	launch(t, "sim", "--nodes", "5", "--svg", missing).exits(exitFailure, missing)
}

func TestSimNamesASettingThatCannotWork(t *testing.T) {
	launch(t, "sim", "--crash", "80").exits(exitUsage, "crash is 80", "fraction").printed("")
	launch(t, "sim", "--nodes", "5", "--publishers", "6").exits(exitUsage, "publishers is 6").printed("")
}

func TestInterruptedSimPrintsNoResult(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	var out transcript
	cmd := newSimCommand()
	cmd.SetArgs([]string{})
	cmd.SetOut(&out)
	cmd.SetErr(&out)
	if err := cmd.ExecuteContext(ctx); !errors.Is(err, errInterrupted) || strings.Contains(out.String(), "delivered") {
		t.Errorf("got %v, and:\n%s", err, &out)
	}
}
