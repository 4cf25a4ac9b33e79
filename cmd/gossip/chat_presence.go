package main

import (
	"bytes"
	"context"
	"iter"
	"time"

	"github.com/spf13/cobra"

	"github.com/golibp2pgossip/go-libp2p-gossip/presence"
)

const (
	// listWait is how long a newcomer may take to get the list.
	listWait = 2 * time.Second
	// recently is how long /who names a speaker that is not on the list.
	recently = 5 * time.Minute
)

// enterRoom joins a topic and its list. The caller must close the room's session.
func enterRoom(cmd *cobra.Command, flags *nodeFlags, topic, name string) (*chatRoom, error) {
	s, err := startSession(cmd, flags, []string{topic})
	if err != nil {
		return nil, err
	}
	s.hasPresence.Store(true)
	r := &chatRoom{session: s, screen: newConsole(cmd.OutOrStdout()), people: newPeople()}
	if r.group, err = presence.Join(s.host, s.node, s.groupName(), []byte(name), s.entry...); err != nil {
		s.close()
		return nil, err
	}
	r.people.list(s.host.ID(), []byte(name))
	if len(flags.peers) > 0 {
		r.listDue = time.Now().Add(listWait)
	}
	return r, nil
}

// showPresence tells of arrivals and departures until we leave. They go to
// stderr, since scripts take each line of stdout for a message.
func (r *chatRoom) showPresence(ctx context.Context) {
	for e, err := range r.group.Events(ctx) {
		if err != nil {
			return
		}
		if e.Kind != presence.Full {
			r.people.list(e.ID, e.Meta)
		}
		who := withName(e.ID.String(), e.Meta)
		switch e.Kind {
		case presence.Joined:
			r.console.printf("* %s is here", who)
		case presence.Changed:
			r.console.printf("* %s has changed names", who)
		case presence.Left:
			r.console.printf("* %s has left", who)
		case presence.Lost:
			r.console.printf("* %s is lost: no answer", who)
		case presence.Full:
			r.console.printf("* the room has over %d members: all are heard, but not all are listed", presence.MaxMembers)
		}
	}
}

// obey answers the commands among lines, and yields the rest.
func (r *chatRoom) obey(lines iter.Seq[item]) iter.Seq[item] {
	return func(yield func(item) bool) {
		for line := range lines {
			if bytes.EqualFold(bytes.TrimSpace(line.data), []byte("/who")) {
				r.showWho()
			} else if !yield(line) {
				return
			}
		}
	}
}

func (r *chatRoom) showWho() {
	time.Sleep(time.Until(r.listDue)) // A script asks before the list can have come.
	members := r.group.Members()
	r.console.printf("* %s here:", plural(len(members), "member"))
	for _, m := range members {
		you := ""
		if m.ID == r.host.ID() {
			you = " (you)"
		}
		r.console.printf("*   %s%s", withName(m.ID.String(), m.Meta), you)
	}
	for i, id := range r.people.unlisted(time.Now().Add(-recently)) {
		if i == 0 {
			r.console.printf("* heard lately, but not on the list:")
		}
		r.console.printf("*   %s", id)
	}
}
