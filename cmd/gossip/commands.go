package main

import (
	"context"

	"github.com/spf13/cobra"
)

// subcommands lists the commands in the order of the help text. The first
// signal ends a command's own context, and the second ends force.
func subcommands(force context.Context) []*cobra.Command {
	return []*cobra.Command{
		newDemoCommand(),
		newSubCommand(force),
		newPubCommand(force),
		newChatCommand(force),
		newServeCommand(force),
		newBridgeCommand(force),
		newStatusCommand(),
		newSecretCommand(),
		newSimCommand(),
	}
}
