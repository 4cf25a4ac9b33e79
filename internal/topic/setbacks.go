package topic

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// maxSetbacks is how many peers an error names.
const maxSetbacks = 4

var (
	errNobody     = errors.New("there is nobody to try: name a member with WithBootstrap, or have one join through us")
	errNoOthers   = errors.New("the neighbours know of no other member")
	errNoAnswer   = errors.New("no answer yet")
	errNotAllowed = errors.New("our WithAdmission or Block refuses it")
	errNoKeeper   = errors.New("WithDurable needs a member that retains the topic, and none is known: see WithRetention")
	errFewKeepers = errors.New("WithDurable needs a link with a member that retains the topic, and those that we know of do not answer")
	errWriter     = errors.New("it only publishes")

	refusals = [...]error{
		wire.Left:    errors.New("it is not in the topic, or does not have the same WithSecret"),
		wire.Evicted: errors.New("it has given our place to another peer"),
		wire.Refused: errors.New("it refuses us: it is full, or is an older version that does not admit us"),
		wire.Full:    errors.New("it has no room for another client (see WithMaxClients), or for another member on our address"),
		wire.Barred:  errors.New("its WithAdmission refuses us"),
	}
)

// setbacks says why the last few peers that we dealt with are no neighbours, the latest first.
type setbacks []setback

type setback struct {
	peer peer.ID
	why  error
}

func (s *setbacks) clear(p peer.ID) {
	*s = slices.DeleteFunc(*s, func(other setback) bool { return other.peer == p })
}

func (s *setbacks) note(p peer.ID, why error) {
	s.clear(p)
	*s = slices.Insert((*s)[:min(len(*s), maxSetbacks-1)], 0, setback{p, why})
}

// asked notes a Request, unless there is something better to say of the peer, or of others.
func (s *setbacks) asked(p peer.ID) {
	if len(*s) < maxSetbacks && !slices.ContainsFunc(*s, func(other setback) bool { return other.peer == p }) {
		*s = append(*s, setback{p, errNoAnswer})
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
	if p != t.cfg.Self.Publisher {
		t.setbacks.note(p, errNotAllowed)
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
		return errNobody
	}
	return slices.Clone(t.setbacks)
}
