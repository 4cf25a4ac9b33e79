package main

import "fmt"

type metric string

const (
	metricRate            metric = "deliveries/s"
	metricAllocs          metric = "allocs/delivery"
	metricCPU             metric = "cpu-s/delivery"
	metricP50             metric = "p50-s"
	metricP99             metric = "p99-s"
	metricLateP99         metric = "late-p99-s"
	metricTransfer        metric = "transfer-s"
	metricCopies          metric = "copies"
	metricLost            metric = "lost"
	metricStreamBytes     metric = "stream-B/payload-B"
	metricIdleBytes       metric = "udp-B/node/min"
	metricTopicBytes      metric = "B/topic"
	metricTopicGoroutines metric = "goroutines/topic"
	metricPeerGoroutines  metric = "goroutines/peer"
	metricSmall           metric = "small"
	metricLarge           metric = "large"
	metricGrowth          metric = "growth"
	metricSmallCPU        metric = "small-cpu"
	metricLargeCPU        metric = "large-cpu"
	metricGrowthCPU       metric = "growth-cpu"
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
	if countsLoss && held.lost > 0 {
		held.lost, held.overtook = 0, 0 // Whatever follows a lost message has overtaken it.
	}
	if held.any() {
		s.void = fmt.Sprintf("%v of %s", held, grouped(smp.due))
	}
}

// rounds returns what each round measured.
func (s *series) rounds(m metric) []float64 {
	all := make([]float64, len(s.samples))
	for i, smp := range s.samples {
		all[i] = smp.values[m]
	}
	return all
}

func (s *series) median(m metric) float64 { return spreadOf(s.rounds(m)).median }

// losses adds up the rounds, because a median would hide a rare loss.
func (s *series) losses() (lost, due int64) {
	for _, smp := range s.samples {
		lost += int64(smp.values[metricLost])
		due += smp.due
	}
	return lost, due
}

// A result is a case and a series for each system that ran it.
type result struct {
	benchCase
	series []*series
}

// best returns the series of a kind that did best in a row without being void, or nil.
func (r result) best(k kind, rw row) *series {
	var best *series
	for _, s := range r.series {
		if s.system.kind != k || s.void != "" {
			continue
		}
		if best == nil || (s.median(rw.metric) > best.median(rw.metric)) == rw.table.higherIsBetter {
			best = s
		}
	}
	return best
}

// ratio is ours over the best of another kind. It is taken in each round, where
// both ran on much the same machine. There is none if a side is void or did not
// run, or if a divisor is zero.
func (r result) ratio(k kind, rw row) (spread, bool) {
	our, other := r.best(kindOurs, rw), r.best(k, rw)
	if our == nil || other == nil {
		return spread{}, false
	}
	ratios := our.rounds(rw.metric)
	for round, divisor := range other.rounds(rw.metric) {
		if divisor == 0 {
			return spread{}, false
		}
		ratios[round] /= divisor
	}
	return spreadOf(ratios), true
}

// A row is one figure of a case.
type row struct {
	table  *table
	title  string
	metric metric
	unit   unit
}
