package interop

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	pubsub "github.com/libp2p/go-libp2p-pubsub"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/client"
	"github.com/libp2p/go-libp2p/p2p/protocol/circuitv2/relay"
	ma "github.com/multiformats/go-multiaddr"
	"google.golang.org/protobuf/encoding/protowire"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// simulate runs a test in virtual time, which only Go's gossipsub can share.
func simulate(t *testing.T, test func(*testing.T, *testutil.Network)) {
	synctest.Test(t, func(t *testing.T) { test(t, testutil.NewNetwork(t, testutil.Simnet)) })
}

// floodsubStream waits for a stream between n and p, other than old.
func floodsubStream(t *testing.T, n *testutil.Node, p *pubsubPeer, dir network.Direction, old network.Stream) (found network.Stream) {
	t.Helper()
	await(t, fmt.Sprintf("a new stream (%v)", dir), func() bool {
		for _, conn := range n.Host.Network().ConnsToPeer(p.info.ID) {
			for _, s := range conn.GetStreams() {
				if s != old && s.Protocol() == pubsub.FloodSubID && s.Stat().Direction == dir {
					found = s
				}
			}
		}
		return found != nil
	})
	return found
}

// crossing is a gateway, its pubsub peer, and a member behind the gateway.
type crossing struct {
	*testing.T
	keeper, member *testutil.Node
	gateway        *bridge.Gateway
	peer           *pubsubPeer
	topic          *bridge.Topic
}

func newCrossing(t *testing.T, net *testutil.Network, keeper *testutil.Node, g *bridge.Gateway, p *pubsubPeer) *crossing {
	member := net.AddNode()
	return &crossing{t, keeper, member, g, p, joinBridged(t, member, keeper.Info())}
}

// expectBothWays repeats its message from pubsub, which loses whatever it is
// given before it has heard the gateway's subscription.
func (c *crossing) expectBothWays(text string) {
	c.Helper()
	sub := subscribeBridged(c.T, c.topic)
	defer sub.Close()
	await(c.T, text+" to come from pubsub", func() bool {
		c.peer.publish(text)
		ctx, cancel := context.WithTimeout(c.Context(), 100*time.Millisecond)
		defer cancel()
		for event, err := range sub.Events(ctx) {
			if m, ok := event.(*gossip.Message); err == nil && ok && m.From == c.peer.info.ID && string(m.Data) == text {
				return true
			}
		}
		return false
	})
	await(c.T, "the peer's subscription", func() bool { return len(c.gateway.Peers(pubsubTopic)) == 1 })
	check(c.T, c.topic.Publish(c.Context(), []byte(text)))
	c.peer.expect(c.T, c.member.ID(), text)
}

// surviveResets resets one of the two streams again and again, on one connection.
func (c *crossing) surviveResets(dir network.Direction, times int) {
	c.Helper()
	c.expectBothWays("before")
	s := floodsubStream(c.T, c.keeper, c.peer, dir, nil)
	conn := s.Conn()
	for i := range times {
		s.Reset()
		s = floodsubStream(c.T, c.keeper, c.peer, dir, s)
		c.expectBothWays(fmt.Sprint("after reset ", i+1))
	}
	if s := c.gateway.Stats(); s.Silent != 0 || dir == network.DirInbound && s.Interruptions != uint64(times) {
		c.Errorf("after %d resets: %+v", times, s)
	}
	if conn.IsClosed() {
		c.Error("the connection was closed, which the application may have been using")
	}
}

func TestGatewayOutlivesResetsOfThePeersStream(t *testing.T) {
	run := func(name string, start func(*testing.T) *pubsubPeer, resets int) {
		t.Run(name, func(t *testing.T) {
			net := testutil.NewNetwork(t, testutil.TCP)
			keeper, p := net.AddNode(), start(t)
			newCrossing(t, net, keeper, startGateway(t, keeper, p), p).surviveResets(network.DirInbound, resets)
		})
	}
	// Each stops opening streams by itself after this many.
	run("JSGossipsub", startJSGossipsub, 1)
	run("Kubo", startKubo, 5)
}

func TestGatewayOutlivesAnyNumberOfResetsWhoeverDialled(t *testing.T) {
	for _, dir := range []network.Direction{network.DirInbound, network.DirOutbound} {
		t.Run(fmt.Sprint("named/", dir), func(t *testing.T) {
			simulate(t, func(t *testing.T, net *testutil.Network) {
				keeper, p := net.AddNode(), startGoGossipsub(t, net.AddHost())
				newCrossing(t, net, keeper, startGateway(t, keeper, p), p).surviveResets(dir, 7)
			})
		})
		t.Run(fmt.Sprint("guest/", dir), func(t *testing.T) {
			simulate(t, func(t *testing.T, net *testutil.Network) {
				keeper, h := net.AddNode(), net.AddHost()
				g, p := newGateway(t, joinBridged(t, keeper)), startGoGossipsub(t, h)
				h.Dial(keeper.Host)
				newCrossing(t, net, keeper, g, p).surviveResets(dir, 7)
			})
		})
	}
}

