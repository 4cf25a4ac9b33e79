package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// progressInterval is also how long a catch-up must take to be shown at all.
const progressInterval = time.Second

// catchUp follows a subscription through the past.
type catchUp struct {
	messages atomic.Uint64
	reached  atomic.Int64 // the last message's time, in Unix milliseconds
	done     chan struct{}
}

func newCatchUp() *catchUp { return &catchUp{done: make(chan struct{})} }

func (c *catchUp) note(event gossip.Event) {
	switch e := event.(type) {
	case *gossip.Message:
		c.reached.Store(e.Time.UnixMilli())
		c.messages.Add(1)
	case *gossip.CaughtUp:
		close(c.done)
	}
}

// show returns when the catch-up or ctx ends. Unless inPlace is set, it writes whole
// lines, which do not get mixed up with other output on the same terminal.
func (c *catchUp) show(ctx context.Context, out *console, inPlace bool) {
	defer out.setStatus("")
	ticks := time.Tick(progressInterval)
	for shown := ""; ; {
		select {
		case <-ticks:
		case <-c.done:
			if shown != "" {
				out.printf("caught up after %s", plural(c.messages.Load(), "message"))
			}
			return
		case <-ctx.Done():
			return
		}
		status := "catching up: no message yet"
		if n := c.messages.Load(); n > 0 {
			behind := max(0, time.Since(time.UnixMilli(c.reached.Load()))).Round(time.Second)
			status = fmt.Sprintf("catching up: %s, %v behind", plural(n, "message"), duration(max(behind, time.Second)))
		}
		if inPlace {
			out.setStatus(status)
		} else if status != shown {
			out.printf("%s", status)
		}
		shown = status
	}
}
