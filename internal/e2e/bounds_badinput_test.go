package e2e

import (
	"bytes"
	"encoding/binary"
	"math"
	"testing"
	"time"

	logging "github.com/ipfs/go-log/v2"
	"github.com/libp2p/go-libp2p/core/network"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// An offence breaks the protocol on a stream.
type offence struct {
	name, cause string // the cause is what the log must say
	first       bool   // it comes in place of the hello
	commit      func(*scripted.Peer, *scripted.Stream)
}

func offences() []offence {
	raw := func(data ...byte) func(*scripted.Peer, *scripted.Stream) {
		return func(_ *scripted.Peer, s *scripted.Stream) { _, _ = s.Raw.Write(data) } // The reset tells the outcome.
	}
	cutShort := func(data ...byte) func(*scripted.Peer, *scripted.Stream) {
		return func(p *scripted.Peer, s *scripted.Stream) {
			raw(data...)(p, s)
			_ = s.Raw.CloseWrite()
		}
	}
	send := func(m wire.Message) func(*scripted.Peer, *scripted.Stream) {
		return func(_ *scripted.Peer, s *scripted.Stream) { s.Send(topicName, m) }
	}
	return []offence{
		{"garbled hello", "garbled frame", true, raw(2, 0xff, 0xff)},
		{"oversized hello", "the limit is 8192", true, raw(binary.AppendUvarint(nil, wire.MaxHelloSize+1)...)},
		{"frame before the hello", "before the hello", true, send(wire.Request{})},
		{"second hello", "a second hello", false, send(wire.Hello{})},
		{"garbled frame", "garbled frame", false, raw(2, 0xff, 0xff)},
		{"garbled length", "garbled length", false, raw(bytes.Repeat([]byte{0xff}, 11)...)},
		{"oversized frame", "the limit is 1130496", false, raw(binary.AppendUvarint(nil, 1130497)...)},
		{"absurd length", "the limit is 1130496", false, raw(binary.AppendUvarint(nil, math.MaxInt64)...)},
		{"cut in the length", "ends inside a frame", false, cutShort(0x80)},
		{"cut after the length", "ends inside a frame", false, cutShort(9)},
		{"cut in the body", "ends inside a frame", false, cutShort(9, 8)},
		{"absurd progress", "claims to have read", false, send(wire.Progress{Bytes: 1 << 40})},
		{"batch of another topic", "bad signature", false, func(p *scripted.Peer, s *scripted.Stream) {
			s.Send(topicName, wire.Data{Batch: p.Batch("sport", 1, []byte("goal"))})
		}},
		{"altered payload", "bad signature", false, func(p *scripted.Peer, s *scripted.Stream) {
			b := p.Batch(topicName, 1, []byte("pay 1"))
			b.Body[len(b.Body)-1] = '9'
			s.Send(topicName, wire.Data{Batch: b})
		}},
		{"altered header", "bad signature", false, func(p *scripted.Peer, s *scripted.Stream) {
			b := p.Batch(topicName, 1, nil)
			b.First = 1000
			s.Send(topicName, wire.Scout{Header: &b.Header})
		}},
	}
}

func TestBadInputResetsThatStreamAloneWithACodeACauseAndADelay(t *testing.T) {
	log := openJournal(t, logging.LevelWarn)
	over(t, func(t *testing.T, transport testutil.Transport) {
		// The delay is the peer timeout, which real time never reaches here.
		net := newNetwork(t, transport, withoutTimeouts())
		for _, o := range offences() {
			victim, friend := linkedPair(t, net) // Each node has its own allowance of log lines.
			p := newScriptedPeer(t, net)
			s := p.Open(victim.Info())
			if !o.first {
				s.Greet()
				s.Link(topicName)
			}
			o.commit(p, s)
			if code := s.ResetCode(); code != network.StreamProtocolViolation {
				t.Errorf("%s: reset with %#x", o.name, code)
			}
			log.await(t, p.Host.ID().String(), o.cause)

			s = p.Open(victim.Info())
			_ = s.Write("", p.Hello()) // The reset may be here already.
			if code := s.ResetCode(); code != network.StreamRateLimited {
				t.Errorf("%s: the next stream was reset with %#x", o.name, code)
			}
			stillTalk(t, victim, friend)
			if ends := friend.Stats().StreamsEnded; ends != (gossip.StreamEnds{}) || victim.tally.messages[p.Host.ID()]+victim.tally.missed[p.Host.ID()] > 0 {
				t.Errorf("%s: the friend's streams ended %+v, and the victim read %+v", o.name, ends, victim.tally)
			}
		}
	}, testutil.Simnet, testutil.TCP)
}

func TestOffenderMayReturnAfterThePeerTimeout(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		victim, p := join(t, net.AddNode()), newScriptedPeer(t, net)
		s := p.Join(victim.Info(), topicName)
		s.Send("", p.Hello())
		s.ResetCode()
		time.Sleep(10 * time.Second)
		p.Open(victim.Info()).Greet()
		if ends := victim.Stats().StreamsEnded; ends != (gossip.StreamEnds{Violated: 1}) {
			t.Errorf("streams ended: %+v", ends)
		}
	})
}

func TestAbsurdHaveAndConfirmMoveNothing(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		victim, friend := linkedPair(t, net)
		theirs := sourceOf(t, friend, victim)
		ours := sourceOf(t, victim, victim)
		friend.expectAll(t, victim)
		liar := rogueNeighbor(t, newScriptedPeer(t, net), victim.Node)

		net.Link(victim.ID(), friend.ID()).Freeze()
		victim.publish(t, 1, 8)
		for _, seq := range []uint64{3, 1 << 40, math.MaxUint64} {
			for _, source := range []batch.Source{ours, theirs} {
				liar.say(
					wire.Have{Source: source, Low: seq, Watermark: seq}, wire.Graft{Source: source, Watermark: seq},
					wire.Confirm{Source: source, Watermark: seq}, wire.Confirm{Source: source, Watermark: seq, Direct: true},
				)
			}
		}
		if err := victim.topic.Flush(within(t, 3*time.Second)); err == nil {
			t.Error("a message that nobody has is confirmed")
		}
		net.Heal()
		time.Sleep(5 * time.Minute)
		stillTalk(t, victim, friend)
	})
}

func TestBatchOfEpochZeroIsIgnored(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		reader := join(t, net.AddNode())
		author := rogueNeighbor(t, newScriptedPeer(t, net), reader.Node)
		for epoch := range uint64(2) {
			author.Source.Epoch = epoch
			author.say(wire.Data{Batch: author.Batch(topicName, 1, nil)})
		}
		if m := next[*gossip.Message](t, reader); m.Epoch != 1 {
			t.Errorf("got %+v", m)
		}
	})
}
