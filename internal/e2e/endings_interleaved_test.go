package e2e

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// planNodes act in a plan. One more, the anchor, stays in the topic throughout.
const planNodes = 3

// A planStep is one action of one node, and the pause after it.
type planStep struct {
	Action      string
	Node, Other int
	Pause       time.Duration
}

var planSteps = rapid.Custom(func(t *rapid.T) planStep {
	return planStep{
		Action: rapid.SampledFrom([]string{"publish", "join", "leave", "shutdown", "reset", "restart", "publish and leave"}).Draw(t, "action"),
		Node:   rapid.IntRange(0, planNodes-1).Draw(t, "node"),
		Other:  rapid.IntRange(0, planNodes).Draw(t, "other"),
		Pause:  time.Duration(rapid.SampledFrom([]int{0, 5, 15, 40, 150, 4000}).Draw(t, "pause")) * time.Millisecond,
	}
})

// A planLife is one handle, from Join to its end.
type planLife struct {
	*member
	number   int
	receipts receiptCount
	ended    <-chan error // the result of its Leave or Shutdown, if it had one
	read     <-chan error
	got      map[int]int // how many messages it has of each life
}

// A planRun carries a plan out.
type planRun struct {
	t       *testing.T
	nodes   []*testutil.Node
	current []*planLife // by node; nil while it is not in the topic
	lives   []*planLife
}

func (r *planRun) join(node int) *planLife {
	if r.current[node] != nil {
		return r.current[node]
	}
	l := &planLife{member: join(r.t, r.nodes[node], via(r.nodes[planNodes])), number: len(r.lives), got: map[int]int{}}
	l.read = inBackground(func() error {
		err := l.member.read(context.Background(), func(e gossip.Event) bool {
			if m, ok := e.(*gossip.Message); ok {
				l.got[int(binary.BigEndian.Uint64(m.Data))]++
			}
			return false
		})
		if errors.Is(err, gossip.ErrClosed) {
			return nil
		}
		return err
	})
	r.current[node], r.lives = l, append(r.lives, l)
	return l
}

func (r *planRun) publish(l *planLife, count int) {
	for range count {
		must(r.t, l.topic.Publish(soon(r.t), numbered(l.number, 3000), l.receipts.option()))
		l.sent++
	}
}

// leave does not wait, so that what follows overlaps it.
func (r *planRun) leave(node int) {
	l := r.join(node)
	l.ended, r.current[node] = inBackground(func() error { return l.topic.Leave(context.Background()) }), nil
	synctest.Wait()
}

func (r *planRun) step(s planStep) {
	n := r.nodes[s.Node]
	switch s.Action {
	case "join":
		r.join(s.Node)
	case "publish":
		r.publish(r.join(s.Node), 1+s.Other)
	case "publish and leave":
		r.publish(r.join(s.Node), 1+s.Other)
		r.leave(s.Node)
	case "leave":
		r.leave(s.Node)
	case "shutdown":
		l, ended := r.join(s.Node), make(chan error, 1)
		ended <- n.Shutdown(context.Background())
		l.ended, r.current[s.Node] = ended, nil
		testutil.CheckClean(r.t, n.Host)
		r.nodes[s.Node] = n.Host.Mount()
	case "reset":
		if other := r.nodes[s.Other]; other != n {
			n.ResetPeer(other.ID())
		} else {
			r.nodes[planNodes].ResetPeer(n.ID())
		}
	case "restart":
		r.current[s.Node], r.nodes[s.Node] = nil, n.Restart()
	}
	time.Sleep(s.Pause)
}

// check lets the swarm settle, ends it, and compares what each life got with the promises.
func (r *planRun) check(crashes bool) {
	t, anchor := r.t, r.lives[0]
	r.join(0) // The anchor needs somebody to confirm its message.
	time.Sleep(time.Minute)
	var survivors []*planLife
	for _, l := range r.current {
		if l != nil {
			survivors = append(survivors, l)
		}
	}
	for _, l := range survivors {
		r.publish(l, 1)
	}
	time.Sleep(time.Minute)
	for _, n := range r.nodes {
		must(t, n.Shutdown(context.Background()))
		testutil.CheckClean(t, n.Host)
		if s := n.Stats(); s.Topics+s.Streams != 0 || s.QueuedBytes+s.HistoryBytes != 0 || s.StreamsEnded.Violated != 0 {
			t.Errorf("after Shutdown the stats are %+v", s)
		}
	}
	for _, l := range r.lives {
		must(t, <-l.read) // once and in order, and neighbour events alternate
	}
	synctest.Wait()
	for _, l := range r.lives {
		confirmed := int(l.receipts.confirmed.Load())
		must(t, l.receipts.is(confirmed, l.sent-confirmed))
		if l.ended != nil {
			// Only a crash excuses a loss, and a nil result excuses none.
			if err := <-l.ended; err == nil && confirmed < l.sent || err != nil && !crashes {
				t.Errorf("life %d ended with %v, and %d of %d messages confirmed", l.number, err, confirmed, l.sent)
			}
		}
		if got := anchor.got[l.number]; got < confirmed && !crashes {
			t.Errorf("the anchor has %d of the %d confirmed messages of life %d", got, confirmed, l.number)
		}
	}
	for _, l := range survivors {
		for _, from := range survivors {
			if got := l.got[from.number]; got == 0 || l.number < from.number && got < from.sent && !crashes {
				t.Errorf("life %d has %d of the %d messages of life %d", l.number, got, from.sent, from.number)
			}
		}
	}
}

func runPlan(t *testing.T, plan []planStep) {
	r := &planRun{t: t, nodes: newSwarm(t, testutil.Simnet, planNodes+1).Nodes, current: make([]*planLife, planNodes+1)}
	r.join(planNodes)
	crashes := false
	for _, s := range plan {
		crashes = crashes || s.Action == "restart"
		r.step(s)
	}
	r.check(crashes)
}

// The seed fixes a plan, and is the name of its subtest. Keys and scheduling still vary.
func TestPromisesHoldUnderAnyInterleavingOfEndings(t *testing.T) {
	noLeaks(t)
	plans := rapid.SliceOfN(planSteps, 10, 30)
	for seed := range randomPlans {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			plan := plans.Example(seed)
			if seed%2 == 0 { // More is promised where nobody crashes.
				plan = slices.DeleteFunc(plan, func(s planStep) bool { return s.Action == "restart" })
			}
			defer func() {
				if t.Failed() {
					t.Logf("the plan: %+v", plan)
				}
			}()
			synctest.Test(t, func(t *testing.T) { runPlan(t, plan) })
		})
	}
}
