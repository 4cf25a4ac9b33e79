package main

import (
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
)

// A table gathers rows that are read the same way.
type table struct {
	title          string
	higherIsBetter bool
	charted        bool
}

var (
	throughput  = &table{title: "Deliveries per second", higherIsBetter: true, charted: true}
	latency     = &table{title: "Latency", charted: true}
	bandwidth   = &table{title: "Bandwidth", charted: true}
	losses      = &table{title: "Messages lost"}
	allocations = &table{title: "Allocations per delivery"}
	footprint   = &table{title: "Memory and scaling"}

	tables = []*table{throughput, latency, bandwidth, losses, allocations, footprint}
)

// rows yields the table's rows, each with the result that fills it.
func (tb *table) rows(results []result) iter.Seq2[result, row] {
	return func(yield func(result, row) bool) {
		for _, r := range results {
			for _, rw := range r.rows {
				if rw.table == tb && !yield(r, rw) {
					return
				}
			}
		}
	}
}

// writeTables prints the results as Markdown.
func writeTables(w io.Writer, results []result) {
	for _, tb := range tables {
		lines := [][]string{{"Case", "Ours", "gossipsub", "Ratio", "Bare stream", "Ratio to bare", "Target", "Met"}}
		for r, rw := range tb.rows(results) {
			lines = append(lines, r.line(rw))
		}
		writeTable(w, tb.title, lines)
		if tb == throughput {
			writeTable(w, "Deliveries per second of each gossipsub configuration", configurations(results))
		}
	}
}

func (r result) line(rw row) []string {
	ratio := func(b basis, u unit) string {
		if value, ok := r.figure(rw, b); ok && !r.countsLoss {
			return u(value)
		}
		return ""
	}
	var targets []string
	for _, tg := range rw.targets {
		targets = append(targets, tg.describe(rw.unit))
	}
	line := []string{rw.title, r.cell(kindOurs, rw), r.cell(kindGossipsub, rw), ratio(timesGossipsub, times)}
	if rw.table == throughput || rw.table == latency {
		line = append(line, r.cell(kindBare, rw), ratio(timesBare, times))
	} else {
		line = append(line, "", "")
	}
	return append(line, strings.Join(targets, ", "), r.verdict(rw))
}

// cell shows the best series of a kind or, if all are void, why the last one is.
func (r result) cell(k kind, rw row) string {
	if best := r.best(k, rw); best != nil {
		return best.cell(rw)
	}
	for _, s := range slices.Backward(r.series) {
		if s.system.kind == k {
			return s.cell(rw)
		}
	}
	return ""
}

func (s *series) cell(rw row) string {
	switch {
	case s.void != "":
		return "void: " + s.void
	case rw.metric == metricLost:
		return rw.unit(s.value(rw.metric)) + " of " + grouped(s.due())
	default:
		return rw.unit(s.value(rw.metric))
	}
}

// configurations lists what lies behind the throughput table's gossipsub column.
func configurations(results []result) [][]string {
	lines := [][]string{{"Case", gossipsubDefaults.name, gossipsubPaced.name, gossipsubRaised.name}}
	for r, rw := range throughput.rows(results) {
		if !r.ran(kindGossipsub) {
			continue
		}
		line := make([]string, len(lines[0]))
		line[0] = rw.title
		for _, s := range r.series {
			if column := slices.Index(lines[0], s.system.name); column > 0 {
				line[column] = s.cell(rw)
			}
		}
		lines = append(lines, line)
	}
	return lines
}

// writeTable prints a heading line and its body, without the columns that the
// body leaves empty.
func writeTable(w io.Writer, title string, lines [][]string) {
	head, body := lines[0], lines[1:]
	if len(body) == 0 {
		return
	}
	rule := slices.Repeat([]string{"---:"}, len(head))
	rule[0] = "---"

	fmt.Fprintf(w, "\n### %s\n\n", title)
	for _, line := range append([][]string{head, rule}, body...) {
		for column, text := range line {
			if slices.ContainsFunc(body, func(l []string) bool { return l[column] != "" }) {
				fmt.Fprintf(w, "| %s ", text)
			}
		}
		fmt.Fprintln(w, "|")
	}
}
