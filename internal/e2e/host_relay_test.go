package e2e

import (
	"errors"
	"slices"
	"testing"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A circuit is two nodes that reach each other only through a real relay with the
// default limits: 128 KiB each way, and two minutes.
type circuit struct {
	*testing.T
	hidden, caller *testutil.Node
	address        peer.AddrInfo // of hidden, through the relay
	direct         testutil.Link
}

func newCircuit(t *testing.T, net *testutil.Network, hiddenOpts, callerOpts []gossip.Option) circuit {
	t.Helper()
	hub := asRelay(t, net.AddHost())
	c := circuit{T: t, hidden: net.AddHost().Mount(hiddenOpts...), caller: net.AddHost().Mount(callerOpts...)}
	c.direct = net.Link(c.hidden.ID(), c.caller.ID())
	c.direct.Cut()
	reserve(t, c.hidden.Host, hub)
	c.address = throughRelay(hub, c.hidden.ID())
	return c
}

func (c circuit) join() (hidden, caller *member) {
	return join(c.T, c.hidden), join(c.T, c.caller, gossip.WithBootstrap(c.address))
}

// streams counts the caller's gossip streams by their connection.
func (c circuit) streams() (limited, direct int) {
	for _, conn := range c.caller.Host.Network().ConnsToPeer(c.hidden.ID()) {
		if !slices.ContainsFunc(conn.GetStreams(), func(s network.Stream) bool { return s.Protocol() == gossip.ProtocolID }) {
			continue
		}
		if conn.Stat().Limited {
			limited++
		} else {
			direct++
		}
	}
	return limited, direct
}

var throughRelays = []gossip.Option{gossip.WithLimitedConns()}

func TestPeerBehindALimitedConnectionIsSkippedUnlessBothAllowIt(t *testing.T) {
	for name, callerOpts := range map[string][]gossip.Option{"neither does": nil, "the caller does": throughRelays} {
		t.Run(name, func(t *testing.T) {
			log := openJournal(t, logging.LevelInfo)
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				c := newCircuit(t, newNetwork(t, transport), nil, callerOpts)
				hidden, caller := c.join()
				if err := caller.topic.WaitNeighbors(within(t, time.Minute), 1); err == nil {
					t.Fatal("they became neighbours")
				}
				log.await(t, c.caller.ID().String(), "limited connection", "WithLimitedConns")

				c.direct.Heal()
				c.hidden.Host.Dial(c.caller.Host)
				stillTalk(t, hidden, caller)
			})
		})
	}
}

func TestLimitedConnectionDoesNotHideAPeersDirectAddress(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		c := newCircuit(t, newNetwork(t, transport), nil, nil)
		must(t, c.caller.Host.Connect(network.WithAllowLimitedConn(soon(t), "another protocol"), c.address))
		c.direct.Heal()
		join(t, c.hidden)
		must(t, join(t, c.caller, via(c.hidden)).topic.WaitNeighbors(within(t, 30*time.Second), 1))
	})
}

func TestMessagesSurviveARelaysCutOffByBytes(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		c := newCircuit(t, patientNetwork(t, transport), throughRelays, throughRelays)
		hidden, caller := c.join()
		awaitNeighbors(t, 1, hidden, caller)
		hidden.publish(t, 300, 1000)
		caller.publish(t, 300, 1000)
		caller.expectAll(t, hidden)
		hidden.expectAll(t, caller)
		if ends := caller.Stats().StreamsEnded; ends.Failed+ends.Stalled+ends.Replaced < 2 || ends.Violated+hidden.Stats().StreamsEnded.Violated > 0 {
			t.Errorf("want the relay to cut twice, and nobody blamed: %+v and %+v", ends, hidden.Stats().StreamsEnded)
		}
	}, testutil.Simnet, testutil.TCP)
}

func TestMessagesSurviveARelaysCutOffByTime(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		c := newCircuit(t, newNetwork(t, transport), throughRelays, throughRelays)
		hidden, caller := c.join()
		for range 30 {
			stillTalk(t, hidden, caller)
			time.Sleep(10 * time.Second)
		}
		if ends := caller.Stats().StreamsEnded; ends == (gossip.StreamEnds{}) {
			t.Error("the relay never cut the circuit")
		}
	})
}

func TestMessageThatNoCircuitCanCarryIsAGapAndBlocksNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		c := newCircuit(t, newNetwork(t, transport), throughRelays, throughRelays)
		hidden, caller := c.join()
		awaitNeighbors(t, 1, hidden, caller)
		for _, size := range []int{8, 200 << 10, 64 << 10, 8} {
			hidden.publish(t, 1, size)
		}
		expectRejected(t, caller, hidden.ID(), 3, 1)
		if err := hidden.topic.Flush(soon(t)); undelivered(err) != 1 {
			t.Errorf("Flush returned %v", err)
		}
	})
}

func TestStreamMovesToADirectConnectionWhenOneAppears(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		c := newCircuit(t, patientNetwork(t, transport), throughRelays, throughRelays)
		hidden, caller := c.join()
		stillTalk(t, hidden, caller)
		if limited, direct := c.streams(); limited == 0 || direct > 0 {
			t.Fatalf("%d limited streams and %d direct ones", limited, direct)
		}
		c.direct.Heal()
		hidden.publish(t, 20, 1000)
		c.caller.Host.Dial(c.hidden.Host)
		caller.publish(t, 20, 1000)
		untilNil(t, func() error {
			if limited, direct := c.streams(); limited > 0 || direct != 1 {
				return errors.New("the stream has not moved")
			}
			return nil
		})
		hidden.publish(t, 1, 1<<20) // No circuit could carry it.
		stillTalk(t, hidden, caller)
	}, testutil.Simnet, testutil.TCP)
}
