package e2e

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/network"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A siege is a victim with one honest neighbour, and the heap before any flood.
type siege struct {
	*testing.T
	net            *testutil.Network
	victim, friend *member
	heap           int64
}

// newSiege gives the victim the options, after a history small enough not to hide a leak.
func newSiege(t *testing.T, transport testutil.Transport, opts ...gossip.TopicOption) *siege {
	t.Helper()
	net := patientNetwork(t, transport)
	history := gossip.WithHistory(2*time.Minute, 1<<20)
	s := &siege{T: t, net: net, victim: join(t, net.AddNode(), append([]gossip.TopicOption{history}, opts...)...)}
	s.friend = join(t, net.AddNode(), history, via(s.victim.Node))
	stillTalk(t, s.victim, s.friend)
	s.heap = reachableHeap()
	return s
}

func (s *siege) newRogue() *rogue {
	return rogueNeighbor(s.T, newScriptedPeer(s.T, s.net), s.victim.Node)
}

// holds checks that honest traffic goes on, on the stream that it always had, and
// that the process has grown by no more than this.
func (s *siege) holds(mebibytes int64) {
	s.Helper()
	stillTalk(s.T, s.victim, s.friend)
	if ends := s.friend.Stats().StreamsEnded; ends != (gossip.StreamEnds{}) {
		s.Errorf("the honest stream ended: %+v", ends)
	}
	grown := reachableHeap() - s.heap
	if s.Logf("the heap has grown by %d KiB", grown>>10); grown > mebibytes<<20 {
		s.Errorf("that is more than %d MiB", mebibytes)
	}
}

// lift ends a rogue, and waits until the victim has only its friend.
func (s *siege) lift(r *rogue) {
	s.Helper()
	r.vanish()
	must(s.T, r.Host.Close())
	awaitStats(s.T, s.victim.Node, func(stats gossip.Stats) bool { return stats.Streams == 1 && stats.PerTopic[topicName].Neighbors == 1 })
}

// A plea makes the ith of a run of messages that a node refuses.
type plea func(i int) (topic string, m wire.Message)

func joinUnknownTopic(i int) (string, wire.Message) {
	return fmt.Sprintf("%0200d", i), wire.Request{Kind: wire.Join}
}

// pester has p send thousands of pleas and read none of the refusals. It returns
// once the victim has handled them.
func pester(t *testing.T, p *scripted.Peer, victim *member, thousands int, next plea) *scripted.Stream {
	t.Helper()
	stream := p.Join(victim.Info(), topicName)
	var frames []byte
	for i := range thousands * 1000 {
		frame, err := stream.Frame(next(i))
		must(t, err)
		if frames = append(frames, frame...); i%1000 == 999 {
			must(t, stream.Raw.SetWriteDeadline(time.Now().Add(scripted.Patience)))
			_, err = stream.Raw.Write(frames)
			must(t, err)
			frames = frames[:0]
		}
	}
	stream.Send(topicName, wire.Data{Batch: p.Batch(topicName, 1, nil)})
	must(t, victim.hear(soon(t), p.Host.ID(), 1))
	return stream
}

func TestHundredThousandUnknownTopicsCostBoundedMemory(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		s := newSiege(t, transport)
		p := newScriptedPeer(t, s.net)
		stream := pester(t, p, s.victim, 100, joinUnknownTopic)
		s.holds(12) // The names alone are 19 MiB.
		if stats := s.victim.Stats(); stats.Topics != 1 || stats.QueuedBytes > 1<<20 {
			t.Errorf("the victim has %+v", stats)
		}
		s.lift(startRogue(t, p, stream, 0))
		s.holds(5)
	}, testutil.TCP)
}

func TestMillionMessagesAnnouncedAndNeverSuppliedCostBoundedMemory(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		s := newSiege(t, transport)
		for range 10 {
			r := s.newRogue()
			var haves []wire.Message
			for i := range uint64(5000) {
				haves = append(haves, wire.Have{Source: batch.Source{Publisher: r.id(), Epoch: 1 + i}, Low: 1, Watermark: 20})
			}
			r.say(haves...)
			stillTalk(t, s.victim, s.friend)
			time.Sleep(time.Minute)
			if grafts := len(sentTo[wire.Graft](r)); grafts != plumtree.MaxUnverified {
				t.Fatalf("the victim asked %d times", grafts)
			}
			s.lift(r)
		}
		s.holds(8) // What one visit makes it remember is about 2 MiB.
		if gaps := s.victim.tally.gaps; len(gaps) > 0 {
			t.Errorf("unsigned hints made gaps %v", gaps)
		}
	})
}

func TestGraftingTheSameHistoryAgainAndAgainGainsLittle(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		s := newSiege(t, transport)
		const messages = 100
		s.victim.publish(t, messages-s.victim.sent, 2000)
		own := next[*gossip.Message](t, s.victim)
		r := s.newRogue()
		for range 200 { // This takes 4 s, which is within one pause.
			r.say(wire.Graft{Source: batch.Source{Publisher: own.From, Epoch: own.Epoch}, Resend: true})
		}
		copies := 0
		for _, d := range sentTo[wire.Data](r) {
			copies += int(d.Batch.Count)
		}
		if copies < messages || copies > 5*messages {
			t.Errorf("200 grafts fetched %d copies of %d messages", copies, messages)
		}
		s.holds(4)
	})
}

