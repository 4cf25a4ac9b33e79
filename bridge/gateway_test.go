package bridge_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestMessagesCrossBothWaysWithTheirAuthors(t *testing.T) {
	testutil.Run(t, func(t *testing.T, transport testutil.Transport) {
		w := newWorld(t, transport)
		p := w.pubsubPeer()
		w.gateway(p)
		r := w.member().reader()
		for i, text := range []string{"from pubsub", ""} {
			p.send(p.message(news, text))
			if m := r.expect(p.ID(), text); m.Seq != uint64(i+1) {
				t.Errorf("Seq is %d, want pubsub's %d", m.Seq, i+1)
			}
		}

		for i, keyType := range crypto.KeyTypes {
			m := w.member(testutil.WithKeyType(keyType))
			m.say("from the swarm")
			r.expect(m.ID(), "from the swarm")

			got, public := p.await(i + 1)[i], m.Host.Peerstore().PubKey(m.ID())
			valid := must(public.Verify(got.signedBytes(), got.fields[signature]))(t)
			if !valid || string(got.fields[from]) != string(m.ID()) || string(got.fields[data]) != "from the swarm" {
				t.Errorf("%v: pubsub got %q, with a signature that is valid: %v", public.Type(), got.fields, valid)
			}
			if _, err := m.ID().ExtractPublicKey(); (err != nil) != (got.fields[key] != nil) {
				t.Errorf("%v: the key must travel exactly when the ID lacks it", public.Type())
			}
		}
	}, testutil.TCP, testutil.QUIC)
}

func TestTwoGatewaysGiveOneCopyAndNoLoop(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		first, second := w.gateway(p), w.gateway(p)
		m := w.member()
		r := m.reader()

		p.send(p.message(news, "from pubsub"))
		r.expect(p.ID(), "from pubsub")
		m.say("from the swarm")
		r.expect(m.ID(), "from the swarm")

		// Pubsub tells the copies apart by their IDs, and may echo them.
		copies := p.await(2)
		if !bytes.Equal(copies[0].encode(), copies[1].encode()) {
			t.Fatalf("the gateways sent different messages: %q and %q", copies[0].fields, copies[1].fields)
		}
		p.send(copies[0].fields)
		r.expectNothing()
		p.await(2)
		for _, g := range []*bridge.Gateway{first, second} {
			if want := (bridge.Stats{ToSwarm: 1, ToPubsub: 1, Duplicates: 2}); g.Stats() != want {
				t.Errorf("got %+v, want %+v", g.Stats(), want)
			}
		}
	})
}

func TestGatewayRelaysUnchangedBetweenItsPubsubPeers(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		source, other, author := w.pubsubPeer(), w.pubsubPeer(), w.pubsubPeer()
		w.gateway(source, other)
		r := w.member().reader()
		extended := author.message(news, "hello").with(99, []byte("a field of the future")).
			signedBy(t, author.Peerstore().PrivKey(author.ID()))

		source.send(extended)
		r.expect(author.ID(), "hello")
		if got := other.await(1)[0]; !bytes.Equal(got.encode(), extended.encode()) {
			t.Errorf("got %q, want %q", got.fields, extended)
		}
		settle()
		source.await(0)
	})
}

func TestBadPubsubMessagesAreDroppedAndCounted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p, impostor := w.pubsubPeer(), w.pubsubPeer()
		small := w.member(testutil.WithNodeOptions(gossip.WithMaxMessageSize(1000)))
		g := small.gateway([]*floodPeer{p})
		r := w.member().reader()
		own, other := p.Peerstore().PrivKey(p.ID()), impostor.Peerstore().PrivKey(impostor.ID())

		genuine := p.message(news, "genuine")
		p.send(
			genuine.with(signature, nil),
			fields{data: []byte("anonymous"), topic: []byte(news)},

			genuine.with(data, []byte("altered")),
			genuine.signedBy(t, other),
			genuine.signedBy(t, other).with(key, must(crypto.MarshalPublicKey(other.GetPublic()))(t)),
			genuine.with(key, []byte("not a key")),

			genuine.with(seqno, []byte{1}).signedBy(t, own),
			genuine.with(from, []byte("not an ID")),

			p.message(news, strings.Repeat("x", 1<<20)),
			p.message(news, strings.Repeat("x", 1000)),

			p.message("another topic", "not ours, and no fault"),
		)
		p.sendRPC(fields{3: []byte("a control message")}.encode())
		// The forgeries bore its ID, and came on the same stream.
		p.send(genuine)

		r.expect(p.ID(), "genuine")
		r.expectNothing()
		awaitDrops(t, g, bridge.Drops{Unsigned: 2, Forged: 4, Malformed: 2, Oversized: 2})
	})
}

func TestGarbledRPCCostsOnlyItsStream(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		m := w.member()
		g := m.gateway([]*floodPeer{p})
		r := w.member().reader()

		p.sendRPC([]byte{0x12, 0x7f, 0})
		_, err := p.out[m.ID()].Read(make([]byte, 1))
		if reset, ok := errors.AsType[*network.StreamError](err); !ok || reset.ErrorCode != network.StreamProtocolViolation {
			t.Fatalf("got %v, want a reset for a protocol violation", err)
		}
		awaitDrops(t, g, bridge.Drops{Malformed: 1})

		check(t, p.open(m.ID(), news))
		p.send(p.message(news, "sorry"))
		r.expect(p.ID(), "sorry")
	})
}

