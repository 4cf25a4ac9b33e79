package hostnet

import (
	"context"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/peer"
)

// maxIdentified is how many peers may wait for the node to hear of them. One that
// does not fit is found later, by a topic that is short of neighbours.
const maxIdentified = 1024

// watch never waits for the node, since a subscriber that does not read blocks the host.
func (h *Host) watch(ctx context.Context, events event.Subscription, closed <-chan struct{}) {
	defer func() { _ = events.Close() }()
	for {
		select {
		case e := <-events.Out():
			h.onEvent(e)
		case <-closed:
			h.cfg.Tasks.Go(h.node.HostClosed)
			return
		case <-ctx.Done():
			return
		}
	}
}

func (h *Host) onEvent(e any) {
	switch e := e.(type) {
	case event.EvtLocalAddressesUpdated:
		h.reviseReach(func() {
			if err := h.signAddrs(); err != nil {
				h.cfg.Log.RecordError(err)
			}
		})
	case event.EvtPeerIdentificationCompleted: // Each identify push gives one too.
		h.noteInbound(e.Conn)
		if e.Conn != nil && !e.Conn.Stat().Limited {
			h.dialer.Reached(e.Peer)
		}
		if slices.Contains(e.Protocols, h.cfg.Protocol) && h.identified.add(e.Peer) {
			h.cfg.Tasks.Go(func() {
				for p := h.identified.next(); p != ""; p = h.identified.next() {
					if h.reachable(p) {
						h.node.Identified(p)
					}
				}
			})
		}
	}
}

// identified is the peers that the node has yet to hear of. One goroutine serves it.
type identified struct {
	mu      sync.Mutex
	waiting []peer.ID
	serving bool
}

// add reports whether the caller must start that goroutine.
func (q *identified) add(p peer.ID) (start bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) < maxIdentified && !slices.Contains(q.waiting, p) {
		q.waiting = append(q.waiting, p)
	}
	start, q.serving = !q.serving, true
	return start
}

// next returns "" once the queue is empty, which ends the serving.
func (q *identified) next() (p peer.ID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.serving = len(q.waiting) > 0; q.serving {
		p, q.waiting = q.waiting[0], q.waiting[1:]
	}
	return p
}
