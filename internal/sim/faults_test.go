package sim

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/budget"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

var (
	seeds = flag.Uint64("seeds", 400, "how many runs with random faults to make")
	skip  = flag.Uint64("skip-seeds", 0, "how many seeds to pass over first")
	only  = flag.Uint64("seed", 0, "make only this run with random faults, and print its messages")
)

// faults are what a run may do to its swarm. Each seed allows only some, since
// the milder a run, the more it is promised.
type faults struct {
	crashes, leaves, arrivals, oneShots, splits, resets bool
	sleeps, longOutages, olderPeers, quorums            bool
	firewalls, writers, sharedIPs, clockSteps           bool

	shortHistory, smallHistory, memoryPressure bool
	largeMessages                              bool
	slowReaders, replays, slowLinks            bool
	validators, slowValidators, admission      bool

	keeping
}

// An ordeal is a small swarm under random faults.
type ordeal struct {
	*world
	faults
	founder *node // every node's bootstrap peer, which always comes back
	log     func(format string, args ...any)

	disks       map[int]*disk // by address
	checkpoints []*checkpoint
	nextFrom    *checkpoint // for the next node to resume from
}

func newOrdeal(t *testing.T, seed uint64) *ordeal {
	cfg := Defaults()
	cfg.Seed, cfg.History = seed, time.Hour
	o := &ordeal{world: newWorld(t.Context(), cfg), log: func(string, ...any) {}, disks: map[int]*disk{}}
	for _, allowed := range []*bool{&o.crashes, &o.leaves, &o.arrivals, &o.splits, &o.resets} {
		*allowed = o.oneIn(2)
	}
	for _, allowed := range []*bool{&o.oneShots, &o.slowReaders, &o.replays, &o.validators, &o.firewalls, &o.writers} {
		*allowed = o.oneIn(3)
	}
	for _, allowed := range []*bool{&o.shortHistory, &o.smallHistory, &o.memoryPressure, &o.slowLinks, &o.slowValidators, &o.admission, &o.sleeps, &o.longOutages, &o.quorums, &o.sharedIPs, &o.clockSteps} {
		*allowed = o.oneIn(5)
	}
	o.olderPeers, o.largeMessages = o.oneIn(10), o.oneIn(3)
	o.account.healthy = !o.crashes && !o.splits && !o.resets && !o.sleeps && !o.clockSteps && !o.replays && !o.olderPeers && !o.smallHistory && !o.memoryPressure
	o.account.slowLinks = o.slowLinks
	// With views of 3, about one run in a thousand ends as two full overlays.
	o.cfg.Nodes, o.cfg.Active = 2+o.rand.IntN(19), oneOf(o, 4, 4, 5, 8, 8)
	if o.cfg.Bandwidth = oneOf(o, 500_000, 12_000_000); o.shortHistory {
		o.cfg.History = 5 * time.Second
	} else if o.longOutages {
		o.cfg.History = 2 * time.Minute
	}
	o.vary = o.equip
	return o
}

func oneOf[T any](o *ordeal, choices ...T) T { return choices[o.rand.IntN(len(choices))] }

func (o *ordeal) oneIn(n int) bool { return o.rand.IntN(n) == 0 }

