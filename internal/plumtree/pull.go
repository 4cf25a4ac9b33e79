package plumtree

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

const (
	// A link starts with firstPulls under way. It gets more for as long as that makes none
	// wait in a queue, so a fast neighbour supplies more and a short message is not held up.
	firstPulls, maxPulls = 2, 128
	// jitter is the wait that is put down to scheduling.
	jitter = 5 * time.Millisecond
	// pullStep is the time between two looks at the pulls under way.
	pullStep = 25 * time.Millisecond
)

// A pull is a piece that we have asked a neighbour for. It keeps its place in the link's
// window until it is answered.
type pull struct {
	wire.Pull
	assembly *Assembly
	at       instant
	among    int  // how many were under way on its link, itself included
	overdue  bool // others may be asked for it
}

// puller is the pulling half of a link.
type puller struct {
	offers    []*Assembly // that it holds pieces of, oldest first
	sponsored []*Assembly // whose payloads take its quota
	pulls     []*pull
	extra     int           // its window, beyond firstPulls
	quickest  time.Duration // of its answers; 0 before the first
}

func (p *puller) window() int { return firstPulls + p.extra }

// pulling is what all links have in common.
type pulling struct {
	typical time.Duration // time to get a piece; 0 before the first
	pieceAt instant       // when the last one came
	lookAt  instant
	triedAt instant // by pullSoon
	retryAt instant // when the assemblies that wait for room try again
}

func (u *upstream) pullAll() {
	for l := range u.links.all {
		u.pull(l)
	}
}

// pullSoon is pullAll for what a step may do once for each source.
func (u *upstream) pullSoon() {
	if all := &u.pulling; all.triedAt == u.now {
		all.retryAt = min(all.retryAt, u.now+repairStep)
	} else {
		all.triedAt = u.now
		u.pullAll()
	}
}

// pull fills l's window, with the pieces of the oldest messages first.
func (u *upstream) pull(l *link) {
	l.offers, l.sponsored = slices.DeleteFunc(l.offers, (*Assembly).over), slices.DeleteFunc(l.sponsored, (*Assembly).over)
	full := func() bool { return len(l.pulls) >= l.window() }
	for _, a := range l.offers {
		if full() {
			return
		}
		h := a.holder(l)
		if h == nil {
			continue
		}
		if a.pieces == nil && !u.reserve(a, l) {
			u.pulling.retryAt = min(u.pulling.retryAt, u.now+holeGrace)
			continue
		}
		for !full() {
			i, ok := a.pick(h)
			if !ok {
				break
			}
			m := wire.Pull{Source: a.outline.Source, Seq: a.outline.First, Index: i}
			a.asked[i]++
			l.pulls = append(l.pulls, &pull{Pull: m, assembly: a, at: u.now, among: len(l.pulls) + 1})
			u.pulling.lookAt = min(u.pulling.lookAt, u.now+pullStep)
			u.env.Send(l.peer, m)
		}
	}
}

// pick returns a piece that h holds, and that nobody is bringing us.
func (a *Assembly) pick(h *holder) (index int, ok bool) {
	taken := func(i int) bool { return a.pieces[i] != nil || a.asked[i] > 0 }
	a.again = slices.DeleteFunc(a.again, taken)
	late := slices.ContainsFunc(h.link.pulls, func(p *pull) bool { return p.overdue })
	if k := slices.IndexFunc(a.again, func(i int) bool { return h.has[i] }); k >= 0 && !late {
		return a.again[k], true
	}
	for !late && h.next.Len() > 0 {
		if i := int(h.next.PopFront()); !taken(i) {
			return i, true
		}
	}
	return 0, false
}

// fail lets another holder be asked for a pull's piece.
func (p *pull) fail() {
	if a := p.assembly; !p.overdue {
		p.overdue = true
		a.asked[p.Index]--
		a.again = append(a.again, p.Index)
	}
}

