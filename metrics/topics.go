package metrics

import (
	"maps"
	"slices"
	"strconv"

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
	limit int
	group func(topic string) string

	previous map[string]gossip.TopicStats // by topic
	totals   map[string]gossip.TopicStats // by label
	named    int                          // labels other than overflowLabel
}

func newTopicTotals() *topicTotals {
	return &topicTotals{
		limit:  defaultMaxTopics,
		group:  func(topic string) string { return topic },
		totals: make(map[string]gossip.TopicStats),
	}
}

// update takes statistics by topic and returns them by label.
func (t *topicTotals) update(current map[string]gossip.TopicStats) map[string]gossip.TopicStats {
	for label, total := range t.totals {
		total.Neighbors, total.Clients, total.Servers, total.HistoryBytes = 0, 0, 0, 0
		total.Doubted, total.Shunned, total.Deferred = 0, 0, 0
		t.totals[label] = total
	}
	for _, topic := range slices.Sorted(maps.Keys(current)) {
		label := t.claim(escape(t.group(topic)))
		t.totals[label] = add(t.totals[label], t.previous[topic], current[topic])
	}
	t.previous = current
	return maps.Clone(t.totals)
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

// add returns total with one topic's gauges, and the growth of its counters.
func add(total, before, now gossip.TopicStats) gossip.TopicStats {
	total.Neighbors += now.Neighbors
	total.Clients += now.Clients
	total.Servers += now.Servers
	total.HistoryBytes += now.HistoryBytes
	total.Doubted += now.Doubted
	total.Shunned += now.Shunned
	total.Deferred += now.Deferred

	sums, was, is := counters(&total), counters(&before), counters(&now)
	for i := range is {
		if *is[i] < *was[i] {
			before = gossip.TopicStats{} // the topic was left and joined again
		}
	}
	for i := range is {
		*sums[i] += *is[i] - *was[i]
	}
	return total
}

func counters(s *gossip.TopicStats) []*uint64 {
	return []*uint64{&s.Published, &s.Delivered, &s.Copies, &s.Repairs, &s.Lagged, &s.Expired, &s.Rejected, &s.Uncertain, &s.Invalid, &s.Excess, &s.Repeats, &s.Fetched}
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
