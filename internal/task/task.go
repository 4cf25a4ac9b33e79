// Package task owns goroutines and timers, and wakes those who wait. It knows
// nothing of the protocol, and imports nothing of the module.
package task

import (
	"context"
	"sync"
	"time"
)

// A Group owns a node's goroutines. It differs from a sync.WaitGroup in that its
// wait has a bound, and tasks may start during it.
type Group struct {
	mu      sync.Mutex
	running int
	idle    Signal
}

// Run counts the caller's goroutine as a task while it runs f.
func (g *Group) Run(f func()) {
	g.enter()
	defer g.exit()
	f()
}

// Go runs f on a new goroutine.
func (g *Group) Go(f func()) {
	g.enter()
	go func() {
		defer g.exit()
		f()
	}()
}

// After runs f once d has passed. Until then it is no task, and costs no goroutine.
func (g *Group) After(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() { g.Run(f) })
}

func (g *Group) enter() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running++
}

func (g *Group) exit() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.running--; g.running == 0 {
		g.idle.Notify()
	}
}

// Wait reports whether every task ended within the limit.
func (g *Group) Wait(limit time.Duration) bool {
	g.mu.Lock()
	if g.running == 0 {
		g.mu.Unlock()
		return true
	}
	idle := g.idle.Next()
	g.mu.Unlock()
	select {
	case <-idle:
		return true
	case <-time.After(limit):
		return false
	}
}

// A Signal wakes everyone who waits for a change. Its owner's lock guards it.
type Signal struct{ ch chan struct{} }

// Next returns a channel that the next Notify closes.
func (s *Signal) Next() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

// Notify wakes those who have called Next.
func (s *Signal) Notify() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// Await waits for done, and prefers it if ctx has ended too.
func Await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Stop stops a timer that may be nil.
func Stop(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}