func TestValidatorCanJudgeByAuthorWithUnwrap(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		banned, welcome := w.pubsubPeer(), w.pubsubPeer()
		strict := w.join(w.AddNode(), gossip.WithValidator(func(_ context.Context, m *gossip.Message) error {
			m, err := bridge.Unwrap(m)
			if err == nil && m.From == banned.ID() {
				return errors.New("banned")
			}
			return err
		}))
		g := strict.gateway([]*floodPeer{banned, welcome})
		r := w.member().reader()

		banned.send(banned.message(news, "no"))
		awaitDrops(t, g, bridge.Drops{Rejected: 1})
		welcome.send(welcome.message(news, "yes"))
		r.expect(welcome.ID(), "yes")
		settle()
		welcome.await(0)
	})
}

func TestBurstIsPacedWithoutDelayingOtherAuthors(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		const pace = 200 * time.Millisecond
		p := w.pubsubPeer()
		w.member().gateway([]*floodPeer{p}, bridge.WithPace(pace))
		loud, quiet := w.member(), w.member()
		burst := numbered(20)
		loud.say(burst...)
		p.await(1)
		quiet.say("a word")

		var paced []arrival
		for i, a := range p.await(len(burst) + 1) {
			if string(a.fields[from]) == string(loud.ID()) {
				paced = append(paced, a)
			} else if i > 2 {
				t.Errorf("the quiet author waited for %d messages", i)
			}
		}
		for i, a := range paced {
			if string(a.fields[data]) != burst[i] {
				t.Errorf("got %q, want %q", a.fields[data], burst[i])
			}
			if i > 0 && a.at.Sub(paced[i-1].at).Round(pace/10) != pace {
				t.Errorf("message %d came %v after the last, want %v", i, a.at.Sub(paced[i-1].at), pace)
			}
		}
	})
}

func TestEveryMessageForPubsubIsSentOrCounted(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		g := w.member().gateway([]*floodPeer{p}, bridge.WithPace(time.Second))
		m := w.member()

		// One goes at once, and forty fit into an author's backlog.
		m.say("first")
		p.await(1)
		m.say(numbered(100)...)
		p.await(41)
		awaitDrops(t, g, bridge.Drops{Overflowed: 60})

		p.sendRPC(subscription(news, false))
		awaitPeers(t, g, 0)
		m.say("to nobody")
		awaitDrops(t, g, bridge.Drops{Overflowed: 60, Unsent: 1})
	})
}

func TestOneHopMessagesStayInTheSwarm(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		p := w.pubsubPeer()
		w.gateway(p)
		m := w.member()
		check(t, m.topic.Publish(t.Context(), []byte("whisper"), gossip.ToNeighbors()))
		m.say("shout")
		settle()
		if got := p.await(1)[0].fields[data]; string(got) != "shout" {
			t.Errorf("pubsub got %q", got)
		}
	})
}

func TestOneGatewayKeepsItsTopicsApart(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		reader, fan := w.pubsubPeer(), newFloodPeer(t, w.AddHost(), "sport")
		m := w.member()
		sport := must(bridge.Join(m.Host, m.Node.Node, "sport"))(t)
		g := must(bridge.NewGateway([]*bridge.Topic{m.topic, sport}, bridge.WithPeers(reader.Info(), fan.Info())))(t)
		defer g.Close()
		eventually(t, "peers", 2, func() int { return len(g.Peers(news)) + len(g.Peers("sport")) })

		m.say(news)
		check(t, sport.Publish(t.Context(), []byte("sport")))
		settle()
		for name, p := range map[string]*floodPeer{news: reader, "sport": fan} {
			if got := p.await(1)[0]; string(got.fields[topic]) != name || string(got.fields[data]) != name {
				t.Errorf("the subscriber of %s got %q", name, got.fields)
			}
		}
	})
}

func TestNewGatewayNamesWhatIsWrong(t *testing.T) {
	simulate(t, func(t *testing.T, w *world) {
		a, b, taken, left := w.member(), w.member(), w.member(), w.member()
		newFloodPeer(t, taken.Host)
		check(t, left.topic.Leave(t.Context()))
		for want, topics := range map[string][]*bridge.Topic{
			"at least one":                  nil,
			"nil":                           {nil},
			"twice":                         {a.topic, a.topic},
			"different hosts":               {a.topic, b.topic},
			"already handles " + floodsubID: {taken.topic},
			gossip.ErrClosed.Error():        {left.topic},
		} {
			_, err := bridge.NewGateway(topics)
			expectError(t, err, want)
		}
		_, err := bridge.NewGateway([]*bridge.Topic{a.topic}, bridge.WithPace(-1))
		expectError(t, err, "WithPace")
		_, err = bridge.NewGateway([]*bridge.Topic{a.topic}, nil)
		expectError(t, err, "option 1 is nil")
	})
}
