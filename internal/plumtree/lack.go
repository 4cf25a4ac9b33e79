package plumtree

import (
	"slices"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A payload that one relay left out may still come by another path, so it is a hole. Where
// every path has refused it, waiting would only hold up its publisher's later messages.
// The members that lack it find that out together: each tells its neighbours how far
// around itself nobody has the payload, which is one hop more than the least that they say.
// Any member that has it, or is still judging it, stays silent and so stops the count.

// finalDepth is the distance beyond which we no longer hope. Those that have gone on
// without the payload say it too, since nothing can come through them.
const finalDepth = 6

// An inquiry is what has been said of the payloads that a source lacks.
type inquiry struct {
	said  wire.Lack   // by us; its Header is nil before the first
	heard []heardLack // from each link at most two: of our next batch, and of another
}

type heardLack struct {
	wire.Lack
	from *link
}

func sameLack(a, b wire.Lack) bool {
	return a.Header != nil && a.Header.First == b.Header.First && a.Stubs == b.Stubs
}

// inquires reports whether we have said that we lack a payload of our next batch.
func (s *source) inquires() bool {
	return s.inquiry != nil && s.inquiry.said.Header != nil && s.inquiry.said.Header.First == s.received+1
}

// saysLack reports whether l has said the same.
func (s *source) saysLack(l *link) bool {
	return s.inquires() && slices.ContainsFunc(s.inquiry.heard, func(h heardLack) bool { return h.from == l && sameLack(h.Lack, s.inquiry.said) })
}

func (u *upstream) onLack(l *link, m wire.Lack) {
	if m.Header.Direct {
		return
	}
	s := u.witness(l, m.Header)
	if s == u.sources.own {
		u.report.announce(s, l, m.Header.First)
		return
	}
	if s.inquiry == nil {
		s.inquiry = new(inquiry)
	}
	isNext := func(h *batch.Header) bool { return h.First == s.received+1 }
	s.inquiry.heard = append(slices.DeleteFunc(s.inquiry.heard, func(h heardLack) bool {
		return h.from.phase == closed || h.from == l && isNext(h.Header) == isNext(m.Header)
	}), heardLack{m, l})
	u.repair(s)
}

// answerLacks tells those who ask about a batch that we have got past, if we cannot help either.
func (u *upstream) answerLacks(s *source) {
	q := s.inquiry
	q.heard = slices.DeleteFunc(q.heard, func(h heardLack) bool {
		if h.from.phase == closed || h.Header.First > s.delivered {
			return h.from.phase == closed
		}
		en := s.log.After(h.Header.First - 1)
		if h.Depth < finalDepth && (en == nil || en.Batch.First != h.Header.First || en.Batch.StubDigest() == h.Stubs) {
			u.env.Send(h.from.peer, wire.Lack{Header: h.Header, Stubs: h.Stubs, Depth: finalDepth})
		}
		u.report.announce(s, h.from, h.Header.First)
		return true
	})
}

// inquire takes our part in the count, and reports whether it has shown that the stubs
// of our next batch will stay stubs.
func (u *upstream) inquire(s *source) (hopeless bool) {
	var lack wire.Lack
	holdsStubs := len(s.early) > 0 && s.early[0].Batch.First == s.received+1 && s.early[0].Batch.Lacks(u.cfg.MaxMessageSize)
	if s.inquiry == nil && !holdsStubs {
		return false
	} else if s.inquiry == nil {
		s.inquiry = new(inquiry)
	}
	q := s.inquiry
	u.answerLacks(s)
	switch i := slices.IndexFunc(q.heard, func(h heardLack) bool { return h.Header.First == s.received+1 }); {
	case holdsStubs:
		lack = wire.Lack{Header: new(s.early[0].Batch.Header), Stubs: s.early[0].Batch.StubDigest()}
	case q.said.Header != nil && q.said.Header.First == s.received+1:
		lack = q.said
	case i >= 0:
		lack = q.heard[i].Lack
	default:
		if len(q.heard) == 0 {
			s.inquiry = nil
		}
		return false
	}

	lack.Depth = finalDepth
	var listeners []*link
	for l := range u.links.of(s) {
		i := slices.IndexFunc(q.heard, func(h heardLack) bool { return h.from == l && sameLack(h.Lack, lack) })
		if i < 0 {
			lack.Depth = 0
		} else if q.heard[i].Depth < finalDepth {
			lack.Depth = min(lack.Depth, q.heard[i].Depth+1)
		} else {
			continue
		}
		if l.phase == open {
			listeners = append(listeners, l)
		}
	}
	if !sameLack(q.said, lack) || lack.Depth > q.said.Depth {
		q.said = lack
		for _, l := range listeners {
			u.env.Send(l.peer, lack)
		}
	}
	// With no neighbour we are cut off, and the next one may have it.
	return holdsStubs && lack.Depth == finalDepth && len(q.heard) > 0
}

// sameHeader is for headers that we may pass on: a forged one would get us reset.
func sameHeader(a, b *batch.Header) bool {
	return a.Source == b.Source && a.Direct == b.Direct && a.First == b.First && a.Count == b.Count && a.Time == b.Time &&
		a.Root == b.Root && slices.Equal(a.Signature, b.Signature) && slices.Equal(a.Key, b.Key)
}
