package plumtree

import (
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A node's share of a source is what was published since it joined. This file says
// where a neighbour's share begins, and finds out where ours does.

func (t *tables) shareOf(s *source, l *link) history.Share { return s.log.ShareSince(l.horizon) }

// owes reports whether l's peer may be owed anything of s that we have got past.
func (t *tables) owes(s *source, l *link) bool {
	return s.phase == started && t.shareOf(s, l).Maybe <= s.delivered
}

// startFor tells a peer that may be new to s where its share begins. Any peer
// may be when a scout ends a silence, since it may have forgotten s.
func (t *tables) startFor(s *source, l *link, scouted bool) wire.Start {
	var share history.Share
	switch ours := s.share; {
	case s.phase == started && (scouted || s.edge(l).has == 0):
		share = t.shareOf(s, l)
	case s.phase != started && s.placed() && ours.Born >= l.horizon && ours.Prior < l.horizon:
		share = ours // We have only just heard of it ourselves.
	default:
		return wire.Start{}
	}
	start := wire.Start{Seq: share.Sure, Age: max(0, t.now-share.Born), Doubt: share.Sure - share.Maybe}
	if share.Prior != history.Unknown {
		start.Prior = max(1, t.now-share.Prior)
	}
	return start
}

// placed reports whether we know where our share begins.
func (s *source) placed() bool {
	return s.phase == started || s.share.Sure > 0 && s.share.Maybe >= s.share.Sure
}

// noteStart takes a neighbour's word for where our share of a new source begins. The
// earliest claim wins, and none can reach past the signed header that it came with.
// Unless past is set, that header is of a batch that we are sent, and so within our share.
func (u *upstream) noteStart(s *source, start wire.Start, h *batch.Header, born instant, past bool) {
	if s.phase == started {
		return
	}
	if h.First == 1 && start.Seq == 0 {
		start = wire.Start{Seq: 1, Age: u.now - born}
	}
	claim := u.shareIn(start)
	if start.Seq == 0 || start.Seq > h.Last()+1 || claim.Maybe > h.First && !past {
		return
	}
	if claim.Born < u.sources.wantedSince()-u.cfg.Timeout { // Its clock has leapt, or it lies.
		s.misplaced = true
		return
	}
	wasPlaced, before := s.placed(), s.received
	if len(s.early) > 0 && s.early[0].Batch.First < claim.Sure {
		claim.Sure, claim.Born = s.early[0].Batch.First, s.early[0].born
	}
	maybe := max(s.share.Maybe, claim.Maybe)
	if s.share.Sure == 0 || claim.Sure < s.share.Sure {
		s.share = claim
	}
	if s.share.Maybe = min(maybe, s.share.Sure); !s.placed() {
		return
	}
	// Of a replay's time we say nothing, since we let go what nobody holds.
	s.share.Prior = min(s.share.Prior, max(u.sources.wantedSince(), u.joined)-1)
	if s.received = s.share.Sure - 1; wasPlaced && s.received < before { // Our grafts so far asked for too little.
		for i := range s.edges {
			s.edges[i].low = 0
			s.edges[i].invalidate()
		}
	}
}

// shareIn reads a Start. Its sender goes by the horizon that we have told it, which may
// be later than our join.
func (u *upstream) shareIn(start wire.Start) history.Share {
	share := history.Share{Sure: start.Seq, Maybe: start.Seq - min(start.Doubt, start.Seq-1), Born: u.now - start.Age, Prior: u.now - start.Prior}
	switch wanted := u.sources.wantedSince(); {
	case start.Seq == 1:
		share.Prior = history.Unknown
	case start.Prior == 0:
		share.Prior = u.sources.horizon - 1
	case u.sources.horizon > wanted && share.Prior >= wanted:
		share.Maybe = 1
	}
	// A replay goes only as far as the messages are held, and these are not.
	if share.Prior < u.joined && (share.Maybe > 1 || share.Prior < u.now-u.cfg.HistoryAge) {
		share.Maybe = share.Sure
	}
	return share
}

// doubt returns our share as it stands if we go on from seq, with nobody having placed it.
func (u *upstream) doubt(s *source, seq uint64, born instant) history.Share {
	share := s.share
	if share.Sure == 0 {
		// Those that have answered without a Start know of nothing before seq since their own horizon.
		share = history.Share{Maybe: 1, Sure: seq, Born: born, Prior: born}
		for l := range u.links.of(s) {
			if l.phase == open && s.edge(l).low > 0 && !s.misplaced {
				share.Prior = min(share.Prior, l.horizon-1)
			}
		}
		if share.Prior < max(u.sources.wantedSince(), min(u.joined, u.now-u.cfg.HistoryAge)) {
			share.Maybe = seq
		}
	}
	share.Sure = min(share.Sure, seq)
	share.Maybe = min(share.Maybe, share.Sure)
	return share
}

// begin ends the search for where our share begins, and tells the readers what stays in doubt.
func (u *upstream) begin(s *source, share history.Share) {
	if share.Maybe < share.Sure {
		u.env.Uncertain(s.id, share.Sure-share.Maybe)
		u.suspectLateStart(share.Prior)
	}
	s.begin(share)
}

func (s *source) begin(share history.Share) {
	s.phase, s.share, s.received = started, share, share.Sure-1
	s.delivered, s.read = s.received, s.received
	s.log.Skip(s.received, history.Unknown, share.Prior)
}

// beginAfter starts a source past a seq, which was published by the given time.
func (s *source) beginAfter(seq uint64, at instant) {
	s.begin(history.Share{Maybe: seq + 1, Sure: seq + 1, Born: at, Prior: at})
}

// asksFurther reports whether we wait for an older neighbour, who could supply or date what came before seq.
func (u *upstream) asksFurther(s *source, v survey, seq uint64, since instant) bool {
	if u.now >= since+u.cfg.Timeout {
		return false
	}
	if s.placed() {
		return !v.settled && u.env.AskFurther()
	}
	share := u.doubt(s, seq, since)
	return share.Maybe == 1 && share.Sure > 1 && u.env.AskFurther()
}
