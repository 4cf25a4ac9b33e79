package sim

import (
	"crypto/sha256"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A workshop hashes each piece and joins each large message once, for all nodes.
type workshop struct {
	digests map[*byte]batch.Digest
	joined  map[*batch.Manifest]*batch.Batch
}

// hashed returns a piece as a decoder would.
func (w *workshop) hashed(p wire.Piece) wire.Piece {
	if len(p.Bytes) == 0 {
		return p
	}
	if w.digests == nil {
		w.digests, w.joined = map[*byte]batch.Digest{}, map[*batch.Manifest]*batch.Batch{}
	}
	var known bool
	if p.Digest, known = w.digests[&p.Bytes[0]]; !known {
		p.Digest = sha256.Sum256(p.Bytes)
		w.digests[&p.Bytes[0]] = p.Digest
	}
	return p
}

func (n *node) Join(a *plumtree.Assembly) {
	joined, manifest := n.w.workshop.joined, a.Outline().Manifest
	if joined[manifest] == nil {
		joined[manifest] = a.Join()
	}
	b := joined[manifest]
	n.w.account.arrived(n, n, wire.Data{Batch: b})
	n.w.after(0, func() { n.step(func() { n.topic.Joined(a, b) }) })
}

func (n *node) Receiving(p peer.ID) bool {
	e := n.endTo(p)
	return e != nil && !e.broken && !muted(n, e.far.node) && e.far.queued > 0
}
