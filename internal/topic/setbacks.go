package topic

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// maxNamed is how many peers an error names.
const maxNamed = 4

// Why a topic is alone, or a peer is no neighbour. Any other reason is the cause given to [Topic.Failed].
var (
	ErrNobody     = errors.New("there is nobody to try: name a member with WithBootstrap, or have one join through us")
	ErrOnlySelf   = errors.New("there is nobody to try: WithBootstrap names only our own ID, and each host needs a key of its own")
	ErrNoAnswer   = errors.New("no answer yet")
	ErrSilent     = errors.New("no answer within the peer timeout")
	ErrNotAllowed = errors.New("our WithAdmission or Block refuses it")
	ErrShunned    = errors.New("we shun it, for its invalid messages or by SetOpinion")
	ErrWriter     = errors.New("it only publishes")
	ErrLeft       = errors.New("it has left the topic")
	ErrAbsent     = errors.New("it is not in the topic, or does not have the same WithSecret")
	ErrEvicted    = errors.New("it has given our place to another peer")
	ErrRefused    = errors.New("it refuses us: it is full, or is an older version that does not admit us")
	ErrFull       = errors.New("it has no room for another client (see WithMaxClients), or for another member on our address")
	ErrBarred     = errors.New("its WithAdmission refuses us")
)

var (
	errNoOthers   = errors.New("the neighbours know of no other member")
	errNoKeeper   = errors.New("WithDurable needs a member that retains the topic, and none is known: see WithRetention")
	errFewKeepers = errors.New("WithDurable needs a link with a member that retains the topic, and those that we know of do not answer")

	refusals = [...]error{wire.Left: ErrAbsent, wire.Evicted: ErrEvicted, wire.Refused: ErrRefused, wire.Full: ErrFull, wire.Barred: ErrBarred}
)

// setbacks says why peers are no neighbours, the latest first. It has the last few that we
// dealt with, and as many more as the View retries.
type setbacks []setback

type setback struct {
	peer   peer.ID
	why    error
	at     instant
	parted instant // when its last link ended; 0 if it has had none
}

// happened is false for the zero value, and while the first answer is awaited.
func (b setback) happened() bool { return b.why != nil && b.why != ErrNoAnswer }

func (s setbacks) index(p peer.ID) int {
	return slices.IndexFunc(s, func(b setback) bool { return b.peer == p })
}

func (s *setbacks) take(p peer.ID) (b setback) {
	if i := s.index(p); i >= 0 {
		b = (*s)[i]
		*s = slices.Delete(*s, i, i+1)
	}
	return b
}

// asked notes a Request, unless there is something better to say of the peer, or of others.
func (s *setbacks) asked(p peer.ID) {
	if len(*s) < maxNamed && s.index(p) < 0 {
		*s = append(*s, setback{peer: p, why: ErrNoAnswer})
	}
}

// setBack puts a peer first among the setbacks.
func (t *Topic) setBack(p peer.ID, why error) {
	b := t.setbacks.take(p)
	b.peer, b.why, b.at = p, why, t.now
	t.setbacks = slices.Insert(t.setbacks, 0, b)
}

func (t *Topic) trimSetbacks() {
	s, most := t.setbacks, maxNamed+t.view.Retried()
	if len(s) <= most {
		return
	}
	t.setbacks = append(make(setbacks, 0, most), s[:maxNamed]...) // It keeps no room for a past burst.
	for _, b := range s[maxNamed:] {
		if t.view.Retries(b.peer) {
			t.setbacks = append(t.setbacks, b)
		}
	}
}

// noteDisconnect comes before the View hears of it. A neighbour's leave is for noteParting.
func (t *Topic) noteDisconnect(p peer.ID, reason wire.Reason) {
	if reason != wire.Left || t.neighbors.find(p) == nil {
		t.setBack(p, refusals[reason])
	}
}

// noteParting follows the end of a link. If we have evicted the peer, there is no setback.
func (t *Topic) noteParting(n *neighbor, down Event) {
	switch {
	case n.writer: // It never kept us company.
		t.setbacks.take(n.id)
		return
	case down.Kind == NeighborLeft:
		t.setBack(n.id, ErrLeft)
	case down.Kind == NeighborFailed:
		t.setBack(n.id, down.Err)
	}
	if i := t.setbacks.index(n.id); i >= 0 {
		t.setbacks[i].parted = t.now
	}
}

func (s setbacks) Error() string {
	lines := make([]string, len(s))
	for i, b := range s {
		lines[i] = fmt.Sprintf("peer %s: %v", b.peer, b.why)
	}
	return strings.Join(lines, "; ")
}

func (s setbacks) Unwrap() []error {
	errs := make([]error, len(s))
	for i, b := range s {
		errs[i] = b.why
	}
	return errs
}

// NotAdmitted notes a peer that we would have asked, had the [Filter] admitted it.
func (t *Topic) NotAdmitted(p peer.ID) {
	switch {
	case p == t.cfg.Self.Publisher:
		t.namedSelf = true
	case t.shuns(p):
		t.setBack(p, ErrShunned)
	default:
		t.setBack(p, ErrNotAllowed)
	}
}

// WhyUnconfirmed says what our messages lack for a confirmation, or is nil. It may be called at any time.
func (t *Topic) WhyUnconfirmed() error {
	fewer := t.WhyFewer(t.cfg.Confirmations)
	switch {
	case !t.cfg.Durable || t.keepers.linked >= t.cfg.Confirmations || !t.keepers.met:
		return fewer
	case len(t.keepers.known) == 0:
		return errNoKeeper
	}
	return errors.Join(errFewKeepers, fewer)
}

// WhyFewer says why fewer than n neighbours read the topic, or is nil if they are not.
// It may be called at any time.
func (t *Topic) WhyFewer(n int) error {
	switch {
	case t.neighbors.readers() >= n:
		return nil
	case len(t.setbacks) == 0 && len(t.neighbors) > 0:
		return errNoOthers
	case len(t.setbacks) == 0:
		return t.whyNobody()
	}
	return slices.Clone(t.setbacks[:min(len(t.setbacks), maxNamed)])
}

func (t *Topic) whyNobody() error {
	if t.namedSelf {
		return ErrOnlySelf
	}
	return ErrNobody
}