func newGateway(t *testing.T, topic *bridge.Topic, peers ...peer.AddrInfo) *bridge.Gateway {
	t.Helper()
	g, err := bridge.NewGateway([]*bridge.Topic{topic}, bridge.WithPeers(peers...))
	check(t, err)
	t.Cleanup(func() { g.Close() })
	return g
}

func bytesField(number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), value)
}

// An oddity is an envelope whose author has signed it, but not as Publish would.
type oddity struct {
	name           string
	before, after  []byte // sent around the usual fields
	signed         []byte // signed after the usual fields
	carried, known bool   // whether the gateway passes it on, and has only fields that js-libp2p knows
}

func oddities() []oddity {
	extra := func(name string, carried bool, field []byte) oddity {
		return oddity{name: name, after: field, signed: field, carried: carried}
	}
	future := bytesField(7, []byte("x"))
	paddedTag := slices.Concat([]byte{future[0] | 0x80, 0}, future[1:])
	// Of an RPC with a long Ed25519 envelope, this much is neither payload nor the extra field's value.
	const usual = 4 + 40 + 1 + 10 + 2 + len(pubsubTopic) + 66 + 4
	return []oddity{
		extra("a field of the future", true, future),
		extra("the most that may lie outside the payload", true, bytesField(7, make([]byte, 512<<10-usual))),
		extra("one byte more", false, bytesField(7, make([]byte, 512<<10-usual+1))),
		extra("a field of 600 KiB", false, bytesField(7, make([]byte, 600<<10))),
		extra("a field number out of range", false, bytesField(protowire.MaxValidNumber+1, nil)),
		extra("a known field of another type", false, []byte{2 << 3, 1}),
		extra("a group", false, []byte{7<<3 | 3, 7<<3 | 4}),
		extra("a padded length", false, []byte{7<<3 | 2, 0x81, 0x80, 0x80, 0x80, 0x80, 0, 'x'}),
		extra("a padded tag, signed as sent", false, paddedTag),
		{name: "a padded tag, signed as pubsub reads it", after: paddedTag, signed: future, carried: true},
		{name: "600 KiB in an overridden field", before: bytesField(1, make([]byte, 600<<10)), carried: true, known: true},
		{name: "two payloads", before: slices.Concat(bytesField(2, nil), bytesField(2, make([]byte, 600<<10))), carried: true, known: true},
	}
}

func (o oddity) seal(t *testing.T, author *testutil.Node, seqno int) []byte {
	usual := slices.Concat(bytesField(1, []byte(author.ID())), bytesField(2, []byte(o.name)),
		bytesField(3, binary.BigEndian.AppendUint64(nil, uint64(seqno))), bytesField(4, []byte(pubsubTopic)))
	signature, err := author.Host.Peerstore().PrivKey(author.ID()).Sign(slices.Concat([]byte(pubsub.SignPrefix), usual, o.signed))
	check(t, err)
	return slices.Concat(o.before, usual, bytesField(5, signature), o.after)
}

func TestOddEnvelopeReachesPubsubOrIsCountedAndCostsNobodyElse(t *testing.T) {
	forEachPubsub(t, func(t *testing.T, net *testutil.Network, p *pubsubPeer) {
		keeper, odd := net.AddNode(), net.AddNode()
		c := newCrossing(t, net, keeper, startGateway(t, keeper, p), p)
		raw, err := odd.Join("/pubsub/"+pubsubTopic, gossip.WithBootstrap(keeper.Info()))
		check(t, err)
		check(t, raw.WaitNeighbors(t.Context(), 1))
		stream := floodsubStream(t, keeper, p, network.DirOutbound, nil)
		refused := func() uint64 {
			d := c.gateway.Stats().Dropped
			return d.Malformed + d.Oversized + d.Forged
		}

		for i, o := range oddities() {
			if o.carried && !o.known && p.dropsUnknownFields {
				continue
			}
			before := refused()
			check(t, raw.Publish(t.Context(), o.seal(t, odd, i+1)))
			if o.carried {
				p.expect(t, odd.ID(), o.name)
			} else {
				await(t, "the refusal of "+o.name, func() bool { return refused() == before+1 })
			}
			check(t, c.topic.Publish(t.Context(), []byte(o.name)))
			p.expect(t, c.member.ID(), o.name)
			if floodsubStream(t, keeper, p, network.DirOutbound, nil) != stream {
				t.Fatalf("%s cost the stream", o.name)
			}
		}
	})
}

