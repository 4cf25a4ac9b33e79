package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
)

const (
	defaultDemoNodes = 12
	minDemoNodes     = 4
	maxDemoNodes     = 100

	demoPublishers  = 4
	demoPayloadSize = 1 << 10
	// In each round, every publisher sends one message. One machine verifies it
	// for all the nodes, so a larger swarm gets fewer rounds in the same time.
	maxDemoRounds   = 200
	demoPublishTime = 3 * time.Second

	// demoTimeout is far above the usual four seconds, so that a busy machine
	// does not pass for a lost message. The start has its own, since a large swarm's
	// handshakes can take most of it.
	demoTimeout = time.Minute
)

// The parts that the first nodes play. The publishers start at the leaver.
// The last node is the restarter, and only reads.
const (
	demoFounder = iota
	demoLeaver
)

func newDemoCommand() *cobra.Command {
	var nodes int
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Run a swarm on this machine, and measure it",
		Long: `Start real libp2p hosts on 127.0.0.1 and publish from several. Midway, one
publisher leaves gracefully, and the node that all joined through is killed.
A reader is down meanwhile, and then restarts and catches up from its cursor.

It exits with 0 only if every surviving node got every message, once and in order.`,
		Example: `  gossip demo
  gossip demo --nodes 40`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if nodes < minDemoNodes || nodes > maxDemoNodes {
				return usagef("--nodes %d is not between %d and %d", nodes, minDemoNodes, maxDemoNodes)
			}
			err := runDemo(cmd.Context(), cmd.OutOrStdout(), nodes)
			if err != nil && cmd.Context().Err() != nil {
				return errInterrupted
			}
			return err
		},
	}
	cmd.Flags().IntVar(&nodes, "nodes", defaultDemoNodes, "start `N` hosts")
	return cmd
}

type demo struct {
	out   io.Writer
	began time.Time
	nodes []*demoNode
}

func runDemo(ctx context.Context, out io.Writer, size int) error {
	d := &demo{out: out, began: time.Now()}
	defer d.close()
	starting, cancel := context.WithTimeout(ctx, demoTimeout)
	defer cancel()
	if err := d.start(starting, size); err != nil {
		return err
	}

	running, cancel := context.WithTimeout(ctx, demoTimeout)
	defer cancel()
	published, err := d.publish(running)
	if err != nil {
		return err
	}
	survivors := d.nodes[demoLeaver+1:]
	d.step("published %d messages; waiting for the last to arrive", published)
	for _, n := range survivors {
		n.await(running, published)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}

	d.step("shutting down the %d survivors", len(survivors))
	if err := d.shutdown(ctx, survivors); err != nil {
		return err
	}
	result := measure(survivors, published)
	result.print(out)
	return result.verdict()
}

func (d *demo) step(format string, args ...any) {
	fmt.Fprintf(d.out, "%4.1fs  %s\n", time.Since(d.began).Seconds(), fmt.Sprintf(format, args...))
}

func (d *demo) start(ctx context.Context, size int) error {
	d.step("starting %d libp2p hosts on 127.0.0.1, all joining through node %d", size, demoFounder)
	for i := range size {
		n := newDemoNode()
		d.nodes = append(d.nodes, n)
		if err := n.start(d.nodes[demoFounder]); err != nil {
			return fmt.Errorf("start node %d: %w", i, err)
		}
	}
	for i, n := range d.nodes {
		// With two neighbors, nobody depends on the founder alone.
		if err := n.topic.WaitNeighbors(ctx, 2); err != nil {
			return fmt.Errorf("node %d found no neighbors: %w", i, err)
		}
	}
	return nil
}

// publish plays the rounds and the mishaps, and returns how many messages it sent.
func (d *demo) publish(ctx context.Context) (published int, err error) {
	restarter := len(d.nodes) - 1
	publishers := d.nodes[demoLeaver:min(demoLeaver+demoPublishers, restarter)]
	rounds := min(maxDemoRounds, maxDemoRounds*defaultDemoNodes/len(d.nodes))
	interval := (demoPublishTime / time.Duration(rounds)).Round(time.Millisecond)
	d.step("nodes %d to %d publish signed 1 KiB messages, one every %v each",
		demoLeaver, demoLeaver+len(publishers)-1, interval)
	payload := make([]byte, demoPayloadSize)
	ticks := time.Tick(interval)
	for round := 1; round <= rounds; round++ {
		select {
		case <-ticks:
		case <-ctx.Done():
			return 0, fmt.Errorf("publishing stopped at round %d of %d: %w", round, rounds, ctx.Err())
		}
		for _, n := range publishers {
			if err := n.topic.Publish(ctx, payload); err != nil {
				return 0, err
			}
			published++
		}
		switch round {
		case rounds / 5:
			d.nodes[restarter].close()
			d.step("node %d goes down, having read %d messages; it keeps a cursor of %d bytes",
				restarter, d.nodes[restarter].record.delivered, len(d.nodes[restarter].cursor))
		case rounds * 2 / 5:
			d.step("node %d leaves gracefully, straight after its message %d", demoLeaver, round)
			if err := publishers[0].node.Shutdown(ctx); err != nil {
				return 0, fmt.Errorf("node %d could not leave: %w", demoLeaver, err)
			}
			publishers[0].host.Close()
			publishers = publishers[1:]
		case rounds * 3 / 5:
			d.step("node %d is killed: its connections are cut without a goodbye", demoFounder)
			d.nodes[demoFounder].close()
		case rounds * 4 / 5:
			d.step("node %d restarts on a new host, and resumes from its cursor through node %d", restarter, demoLeaver+1)
			if err := d.nodes[restarter].start(d.nodes[demoLeaver+1]); err != nil {
				return 0, fmt.Errorf("restart node %d: %w", restarter, err)
			}
		}
	}
	return published, nil
}

// shutdown ends all nodes but one at once, and leaves their hosts up for inspection.
// It needs no deadline: a node gives up on peers that make no progress. The last is
// closed, since it would spend a peer timeout looking for the founder to hand over to.
func (d *demo) shutdown(ctx context.Context, nodes []*demoNode) error {
	var group errgroup.Group
	last := nodes[0]
	defer last.reader.Wait()
	for _, n := range nodes[1:] {
		group.Go(func() error {
			defer n.reader.Wait()
			return n.node.Shutdown(ctx)
		})
	}
	return errors.Join(group.Wait(), last.node.Close())
}

func (d *demo) close() {
	for _, n := range d.nodes {
		n.close()
	}
}
