package bridge

import (
	"bufio"
	"context"
	"errors"
	"io"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/encoding/protowire"
)

// maxGuests bounds the pubsub peers that were not named by WithPeers.
const maxGuests = 64

// serve reads the stream that a pubsub peer has opened to us.
func (g *Gateway) serve(s network.Stream) {
	l, ctx, refusal := g.attach(s)
	if l == nil {
		s.ResetWithError(refusal)
		return
	}
	defer g.workers.Done()
	defer resetWhenDone(ctx, s)()
	err := g.read(l, s)
	log.Debugw("stream from pubsub peer ended", "peer", l.peer.ID, "err", err)
	g.detach(l, s, err != io.EOF && ctx.Err() == nil)
}

// read returns why the stream has ended.
func (g *Gateway) read(l *link, s network.Stream) error {
	r := bufio.NewReader(s)
	for {
		rpc, err := readRPC(r)
		if err == nil {
			err = g.handleRPC(l, s, rpc)
		}
		switch {
		case err == nil:
		case errors.Is(err, errOversized):
			g.tally.refused(err)
		case errors.Is(err, errMalformed):
			g.tally.refused(err)
			s.ResetWithError(network.StreamProtocolViolation)
			return err
		default:
			return err
		}
	}
}

// attach makes s its peer's inbound stream, in place of any older one, and
// returns the context in which to read it. With no link, it returns why not.
func (g *Gateway) attach(s network.Stream) (*link, context.Context, network.StreamErrorCode) {
	id := s.Conn().RemotePeer()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.importing.Err() != nil {
		return nil, nil, network.StreamShutdown
	}
	l := g.links[id]
	if l == nil {
		if len(g.links) >= maxGuests+len(g.config.peers) && !g.evictAbsentGuest() {
			return nil, nil, network.StreamResourceLimitExceeded
		}
		l = g.addLink(peer.AddrInfo{ID: id}, false)
	}
	if l.inbound != nil {
		g.tally.add(&g.tally.Interruptions, 1)
		l.stopReading()
	}
	ctx, cancel := context.WithCancel(l.ctx)
	l.inbound, l.stopReading = s, cancel
	clear(l.topics) // each stream starts with the peer's subscriptions
	l.subscribed, l.silence = false, minSilence
	nudge(l.back)
	nudge(l.wake)
	g.workers.Add(1)
	return l, ctx, 0
}

// evictAbsentGuest reports whether it has made room. The caller holds g.mu.
func (g *Gateway) evictAbsentGuest() bool {
	for _, l := range g.links {
		if l.absentGuest() {
			g.removeLink(l)
			return true
		}
	}
	return false
}

// detach notes the end of s. If it broke while ours is sound, the peer still
// takes our messages, so what it subscribed to stands.
func (g *Gateway) detach(l *link, s network.Stream, broke bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if l.inbound != s {
		return
	}
	l.stopReading()
	l.inbound, l.lost = nil, time.Now()
	if broke {
		g.tally.add(&g.tally.Interruptions, 1)
	}
	if !broke || !l.open {
		clear(l.topics)
	}
	nudge(l.wake)
}

// handleRPC ignores control messages, which some gossipsub nodes send to any peer.
func (g *Gateway) handleRPC(l *link, s network.Stream, rpc []byte) error {
	return eachField(rpc, func(f field) error {
		switch {
		case f.kind != protowire.BytesType:
		case f.number == fieldSubscription:
			return g.handleSubscription(l, s, f.bytes)
		case f.number == fieldPublish:
			if err := g.importMessage(l.peer.ID, f.bytes); err != nil {
				g.tally.refused(err)
			}
		}
		return nil
	})
}

// handleSubscription remembers only our own topics, which bounds l.topics.
func (g *Gateway) handleSubscription(l *link, s network.Stream, encoded []byte) error {
	topic, subscribe, err := parseSubscription(encoded)
	if err != nil {
		return err
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if l.inbound == s && g.topics[topic] != nil {
		l.topics[topic] = subscribe
	}
	return nil
}
