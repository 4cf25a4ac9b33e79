package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

// launchOnTerminal starts a process whose stdin and stdout are a pseudo-terminal.
// It returns the other end, where writing is typing.
func launchOnTerminal(t *testing.T, args ...string) (*process, *os.File) {
	return launchWithTerminal(t, func(p *process, terminal *os.File) { p.Stdin, p.Stdout = terminal, terminal }, args...)
}

// launchWithTerminal lets attach say which streams are the terminal. The screen is the process's stdout transcript.
func launchWithTerminal(t *testing.T, attach func(*process, *os.File), args ...string) (*process, *os.File) {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	noError(t, err)
	noError(t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	noError(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	noError(t, err)
	defer terminal.Close()

	var screen sync.WaitGroup
	t.Cleanup(func() {
		screen.Wait()
		master.Close()
	})
	p := prepare(t, args...)
	attach(p, terminal)
	p.start()
	screen.Go(func() { _, _ = io.Copy(&p.stdout, master) }) // fails when the process ends
	return p, master
}

func TestSubEscapesControlCharactersOnATerminal(t *testing.T) {
	sub, _ := launchOnTerminal(t, "sub", "t")
	launch(t, "pub", "t", "é\x1b[2J\nfake", "--peer", sub.addr()).exits(0)
	sub.stdout.await(t, "fake\r\n")
	sub.printed(`é\x1b[2J\nfake` + "\r\n")
}

func TestChatKeepsTheTypedLineAndRestoresTheTerminal(t *testing.T) {
	chat, keyboard := launchOnTerminal(t, "chat", "t")
	sub := launch(t, "sub", "t", "--count", "2", "--peer", chat.addr())
	sub.stderr.await(t, "neighbor up")
	press := func(keys string) {
		_, err := keyboard.WriteString(keys)
		noError(t, err)
	}

	chat.stdout.await(t, `\(you\): `)
	press("half a")
	chat.stdout.await(t, "half a")
	pub := launch(t, "pub", "t", "sorry to interrupt", "--peer", chat.addr()).exits(0)
	chat.stdout.await(t, pub.id()[len(pub.id())-shortIDLength:]+`: sorry to interrupt\r\n\w+ \(you\): half a`)
	sub.stdout.await(t, "interrupt")
	press(" line\r\x03")
	chat.exits(0)
	sub.exits(0).printed("sorry to interrupt\nhalf a line\n")

	mode, err := unix.IoctlGetTermios(int(keyboard.Fd()), unix.TCGETS)
	noError(t, err)
	if mode.Lflag&unix.ECHO == 0 || mode.Lflag&unix.ICANON == 0 {
		t.Error("the terminal was left in raw mode")
	}
}

func TestChatShowsNamesBehindTheirKeysOnATerminal(t *testing.T) {
	ann, keyboard := launchOnTerminal(t, "chat", "t", "--name", "Ann")
	ann.stdout.await(t, `\w{8} "Ann" \(you\): `)
	bob, bobIn := launchInteractive(t, "chat", "t", "--name", "Bob", "--peer", ann.addr())
	ann.stdout.await(t, `\* `+bob.id()+` "Bob" is here\r\n`)
	typeIn(t, bobIn, "hello\n")
	ann.stdout.await(t, bob.id()[len(bob.id())-shortIDLength:]+` "Bob": hello\r\n`)
	typeIn(t, keyboard, " /Who\r")
	ann.stdout.await(t, `\*   `+ann.id()+` "Ann" \(you\)\r\n`)
	typeIn(t, keyboard, "\x04")
	ann.exits(0)
	bob.stderr.await(t, `"Ann" has left`)
	bob.printed(bob.id() + ": hello\n")
}

func TestChatDoesNotFailForAFarewellThatNobodyConfirms(t *testing.T) {
	t.Parallel()
	frozen, _ := launchInteractive(t, "chat", "t")
	chat, stdin := launchInteractive(t, "chat", "t", "--peer", frozen.addr())
	chat.stderr.await(t, "is here")
	noError(t, frozen.Process.Signal(unix.SIGSTOP))
	noError(t, stdin.Close())
	chat.exits(0)
}

func TestServeDoesNotFailForAChatThatIsFrozen(t *testing.T) {
	t.Parallel()
	hub := launch(t, "serve", "t")
	frozen, _ := launchInteractive(t, "chat", "t", "--peer", hub.addr())
	frozen.stderr.await(t, "neighbor up")
	chat, _ := launchInteractive(t, "chat", "t", "--peer", hub.addr())
	chat.stderr.await(t, "is here")
	noError(t, frozen.Process.Signal(unix.SIGSTOP))
	noError(t, hub.Process.Signal(unix.SIGTERM))
	hub.exits(0)
}
