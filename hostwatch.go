package gossip

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/libp2p/go-libp2p/core/event"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/host/eventbus"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// maxNewcomers is how many identified peers may wait for the topics to hear of them.
const maxNewcomers = 1024

// newcomers stands between the host's event bus, which one slow subscriber blocks
// for all, and the topics, which call the application's admission.
type newcomers struct {
	mu      sync.Mutex
	waiting []peer.ID
	serving bool
}

// watchHost mounts the handler, and follows the host's peers, its addresses and its end.
func (n *Node) watchHost() error {
	var hostClosed <-chan struct{} // stays nil for a mock network
	if swarm, ok := n.host.Network().(interface{ Done() <-chan struct{} }); ok {
		hostClosed = swarm.Done()
	}
	select {
	case <-hostClosed:
		return errors.New("the host is closed")
	default:
	}
	if err := n.signAddrs(); err != nil {
		return err
	}
	kinds := []any{new(event.EvtPeerIdentificationCompleted), new(event.EvtLocalAddressesUpdated)}
	events, err := n.host.EventBus().Subscribe(kinds, eventbus.Name("gossip")) // The name labels the host's metrics.
	if err != nil {
		return fmt.Errorf("subscribe to the host's events: %w", err)
	}
	n.host.SetStreamHandler(n.cfg.protocol, n.accept)
	n.tasks.spawn(func() {
		defer func() { _ = events.Close() }()
		queue := new(newcomers)
		for {
			select {
			case e := <-events.Out():
				n.onHostEvent(e, queue)
			case <-hostClosed:
				// On another goroutine, since a subscriber that does not read blocks the host.
				n.tasks.spawn(n.stop)
				return
			case <-n.ctx.Done():
				return
			}
		}
	})
	return nil
}

func (n *Node) onHostEvent(e any, queue *newcomers) {
	switch e := e.(type) {
	case event.EvtLocalAddressesUpdated:
		if err := n.signAddrs(); err != nil {
			log.Error(err)
		}
	case event.EvtPeerIdentificationCompleted: // Each identify push gives one too.
		if slices.Contains(e.Protocols, n.cfg.protocol) && queue.add(e.Peer) {
			n.tasks.spawn(func() { n.welcome(queue) })
		}
	}
}

func (n *Node) welcome(queue *newcomers) {
	for p := queue.next(); p != ""; p = queue.next() {
		if n.preferDirect(p); n.reachable(p) {
			n.suggest(p)
		}
	}
}

// add reports whether the caller must start serving the queue. A peer that does
// not fit is found later, by a topic that is short of neighbours.
func (q *newcomers) add(p peer.ID) (start bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.waiting) < maxNewcomers && !slices.Contains(q.waiting, p) {
		q.waiting = append(q.waiting, p)
	}
	start, q.serving = !q.serving, true
	return start
}

// next returns "" once the queue is empty, which ends the serving.
func (q *newcomers) next() (p peer.ID) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.serving = len(q.waiting) > 0; q.serving {
		p, q.waiting = q.waiting[0], q.waiting[1:]
	}
	return p
}

func (n *Node) signAddrs() error {
	self, err := wire.SealRecord(n.key, peer.AddrInfo{ID: n.host.ID(), Addrs: n.host.Addrs()})
	if err != nil {
		return fmt.Errorf("sign the host's addresses: %w", err)
	}
	n.self.Store(&self)
	return nil
}

// preferDirect replaces a stream on a limited connection once there is a better one.
func (n *Node) preferDirect(id peer.ID) {
	if p := n.peer(id); p != nil {
		if s := p.currentStream(); s != nil && s.limited && n.host.Network().Connectedness(id) == network.Connected {
			p.fail(s, fmt.Errorf("%w: moving to a direct connection", errReplaced))
		}
	}
}

// reachable reports whether the host has a connection with p that we may use.
func (n *Node) reachable(p peer.ID) bool {
	state := n.host.Network().Connectedness(p)
	if state == network.Limited && !n.cfg.limitedConns {
		n.log.streamError(p, errLimited)
		return false
	}
	return state == network.Connected || state == network.Limited
}

// speaks reports whether p is a connected peer that handles our protocol.
func (n *Node) speaks(p peer.ID) bool {
	found, err := n.host.Peerstore().FirstSupportedProtocol(p, n.cfg.protocol)
	return err == nil && found != "" && n.reachable(p)
}

// speakers returns the connected peers that handle our protocol, in random order.
func (n *Node) speakers() []peer.ID {
	peers := slices.DeleteFunc(n.host.Network().Peers(), func(p peer.ID) bool { return !n.speaks(p) })
	rand.Shuffle(len(peers), func(i, j int) { peers[i], peers[j] = peers[j], peers[i] })
	return peers
}

// suggest tells every topic of a peer that may be a member.
func (n *Node) suggest(p peer.ID) {
	for _, t := range n.allTopics() {
		t.suggest([]peer.ID{p})
	}
}
