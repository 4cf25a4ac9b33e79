package topic

import (
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// maxRefusals bounds the spans that one neighbour can make us keep. What lies
// between further ones counts as refused too.
const maxRefusals = 1 << 16

// A witness is what one neighbour has said of our messages in one lane.
type witness struct {
	neighbor    *neighbor
	first, last uint64      // the seqs that it has a say in; last is MaxSeq while its link is up
	answered    uint64      // the watermark of its Confirms
	firm        uint64      // that of those which it sent while it stayed, or as Kept
	refused     []wire.Span // exceptions, in rising order
}

func (w *witness) note(m wire.Confirm, firm bool) {
	if firm {
		w.firm = max(w.firm, m.Watermark)
	}
	for _, span := range m.Refused {
		first, last := max(span.First, w.answered+1), min(span.Last, m.Watermark)
		if first > last {
			continue
		}
		if n := len(w.refused); n == maxRefusals {
			first = w.refused[n-1].Last + 1
		}
		w.refused, w.answered = wire.AddSpan(w.refused, first, last), last
	}
	w.answered = max(w.answered, m.Watermark)
}

// A verdict counts the witnesses by what they say of a run of messages.
type verdict struct {
	through                    uint64 // the end of the run
	have, refuse, silent, gone int
	leaving, left              int // those whose confirmation is provisional
	clients                    int // those of have that are clients
	silentMember               bool
}

// poll returns the verdict on seq, which holds at most up to limit. Polls must not go backwards.
func poll(witnesses []*witness, seq, limit uint64, keepersOnly bool) verdict {
	v := verdict{through: limit}
	for _, w := range witnesses {
		for len(w.refused) > 0 && w.refused[0].Last < seq {
			w.refused = w.refused[1:]
		}
		through := w.last
		switch {
		case seq > w.last, keepersOnly && !w.neighbor.keeps:
			continue
		case seq < w.first:
			through = w.first - 1
		case seq > w.answered && w.last < batch.MaxSeq:
			v.gone++
		case seq > w.answered:
			v.silent, v.silentMember = v.silent+1, v.silentMember || !w.neighbor.client
		case len(w.refused) > 0 && w.refused[0].First <= seq:
			v.refuse, through = v.refuse+1, w.refused[0].Last
		case seq <= w.firm:
			if v.have, through = v.have+1, w.firm; w.neighbor.client {
				v.clients++
			}
		case w.last == batch.MaxSeq:
			v.leaving, through = v.leaving+1, w.answered
		default:
			v.left++
		}
		if len(w.refused) > 0 && w.refused[0].First > seq {
			through = min(through, w.refused[0].First-1)
		}
		v.through = min(v.through, through)
	}
	return v
}

// ofBroadcast is Confirmed once enough neighbours have, Refused once all have answered
// and refusals leave too few, and otherwise 0.
func (v verdict) ofBroadcast(needed int, last bool) Outcome {
	switch {
	case v.have >= needed, last && v.have+v.leaving+v.left >= needed:
		return Confirmed
	case v.silent == 0 && v.have+v.leaving < needed && v.have+v.leaving+v.refuse >= needed:
		return Refused
	}
	return 0
}

// ofDirect is 0 until each neighbour that the message went to has answered or gone.
func (v verdict) ofDirect() Outcome {
	switch {
	case v.silent > 0:
		return 0
	case v.have > 0 && v.refuse+v.gone == 0:
		return Confirmed
	case v.have > 0:
		return Partial
	case v.refuse > 0 && v.gone == 0:
		return Refused
	}
	return Abandoned
}
