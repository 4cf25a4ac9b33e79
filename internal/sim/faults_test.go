package sim

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

var (
	seeds = flag.Uint64("seeds", 400, "how many runs with random faults to make")
	only  = flag.Uint64("seed", 0, "make only this run with random faults, and print its messages")
)

// An ordeal is a small swarm under random faults. Each seed allows only some
// sorts of fault, since the milder a run, the more it is promised.
type ordeal struct {
	*world
	founder *node // every node's bootstrap peer, which always comes back
	log     func(format string, args ...any)

	crashes, leaves, arrivals, splits, resets, forgetful bool
}

func newOrdeal(t *testing.T, seed uint64) *ordeal {
	cfg := Defaults()
	cfg.Seed, cfg.History = seed, time.Hour
	o := &ordeal{world: newWorld(t.Context(), cfg), log: func(string, ...any) {}}
	for _, allowed := range []*bool{&o.crashes, &o.leaves, &o.arrivals, &o.splits, &o.resets} {
		*allowed = o.rand.IntN(2) == 0
	}
	// With views of 3, about one run in a thousand ends as two full overlays.
	o.cfg.Nodes, o.cfg.Active = 2+o.rand.IntN(19), oneOf(o, 4, 4, 5, 8, 8)
	o.cfg.Bandwidth, o.picky = oneOf(o, 500_000, 12_000_000), oneOf(o, 0, 0, 0.3)
	if o.forgetful = o.rand.IntN(5) == 0; o.forgetful {
		o.cfg.History = 5 * time.Second
	}
	return o
}

func oneOf[T any](o *ordeal, choices ...T) T { return choices[o.rand.IntN(len(choices))] }

func (o *ordeal) play() {
	o.log("%+v %+v", *o, o.cfg)
	o.founder = o.start(0)
	for i := 1; i < o.cfg.Nodes; i++ {
		o.start(i, o.founder)
	}
	for range 60 {
		o.run(o.upTo(oneOf(o, 20*time.Millisecond, 300*time.Millisecond, 2*time.Second)))
		o.act(o.anyOf(o.members()))
	}
	o.heal()
	o.log("faults end")
	o.run(keepAlive)
	o.rest(5*time.Minute, func() bool { return o.owing() == "" })
	if owing := o.owing(); owing != "" {
		o.violated("%s", owing)
	}
}

func (o *ordeal) act(n *node) {
	mortal := n != o.founder
	switch choice := o.rand.IntN(20); {
	case choice == 0 && o.crashes && mortal:
		o.log("%s crashes", n)
		n.crash(oneOf(o, false, true))
	case choice == 1 && o.crashes && o.arrivals:
		o.log("%s restarts", n)
		n.crash(oneOf(o, false, true))
		if mortal {
			o.start(n.address, o.founder)
		} else {
			o.founder = o.start(n.address)
		}
	case choice <= 3 && o.leaves && mortal:
		o.log("%s publishes and leaves", n)
		n.publish(o.payloads()...)
		n.leave()
	case choice == 4 && o.arrivals:
		o.log("%s joins", o.start(len(o.nodes), o.founder))
	case choice == 5 && o.splits:
		part := slices.DeleteFunc(o.members(), func(*node) bool { return o.rand.IntN(3) > 0 })
		o.log("%v are cut off", part)
		o.heal()
		o.split(part)
	case choice == 6 && o.splits:
		o.run(o.upTo(time.Minute))
		o.log("the split heals")
		o.heal()
	case choice <= 9 && o.resets && len(n.ends) > 0:
		e := oneOf(o, n.ends...)
		o.log("%s resets its stream with %s", n, e.far.node)
		e.reset()
	case choice == 10:
		n.publishDirect(o.payloads()[0])
	default:
		o.anyOf(o.members()[:min(4, len(o.members()))]).publish(o.payloads()...)
	}
}

