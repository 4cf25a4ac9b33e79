package main

import (
	"fmt"
	"io"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// demoResult sums up the survivors of the demo.
type demoResult struct {
	demoRecord
	survivors, published int
	left                 resources
}

// measure looks at nodes that have shut down, on hosts that have not.
func measure(survivors []*demoNode, published int) *demoResult {
	r := &demoResult{survivors: len(survivors), published: published, left: leftOpen(survivors)}
	for _, n := range survivors {
		r.delivered += n.record.delivered
		r.gaps += n.record.gaps
		r.disordered += n.record.disordered
		r.latencies = append(r.latencies, n.record.latencies...)
		r.duplicates += n.record.duplicates
		r.past += n.record.past
		r.catchUps += n.record.catchUps
		r.catchUp += n.record.catchUp
	}
	slices.Sort(r.latencies)
	return r
}

type resources struct{ streams, protected, goroutines int }

// leftOpen asks the hosts and the runtime, and so does not take the library's word.
func leftOpen(nodes []*demoNode) resources {
	left := resources{goroutines: libraryGoroutines()}
	for _, n := range nodes {
		for _, conn := range n.host.Network().Conns() {
			for _, s := range conn.GetStreams() {
				if s.Protocol() == gossip.ProtocolID {
					left.streams++
				}
			}
		}
		for _, p := range n.host.Peerstore().Peers() {
			if n.host.ConnManager().IsProtected(p, "") {
				left.protected++
			}
		}
	}
	return left
}

// libraryGoroutines counts the goroutines that are running the library's code.
func libraryGoroutines() int {
	library := reflect.TypeFor[gossip.Node]().PkgPath()
	var stacks []runtime.StackRecord
	n, complete := runtime.GoroutineProfile(nil)
	for !complete {
		stacks = make([]runtime.StackRecord, 2*n)
		n, complete = runtime.GoroutineProfile(stacks)
	}
	count := 0
	for _, stack := range stacks[:n] {
		if slices.ContainsFunc(stack.Stack(), func(pc uintptr) bool {
			return strings.HasPrefix(runtime.FuncForPC(pc).Name(), library+".")
		}) {
			count++
		}
	}
	return count
}

func (r *demoResult) expected() int { return r.survivors * r.published }

func (r *demoResult) print(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintf(table, "\ndelivered\t%d of %d (%d messages to %d survivors)\n", r.delivered, r.expected(), r.published, r.survivors)
	fmt.Fprintf(table, "gaps\t%d\n", r.gaps)
	fmt.Fprintf(table, "repeated or out of order\t%d\n", r.disordered)
	if r.catchUps > 0 {
		fmt.Fprintf(table, "caught up\t%s in %v after the restart\n", plural(r.past, "message"), r.catchUp.Round(time.Millisecond))
	}
	if n := len(r.latencies); n > 0 {
		ms := func(percentile int) float64 {
			return float64(r.latencies[(n-1)*percentile/100]) / float64(time.Millisecond)
		}
		fmt.Fprintf(table, "copies per delivery\t%.2f\n", 1+float64(r.duplicates)/float64(n+r.past))
		fmt.Fprintf(table, "latency\tp50 %.1f ms, p99 %.1f ms, max %.1f ms\n", ms(50), ms(99), ms(100))
	}
	fmt.Fprintf(table, "left open\t%s, %s, %s\n",
		plural(r.left.streams, "stream"), plural(r.left.goroutines, "goroutine"), plural(r.left.protected, "protected peer"))
	_ = table.Flush() // the exit status tells the result too
}

func (r *demoResult) verdict() error {
	switch {
	case r.delivered != r.expected():
		return fmt.Errorf("the survivors missed %d of %d deliveries", r.expected()-r.delivered, r.expected())
	case r.disordered > 0:
		return fmt.Errorf("%s came twice or out of order", plural(r.disordered, "message"))
	case r.gaps > 0:
		return fmt.Errorf("the survivors were told of %s", plural(r.gaps, "gap"))
	case r.catchUps != 1:
		return fmt.Errorf("the node that restarted caught up %s, and should have once", plural(r.catchUps, "time"))
	}
	return nil
}
