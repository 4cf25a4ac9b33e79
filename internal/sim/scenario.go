package sim

import (
	"slices"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
)

const (
	joinPeriod   = 10 * time.Second
	settlePeriod = time.Minute
	interval     = 200 * time.Millisecond
	// warmUp is how many messages each publisher sends before a fault, so that
	// the fault hits trees that are in use.
	warmUp = 2
	// drainLimit outlasts the longest back-off and the keep-alive.
	drainLimit = 2 * time.Minute
)

// A scenario is the course of a [Run].
type scenario struct {
	*world
	gang      gang
	reachable []*node // the honest nodes that can be dialled, in the order of their start
	founders  int     // how many nodes started before the first message
	senders   []*node
	warmed    int     // how many messages each sender published before the faults
	others    []*node // those that faults may hit, in random order
	payload   []byte
	result    Result
}

func (s *scenario) play() {
	s.result = Result{Seed: s.cfg.Seed, Nodes: s.cfg.Nodes, Hostile: s.cfg.hostiles()}
	if s.form(); s.err != nil {
		return
	}
	formed := s.traffic.bytes
	s.result.JoinBytes = int(formed) / s.cfg.Nodes

	nodes := s.members()
	s.rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	if s.cfg.Outage {
		nodes = append(slices.DeleteFunc(slices.Clone(nodes), inLostRegion), slices.DeleteFunc(nodes, func(n *node) bool { return !inLostRegion(n) })...)
	}
	s.senders, s.others = nodes[:s.cfg.Publishers], nodes[s.cfg.Publishers:]
	s.payload = make([]byte, s.cfg.Size)
	besieged := s.cfg.hostiles() > 0
	if s.cfg.Crash > 0 || s.cfg.Churn > 0 || s.cfg.Partition > 0 || s.cfg.Outage || besieged && s.cfg.Arrival == Turn {
		s.warmed = warmUp
		s.phase("warming up", s.publishAll(warmUp)+2*interval)
	}
	s.tally = tally{since: s.now}
	if besieged {
		s.endure()
	}
	s.strike()
	period := s.publishAll(s.cfg.messages())
	s.churn(period)
	s.phase("publishing", max(period, s.cfg.Partition))
	drained := func() bool {
		s.count()
		s.progress("draining", s.result.Delivered)
		return s.result.Missed == 0
	}
	if besieged {
		for until := s.now + drainLimit; s.err == nil && s.now < until && !drained(); {
			s.run(time.Second)
		}
	} else {
		s.rest(drainLimit, drained)
	}
	if s.err == nil {
		s.measure(s.traffic.bytes - formed)
		s.idle()
	}
}

func (s *scenario) progress(phase string, done float64) {
	if s.cfg.Progress != nil {
		s.cfg.Progress(phase, done)
	}
}

// phase lets d pass, and reports the progress.
func (s *scenario) phase(name string, d time.Duration) {
	const steps = 50
	for i := 0; i < steps && s.err == nil; i++ {
		s.progress(name, float64(i)/steps)
		s.run(d/steps + 1)
	}
}

// form builds the swarm.
func (s *scenario) form() {
	s.gang, s.vary = gang{w: s.world, victims: &s.reachable}, s.cast
	if s.cfg.hostiles() > 0 {
		s.infiltrate()
	} else {
		s.gather()
		s.phase("joining", joinPeriod+settlePeriod)
	}
	s.founders = len(s.nodes)
}

// gather has each honest node join through a random earlier one, or all through the first.
func (s *scenario) gather() {
	s.start(0)
	s.admit(1, s.cfg.Nodes-1, s.anyHonest)
}

// admit starts count nodes, from an address on, evenly over the join period or in a stampede.
func (s *scenario) admit(address, count int, bootstrap func() []*node) {
	for i := range count {
		if start := func() { s.start(address+i, bootstrap()...) }; s.cfg.Stampede {
			start()
		} else {
			s.after(joinPeriod*time.Duration(i+1)/time.Duration(count+1), start)
		}
	}
}

// anyHonest picks a bootstrap peer.
func (s *scenario) anyHonest() []*node {
	if s.cfg.Stampede {
		return s.reachable[:1:1]
	}
	return []*node{s.anyOf(s.reachable)}
}

// cast gives a node that is starting its part. The addresses that follow the honest nodes' are
// the gang's. An even share of the honest ones is undialable, and never the first.
func (s *scenario) cast(n *node, _ *topic.Config) {
	if n.address >= s.cfg.Nodes && n.address < s.cfg.Nodes+s.cfg.hostiles() {
		s.gang.enlist(n, s.cfg.Attack)
		return
	}
	if s.cfg.Undialable > 0 {
		upTo := func(count int) int { return int(float64(count)*s.cfg.Undialable + 1e-6) }
		n.hidden, n.dialable = upTo(n.address+1) > upTo(n.address), topic.MayBeDialable
	}
	if !n.hidden {
		s.reachable = append(s.reachable, n)
	}
}

