package main

import (
	"encoding/xml"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestShortRunFillsEveryRowAndWritesChartAndProfiles(t *testing.T) {
	file := func(name string) string { return filepath.Join(t.TempDir(), name) }
	cfg, err := parseFlags([]string{
		"-short", "-rounds=1", "-chart", file("chart.svg"),
		"-cpuprofile", file("cpu"), "-memprofile", file("mem"), "-mutexprofile", file("mutex"),
	}, io.Discard)
	must(t, "parse flags", err)

	var report strings.Builder
	var results []result
	t.Run("run", func(t *testing.T) { results = run(t, cfg, &report, t.Output()) })

	if want := len(allCases(fullScale)); len(results) != want {
		t.Fatalf("%d cases ran, want %d", len(results), want)
	}
	for _, r := range results {
		for _, rw := range r.rows {
			if !strings.Contains(report.String(), "| "+rw.title+" |") {
				t.Errorf("%s: the report has no row %q", r.name, rw.title)
			}
			for _, sys := range r.systems {
				best := r.best(sys.kind, rw)
				if best == nil {
					t.Errorf("%s: %s has no figure that counts", r.name, sys.name)
					continue
				}
				value, measured := best.samples[0].values[rw.metric]
				mayBeZero := rw.metric == metricLost || rw.metric == metricTopicGoroutines
				if !measured || math.IsNaN(value) || math.IsInf(value, 0) || value <= 0 && !mayBeZero {
					t.Errorf("%s: %s has %s = %v", r.name, best.system.name, rw.metric, value)
				}
			}
		}
	}

	svg, err := os.ReadFile(cfg.chart)
	must(t, "read chart", err)
	var picture struct {
		Texts []string `xml:"text"`
	}
	must(t, "parse chart", xml.Unmarshal(svg, &picture))
	if texts := strings.Join(picture.Texts, "\n"); !strings.Contains(texts, "2 hosts, 256 B, QUIC") {
		t.Errorf("the chart lacks a row; it says:\n%s", texts)
	}
	for _, path := range []string{cfg.profiles.cpu, cfg.profiles.mem, cfg.profiles.mutex} {
		if info, err := os.Stat(path); err != nil || info.Size() == 0 {
			t.Errorf("no profile in %s: %v", path, err)
		}
	}
}

func TestBadFlagsNameTheirCause(t *testing.T) {
	for args, want := range map[string]string{
		"-rounds 0":                   "-rounds is 0",
		"-run (":                      "-run: error parsing regexp",
		"-run nothing":                "rate/256B/tcp",
		"-only theirs":                `-only is "theirs"`,
		"-only bare -run simnet":      "matches none",
		"-before old -only bare":      "neither -only nor a profile",
		"-before old -cpuprofile cpu": "neither -only nor a profile",
		"-fast":                       "not defined: -fast",
		"rate":                        `unexpected argument "rate"`,
	} {
		if _, err := parseFlags(strings.Fields(args), io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one with %q", args, err, want)
		}
	}
}

func TestRunAndOnlyPickCasesAndSystems(t *testing.T) {
	cfg, err := parseFlags([]string{"-run", "1KiB/quic", "-only", "ours"}, io.Discard)
	must(t, "parse flags", err)
	if c := cfg.cases; len(c) != 1 || c[0].name != "rate/1KiB/quic" || len(c[0].systems) != 1 || c[0].systems[0].kind != kindOurs {
		t.Errorf("picked %+v", c)
	}
}

func TestEveryHostGetsEightConnections(t *testing.T) {
	for _, n := range []int{2, 9, 20, 100} {
		peers := make([]map[int]bool, n)
		for i := range peers {
			peers[i] = make(map[int]bool)
		}
		for _, edge := range randomGraph(n, 0) {
			peers[edge[0]][edge[1]], peers[edge[1]][edge[0]] = true, true
		}
		for i, others := range peers {
			if others[i] || len(others) < min(8, n-1) {
				t.Errorf("host %d of %d is connected to %v", i, n, others)
			}
		}
	}
}
