package metrics_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	promtest "github.com/prometheus/client_golang/prometheus/testutil"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/metrics"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// loneNode returns a node with no peers, and a registry that collects it.
func loneNode(t *testing.T, opts ...metrics.Option) (*gossip.Node, *prometheus.Registry) {
	node := testutil.NewNetwork(t, testutil.TCP).AddNode().Node
	registry := prometheus.NewPedanticRegistry()
	check(t, registry.Register(metrics.NewCollector(node, opts...)))
	return node, registry
}

// publish joins a topic for the rest of the test, and publishes count messages.
func publish(t *testing.T, node *gossip.Node, name string, count int) *gossip.Topic {
	t.Helper()
	topic, err := node.Join(name)
	check(t, err)
	t.Cleanup(func() { runtime.KeepAlive(topic) })
	for range count {
		check(t, topic.Publish(t.Context(), []byte("hello")))
	}
	return topic
}

// abandon leaves a topic whose messages nobody has confirmed.
func abandon(t *testing.T, node *gossip.Node, topic *gossip.Topic) {
	t.Helper()
	if err := topic.Leave(t.Context()); !errors.Is(err, gossip.ErrUndelivered) {
		t.Fatalf("Leave: %v", err)
	}
	testutil.Eventually(t, 10*time.Second, func() error {
		if _, in := node.Stats().PerTopic[topic.String()]; in {
			return errors.New("still in the topic")
		}
		return nil
	})
}

// expect scrapes one metric and compares its values, summed by one label.
func expect(t *testing.T, registry *prometheus.Registry, name, by string, want map[string]float64) {
	t.Helper()
	families, err := registry.Gather()
	check(t, err)
	got := map[string]float64{}
	for _, family := range families {
		if family.GetName() != "libp2p_gossip_"+name {
			continue
		}
		for _, m := range family.GetMetric() {
			for _, label := range m.GetLabel() {
				if label.GetName() == by {
					got[label.GetValue()] += m.GetCounter().GetValue() + m.GetGauge().GetValue()
				}
			}
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("%s by %s is %v, want %v", name, by, got, want)
	}
}

func expectPublished(t *testing.T, registry *prometheus.Registry, want map[string]float64) {
	t.Helper()
	expect(t, registry, "topic_published_total", "topic", want)
}

func TestTwoNodesShareARegistry(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	swarm := testutil.NewSwarm(t, testutil.TCP, 2)
	registry := prometheus.NewPedanticRegistry()
	check(t, registry.Register(metrics.NewCollector(swarm.Nodes[0].Node)))
	if registry.Register(metrics.NewCollector(swarm.Nodes[1].Node)) == nil {
		t.Error("a second node of the same name was accepted")
	}
	check(t, registry.Register(metrics.NewCollector(swarm.Nodes[1].Node, metrics.WithName("second"))))

	topics := swarm.Join("news")
	defer runtime.KeepAlive(topics)
	for range 3 {
		check(t, topics[0].Publish(ctx, []byte("hello")))
	}
	check(t, topics[0].Flush(ctx))

	for name, want := range map[string]map[string]float64{
		"topic_published_total": {"default": 3, "second": 0},
		"topic_delivered_total": {"default": 0, "second": 3},
		"topic_neighbors":       {"default": 1, "second": 1},
		"topics":                {"default": 1, "second": 1},
	} {
		expect(t, registry, name, "gossip_node", want)
	}
	if problems, err := promtest.GatherAndLint(registry); err != nil || len(problems) > 0 {
		t.Errorf("lint: %v, %v", problems, err)
	}
}

func TestLabelsStayBoundedAndCountersNeverFallAsTopicsComeAndGo(t *testing.T) {
	node, registry := loneNode(t, metrics.WithMaxTopics(2))
	b, c := publish(t, node, "b", 5), publish(t, node, "c", 1)
	expectPublished(t, registry, map[string]float64{"b": 5, "c": 1})

	abandon(t, node, c)
	for i := 1; i <= 20; i++ {
		passing := publish(t, node, fmt.Sprint("a", i), 1)
		expectPublished(t, registry, map[string]float64{"b": 5, "c": 1, "(other)": float64(i)})
		abandon(t, node, passing)
	}

	abandon(t, node, b)
	b = publish(t, node, "b", 2)
	expectPublished(t, registry, map[string]float64{"b": 7, "c": 1, "(other)": 20})

	abandon(t, node, b)
	expect(t, registry, "topic_history_bytes", "topic", map[string]float64{"b": 0, "c": 0, "(other)": 0})
}

func TestEveryTopicNameGetsItsOwnValidLabel(t *testing.T) {
	node, registry := loneNode(t)
	want := map[string]float64{}
	for name, label := range map[string]string{
		"caf\u00e9/1": "caf\u00e9/1",
		"\xff":        `"\xff"`,
		"\xfe":        `"\xfe"`,
		`"\xff"`:      `"\"\\xff\""`,
		"a\nb":        `"a\nb"`,
		"(other)":     `"(other)"`,
	} {
		publish(t, node, name, 1)
		want[label] = 1
	}
	expectPublished(t, registry, want)
}

func TestTopicLabelSumsAGroupAcrossOverlappingScrapes(t *testing.T) {
	node, registry := loneNode(t, metrics.WithTopicLabel(func(topic string) string {
		kind, _, _ := strings.Cut(topic, "/")
		return kind
	}))
	var scrapes sync.WaitGroup
	for i := range 20 {
		publish(t, node, fmt.Sprint("room/", i), 2)
		scrapes.Go(func() {
			if _, err := registry.Gather(); err != nil {
				t.Error(err)
			}
		})
	}
	scrapes.Wait()
	expectPublished(t, registry, map[string]float64{"room": 40})
}

func TestClosedNodeCanStillBeScraped(t *testing.T) {
	node, registry := loneNode(t)
	publish(t, node, "news", 0)
	expect(t, registry, "topics", "gossip_node", map[string]float64{"default": 1})
	check(t, node.Close())
	expect(t, registry, "topics", "gossip_node", map[string]float64{"default": 0})
}

func TestBadInputFailsRegistrationWithItsCause(t *testing.T) {
	node, _ := loneNode(t)
	for want, collector := range map[string]prometheus.Collector{
		"node is nil":       metrics.NewCollector(nil),
		"WithMaxTopics(-1)": metrics.NewCollector(node, metrics.WithMaxTopics(-1)),
		"WithTopicLabel":    metrics.NewCollector(node, metrics.WithTopicLabel(nil)),
		"option 1 is nil":   metrics.NewCollector(node, nil),
		"UTF-8":             metrics.NewCollector(node, metrics.WithName("\xff")),
	} {
		if err := prometheus.NewRegistry().Register(collector); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
