// Bench measures this library beside gossipsub and a bare libp2p stream, and
// prints the results as Markdown. The method is in docs/performance.md.
//
//	go -C bench run .
//	go -C bench run . -run 'rate/.*/tcp' -only ours -cpuprofile cpu.pprof
//	bench/compare HEAD~1 -run everyday
//
// It fails if a trial breaks down or if this library loses, repeats or reorders
// a message.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
)

type config struct {
	cases    []benchCase
	rounds   int
	trial    int // if not zero, the one round to run as a child: see compare.go
	short    bool
	chart    string
	profiles profiles
}

func main() {
	cfg, err := parseFlags(os.Args[1:], os.Stderr)
	if errors.Is(err, flag.ErrHelp) {
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}

	// Virtual time is only to be had inside a test, so the run is one. Package
	// testing reads os.Args and gives its verdict on os.Stdout: keep it from both.
	report := os.Stdout
	os.Args, os.Stdout = os.Args[:1], os.Stderr
	testing.Main(regexp.MatchString, []testing.InternalTest{{
		Name: "bench",
		F: func(t *testing.T) {
			if cfg.trial > 0 {
				runAsChild(t, cfg.cases[0], cfg.trial-1, report)
			} else {
				run(t, cfg, report, os.Stderr)
			}
		},
	}}, nil, nil)
}

func parseFlags(args []string, usage io.Writer) (config, error) {
	var cfg config
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	pattern := flags.String("run", "", "run only the cases that match `regexp`")
	only := flags.String("only", "", "run only this `system`: ours, gossipsub or bare")
	flags.IntVar(&cfg.rounds, "rounds", 3, "how often each system runs each case")
	flags.BoolVar(&cfg.short, "short", false, "use tiny loads, to see that the cases work")
	flags.StringVar(&cfg.chart, "chart", "chart.svg", "write the chart to `file`; empty for none")
	flags.StringVar(&cfg.profiles.cpu, "cpuprofile", "", "write a CPU profile, tagged by case and system, to `file`")
	flags.StringVar(&cfg.profiles.mem, "memprofile", "", "write an allocation profile to `file`")
	flags.StringVar(&cfg.profiles.mutex, "mutexprofile", "", "write a mutex profile to `file`")
	before := flags.String("before", "", "for bench/compare: set ours against another build of this `program`")
	flags.IntVar(&cfg.trial, "trial", 0, "for -before: run one trial, of this `round`, and print it as JSON")
	flags.SetOutput(io.Discard) // The caller prints the error.
	if err := flags.Parse(args); err != nil {
		flags.SetOutput(usage)
		flags.Usage()
		return cfg, err
	}
	if flags.NArg() > 0 {
		return cfg, fmt.Errorf("unexpected argument %q: pick cases with -run", flags.Arg(0))
	}
	if cfg.rounds < 1 {
		return cfg, fmt.Errorf("-rounds is %d, want at least 1", cfg.rounds)
	}
	sc := fullScale
	if cfg.short {
		sc = shortScale
	}
	if *before != "" && (*only != "" || cfg.profiles != profiles{}) {
		return cfg, errors.New("a comparison runs ours alone, in other processes: it takes neither -only nor a profile")
	}
	var err error
	if cfg.cases, err = pick(allCases(sc), *pattern, *only); err != nil || *before == "" {
		return cfg, err
	}
	self, err := os.Executable()
	for i, c := range cfg.cases {
		cfg.cases[i] = betweenBuilds(c, *before, self, cfg.short)
	}
	return cfg, err
}

// pick applies -run and -only.
func pick(cases []benchCase, pattern, only string) ([]benchCase, error) {
	matcher, err := regexp.Compile(pattern)
	if err != nil {
		return nil, fmt.Errorf("-run: %w", err)
	}
	wanted, known := map[string]kind{"ours": kindOurs, "gossipsub": kindGossipsub, "bare": kindBare}[only]
	if only != "" && !known {
		return nil, fmt.Errorf("-only is %q, want ours, gossipsub or bare", only)
	}
	var picked []benchCase
	var names []string
	for _, c := range cases {
		c.systems = slices.DeleteFunc(slices.Clone(c.systems), func(s system) bool { return known && s.kind != wanted })
		if len(c.systems) == 0 {
			continue
		}
		names = append(names, c.name)
		if matcher.MatchString(c.name) {
			picked = append(picked, c)
		}
	}
	if len(picked) == 0 {
		return nil, fmt.Errorf("-run %q matches none of:\n  %s", pattern, strings.Join(names, "\n  "))
	}
	return picked, nil
}

func run(t *testing.T, cfg config, report, progress io.Writer) []result {
	cfg.profiles.start(t)
	results := runCases(t, cfg.cases, cfg.rounds, progress)

	fmt.Fprintf(report, "%s, %s/%s, %d cores. Rounds: %d.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.GOMAXPROCS(0), cfg.rounds)
	fmt.Fprintln(report, "A figure is the median of the rounds, with the lowest and the highest in brackets.")
	if cfg.short {
		fmt.Fprintln(report, "A short run: the loads are too small for these figures to mean anything.")
	}
	writeTables(report, results)

	if svg, ok := chart(results); ok && cfg.chart != "" {
		must(t, "write chart", os.WriteFile(cfg.chart, []byte(svg), 0o644))
		fmt.Fprintln(progress, "wrote", cfg.chart)
	}
	return results
}