// equip gives a new node its settings and its weaknesses.
func (o *ordeal) equip(n *node, cfg *topic.Config) {
	n.signing, n.connected = oneOf(o, 0, time.Millisecond), o.oneIn(4)
	if o.smallHistory {
		cfg.MaxMessageSize, cfg.HistoryBytes = oneOf(o, 10_000, 50_000, 50_000, 50_000), oneOf(o, 50_000, 400_000)
		if o.largeMessages && o.oneIn(2) {
			cfg.MaxMessageSize, cfg.HistoryBytes = 200_000, 400_000
		}
	}
	if o.memoryPressure {
		n.limit = oneOf[budget.Limit](o, 100_000, 1<<20)
	}
	if o.replays && o.oneIn(2) {
		cfg.Replay = oneOf(o, time.Second, time.Minute, time.Hour)
	}
	if o.firewalls {
		n.hidden, n.dialable = n.address > 0 && n.address%3 > 0, topic.MayBeDialable
		if n.hidden { // Its host may know, or be mistaken.
			n.dialable = oneOf(o, topic.MayBeDialable, topic.MayBeDialable, topic.IsNotDialable, topic.IsDialable)
		}
	}
	if n.writer = o.writers && n.address > 1 && n.address%4 == 3; o.olderPeers && !n.writer && !n.hidden && o.oneIn(2) {
		n.lacks, n.dialable = oneOf(o, wire.Supported, wire.Roles), topic.IsDialable
	}
	if o.largeMessages && o.oneIn(8) {
		n.lacks |= wire.Pieces
	}
	if o.sharedIPs {
		n.ip = oneOf(o, "", "a", "a", "a", "b")
	}
	if o.quorums {
		cfg.Confirmations = oneOf(o, 1, 2, 3)
	}
	if o.slowLinks {
		n.bandwidth = oneOf[int](o, 1e6/8, 10e6/8, 1000e6/8)
	}
	if o.validators && o.oneIn(2) {
		n.judging, n.dislikes = 5*time.Millisecond, oneOf[byte](o, 0, 1, 1, 2, 3)
	}
	if o.slowValidators && o.oneIn(3) {
		n.judging = 300 * time.Millisecond
	}
	cfg.EarlyRelay = o.oneIn(3)
	// The founder admits all and is admitted by all, so that one overlay stays possible.
	if o.admission && n.address > 0 && o.oneIn(3) {
		n.excludes = []peer.ID{o.nameOf(1 + o.rand.IntN(o.cfg.Nodes))}
	}
	if o.resumes {
		o.equipToKeep(n, cfg)
	}
	o.log("%s/%d starts with %+v, %+v", n, cfg.Self.Epoch, n.traits, *cfg)
}

func (o *ordeal) play() {
	o.log("%+v %+v", o.faults, o.cfg)
	if o.founder = o.start(0); o.wellKept {
		o.run(time.Hour + time.Minute) // It is older than any replay.
	}
	for i := 1; i < o.cfg.Nodes; i++ {
		o.start(i, o.founder)
	}
	for range 80 {
		o.run(o.upTo(oneOf(o, 20*time.Millisecond, 300*time.Millisecond, 2*time.Second)))
		n := o.anyOf(o.members())
		o.checkStatus(n)
		if o.resumes && o.oneIn(3) && o.upsetKeeping(n) {
			continue
		}
		if !oneOf(o, o.upsetMembers, o.upsetNetwork, o.upsetApplication)(n) {
			o.anyOf(o.members()[:min(4, len(o.members()))]).publish(o.payloads()...)
		}
	}
	o.heal()
	for _, d := range o.disks {
		d.failing = false
	}
	o.run(max(0, o.account.cutOffUntil-o.now-keepAlive))
	o.log("faults end")
	for _, n := range o.members() {
		n.step(func() { n.others = budget.Usage{} })
	}
	o.run(keepAlive)
	o.rest(5*time.Minute, func() bool { return o.owing() == "" })
	if owing := o.owing(); owing != "" {
		o.violated("%s", owing)
	}
}

// The upsets report whether they did anything.

func (o *ordeal) upsetMembers(n *node) bool {
	mortal := n != o.founder
	switch choice := o.rand.IntN(10); {
	case choice == 0 && o.crashes && mortal:
		o.log("%s crashes", n)
		n.crash(o.oneIn(2))
	case choice == 1 && o.crashes && o.arrivals:
		o.log("%s restarts", n)
		if n.crash(o.oneIn(2)); mortal {
			o.start(n.address, o.founder)
		} else {
			o.founder = o.start(n.address)
		}
	case choice <= 3 && o.leaves && mortal:
		o.log("%s publishes and leaves", n)
		n.publish(o.payloads()...)
		n.leave()
	case choice == 4 && o.arrivals:
		o.start(len(o.nodes), o.founder)
	case choice == 5 && o.oneShots:
		for range oneOf(o, 1, 1, 1, 3, 3, 12, 30) {
			visitor := o.start(len(o.nodes), o.founder)
			o.log("%s speaks once", visitor)
			visitor.publishAndLeave(o.payloads()[0])
		}
	default:
		return false
	}
	return true
}

