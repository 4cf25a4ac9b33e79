package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const (
	// readAhead lets a burst of events share one write.
	readAhead        = 256
	outputBufferSize = 64 << 10
)

type subCommand struct {
	nodeFlags
	count  uint64
	json   bool
	replay time.Duration
}

func newSubCommand(force context.Context) *cobra.Command {
	var c subCommand
	cmd := &cobra.Command{
		Use:   "sub TOPIC",
		Short: "Print the messages of a topic",
		Long: `Print the messages of a topic, one payload per line.

Gaps and neighbor changes go to stderr. Control characters are escaped on a
terminal, and untouched in a pipe or a file.`,
		Example: `  # Start a topic; others join through an address that this prints
  gossip sub news

  # Print ten messages, starting a minute ago, with their publishers
  gossip sub news --peer "$ADDR" --replay 1m --count 10 --json`,
		Args: c.topicArgs(false),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(force, cmd, args[0]) },
	}
	cmd.Flags().Uint64Var(&c.count, "count", 0, "exit after `N` messages")
	cmd.Flags().BoolVar(&c.json, "json", false, "print every event as a JSON object on stdout, without loss")
	cmd.Flags().DurationVar(&c.replay, "replay", 0, "also get what neighbors hold from the last `DURATION`, such as 30s")
	c.register(cmd)
	c.registerBridged(cmd)
	return cmd
}

func (c *subCommand) run(force context.Context, cmd *cobra.Command, name string) error {
	var opts []gossip.TopicOption
	switch {
	case c.count == 0 && cmd.Flags().Changed("count"):
		return usagef("--count must be at least 1")
	case c.replay < 0:
		return usagef("--replay %v is negative", c.replay)
	case c.replay > 0:
		opts = append(opts, gossip.WithReplay(c.replay))
	}
	s, err := startSession(cmd, &c.nodeFlags, name, opts...)
	if err != nil {
		return err
	}
	defer s.close()
	sub, err := s.subscribe()
	if err != nil {
		return err
	}

	// After a signal we go on printing until the node has ended the subscription,
	// because publishers have been told that we have those messages.
	ctx, stop := context.WithCancel(cmd.Context())
	events := make(chan gossip.Event, readAhead)
	reading, stopReading := context.WithCancel(force)
	var wg sync.WaitGroup
	var shutdownErr error
	wg.Go(func() { forward(reading, sub, events) })
	wg.Go(func() {
		awaitHangup(ctx, cmd.OutOrStdout())
		shutdownErr = s.shutdown(force)
	})

	err = c.print(events, cmd.OutOrStdout(), s.console)
	stopReading()
	stop()
	wg.Wait()
	if err != nil && !isBrokenPipe(err) {
		return fmt.Errorf("cannot print: %w", err)
	}
	return shutdownErr
}

// forward closes events when the subscription or ctx has ended.
func forward(ctx context.Context, sub subscription, events chan<- gossip.Event) {
	defer close(events)
	defer sub.Close()
	for event, err := range sub.Events(ctx) {
		if err != nil {
			return
		}
		select {
		case events <- event:
		case <-ctx.Done():
			return
		}
	}
}

// print returns when events ends, the count is reached, or stdout fails.
func (c *subCommand) print(events <-chan gossip.Event, stdout io.Writer, stderr *console) error {
	out := bufio.NewWriterSize(stdout, outputBufferSize)
	escape := isTerminal(stdout)
	var printed uint64
	for event := range events {
		m, isMessage := event.(*gossip.Message)
		line := out.AvailableBuffer()
		switch {
		case c.json:
			line = appendJSON(line, event)
		case !isMessage:
			stderr.event(event)
		case escape:
			line = append(appendEscaped(line, m.Data), '\n')
		default:
			line = append(append(line, m.Data...), '\n')
		}
		if _, err := out.Write(line); err != nil {
			return err
		}
		if isMessage {
			if printed++; printed == c.count {
				break
			}
		}
		if len(events) == 0 {
			if err := out.Flush(); err != nil {
				return err
			}
		}
	}
	return out.Flush()
}
