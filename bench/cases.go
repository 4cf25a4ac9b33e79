package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const kib = 1 << 10

// A trial runs one system once. The round seeds whatever is drawn at random.
type trial func(t *testing.T, sys system, round int) sample

// A benchCase is a load, the systems that take turns under it, and the table
// rows that come of it.
type benchCase struct {
	name    string // matched by -run
	systems []system
	trial   trial
	rows    []row

	countsLoss bool // losses are among its figures, so a loss voids nothing
}

func (c benchCase) virtual() bool { return strings.HasPrefix(c.name, "simnet/") }

// A scale holds every size that -short reduces.
type scale struct {
	span                      time.Duration
	swarm, simHosts, messages int
	randomMessages            int
	simMessages, midHosts     int
	large, largeMessages      int // the size, and how many
	huge, slowMessages        int
	settle, idle, siege       time.Duration // all virtual
	idleTopics, small         int
	longRun, oneShotBlock     int
}

var (
	fullScale = scale{
		span: time.Second, swarm: 20, messages: 200, simHosts: 100, simMessages: 50,
		idleTopics: 100, small: 100, longRun: 10_000_000, oneShotBlock: 1000,
		randomMessages: 300, midHosts: 60, large: 512 * kib, largeMessages: 3, huge: 16 * kib * kib, slowMessages: 30,
		settle: 2 * time.Minute, idle: 5 * time.Minute, siege: 200 * time.Second,
	}
	shortScale = scale{
		span: 20 * time.Millisecond, swarm: 4, messages: 20, simHosts: 12, simMessages: 10,
		idleTopics: 5, small: 2, longRun: 10_000, oneShotBlock: 2,
		randomMessages: 10, midHosts: 10, large: 160 * kib, largeMessages: 1, huge: 512 * kib, slowMessages: 2,
		settle: 10 * time.Second, idle: time.Minute, siege: 4 * time.Second,
	}
)

func allCases(sc scale) []benchCase {
	cases := rateCases(sc)
	cases = append(cases, everydayCases(sc)...)
	cases = append(cases, pairCases(sc)...)
	cases = append(cases, simCases(sc)...)
	cases = append(cases, transferCases(sc)...)
	cases = append(cases, hostileCases(sc)...)
	cases = append(cases, footprintCases(sc)...)
	return append(cases, oneShotCase(sc))
}

func rateCases(sc scale) []benchCase {
	swarm := fmt.Sprintf("%d hosts, 1 KiB", sc.swarm)
	loads := []struct {
		name, title             string
		hosts, publishers, size int
	}{
		{"256B", "2 hosts, 256 B", 2, 1, 256},
		{"1KiB", "2 hosts, 1 KiB", 2, 1, kib},
		{"64KiB", "2 hosts, 64 KiB", 2, 1, 64 * kib},
		{"swarm-one", swarm + ", one publisher", sc.swarm, 1, kib},
		{"swarm-all", swarm + ", all publish", sc.swarm, sc.swarm, kib},
	}
	var cases []benchCase
	for _, l := range loads {
		for _, tr := range loopbackTransports {
			title := l.title + ", " + label(tr)
			c := benchCase{
				name:    caseName("rate", l.name, tr),
				systems: []system{ours, gossipsubDefaults, gossipsubRaised},
				trial:   rateLoad{tr, l.hosts, l.publishers, l.size, sc.span}.measure,
				rows:    []row{{throughput, title, metricRate, count}},
			}
			if l.hosts == 2 {
				// In a swarm, a pace that is safe for the default queues leaves cores idle.
				c.systems = append(c.systems, gossipsubPaced, bare)
			}
			if l.size == kib {
				c.rows = append(c.rows, row{allocations, title, metricAllocs, decimal})
			}
			cases = append(cases, c)
		}
	}
	return cases
}

