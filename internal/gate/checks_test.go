package gate

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

const inlined, hashed peer.ID = "\x00key", "\x12digest"

func TestChecksCostMoreForSlowKeysAndAreEarnedByTimeAndByNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(time.Second)
		expect := func(checks int) {
			t.Helper()
			if got, want := g.Pause("a"), time.Duration(checks)*CheckEvery; got != want || g.Pause("b") != 0 {
				t.Fatalf("a pause of %v, want %v", got, want)
			}
		}
		for range FreeChecks {
			g.Checked("a", inlined, false)
		}
		expect(0)
		g.Checked("a", hashed, false)
		expect(slowKeyWeight)
		g.Checked("b", inlined, true)
		time.Sleep(CheckEvery)
		expect(slowKeyWeight - 2)
	})
}

func TestPeersBeyondTheTableShareOneBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := New(time.Second)
		for i := range maxRecords + FreeChecks + 1 {
			g.Checked(peer.ID(fmt.Sprint(i)), inlined, false)
		}
		if g.Pause("another") == 0 || len(g.checks.paidAt) > maxRecords+1 {
			t.Fatalf("%d budgets, and a pause of %v", len(g.checks.paidAt), g.Pause("another"))
		}
		time.Sleep(time.Minute)
		if g.Checked("a", inlined, false); len(g.checks.paidAt) != 1 {
			t.Fatalf("%d budgets remain", len(g.checks.paidAt))
		}
	})
}
