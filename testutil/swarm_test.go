package testutil_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func expectMessage(t *testing.T, topic *gossip.Topic, want string) {
	t.Helper()
	sub, err := topic.Subscribe()
	check(t, err)
	for event, err := range sub.Events(bounded(t)) {
		check(t, err)
		if message, ok := event.(*gossip.Message); ok && string(message.Data) == want {
			return
		}
	}
	t.Fatalf("the subscription ended without %q", want)
}

func TestSwarmCarriesAMessageToEveryNode(t *testing.T) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		topics := testutil.NewSwarm(t, transport, 4).Join("news")
		check(t, topics[3].Publish(bounded(t), []byte("hello")))
		for _, topic := range topics {
			expectMessage(t, topic, "hello")
		}
	}, everyTransport...)
}

func TestRestartedNodeKeepsItsIdentityAndOptions(t *testing.T) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		n := testutil.NewNetwork(t, transport, testutil.WithNodeOptions(gossip.WithMaxMessageSize(2000)))
		first := n.AddHost().Mount(gossip.WithProtocolID("/other"))
		second := first.Restart()
		third := second.RestartElsewhere()

		for _, dead := range []*testutil.Node{first, second} {
			if _, err := dead.Join("news"); !errors.Is(err, gossip.ErrClosed) {
				t.Errorf("Join on a killed node: %v", err)
			}
		}
		if third.ID() != first.ID() || !slices.Contains(third.Host.Mux().Protocols(), "/other") {
			t.Errorf("got %s with %v, want %s with /other", third.ID(), third.Host.Mux().Protocols(), first.ID())
		}
		topic, err := third.Join("news")
		check(t, err)
		if err := topic.Publish(bounded(t), make([]byte, 2001)); !errors.Is(err, gossip.ErrTooLarge) {
			t.Errorf("Publish over the limit: %v", err)
		}
	}, testutil.TCP, testutil.Simnet)
}

func TestExamplePasses(t *testing.T) {
	isolatedNodeCatchesUp(t)
}

// A goroutine that outlived the cleanup would fail synctest, or TestMain's leak check.
func TestCleanupEndsASwarmInTheMiddleOfFaults(t *testing.T) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		swarm := testutil.NewSwarm(t, transport, 6)
		topics, nodes := swarm.Join("news"), swarm.Nodes
		for _, topic := range topics {
			check(t, topic.WaitNeighbors(bounded(t), 1))
		}
		swarm.Link(nodes[0].ID(), nodes[1].ID()).Freeze()
		swarm.Link(nodes[0].ID(), nodes[2].ID()).Cut()
		swarm.Link(nodes[0].ID(), nodes[3].ID()).Slow(100)
		nodes[4].Kill()
		nodes[5].Host.Close()
		for _, topic := range topics[:4] {
			check(t, topic.Publish(bounded(t), make([]byte, gossip.DefaultMaxMessageSize)))
		}
	}, everyTransport...)
}
