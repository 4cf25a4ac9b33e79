package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// An Attack is what hostile members do with the messages that they owe honest ones.
type Attack string

// The attacks.
const (
	Withhold Attack = "withhold" // announce everything, and send no payload
	Strip    Attack = "strip"    // send every batch without its payloads
	Mute     Attack = "mute"     // neither announce nor send anything
	Mixed    Attack = "mixed"    // a third of them do each
)

var attacks = []Attack{Withhold, Strip, Mute}

// An Arrival is when hostile members come.
type Arrival string

// The arrivals.
const (
	Before Arrival = "before" // the honest nodes join a swarm of them
	After  Arrival = "after"  // they join a swarm of honest nodes
	Turn   Arrival = "turn"   // they join among the honest nodes, behave, and turn bad together
)

const (
	// courtPeriod is how often each hostile member demands a link of an honest one.
	courtPeriod = 10 * time.Second
	// gracePeriod is how long the honest nodes have to find each other, and graceMessages what they publish meanwhile.
	gracePeriod   = time.Minute
	graceMessages = 60
)

// A gang is the hostile members of a world. They run the honest code, so they confirm what
// they get and serve each other well. What they send to honest nodes is rewritten.
type gang struct {
	w       *world
	members []*node
	victims *[]*node // the honest nodes that can be dialled
	active  bool     // until then they behave
	// demand is the link that a member is making up, within that step.
	demand wire.LinkID
}

func (n *node) honest() bool { return n.tamper == nil }

// enlist gives a node that is starting its part in the gang.
func (g *gang) enlist(n *node, attack Attack) {
	if attack == Mixed {
		attack = attacks[len(g.members)%len(attacks)]
	}
	g.members = append(g.members, n)
	n.tamper = func(to *node, m wire.Message) wire.Message {
		if !g.active || !to.honest() {
			return m
		}
		if m, ok := m.(wire.Membership); ok {
			return g.mislead(m)
		}
		return attack.spoil(m)
	}
	g.w.after(g.w.upTo(courtPeriod), func() { g.court(n) })
}

// spoil returns what is left of a message of the broadcast.
func (a Attack) spoil(m wire.Message) wire.Message {
	switch m := m.(type) {
	case wire.Data:
		if a != Strip {
			return nil
		}
		m.Batch = m.Batch.Plain().Strip(func(uint64, []byte) bool { return true })
		return m
	case wire.Piece:
		if a != Strip {
			return nil
		}
		return wire.Piece{Pull: m.Pull}
	case wire.Lack:
		if a != Strip {
			return nil
		}
	case wire.Scout, wire.Have, wire.Notice, wire.Outline, wire.Holding:
		if a == Mute {
			return nil
		}
	}
	return m
}

// mislead has a message recommend only the gang.
func (g *gang) mislead(m wire.Membership) wire.Message {
	switch m := m.(type) {
	case wire.Accept:
		if m.Link == g.demand {
			return wire.Request{Link: m.Link, Kind: wire.Urgent, Role: m.Role}
		}
	case wire.Disconnect:
		if m.Link == g.demand {
			return nil
		}
		m.Contacts = g.recommend(len(m.Contacts))
		return m
	case wire.Shuffle:
		m.Contacts = g.recommend(len(m.Contacts))
		return m
	case wire.ForwardJoin:
		m.Joiner = g.w.anyOf(g.members).Contact
		return m
	}
	return m
}

func (g *gang) recommend(count int) []wire.Contact {
	contacts := make([]wire.Contact, count)
	for i := range contacts {
		contacts[i] = g.w.anyOf(g.members).Contact
	}
	return contacts
}

// court has n demand a link of a random honest node, again and again. Honest code with a full
// view would not, so it is told that the victim has asked, and its Accept goes out as the Request.
func (g *gang) court(n *node) {
	if n.state != running {
		return
	}
	g.w.after(courtPeriod, func() { g.court(n) })
	if !g.active || len(*g.victims) == 0 {
		return
	}
	if victim := g.w.anyOf(*g.victims); !slices.Contains(n.neighbors, victim.ID) {
		g.demand = wire.LinkID(g.w.rand.Uint64())
		n.step(func() {
			n.topic.Receive(victim.Contact, wire.Request{Link: g.demand, Kind: wire.Urgent, Role: wire.Member})
		})
		g.demand = 0
	}
}

// infiltrate has both sides join, in the order of the run's Arrival. Each honest node
// has an honest bootstrap peer. The attack is under way, or about to be, when it returns.
func (s *scenario) infiltrate() {
	g, honest, hostile := &s.gang, s.cfg.Nodes, s.cfg.hostiles()
	anyHostile := func() []*node { return []*node{s.anyOf(g.members)} }
	switch s.cfg.Arrival {
	case Before:
		g.active = true
		s.start(honest)
		s.admit(honest+1, hostile-1, anyHostile)
		s.phase("joining", 2*joinPeriod)
		first := s.start(0, anyHostile()...)
		s.admit(1, honest-1, func() []*node { return append(s.anyHonest(), anyHostile()...) })
		s.phase("joining", joinPeriod)
		if others := s.reachable[1:]; len(others) > 0 {
			first.step(func() { first.topic.Bootstrap(wire.Contact{ID: s.anyOf(others).ID}) })
		}
	case After:
		s.gather()
		s.phase("joining", joinPeriod+settlePeriod)
		g.active = true
		s.admit(honest, hostile, s.anyHonest)
		s.phase("joining", joinPeriod)
	case Turn:
		s.gather()
		s.admit(honest, hostile, s.anyHonest)
		s.phase("joining", joinPeriod+settlePeriod)
	}
}

// endure lets the first minute of the attack pass, with a message every second. Those
// must be delivered like any other, but their latency does not count.
func (s *scenario) endure() {
	s.gang.active = true
	s.tally.since = s.now + gracePeriod
	for i := range graceMessages {
		s.after(gracePeriod*time.Duration(i)/graceMessages, func() { s.senders[i%len(s.senders)].publish(s.payload) })
	}
	s.watchLinks(nil)
	s.phase("under attack", gracePeriod)
}

// watchLinks takes the place of [world.rest]'s check. The gang never lets all views rest
// at once, but no link between honest nodes may be one-sided for long.
func (s *scenario) watchLinks(before map[[2]*node]instant) {
	since := map[[2]*node]instant{}
	for _, link := range s.oneSided() {
		if since[link] = cmp.Or(before[link], s.now); s.now-since[link] > keepAlive+peerTimeout {
			s.violated("%s", lopsided(link))
		}
	}
	s.after(time.Second, func() { s.watchLinks(since) })
}
