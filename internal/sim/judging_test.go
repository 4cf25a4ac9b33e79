package sim

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// hesitate has n's validator defer some messages for up to a second, and name each by its seq and size.
func hesitate(n *node, cfg *topic.Config) {
	w := n.w
	type name struct {
		batch.Source
		direct bool
		seq    uint64
	}
	readyAt, accepted := map[name]instant{}, map[name]bool{}
	n.judging, cfg.Concurrency, cfg.IDs = max(n.judging, time.Millisecond), 1+3*w.rand.IntN(2), true
	n.examine = func(h *batch.Header, seq uint64, payload []byte) (judge.Verdict, batch.Note) {
		m := name{h.Source, h.Direct, seq}
		if _, known := readyAt[m]; !known {
			if readyAt[m] = w.now; w.rand.IntN(4) == 0 {
				readyAt[m] += w.upTo(time.Second)
				w.at(readyAt[m], func() { n.step(n.topic.Revalidate) })
			}
		}
		if w.now < readyAt[m] {
			return judge.Later, batch.Note{}
		}
		if accepted[m] {
			w.violated("%s judges message %d of %s again", n, seq, string(h.Publisher))
		}
		accepted[m] = true
		return judge.Accept, batch.Note{Data: n, ID: batch.ID{1, byte(seq), byte(len(payload))}}
	}
}

func TestPromisesHoldUnderRandomFaultsWithDeferralsAndRateLimits(t *testing.T) {
	first, last := uint64(1), *seeds/4
	if *only > 0 {
		first, last = *only, *only
	}
	for seed := first; seed <= last; seed++ {
		o := newOrdeal(t, seed)
		rate := oneOf(o, judge.Rate{}, judge.Rate{Messages: 3, Bytes: 100_000}, judge.Rate{Messages: 100, Bytes: 50_000})
		o.vary = func(n *node, cfg *topic.Config) {
			o.equip(n, cfg)
			if cfg.Rate = rate; o.oneIn(2) {
				hesitate(n, cfg)
			}
		}
		if *only > 0 {
			o.log = func(format string, args ...any) { t.Logf("%.3f %s", o.now.Seconds(), fmt.Sprintf(format, args...)) }
			o.trace = func(from *node, to peer.ID, m wire.Message) { o.log("%s>%s %s", from, string(to), describe(m)) }
		}
		o.play()
		for _, n := range o.nodes {
			if excess := n.topic.Stats().Judged.Excess; excess > 0 {
				o.violated("%s takes %d honest messages for excess", n, excess)
			}
		}
		if o.err != nil {
			t.Errorf("%v (replay with -seed %d)", o.err, seed)
		}
	}
}

// settledSwarm has had time to form.
func settledSwarm(t *testing.T, nodes int, vary func(*node, *topic.Config)) *world {
	w := newWorld(t.Context(), Defaults())
	w.vary = vary
	for first := w.start(0); len(w.nodes) < nodes; {
		w.start(len(w.nodes), first)
	}
	w.run(10 * time.Second)
	return w
}

func TestLiarIsShunnedByThoseThatValidateAndHonestRelaysByNobody(t *testing.T) {
	validates := func(n *node) bool { return n.address%3 > 0 }
	w := settledSwarm(t, 30, func(n *node, cfg *topic.Config) {
		if validates(n) {
			n.judging = time.Millisecond
			n.examine = func(*batch.Header, uint64, []byte) (judge.Verdict, batch.Note) { return judge.Invalid, batch.Note{} }
		} else if n.address%2 == 1 { // Its messages pass through the Judge, and yet it vouches for nothing.
			cfg.Rate = judge.Rate{Messages: 100, Bytes: 1 << 20}
		}
	})
	liar := w.nodes[0]
	for range 10 {
		liar.publish(make([]byte, 1000))
		w.run(time.Second)
	}
	w.run(time.Minute)
	judges := 0
	for _, n := range w.nodes[1:] {
		for _, r := range n.topic.Standings() {
			if r.Invalid > 0 && r.Peer != liar.ID {
				t.Errorf("%s blames %s", n, string(r.Peer))
			}
		}
		if invalid := n.topic.Stats().Judged.Invalid; invalid >= 5 {
			judges++
			if _, shunned := n.topic.Distrusted(); shunned != 1 || invalid > 5 || slices.Contains(n.neighbors, liar.ID) {
				t.Errorf("%s has judged %d lies, shuns %d peers, and has the neighbours %q", n, invalid, shunned, n.neighbors)
			}
		}
	}
	if w.err != nil || judges < 8 {
		t.Errorf("%d nodes have seen enough to shun the liar: %v", judges, w.err)
	}
}

func TestFloodBeyondTheRateLimitGoesNoFurtherThanItsNeighbors(t *testing.T) {
	w := settledSwarm(t, 30, func(n *node, cfg *topic.Config) {
		if n.address > 0 {
			cfg.Rate = judge.Rate{Messages: 10, Bytes: 1 << 20}
		}
	})
	flooder, fed := w.nodes[0], map[peer.ID]bool{}
	w.trace = func(from *node, to peer.ID, m wire.Message) {
		if _, isData := m.(wire.Data); isData && from == flooder {
			fed[to] = true
		}
	}
	for range 100 {
		flooder.publish(slices.Repeat([][]byte{make([]byte, 100)}, 10)...)
		w.run(100 * time.Millisecond)
	}
	w.run(time.Minute)
	for _, n := range w.nodes[1:] {
		s := n.topic.Stats()
		if s.Delivered < 100 || s.Delivered > 150 || s.Delivered+s.Rejected != 1000 || s.Judged.Excess > 0 && !fed[n.ID] {
			t.Errorf("%s: %+v", n, s)
		}
	}
	if w.err != nil || len(fed) > 15 {
		t.Errorf("the flooder has fed %d nodes: %v", len(fed), w.err)
	}
}
