package presence

import (
	"context"
	"fmt"
	"iter"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/roster"
)

// maxUnread is how many events wait for a reader before they are merged, which leaves 2*MaxMembers at most.
const maxUnread = 3 * MaxMembers

// A Kind says what an [Event] reports. Later versions may add kinds, so ignore those you do not know.
type Kind uint8

const (
	// Joined says that a member is on the list, for the first time or again.
	Joined = Kind(roster.Joined)
	// Changed says that a member has new metadata.
	Changed = Kind(roster.Changed)
	// Left says that a member has called [Group.Leave].
	Left = Kind(roster.Left)
	// Lost says that a member no longer answers: it has crashed, or it is cut off from us.
	Lost = Kind(roster.Lost)
	// Full says that our list has [MaxMembers], and names the first member that it has no room for.
	// A newcomer to a full group gets it, as do its neighbours. Those on the list stay, and
	// lists differ until the group is smaller. It comes again only after somebody has gone.
	Full = Kind(roster.Full)
)

// String returns "joined", "changed", "left", "lost" or "full".
func (k Kind) String() string {
	if k < Joined || k > Full {
		return fmt.Sprintf("Kind(%d)", uint8(k))
	}
	return [...]string{Joined: "joined", Changed: "changed", Left: "left", Lost: "lost", Full: "full"}[k]
}

// An Event is news of another member, with its latest metadata.
type Event struct {
	Kind Kind
	Member
}

// Events yields [Joined] for each of the others that are present, and then every change. It stops when the
// group ends, or when ctx does, whose error is then the last thing it yields. Each loop gets all events.
//
// A loop holds nothing up. If it falls thousands of events behind, those of each
// member are merged into one or none, so that they still add up to [Group.Members].
func (g *Group) Events(ctx context.Context) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		r := g.addReader()
		defer g.removeReader(r)
		for ctx.Err() == nil {
			e, ok, ended := g.next(r)
			switch {
			case ok:
				if !yield(e, nil) {
					return
				}
			case ended:
				return
			default:
				select {
				case <-r.wake:
				case <-ctx.Done():
				}
			}
		}
		yield(Event{}, ctx.Err())
	}
}

// A reader is one loop over Events. The group's lock guards it.
type reader struct {
	unread []Event
	wake   chan struct{}
}

func (g *Group) addReader() *reader {
	g.mu.Lock()
	defer g.mu.Unlock()
	r := &reader{wake: make(chan struct{}, 1)}
	if g.ended {
		return r
	}
	for _, m := range g.others() {
		r.add(Event{Joined, m})
	}
	if refused := g.roster.Refused(); refused != nil {
		r.add(Event{Full, Member{refused.Owner, refused.Meta}})
	}
	g.readers[r] = struct{}{}
	return r
}

func (g *Group) removeReader(r *reader) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.readers, r)
}

func (g *Group) next(r *reader) (e Event, ok, ended bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if ok = len(r.unread) > 0; ok {
		e, r.unread = r.unread[0], r.unread[1:]
	}
	return e, ok, g.ended
}

// notify needs the lock.
func (g *Group) notify(e roster.Event) {
	if g.ended {
		return
	}
	for r := range g.readers {
		r.add(Event{Kind(e.Kind), Member{e.Card.Owner, e.Card.Meta}})
	}
}

func (r *reader) add(e Event) {
	if r.unread = append(r.unread, e); len(r.unread) > maxUnread {
		r.unread = merge(r.unread)
	}
	nudge(r.wake)
}

// merge returns each member's net change in the place of its last event, and the last Full.
func merge(events []Event) (merged []Event) {
	known, last, lastFull := make(map[peer.ID]bool), make(map[peer.ID]int), -1
	for i, e := range events {
		if e.Kind == Full {
			lastFull = i
			continue
		}
		if _, seen := last[e.ID]; !seen {
			known[e.ID] = e.Kind != Joined
		}
		last[e.ID] = i
	}
	for i, e := range events {
		present := e.Kind == Joined || e.Kind == Changed
		switch {
		case i == lastFull:
		case e.Kind == Full || i != last[e.ID] || !present && !known[e.ID]:
			continue
		case present && known[e.ID]:
			e.Kind = Changed
		case present:
			e.Kind = Joined
		}
		merged = append(merged, e)
	}
	return merged
}
