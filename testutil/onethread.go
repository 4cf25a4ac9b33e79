package testutil

import (
	"runtime"
	"sync"
)

// oneThread keeps the race detector alive under synctest. The runtime fires a timer
// that is already due on its caller's thread, but with one detector context for the
// whole bubble, which two threads at once corrupt. QUIC sets such timers constantly.
// See https://github.com/golang/go/issues/78156.
var oneThread threadLimit

// A threadLimit keeps GOMAXPROCS at 1 for as long as anyone holds it.
type threadLimit struct {
	mu      sync.Mutex
	holders int
	before  int
}

func (l *threadLimit) hold() (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.holders++; l.holders == 1 {
		l.before = runtime.GOMAXPROCS(1)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.holders--; l.holders == 0 {
			runtime.GOMAXPROCS(l.before)
		}
	}
}