func everydayCases(sc scale) []benchCase {
	everyday := func(name, who string, publishers int) benchCase {
		title := fmt.Sprintf("%d hosts, 1 KiB, %d a second, %s, TCP", sc.swarm, everydayRate, who)
		return benchCase{
			name:    "everyday/" + name,
			systems: []system{ours, gossipsubRaised},
			trial:   everydayLoad{sc.swarm, publishers, sc.messages}.measure,
			rows:    []row{{processor, title, metricCPU, duration}},
		}
	}
	return []benchCase{everyday("one", "one publisher", 1), everyday("all", "all publish", sc.swarm)}
}

func pairCases(sc scale) []benchCase {
	const lastWords = 20 // fits gossipsub's default queues, so only the exit can lose them
	var latencies, exits, cuts []benchCase
	for _, tr := range loopbackTransports {
		latencies = append(latencies, benchCase{
			name:    caseName("latency", "idle", tr),
			systems: []system{ours, gossipsubRaised, bare},
			trial:   pairLoad{tr, sc.messages}.latency,
			rows:    []row{{latency, "2 idle hosts, " + label(tr) + ", p50", metricP50, duration}},
		})
		lossCase := func(name, title string, run trial) benchCase {
			return benchCase{
				name:       caseName("loss", name, tr),
				systems:    []system{ours, gossipsubDefaults},
				trial:      run,
				rows:       []row{{losses, title + ", " + label(tr), metricLost, count}},
				countsLoss: true,
			}
		}
		exits = append(exits, lossCase("exit", "publish, then exit", pairLoad{tr, lastWords}.exit))
		cuts = append(cuts, lossCase("cut", "connection cut", pairLoad{tr, sc.messages}.cut))
	}
	return append(append(latencies, exits...), cuts...)
}

func label(tr testutil.Transport) string { return strings.ToUpper(string(tr)) }

func caseName(group, load string, tr testutil.Transport) string {
	return group + "/" + load + "/" + string(tr)
}

var simSystems = []system{ours, gossipsubRaised}

func latencyRows(title string) []row {
	return []row{{latency, title + ", p50", metricP50, duration}, {latency, title + ", p99", metricP99, duration}}
}

func simCases(sc scale) []benchCase {
	steady := func(name, title string, l steadyLoad) benchCase {
		title = fmt.Sprintf("%d simulated hosts, %s", l.hosts, title)
		return benchCase{
			name: "simnet/" + name, systems: simSystems, trial: l.measure,
			rows: append(latencyRows(title), row{bandwidth, title + ": stream bytes per payload byte", metricStreamBytes, decimal}),
		}
	}
	one := steadyLoad{hosts: sc.simHosts, settle: sc.settle, size: kib, warm: 5, messages: sc.simMessages, interval: 100 * time.Millisecond, publishers: theSame}
	random := one
	// A publisher's first message is its slowest, so the figures depend on how many each gets to send.
	random.publishers, random.messages = atRandom, sc.randomMessages
	distant := random
	distant.regions = true
	large := steadyLoad{hosts: sc.midHosts, settle: sc.settle, size: sc.large, warm: 1, messages: sc.largeMessages, interval: 12 * time.Second, publishers: inTurn}
	return []benchCase{
		steady("one", "one publisher", one),
		steady("random", "random publishers", random),
		steady("regions", "five regions", distant),
		steady("large", binarySize(float64(sc.large)), large),
		{
			name: "simnet/idle", systems: simSystems, trial: idleLoad{sc.simHosts, sc.idle}.measure,
			rows: []row{{bandwidth, fmt.Sprintf("%d simulated hosts, idle: UDP per node per minute", sc.simHosts), metricIdleBytes, kilobytes}},
		},
	}
}

