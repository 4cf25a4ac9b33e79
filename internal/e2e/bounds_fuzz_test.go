package e2e

import (
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A move is one step of a fuzzed script. Random bytes never carry a valid signature,
// so the input chooses messages and their fields, and the script signs them.
type move struct{ kind, flags, source, a, b, c byte }

const (
	moveSize = 6
	maxMoves = 400
)

const (
	moveData = iota
	moveScout
	moveGraft
	movePrune
	moveHave
	moveConfirm
	moveAsk
	moveAnswer
	moveRequest
	moveDisconnect
	moveAccept
	moveWalk
	moveShuffle
	moveWait
	movePublish
	moveBreak
	moveKinds
)

func (m move) flag(bit int) bool { return m.flags>>bit&1 == 1 }

// fuzzedSeq is mostly small, so that moves meet each other, and at times absurd.
func fuzzedSeq(b byte) uint64 {
	if absurd := []uint64{batch.MaxSeq - batch.MaxCount, batch.MaxSeq, math.MaxUint64}; int(b) >= 256-len(absurd) {
		return absurd[255-b]
	}
	return uint64(b % 12)
}

func fuzzedAge(b byte) time.Duration {
	return []time.Duration{0, 0, 20 * time.Millisecond, time.Second, time.Hour, math.MaxInt64}[b%6]
}

// A stage is a node with an honest neighbour, and two rogues that play the script.
type stage struct {
	*testing.T
	node, friend *member
	rogues       [2]*rogue
	contacts     [2]wire.Contact // the rogues'
	sources      []batch.Source  // the rogues' come first
}

// batch may overlap or contradict what its publisher has signed before.
func (s *stage) batch(m move) *batch.Batch {
	author := s.rogues[m.source%2]
	author.Source = s.sources[m.source%4]
	payload := [][]byte{nil, []byte("spam"), make([]byte, 300), make([]byte, 2000)}[m.c%4]
	b := author.Batch(topicName, min(max(fuzzedSeq(m.a), 1), batch.MaxSeq-batch.MaxCount), slices.Repeat([][]byte{payload}, 1+int(m.c/4%3))...)
	if b.Direct = m.flags>>1&7 == 7; b.Direct {
		author.sign(&b.Header)
	}
	return b.Strip(func(seq uint64, _ []byte) bool { return m.flag(4) && (seq+uint64(m.b))%2 == 0 })
}

func (s *stage) message(r *rogue, m move) wire.Message {
	source, a, b := s.sources[int(m.source)%len(s.sources)], fuzzedSeq(m.a), fuzzedSeq(m.b)
	start := wire.Start{Seq: b, Age: fuzzedAge(m.b / 12)}
	contacts := []wire.Contact{s.contacts[m.a%2]}
	switch m.kind % moveKinds {
	case moveData:
		return wire.Data{Batch: s.batch(m), Age: fuzzedAge(m.c / 12), Start: start, Skipped: m.flag(5), Scouted: m.flag(6), Repair: m.flag(7)}
	case moveScout:
		return wire.Scout{Header: &s.batch(m).Header, Start: start, Expired: m.flag(5)}
	case moveGraft:
		return wire.Graft{Source: source, Watermark: a, Resend: m.flag(1)}
	case movePrune:
		return wire.Prune{Source: source}
	case moveHave:
		return wire.Have{Source: source, Low: a, Watermark: b, Age: fuzzedAge(m.c)}
	case moveConfirm:
		confirm := wire.Confirm{Source: source, Watermark: a, Unread: b, Direct: m.flag(1)}
		if first := 1 + uint64(m.c%8); m.flag(2) {
			confirm.Refused = []wire.Span{{First: first, Last: min(max(first, b), batch.MaxSeq)}}
		}
		return confirm
	case moveAsk:
		return wire.Ask{Leaving: m.flag(1)}
	case moveAnswer:
		return wire.Answer{Age: fuzzedAge(m.c), Clock: int64(a), Leaving: m.flag(1), Epoch: source.Epoch, Published: a, Direct: b}
	case moveRequest:
		r.link = wire.LinkID(m.a)
		return wire.Request{Link: r.link, Kind: wire.RequestKind(m.b % 4)}
	case moveDisconnect:
		return wire.Disconnect{Link: r.link, Reason: wire.Reason(m.b % 3), Contacts: contacts}
	case moveAccept:
		return wire.Accept{Link: wire.LinkID(m.a)}
	case moveWalk:
		return wire.ForwardJoin{Joiner: contacts[0], TTL: m.b}
	case moveShuffle:
		return wire.Shuffle{Contacts: contacts, TTL: m.b, Reply: m.flag(1)}
	}
	return []wire.Message{wire.Unknown{}, wire.Goodbye{}, wire.Ack{}, wire.Hello{}, wire.Progress{Bytes: a}}[m.c%5]
}

// play ignores the rogues' write errors: a reset is a proper answer to much of this.
func (s *stage) play(m move) {
	r := s.rogues[m.flags&1]
	switch kind := m.kind % moveKinds; {
	case kind == moveWait:
		time.Sleep([]time.Duration{15 * time.Millisecond, 60 * time.Millisecond, 600 * time.Millisecond, 3 * time.Second}[m.a%4])
	case kind == movePublish && m.flag(1):
		_ = s.node.topic.Publish(soon(s.T), nil, gossip.ToNeighbors())
	case kind == movePublish:
		[]*member{s.node, s.friend}[m.flags&1].publish(s.T, 1, int(m.a))
	case kind == moveBreak && m.flags < 0xf0: // The end of a stream would waste most scripts.
	case kind == moveBreak && m.flag(1):
		_ = r.writeBytes([]byte{m.source, m.a, m.b, m.c})
	default:
		_ = r.write(topicName, s.message(r, m))
	}
}

func fuzzSeeds() (seeds [][]byte) {
	// A stripped batch ahead of a hole, another copy that fills it, the hole, and a relink.
	seeds = append(seeds, []byte{
		moveData, 0x10, 0, 3, 1, 6, moveHave, 1, 0, 1, 4, 0, moveWait, 0, 0, 1, 0, 0, moveData, 1, 0, 3, 1, 6,
		moveData, 0x81, 0, 1, 1, 6, moveDisconnect, 0, 0, 0, 1, 0, moveRequest, 0, 0, 1, 1, 0, moveGraft, 2, 0, 0, 0, 0,
	})
	random := rand.NewChaCha8([32]byte{})
	for range 8 {
		script := make([]byte, moveSize*maxMoves/2)
		_, _ = random.Read(script) // It cannot fail.
		seeds = append(seeds, script)
	}
	return seeds
}

// FuzzLiveNode holds that no sequence of frames panics a node, breaks the order that its
// reader sees, costs it an honest message or neighbour, or keeps it from ending cleanly.
//
// Fuzz it with -fuzzminimizetime=0. Real hosts never cover quite the same code twice,
// so most inputs look new, and the fuzzer would spend a minute on shrinking each.
func FuzzLiveNode(f *testing.F) {
	for i, script := range fuzzSeeds() {
		f.Add(i%2 == 1, script)
	}
	f.Fuzz(func(t *testing.T, validate bool, script []byte) {
		// A goroutine that is left in the bubble fails the test.
		synctest.Test(t, func(t *testing.T) {
			net := newNetwork(t, testutil.Simnet, testutil.WithNodeOptions(gossip.WithMaxMessageSize(1000)))
			var opts []gossip.TopicOption
			if validate {
				opts = append(opts, gossip.WithValidator(func(ctx context.Context, m *gossip.Message) error {
					time.Sleep(5 * time.Millisecond)
					return refuseSpam(ctx, m)
				}))
			}
			s := &stage{T: t, node: join(t, net.AddNode(), opts...)}
			// Its dials to the rogues would cost a handshake each, and reach no script.
			s.friend = join(t, net.AddNode(), via(s.node.Node), only(s.node.ID()))
			awaitNeighbors(t, 1, s.friend)
			for i := range s.rogues {
				s.rogues[i] = rogueNeighbor(t, newScriptedPeer(t, net), s.node.Node)
				s.contacts[i] = s.rogues[i].Hello().Self
			}
			for i := range 4 {
				s.sources = append(s.sources, batch.Source{Publisher: s.rogues[i%2].id(), Epoch: uint64(1 + i)})
			}
			s.sources = append(s.sources, sourceOf(t, s.friend, s.node), sourceOf(t, s.node, s.node))

			for m := range slices.Chunk(script[:min(len(script)/moveSize, maxMoves)*moveSize], moveSize) {
				s.play(move{m[0], m[1], m[2], m[3], m[4], m[5]})
			}
			time.Sleep(time.Second)
			s.friend.publish(t, 1, 8)
			s.node.publish(t, 1, 8)
			for _, pair := range [][2]*member{{s.node, s.friend}, {s.friend, s.node}} {
				reader, publisher := pair[0], pair[1]
				must(t, reader.read(soon(t), func(e gossip.Event) bool {
					m, ok := e.(*gossip.Message)
					return ok && m.From == publisher.ID() && m.Seq == uint64(publisher.sent)
				}))
				if missed := reader.tally.missed[publisher.ID()]; missed > 0 {
					t.Errorf("%d honest messages are in gaps", missed)
				}
			}
			if ends := s.friend.Stats().StreamsEnded; ends != (gossip.StreamEnds{}) {
				t.Errorf("the honest stream ended: %+v", ends)
			}
			if err := s.node.Shutdown(within(t, 10*time.Minute)); err != nil {
				t.Errorf("Shutdown returned %v", err)
			}
			testutil.CheckClean(t, s.node.Host)
		})
	})
}
