// Package metrics exports a gossip node's [gossip.Stats] to Prometheus.
//
// The metrics are named libp2p_gossip_*. docs/metrics.md lists them, and
// dashboard.json in this package's directory draws them in Grafana.
package metrics

import (
	"errors"
	"fmt"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const defaultMaxTopics = 100

// Option configures a collector.
type Option func(*collector)

// WithName sets the gossip_node label, which is "default" otherwise. Nodes that
// share a registry need different names.
func WithName(name string) Option {
	return func(c *collector) { c.name = name }
}

// WithMaxTopics sets how many values of the topic label a collector hands out
// in its life; the default is 100. Later topics are summed under "(other)".
func WithMaxTopics(n int) Option {
	return func(c *collector) { c.topics.limit = n }
}

// WithTopicLabel sums topics under the label that f returns for them, such as
// "room" for every "room/…". It is called during scrapes.
func WithTopicLabel(f func(topic string) string) Option {
	return func(c *collector) { c.topics.group = f }
}

// NewCollector returns a collector that reads the node's statistics on each
// scrape, and does nothing in between. With a nil node or a bad option,
// registering it fails with an error that names the cause.
func NewCollector(node *gossip.Node, opts ...Option) prometheus.Collector {
	c := &collector{node: node, name: "default", topics: newTopicTotals()}
	for i, opt := range opts {
		if opt == nil {
			return invalid{fmt.Errorf("gossip metrics: option %d is nil", i+1)}
		}
		opt(c)
	}
	switch {
	case node == nil:
		return invalid{errors.New("gossip metrics: the node is nil")}
	case c.topics.limit < 0:
		return invalid{fmt.Errorf("gossip metrics: WithMaxTopics(%d) is negative", c.topics.limit)}
	case c.topics.group == nil:
		return invalid{errors.New("gossip metrics: WithTopicLabel's function is nil")}
	}
	c.perNode = describe(nodeFamilies, c.name)
	c.topics.series = describe(topicFamilies, c.name, "topic")
	return c
}

type collector struct {
	node    *gossip.Node
	name    string
	perNode []series[gossip.Stats]

	mu     sync.Mutex // held across Stats, so that overlapping scrapes are added in order
	topics *topicTotals
}

func (c *collector) Describe(descs chan<- *prometheus.Desc) {
	for _, s := range c.perNode {
		descs <- s.desc
	}
	for _, s := range c.topics.series {
		descs <- s.desc
	}
}

func (c *collector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	stats := c.node.Stats()
	totals := c.topics.update(stats.PerTopic)
	c.mu.Unlock()

	for _, s := range c.perNode {
		metrics <- s.metric(s.value(stats))
	}
	for label, total := range totals {
		for i, s := range c.topics.series {
			metrics <- s.metric(total[i], label)
		}
	}
}

// invalid carries an error to Register, the first call that can return one.
type invalid struct{ err error }

func (i invalid) Describe(descs chan<- *prometheus.Desc) {
	descs <- prometheus.NewInvalidDesc(i.err)
}

func (i invalid) Collect(metrics chan<- prometheus.Metric) {
	metrics <- prometheus.NewInvalidMetric(prometheus.NewInvalidDesc(i.err), i.err)
}