func (u *upstream) onPiece(l *link, m wire.Piece) {
	k := slices.IndexFunc(l.pulls, func(p *pull) bool { return p.Pull == m.Pull })
	if k < 0 {
		return
	}
	p, a := l.pulls[k], l.pulls[k].assembly
	l.pulls = slices.Delete(l.pulls, k, k+1)
	if !a.outline.Manifest.Matches(m.Index, m.Digest, len(m.Bytes)) {
		// That is no violation: its publisher may have signed two manifests.
		p.fail()
		if a.withdraw(l); !a.over() {
			if len(m.Bytes) > 0 && !slices.Contains(a.forgers, l) {
				a.forgers = append(a.forgers, l)
			}
			u.cfg.Standing.Broken(u.now, l.peer)
			s := a.job.source // Pulling may displace the assembly.
			u.pullAll()
			u.repair(s)
		}
		u.pull(l)
		return
	}
	u.counters.PiecesReceived++
	u.notePace(l, p)
	if l.dataAt = u.now; !a.over() && a.pieces[m.Index] == nil {
		u.cfg.Standing.Kept(u.now, l.peer, 0)
		u.addPiece(a, l, m.Index, m.Bytes)
	}
	u.pull(l)
}

// notePace sizes l's window by how long a pull took. Of the pieces that were under way with it,
// the share quickest/took filled the path, and the rest stood in a queue.
func (u *upstream) notePace(l *link, p *pull) {
	took := max(u.now-p.at, 1)
	if l.quickest == 0 || took < l.quickest {
		l.quickest = took
	}
	flying := float64(p.among) * float64(max(min(l.quickest, 2*l.rtt+jitter), jitter)) / float64(took)
	window := int(flying + 1.5)
	if float64(p.among)-flying < 0.5 {
		window = max(l.window(), p.among+p.among/2+1)
	}
	l.extra = min(window, maxPulls) - firstPulls
	all := &u.pulling
	if all.pieceAt = u.now; all.typical == 0 {
		all.typical = min(took, u.cfg.Timeout)
	}
	// One answer, however late, must not buy much patience.
	all.typical += (min(took, 4*all.typical, u.cfg.Timeout) - all.typical) / 8
}

// tickPulls turns to other holders for the pieces that are overdue. While pieces come from
// anyone, it may be our own link that is slow, and asking twice would make it slower.
func (u *upstream) tickPulls() {
	all := &u.pulling
	if u.now >= all.retryAt {
		all.retryAt = never
		u.pullAll()
	}
	if u.now < all.lookAt {
		return
	}
	all.lookAt = never
	sharing := 0 // the links whose pieces are arriving
	for l := range u.links.all {
		if len(l.pulls) > 0 && u.env.Receiving(l.peer) {
			sharing++
		}
	}
	patience := max(2*all.typical, minGraftWait) * time.Duration(max(sharing, 1))
	if all.typical == 0 {
		if patience = busyGraftWait; sharing > 0 {
			patience = u.cfg.Timeout
		}
	}
	var stalled []*source
	for l := range u.links.all {
		for _, p := range l.pulls {
			wait := patience + 2*l.rtt
			switch {
			case p.overdue:
			case u.now < min(max(p.at, all.pieceAt)+wait, p.at+8*wait):
				all.lookAt = u.now + pullStep
			default:
				if p.fail(); !p.assembly.over() {
					stalled = append(stalled, p.assembly.job.source)
				}
			}
		}
	}
	if len(stalled) > 0 {
		u.pullAll()
	}
	for _, s := range stalled {
		u.repair(s)
	}
}

// dropPulls asks elsewhere for what a closed link was to supply.
func (u *upstream) dropPulls(l *link) {
	for _, p := range l.pulls {
		p.fail()
	}
	for _, a := range l.offers {
		a.withdraw(l)
	}
	l.puller = puller{}
	u.pullAll()
}

// PiecesMove reports whether a piece has come or gone within the last peer timeout.
func (t *Tree) PiecesMove(now time.Time) bool {
	t.setTime(now)
	at := max(t.up.pulling.pieceAt, t.servedAt)
	return at > 0 && t.now < at+t.cfg.Timeout
}
