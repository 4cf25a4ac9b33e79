package topic

import "github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"

// ReceiveVerified is Receive for a message whose signature had to be checked. It reports
// whether that brought news, which no message does twice while we remember its source.
func (t *Topic) ReceiveVerified(from wire.Contact, m wire.Broadcast) (news bool) {
	reached := func() uint64 { return t.tree.News() + t.stats.Delivered + t.stats.Rejected + t.stats.Fetched }
	before := reached()
	t.Receive(from, m)
	return !t.Ended() && reached() != before
}
