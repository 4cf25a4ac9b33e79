// Command private shows a group that only the holders of a secret can enter. An
// outsider knows the topic's name and a member's address, and still can neither read
// nor publish.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

func main() {
	if err := run(os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	// A secret is random, never a password. Hand it out by a channel that you trust.
	secret := []byte(rand.Text())
	alice := join("alice", gossip.WithSecret(secret))
	defer alice.host.Close()
	via := gossip.WithBootstrap(*host.InfoFromHost(alice.host))
	bob := join("bob", via, gossip.WithSecret(secret))
	defer bob.host.Close()
	eve := join("eve", via, gossip.WithSecret([]byte(rand.Text()))) // She can only guess.
	defer eve.host.Close()

	const plan, plea = "we meet at noon", "let me in"
	if err := errors.Join(bob.topic.Publish(ctx, []byte(plan)), bob.topic.Flush(ctx)); err != nil {
		return err
	}
	fmt.Fprintf(out, "bob has the secret, and publishes %q: confirmed\n", plan)

	if err := eve.topic.Publish(ctx, []byte(plea)); err != nil {
		return err
	}
	// Publish only queues, and eve's node keeps trying. A Flush that runs out of time
	// says whom it has tried, and what they answered.
	for why := ""; !strings.Contains(why, "WithSecret"); {
		second, cancel := context.WithTimeout(ctx, time.Second)
		err := eve.topic.Flush(second)
		cancel()
		if err == nil {
			return errors.New("eve's message was confirmed")
		} else if ctx.Err() != nil {
			return err
		}
		why = err.Error()
		fmt.Fprintf(out, "eve has not, and publishes %q: %s\n", plea, why)
	}

	return errors.Join(alice.report(ctx, out, plan), bob.report(ctx, out), eve.report(ctx, out))
}

type member struct {
	name  string
	host  host.Host
	node  *gossip.Node
	topic *gossip.Topic
	sub   *gossip.Subscription
}

func join(name string, opts ...gossip.TopicOption) *member {
	h := check(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
	node := check(gossip.New(h))
	topic := check(node.Join("plans", opts...))
	return &member{name, h, node, topic, check(topic.Subscribe())}
}

// report ends a member, prints all that it got from others, and fails unless that is want.
func (m *member) report(ctx context.Context, out io.Writer, want ...string) error {
	m.node.Close() // The subscription yields what it holds, and ends.
	var heard []string
	for event, err := range m.sub.Events(ctx) {
		if message, ok := check(event, err).(*gossip.Message); ok && message.From != m.host.ID() {
			heard = append(heard, string(message.Data))
		}
	}
	fmt.Fprintf(out, "%s heard from others: %q\n", m.name, heard)
	if !slices.Equal(heard, want) {
		return fmt.Errorf("%s should have heard %q", m.name, want)
	}
	return nil
}

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
