package e2e

import (
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/scripted"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

func newScriptedPeer(t *testing.T, net *testutil.Network) *scripted.Peer {
	return scripted.New(t, net.AddHost(), gossip.ProtocolID)
}

const anchorTopic = "anchor"

// A rogue is a scripted peer that keeps its stream alive in the background, as a
// node would, and remembers what it is sent.
type rogue struct {
	*scripted.Peer
	t      *testing.T
	stream *scripted.Stream
	link   wire.LinkID
	// turn orders the writes. A mutex would stop virtual time while one is blocked.
	turn  chan struct{}
	ended chan struct{}

	mu    sync.Mutex
	inbox []wire.Message
	news  chan struct{}
}

// rogueStranger has exchanged hellos with n, and is in no topic.
func rogueStranger(t *testing.T, p *scripted.Peer, n *testutil.Node) *rogue {
	t.Helper()
	s := p.Open(n.Info())
	s.Greet()
	return startRogue(t, p, s, 0)
}

// rogueNeighbor is n's neighbour in topicName.
func rogueNeighbor(t *testing.T, p *scripted.Peer, n *testutil.Node) *rogue {
	t.Helper()
	s := p.Open(n.Info())
	s.Greet()
	return startRogue(t, p, s, s.Link(topicName))
}

func startRogue(t *testing.T, p *scripted.Peer, s *scripted.Stream, link wire.LinkID) *rogue {
	r := &rogue{
		Peer: p, t: t, stream: s, link: link,
		turn: make(chan struct{}, 1), ended: make(chan struct{}), news: make(chan struct{}, 1),
	}
	go r.listen()
	raw, ended := s.Raw, r.ended // The cleanup must not keep r in the heap, which tests measure.
	t.Cleanup(func() {
		_ = raw.Reset()
		<-ended
	})
	return r
}

func (r *rogue) listen() {
	defer close(r.ended)
	for {
		_, m, err := r.stream.Read()
		// A connection that has timed out says so for good, and a loop on it would stop virtual time.
		if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() && !r.stream.Raw.Conn().IsClosed() {
			continue
		} else if err != nil {
			return
		}
		if _, isProgress := m.(wire.Progress); isProgress {
			continue
		}
		r.mu.Lock()
		r.inbox = append(r.inbox, m)
		r.mu.Unlock()
		select {
		case r.news <- struct{}{}:
		default:
		}
		r.turn <- struct{}{}
		_ = r.stream.Report() // If it fails, so will the next read.
		<-r.turn
	}
}

func (r *rogue) id() peer.ID { return r.Host.ID() }

// sign signs a header that the test has changed.
func (r *rogue) sign(h *batch.Header) {
	r.t.Helper()
	signer, err := batch.NewSigner(r.Host.Peerstore().PrivKey(r.id()))
	must(r.t, err)
	must(r.t, signer.Sign(topicName, h))
}

// anchor links r in a second topic, so that its stream outlasts its links in the first.
func (r *rogue) anchor() { must(r.t, r.write(anchorTopic, wire.Request{Link: 1})) }

// vanish resets the stream.
func (r *rogue) vanish() {
	_ = r.stream.Raw.Reset()
	<-r.ended
}

func (r *rogue) write(topic string, messages ...wire.Message) error {
	r.turn <- struct{}{}
	defer func() { <-r.turn }()
	var frames []byte
	for _, m := range messages {
		frame, err := r.stream.Frame(topic, m)
		if err != nil {
			return err
		}
		frames = append(frames, frame...)
	}
	return r.writeBytes(frames)
}

func (r *rogue) writeBytes(frames []byte) error {
	_ = r.stream.Raw.SetWriteDeadline(time.Now().Add(scripted.Patience))
	_, err := r.stream.Raw.Write(frames)
	return err
}

// say sends messages of topicName, and returns once the node has handled them.
func (r *rogue) say(messages ...wire.Message) {
	r.t.Helper()
	for chunk := range slices.Chunk(messages, 1000) {
		must(r.t, r.write(topicName, chunk...))
	}
	// A stream is handled in order, and a Request for a strange topic is always answered.
	link := wire.LinkID(rand.Uint64())
	must(r.t, r.write("no such topic", wire.Request{Link: link}))
	awaitSent(r, func(d wire.Disconnect) bool { return d.Link == link })
}

// forget drops what r has been sent, so that the heap is the node's.
func (r *rogue) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.inbox = nil
}

// sentTo returns the messages of one type that the node has sent r.
func sentTo[M wire.Message](r *rogue) (found []M) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.inbox {
		if wanted, ok := m.(M); ok {
			found = append(found, wanted)
		}
	}
	return found
}

// awaitSent returns the first message that matches, whenever the node sent it.
func awaitSent[M wire.Message](r *rogue, match func(M) bool) M {
	r.t.Helper()
	for ctx := soon(r.t); ; {
		found := sentTo[M](r)
		if i := slices.IndexFunc(found, match); i >= 0 {
			return found[i]
		}
		select {
		case <-r.news:
		case <-r.ended:
			r.t.Fatalf("the stream ended before the awaited %T", *new(M))
		case <-ctx.Done():
			r.t.Fatalf("the awaited %T never came", *new(M))
		}
	}
}
