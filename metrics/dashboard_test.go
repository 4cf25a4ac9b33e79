package metrics_test

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"testing"
)

var (
	metricName = regexp.MustCompile(`libp2p_gossip_\w+`)
	selector   = regexp.MustCompile(`(\w+)\{([^}]*)\}`)
	matcher    = regexp.MustCompile(`(\w+)=~?"`)
	grouping   = regexp.MustCompile(`by \((\w+)\)`)
)

// exported returns the labels of each metric of a live node.
func exported(t *testing.T) map[string][]string {
	node, registry := loneNode(t)
	publish(t, node, "news", 1)
	families, err := registry.Gather()
	check(t, err)
	labels := map[string][]string{}
	for _, family := range families {
		names := []string{"instance"} // Prometheus adds it
		for _, label := range family.GetMetric()[0].GetLabel() {
			names = append(names, label.GetName())
		}
		labels[family.GetName()] = names
	}
	return labels
}

func TestDashboardAndManualNameExactlyTheExportedMetrics(t *testing.T) {
	want := slices.Sorted(maps.Keys(exported(t)))
	for _, path := range []string{"dashboard.json", "../docs/metrics.md"} {
		text, err := os.ReadFile(path)
		check(t, err)
		got := metricName.FindAllString(string(text), -1)
		slices.Sort(got)
		if got = slices.Compact(got); !slices.Equal(got, want) {
			t.Errorf("%s names\n%v, want\n%v", path, got, want)
		}
	}
}

func TestDashboardQueriesUseMetricsAndLabelsThatExist(t *testing.T) {
	text, err := os.ReadFile("dashboard.json")
	check(t, err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	check(t, json.Unmarshal(text, &dashboard))
	if len(dashboard.Panels) == 0 {
		t.Fatal("the dashboard has no panels")
	}

	labels := exported(t)
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			selectors := selector.FindAllStringSubmatch(target.Expr, -1)
			if len(selectors) == 0 {
				t.Errorf("%s selects no metric", target.Expr)
			}
			for _, s := range selectors {
				used := slices.Concat(matcher.FindAllStringSubmatch(s[2], -1), grouping.FindAllStringSubmatch(target.Expr, -1))
				for _, label := range used {
					if !slices.Contains(labels[s[1]], label[1]) {
						t.Errorf("%s: there is no %s with the label %s", target.Expr, s[1], label[1])
					}
				}
			}
		}
	}
}
