//go:build !race

// The race detector takes a minute over the hash chains of so many cards.

package presence

import (
	"slices"
	"testing"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/card"
)

func TestTheMemberBeyondTheLimitIsToldAndDisplacesNobody(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		r.fill(1)
		first := r.members[0]
		crowd, header := r.intrude()
		f := card.Frame{Header: header}
		for range MaxMembers - 1 {
			f.News = append(f.News, invent(t, topicName, header.Roll))
		}
		for _, part := range f.Encode() {
			noError(t, crowd.Publish(t.Context(), part, gossip.ToNeighbors()))
		}
		time.Sleep(promptly)
		isFull := func(e Event) bool { return e.Kind == Full }
		if slices.ContainsFunc(first.takeEvents(), isFull) || len(first.Members()) != MaxMembers {
			t.Fatalf("a group at the limit lists %d, or is too full", len(first.Members()))
		}

		extra := r.join(r.AddNode(), "extra")
		time.Sleep(promptly)
		if !slices.ContainsFunc(extra.takeEvents(), isFull) || len(extra.Members()) != MaxMembers {
			t.Errorf("the extra member was not told, or lists %d", len(extra.Members()))
		}
		r.expectEvents(each(Full, extra)...)
		agree(t, time.Minute, r.members) // The crowd falls silent, and makes room.
	})
}
