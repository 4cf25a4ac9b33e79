package driver

import (
	"maps"
	"slices"

	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hostnet"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// maxBootstrapPeers is how many a topic keeps. The rest are ignored.
	maxBootstrapPeers = 1024
	// maxSuggestions is how many other peers may wait for the admission function.
	maxSuggestions = 1024
)

// search finds a topic peers to try. They all pass the application's admission on one
// goroutine of ours, so that a caller may hold a lock which that function takes.
type search struct {
	started bool                              // the topic is on the network
	addrs   map[peer.ID][]multiaddr.Multiaddr // of the admitted bootstrap peers

	// What waits for that goroutine.
	bootstrap []peer.AddrInfo
	suggested []peer.ID
	connected bool // all of the host's peers

	screening, finding bool // a goroutine does so
}

// Start puts the topic on the network.
func (t *Topic) Start() {
	t.Step(func() {
		if t.search.started = true; t.names.Private() {
			t.Private.Add(t, t.names)
		}
		t.wantPeers()
	})
	if t.Host.Discovers() {
		t.Host.Advertise(t.ctx, t.names.Discovery(), func() {
			t.Step(func() {
				if t.core.Degree() == 0 {
					t.find() // Whoever started with us has advertised by now too.
				}
			})
		})
	}
}

// AddPeers adds bootstrap peers.
func (t *Topic) AddPeers(peers []peer.AddrInfo) {
	t.Step(func() {
		s := &t.search
		s.bootstrap = append(s.bootstrap, peers[:min(len(peers), 2*maxBootstrapPeers-len(s.bootstrap))]...)
		t.screen()
	})
}

// BootstrapAddrs returns those that were given for a peer, which must not be changed. It needs the lock.
func (t *Topic) BootstrapAddrs(p peer.ID) []multiaddr.Multiaddr { return t.search.addrs[p] }

// Suggest names a peer that may be a member.
func (t *Topic) Suggest(p peer.ID) {
	t.Step(func() {
		if s := &t.search; s.started && len(s.suggested) < maxSuggestions {
			s.suggested = append(s.suggested, p)
			t.screen()
		}
	})
}

func (t *Topic) wantPeers() {
	t.search.connected = true
	t.screen()
	t.find()
}

func (t *Topic) noteSearching() {
	s := &t.search
	t.core.SetSearching(!s.started || s.screening || s.finding)
}

func (t *Topic) screen() {
	if s := &t.search; s.started && !s.screening {
		s.screening = true
		t.noteSearching()
		t.Tasks.Go(t.runScreening)
	}
}

func (t *Topic) runScreening() {
	t.Enter()
	defer t.Exit()
	s, filter := &t.search, &t.cfg.Filter
	for !t.core.Ended() && (len(s.bootstrap)+len(s.suggested) > 0 || s.connected) {
		bootstrap, suggested, connected := s.bootstrap, s.suggested, s.connected
		s.bootstrap, s.suggested, s.connected = nil, nil, false
		t.Exit()
		var barred []peer.ID
		bootstrap = slices.DeleteFunc(bootstrap, func(p peer.AddrInfo) bool {
			admitted := filter.AdmitsBootstrap(p.ID)
			if !admitted {
				barred = append(barred, p.ID)
			}
			return !admitted
		})
		if connected {
			suggested = append(suggested, t.Host.Speakers()...)
		}
		suggested = slices.DeleteFunc(suggested, func(p peer.ID) bool { return !filter.Admits(p) })
		if t.Enter(); !t.core.Ended() {
			for _, p := range barred {
				t.core.NotAdmitted(p)
			}
			t.addBootstrap(bootstrap)
			t.core.Suggest(contacts(suggested)...)
		}
	}
	s.screening = false
	t.noteSearching()
}

func (t *Topic) addBootstrap(peers []peer.AddrInfo) {
	added := make(map[peer.ID]bool)
	for _, p := range peers {
		if t.search.addrs == nil {
			t.search.addrs = make(map[peer.ID][]multiaddr.Multiaddr)
		}
		if known, ok := t.search.addrs[p.ID]; ok || len(t.search.addrs) < maxBootstrapPeers {
			t.search.addrs[p.ID], added[p.ID] = hostnet.FirstAddrs(p.Addrs, known), true
		}
	}
	if len(added) > 0 {
		t.core.Bootstrap(contacts(slices.Collect(maps.Keys(added)))...)
	}
}

func contacts(ids []peer.ID) []wire.Contact {
	list := make([]wire.Contact, len(ids))
	for i, id := range ids {
		list[i].ID = id
	}
	return list
}

// find asks the discovery for members, unless it is being asked.
func (t *Topic) find() {
	s := &t.search
	if !t.Host.Discovers() || !s.started || s.finding {
		return
	}
	s.finding = true
	t.noteSearching()
	t.Tasks.Go(func() {
		t.Host.Find(t.ctx, t.names.Discovery(), t.cfg.Filter.Admits, func(p peer.ID) {
			t.Step(func() { t.core.Suggest(wire.Contact{ID: p}) })
		})
		t.Step(func() {
			s.finding = false
			t.noteSearching()
		})
	})
}
