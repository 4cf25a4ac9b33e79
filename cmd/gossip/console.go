package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const eraseLine = "\r\x1b[K"

// console writes lines for a person to read. They may quote a peer, so they are
// always escaped. It is safe for concurrent use.
type console struct {
	mu     sync.Mutex
	w      io.Writer
	status string // stands below the lines
}

func newConsole(w io.Writer) *console { return &console{w: w} }

// printf writes one line.
func (c *console) printf(format string, args ...any) {
	line := append(appendEscaped(nil, fmt.Appendf(nil, format, args...)), '\n')
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.status != "" {
		line = fmt.Appendf(nil, "%s%s%s", eraseLine, line, c.status)
	}
	_, _ = c.w.Write(line) // there is nowhere to report that the console is gone
}

// setStatus replaces the last line of a terminal. An empty text removes it.
func (c *console) setStatus(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if text != c.status {
		c.status = text
		_, _ = io.WriteString(c.w, eraseLine+text) // as in printf
	}
}

// lines writes a text that has line breaks of its own.
func (c *console) lines(text string) {
	for line := range strings.Lines(text) {
		c.printf("%s", strings.TrimSuffix(line, "\n"))
	}
}

// redirect sends later lines to w, until restore is called.
func (c *console) redirect(w io.Writer) (restore func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous := c.w
	c.w = w
	return func() { c.redirect(previous) }
}

// event writes what describeEvent has to say.
func (c *console) event(event gossip.Event) {
	if text := describeEvent(event); text != "" {
		c.printf("%s", text)
	}
}

// describeEvent puts a gap or a change of neighbors in words. It is empty for other events.
func describeEvent(event gossip.Event) string {
	switch e := event.(type) {
	case *gossip.Gap:
		return fmt.Sprintf("gap: %s (%s)", describeGap(e), e.Reason)
	case *gossip.NeighborUp:
		return fmt.Sprintf("neighbor up: %s", e.Peer)
	case *gossip.NeighborDown:
		if e.Err != nil {
			return fmt.Sprintf("neighbor down: %s (%s: %v)", e.Peer, e.Reason, e.Err)
		}
		return fmt.Sprintf("neighbor down: %s (%s)", e.Peer, e.Reason)
	}
	return ""
}

func describeGap(g *gossip.Gap) string {
	count, from := plural(g.Count, "message"), cmp.Or(g.From.String(), "several publishers")
	switch {
	case g.Reason != gossip.GapUncertain:
		return fmt.Sprintf("missed %s from %s", count, from)
	case g.Count == 0:
		return "may have missed messages from unknown publishers"
	}
	return fmt.Sprintf("may have missed up to %s from %s", count, from)
}

func plural[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func isTerminal(stream any) bool {
	f, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// isControl reports whether r would command a terminal, break the line or turn
// the direction of the text around it.
func isControl(r rune) bool {
	if r < utf8.RuneSelf {
		return r != '\t' && unicode.IsControl(r)
	}
	return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control)
}

// appendEscaped appends text with its control characters, and any bytes that
// are not UTF-8, spelled as in Go source.
func appendEscaped(b, text []byte) []byte {
	for len(text) > 0 {
		r, size := utf8.DecodeRune(text)
		if isControl(r) || r == utf8.RuneError && size == 1 {
			b = append(b, strings.Trim(strconv.QuoteToASCII(string(text[:size])), `"`)...)
		} else {
			b = append(b, text[:size]...)
		}
		text = text[size:]
	}
	return b
}
