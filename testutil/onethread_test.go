//go:build race

package testutil_test

import (
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestRaceDetectorSurvivesDueTimersOnSimnet(t *testing.T) {
	threads := runtime.GOMAXPROCS(0)
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		testutil.NewNetwork(t, transport)
		testutil.NewNetwork(t, transport)
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				timer := time.NewTimer(time.Hour)
				for range 20_000 {
					timer.Reset(0)
					<-timer.C
				}
			})
		}
		wg.Wait()
	}, testutil.Simnet)
	if got := runtime.GOMAXPROCS(0); got != threads {
		t.Fatalf("GOMAXPROCS is %d after the networks have closed, and was %d", got, threads)
	}
}