// The docs describe this, and give both remedies.
func TestScoringPeerGraylistsTheGatewayUnlessItIsDirectOrValidates(t *testing.T) {
	for _, remedy := range []string{"none", "direct peer", "validator"} {
		t.Run(remedy, func(t *testing.T) {
			simulate(t, func(t *testing.T, net *testutil.Network) {
				keeper, bad := net.AddNode(), []byte("bad")
				var score atomic.Int64
				opts := []pubsub.Option{
					pubsub.WithPeerScore(&pubsub.PeerScoreParams{
						SkipAtomicValidation: true,
						AppSpecificScore:     func(peer.ID) float64 { return 0 },
						DecayInterval:        time.Minute, DecayToZero: 0.01,
						Topics: map[string]*pubsub.TopicScoreParams{pubsubTopic: {
							SkipAtomicValidation: true, TopicWeight: 1, TimeInMeshQuantum: time.Second,
							InvalidMessageDeliveriesWeight: -10, InvalidMessageDeliveriesDecay: 0.99,
						}},
					}, &pubsub.PeerScoreThresholds{GossipThreshold: -10, PublishThreshold: -50, GraylistThreshold: -80}),
					pubsub.WithPeerScoreInspect(func(scores map[peer.ID]float64) { score.Store(int64(scores[keeper.ID()])) }, time.Second),
					pubsub.WithDefaultValidator(func(_ context.Context, _ peer.ID, m *pubsub.Message) bool { return !bytes.Equal(m.Data, bad) }),
				}
				var topicOpts []gossip.TopicOption
				switch remedy {
				case "direct peer":
					opts = append(opts, pubsub.WithDirectPeers([]peer.AddrInfo{keeper.Info()}))
				case "validator":
					topicOpts = append(topicOpts, gossip.WithValidator(func(_ context.Context, m *gossip.Message) error {
						m, err := bridge.Unwrap(m)
						if err == nil && bytes.Equal(m.Data, bad) {
							return errors.New("pubsub would reject it")
						}
						return err
					}))
				}
				p := startGoGossipsub(t, net.AddHost(), opts...)
				kept, err := bridge.Join(keeper.Host, keeper.Node, pubsubTopic, topicOpts...)
				check(t, err)
				c := newCrossing(t, net, keeper, newGateway(t, kept, p.info), p)
				c.expectBothWays("before")

				for range 3 {
					check(t, c.topic.Publish(t.Context(), bad))
				}
				await(t, "the verdicts", func() bool { return score.Load() < -80 || c.gateway.Stats().Dropped.Missed == 3 })
				if remedy != "none" {
					c.expectBothWays("after")
					return
				}
				check(t, c.topic.Publish(t.Context(), []byte("ignored")))
				p.publish("withheld")
				imported := c.gateway.Stats().ToSwarm
				time.Sleep(patience) // virtual
				if s := c.gateway.Stats(); len(p.delivered) > 0 || s != (bridge.Stats{ToSwarm: imported, ToPubsub: 5}) {
					t.Errorf("pubsub got %d messages, and the gateway has %+v: the docs are out of date", len(p.delivered), s)
				}
			})
		})
	}
}

// hideBehindRelay returns a gossipsub node that keeper can reach only through a relay.
func hideBehindRelay(t *testing.T, net *testutil.Network, keeper *testutil.Node, opts ...relay.Option) (*pubsubPeer, *testutil.Host) {
	hub, h := net.AddHost(), net.AddHost()
	service, err := relay.New(hub, opts...)
	check(t, err)
	t.Cleanup(func() { service.Close() })
	net.Link(keeper.ID(), h.ID()).Cut()
	_, err = client.Reserve(t.Context(), h, hub.Info())
	check(t, err)
	p := startGoGossipsub(t, h)
	p.info.Addrs = []ma.Multiaddr{ma.StringCast(fmt.Sprint(hub.Addrs()[0], "/p2p/", hub.ID(), "/p2p-circuit"))}
	return p, h
}

func TestGatewayReachesPubsubThroughARelayWithoutLimits(t *testing.T) {
	simulate(t, func(t *testing.T, net *testutil.Network) {
		keeper := net.AddNode()
		p, h := hideBehindRelay(t, net, keeper, relay.WithInfiniteLimits())
		c := newCrossing(t, net, keeper, startGateway(t, keeper, p), p)
		c.expectBothWays("relayed")
		s := floodsubStream(t, keeper, p, network.DirOutbound, nil)
		check(t, h.Network().ClosePeer(keeper.ID()))
		floodsubStream(t, keeper, p, network.DirOutbound, s)
		c.expectBothWays("relayed again")
	})
}

func TestGatewayReportsALimitedCircuitAndLeavesItForADirectConnection(t *testing.T) {
	simulate(t, func(t *testing.T, net *testutil.Network) {
		keeper := net.AddNode()
		p, h := hideBehindRelay(t, net, keeper)
		g := newGateway(t, joinBridged(t, keeper), p.info)
		await(t, "a report", func() bool { return g.Stats() == bridge.Stats{Silent: 1, Limited: 1} })

		net.Link(keeper.ID(), h.ID()).Heal()
		h.Dial(keeper.Host) // as hole punching would
		await(t, "the move", func() bool { return g.Stats() == bridge.Stats{} })
		newCrossing(t, net, keeper, g, p).expectBothWays("direct")
	})
}