func (o *ordeal) upsetNetwork(n *node) bool {
	switch choice := o.rand.IntN(10); {
	case choice == 0 && o.splits:
		part := slices.DeleteFunc(o.members(), func(*node) bool { return !o.oneIn(3) })
		o.log("%v are cut off", part)
		o.heal()
		o.split(part)
	case choice == 1 && o.splits:
		o.run(o.outage())
		o.log("the split heals")
		o.heal()
	case choice == 6 && o.sleeps && !n.asleep:
		d := time.Second + o.outage()
		o.log("%s sleeps for %v", n, d)
		n.sleep(d)
	case choice >= 7 && o.clockSteps && !n.asleep: // Set back during a sleep, it would hide that.
		step := oneOf(o, -time.Hour, time.Second, 30*time.Second, 3*time.Hour)
		o.log("%s has its clock set by %v", n, step)
		n.skew += step
		n.step(func() {})
	case choice <= 5 && o.resets && len(n.ends) > 0:
		e := oneOf(o, n.ends...)
		o.log("%s resets its stream with %s", n, e.far.node)
		e.reset()
	default:
		return false
	}
	return true
}

// outage may outlast the history, and even the watermarks.
func (o *ordeal) outage() time.Duration {
	if o.longOutages {
		return o.upTo(oneOf(o, time.Minute, 5*time.Minute, 25*time.Minute))
	}
	return o.upTo(time.Minute)
}

func (o *ordeal) upsetApplication(n *node) bool {
	switch choice := o.rand.IntN(10); {
	case choice == 0:
		for _, payload := range o.payloads() {
			n.publishDirect(payload)
		}
	case choice == 1 && o.memoryPressure:
		pinned := o.rand.IntN(int(n.limit))
		o.log("%s has %d bytes pinned in other topics", n, pinned)
		n.step(func() {
			n.others = budget.Usage{Total: pinned + o.rand.IntN(int(n.limit)), Pinned: pinned, Buffered: pinned}
		})
	case choice <= 3 && (o.slowReaders || o.replays):
		o.addReader(n)
	case choice == 4 && len(n.readers) > 1:
		r := oneOf(o, n.readers[1:]...)
		o.log("%s ends a reader", n)
		n.step(oneOf(o, r.queue.Close, func() { r.dropped = true }, r.handle.Drop, func() { r.handle.Leave() }))
	default:
		return false
	}
	return true
}

// addReader joins the topic again, and subscribes then or later.
func (o *ordeal) addReader(n *node) {
	var replay time.Duration
	if o.replays && (!n.writer || !o.resumes) {
		replay = oneOf(o, time.Second, time.Hour)
	}
	n.step(func() {
		h, joined := n.topic.Open(topic.Start{Replay: replay}), o.now
		o.log("%s joins again, with a replay of %v", n, replay)
		o.after(oneOf(o, 0, 10*time.Second), func() {
			n.step(func() {
				if h == nil || h.Closed() {
					return
				}
				r := n.subscribe(h, joined)
				if r.behind = replay > 0; o.slowReaders && o.oneIn(2) {
					r.pause(o.upTo(time.Minute))
				} else if o.slowReaders {
					r.delay = o.upTo(500 * time.Millisecond)
				}
			})
		})
	})
}

func (o *ordeal) payloads() [][]byte {
	payloads := make([][]byte, oneOf(o, 1, 1, 1, 3, 8))
	for i := range payloads {
		payloads[i] = make([]byte, oneOf(o, 1, 20, 20, 1000, 1000, 1000, 40_000))
		if o.largeMessages && o.oneIn(5) {
			payloads[i] = make([]byte, oneOf(o, 70_000, 200_000))
		}
		payloads[i][0] = oneOf[byte](o, 0, 0, 0, 0, 1, 2)
	}
	return payloads
}

