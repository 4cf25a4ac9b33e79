package sim

import (
	"flag"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

var keepingSeeds = flag.Uint64("keeping-seeds", 150, "how many runs with cursors and stores to make")

// keeping is the faults that concern cursors and stores.
type keeping struct {
	resumes, keepers, durables, pauses         bool
	slowDisks, failingDisks, smallDisks, mixed bool
	// wellKept says that the founder is a keeper to which nothing happens.
	wellKept bool
}

func newKeepingOrdeal(t *testing.T, seed uint64) *ordeal {
	o := newOrdeal(t, seed)
	o.resumes, o.keepers, o.durables, o.pauses, o.wellKept = true, !o.oneIn(4), o.oneIn(2), o.oneIn(2), o.oneIn(3)
	o.slowDisks, o.failingDisks, o.smallDisks, o.mixed = o.oneIn(3), o.oneIn(3), o.oneIn(3), o.oneIn(4)
	// A cursor's times are the wall clock's, and older links do not carry what the account rests on.
	o.clockSteps, o.olderPeers, o.account.healthy = false, false, false
	if o.account.merging = true; o.wellKept {
		o.keepers, o.failingDisks, o.smallDisks, o.mixed = true, false, false, false
		o.crashes, o.splits, o.resets, o.sleeps, o.smallHistory, o.memoryPressure, o.slowLinks = false, false, false, false, false, false, false
		o.cfg.Bandwidth = 12_000_000 // A keeper whose uplink is full for a minute is passed over.
	}
	if o.pauses && !o.shortHistory {
		o.cfg.History = 2 * time.Minute
	}
	o.cfg.Nodes, o.savesOneIn = min(o.cfg.Nodes, 12), oneOf(o, 2, 10, 50)
	return o
}

func (o *ordeal) equipToKeep(n *node, cfg *topic.Config) {
	if o.mixed && o.oneIn(3) {
		n.lacks |= wire.Keeping
	}
	d := o.disks[n.address]
	if d == nil && o.keepers && !n.writer && (n.address == 0 && (o.wellKept || o.oneIn(2)) || n.address < o.cfg.Nodes && o.oneIn(5)) {
		d = &disk{latency: 5 * time.Millisecond, age: topic.Forever, capacity: math.MaxInt, pageSize: oneOf(o, 3, 1000)}
		if o.slowDisks {
			d.latency = oneOf(o, 100*time.Millisecond, time.Second)
		}
		if o.smallDisks {
			d.age, d.capacity = oneOf(o, 20*time.Second, time.Hour), oneOf(o, 200_000, 1<<30)
		}
		o.disks[n.address] = d
	}
	if d != nil {
		n.lacks &^= wire.Keeping
		d.mount(n, cfg)
	}
	if o.wellKept && n.address == 0 {
		o.account.keeper = d
	}
	cfg.Durable = o.durables && n.lacks&wire.Keeping == 0 && o.oneIn(2)
	if n.writer {
		cfg.Replay = 0
	} else {
		n.resumes, o.nextFrom = o.nextFrom, nil
	}
}

func (o *ordeal) upsetKeeping(n *node) bool {
	switch choice := o.rand.IntN(12); {
	case choice <= 1 && !n.writer && !n.asleep:
		o.stopReading(n)
	case choice == 2 && len(o.checkpoints) > 0:
		o.resumeAnew()
	case choice == 3 && len(o.checkpoints) > 0 && !n.writer:
		o.resumeBeside(n)
	case choice == 4 && o.pauses && !o.account.split:
		o.run(o.upTo(oneOf(o, 10*time.Second, 10*time.Second, 3*time.Minute, 15*time.Minute)))
	case choice <= 6 && n.disk != nil && o.failingDisks:
		n.disk.failing = !n.disk.failing
		o.log("the disk of %s fails: %v", n, n.disk.failing)
	case choice <= 9 && n.disk != nil && n != o.founder && !n.asleep:
		o.stop(n)
	case choice >= 10:
		for address := range o.cfg.Nodes {
			if d := o.disks[address]; d != nil && d.user.state != running {
				o.start(address, o.founder)
				break
			}
		}
	default:
		return false
	}
	return true
}

func (o *ordeal) stop(n *node) {
	if o.crashes && o.oneIn(2) {
		o.log("%s crashes", n)
		n.crash(o.oneIn(2))
	} else {
		o.log("%s leaves", n)
		n.leave()
	}
}

// stopReading keeps a reader's last checkpoint, or a new one, and may end its node.
func (o *ordeal) stopReading(n *node) {
	r := oneOf(o, n.readers...)
	if n != o.founder && len(o.members()) > 2 && o.oneIn(2) {
		o.stop(n)
	}
	if r.saved == nil || o.oneIn(3) {
		r.save(cursor.Mark{})
	}
	o.log("%s keeps a cursor of %v", n, r.saved.at)
	o.checkpoints = append(o.checkpoints, r.saved)
}

func (o *ordeal) resumeAnew() {
	from := oneOf(o, o.checkpoints...)
	o.nextFrom = from
	n := o.start(len(o.nodes), o.founder)
	if o.logResume(n, from); o.slowReaders && o.oneIn(2) {
		n.readers[0].delay = o.upTo(100 * time.Millisecond)
	}
}

// resumeBeside joins again on a node that is in the topic already.
func (o *ordeal) resumeBeside(n *node) {
	from := oneOf(o, o.checkpoints...)
	n.step(func() {
		if h := n.topic.Open(topic.Start{Position: o.decode(from.cursor)}); h != nil {
			o.logResume(n, from)
			n.subscribe(h, o.now).resume(from)
		}
	})
}

func (o *ordeal) logResume(n *node, from *checkpoint) {
	p := o.decode(from.cursor)
	o.log("%s resumes from %v: since %v, heard %v, %v", n, from.at, p.Since.Sub(origin), p.Heard.Sub(origin), slices.Collect(p.Marks()))
}

// canConfirm reports whether a publisher is in reach of enough members whose word counts.
func (o *ordeal) canConfirm(publisher *node) bool {
	if !publisher.durable {
		return publisher.topic.WhyFewer(publisher.confirmations) == nil
	}
	if publisher.topic.WhyUnconfirmed() == nil {
		return true
	}
	// It must find one keeper by itself, if word of that can reach it.
	return publisher.confirmations == 1 && !o.mixed && !o.admission && !o.sharedIPs &&
		slices.ContainsFunc(o.members(), func(n *node) bool { return n != publisher && n.disk != nil && !n.hidden })
}

func TestCursorsAndStoresHoldUnderRandomFaults(t *testing.T) {
	playSeeds(t, *keepingSeeds, newKeepingOrdeal)
}
