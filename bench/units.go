package main

import (
	"math"
	"strconv"
	"strings"
)

// A unit writes a value for people.
type unit func(float64) string

// count keeps three significant digits of a large number: the rest is noise.
func count(v float64) string {
	step := math.Pow(10, max(0, math.Floor(math.Log10(v))-2))
	return grouped(int64(math.Round(v/step) * step))
}

// decimal writes about three significant digits, without trailing zeros.
func decimal(v float64) string {
	switch {
	case v >= 100:
		return count(v)
	case v >= 10:
		return strconv.FormatFloat(math.Round(v*10)/10, 'f', -1, 64)
	case v >= 0.1:
		return strconv.FormatFloat(math.Round(v*100)/100, 'f', -1, 64)
	default:
		return strconv.FormatFloat(v, 'g', 2, 64)
	}
}

// precise keeps three significant digits of a small number too, for the progress lines.
func precise(v float64) string {
	if v >= 1 {
		return decimal(v)
	}
	return strconv.FormatFloat(v, 'g', 3, 64)
}

func times(v float64) string { return decimal(v) + "x" }

func kilobytes(v float64) string { return decimal(v/1000) + " kB" }

func binarySize(v float64) string {
	if v >= kib*kib {
		return decimal(v/kib/kib) + " MiB"
	}
	return decimal(v/kib) + " KiB"
}

func duration(seconds float64) string {
	if seconds >= 1 {
		return decimal(seconds) + " s"
	}
	if seconds >= 1e-3 {
		return decimal(seconds*1e3) + " ms"
	}
	return decimal(seconds*1e6) + " µs"
}

// grouped writes n with commas between the thousands.
func grouped(n int64) string {
	digits := strconv.FormatInt(n, 10)
	first := len(digits) - len(strings.TrimPrefix(digits, "-"))
	for at := len(digits) - 3; at > first; at -= 3 {
		digits = digits[:at] + "," + digits[at:]
	}
	return digits
}
