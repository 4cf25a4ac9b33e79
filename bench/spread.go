package main

import (
	"fmt"
	"slices"
	"strings"
)

// A spread sums up the rounds of one figure.
type spread struct{ low, median, high float64 }

func spreadOf(rounds []float64) spread {
	all := slices.Sorted(slices.Values(rounds))
	last := len(all) - 1
	return spread{all[0], (all[last/2] + all[len(all)/2]) / 2, all[last]}
}

// format writes "313 µs (290–340)". The ends name their units only if those
// differ, and are left out if they read the same.
func (s spread) format(u unit) string {
	low, median, high := u(s.low), u(s.median), u(s.high)
	if low == high {
		return median
	}
	if name := unitName(median); unitName(low) == name && unitName(high) == name {
		low, high = strings.TrimSuffix(low, name), strings.TrimSuffix(high, name)
	}
	return fmt.Sprintf("%s (%s–%s)", median, low, high)
}

func unitName(figure string) string { return strings.TrimLeft(figure, "-0123456789,.") }
