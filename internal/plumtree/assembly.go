package plumtree

import (
	"slices"
	"time"

	"github.com/gammazero/deque"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// The trees carry only the outline of a large message. It waits among the early batches,
// while its pieces are pulled from whichever neighbours hold them. This file says who holds
// what, pull.go decides whom we ask, and serve.go is the other side.

// An Assembly is the pieces of an outline, as far as we have them. Its job keeps it in this order:
//
//	waiting   for room in the buffer, of which it takes only the outline's
//	pulling   it takes the whole payload's
//	joining   no piece is missing, and only Join may touch them
//
// It is over when its job is released or has the whole batch.
type Assembly struct {
	job     *Job
	outline *batch.Batch
	pieces  [][]byte // nil while waiting
	asked   []uint8  // how many live pulls each piece has
	missing int
	again   []int // pieces whose pulls have failed, which the holders' lists may have passed
	holders []*holder
	told    []*link // those that have had our Outline
	forgers []*link // those that have sent a piece that is none of ours
	// stripped says that a neighbour has got past the message without its payload.
	stripped bool
}

// A holder is a neighbour that has announced pieces of an assembly.
type holder struct {
	link  *link
	has   []bool
	count int
	next  deque.Deque[int32] // those that we have yet to consider, in its order
}

// Outline returns the batch that is being assembled.
func (a *Assembly) Outline() *batch.Batch { return a.outline }

// Join returns the whole batch. It is slow, and needs no step.
func (a *Assembly) Join() *batch.Batch { return a.outline.Join(a.pieces) }

// over also lets go of the payload, since links may name the assembly for a while yet.
func (a *Assembly) over() bool {
	if a.job != nil && (a.job.assembly != a || a.job.phase == released) {
		if a.job, a.holders, a.told, a.forgers = nil, nil, nil, nil; a.missing > 0 {
			a.pieces = nil
		}
	}
	return a.job == nil
}

func (a *Assembly) holder(l *link) *holder {
	if i := slices.IndexFunc(a.holders, func(h *holder) bool { return h.link == l }); i >= 0 {
		return a.holders[i]
	}
	return nil
}

// newJob returns the job of a batch that l has brought.
func (u *upstream) newJob(s *source, l *link, b *batch.Batch, born instant) *Job {
	j := &Job{Batch: b, Via: l.peer, Voucher: l.voucher(), source: s, link: l, born: born, arrived: u.now}
	if b.IsOutline() {
		j.assembly = &Assembly{job: j, outline: b, missing: b.Manifest.Pieces()}
	}
	return j
}

// assemblyAt returns the assembly of a seq, or nil.
func (s *source) assemblyAt(seq uint64) *Assembly {
	if j := s.earlyAt(seq); j != nil {
		return j.assembly
	}
	return nil
}

// nextAssembly returns the assembly of the first early batch, or nil.
func (s *source) nextAssembly() *Assembly {
	if len(s.early) == 0 {
		return nil
	}
	return s.early[0].assembly
}

// holdsNext reports whether l has all the pieces of the message that s waits for.
func (s *source) holdsNext(l *link) bool {
	a := s.assemblyAt(s.received + 1)
	return a != nil && s.edge(l).low > a.outline.First && a.holder(l) != nil
}

// knowsOutline reports whether b is an outline that we are assembling.
func (s *source) knowsOutline(b *batch.Batch) bool {
	a := s.assemblyAt(b.First)
	return a != nil && b.IsOutline() && a.outline.Root == b.Root
}

func (u *upstream) onOutline(l *link, m wire.Outline) {
	b := m.Batch
	s := u.witness(l, &b.Header)
	if s == u.sources.own {
		return
	}
	e, born := s.edge(l), u.now-m.Age
	e.claim = max(e.claim, b.Last())
	u.noteStart(s, m.Start, &b.Header, born, false)
	if twin := s.twin(b); b.First > s.received && (twin == nil || twin.Batch.Lacks(u.cfg.MaxMessageSize)) {
		// With no room, the trees bring it again in its turn.
		if j := u.newJob(s, l, b, born); u.buffer.hasRoomFor(j, u.awaitsEarlierEpoch(s)) {
			u.buffer.insert(j)
		}
	}
	u.repair(s)
}

func (u *upstream) onHolding(l *link, m wire.Holding) {
	if s := u.sources.byID[m.Source]; s != nil {
		if a := s.assemblyAt(m.Seq); a != nil {
			u.noteHolding(a, l, m.First, m.Count)
		}
	}
}

func (u *upstream) noteHolding(a *Assembly, l *link, first, count int) {
	if slices.Contains(a.forgers, l) {
		return
	}
	h, pieces := a.holder(l), a.outline.Manifest.Pieces()
	if h == nil {
		h = &holder{link: l, has: make([]bool, pieces)}
		a.holders = append(a.holders, h)
		l.offers = append(slices.DeleteFunc(l.offers, func(other *Assembly) bool { return other == a }), a)
	}
	for k := 0; k < min(count, pieces) && h.count < pieces; k++ {
		if i := (first + k) % pieces; !h.has[i] {
			h.has[i], h.count = true, h.count+1
			h.next.PushBack(int32(i))
		}
	}
	u.pull(l)
}

// withdraw notes that l will supply nothing more of an assembly.
func (a *Assembly) withdraw(l *link) {
	a.holders = slices.DeleteFunc(a.holders, func(h *holder) bool { return h.link == l })
}

// reserve starts pulling an assembly from l, if the buffer has room for its payload. The
// message that a source waits for gets it even if later ones fill l's quota.
func (u *upstream) reserve(a *Assembly, l *link) bool {
	j, b := a.job, &u.buffer
	s, size := j.source, a.outline.Manifest.Size
	first := l.leadsWith(a)
	switch {
	case s.line.bytes > u.allowance()/2, b.full && len(s.line.jobs) > 0:
		return false
	case first && b.hasRoom(), !b.full && l.quota.bytes+size <= u.allowance() && b.bytes <= 4*u.allowance():
	default: // After the grace no other holder has had room either.
		return s.nextAssembly() == a && u.now >= j.arrived+holeGrace && u.displace(l) && u.reserve(a, l)
	}
	b.recharge(j, l, a.outline.Cost()+size)
	a.pieces, a.asked = make([][]byte, a.missing), make([]uint8, a.missing)
	l.sponsored = append(l.sponsored, a)
	u.trim()
	return true
}

// handOver charges what a closed link sponsored to other holders, so that it is no orphan.
// Each may take as much as it could have reserved.
func (u *upstream) handOver(l *link) {
	for _, a := range slices.DeleteFunc(l.sponsored, (*Assembly).over) {
		for _, h := range a.holders {
			if to, j := h.link, a.job; to != l && (to.leadsWith(a) || to.quota.bytes+j.charged <= u.allowance()) {
				u.buffer.recharge(j, to, j.charged)
				to.sponsored = append(to.sponsored, a)
				break
			}
		}
	}
}

// leadsWith reports whether a would be the only one of l's assemblies that a source waits for.
func (l *link) leadsWith(a *Assembly) bool {
	isNext := func(a *Assembly) bool { return !a.over() && a.job.source.nextAssembly() == a }
	return isNext(a) && !slices.ContainsFunc(l.sponsored, isNext)
}

// displace takes the room from one of l's assemblies that has stood still for want of pieces, and
// reports whether there was one. That keeps its place, and starts again when it is next announced.
func (u *upstream) displace(l *link) bool {
	k := slices.IndexFunc(l.sponsored, func(a *Assembly) bool { return u.now >= a.job.arrived+u.cfg.Timeout/2 && a.starves() })
	if k < 0 {
		return false
	}
	a := l.sponsored[k]
	j := u.newJob(a.job.source, l, a.outline, a.job.born)
	j.Via, j.Voucher, j.arrived, j.assembly.stripped = a.job.Via, a.job.Voucher, a.job.arrived, a.stripped
	u.buffer.insert(j)
	l.sponsored = slices.DeleteFunc(l.sponsored, (*Assembly).over)
	return true
}

// starves reports whether pieces are missing, and no neighbour has announced any of them.
func (a *Assembly) starves() bool {
	for _, h := range a.holders {
		for i, has := range h.has {
			if has && a.pieces[i] == nil {
				return false
			}
		}
	}
	return a.missing > 0
}

// addPiece takes a piece that is verified and new.
func (u *upstream) addPiece(a *Assembly, from *link, i int, piece []byte) {
	a.pieces[i], a.missing = piece, a.missing-1
	a.job.arrived, a.job.source.waitingSince = u.now, never // A hole's time runs from the last progress.
	u.sources.touch(a.job.source, u.now)
	if u.relaysEarly() && !u.shunsPublisher(a.job.source) {
		u.down.announcePiece(a, i)
	}
	if a.missing == 0 {
		a.job.Via = from.peer
		u.env.Join(a)
	}
}

func (t *tables) relaysEarly() bool { return !t.cfg.Validate || t.cfg.EarlyRelay }

// Joined takes the result of an assembly's Join.
func (t *Tree) Joined(now time.Time, a *Assembly, b *batch.Batch) {
	t.setTime(now)
	if a.pieces = nil; a.over() {
		return
	}
	j, u := a.job, &t.up
	j.Batch, j.assembly = b, nil
	u.counters.Copies++
	u.pullAll()
	u.repair(j.source)
}

// awaitsPieces reports whether the next message of s is on its way, so that the trees need no repair.
func (u *upstream) awaitsPieces(s *source) bool {
	a := s.assemblyAt(s.received + 1)
	switch {
	case a == nil:
		return false
	case a.stripped && len(a.holders) == 0 && a.missing > 0: // From here on it is a payload that others lack too.
		a.job.Batch, a.job.assembly = a.outline.Plain(), nil
		u.buffer.recharge(a.job, a.job.link, a.job.Batch.Cost())
		return false
	case a.pieces == nil && len(a.holders) > 0:
		u.pullSoon() // The buffer may have room by now.
	}
	return a.missing == 0 || slices.ContainsFunc(a.holders, func(h *holder) bool {
		return slices.ContainsFunc(h.link.pulls, func(p *pull) bool { return p.assembly == a && !p.overdue })
	})
}

// piecesMayCome returns until when the holders of the first early batch may yet supply it.
// A hole before it lasts as long, since only a whole batch can end one.
func (u *upstream) piecesMayCome(s *source) instant {
	a := s.nextAssembly()
	if a == nil || len(a.holders) == 0 && a.missing > 0 {
		return 0
	}
	if a.pieces == nil || a.missing == 0 || slices.ContainsFunc(a.holders, func(h *holder) bool { return u.env.Receiving(h.link.peer) }) {
		return min(u.now+holeGrace, a.job.arrived+max(u.cfg.HistoryAge, 6*u.cfg.Timeout))
	}
	return a.job.arrived + 2*u.cfg.Timeout
}