func (o *ordeal) payloads() [][]byte {
	payloads := make([][]byte, oneOf(o, 1, 1, 1, 3, 8))
	for i := range payloads {
		payloads[i] = make([]byte, oneOf(o, 1, 20, 20, 1000, 1000, 1000, 40_000))
		payloads[i][0] = oneOf[byte](o, 0, 0, 0, 1)
	}
	return payloads
}

// owing describes a promise that is not kept yet, or returns "".
func (o *ordeal) owing() string {
	for _, n := range o.nodes {
		if n.leaving && n.state == running {
			return fmt.Sprintf("%s is still leaving", n)
		}
	}
	if parts := o.components(); len(parts) > 1 {
		return fmt.Sprintf("the overlay is in parts: %v", parts)
	}
	for _, publisher := range o.publishers {
		if publisher.state == running && publisher.Tree.Linked() && publisher.Tree.Unsettled()+uint64(len(publisher.outbox.waiting)) > 0 {
			return fmt.Sprintf("%s has unsettled messages", publisher)
		}
		for _, n := range o.members() {
			for i, m := range publisher.outbox.messages {
				if why := o.owed(publisher, uint32(i+1), m, n); why != "" {
					return fmt.Sprintf("%s lacks message %d of %s, %s: %+v", n, i+1, publisher, why, *at(&publisher.outbox.cursors, n.serial))
				}
			}
		}
	}
	return ""
}

// owed says why n should have got a message that it has not, or returns "".
func (o *ordeal) owed(publisher *node, seq uint32, m *message, n *node) string {
	if m.born < n.joined || m.reached(n) {
		return ""
	}
	// A newcomer has nothing from before its time to hand on, and nobody has what has expired.
	everyoneHolds := !o.arrivals && !o.forgetful
	rejected := o.picky > 0 && *at(&m.hops, n.serial) == stubbed
	switch {
	case rejected:
		return ""
	case everyoneHolds && publisher.state == running:
		return "who is still there"
	case everyoneHolds && m.confirmed && !o.crashes && !o.splits && !o.resets:
		return "who left with a confirmation"
	}
	c := at(&publisher.outbox.cursors, n.serial)
	if seq < c.next || c.next == 0 && (c.lost > 0 || o.forgetful) {
		return ""
	}
	for _, p := range n.neighbors {
		if m.reached(o.current[p]) {
			return fmt.Sprintf("which its neighbour %s has, and was not told", o.current[p])
		}
	}
	return ""
}

func describe(m wire.Message) string {
	switch m := m.(type) {
	case wire.Data:
		b := m.Batch
		m.Batch = nil
		return fmt.Sprintf("Data %s/%d %d-%d direct:%v stubs:%d %+v", string(b.Publisher), b.Epoch, b.First, b.Last(), b.Direct, b.Stubs, m)
	case wire.Scout:
		h := m.Header
		return fmt.Sprintf("Scout %s/%d %d-%d start:%v expired:%v", string(h.Publisher), h.Epoch, h.First, h.Last(), m.Start, m.Expired)
	case wire.Shuffle, wire.ForwardJoin:
		return strings.TrimPrefix(fmt.Sprintf("%T", m), "wire.")
	case wire.Disconnect:
		m.Contacts = nil
		return fmt.Sprintf("Disconnect%+v", m)
	}
	return strings.ReplaceAll(fmt.Sprintf("%#v", m), "wire.", "")
}

func TestPromisesHoldUnderRandomFaults(t *testing.T) {
	first, last := uint64(1), *seeds
	if *only > 0 {
		first, last = *only, *only
	}
	for seed := first; seed <= last; seed++ {
		o := newOrdeal(t, seed)
		if *only > 0 {
			o.log = func(format string, args ...any) {
				t.Logf("%.3f %s", o.now.Seconds(), fmt.Sprintf(format, args...))
			}
			o.trace = func(from *node, to peer.ID, m wire.Message) { o.log("%s>%s %s", from, string(to), describe(m)) }
		}
		if o.play(); o.err != nil {
			t.Errorf("%v (replay with -seed %d)", o.err, seed)
		}
	}
}
