package metrics

import (
	"maps"
	"slices"
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const overflowLabel = "(other)"

// topicTotals folds any number of topics into a bounded set of labels.
//
// A label is never taken back: Prometheus remembers every series, so a cap on
// the labels in use at one time would bound nothing. Counters grow by what each
// topic added since the last scrape, since a plain sum would fall when a topic
// is left, and Prometheus would read that as a restart.
type topicTotals struct {
	limit  int
	group  func(topic string) string
	series []series[gossip.TopicStats]

	previous map[string]gossip.TopicStats // by topic
	totals   map[string][]float64         // by label, a value for each series
	named    int                          // labels other than overflowLabel
}

func newTopicTotals() *topicTotals {
	return &topicTotals{
		limit:  defaultMaxTopics,
		group:  func(topic string) string { return topic },
		totals: make(map[string][]float64),
	}
}

// update takes statistics by topic, and returns the values by label. It leaves earlier results as they are.
func (t *topicTotals) update(current map[string]gossip.TopicStats) map[string][]float64 {
	t.totals = maps.Clone(t.totals)
	for label, old := range t.totals {
		t.totals[label] = make([]float64, len(old))
		for i, s := range t.series {
			if s.kind == prometheus.CounterValue {
				t.totals[label][i] = old[i]
			}
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(current)) {
		label := t.claim(escape(t.group(topic)))
		if t.totals[label] == nil {
			t.totals[label] = make([]float64, len(t.series))
		}
		t.add(t.totals[label], t.previous[topic], current[topic])
	}
	t.previous = current
	return t.totals
}

func (t *topicTotals) claim(label string) string {
	if _, known := t.totals[label]; known {
		return label
	}
	if t.named == t.limit {
		return overflowLabel
	}
	t.named++
	return label
}

// add adds one topic's gauges to a total, and the growth of its counters.
func (t *topicTotals) add(total []float64, before, now gossip.TopicStats) {
	rejoined := slices.ContainsFunc(t.series, func(s series[gossip.TopicStats]) bool {
		return s.kind == prometheus.CounterValue && s.value(now) < s.value(before)
	})
	for i, s := range t.series {
		if total[i] += s.value(now); s.kind == prometheus.CounterValue && !rejoined {
			total[i] -= s.value(before)
		}
	}
}

// escape quotes a name unless it is plain text. A label must be UTF-8, which a
// topic need not be, and no two names may end up with the same label.
func escape(name string) string {
	quoted := strconv.Quote(name)
	if name == "" || name == overflowLabel || quoted[1:len(quoted)-1] != name {
		return quoted
	}
	return name
}
