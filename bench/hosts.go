package main

import (
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

const (
	minConns     = 8
	setupTimeout = time.Minute
)

// These keep apart the random draws of one round.
const (
	seedConnections = iota
	seedPublishers
)

var loopbackTransports = []testutil.Transport{testutil.TCP, testutil.QUIC}

// loopbackHosts returns n connected hosts on real sockets.
func loopbackHosts(t *testing.T, tr testutil.Transport, n, round int) []*testutil.Host {
	return connectedHosts(testutil.NewNetwork(t, tr), n, round)
}

// connectedHosts adds n hosts and connects each to minConns others or more, or
// to all if there are fewer. The graph depends on the round alone.
func connectedHosts(network *testutil.Network, n, round int) []*testutil.Host {
	hosts := make([]*testutil.Host, n)
	for i := range hosts {
		hosts[i] = network.AddHost()
	}
	return connect(hosts, round)
}

func connect(hosts []*testutil.Host, round int) []*testutil.Host {
	for _, edge := range randomGraph(len(hosts), round) {
		hosts[edge[0]].Dial(hosts[edge[1]])
	}
	return hosts
}

// randomGraph gives the nodes one link each in turn, so that dialling is shared
// evenly: gossipsub wants some outbound links in every mesh.
func randomGraph(n, round int) (edges [][2]int) {
	random := rand.New(rand.NewPCG(uint64(round), seedConnections))
	degree := make([]int, n)
	linked := make(map[[2]int]bool)
	wanted := min(minConns, n-1)
	for range wanted {
		for from := range n {
			if degree[from] >= wanted {
				continue
			}
			to := from
			for to == from || linked[[2]int{from, to}] {
				to = random.IntN(n)
			}
			linked[[2]int{from, to}], linked[[2]int{to, from}] = true, true
			degree[from]++
			degree[to]++
			edges = append(edges, [2]int{from, to})
		}
	}
	return edges
}

// warmLinks is how many links each node must have in the topic before a load
// starts: the least that gossipsub keeps in its mesh.
func warmLinks(hosts int) int { return min(5, hosts-1) }

func waitUntil(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testutil.Eventually(t, setupTimeout, func() error {
		if holds() {
			return nil
		}
		return errors.New("still waiting until " + what)
	})
}
