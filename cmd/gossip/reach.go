package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	"github.com/libp2p/go-libp2p/p2p/protocol/identify"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/redial"
)

// The library retries its peers in silence. These are how long we let it before
// we tell the user what is wrong.
const (
	reachTimeout = 5 * time.Second
	joinTimeout  = 3 * time.Second
)

// checkMember tells the user if a peer from --peer does not get us into a topic.
func (s *session) checkMember(p peer.AddrInfo) {
	if !s.checkPeer(p, gossip.ProtocolID) {
		return
	}
	ctx, cancel := context.WithTimeout(s.ctx, joinTimeout)
	defer cancel()
	for _, t := range s.topics {
		if err := t.topic.WaitNeighbors(ctx, 1); errors.Is(err, context.DeadlineExceeded) && len(t.topic.Neighbors()) == 0 {
			s.console.printf("reached %s, but it is not in topic %q, or has no room yet: check the name, and that --secret and --bridged are the same on both sides", p.ID, t.name)
		}
	}
}

// checkPeer reports whether p answers and speaks proto, and tells the user if not.
func (s *session) checkPeer(p peer.AddrInfo, proto protocol.ID) bool {
	if p.ID == s.host.ID() {
		s.console.printf("ignoring peer %s, which is this node: each node needs a --key of its own", p.ID)
		return false
	}
	err := redial.New(s.host).Connect(s.ctx, p, reachTimeout)
	if errors.Is(err, swarm.ErrDialBackoff) { // The library's dial has just failed, and we want to know why.
		err = redial.New(s.host).Connect(s.ctx, p, reachTimeout)
	}
	if err != nil {
		if s.ctx.Err() == nil {
			s.console.printf("cannot reach %s: %s; still trying", p.ID, dialFailure(err))
		}
		return false
	}
	s.awaitIdentify(p.ID)
	if known, err := s.host.Peerstore().GetProtocols(p.ID); err == nil && len(known) > 0 && !slices.Contains(known, proto) {
		s.console.printf("reached %s, but it does not speak %s; still trying", p.ID, proto)
		return false
	}
	return true
}

// awaitIdentify is for a connection that another dial has just made, whose protocols are not known yet.
func (s *session) awaitIdentify(p peer.ID) {
	h, ok := s.host.(interface{ IDService() identify.IDService })
	if conns := s.host.Network().ConnsToPeer(p); ok && len(conns) > 0 {
		select {
		case <-h.IDService().IdentifyWait(conns[0]):
		case <-s.ctx.Done():
		}
	}
}

// dialFailure puts the causes of a failed dial on one line.
func dialFailure(err error) string {
	dial, ok := errors.AsType[*swarm.DialError](err)
	switch {
	case ok && len(dial.DialErrors) > 0:
		var causes []string
		for _, attempt := range dial.DialErrors {
			causes = append(causes, fmt.Sprintf("%s: %s", attempt.Address, dialFailure(attempt.Cause))) // a relay's dial nests
		}
		return strings.Join(causes, "; ")
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Sprintf("no answer within %v", reachTimeout)
	}
	return err.Error()
}
