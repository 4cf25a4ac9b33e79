package topic

import (
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/standing"
)

// Standings returns what the topic has seen of each peer. It may be called at any time.
func (t *Topic) Standings() []standing.Record { return t.book.All(t.now) }

// SetOpinion adds the application's judgement to a peer's standing. It reports false if it has given too many.
func (t *Topic) SetOpinion(p peer.ID, opinion float64) bool {
	defer t.dropIfShunned(p)
	return t.book.SetOpinion(t.now, p, opinion)
}

// Distrusted counts the neighbours whose standing is below a stranger's, and the peers that are shunned.
func (t *Topic) Distrusted() (doubted, shunned int) {
	for _, r := range t.Standings() {
		if score := r.Score(); score <= standing.Shunned {
			shunned++
		} else if score < 0 && t.neighbors.find(r.Peer) != nil {
			doubted++
		}
	}
	return doubted, shunned
}

func (t *Topic) shuns(p peer.ID) bool { return t.book.Of(t.now, p).Score() <= standing.Shunned }

func (t *Topic) dropIfShunned(p peer.ID) {
	if t.shuns(p) {
		t.Exclude(p)
	}
}
