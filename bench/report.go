package main

import (
	"fmt"
	"io"
	"iter"
	"maps"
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
	processor   = &table{title: "Processor time per delivery", charted: true}
	latency     = &table{title: "Latency", charted: true}
	overtaking  = &table{title: "A short message beside a large one"}
	bandwidth   = &table{title: "Bandwidth", charted: true}
	losses      = &table{title: "Messages lost"}
	allocations = &table{title: "Allocations per delivery"}
	footprint   = &table{title: "Memory and scaling"}

	tables = []*table{throughput, processor, latency, overtaking, bandwidth, losses, allocations, footprint}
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

// rivals are what ours is set against, each with the headings of its two columns.
var rivals = []struct {
	kind          kind
	figure, ratio string
}{
	{kindGossipsub, "gossipsub", "Ratio"},
	{kindBare, "Bare stream", "Ratio to bare"},
	{kindBefore, "Before", "Ratio to before"},
}

// writeTables prints the results as Markdown.
func writeTables(w io.Writer, results []result) {
	head := []string{"Case", "Ours"}
	for _, rival := range rivals {
		head = append(head, rival.figure, rival.ratio)
	}
	for _, tb := range tables {
		var body [][]string
		for r, rw := range tb.rows(results) {
			body = append(body, r.line(rw))
		}
		writeTable(w, tb.title, head, body)
		if tb == throughput {
			writeVoidConfigurations(w, results)
		}
	}
}

func (r result) line(rw row) []string {
	line := []string{rw.title, r.cell(kindOurs, rw)}
	for _, rival := range rivals {
		var figure, ratio string
		// A bare stream is a ceiling for speed, and says nothing of the rest.
		if rival.kind != kindBare || rw.table == throughput || rw.table == latency {
			figure = r.cell(rival.kind, rw)
			if rounds, ok := r.ratio(rival.kind, rw); ok && rw.metric != metricLost {
				ratio = rounds.format(times)
			}
		}
		line = append(line, figure, ratio)
	}
	return line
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
		lost, due := s.losses()
		return grouped(lost) + " of " + grouped(due)
	default:
		return spreadOf(s.rounds(rw.metric)).format(rw.unit)
	}
}

// writeVoidConfigurations says what the throughput table's gossipsub column leaves out.
func writeVoidConfigurations(w io.Writer, results []result) {
	ran, void := make(map[string]int), make(map[string]int)
	for r := range throughput.rows(results) {
		for _, s := range r.series {
			ran[s.system.name]++
			if s.system.kind == kindGossipsub && s.void != "" {
				void[s.system.name]++
			}
		}
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(void)) {
		parts = append(parts, fmt.Sprintf("*%s* in %d of %d cases", name, void[name], ran[name]))
	}
	if len(parts) > 0 {
		fmt.Fprintf(w, "\nGossipsub's figure is that of its best configuration that lost nothing. Void: %s.\n",
			strings.Join(parts, "; "))
	}
}

// writeTable leaves out the columns that the body leaves empty.
func writeTable(w io.Writer, title string, head []string, body [][]string) {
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