// publishAll schedules count messages from each publisher, and returns how long that takes.
func (s *scenario) publishAll(count int) time.Duration {
	spread := max(interval, time.Duration(len(s.senders))*10*time.Millisecond)
	for _, n := range s.senders {
		start := s.upTo(spread)
		for i := range count {
			s.after(start+time.Duration(i)*interval, func() { n.publish(s.payload) })
		}
	}
	return spread + time.Duration(count-1)*interval
}

func inLostRegion(n *node) bool { return regionOf(n.address) == lostRegion }

// strike brings the faults that come at one instant.
func (s *scenario) strike() {
	if s.cfg.Outage {
		for _, n := range s.nodes {
			if inLostRegion(n) {
				n.crash(s.cfg.Silent)
			}
		}
		s.others = slices.DeleteFunc(s.others, inLostRegion)
	}
	for _, n := range s.others[:s.cfg.crashes()] {
		n.crash(s.cfg.Silent)
	}
	s.others = s.others[s.cfg.crashes():]
	if s.cfg.Partition > 0 {
		nodes := s.members()
		s.rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		s.split(nodes[:len(nodes)/2])
		s.after(s.cfg.Partition, s.heal)
	}
}

// churn replaces nodes at an even pace. Half of them leave, and half crash.
func (s *scenario) churn(period time.Duration) {
	total := int(s.cfg.Churn*float64(len(s.senders)+len(s.others))*period.Seconds() + 0.5)
	total = min(total, MaxNodes-s.founders)
	for i := range total {
		s.after(period/time.Duration(total)*time.Duration(i), func() {
			slot := &s.others[s.rand.IntN(len(s.others))]
			if i%2 == 0 {
				(*slot).crash(s.cfg.Silent)
			} else {
				(*slot).leave()
			}
			contacts := slices.DeleteFunc(s.members(), func(n *node) bool { return n.hidden })
			if len(contacts) == 0 {
				contacts = s.reachable[:1]
			}
			*slot = s.start(len(s.nodes), s.anyOf(contacts), s.anyOf(contacts))
		})
	}
}

// count works out how many of the messages the survivors have.
func (s *scenario) count() {
	survivors := slices.DeleteFunc(s.members(), func(n *node) bool { return n.serial >= s.founders })
	r, got := &s.result, 0
	r.Survivors, r.Messages = len(survivors), 0
	for _, publisher := range s.senders {
		o := publisher.outbox
		r.Messages += len(o.messages) + len(o.waiting) - s.warmed
		for _, m := range o.messages[min(s.warmed, len(o.messages)):] {
			for _, n := range survivors {
				if n != publisher && m.reached(n) {
					got++
				}
			}
		}
	}
	want := r.Messages * (r.Survivors - 1)
	r.Missed, r.Delivered = want-got, float64(got)/float64(want)
}

func (s *scenario) measure(bytes int64) {
	s.count()
	r, members := &s.result, s.members()
	published := 0
	for _, n := range s.senders {
		published += len(n.outbox.messages)
	}
	for _, n := range members {
		r.Neighbors += float64(len(n.neighbors))
		r.Contacts += float64(n.topic.Contacts())
		for _, p := range n.neighbors {
			if !s.current[p].honest() {
				r.HostileNeighbors++
			}
		}
	}
	r.HostileNeighbors /= float64(len(members))
	r.Neighbors /= float64(len(members))
	r.Contacts /= float64(len(members))
	r.MessageBytes = int(bytes) / len(members) / published
	r.Gaps, r.Copies = s.tally.gaps, s.tally.copies/float64(max(1, s.tally.all))
	r.Hops, r.HopsP50 = quantile(s.tally.hops, 1), quantile(s.tally.hops, 0.5)
	r.P50, r.P99 = quantile(s.tally.latencies, 0.5), quantile(s.tally.latencies, 0.99)
	r.Components = len(s.components())
	r.Picture = s.picture(s.senders[0])
}

func (s *scenario) idle() {
	nodes := len(s.members())
	for spent := time.Duration(0); spent < s.cfg.Idle && s.err == nil; spent += time.Minute {
		s.progress("idling", float64(spent)/float64(s.cfg.Idle))
		before := s.traffic
		s.run(time.Minute)
		s.result.Idle = append(s.result.Idle, Minute{
			Changes: s.traffic.changes - before.changes,
			Bytes:   int(s.traffic.bytes-before.bytes) / nodes,
			Dials:   float64(s.traffic.dials-before.dials) / float64(nodes),
		})
	}
}
