package testutil

import (
	"testing"
	"testing/synctest"
	"time"
)

const pollInterval = 5 * time.Millisecond

// Run runs test as a subtest for each transport, with [Simnet] under
// [synctest.Test].
func Run(t *testing.T, test func(*testing.T, Transport), transports ...Transport) {
	t.Helper()
	if len(transports) == 0 {
		t.Fatal("testutil: Run needs at least one transport")
	}
	for _, transport := range transports {
		t.Run(string(transport), func(t *testing.T) {
			if transport == Simnet {
				synctest.Test(t, func(t *testing.T) { test(t, transport) })
			} else {
				test(t, transport)
			}
		})
	}
}

// Eventually polls check until it returns nil. If that takes longer than
// within, it ends the test with the last error.
func Eventually(t TB, within time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(within)
	for {
		late := !time.Now().Before(deadline)
		err := check()
		if err == nil {
			return
		}
		if late {
			t.Fatalf("after %v: %v", within, err)
			return
		}
		time.Sleep(pollInterval)
	}
}
