package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const (
	defaultWait = 10 * time.Second
	// shutdownWait is the default of gossip.WithTimeout, which no flag changes.
	shutdownWait = 10 * time.Second
	// maxConfirm is the default size of the active view, which no flag changes.
	maxConfirm = 8
)

type pubCommand struct {
	nodeFlags
	raw     bool
	durable bool
	wait    time.Duration
	confirm int
}

func newPubCommand(force context.Context) *cobra.Command {
	var c pubCommand
	cmd := &cobra.Command{
		Use:   "pub TOPIC [MESSAGE...]",
		Short: "Publish arguments, or the lines of stdin",
		Long: `Publish each argument as a message or, with none, each line of stdin.

It exits with 0 only when a neighbor has confirmed every message, or as many as
--confirm asks for. Otherwise it says how many were not confirmed, and why.

With --durable, only members that have synced a message to their --store count.`,
		Example: `  gossip pub news "first message" "second message" --peer "$ADDR"
  gossip pub orders "must survive a crash" --confirm 2 --peer "$ADDR"
  gossip pub orders "must be on a disk" --durable --peer "$ADDR"
  tail -f app.log | gossip pub logs --peer "$ADDR"
  gossip pub images --raw --peer "$ADDR" < logo.png`,
		Args: c.topicArgs(true),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(force, cmd, args[0], args[1:]) },
	}
	cmd.Flags().BoolVar(&c.raw, "raw", false, "publish all of stdin, untouched, as one message")
	cmd.Flags().DurationVar(&c.wait, "wait", defaultWait, "give up after `DURATION` with a message and too few neighbors")
	cmd.Flags().IntVar(&c.confirm, "confirm", 1, "count a message as confirmed once `N` neighbors have it")
	cmd.Flags().BoolVar(&c.durable, "durable", false, "count only the confirmations of other members that have a --store")
	c.store.register(cmd)
	c.register(cmd)
	c.registerBridged(cmd)
	return cmd
}

func (c *pubCommand) run(force context.Context, cmd *cobra.Command, name string, messages []string) error {
	stdin := &lineWatcher{Reader: cmd.InOrStdin()}
	items, midMessage := lineItems(stdin), stdin.midLine.Load
	switch {
	case c.wait <= 0:
		return usagef("--wait %v is not positive", c.wait)
	case c.confirm < 1 || c.confirm > maxConfirm:
		return usagef("--confirm %d is not between 1 and %d, the most neighbors that a node keeps", c.confirm, maxConfirm)
	case c.raw && len(messages) > 0:
		return usagef("--raw publishes stdin, so it takes no MESSAGE")
	case c.raw:
		items, midMessage = rawItem(stdin), func() bool { return true }
	case len(messages) > 0:
		items = argumentItems(messages)
	}
	opts := []gossip.TopicOption{gossip.WithConfirmations(c.confirm)}
	if c.store.dir == "" { // A store needs the others' messages too.
		opts = append(opts, gossip.WithPublishOnly())
	}
	if c.durable {
		opts = append(opts, gossip.WithDurable())
	}
	s, err := startSession(cmd, &c.nodeFlags, []string{name}, opts...)
	if err != nil {
		return err
	}
	defer s.close()
	if len(c.peers) == 0 && c.store.dir == "" {
		s.console.printf("no --peer was given, so messages wait up to %v for a member to connect to us", c.wait)
	}
	if len(messages) == 0 && isTerminal(cmd.InOrStdin()) {
		s.console.printf("reading from the terminal; Ctrl-D ends the input")
	}

	p := &publisher{session: s, wait: c.wait, confirm: c.confirm, durable: c.durable, midMessage: midMessage}
	p.consume(cmd.Context(), items)
	if p.probe != nil { // The shutdown waits for the rest of --wait.
		done := s.noteIfSlow("waiting for a member with a store to confirm")
		p.probe.await(cmd.Context(), c.wait-shutdownWait)
		done()
	}
	return p.finish(force)
}
