package testutil

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/core/protocol"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// cleanTimeout is below the default peer timeout, so that a leak which only
// that timeout would clear is reported.
const cleanTimeout = 5 * time.Second

// CheckClean ends the test unless, within five seconds, h has nothing left of a
// gossip node: no handler, stream or reserved memory, and no protection or tag
// in the connection manager. Without ids it looks for [gossip.ProtocolID].
func CheckClean(t TB, h host.Host, ids ...protocol.ID) {
	t.Helper()
	if len(ids) == 0 {
		ids = []protocol.ID{gossip.ProtocolID}
	}
	Eventually(t, cleanTimeout, func() error {
		for _, id := range ids {
			if left := errors.Join(leftovers(h, id)...); left != nil {
				return fmt.Errorf("host %s has leftovers of %s:\n%w", h.ID(), id, left)
			}
		}
		return nil
	})
}

func leftovers(h host.Host, id protocol.ID) (left []error) {
	if slices.Contains(h.Mux().Protocols(), id) {
		left = append(left, errors.New("the handler"))
	}
	for _, conn := range h.Network().Conns() {
		for _, s := range conn.GetStreams() {
			if s.Protocol() == id {
				left = append(left, fmt.Errorf("a stream with %s", conn.RemotePeer()))
			}
		}
	}
	left = append(left, h.Network().ResourceManager().ViewProtocol(id, func(scope network.ProtocolScope) error {
		if held := scope.Stat(); held != (network.ScopeStat{}) {
			return fmt.Errorf("resources %+v", held)
		}
		return nil
	}))

	tag := "gossip:" + string(id)
	for _, p := range everSeen(h) {
		if h.ConnManager().IsProtected(p, tag) {
			left = append(left, fmt.Errorf("a protection of %s", p))
		}
		if info := h.ConnManager().GetTagInfo(p); info != nil {
			if _, tagged := info.Tags[tag]; tagged {
				left = append(left, fmt.Errorf("a tag on %s", p))
			}
		}
	}
	return left
}

// everSeen lists whom to ask the connection manager about. It cannot list its
// protections, and they outlast the peerstore's memory of a peer.
func everSeen(h host.Host) []peer.ID {
	peers := slices.Concat(h.Peerstore().Peers(), h.Network().Peers())
	if ours, ok := h.(*Host); ok {
		n := ours.end.network
		n.mu.Lock()
		peers = append(peers, n.ids...)
		n.mu.Unlock()
	}
	slices.Sort(peers)
	return slices.Compact(peers)
}
