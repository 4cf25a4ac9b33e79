package main

import (
	"strings"
	"testing"
)

func TestBothSystemsStoreAndReplayEveryMessage(t *testing.T) {
	var out strings.Builder
	if err := run(t.Context(), &out, 2500, 1); err != nil || strings.Count(out.String(), "x (") != 2 {
		t.Fatalf("%v, after\n%s", err, &out)
	}
}

func TestMessageOutOfTurnIsNoticed(t *testing.T) {
	if payload := payloads(); expect(payload(7), 7) != nil || expect(payload(8), 7) == nil {
		t.Fatal("expect does not tell the two apart")
	}
}
