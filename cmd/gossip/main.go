// Command gossip publishes to and reads from gossip topics, bridges them to
// libp2p pubsub, and shows the library at work. docs/command.md is its manual.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const (
	exitFailure = 1
	exitUsage   = 2

	// forceTimeout is how long a forced command has to say what it lost. It may
	// never do so: nothing interrupts a write to a full pipe.
	forceTimeout = 2 * time.Second
)

func main() {
	// A closed stdout should be an error to handle, not sudden death.
	signal.Ignore(syscall.SIGPIPE)
	stop, force := watchSignals()
	os.Exit(execute(stop, newRootCommand(force)))
}

// watchSignals returns the contexts that the first and the second signal end.
func watchSignals() (stop, force context.Context) {
	stop, onFirst := context.WithCancel(context.Background())
	force, onSecond := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		onFirst()
		<-signals
		onSecond()
		time.Sleep(forceTimeout)
		os.Exit(exitFailure)
	}()
	return stop, force
}

// execute runs the command line and returns the exit status.
func execute(ctx context.Context, root *cobra.Command) int {
	parsed := false
	root.PersistentPreRun = func(*cobra.Command, []string) { parsed = true }
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	newConsole(root.ErrOrStderr()).lines("gossip: " + err.Error())
	if _, usage := errors.AsType[usageError](err); parsed && !usage {
		return exitFailure
	}
	root.PrintErrf("Run '%s --help' for usage.\n", cmd.CommandPath())
	return exitUsage
}

// usageError is a fault in the command line that cobra cannot see.
type usageError struct{ error }

func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}

func newRootCommand(force context.Context) *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "gossip",
		Short: "Signed topic gossip between libp2p hosts",
		Example: `  # See a swarm at work
  gossip demo

  # Read a topic; this prints the address that others join through
  gossip sub news

  # In another terminal
  gossip pub news hello --peer /ip4/127.0.0.1/tcp/PORT/p2p/ID`,
		Version:       fmt.Sprintf("%s (protocol %s)", version(), gossip.ProtocolID),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(subcommands(force)...)
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
