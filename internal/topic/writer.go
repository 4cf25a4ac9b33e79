package topic

import (
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// ignores reports whether m is about others' messages, of which a publish-only node takes none.
func (t *Topic) ignores(m wire.Broadcast) bool {
	about, ok := wire.SourceOf(m)
	return t.cfg.PublishOnly && ok && about != t.cfg.Self
}

// decline answers what a publish-only node ignores, where its sender would wait. Only a
// neighbour without roles sends such a thing, since it takes us for a member.
func (t *Topic) decline(n *neighbor, m wire.Broadcast) {
	to := wire.Contact{ID: n.id}
	switch m := m.(type) {
	case wire.Have:
		if n.theirs != unsaid {
			t.env.Send(to, wire.Have{Source: m.Source, Low: m.Watermark + 1, Watermark: m.Watermark})
		}
	case wire.Data:
		if b := m.Batch; b.Direct {
			t.env.Send(to, wire.Confirm{Source: b.Source, Watermark: b.Last(), Refused: []wire.Span{{First: b.First, Last: b.Last()}}, Direct: true})
		}
	}
}
