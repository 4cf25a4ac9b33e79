package plumtree

import (
	"slices"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
)

// sourcePhase is how much we know of a source. It only moves forward.
//
//	phase      | a verified header       | its first batch or gap | idle too long, or nobody names it
//	unverified | verified; started if it | -                      | forgotten
//	           | has a bookmark          |                        |
//	verified   | verified                | started                | forgotten
//	started    | started                 | started                | forgotten
type sourcePhase uint8

const (
	unverified sourcePhase = iota // a neighbour has named it, without proof
	verified                      // received is 0, or else only the best claim of where our share begins
	started
	forgotten // it is in no table, and the lists that still name it skip it
)

// A source is what we know of one publisher's epoch.
type source struct {
	id    batch.Source
	phase sourcePhase
	edges []edge // by link slot
	log   history.Log

	// The watermarks keep the order read <= delivered <= received. Only a verified header moves them.
	received    uint64 // without a hole, or given up on
	delivered   uint64 // validated, stored and delivered, or counted in a gap
	read        uint64 // taken by our own readers
	deliveredAt instant
	last        *batch.Header // the header that ends at delivered

	top     *batch.Header // the highest verified header
	topAt   instant       // when we first saw it
	topBorn instant       // when it was published, at the latest
	scouted uint64        // the end of the last scouted batch

	share history.Share // where ours begins, by the neighbours' word; zero while nobody has said

	intake
	custody
	orphans *orphans // while children that lost their link may lack a parent

	tracking
	busy   busyness
	listed listing

	misplaced  bool // a neighbour has put our share long before our join, so we know only that it begins somewhere since
	refused    bool // a neighbour has shown since received last moved that it cannot supply what comes next
	parentLost bool // its link has ended since received last moved
}

// low is the first seq that we can supply, or delivered+1 if there is none.
func (s *source) low() uint64 {
	if en := s.log.After(0); en != nil {
		return en.Batch.First
	}
	return s.delivered + 1
}

// An edge is what we and one neighbour know of each other about one source.
type edge struct {
	link *link

	// The neighbour's own word. has <= claim.
	has   uint64 // its watermark
	claim uint64 // what it has, or has scouted
	kept  uint64 // what it has passed to a member that stays, or had while it stayed itself

	supplier
	consumer
	reported
}

func (e *edge) noteWatermark(seq uint64) { e.has, e.claim = max(e.has, seq), max(e.claim, seq) }

// edge returns a pointer that is good until the next link comes up. The link must be up.
func (s *source) edge(l *link) *edge {
	if slots := len(l.table.slots); len(s.edges) < slots {
		s.edges = append(make([]edge, 0, slots), s.edges...)[:slots]
	}
	e := &s.edges[l.slot]
	if e.link != l {
		*e = edge{link: l}
		l.sources = append(l.sources, s)
	}
	return e
}

// listing says which worklists have a source.
type listing uint8

const (
	listedForRepair listing = 1 << iota
	listedForReport
	listedAsOrphaned
	listedInCustody
)

// A worklist is the sources that wait for one timer, each once.
type worklist struct {
	sources []*source
	at      instant
	bit     listing
}

// add lists s for a look by the given time. Live bounds how many are not forgotten.
func (w *worklist) add(s *source, by instant, live int) {
	if w.at = min(w.at, by); s.listed&w.bit != 0 {
		return
	}
	if len(w.sources) > 2*live {
		w.sources = slices.DeleteFunc(w.sources, isForgotten)
	}
	s.listed |= w.bit
	w.sources = append(w.sources, s)
}

// take empties the list.
func (w *worklist) take() []*source {
	taken := slices.DeleteFunc(w.sources, isForgotten)
	w.sources, w.at = nil, never
	for _, s := range taken {
		s.listed &^= w.bit
	}
	return taken
}

func isForgotten(s *source) bool { return s.phase == forgotten }