func TestInventedPublishersCostBoundedMemoryThatIsGivenBack(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		s := newSiege(t, transport)
		r := s.newRogue()
		// Each epoch is a publisher of its own to a node, and needs no new key.
		for r.Source.Epoch < plumtree.MaxSources+512 {
			var batches []wire.Message
			for range 512 {
				r.Source.Epoch++
				batches = append(batches, wire.Data{Batch: r.Batch(topicName, 1, nil)})
			}
			r.say(batches...)
		}
		time.Sleep(5 * time.Second)
		if len(sentTo[wire.Answer](r)) == 0 {
			t.Error("the victim has not said that it forgot any publisher")
		}
		s.holds(48) // The friend's watermark has been pushed out, and it must not be heard twice.
		s.lift(r)
		time.Sleep(13 * time.Minute)
		s.holds(14)
	})
}

// refuseNothing makes every batch wait for the validator.
func refuseNothing(context.Context, *gossip.Message) error { return nil }

func TestBatchesParkedByDepartedPeersDoNotShutOutHonestOnes(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		s := newSiege(t, transport, gossip.WithValidator(refuseNothing))
		for range 6 {
			r := s.newRogue()
			for range 5 { // Each waits for a first message that never comes.
				r.Source.Epoch++
				r.say(wire.Data{Batch: r.Batch(topicName, 2, make([]byte, 500<<10)), Start: wire.Start{Seq: 1}})
			}
			s.lift(r)
		}
		before := time.Now()
		if s.holds(8); time.Since(before) > time.Second {
			t.Errorf("honest messages took %v", time.Since(before))
		}
		if held := s.victim.Stats().HistoryBytes; held > 1<<20 {
			t.Errorf("%d bytes are held after the peer has gone", held)
		}
	})
}

func TestWorkForAStuckValidatorIsBoundedAcrossLinks(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		stuck, free := context.WithCancel(t.Context())
		defer free()
		// With a call for each batch, only the buffer's bound is left to hold.
		s := newSiege(t, transport, gossip.WithValidatorConcurrency(64), gossip.WithValidator(func(_ context.Context, m *gossip.Message) error {
			if len(m.Data) > 1000 {
				<-stuck.Done()
			}
			return nil
		}))
		joinTopic(t, s.victim.Node, anchorTopic)
		r := rogueStranger(t, newScriptedPeer(t, s.net), s.victim.Node)
		r.anchor()
		direct := r.Batch(topicName, 1, make([]byte, 1<<20))
		direct.Direct = true
		r.sign(&direct.Header)
		for link := range wire.LinkID(50) {
			r.say(wire.Request{Link: link}, wire.Data{Batch: direct}, wire.Disconnect{Link: link})
		}
		if grown := (reachableHeap() - s.heap) >> 20; grown < 5 || grown > 24 {
			t.Errorf("%d MiB of the 50 wait for the validator", grown)
		}
		free()
		s.lift(r)
		stillTalk(t, s.victim, s.friend)
	}, testutil.TCP)
}

func TestFloodOfJoinsIsNotPassedOnToHonestNeighbors(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		s := newSiege(t, transport)
		joinTopic(t, s.victim.Node, anchorTopic)
		witness, r := s.newRogue(), s.newRogue()
		r.anchor()
		var joins []wire.Message
		for link := range wire.LinkID(2000) {
			joins = append(joins, wire.Request{Link: link, Kind: wire.Join}, wire.Disconnect{Link: link})
		}
		r.say(joins...)
		witness.say()
		if walks := len(sentTo[wire.ForwardJoin](witness)); walks == 0 || walks > 100 {
			t.Errorf("2000 joins started %d walks through one neighbour", walks)
		}
		s.holds(6)
	})
}

func TestManyJoinersCannotEvictTheNeighborsThatWeChose(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport)
		friend := join(t, net.AddNode())
		victim := join(t, net.AddNode(), via(friend.Node), gossip.WithViewSizes(3, 8))
		awaitNeighbors(t, 1, victim)
		var joiners []*rogue
		for range 6 {
			joiners = append(joiners, rogueStranger(t, newScriptedPeer(t, net), victim.Node))
		}
		for link := range wire.LinkID(10) {
			for _, r := range joiners {
				_ = r.write(topicName, wire.Request{Link: link, Kind: wire.Urgent}) // An evicted one has lost its stream.
				time.Sleep(100 * time.Millisecond)
			}
		}
		victim.publish(t, 1, 8)
		evicted := 0
		must(t, victim.read(soon(t), func(e gossip.Event) bool {
			if down, ok := e.(*gossip.NeighborDown); ok {
				if evicted++; down.Peer == friend.ID() {
					t.Errorf("the chosen neighbour went: %+v", down)
				}
			}
			_, done := e.(*gossip.Message)
			return done
		}))
		if evicted == 0 {
			t.Error("the joiners evicted nobody, not even each other")
		}
	})
}

func TestStreamsThatNeverSayHelloAreFewAndShortLived(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		s := newSiege(t, transport)
		p := newScriptedPeer(t, s.net)
		var streams []*scripted.Stream
		for range 50 {
			stream := p.Open(s.victim.Info())
			_, err := stream.Raw.Write([]byte{100}) // A length, and no more.
			must(t, err)
			streams = append(streams, stream)
		}
		open := func() (count int) {
			for _, conn := range s.victim.Host.Network().ConnsToPeer(p.Host.ID()) {
				count += len(conn.GetStreams())
			}
			return count
		}
		if time.Sleep(time.Second); open() != 8 {
			t.Errorf("%d streams wait for their hello, want 8", open())
		}
		awaitNeighbors(t, 1, join(t, s.net.AddNode(), via(s.victim.Node)))
		s.holds(4)
		if time.Sleep(10 * time.Second); open() != 0 {
			t.Errorf("%d streams outlived the peer timeout", open())
		}
		for _, stream := range streams {
			if _, _, err := stream.Read(); !errors.Is(err, network.ErrReset) {
				t.Errorf("a stream ended with %v", err)
			}
		}
	})
}
