package main

import (
	"regexp"
	"strings"
	"testing"
)

func TestOutsiderGetsNothingAndSeesWhy(t *testing.T) {
	// Eve's line names a random peer ID, and on a busy machine she asks more than once.
	want := regexp.MustCompile(`^bob has the secret, and publishes "we meet at noon": confirmed
(eve has not.*\n)*eve has not, and publishes "let me in": .*does not have the same WithSecret.*
alice heard from others: \["we meet at noon"\]
bob heard from others: \[\]
eve heard from others: \[\]
$`)
	var out strings.Builder
	if err := run(&out); err != nil || !want.MatchString(out.String()) {
		t.Fatalf("it ended with %v, and printed:\n%s", err, &out)
	}
}
