package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// journalVariable turns the test binary into the exact reader, and names its journal.
const journalVariable = "GOSSIP_TEST_JOURNAL"

// A commit is a line of the journal: some events, and the cursor after them.
// It counts only with its line break, which makes it atomic.
type commit struct {
	Events []byte // as from sub --json
	Cursor gossip.Cursor
}

// readJournal returns the committed events, the last cursor, and where that ends.
func readJournal(path string) (all commit, size int, err error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return all, 0, err
	}
	size = bytes.LastIndexByte(text, '\n') + 1
	for line := range bytes.Lines(text[:size]) {
		var c commit
		if err := json.Unmarshal(line, &c); err != nil {
			return all, 0, err
		}
		all = commit{append(all.Events, c.Events...), c.Cursor}
	}
	return all, size, nil
}

// runExactReader is an application that saves its work and its cursor in one transaction.
// It has a new identity on each run, and returns only if it fails.
func runExactReader(path, addr string) error {
	journal, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	past, size, err := readJournal(path)
	if err != nil {
		return err
	}
	contact, err := peer.AddrInfoFromString(addr)
	if err := errors.Join(err, os.Truncate(path, int64(size))); err != nil {
		return err
	}
	h, err := newHost(libp2p.DisableMetrics(), libp2p.ListenAddrs(defaultListenAddrs[0]))
	if err != nil {
		return err
	}
	node, err := gossip.New(h)
	if err != nil {
		return err
	}
	topic, err := node.Join("t", gossip.WithBootstrap(*contact), gossip.WithResume(past.Cursor))
	if err != nil {
		return err
	}
	sub, err := topic.Subscribe()
	for due := true; err == nil; {
		var events []byte
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		for event, err := range sub.Events(ctx) {
			if err != nil {
				break
			}
			if events, due = appendJSON(events, event), true; rand.N(16) == 0 { // so also inside a batch
				break
			}
		}
		if cancel(); due {
			err, due = json.NewEncoder(journal).Encode(commit{events, sub.Cursor()}), false
		}
	}
	return err
}
