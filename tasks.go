package gossip

import (
	"sync"
	"time"
)

// tasks owns a node's goroutines. It differs from a sync.WaitGroup in that its
// wait has a bound, and tasks may start during it.
type tasks struct {
	mu      sync.Mutex
	running int
	idle    signal
}

func (t *tasks) enter() {
	t.mu.Lock()
	t.running++
	t.mu.Unlock()
}

func (t *tasks) exit() {
	t.mu.Lock()
	if t.running--; t.running == 0 {
		t.idle.notify()
	}
	t.mu.Unlock()
}

func (t *tasks) spawn(f func()) {
	t.enter()
	go func() {
		defer t.exit()
		f()
	}()
}

func (t *tasks) after(d time.Duration, f func()) *time.Timer {
	return time.AfterFunc(d, func() {
		t.enter()
		defer t.exit()
		f()
	})
}

// wait reports whether every task ended within the limit.
func (t *tasks) wait(limit time.Duration) bool {
	t.mu.Lock()
	if t.running == 0 {
		t.mu.Unlock()
		return true
	}
	idle := t.idle.next()
	t.mu.Unlock()
	select {
	case <-idle:
		return true
	case <-time.After(limit):
		return false
	}
}

// A signal wakes everyone who waits for a change. Its owner's lock guards it.
type signal struct{ ch chan struct{} }

// next returns a channel that the next notify closes.
func (s *signal) next() <-chan struct{} {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	return s.ch
}

func (s *signal) notify() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

func stopTimer(t *time.Timer) {
	if t != nil {
		t.Stop()
	}
}
