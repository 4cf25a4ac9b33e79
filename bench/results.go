package main

import (
	"fmt"
	"slices"
)

type metric string

const (
	metricRate            metric = "deliveries/s"
	metricAllocs          metric = "allocs/delivery"
	metricP50             metric = "p50-s"
	metricP99             metric = "p99-s"
	metricLost            metric = "lost"
	metricStreamBytes     metric = "stream-B/payload-B"
	metricIdleBytes       metric = "udp-B/node/min"
	metricTopicBytes      metric = "B/topic"
	metricTopicGoroutines metric = "goroutines/topic"
	metricPeerGoroutines  metric = "goroutines/peer"
	metricSmall           metric = "small"
	metricLarge           metric = "large"
	metricGrowth          metric = "growth"
)

type values map[metric]float64

// A sample is what one trial measured.
type sample struct {
	values values
	due    int64 // deliveries that should have been made
	faults faults
}

// A series is one system's samples in one case.
type series struct {
	system  system
	samples []sample
	void    string // why none of its figures count, if they do not
}

// add takes in a sample. One fault in any round voids the series.
func (s *series) add(smp sample, countsLoss bool) {
	s.samples = append(s.samples, smp)
	held := smp.faults.heldAgainst(s.system.kind)
	if countsLoss {
		held.lost = 0
	}
	if held.any() {
		s.void = fmt.Sprintf("%v of %s", held, grouped(smp.due))
	}
}

// value is the median over the rounds. Losses are added up instead, because a
// median would hide a rare one.
func (s *series) value(m metric) float64 {
	var all []float64
	var sum float64
	for _, smp := range s.samples {
		all = append(all, smp.values[m])
		sum += smp.values[m]
	}
	if m == metricLost {
		return sum
	}
	slices.Sort(all)
	return (all[(len(all)-1)/2] + all[len(all)/2]) / 2
}

func (s *series) due() (total int64) {
	for _, smp := range s.samples {
		total += smp.due
	}
	return total
}

// A result is a case and a series for each system that ran it.
type result struct {
	benchCase
	series []*series
}

func (r result) ran(k kind) bool {
	return slices.ContainsFunc(r.series, func(s *series) bool { return s.system.kind == k })
}

// best returns the series of a kind that did best in a row without being void, or nil.
func (r result) best(k kind, rw row) *series {
	var best *series
	for _, s := range r.series {
		if s.system.kind != k || s.void != "" {
			continue
		}
		if best == nil || (s.value(rw.metric) > best.value(rw.metric)) == rw.table.higherIsBetter {
			best = s
		}
	}
	return best
}

// figure returns our value in a row, or its ratio to another system's. There is
// none if either side is void or did not run.
func (r result) figure(rw row, b basis) (float64, bool) {
	our := r.best(kindOurs, rw)
	if our == nil {
		return 0, false
	}
	if b == absolute {
		return our.value(rw.metric), true
	}
	other := r.best(map[basis]kind{timesGossipsub: kindGossipsub, timesBare: kindBare}[b], rw)
	if other == nil || other.value(rw.metric) == 0 {
		return 0, false
	}
	return our.value(rw.metric) / other.value(rw.metric), true
}

// verdict says whether a row met all its targets.
func (r result) verdict(rw row) string {
	if len(rw.targets) == 0 || !r.ran(kindOurs) {
		return ""
	}
	if r.best(kindOurs, rw) == nil {
		return verdictMissed
	}
	verdict := verdictMet
	for _, tg := range rw.targets {
		switch value, ok := r.figure(rw, tg.basis); {
		case !ok:
			verdict = verdictUnknown
		case !tg.metBy(value):
			return verdictMissed
		}
	}
	return verdict
}

const (
	verdictMet     = "yes"
	verdictMissed  = "**no**"
	verdictUnknown = "not compared"
)

// A row is one figure of a case.
type row struct {
	table   *table
	title   string
	metric  metric
	unit    unit
	targets []target
}

// A basis is what a target's bound is a multiple of.
type basis uint8

const (
	absolute basis = iota
	timesGossipsub
	timesBare
)

type target struct {
	bound float64
	floor bool // the bound is a least value, not a greatest
	basis basis
}

func atLeast(bound float64, b basis) target { return target{bound, true, b} }
func atMost(bound float64, b basis) target  { return target{bound, false, b} }

func (tg target) metBy(value float64) bool {
	if tg.floor {
		return value >= tg.bound
	}
	return value <= tg.bound
}

func (tg target) describe(u unit) string {
	sign := "≤"
	if tg.floor {
		sign = "≥"
	}
	switch tg.basis {
	case timesGossipsub:
		return fmt.Sprintf("%s %gx", sign, tg.bound)
	case timesBare:
		return fmt.Sprintf("%s %g of bare", sign, tg.bound)
	default:
		return sign + " " + u(tg.bound)
	}
}
