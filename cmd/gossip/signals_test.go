//go:build unix

package main

import (
	"context"
	"io"
	"os"
	"runtime"
	"strings"
	"syscall"
	"testing"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

func (p *process) signal(sig os.Signal) *process {
	p.t.Helper()
	noError(p.t, p.Process.Signal(sig))
	return p
}

func TestFirstSignalLeavesGracefullyAndPrintsAllThatWasConfirmed(t *testing.T) {
	input := strings.Repeat("a line that fills the pipe\n", 20_000)
	for _, sig := range []os.Signal{os.Interrupt, syscall.SIGTERM} {
		sub := prepare(t, "sub", "t")
		sub.Stdout = nil
		unread, err := sub.StdoutPipe()
		noError(t, err)
		sub.start()
		launchWithInput(t, input, "pub", "t", "--peer", sub.addr()).exits(0)
		witness := launch(t, "sub", "t", "--peer", sub.addr())
		witness.stderr.await(t, "neighbor up")

		sub.signal(sig)
		witness.stderr.await(t, "neighbor down: "+sub.id()+` \(left\)`)
		_, err = io.Copy(&sub.stdout, unread)
		noError(t, err)
		sub.exits(0).printed(input)
	}
}

func TestSignalWhilePubWaitsForInputIsNoFailure(t *testing.T) {
	sub := launch(t, "sub", "t")
	pub, stdin := launchInteractive(t, "pub", "t", "--peer", sub.addr())
	_, err := io.WriteString(stdin, "all there is\n")
	noError(t, err)
	sub.stdout.await(t, "all there is")
	pub.signal(os.Interrupt).exits(0)
}

func TestSignalWithInputLeftIsAFailure(t *testing.T) {
	pub := launchWithInput(t, "a\nb\n", "pub", "t")
	pub.addr()
	pub.signal(os.Interrupt).exits(1, "2 of 2 messages not confirmed", "interrupted")
}

func TestSignalInTheMiddleOfAMessageIsAFailure(t *testing.T) {
	sub := launch(t, "sub", "t")
	lines, stdin := launchInteractive(t, "pub", "t", "--peer", sub.addr())
	_, err := io.WriteString(stdin, "whole\nhalf a li")
	noError(t, err)
	sub.stdout.await(t, "whole")
	lines.signal(syscall.SIGTERM).exits(1, "1 of 2 messages not confirmed", "interrupted")

	raw, _ := launchInteractive(t, "pub", "t", "--raw", "--peer", sub.addr())
	raw.addr()
	raw.signal(syscall.SIGTERM).exits(1, "1 of 1 message not confirmed", "interrupted")
}

func TestSecondSignalForcesTheEndAndCountsTheLoss(t *testing.T) {
	t.Parallel()
	validating := make(chan struct{})
	addr := libraryPeer(t, gossip.WithValidator(func(context.Context, *gossip.Message) error {
		close(validating)
		<-t.Context().Done()
		return nil
	}))
	pub, stdin := launchInteractive(t, "pub", "t", "--peer", addr)
	_, err := io.WriteString(stdin, "never confirmed\n")
	noError(t, err)
	<-validating

	pub.signal(os.Interrupt).stderr.await(t, "Ctrl-C twice")
	pub.signal(os.Interrupt).exits(1, "1 of 1 message not confirmed", "interrupted twice")
}

func TestSecondSignalEndsASubThatCannotPrint(t *testing.T) {
	t.Parallel()
	sub := prepare(t, "sub", "t")
	sub.Stdout = nil
	_, err := sub.StdoutPipe()
	noError(t, err)
	sub.start()
	launchWithInput(t, strings.Repeat("x", maxMessageSize), "pub", "t", "--peer", sub.addr()).exits(0)
	sub.signal(os.Interrupt).signal(syscall.SIGTERM).exits(1)
}

func TestClosedStdoutEndsSubGracefully(t *testing.T) {
	witness := launch(t, "sub", "t")
	sub := prepare(t, "sub", "t", "--peer", witness.addr())
	sub.Stdout = nil
	stdout, err := sub.StdoutPipe()
	noError(t, err)
	sub.start().stderr.await(t, "neighbor up")

	noError(t, stdout.Close())
	if runtime.GOOS != "linux" { // where poll stays silent, the next write tells
		launch(t, "pub", "t", "anyone?", "--peer", witness.addr()).exits(0)
	}
	sub.exits(0)
	witness.stderr.await(t, "neighbor down: "+sub.id()+` \(left\)`)
}

func TestSignalledGatewaySendsItsQueueFirst(t *testing.T) {
	t.Parallel()
	west, east := launchGateways(t, "--pace", "100ms")
	sub := launch(t, "sub", "t", "--bridged", "--count", "5", "--peer", east.addr())
	sub.stderr.await(t, "neighbor up")

	launch(t, "pub", "t", "1", "2", "3", "4", "5", "--bridged", "--peer", west.addr()).exits(0)
	west.signal(syscall.SIGTERM).exits(0, "0 messages to the swarm and 5 to pubsub peers")
	sub.exits(0).printed("1\n2\n3\n4\n5\n")
}
