package sim

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func run(t *testing.T, nodes int, edit func(*Config)) Result {
	t.Helper()
	cfg := Defaults()
	cfg.Nodes = nodes
	edit(&cfg)
	r, err := Run(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func expectWhole(t *testing.T, r Result) {
	t.Helper()
	if r.Delivered != 1 || r.Components != 1 {
		t.Errorf("seed %d: %v delivered, in %d parts", r.Seed, r.Delivered, r.Components)
	}
}

func TestOneSeedReplaysOneRun(t *testing.T) {
	faults := func(seed uint64) Result {
		return run(t, 60, func(c *Config) { c.Seed, c.Crash, c.Churn, c.Partition = seed, 0.3, 0.05, 20*time.Second })
	}
	if a, b, other := faults(1), faults(1), faults(2); !reflect.DeepEqual(a, b) || reflect.DeepEqual(a.Picture, other.Picture) {
		t.Errorf("seeds 1, 1 and 2 gave\n%+v\n%+v\n%+v", a, b, other)
	}
}

func TestEachNodeGetsAboutOneCopyHoweverManyPublish(t *testing.T) {
	for _, publishers := range []int{1, 10, 100} {
		r := run(t, 100, func(c *Config) { c.Publishers, c.Messages = publishers, 6 })
		if expectWhole(t, r); r.Copies > 1.05 || r.Hops > 7 || r.P50 > 80 {
			t.Errorf("%d publishers: %v copies, %d hops, p50 %d ms", publishers, r.Copies, r.Hops, r.P50)
		}
	}
}

func TestFullUplinksCauseNoStormOfCopies(t *testing.T) {
	r := run(t, 40, func(c *Config) { c.Size, c.Bandwidth = 64<<10, 2e6 })
	if expectWhole(t, r); r.Copies > 1.25 {
		t.Errorf("%v copies", r.Copies)
	}
}

func TestSurvivorsGetEverything(t *testing.T) {
	for name, fault := range map[string]func(*Config){
		"crash":        func(c *Config) { c.Crash = 0.8 },
		"silent crash": func(c *Config) { c.Crash, c.Silent = 0.8, true },
		"churn":        func(c *Config) { c.Churn = 0.05 },
		"silent churn": func(c *Config) { c.Churn, c.Silent = 0.05, true },
		"outage":       func(c *Config) { c.Regions, c.Outage, c.Silent = true, true, true },
		"partition":    func(c *Config) { c.Partition = time.Minute },
	} {
		t.Run(name, func(t *testing.T) { expectWhole(t, run(t, 200, fault)) })
	}
}

func TestRegionsAreEvenAndFarApart(t *testing.T) {
	w := newWorld(t.Context(), Config{Regions: true})
	near := 0
	for a := range 50 {
		for b := range a {
			d := w.latency(&node{address: a}, &node{address: b})
			least, most := 32*time.Millisecond, 115*time.Millisecond
			if regionOf(a) == regionOf(b) {
				near, least, most = near+1, 2*time.Millisecond, 12*time.Millisecond
			}
			if d < least || d > most || d != w.latency(&node{address: b}, &node{address: a}) {
				t.Fatalf("%d and %d are %v apart", a, b, d)
			}
		}
	}
	r := run(t, 50, func(c *Config) { c.Regions, c.Outage, c.Messages = true, true, 1 })
	if near != 5*45 || r.Survivors != 40 {
		t.Errorf("%d pairs are near, and %d nodes survive an outage", near, r.Survivors)
	}
}

// This tests the instrument, whatever the protocol makes of the attack.
func TestHostileMembersDoWhatTheirAttackSays(t *testing.T) {
	for attack, arrival := range map[Attack]Arrival{Withhold: Before, Strip: After, Mute: Turn} {
		cfg := Defaults()
		cfg.Nodes, cfg.Publishers, cfg.Messages, cfg.Hostile, cfg.Attack, cfg.Arrival = 10, 2, 2, 1.5, attack, arrival
		s := &scenario{world: newWorld(t.Context(), cfg)}
		seen := map[string]bool{}
		s.trace = func(from *node, to peer.ID, m wire.Message) {
			if from.honest() || !s.current[to].honest() {
				return
			}
			note := func(what string, happened bool) { seen[what] = seen[what] || happened }
			if !s.gang.active {
				_, isData := m.(wire.Data)
				note("behaves first", isData)
				return
			}
			switch m := m.(type) {
			case wire.Data:
				note("sends payloads", m.Batch.Stubs < int(m.Batch.Count))
				note("sends stubs", m.Batch.Stubs > 0)
			case wire.Have, wire.Scout:
				note("announces", true)
			case wire.Confirm:
				note("confirms", true)
			case wire.Request:
				note("demands links", m.Link == s.gang.demand)
			case wire.Disconnect:
				note("recommends", len(m.Contacts) > 0)
				note("recommends the honest", slices.ContainsFunc(m.Contacts, func(c wire.Contact) bool { return s.current[c.ID].honest() }))
			}
		}
		s.play()
		maps.DeleteFunc(seen, func(_ string, happened bool) bool { return !happened })
		want := append(map[Attack][]string{Withhold: {"announces"}, Strip: {"announces", "sends stubs"}, Mute: {"behaves first"}}[attack], "confirms", "demands links", "recommends")
		if slices.Sort(want); s.err != nil || !slices.Equal(slices.Sorted(maps.Keys(seen)), want) {
			t.Errorf("%s: saw %v, want %q: %v", attack, seen, want, s.err)
		}
		if r := s.result; r.Hostile != 15 || r.Survivors != 10 || r.Messages != graceMessages+4 || s.tally.all != 9*r.Messages-r.Missed {
			t.Errorf("%s: %d deliveries in %+v", attack, s.tally.all, r)
		}
	}
}

func TestPartitionLongerThanHistoryEndsInExactGaps(t *testing.T) {
	r := run(t, 20, func(c *Config) { c.Partition = 10 * time.Minute })
	if r.Components != 1 || r.Missed == 0 || r.Gaps != r.Missed {
		t.Errorf("%d parts, %d missed, %d in gaps", r.Components, r.Missed, r.Gaps)
	}
}

func TestPublisherForgottenDuringSplitResumesWithExactGap(t *testing.T) {
	w := stampede(t, 1, 20)
	w.run(time.Minute)
	publisher, payload := w.nodes[15], make([]byte, 1000)
	publisher.publish(payload)
	w.run(time.Second)
	w.split(w.nodes[:10])
	publisher.publish(payload, payload, payload)
	w.run(30 * time.Minute)
	w.heal()
	w.run(time.Minute)
	publisher.publish(payload)
	if w.run(time.Minute); w.err != nil || w.tally.gaps != 10*3 || w.tally.all != 10*2+9*5 {
		t.Errorf("%d deliveries, %d in gaps: %v", w.tally.all, w.tally.gaps, w.err)
	}
}

func TestFullHalvesMergeHoweverLongTheSplit(t *testing.T) {
	for _, split := range []time.Duration{5 * time.Minute, 3 * time.Hour} {
		w := stampede(t, 1, 27)
		w.run(time.Minute)
		// Nine fill each other's views, and none of them loses its bootstrap peer as a neighbour.
		cut := slices.DeleteFunc(w.members()[1:], func(n *node) bool { return slices.Contains(n.neighbors, w.nodes[0].ID) })[:9]
		w.split(cut)
		w.run(split)
		if slices.ContainsFunc(cut, func(n *node) bool { return len(n.neighbors) < w.cfg.Active }) {
			t.Fatal("a view has a free slot, so this is not the hard case")
		}
		w.heal()
		if w.run(time.Minute); w.err != nil || len(w.components()) != 1 {
			t.Errorf("%d parts after a split of %v: %v", len(w.components()), split, w.err)
		}
	}
}

func TestIdleSwarmFallsQuiet(t *testing.T) {
	for _, size := range [][2]int{{3, 8}, {12, 8}, {101, 8}, {7, 1}, {21, 2}, {21, 3}, {21, 5}} {
		r := run(t, size[0], func(c *Config) { c.Active, c.Publishers, c.Idle = size[1], 1, 10*time.Minute })
		for i, m := range r.Idle[1:] {
			if m.Changes > 0 || m.Bytes > 8000 || size[1] > 1 && m.Dials > 1 {
				t.Errorf("%d nodes with %d slots, minute %d: %+v", size[0], size[1], i+2, m)
			}
		}
	}
}

// stampede has the nodes join one contact at the same instant.
func stampede(t testing.TB, seed uint64, nodes int) *world {
	cfg := Defaults()
	cfg.Seed = seed
	w := newWorld(t.Context(), cfg)
	first := w.start(0)
	for i := 1; i < nodes; i++ {
		w.start(i, first)
	}
	return w
}

func TestStampedeFormsOneOverlayQuickly(t *testing.T) {
	for _, nodes := range []int{1 + 9, 1 + 100} {
		for seed := range max(1, *seeds/10) {
			w := stampede(t, seed, nodes)
			w.run(3 * time.Second)
			links := 0
			for _, n := range w.nodes {
				links += len(n.neighbors)
			}
			early := len(w.components())
			if w.run(time.Minute); w.err != nil || early != 1 || len(w.components()) != 1 || links < 7*nodes {
				t.Errorf("seed %d: %d nodes have %d neighbours in %d parts after 3 s, and end in %d: %v", seed, nodes, links, early, len(w.components()), w.err)
			}
		}
	}
}

func TestNewcomerFillsItsViewInFullSwarm(t *testing.T) {
	w := stampede(t, 1, 100)
	w.run(time.Minute)
	const newcomers = 20
	links := 0
	for range newcomers {
		n := w.start(len(w.nodes), w.anyOf(w.nodes))
		w.run(1500 * time.Millisecond)
		links += len(n.neighbors)
	}
	if w.err != nil || links < 7*newcomers {
		t.Errorf("%d newcomers had %d neighbours after 1.5 s: %v", newcomers, links, w.err)
	}
}

func TestFounderThatReturnsKnowingNobodyIsTakenBack(t *testing.T) {
	for name, end := range map[string]func(*node){"crashed": func(n *node) { n.crash(true) }, "left": (*node).leave} {
		w := stampede(t, 1, 50)
		w.run(time.Minute)
		end(w.nodes[0])
		w.run(2 * time.Hour)
		founder := w.start(0)
		if w.run(time.Minute); w.err != nil || len(founder.neighbors) < 5 || len(w.components()) != 1 {
			t.Errorf("having %s, the founder has the neighbours %q: %v", name, founder.neighbors, w.err)
		}
	}
}

func TestPublisherIsHeardAtOnceAfterBeingForgotten(t *testing.T) {
	// Watermarks go 12 minutes after their message came, so not at one instant.
	for _, size := range []int{10, 1000} {
		for silence := 12*time.Minute - 100*time.Millisecond; silence < 12*time.Minute+time.Second; silence += 50 * time.Millisecond {
			w := stampede(t, 1, 20)
			w.run(2 * time.Minute)
			publisher := w.nodes[5]
			publisher.publish(make([]byte, size))
			w.run(silence)
			publisher.publish(make([]byte, size))
			if w.run(time.Second); w.err != nil || w.tally.all != 2*19 || w.tally.gaps > 0 {
				t.Errorf("after %v: %d deliveries of 38, %d in gaps: %v", silence, w.tally.all, w.tally.gaps, w.err)
			}
		}
	}
}

func TestBrokenPromiseEndsRunAndNamesSeed(t *testing.T) {
	redeliver := func(first uint64) func(*node, *node) {
		return func(publisher, n *node) {
			n.readers[0].hear(topic.Event{Kind: topic.Messages, Batch: &batch.Batch{Header: batch.Header{Source: publisher.source(), First: first, Count: 1}}})
		}
	}
	for want, misbehave := range map[string]func(publisher, n *node){
		"message 1 of n0, when 2 is next": redeliver(1),
		"message 3 of n0, when 2 is next": redeliver(3),
		"never published": func(publisher, n *node) {
			n.readers[0].hear(topic.Event{Kind: topic.GapExpired, Source: publisher.source(), Count: 1})
		},
		"as a neighbour beside":   func(publisher, n *node) { n.readers[0].hear(topic.Event{Kind: topic.NeighborUp, Peer: publisher.ID}) },
		"not the other way round": func(_, n *node) { n.state = silent },
	} {
		w := stampede(t, 42, 3)
		w.nodes[0].publish(nil)
		w.run(time.Second)
		misbehave(w.nodes[0], w.nodes[1])
		w.rest(time.Second, func() bool { return true })
		if w.err == nil || !strings.Contains(w.err.Error(), want) || !strings.HasPrefix(w.err.Error(), "seed 42,") {
			t.Errorf("got %v, want %q", w.err, want)
		}
	}
}

func TestRunEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cfg := Defaults()
	cfg.Progress = func(string, float64) { cancel() }
	if _, err := Run(ctx, cfg); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestBadSettingIsNamed(t *testing.T) {
	for want, edit := range map[string]func(*Config){
		"nodes is 1":       func(c *Config) { c.Nodes = 1 },
		"crash is NaN":     func(c *Config) { c.Crash = math.NaN() },
		"fewer than 2":     func(c *Config) { c.Crash = 0.9999 },
		"churn is -1":      func(c *Config) { c.Churn = -1 },
		"publishers is 0":  func(c *Config) { c.Publishers = 0 },
		"every node is":    func(c *Config) { c.Publishers, c.Churn = c.Nodes, 0.1 },
		"deliveries":       func(c *Config) { c.Nodes, c.Messages = MaxNodes, 10_000 },
		"of memory":        func(c *Config) { c.Nodes, c.Publishers = 10_000, 10_000 },
		"hostile is NaN":   func(c *Config) { c.Hostile = math.NaN() },
		"nodes in all":     func(c *Config) { c.Hostile = 100 },
		`attack is "x"`:    func(c *Config) { c.Attack = "x" },
		`arrival is "x"`:   func(c *Config) { c.Arrival = "x" },
		"needs regions":    func(c *Config) { c.Outage = true },
		"size is":          func(c *Config) { c.Size = 2 << 20 },
		"partition is -1s": func(c *Config) { c.Partition = -time.Second },
	} {
		cfg := Defaults()
		edit(&cfg)
		if _, err := Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestPictureShowsEveryNodeAndLinkEvenOffTheTree(t *testing.T) {
	// Nodes 3 and 4 are each other's parent, as they can be for a moment.
	p := Picture{Root: 1, Parent: []int{1, -1, 0, 4, 3}, Links: [][2]int{{0, 1}, {0, 2}, {1, 2}, {3, 4}}}
	var svg struct {
		Circles []struct{} `xml:"circle"`
		Paths   []struct{} `xml:"g>path"`
	}
	drawn := p.SVG()
	if err := xml.Unmarshal(drawn, &svg); err != nil || len(svg.Circles) != 5 || len(svg.Paths) != 4 ||
		!strings.Contains(string(drawn), "2 off the tree") || !strings.Contains(string(drawn), "2 at most") {
		t.Errorf("%v:\n%s", err, drawn)
	}
}

// BenchmarkNodeState reports the heap that a node takes, its simulated streams
// included, once ten publishers' payloads have expired.
func BenchmarkNodeState(b *testing.B) {
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for _, nodes := range []int{100, 1000, 10_000} {
		b.Run(fmt.Sprint(nodes), func(b *testing.B) {
			cfg := Defaults()
			cfg.Nodes, cfg.Messages, cfg.Idle = nodes, 3, 3*time.Minute
			for b.Loop() {
				before := heap()
				s := &scenario{world: newWorld(b.Context(), cfg)}
				if s.play(); s.err != nil {
					b.Fatal(s.err)
				}
				s.agenda = agenda{}
				b.ReportMetric((heap()-before)/float64(nodes), "B/node")
				runtime.KeepAlive(s)
			}
		})
	}
}

func TestLeapOfTheWallClockCostsNoMessageWhateverItsCause(t *testing.T) {
	for name, leap := range map[string]func(hub, reader *node){
		"the hub's clock is set": func(hub, _ *node) { hub.skew += time.Hour },
		"the reader sleeps":      func(_, reader *node) { reader.sleep(time.Minute) },
	} {
		w := stampede(t, 1, 2)
		w.run(10 * time.Second)
		hub, reader := w.nodes[0], w.nodes[1]
		publisher := w.start(2, hub)
		publisher.excludes = []peer.ID{reader.ID}
		w.split([]*node{reader})
		publisher.publish(nil, nil, nil)
		w.run(time.Second)
		leap(hub, reader)
		w.run(time.Minute)
		w.heal()
		w.run(45 * time.Second)
		publisher.publish(nil)
		if w.run(time.Minute); w.err != nil || w.tally.all != 2*4 {
			t.Errorf("%s: %d deliveries of 8: %v", name, w.tally.all, w.err)
		}
	}
}
