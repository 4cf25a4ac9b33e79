package interop

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/ipfs/go-datastore"
	dssync "github.com/ipfs/go-datastore/sync"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/metrics"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A scraper is a real Prometheus.
type scraper struct {
	api     string
	started time.Time
}

// scrape gives each node a listener, and returns once Prometheus has read them all.
func scrape(t *testing.T, nodes []*testutil.Node) *scraper {
	t.Helper()
	var targets []string
	for _, n := range nodes {
		registry := prometheus.NewRegistry()
		check(t, registry.Register(metrics.NewCollector(n.Node)))
		server := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
		t.Cleanup(server.Close)
		targets = append(targets, strconv.Quote(server.Listener.Addr().String()))
	}
	dir := t.TempDir()
	config := filepath.Join(dir, "prometheus.yml")
	check(t, os.WriteFile(config, fmt.Appendf(nil, `
scrape_configs:
  - job_name: gossip
    scrape_interval: 1s
    static_configs: [{targets: [%s]}]
`, strings.Join(targets, ",")), 0o600))

	// Given port 0, Prometheus does not say which it got.
	free, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	check(t, free.Close())
	startForLines(t, command(t, "prometheus", "--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"),
		"--web.listen-address", free.Addr().String(), "--log.level", "warn"), func([]byte) {})

	s := &scraper{api: "http://" + free.Addr().String() + "/api/v1/", started: time.Now()}
	testutil.Eventually(t, patience, func() error {
		return s.expect(fmt.Sprintf("count(libp2p_gossip_topic_neighbors) == %d", len(nodes)), "", true)
	})
	return s
}

func (s *scraper) get(path string, params url.Values, data any) error {
	client := http.Client{Timeout: patience}
	response, err := client.Get(s.api + path + "?" + params.Encode())
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer := struct {
		Error string
		Data  any
	}{Data: data}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || answer.Error != "" {
		return errors.Join(err, fmt.Errorf("%s %s", response.Status, answer.Error))
	}
	return nil
}

var legendLabel = regexp.MustCompile(`\{\{(\w+)\}\}`)

// expect runs a range query, as a panel does. It requires samples, the labels that the
// legend names and, if positive is set, a value above 0.
func (s *scraper) expect(query, legend string, positive bool) error {
	var data struct {
		Result []struct {
			Metric map[string]string
			Values [][2]json.Number
		}
	}
	span := url.Values{"query": {query}, "start": {s.started.Format(time.RFC3339)}, "end": {time.Now().Format(time.RFC3339)}, "step": {"1s"}}
	if err := s.get("query_range", span, &data); err != nil {
		return fmt.Errorf("%s: %w", query, err)
	}
	if len(data.Result) == 0 {
		return fmt.Errorf("%s has no data", query)
	}
	for _, series := range data.Result {
		for _, label := range legendLabel.FindAllStringSubmatch(legend, -1) {
			if series.Metric[label[1]] == "" {
				return fmt.Errorf("%s has no label for the legend %s", query, legend)
			}
		}
		positive = positive && !slices.ContainsFunc(series.Values, func(sample [2]json.Number) bool {
			value, err := sample[1].Float64()
			return err == nil && value > 0
		})
	}
	if positive {
		return fmt.Errorf("%s stays at 0", query)
	}
	return nil
}

const maxClients = 2

// quiet matches the metrics that stir does not surely move.
var quiet = regexp.MustCompile(`libp2p_gossip_(topic_)?(uncertain_gaps|repairs|duplicates|scrubbed|queued|dials|warnings|doubted|store_failing)`)

