package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/golibp2pgossip/go-libp2p-gossip/presence"
)

type serveCommand struct{ nodeFlags }

func newServeCommand(force context.Context) *cobra.Command {
	var c serveCommand
	cmd := &cobra.Command{
		Use:   "serve TOPIC...",
		Short: "Be a bootstrap peer, relay and archive for topics",
		Long: `Be a member of each topic, and print no messages. Others join through it, and it
passes on their messages and the list of who chats. Gaps and neighbor changes go to stderr.

With --store it also keeps the messages on disk, confirms them to 'pub --durable',
and serves them to 'sub --state' and 'sub --replay'.`,
		Example: `  # With a key and a port, the address stays the same after a restart
  gossip serve news orders --key serve.key --listen /ip4/0.0.0.0/tcp/4001

  gossip serve orders --store ./archive --retain 30d --retain-size 50GB`,
		Args: c.topicArgs(true),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(force, cmd, args) },
	}
	c.store.register(cmd)
	c.register(cmd)
	c.registerBridged(cmd)
	return cmd
}

func (c *serveCommand) run(force context.Context, cmd *cobra.Command, names []string) error {
	for i, name := range names {
		if slices.Contains(names[:i], name) {
			return usagef("topic %q is named twice", name)
		}
	}
	s, err := startSession(cmd, &c.nodeFlags, names)
	if err != nil {
		return err
	}
	var readers sync.WaitGroup
	defer readers.Wait()
	defer s.close()
	s.hasPresence.Store(true)
	var groups []*presence.Group
	for _, t := range s.topics {
		group, err := presence.Serve(s.host, s.node, t.groupName(), s.entry...)
		if err != nil {
			return err
		}
		groups = append(groups, group)
		sub, err := t.subscribe()
		if err != nil {
			return err
		}
		readers.Go(func() {
			for event, err := range sub.Events(force) {
				if err != nil {
					return
				}
				if text := describeEvent(event); text != "" {
					s.console.printf("%s: %s", t.name, text)
				}
			}
		})
	}
	if c.store.dir != "" && isTerminal(cmd.ErrOrStderr()) {
		showFetching(cmd.Context(), s)
	}
	<-cmd.Context().Done()
	leaveGroups(force, groups...)
	return s.shutdown(force)
}

// showFetching shows the store getting what it has missed, until ctx ends.
func showFetching(ctx context.Context, s *session) {
	defer s.console.setStatus("")
	var before uint64
	for ticks := time.Tick(progressInterval); ; {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
		var fetched uint64
		for _, t := range s.node.Stats().PerTopic {
			fetched += t.Fetched
		}
		status := ""
		if fetched > before {
			status = fmt.Sprintf("catching up: %s fetched", plural(fetched, "message"))
		}
		s.console.setStatus(status)
		before = fetched
	}
}
