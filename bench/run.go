package main

import (
	"context"
	"fmt"
	"io"
	"maps"
	"runtime"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// maxParallel bounds the memory of the simulated swarms that run at once.
const maxParallel = 4

// runCases gives each case the machine to itself, but for those in virtual time. Load cannot
// change their figures and each keeps only one core busy, so they run side by side, at the end.
func runCases(t *testing.T, cases []benchCase, rounds int, progress io.Writer) []result {
	results := make([]result, len(cases))
	for i, c := range cases {
		if !c.virtual() {
			results[i] = runCase(t, c, rounds, progress)
		}
	}
	var running sync.WaitGroup
	slots := make(chan struct{}, min(runtime.GOMAXPROCS(0), maxParallel))
	for i, c := range cases {
		if c.virtual() {
			slots <- struct{}{}
			running.Go(func() {
				defer func() { <-slots }()
				results[i] = runCase(t, c, rounds, progress)
			})
		}
	}
	running.Wait()
	return results
}

// runCase has the systems take turns, so that a change in the machine's speed
// falls on all of them. It fails t if a trial breaks down, or if ours is at fault.
func runCase(t *testing.T, c benchCase, rounds int, progress io.Writer) result {
	r := result{benchCase: c}
	for _, sys := range c.systems {
		r.series = append(r.series, &series{system: sys})
	}
	for round := range rounds {
		for turn := range r.series {
			// Each round another system goes first. A void one has nothing more to show.
			if s := r.series[(turn+round)%len(r.series)]; s.void == "" {
				start := time.Now()
				outcome := runTrial(t, c, s, round)
				fmt.Fprintf(progress, "%-20s %d  %-27s %5.1fs  %s\n",
					c.name, round+1, s.system.name, time.Since(start).Seconds(), outcome)
			}
		}
	}
	return r
}

// runTrial adds one sample to s and describes it.
func runTrial(t *testing.T, c benchCase, s *series, round int) string {
	runtime.GC() // The last trial's garbage is not this one's cost.
	var smp sample
	completed := t.Run(c.name+"/"+s.system.name, func(t *testing.T) {
		pprof.Do(t.Context(), pprof.Labels("case", c.name, "system", s.system.name), func(context.Context) {
			smp = c.trial(t, s.system, round)
		})
	})
	if !completed {
		s.void = "the trial failed"
		return s.void
	}
	s.add(smp, c.countsLoss)
	if s.system.kind == kindOurs && smp.faults.any() {
		t.Errorf("%s: not once and in order: %v of %s", c.name, smp.faults, grouped(smp.due))
	}
	var figures []string
	if s.void != "" {
		figures = append(figures, "void: "+s.void)
	}
	for _, m := range slices.Sorted(maps.Keys(smp.values)) {
		figures = append(figures, fmt.Sprintf("%s=%s", m, precise(smp.values[m])))
	}
	return strings.Join(figures, "  ")
}
