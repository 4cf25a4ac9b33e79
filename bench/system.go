package main

import (
	"context"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const topicName = "bench"

// A system is one way to get messages from a host to the others.
type system struct {
	name string
	kind kind

	// window, if not zero, paces the publishers: only so many messages are on
	// their way at once.
	window int

	// mount starts the system on hosts that are already connected. Everything ends with the test.
	mount func(t *testing.T, hosts []*testutil.Host, app application) joiner
}

// A joiner puts every host in a topic, and returns once their links are up.
type joiner func(topic string) []member

// An application is what a case needs of a system beyond its defaults.
type application struct {
	maxSize    int               // of a payload; 0 for the default
	validators map[int]validator // by host
}

// A validator reports whether to accept a message.
type validator func(context.Context) bool

func (s system) join(t *testing.T, hosts []*testutil.Host) []member {
	return s.mount(t, hosts, application{})(topicName)
}

type kind uint8

const (
	kindOurs kind = iota
	kindGossipsub
	kindBare
	kindBefore // ours, as another commit has it
)

// quiet is how long a system may deliver nothing before the rest counts as
// lost: the time in which it would have begun to repair. Gossipsub does that on
// its heartbeat, once a second; ours may first have to time out a peer.
func (k kind) quiet() time.Duration {
	if k == kindGossipsub {
		return 1500 * time.Millisecond
	}
	return 15 * time.Second
}

// A member is one host's part in the topic.
type member interface {
	// publish leaves data free for reuse.
	publish(ctx context.Context, data []byte) error

	// push sends what publish has kept back, without waiting for an answer.
	push() error

	// next returns the next payload, which is valid until the following call.
	next(ctx context.Context) ([]byte, error)

	// exit does all that the system offers a program that is about to end.
	exit(ctx context.Context) error
}

// must ends the trial if a step of it could not be done at all.
func must(t *testing.T, step string, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%s: %v", step, err)
	}
}
