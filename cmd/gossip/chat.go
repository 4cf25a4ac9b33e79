package main

import (
	"context"
	"fmt"
	"io"
	"iter"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/presence"
)

type chatCommand struct {
	nodeFlags
	name string
}

func newChatCommand(force context.Context) *cobra.Command {
	var c chatCommand
	cmd := &cobra.Command{
		Use:   "chat TOPIC",
		Short: "Publish what you type, and show who says what",
		Long: `Publish each line that you type, and show each message behind its publisher's ID.
Arrivals and departures go to stderr, as does the answer to the line /who.

Ctrl-D or Ctrl-C leaves, once what you said is confirmed.`,
		Example: `  gossip chat lobby --name Ann
  gossip chat lobby --name Bob --peer "$ADDR" --key me.key`,
		Args: c.topicArgs(false),
		RunE: func(cmd *cobra.Command, args []string) error { return c.run(force, cmd, args[0]) },
	}
	cmd.Flags().StringVar(&c.name, "name", "", "have others show `NAME` beside our ID")
	c.store.register(cmd)
	c.register(cmd)
	c.registerBridged(cmd)
	return cmd
}

func (c *chatCommand) run(force context.Context, cmd *cobra.Command, topic string) error {
	name, err := parseName(c.name)
	if err != nil {
		return usagef("--name %w", err)
	}
	room, err := enterRoom(cmd, &c.nodeFlags, topic, name)
	if err != nil {
		return err
	}
	defer room.close()
	sub, err := room.subscribe()
	if err != nil {
		return err
	}
	defer sub.Close()

	items, closeEditor := lineItems(cmd.InOrStdin()), func() {}
	if isTerminal(cmd.InOrStdin()) && isTerminal(cmd.OutOrStdout()) {
		if items, closeEditor, err = room.openEditor(os.Stdin, os.Stdout, name); err != nil {
			return err
		}
	}

	ctx, stop := context.WithCancel(cmd.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	wg.Go(func() { room.show(force, sub) })
	wg.Go(func() { room.showPresence(force) })
	wg.Go(func() {
		awaitHangup(ctx, cmd.OutOrStdout())
		stop()
	})

	p := &publisher{session: room.session}
	p.consume(ctx, room.obey(items))
	closeEditor()
	giveUp := force
	if room.editing && cmd.Context().Err() == nil {
		// The editor took the first Ctrl-C as a key, so the next is the first signal.
		giveUp = cmd.Context()
	}
	leaveGroups(giveUp, room.group)
	return p.finish(giveUp)
}

// chatRoom is what the user of chat sees.
type chatRoom struct {
	*session
	screen  *console
	editing bool // on a terminal, where our own lines are on the screen already

	group   *presence.Group
	people  *people
	listDue time.Time // when the list should have come, if we were given a peer
}

func (r *chatRoom) show(ctx context.Context, sub subscription) {
	for event, err := range sub.Events(ctx) {
		if err != nil {
			return
		}
		m, isMessage := event.(*gossip.Message)
		if !isMessage {
			r.console.event(event)
			continue
		}
		switch speaker := r.people.speaker(m.From); {
		case !r.editing:
			r.screen.printf("%s: %s", m.From, m.Data)
		case m.From != r.host.ID():
			r.screen.printf("%s: %s", speaker, m.Data)
		}
	}
}

// openEditor takes over the terminal, so that what arrives is written above the
// line being typed and not into it. It returns those lines.
func (r *chatRoom) openEditor(in, out *os.File, name string) (lines iter.Seq[item], closeEditor func(), err error) {
	cooked, err := term.MakeRaw(int(in.Fd()))
	if err != nil {
		return nil, nil, fmt.Errorf("cannot set up the terminal: %w", err)
	}
	editor := term.NewTerminal(struct {
		io.Reader
		io.Writer
	}{in, out}, withName(shortID(r.host.ID()), []byte(name))+" (you): ")
	r.editing = true
	restoreScreen, restoreConsole := r.screen.redirect(editor), r.console.redirect(editor)

	lines = func(yield func(item) bool) {
		for number := 1; ; number++ {
			if width, height, err := term.GetSize(int(out.Fd())); err == nil && width > 0 {
				_ = editor.SetSize(width, height) // if it cannot write, ReadLine fails too
			}
			line, err := editor.ReadLine()
			if err == io.EOF {
				return
			}
			if line == "" && err == nil {
				continue
			}
			if !yield(item{kind: "line", number: number, data: []byte(line), err: err}) || err != nil {
				return
			}
		}
	}
	return lines, func() {
		fmt.Fprint(out, eraseLine) // the prompt
		if err := term.Restore(int(in.Fd()), cooked); err != nil {
			r.console.printf("cannot restore the terminal: %v", err)
		}
		restoreScreen()
		restoreConsole()
	}, nil
}
