package plumtree

import (
	"cmp"
	"slices"

	"github.com/gammazero/deque"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A node hears of a source only through neighbours that track it: not through one that
// joined after its last message, nor one that has forgotten it. So each link opens with a
// Notice of the newest messages that it will not carry, and a Notice that is news is passed
// on. A member that was there for such a message and never heard of it has missed
// something. It asks further, and failing that tells its readers so.

const (
	// maxNewest is how many Notices open a link.
	maxNewest = 8
	// maxNotices is how many that are news one neighbour can make us keep at a time.
	maxNotices = 256
	// maxRecent is how many all of them can. A new link has a new quota, so without it they would pile up.
	maxRecent = 16 * maxNotices
)

// A notice is a message that we know of and do not track.
type notice struct {
	Position
	born instant

	from    *link // whose quota it takes
	at      instant
	suspect bool // we may be owed it
}

// notices is upstream's record of them.
type notices struct {
	newest []notice // by born, rising

	// Those of the last two peer timeouts, so that none circles.
	recent      map[Position]*notice
	byAge       deque.Deque[*notice]
	suspects    []*notice
	outage      *notice // what may have been published while we had no neighbour; nil once that is known
	firstLinkAt instant // 0 before the first
	lookAt      instant // at the suspects
	toldAt      instant // when we last told the readers of an unknown loss, which covers all before it
	// A store has supplied what was published between these.
	suppliedFrom, suppliedTo instant
}

func (n *notices) remember(p Position, born instant) {
	if slices.ContainsFunc(n.newest, func(other notice) bool { return other.Source == p.Source && other.Seq >= p.Seq }) {
		return
	}
	n.newest = append(slices.DeleteFunc(n.newest, func(other notice) bool { return other.Source == p.Source }), notice{Position: p, born: born})
	slices.SortStableFunc(n.newest, func(a, b notice) int { return cmp.Compare(a.born, b.born) })
	n.newest = slices.Delete(n.newest, 0, max(0, len(n.newest)-maxNewest))
}

// knows reports whether we have got past a message.
func (t *tables) knows(p Position) bool {
	if s := t.sources.byID[p.Source]; s == t.sources.own || s != nil && s.received >= p.Seq {
		return true
	}
	return t.sources.bookmarks.find(p.Source).reached >= p.Seq
}

// noticeOf tells l that it is owed nothing of s.
func (t *tables) noticeOf(s *source, l *link) {
	t.env.Send(l.peer, wire.Notice{Source: s.id, Seq: s.delivered, Age: t.now - s.log.Latest(), Early: true})
}

// openWithNotices tells a new neighbour of the newest messages that we will not announce to it.
func (u *upstream) openWithNotices(l *link) {
	u.notices.firstLinkAt = cmp.Or(u.notices.firstLinkAt, u.now)
	if s := u.sources.lastActiveBefore(l.horizon); s != nil {
		u.noticeOf(s, l)
	}
	if own := u.sources.own; own.delivered > 0 && !u.owes(own, l) {
		u.noticeOf(own, l)
	}
	if n := u.notices.outage; n != nil && l.horizon <= n.born {
		n.suspect, u.notices.outage = false, nil
	} else if n != nil && n.at == never {
		n.at = u.now
		u.watch(n)
	}
	for _, n := range u.notices.newest {
		if s := u.sources.byID[n.Source]; s == nil || s.delivered < n.Seq {
			u.env.Send(l.peer, wire.Notice{Source: n.Source, Seq: n.Seq, Age: u.now - n.born})
		}
	}
}

func (u *upstream) onNotice(l *link, m wire.Notice) {
	p, all := Position{m.Source, m.Seq}, &u.notices
	if u.knows(p) {
		// The sender may suspect that it is owed the message.
		if s := u.sources.byID[m.Source]; s != nil && !m.Early && l.phase == open && s.phase == started && u.shareOf(s, l).Maybe > m.Seq {
			u.env.Send(l.peer, wire.Notice{Source: m.Source, Seq: m.Seq, Age: m.Age, Early: true})
		}
		return
	}
	// The sender goes by the horizon that we have told it, which may be later than our join.
	cleared := m.Early && u.sources.horizon <= u.sources.wantedSince()
	if n := all.recent[p]; n != nil {
		n.suspect = n.suspect && !cleared
		return
	}
	if l.notices == maxNotices || len(all.recent) == maxRecent || slices.ContainsFunc(all.newest, func(n notice) bool { return n.Position == p }) {
		return
	}
	n := &notice{Position: p, born: u.now - l.transit - m.Age, from: l, at: u.now}
	if all.recent == nil {
		all.recent = make(map[Position]*notice)
	}
	all.recent[p], l.notices = n, l.notices+1
	all.byAge.PushBack(n)
	all.remember(p, n.born)
	// A replay goes only as far as the messages may be held.
	if n.suspect = !cleared && n.born >= max(u.sources.wantedSince(), all.toldAt, min(u.joined, u.now-u.cfg.HistoryAge)); n.suspect {
		u.watch(n)
	}
	for other := range u.links.all {
		if other != l && other.phase == open && !other.isWriter() {
			u.env.Send(other.peer, wire.Notice{Source: m.Source, Seq: m.Seq, Age: u.now - n.born})
		}
	}
}

// CutOff is called before LinkDown for a link that has failed, if it was our last. Only a
// member that was there by then can tell what we miss.
func (t *Tree) CutOff(p peer.ID) {
	l, n := t.links.find(p), t.up.notices.outage
	if l != nil && (n == nil || !t.up.suspects(n)) {
		t.up.notices.outage = &notice{Position: Position{Seq: 1}, born: l.heardAt, at: never, suspect: true}
	}
}

// suspectLateStart takes the time of a message that our neighbours are too young for. If we had
// joined by then and had no link yet, that was an outage, and their notices may hide others.
func (u *upstream) suspectLateStart(published instant) {
	if all := &u.notices; all.outage == nil && published > u.joined && published < all.firstLinkAt && all.firstLinkAt > u.cfg.Timeout {
		all.outage = &notice{Position: Position{Seq: 1}, born: u.joined, at: u.now, suspect: true}
		u.watch(all.outage)
	}
}

func (u *upstream) watch(n *notice) {
	u.notices.suspects, u.notices.lookAt = append(u.notices.suspects, n), min(u.notices.lookAt, u.now+u.grace())
}

func (u *upstream) suspects(n *notice) bool {
	supplied := u.notices.suppliedFrom <= n.born && n.born < u.notices.suppliedTo
	return n.suspect && n.born >= u.notices.toldAt && !supplied && !u.knows(n.Position)
}

func (u *upstream) noticesDueAt() instant {
	if u.notices.byAge.Len() == 0 {
		return u.notices.lookAt
	}
	return min(u.notices.lookAt, u.notices.byAge.Front().at+2*u.cfg.Timeout)
}

func (u *upstream) tickNotices() {
	all := &u.notices
	if u.now >= all.lookAt {
		all.suspects, all.lookAt = slices.DeleteFunc(all.suspects, u.settleSuspect), never
		if len(all.suspects) > 0 {
			all.lookAt = u.now + holeGrace
		}
	}
	for all.byAge.Len() > 0 && all.byAge.Front().at+2*u.cfg.Timeout <= u.now {
		n := all.byAge.PopFront()
		n.from.notices--
		if delete(all.recent, n.Position); len(all.recent) == 0 {
			all.recent = nil // A map keeps its room.
		}
	}
}

// settleSuspect reports whether the wait for a message is over.
func (u *upstream) settleSuspect(n *notice) bool {
	if !u.suspects(n) {
		return true
	}
	s := u.sources.byID[n.Source]
	coming := s != nil && slices.ContainsFunc(s.edges, func(e edge) bool { return e.claim >= n.Seq && e.floor <= e.claim })
	if u.now < n.at+u.grace() || u.now < n.at+u.cfg.Timeout && (coming || u.env.AskFurther()) {
		return false
	}
	if n.born < u.joined || s != nil && s.top != nil && s.top.Last() >= n.Seq { // That is a hole, which gets its own gap.
		return true
	}
	if u.now < n.born+6*u.cfg.Timeout { // A Notice overtakes payloads, and by far where links are full.
		return false
	}
	u.notices.toldAt = u.now
	u.env.Uncertain(noSource, 0)
	return true
}