func transferCases(sc scale) []benchCase {
	slow := func(name, neighbours string, l slowLoad) benchCase {
		title := fmt.Sprintf("1 Mbit/s, %s, %s", neighbours, binarySize(float64(l.size)))
		return benchCase{
			name: "simnet/" + name, systems: simSystems, trial: l.measure, countsLoss: true,
			rows: append(latencyRows(title), row{bandwidth, title + ": copies received", metricCopies, decimal}, row{losses, title, metricLost, count}),
		}
	}
	huge := binarySize(float64(sc.huge))
	beside := benchCase{name: "simnet/beside", systems: simSystems, trial: besideLoad{sc.huge}.measure}
	for _, topic := range []string{sameTopic, otherTopic} {
		for _, m := range []struct {
			metric
			title string
		}{{metricP50, "p50"}, {metricP99, "p99"}} {
			beside.rows = append(beside.rows,
				row{overtaking, topic + " topic, idle, " + m.title, m.of(topic, whileIdle), duration},
				row{overtaking, topic + " topic, beside " + huge + ", " + m.title, m.of(topic, whileBusy), duration},
			)
		}
	}
	beside.rows = append(beside.rows, row{overtaking, "the " + huge + " itself", metricTransfer, duration})
	return []benchCase{
		slow("slow-eight", "eight neighbours", slowLoad{8, sc.large / 2, sc.slowMessages}),
		slow("slow-one", "one neighbour", slowLoad{1, sc.large / 2, sc.slowMessages}),
		beside,
	}
}

func hostileCases(sc scale) []benchCase {
	hostile := func(name string, v validator) benchCase {
		title := fmt.Sprintf("%d simulated hosts, 3 in 10 %s", sc.midHosts, name)
		return benchCase{
			name: "simnet/" + name, systems: simSystems, trial: hostileLoad{sc.midHosts, sc.siege, v}.measure, countsLoss: true,
			rows: []row{
				{latency, title + ", p99", metricP99, duration},
				{latency, title + ", p99 of the second half", metricLateP99, duration},
				{losses, title, metricLost, count},
			},
		}
	}
	return []benchCase{hostile("hang", hang), hostile("refuse", refuse)}
}

const growthTitle = "… the second over the first"

func footprintCases(sc scale) []benchCase {
	systems := []system{ours}
	growthRows := func(what, small, large string, u unit) []row {
		return []row{
			{footprint, what + " " + small, metricSmall, u},
			{footprint, what + " " + large, metricLarge, u},
			{footprint, growthTitle, metricGrowth, times},
		}
	}
	costRows := func(of string) []row {
		at := func(n int) string { return fmt.Sprintf("at %s %s", grouped(int64(n)), of) }
		return growthRows("CPU per lone message", at(sc.small), at(10*sc.small), duration)
	}
	scaling := scalingLoad{sc.small, sc.span}
	return []benchCase{
		{name: "memory/idle", systems: systems, trial: idleTopics(sc.idleTopics), rows: []row{
			{footprint, "heap per idle topic", metricTopicBytes, binarySize},
			{footprint, "goroutines per idle topic", metricTopicGoroutines, decimal},
			{footprint, "goroutines per peer at rest", metricPeerGoroutines, decimal},
		}},
		{name: "memory/long-run", systems: systems, trial: longRun(sc.longRun), rows: growthRows(
			"heap of 2 hosts",
			fmt.Sprintf("after %s messages", grouped(int64(sc.longRun/5))),
			fmt.Sprintf("at its largest up to %s", grouped(int64(sc.longRun))),
			binarySize,
		)},
		{name: "scaling/topics", systems: systems, trial: scaling.topics, rows: costRows("topics")},
		{name: "scaling/publishers", systems: systems, trial: scaling.publishers, rows: costRows("publishers")},
	}
}

func oneShotCase(sc scale) benchCase {
	of := func(what, which string) string {
		return fmt.Sprintf("%s of the %s %s one-shot publishers", what, which, grouped(int64(sc.oneShotBlock)))
	}
	return benchCase{
		name:    "scaling/one-shot",
		systems: []system{ours},
		trial:   oneShotLoad{sc.oneShotBlock, oneShotLimit}.measure,
		rows: []row{
			{footprint, of("time", "first"), metricSmall, duration},
			{footprint, of("time", "tenth"), metricLarge, duration},
			{footprint, growthTitle, metricGrowth, times},
			{footprint, of("CPU", "first"), metricSmallCPU, duration},
			{footprint, of("CPU", "tenth"), metricLargeCPU, duration},
			{footprint, growthTitle, metricGrowthCPU, times},
		},
	}
}
