package presence

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// intrude joins the companion topic with no roster, and returns a header that has the group's roll.
func (r *room) intrude() (*gossip.Topic, card.Header) {
	topic, err := r.AddNode().Join(companionName(topicName), gossip.WithBootstrap(r.members[0].Info()))
	noError(r.t, err)
	sub, err := topic.Subscribe()
	noError(r.t, err)
	defer sub.Close()
	noError(r.t, topic.WaitNeighbors(r.t.Context(), 1))
	noError(r.t, topic.Publish(r.t.Context(), new(card.Frame).Encode()[0], gossip.ToNeighbors()))
	for {
		event, err := sub.Next(r.t.Context())
		noError(r.t, err)
		if m, ok := event.(*gossip.Message); ok {
			f, err := card.Decode(m.Data)
			if noError(r.t, err); f.Roll > 0 {
				return topic, f.Header
			}
		}
	}
}

func invent(t *testing.T, topic string, roll uint64) card.Stamped {
	key, _, err := crypto.GenerateEd25519Key(nil)
	noError(t, err)
	signer, err := card.NewSigner(topic, key)
	noError(t, err)
	c, err := signer.Sign(card.Claim{Roll: roll, Seq: 1})
	noError(t, err)
	return c.Unstamped()
}

func TestOnlyALieCostsANeighborItsLink(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		r.fill(1)
		linked := func(frame func(card.Header) []byte, opts ...gossip.PublishOption) bool {
			topic, header := r.intrude()
			noError(t, topic.Publish(t.Context(), frame(header), opts...))
			time.Sleep(promptly)
			agree(t, 0, r.members)
			return slices.Contains(topic.Neighbors(), r.members[0].ID())
		}
		news := func(topic string) func(card.Header) []byte {
			return func(h card.Header) []byte {
				return (&card.Frame{Header: h, News: []card.Stamped{invent(t, topic, h.Roll)}}).Encode()[0]
			}
		}
		if linked(news("another"), gossip.ToNeighbors()) || linked(func(card.Header) []byte { return []byte{1, 2} }, gossip.ToNeighbors()) {
			t.Error("a forgery or a broken frame was tolerated")
		}
		if !linked(func(card.Header) []byte { return []byte{2} }, gossip.ToNeighbors()) || !linked(news(topicName)) {
			t.Error("a later version or a broadcast was not simply ignored")
		}
	})
}

func TestMisuseIsNamed(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		node, small := r.AddNode(), r.AddNode(testutil.WithNodeOptions(gossip.WithMaxMessageSize(card.MaxFrame-1)))
		join := func(n *testutil.Node, topic string, size int, opts ...gossip.TopicOption) error {
			_, err := Join(n.Host, n.Node, topic, make([]byte, size), opts...)
			return err
		}
		longest := strings.Repeat("t", maxTopicLength)
		noError(t, join(node, longest, MaxMetaSize))
		hub, err := Serve(node.Host, node.Node, "served")
		noError(t, err)
		_, noHost := Join(nil, node.Node, "t", nil)
		for want, err := range map[string]error{
			"must not be nil":                           noHost,
			"0 bytes, want 1 to 255":                    join(node, "", 0),
			"256 bytes, want 1 to 255":                  join(node, longest+"t", 0),
			"257 bytes of metadata, the limit is 256":   join(node, "t", MaxMetaSize+1),
			"in the group already":                      join(node, longest, 0),
			"WithSecret":                                join(node, "t", 0, gossip.WithSecret(nil)),
			"WithMaxMessageSize must be at least 16384": join(small, "t", 0),
			"only serves":                               hub.Update(nil),
		} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
		if topics := small.Stats().Topics; topics > 0 {
			t.Errorf("a failed Join left %d topics", topics)
		}
	})
}

func TestAGroupEndsWithLeaveOrItsNode(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		r.opts = []gossip.TopicOption{ // as for the topic itself
			gossip.WithValidator(func(context.Context, *gossip.Message) error { return gossip.ErrInvalid }),
			gossip.WithMessageID(func(*gossip.Message) string { return "same" }), gossip.WithRateLimit(1, 1),
		}
		r.fill(3)
		r.settle()
		left, closed := r.members[1], r.members[2]
		if err := left.Update(make([]byte, MaxMetaSize+1)); !errors.Is(err, gossip.ErrTooLarge) {
			t.Errorf("a large update gave %v", err)
		}
		ctx, cancel := context.WithCancel(t.Context())
		var last error
		for _, last = range left.Events(ctx) {
			cancel()
		}
		if cancel(); !errors.Is(last, context.Canceled) {
			t.Errorf("a cancelled loop ended with %v", last)
		}

		r.remove(left, closed)
		noError(t, left.Leave(t.Context()))
		noError(t, closed.Shutdown(t.Context()))
		agree(t, time.Minute, r.members)
		r.expectEvents(append(each(Left, left), each(Lost, closed)...)...)
		for _, m := range []*member{left, closed} {
			if err := m.Update(nil); !errors.Is(err, gossip.ErrClosed) || m.Members() != nil || m.Stats().Topics > 0 {
				t.Errorf("an ended group has %v, and its Update gave %v", m.Members(), err)
			}
			noError(t, m.Leave(t.Context()))
		}
	})
}

func TestASlowReadersEventsAreBoundedAndAddUp(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	truth, view := make(map[peer.ID]string), make(map[peer.ID]string)
	r := new(reader)
	read := func(count int) {
		for _, e := range r.unread[:count] {
			if _, known := view[e.ID]; known == (e.Kind == Joined) {
				t.Fatalf("%v for a member that is known: %v", e.Kind, known)
			}
			if view[e.ID] = string(e.Meta); e.Kind == Left {
				delete(view, e.ID)
			}
		}
		r.unread = r.unread[count:]
	}
	for i := range 10 * maxUnread {
		e := Event{Joined, Member{peer.ID(fmt.Sprint(random.IntN(MaxMembers))), fmt.Append(nil, i)}}
		if _, present := truth[e.ID]; present {
			e.Kind = []Kind{Changed, Left}[random.IntN(2)]
		}
		if truth[e.ID] = string(e.Meta); e.Kind == Left {
			delete(truth, e.ID)
		}
		if r.add(e); len(r.unread) > maxUnread {
			t.Fatalf("%d events wait", len(r.unread))
		}
		if i%10 == 0 {
			read(1)
		}
	}
	if read(len(r.unread)); !maps.Equal(view, truth) {
		t.Error("the events do not add up to the list")
	}
}
