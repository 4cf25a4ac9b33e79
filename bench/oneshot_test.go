package main

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// mailbox is a reader that is handed its messages directly.
type mailbox struct {
	member
	payloads chan []byte
}

func (m mailbox) next(ctx context.Context) ([]byte, error) {
	select {
	case payload := <-m.payloads:
		return payload, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// slowingVisits runs 20 visits in virtual time, of which the nth takes n seconds.
// The fifth one's message arrives as often as copies says.
func slowingVisits(t *testing.T, limit time.Duration, copies int) (result sample, err error) {
	synctest.Test(t, func(t *testing.T) {
		reader := mailbox{payloads: make(chan []byte, 10)}
		result, err = oneShotLoad{2, limit}.run(t, reader, func(payload []byte) {
			nth, arrivals := readStamp(payload).publisher+1, 1
			time.Sleep(time.Duration(nth) * time.Second)
			if nth == 5 {
				arrivals = copies
			}
			for range arrivals {
				reader.payloads <- bytes.Clone(payload)
			}
		})
	})
	return result, err
}

func TestOneShotSetsLastBlockAgainstFirst(t *testing.T) {
	got, err := slowingVisits(t, time.Hour, 1)
	must(t, "run", err)
	if v := got.values; v[metricSmall] != 1+2 || v[metricLarge] != 19+20 || v[metricGrowth] != 13 || got.faults.any() {
		t.Errorf("got %+v", got)
	}
}

func TestOneShotCatchesLossAndRepeat(t *testing.T) {
	for copies, want := range map[int]faults{0: {lost: 1}, 2: {repeated: 1}} {
		if got, err := slowingVisits(t, time.Hour, copies); err != nil || got.faults != want {
			t.Errorf("%d copies: got faults %q and error %v, want %q", copies, got.faults, err, want)
		}
	}
}

func TestOneShotGivesUpAndSaysHowFarItGot(t *testing.T) {
	const want = "gave up after 12s, at 5 of 20; each 2 took [3.0 7.0] s"
	if _, err := slowingVisits(t, 12*time.Second, 1); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want %q", err, want)
	}
}
