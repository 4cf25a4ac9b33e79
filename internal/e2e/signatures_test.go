package e2e

import (
	"bytes"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func TestEveryKeyTypeSignsMessagesThatCrossARelay(t *testing.T) {
	onLoopback(t, func(t *testing.T, tr testutil.Transport) {
		net := newNetwork(t, tr)
		hub := join(t, net.AddNode())
		var members []*member
		for _, keyType := range crypto.KeyTypes {
			members = append(members, join(t, net.AddNode(testutil.WithKeyType(keyType)), via(hub.Node), only(hub.ID())))
		}
		for _, m := range members {
			m.publish(t, 3, 200)
		}
		for _, m := range members {
			m.expectAll(t, members...)
		}
	})
}

func TestForgedBatchWithTheVictimsNextSeqDoesNotSuppressTheRealOne(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		victim, reader := linkedPair(t, net)
		source := sourceOf(t, victim, reader)
		for _, forge := range []func(*batch.Batch) wire.Message{
			func(b *batch.Batch) wire.Message { return wire.Data{Batch: b, Scouted: true} },
			func(b *batch.Batch) wire.Message { return wire.Data{Batch: b.Within(0), Skipped: true} },
			func(b *batch.Batch) wire.Message { return wire.Scout{Header: &b.Header, Expired: true} },
		} {
			// An overlap with what is known must not pass for a duplicate, which is not verified.
			for _, overlap := range []int{0, 1} {
				forger := newScriptedPeer(t, net)
				forger.Source = source
				s := forger.Join(reader.Info(), topicName)
				s.Send(topicName, forge(forger.Batch(topicName, uint64(victim.sent+1-overlap), []byte("forged"), []byte("forged"))))
				if code := s.ResetCode(); code != network.StreamProtocolViolation {
					t.Errorf("reset with %#x", code)
				}
				victim.publish(t, 1, 8)
				if m := next[*gossip.Message](t, reader); !bytes.Equal(m.Data, numbered(victim.sent, 8)) {
					t.Errorf("seq %d is %q", m.Seq, m.Data)
				}
			}
		}
		reader.expectAll(t, victim)
	})
}

func TestPeerRecordSignedBySomeoneElseIsDropped(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		victim, bystander, p := join(t, net.AddNode()), newScriptedPeer(t, net), newScriptedPeer(t, net)
		// The addresses are true, so a node that believed the record would connect.
		forged, err := wire.SealRecord(p.Host.Peerstore().PrivKey(p.Host.ID()), peer.AddrInfo{ID: bystander.Host.ID(), Addrs: bystander.Host.Addrs()})
		must(t, err)
		genuine := bystander.Hello().Self

		hello := p.Hello()
		hello.Self = genuine // It is well signed, but not the sender's.
		s := p.Open(victim.Info())
		s.Send("", hello)
		forger := startRogue(t, p, s, s.Link(topicName))
		forger.say(wire.ForwardJoin{Joiner: forged}, wire.Shuffle{Contacts: []wire.Contact{forged}})
		time.Sleep(time.Minute)
		if peers, neighbors := bystander.Host.Network().Peers(), victim.topic.Neighbors(); len(bystander.Host.Peerstore().PeersWithKeys()) > 1 || len(neighbors) != 1 || neighbors[0] != forger.id() {
			t.Fatalf("the bystander has met %v, and the neighbours are %v", peers, neighbors)
		}

		bystander.Listen()
		forger.say(wire.ForwardJoin{Joiner: genuine})
		bystander.Accept()
	})
}
