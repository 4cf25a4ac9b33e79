package main

import (
	"context"
	"net/http"
	"net/url"
	"sync"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/presence"
)

const (
	// farewellTimeout keeps a silent neighbor from holding up our exit for presence's sake.
	farewellTimeout = 1500 * time.Millisecond
	// bridgedPrefix keeps the lists of a bridged topic and of the plain one apart, as their messages are.
	bridgedPrefix = "/pubsub/"
)

// groupName is the node's name for the topic, and that of its list of members.
func (m membership) groupName() string {
	if m.bridged != nil {
		return bridgedPrefix + m.name
	}
	return m.name
}

// leaveGroups comes before the node's shutdown, which would count a frame
// of presence that a neighbor has not confirmed as a lost message.
func leaveGroups(force context.Context, groups ...*presence.Group) {
	ctx, cancel := context.WithTimeout(force, farewellTimeout)
	defer cancel()
	var leaving sync.WaitGroup
	for _, g := range groups {
		leaving.Go(func() { _ = g.Leave(ctx) }) // At worst the others see us lost.
	}
	leaving.Wait()
}

// withoutIdleCompanions leaves out of a status the companion topics that nobody else
// uses, unless topics are picked. A node in whose topic nobody else chats is not alone.
func (s *session) withoutIdleCompanions(status http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.hasPresence.Load() && !r.URL.Query().Has("topic") {
			shown := make(url.Values)
			for _, t := range s.topics {
				shown.Add("topic", t.groupName())
			}
			for name, t := range s.node.Stats().PerTopic {
				if t.Neighbors > 0 {
					shown.Add("topic", name)
				}
			}
			r = r.Clone(r.Context())
			r.URL.RawQuery = shown.Encode()
		}
		status.ServeHTTP(w, r)
	})
}
