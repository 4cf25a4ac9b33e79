package main

import (
	"fmt"
	"io"
	"os"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

const outputBufferSize = 64 << 10

// An entry is an event to print, or else the cursor after all earlier entries.
type entry struct {
	event  gossip.Event
	cursor gossip.Cursor
}

// printer is the output of sub. Each of its writes ends with a whole line.
type printer struct {
	stdout       io.Writer
	stderr       *console
	json, escape bool
	pending      []byte

	state   *stateFile // nil without --state
	file    *os.File   // stdout, if it must be synced before the state
	catchUp *catchUp   // nil unless it is shown
}

func newPrinter(stdout io.Writer, stderr *console, json bool) *printer {
	return &printer{stdout: stdout, stderr: stderr, json: json, escape: isTerminal(stdout)}
}

func (p *printer) keepState(state *stateFile, resumes bool) {
	p.state, p.file = state, regularFile(p.stdout)
	if resumes && p.file != nil && endsMidLine(p.file) {
		p.pending = append(p.pending, '\n') // or the fragment would spoil our first line
	}
}

// print returns when entries ends, or stdout or the state file fails.
func (p *printer) print(entries <-chan entry) error {
	for e := range entries {
		var err error
		if e.event == nil {
			err = p.save(e.cursor)
		} else if p.add(e.event); len(entries) == 0 || len(p.pending) >= outputBufferSize {
			err = p.flush()
		}
		if err != nil {
			return err
		}
	}
	return p.flush()
}

func (p *printer) add(event gossip.Event) {
	if p.catchUp != nil {
		p.catchUp.note(event)
	}
	m, isMessage := event.(*gossip.Message)
	_, caughtUp := event.(*gossip.CaughtUp)
	switch {
	case caughtUp && p.state == nil: // Parsers of a plain --replay do not expect it.
	case p.json:
		p.pending = appendJSON(p.pending, event)
	case !isMessage:
		p.stderr.event(event)
	case p.escape:
		p.pending = append(appendEscaped(p.pending, m.Data), '\n')
	default:
		p.pending = append(append(p.pending, m.Data...), '\n')
	}
}

func (p *printer) flush() error {
	if len(p.pending) == 0 {
		return nil
	}
	if _, err := p.stdout.Write(p.pending); err != nil {
		return fmt.Errorf("cannot print: %w", err)
	}
	p.pending = p.pending[:0]
	return nil
}

// save lets no cursor reach the disk before the lines that it has passed.
func (p *printer) save(cursor gossip.Cursor) error {
	if err := p.flush(); err != nil {
		return err
	}
	if p.file != nil {
		if err := p.file.Sync(); err != nil {
			return fmt.Errorf("cannot print: %w", err)
		}
	}
	return p.state.save(cursor)
}
