package bridge

import (
	"sync"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/protocol"
)

const (
	reminderID protocol.ID = "/gossip/bridge/reminder"
	// Every peer of the host hears a reminder, and takes one identify push in
	// five seconds from a subnet. The application needs some of those.
	reminderInterval = 10 * time.Second
)

// reminder gets a stream out of go-libp2p-pubsub once it has given us up, as it
// does when five have died in ten minutes. It starts over when it identifies us
// again. A new connection would do that, but the application may be using this
// one, so we change the host's list of protocols, which identify then pushes.
type reminder struct {
	mu     sync.Mutex
	last   time.Time
	listed bool
}

// send does nothing too soon after the last time. Callers try again.
func (r *reminder) send(h host.Host) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if time.Since(r.last) < reminderInterval {
		return
	}
	// One change at a time: identify would merge two into none.
	if r.last, r.listed = time.Now(), !r.listed; r.listed {
		h.SetStreamHandler(reminderID, func(s network.Stream) { s.Reset() })
	} else {
		h.RemoveStreamHandler(reminderID)
	}
}

// close is called after the last send.
func (r *reminder) close(h host.Host) {
	if r.listed {
		h.RemoveStreamHandler(reminderID)
	}
}