// stir does some of everything that the dashboard shows, and leaves the gauges raised.
func stir(t *testing.T, hosts *testutil.Network, keeper, member *testutil.Node, at map[*testutil.Node]*gossip.Topic) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for _, payload := range [][]byte{[]byte("hello"), make([]byte, 200<<10), []byte("invalid")} {
		check(t, at[member].Publish(ctx, payload))
	}
	if err := at[member].Flush(ctx); !errors.Is(err, gossip.ErrUndelivered) {
		t.Fatalf("flushing an invalid message: %v", err)
	}
	check(t, at[member].Publish(ctx, []byte("later")))
	check(t, at[keeper].SetOpinion(hosts.AddHost().ID(), -1))

	replay, err := member.Join("news", gossip.WithReplay(time.Hour))
	check(t, err)
	past, err := replay.Subscribe()
	check(t, err)
	expectMessage(t, past, member.ID(), "hello")
	t.Cleanup(func() { runtime.KeepAlive(past) })

	for range maxClients + 1 {
		writer := hosts.AddNode()
		topic, err := writer.Join("news", gossip.WithBootstrap(keeper.Info()), gossip.WithPublishOnly())
		check(t, err)
		defer func() { check(t, errors.Join(topic.Leave(ctx), writer.Shutdown(ctx))) }()
	}
	await(t, "a refusal", func() bool { return keeper.Stats().PerTopic["news"].TurnedAway > 0 })
}

func judgeByText(_ context.Context, m *gossip.Message) error {
	return map[string]error{"invalid": gossip.ErrInvalid, "later": gossip.ErrLater}[string(m.Data)]
}

func TestPrometheusHasDataForEveryQueryOfTheDashboard(t *testing.T) {
	hosts := testutil.NewNetwork(t, testutil.TCP)
	keeper := hosts.AddNode(testutil.WithNodeOptions(gossip.WithStore(dssync.MutexWrap(datastore.NewMapDatastore()))))
	member, client := hosts.AddNode(), hosts.AddNode(testutil.WithNoListenAddrs())
	at := map[*testutil.Node]*gossip.Topic{}
	for _, n := range []*testutil.Node{keeper, member, client} {
		opts := []gossip.TopicOption{gossip.WithBootstrap(keeper.Info())}
		if n == keeper {
			opts = append(opts, gossip.WithRetention(time.Hour, 1<<30), gossip.WithMaxClients(maxClients))
		}
		if n != member {
			opts = append(opts, gossip.WithValidator(judgeByText))
		}
		topic, err := n.Join("news", opts...)
		check(t, err)
		at[n] = topic
	}
	defer runtime.KeepAlive(at)
	server := scrape(t, []*testutil.Node{keeper, member, client})
	stir(t, hosts, keeper, member, at)

	text, err := os.ReadFile("../metrics/dashboard.json")
	check(t, err)
	var dashboard struct {
		Templating struct {
			List []struct{ Name, Type, Query, AllValue string }
		}
		Panels []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	check(t, json.Unmarshal(text, &dashboard))

	// Grafana fills in each variable with its "All", or with the values that were picked.
	all := []string{"$__rate_interval", "1m"}
	picked := slices.Clone(all)
	for _, v := range dashboard.Templating.List {
		if v.Type != "query" {
			continue
		}
		args := regexp.MustCompile(`^label_values\((\w+), (\w+)\)$`).FindStringSubmatch(v.Query)
		if args == nil {
			t.Fatalf("cannot run the variable %s", v.Query)
		}
		var values []string
		check(t, server.get("label/"+args[2]+"/values", url.Values{"match[]": {args[1]}}, &values))
		if len(values) == 0 {
			t.Fatalf("%s has no data", v.Query)
		}
		all, picked = append(all, "$"+v.Name, v.AllValue), append(picked, "$"+v.Name, "("+strings.Join(values, "|")+")")
	}

	manual, err := os.ReadFile("../docs/metrics.md")
	check(t, err)
	alerts := regexp.MustCompile(`(?m)^(.*libp2p_gossip_.*) > 0$`).FindAllStringSubmatch(string(manual), -1)
	if len(dashboard.Panels) == 0 || len(alerts) == 0 {
		t.Fatalf("found %d panels and %d alerts", len(dashboard.Panels), len(alerts))
	}
	testutil.Eventually(t, patience, func() (err error) {
		for _, panel := range dashboard.Panels {
			for _, q := range panel.Targets {
				for _, variables := range [][]string{all, picked} {
					err = errors.Join(err, server.expect(strings.NewReplacer(variables...).Replace(q.Expr), q.LegendFormat, !quiet.MatchString(q.Expr)))
				}
			}
		}
		for _, alert := range alerts {
			err = errors.Join(err, server.expect(alert[1], "", !quiet.MatchString(alert[1])))
		}
		return err
	})
}
