package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const (
	// readAhead lets a burst of events share one write.
	readAhead = 256
	// A cursor is saved at most once in saveInterval, so its cost does not grow with the rate.
	// On a quiet topic it is saved too, since it also says until when nothing was missed.
	saveInterval     = 250 * time.Millisecond
	idleSaveInterval = 30 * time.Second
)

type subCommand struct {
	nodeFlags
	count  uint64
	json   bool
	replay duration
	state  string
}

func newSubCommand(force context.Context) *cobra.Command {
	var c subCommand
	cmd := &cobra.Command{
		Use:   "sub TOPIC",
		Short: "Print the messages of a topic",
		Long: `Print the messages of a topic, one payload per line.

Gaps and neighbor changes go to stderr. Control characters are escaped on a
terminal, and untouched in a pipe or a file.

With --state, each run goes on where the last one stopped. After a graceful end no
line is repeated. After a kill some may be, and none is lost.`,
		Example: `  # Start a topic; others join through an address that this prints
  gossip sub news

  # Print ten messages, starting a minute ago, with their publishers
  gossip sub news --peer "$ADDR" --replay 1m --count 10 --json

  # Miss nothing between runs, as far as a member holds it
  gossip sub orders --peer "$ADDR" --state orders.state >> orders.log`,
		Args: c.topicArgs(false),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(force, cmd, args[0]) },
	}
	cmd.Flags().Uint64Var(&c.count, "count", 0, "exit after `N` messages")
	cmd.Flags().BoolVar(&c.json, "json", false, "print every event as a JSON object on stdout, without loss")
	cmd.Flags().Var(&c.replay, "replay", "also get what members hold from the last `DURATION`, such as 30s or 2d")
	cmd.Flags().StringVar(&c.state, "state", "", "keep the position in `FILE`, and resume from it, ignoring --replay")
	c.store.register(cmd)
	c.register(cmd)
	c.registerBridged(cmd)
	return cmd
}

func (c *subCommand) run(force context.Context, cmd *cobra.Command, name string) error {
	switch {
	case c.count == 0 && cmd.Flags().Changed("count"):
		return usagef("--count must be at least 1")
	case c.replay < 0:
		return usagef("--replay %v is negative", c.replay)
	case c.state == "" && cmd.Flags().Changed("state"):
		return usagef("--state has no file name")
	}
	state := new(stateFile)
	if c.state != "" {
		var err error
		if state, err = readState(c.state); err != nil {
			return fmt.Errorf("--state: %w", err)
		}
	}
	resumes := len(state.cursor) > 0
	start := gossip.WithReplay(time.Duration(c.replay))
	if resumes {
		start = gossip.WithResume(state.cursor)
	}
	s, err := startSession(cmd, &c.nodeFlags, []string{name}, start)
	if _, refused := errors.AsType[cursorError](err); refused {
		return fmt.Errorf("--state: %w\n%s is left as it is; to start afresh, name a file that does not exist", err, c.state)
	}
	if err != nil {
		return err
	}
	defer s.close()
	sub, err := s.subscribe()
	if err != nil {
		return err
	}

	out := newPrinter(cmd.OutOrStdout(), s.console, c.json)
	if c.state != "" {
		// The start is a position too: a kill before the first message must not move it.
		if err := state.save(sub.Cursor()); err != nil {
			return err
		}
		out.keepState(state, resumes)
	}

	// After a signal we go on printing until the node has ended the subscription,
	// because publishers have been told that we have those messages.
	ctx, stop := context.WithCancel(cmd.Context())
	entries := make(chan entry, readAhead)
	reading, stopReading := context.WithCancel(force)
	var wg sync.WaitGroup
	var shutdownErr error
	if (resumes || c.replay > 0) && isTerminal(cmd.ErrOrStderr()) {
		out.catchUp = newCatchUp()
		wg.Go(func() { out.catchUp.show(ctx, s.console, !mayReachTerminal(cmd.OutOrStdout())) })
	}
	wg.Go(func() { c.forward(reading, sub, entries) })
	wg.Go(func() {
		awaitHangup(ctx, cmd.OutOrStdout())
		shutdownErr = s.shutdown(force)
	})

	err = out.print(entries)
	stopReading()
	stop()
	wg.Wait()
	if err != nil && !isBrokenPipe(err) {
		return err
	}
	return shutdownErr
}

// mayReachTerminal counts pipes, since whatever reads them may print too.
func mayReachTerminal(stream any) bool {
	if f, ok := stream.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode()&os.ModeNamedPipe != 0 {
			return true
		}
	}
	return isTerminal(stream)
}

// forward closes entries when the subscription or ctx has ended, or the count is reached.
// With --state it puts cursors among the events, and one after the last.
func (c *subCommand) forward(ctx context.Context, sub subscription, entries chan<- entry) {
	defer close(entries)
	defer sub.Close()
	send := func(e entry) bool {
		select {
		case entries <- e:
			return true
		case <-ctx.Done():
			return false
		}
	}
	var messages uint64
	for more, savedAt := true, time.Now(); more; {
		period, cancel := context.WithCancel(ctx)
		if c.state != "" {
			time.AfterFunc(saveInterval, cancel)
		}
		more = false
		moved := false
		for event, err := range sub.Events(period) {
			if err != nil {
				more = ctx.Err() == nil
				break
			}
			if moved = true; !send(entry{event: event}) {
				cancel()
				return // The cursor is past an event that will not be printed.
			}
			if _, isMessage := event.(*gossip.Message); isMessage {
				if messages++; messages == c.count {
					break
				}
			}
		}
		cancel()
		if c.state != "" && (moved || !more || time.Since(savedAt) >= idleSaveInterval) {
			more, savedAt = send(entry{cursor: sub.Cursor()}) && more, time.Now()
		}
	}
}
