package main

import (
	"strings"
	"testing"
)

// rates makes a series. A negative rate stands for a round that lost a message.
func rates(sys system, rounds ...float64) *series {
	s := &series{system: sys}
	for _, rate := range rounds {
		smp := sample{values: values{metricRate: max(rate, -rate)}, due: 1000}
		if rate < 0 {
			smp.faults.lost = 1
		}
		s.add(smp, false)
	}
	return s
}

func wantInReport(t *testing.T, r result, want string) {
	t.Helper()
	var report strings.Builder
	writeTables(&report, []result{r})
	if !strings.Contains(report.String(), want) {
		t.Errorf("want %q in:\n%s", want, &report)
	}
}

func TestOursIsComparedRoundByRoundWithBestGossipsubThatNeverLost(t *testing.T) {
	lossy := rates(gossipsubDefaults, 900, -900, 900)
	paced := rates(gossipsubPaced, 100, 600, 50)
	raised := rates(gossipsubRaised, 80, 80, 80)
	for want, all := range map[string][]*series{
		// The ratio of the medians would be 50.
		"| load | 5,000 (4,000–9,000) | 100 (50–600) | 40x (15–100) |\n": {lossy, paced, raised, rates(ours, 4000, 9000, 5000)},
		"| load | void: 1 lost of 1,000 | 80 |\n":                        {raised, rates(ours, 9000, -9000)},
		"| load | 9,000 | void: 1 lost of 1,000 |\n":                     {lossy, rates(ours, 9000, 9000, 9000)},
		"| load | 10 | 5 (0–10) |\n":                                     {rates(bare, 0, 10), rates(ours, 10, 10)},
		"Void: *gossipsub, defaults* in 1 of 1 cases.\n":                 {lossy, raised},
	} {
		wantInReport(t, result{benchCase{rows: []row{{throughput, "load", metricRate, count}}}, all}, want)
	}
}

func TestLossesAreAddedUpOverTheRounds(t *testing.T) {
	s := &series{system: gossipsubDefaults}
	for _, lost := range []int64{0, 1, 0} {
		s.add(sample{values: values{metricLost: float64(lost)}, due: 20, faults: faults{lost: lost}}, true)
	}
	c := benchCase{rows: []row{{losses, "exit", metricLost, count}}, countsLoss: true}
	wantInReport(t, result{c, []*series{s}}, "| exit | 1 of 60 |\n")
}

func TestSpreadIsWrittenCompactly(t *testing.T) {
	for want, got := range map[string]string{
		"313 µs":                 spreadOf([]float64{313e-6}).format(duration),
		"313 µs (290–340)":       spreadOf([]float64{340e-6, 290e-6, 313e-6}).format(duration),
		"990 µs (900 µs–1.2 ms)": spreadOf([]float64{900e-6, 990e-6, 1200e-6}).format(duration),
		"2.5x (1–9)":             spreadOf([]float64{9, 2, 3, 1}).format(times),
		"1.17":                   spreadOf([]float64{1.171, 1.172}).format(decimal),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