// owing describes a promise that is not kept yet, or returns "".
func (o *ordeal) owing() string {
	for _, n := range o.nodes {
		if n.state == running && n.topic.Leaving() {
			return fmt.Sprintf("%s is still leaving", n)
		}
	}
	if o.olderPeers && (o.firewalls || o.writers) {
		return "" // They take clients and writers for members, and may have room for nothing else.
	}
	if parts := o.components(); len(parts) > 1 {
		return fmt.Sprintf("the overlay is in parts: %v", parts)
	}
	for _, publisher := range o.publishers {
		if publisher.state == running && o.canConfirm(publisher) && publisher.topic.Unsettled()+uint64(len(publisher.outbox.waiting)) > 0 {
			return fmt.Sprintf("%s has %d unsettled messages, and %d that wait", publisher, publisher.topic.Unsettled(), len(publisher.outbox.waiting))
		}
		for _, n := range o.subscribers() {
			for i, m := range publisher.outbox.messages {
				if why := o.deliveryOwed(publisher, m, n); why != "" {
					return fmt.Sprintf("%s lacks message %d of %s, %s: %+v", n, i+1, publisher, why, *n.readers[0].track(publisher))
				}
			}
		}
	}
	if o.olderPeers { // Such a link does not carry what the account rests on.
		return ""
	}
	return o.account.debt()
}

// deliveryOwed says why a gap is not good enough for n, if it lacks a message, or returns "".
func (o *ordeal) deliveryOwed(publisher *node, m *message, n *node) string {
	// A newcomer has nothing from before its time to hand on, and nobody has what has expired.
	everyoneHolds := !o.resumes && !o.arrivals && !o.oneShots && !o.shortHistory && !o.smallHistory && !o.memoryPressure && !o.longOutages
	switch {
	case m.born < n.joined || m.reached(n) || !everyoneHolds || o.validators && m.payload[0] != 0:
	case publisher.state == running:
		return "who is still there"
	case m.outcome == topic.Confirmed && !o.crashes && !o.splits && !o.resets && !o.sleeps && !o.olderPeers:
		return "who left with a confirmation"
	}
	return ""
}

func describe(m wire.Message) string {
	switch m := m.(type) {
	case wire.Data:
		b := m.Batch
		m.Batch = nil
		return fmt.Sprintf("Data %s/%d %d-%d direct:%v stubs:%d %+v", string(b.Publisher), b.Epoch, b.First, b.Last(), b.Direct, b.Stubs, m)
	case wire.Stored:
		return fmt.Sprintf("Stored %d %s", m.ID, describe(wire.Data{Batch: m.Batch, Age: m.Age}))
	case wire.Keeper:
		return fmt.Sprintf("Keeper %s %v", string(m.Contact.ID), m.Age)
	case wire.Fetch:
		return fmt.Sprintf("Fetch %d %s/%d after %d through %d age %v", m.ID, string(m.Source.Publisher), m.Source.Epoch, m.After, m.Through, m.Age)
	case wire.Page:
		return fmt.Sprintf("Page%+v", m)
	case wire.Outline:
		return "Outline " + describe(wire.Data(m))
	case wire.Piece:
		return fmt.Sprintf("Piece of %d bytes for %s", len(m.Bytes), describe(m.Pull))
	case wire.Scout:
		h := m.Header
		m.Header = nil
		return fmt.Sprintf("Scout %s/%d %d-%d %+v", string(h.Publisher), h.Epoch, h.First, h.Last(), m)
	case wire.Lack:
		return fmt.Sprintf("Lack %s/%d %d depth:%d", string(m.Header.Publisher), m.Header.Epoch, m.Header.First, m.Depth)
	case wire.Shuffle, wire.ForwardJoin, wire.Trial:
		return strings.TrimPrefix(fmt.Sprintf("%T", m), "wire.")
	case wire.Disconnect:
		m.Contacts = nil
		return fmt.Sprintf("Disconnect%+v", m)
	}
	return strings.NewReplacer("wire.", "", "Source:batch.Source", "").Replace(fmt.Sprintf("%#v", m))
}

func TestPromisesHoldUnderRandomFaults(t *testing.T) { playSeeds(t, *seeds, newOrdeal) }

func playSeeds(t *testing.T, count uint64, newOrdeal func(*testing.T, uint64) *ordeal) {
	first, last := *skip+1, *skip+count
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
			o.told = func(r *reader, e topic.Event) {
				o.log("%s#%d reads kind %d: %s/%d %d+%d", r.node, slices.Index(r.node.readers, r), e.Kind, string(e.Source.Publisher), e.Source.Epoch, e.First, e.Count)
			}
		}
		if o.play(); o.err != nil {
			t.Errorf("%v (replay with -seed %d)", o.err, seed)
		}
	}
}
