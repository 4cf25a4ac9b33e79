package gossip

import (
	"context"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/discovery"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/peerstore"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	maxBootstrapPeers = 1024
	// maxDiscoveryCalls is how many calls of the discovery a node makes at once.
	maxDiscoveryCalls = 16
	// One call has this long, and may name this many peers.
	discoveryTimeout = time.Minute
	maxDiscovered    = 64
	// A failed advertisement is retried after the first of these, doubling up to the second.
	minAdvertiseWait = time.Second
	maxAdvertiseWait = time.Minute
)

// search is how a topic looks for members. The topic's lock guards it.
type search struct {
	finding    bool
	advertiser *time.Timer
}

// start puts the topic on the network.
func (t *topicState) start() {
	t.step(func(now time.Time) {
		t.started = true
		var peers []wire.Contact
		for id := range t.bootstrap {
			peers = append(peers, wire.Contact{ID: id})
		}
		t.overlay.Bootstrap(now, peers...)
	})
	// Only now, so that a peer identified meanwhile is either listed or finds the topic started.
	connected := t.admitted(t.node.speakers())
	t.step(func(now time.Time) {
		t.overlay.Suggest(now, connected...)
		t.overlay.Searching = t.finding
		t.findPeers()
		t.advertiseAfter(0, minAdvertiseWait)
	})
}

func (t *topicState) admitted(peers []peer.ID) (contacts []wire.Contact) {
	for _, id := range peers {
		if t.admits(id) {
			contacts = append(contacts, wire.Contact{ID: id})
		}
	}
	return contacts
}

func (t *topicState) suggest(peers []peer.ID) {
	if contacts := t.admitted(peers); len(contacts) > 0 {
		t.step(func(now time.Time) {
			if t.started {
				t.overlay.Suggest(now, contacts...)
			}
		})
	}
}

func (t *topicState) addPeers(peers []peer.AddrInfo) {
	// A blocked peer stays on the list, for when it is unblocked.
	peers = slices.DeleteFunc(slices.Clone(peers), func(p peer.AddrInfo) bool {
		return p.ID == t.self.Publisher || t.cfg.admission != nil && !t.cfg.admission(p.ID)
	})
	t.step(func(now time.Time) {
		var contacts []wire.Contact
		for _, p := range peers {
			known, ok := t.bootstrap[p.ID]
			if !ok && len(t.bootstrap) == maxBootstrapPeers {
				continue
			}
			t.bootstrap[p.ID] = firstAddrs(p.Addrs, known)
			contacts = append(contacts, wire.Contact{ID: p.ID})
		}
		if t.started {
			t.overlay.Bootstrap(now, contacts...)
		}
	})
}

// firstAddrs returns as many different addresses as we keep for one peer.
func firstAddrs(lists ...[]multiaddr.Multiaddr) (addrs []multiaddr.Multiaddr) {
	for _, addr := range slices.Concat(lists...) {
		if len(addrs) < wire.MaxAddrs && !slices.ContainsFunc(addrs, addr.Equal) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

// discover makes one call of the discovery, once there is a slot for it.
func (t *topicState) discover(call func(ctx context.Context, namespace string) error) error {
	n := t.node
	select {
	case n.searching <- struct{}{}:
		defer func() { <-n.searching }()
	case <-t.ctx.Done():
		return t.ctx.Err()
	}
	ctx, cancel := context.WithTimeout(t.ctx, discoveryTimeout)
	defer cancel()
	err := call(ctx, string(n.cfg.protocol)+"/"+t.name)
	if err != nil && t.ctx.Err() == nil {
		log.Debugf("discovery for topic %q: %.512q", t.name, err.Error())
	}
	return err
}

// findPeers asks the discovery for members, unless it is being asked. It needs t.mu.
func (t *topicState) findPeers() {
	n := t.node
	if n.cfg.discovery == nil || t.finding {
		return
	}
	t.finding, t.overlay.Searching = true, true
	n.tasks.spawn(func() {
		_ = t.discover(t.takeFound) // It is logged, and tried again while we are short.
		t.step(func(time.Time) { t.finding, t.overlay.Searching = false, false })
	})
}

func (t *topicState) takeFound(ctx context.Context, namespace string) error {
	n := t.node
	found, err := n.cfg.discovery.FindPeers(ctx, namespace, discovery.Limit(maxDiscovered))
	if err != nil {
		return err
	}
	for range maxDiscovered {
		select {
		case p, ok := <-found:
			if !ok {
				return nil
			}
			if p.ID != "" && t.admits(p.ID) {
				n.host.Peerstore().AddAddrs(p.ID, firstAddrs(p.Addrs), peerstore.TempAddrTTL)
				t.suggest([]peer.ID{p.ID})
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// advertiseAfter sets the time of the next advertisement, and of the one after it
// should that fail. It needs t.mu.
func (t *topicState) advertiseAfter(wait, retry time.Duration) {
	n := t.node
	if n.cfg.discovery == nil {
		return
	}
	t.advertiser = n.tasks.after(wait, func() {
		var ttl time.Duration
		err := t.discover(func(ctx context.Context, namespace string) (err error) {
			ttl, err = n.cfg.discovery.Advertise(ctx, namespace)
			return err
		})
		t.step(func(time.Time) {
			if err != nil {
				t.advertiseAfter(retry, min(2*retry, maxAdvertiseWait))
				return
			}
			t.advertiseAfter(max(ttl/8*7, minAdvertiseWait), minAdvertiseWait)
			if t.neighbors == 0 {
				t.findPeers() // Whoever started with us has advertised by now too.
			}
		})
	})
}
