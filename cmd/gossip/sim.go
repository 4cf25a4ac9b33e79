package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/sim"
)

func newSimCommand() *cobra.Command {
	cfg := sim.Defaults()
	var asJSON bool
	var svgFile string
	cmd := &cobra.Command{
		Use:   "sim",
		Short: "Simulate a large swarm, with crashes, churn, a partition or hostile members",
		Long: `Run the library's own membership and broadcast code on a simulated network, in
virtual time, with links of 10 to 50 ms. The same flags give the same result.

The swarm forms, the faults strike, and the publishers send a message every
200 ms. It fails if a node gets a message twice or out of order, skips one
without a gap, or keeps a one-sided link.

Hostile members confirm what they get, recommend only each other, and keep
demanding links. Each honest node has an honest bootstrap peer. The figures are
about honest nodes, and the latencies leave out the attack's first minute.`,
		Example: `  gossip sim
  gossip sim --nodes 10000 --crash 0.8
  gossip sim --churn 0.01 --json
  gossip sim --outage --silent
  gossip sim --nodes 100 --hostile 4 --arrival before
  gossip sim --nodes 100 --partition 1m --svg overlay.svg`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cfg.Hostile == 0 && (cmd.Flags().Changed("attack") || cmd.Flags().Changed("arrival")) {
				return usageError{errors.New("--attack and --arrival need --hostile")}
			}
			cfg.Regions = cfg.Regions || cfg.Outage
			if !cmd.Flags().Changed("publishers") {
				cfg.Publishers = max(1, min(cfg.Publishers, cfg.Survivors()/2))
			}
			if err := cfg.Check(); err != nil {
				return usageError{err}
			}
			result, err := simulate(cmd, cfg)
			if err != nil {
				return err
			}
			if asJSON {
				err = json.NewEncoder(cmd.OutOrStdout()).Encode(result)
			} else {
				err = printSimResult(cmd.OutOrStdout(), result)
			}
			if err == nil && svgFile != "" {
				err = os.WriteFile(svgFile, result.Picture.SVG(), 0o666) //nolint:gosec // a picture, left to the umask
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVar(&cfg.Nodes, "nodes", cfg.Nodes, "simulate `N` nodes")
	flags.IntVar(&cfg.Publishers, "publishers", cfg.Publishers, "publish from `N` nodes, which neither crash nor churn")
	flags.IntVar(&cfg.Messages, "messages", 0, "send `N` messages from each publisher (default 3 to 50, to suit the swarm)")
	flags.IntVar(&cfg.Size, "size", cfg.Size, "the payload size in `BYTES`")
	flags.Float64Var(&cfg.Crash, "crash", 0, "crash this `FRACTION` of the nodes at once")
	flags.BoolVar(&cfg.Regions, "regions", false, "put the nodes in five regions, 32 to 115 ms apart and 2 to 12 ms within")
	flags.BoolVar(&cfg.Outage, "outage", false, "crash one whole region; implies --regions")
	flags.Float64Var(&cfg.Churn, "churn", 0, "replace this `FRACTION` of the nodes each second; half crash, half leave")
	flags.BoolVar(&cfg.Silent, "silent", false, "crashed nodes vanish, and do not reset their connections")
	flags.DurationVar(&cfg.Partition, "partition", 0, "split the swarm in half for `DURATION`")
	flags.Float64Var(&cfg.Undialable, "undialable", 0, "put this `FRACTION` of the nodes where nobody can dial them")
	flags.BoolVar(&cfg.Stampede, "stampede", false, "all nodes join through one, at the same instant")
	flags.Float64Var(&cfg.Hostile, "hostile", 0, "add `RATIO` hostile members to each honest node")
	flags.StringVar((*string)(&cfg.Attack), "attack", string(cfg.Attack), "the `KIND` of attack: withhold, strip, mute, or mixed for a third of each")
	flags.StringVar((*string)(&cfg.Arrival), "arrival", string(cfg.Arrival), "`WHEN` the hostile members join: before or after the honest ones, or turn to go bad later")
	flags.DurationVar(&cfg.Idle, "idle", 0, "watch the idle swarm for `DURATION` at the end, minute by minute")
	flags.Uint64Var(&cfg.Seed, "seed", cfg.Seed, "make every random choice from seed `N`")
	flags.BoolVar(&asJSON, "json", false, "print one JSON object on one line")
	flags.StringVar(&svgFile, "svg", "", "draw the overlay and one publisher's tree into `FILE`")
	return cmd
}

// simulate shows the progress on stderr: on a terminal in one line that it
// erases at the end, and otherwise as a line for each phase.
func simulate(cmd *cobra.Command, cfg sim.Config) (sim.Result, error) {
	const erase = "\r\x1b[K"
	out, last := cmd.ErrOrStderr(), ""
	live := isTerminal(out)
	cfg.Progress = func(phase string, done float64) {
		if live {
			fmt.Fprintf(out, "%s%s %.0f%%", erase, phase, 100*done)
		} else if phase != last {
			fmt.Fprintln(out, phase)
		}
		last = phase
	}
	result, err := sim.Run(cmd.Context(), cfg)
	if live {
		fmt.Fprint(out, erase)
	}
	if err != nil && cmd.Context().Err() != nil {
		err = errInterrupted
	}
	return result, err
}

func printSimResult(out io.Writer, r sim.Result) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	share := 100 * r.Delivered
	if r.Missed > 0 {
		share = min(share, 99.999) // Rounding must not hide a loss.
	}
	fmt.Fprintf(table, "nodes\t%d, of which %d stayed (seed %d)\n", r.Nodes, r.Survivors, r.Seed)
	if r.Hostile > 0 {
		fmt.Fprintf(table, "hostile\t%d more; %.1f of each honest node's neighbors\n", r.Hostile, r.HostileNeighbors)
	}
	fmt.Fprintf(table, "delivered\t%.3f%% of %s; %d missed, %d in gaps\n", share, plural(r.Messages, "message"), r.Missed, r.Gaps)
	fmt.Fprintf(table, "copies per delivery\t%.3f\n", r.Copies)
	fmt.Fprintf(table, "hops\tp50 %d, max %d\n", r.HopsP50, r.Hops)
	fmt.Fprintf(table, "latency\tp50 %d ms, p99 %d ms\n", r.P50, r.P99)
	fmt.Fprintf(table, "overlay\t%s; %.1f neighbors and %.1f contacts per node\n", plural(r.Components, "connected part"), r.Neighbors, r.Contacts)
	fmt.Fprintf(table, "sent per node\t%d bytes to join, %d per message\n", r.JoinBytes, r.MessageBytes)
	for i, m := range r.Idle {
		fmt.Fprintf(table, "idle minute %d\t%s; %d bytes and %.2f dials per node\n", i+1, plural(m.Changes, "neighbor change"), m.Bytes, m.Dials)
	}
	return table.Flush()
}
