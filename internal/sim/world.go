package sim

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// A world is the nodes of one run, and the network between them.
type world struct {
	ctx    context.Context
	cfg    Config
	rand   *rand.Rand
	now    instant
	agenda agenda
	err    error // the first violation, which ends the run

	nodes      []*node // all that ever ran
	current    map[peer.ID]*node
	names      strings.Builder
	publishers []*node
	vary       func(*node, *topic.Config) // gives a new node its traits; may be nil

	traffic  traffic
	tally    tally
	account  account
	workshop workshop
	// trace sees every message that a node sends.
	trace func(from *node, to peer.ID, m wire.Message)
	// told sees every event that a reader takes.
	told       func(*reader, topic.Event)
	savesOneIn int // a reader takes a checkpoint after one in so many events; 0 for never
}

// traffic is a running total over all nodes.
type traffic struct {
	bytes   int64
	dials   int
	changes int // of anyone's neighbours
}

func newWorld(ctx context.Context, cfg Config) *world {
	w := &world{
		ctx: ctx, cfg: cfg, rand: rand.New(rand.NewPCG(cfg.Seed, 0)), now: 1,
		current: map[peer.ID]*node{}, trace: func(*node, peer.ID, wire.Message) {}, told: func(*reader, topic.Event) {},
	}
	w.account.w = w
	return w
}

// nameOf cuts IDs from one string. Comparing them is much of a large run's
// work, and so they stay in the processor's cache.
func (w *world) nameOf(address int) peer.ID {
	if w.names.Cap() == 0 {
		w.names.Grow(8 * w.cfg.Nodes)
	}
	start := w.names.Len()
	w.names.WriteString("n" + strconv.Itoa(address))
	return peer.ID(w.names.String()[start:])
}

func (w *world) time() time.Time { return origin.Add(w.now) }

func (w *world) at(t instant, call func()) { w.agenda.add(event{at: t, call: call}) }

func (w *world) after(d time.Duration, call func()) { w.at(w.now+d, call) }

// upTo returns a random duration below d.
func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rand.Int64N(int64(d))) }

func (w *world) violated(format string, args ...any) {
	if w.err == nil {
		w.err = fmt.Errorf("seed %d, at %v: %s", w.cfg.Seed, w.now.Round(time.Millisecond), fmt.Sprintf(format, args...))
	}
}

// run lets d pass, unless a check fails or the context ends.
func (w *world) run(d time.Duration) {
	until := w.now + d
	for steps := 0; w.err == nil; steps++ {
		e, ok := w.agenda.next(until)
		if !ok {
			break
		}
		if w.now = e.at; e.call != nil {
			e.call()
		} else {
			e.to.arrive(e.frame)
		}
		if steps%4096 == 0 && w.err == nil {
			w.err = w.ctx.Err()
		}
	}
	w.now = until
}

// members returns the honest nodes that run and mean to stay.
func (w *world) members() []*node {
	return slices.DeleteFunc(slices.Clone(w.nodes), func(n *node) bool { return n.state != running || n.topic.Leaving() || !n.honest() })
}

// subscribers returns the members but for those that only publish.
func (w *world) subscribers() []*node {
	return slices.DeleteFunc(w.members(), func(n *node) bool { return n.writer })
}

// anyOf returns a random node of the list.
func (w *world) anyOf(nodes []*node) *node { return nodes[w.rand.IntN(len(nodes))] }

// split cuts the nodes off from the rest, until heal.
func (w *world) split(nodes []*node) {
	w.account.split = true
	for _, n := range nodes {
		n.side = 1
	}
	for _, n := range nodes {
		for _, e := range n.ends {
			e.watch()
			e.far.watch()
		}
	}
}

func (w *world) heal() {
	if a := &w.account; a.split {
		a.split, a.cutOffUntil = false, max(a.cutOffUntil, w.now+keepAlive)
	}
	for _, n := range w.nodes {
		n.side = 0
	}
}

// unrest describes something about the views that cannot last, or returns "".
func (w *world) unrest() string {
	if links := w.oneSided(); len(links) > 0 {
		return lopsided(links[0])
	}
	return ""
}

func lopsided(oneSided [2]*node) string {
	return fmt.Sprintf("%s has %s as a neighbour, but not the other way round", oneSided[0], oneSided[1])
}

// oneSided returns the links between honest nodes that only the first of them has. It checks the views' bounds too.
func (w *world) oneSided() (links [][2]*node) {
	for _, n := range w.members() {
		untold := n.topic.Degree() != len(n.neighbors)
		if untold && w.savesOneIn > 0 { // Its reader may be waiting for a keeper.
			links, untold = append(links, [2]*node{n, n}), false
		}
		if n.topic.Contacts() > w.cfg.Passive || n.topic.Degree()-n.topic.Clients() > w.cfg.Active || untold {
			w.violated("%s has %d contacts and the neighbours %q, and was told of %q", n, n.topic.Contacts(), n.topic.Neighbors(), n.neighbors)
		}
		for _, p := range n.neighbors {
			if other := w.current[p]; other.honest() && (other.state != running || !slices.Contains(other.neighbors, n.ID)) {
				links = append(links, [2]*node{n, other})
			}
		}
	}
	return links
}

// rest runs until the views are symmetric and done says yes, but for at most
// limit. Views that are lopsided even then are a violation.
func (w *world) rest(limit time.Duration, done func() bool) {
	const step = 500 * time.Millisecond
	symmetric := false
	for until := w.now + limit; w.err == nil && w.now < until; {
		w.run(step)
		// A link that is just being made or ended is lopsided too, so a
		// symmetric moment late in the wait is enough.
		still := w.unrest() == ""
		if still && done() {
			return
		}
		symmetric = symmetric || still && until-w.now < limit/4
	}
	if !symmetric {
		w.violated("%s", w.unrest())
	}
}

// components returns the members by connected part of the overlay, the largest first.
func (w *world) components() (parts [][]*node) {
	seen := make([]bool, len(w.nodes))
	for _, root := range w.subscribers() {
		if seen[root.serial] {
			continue
		}
		seen[root.serial] = true
		part := []*node{root}
		for i := 0; i < len(part); i++ {
			for _, p := range part[i].neighbors {
				if n := w.current[p]; n.state == running && n.honest() && !n.writer && !seen[n.serial] {
					seen[n.serial] = true
					part = append(part, n)
				}
			}
		}
		parts = append(parts, part)
	}
	slices.SortStableFunc(parts, func(a, b []*node) int { return len(b) - len(a) })
	return parts
}
