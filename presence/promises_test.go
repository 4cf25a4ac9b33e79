package presence

import (
	"bytes"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// The view of 4 keeps a small room from being one in which all are neighbours.
func inSparseRoom(t *testing.T, test func(*testing.T, *room)) {
	inRoom(t, func(t *testing.T, r *room) {
		r.opts = []gossip.TopicOption{gossip.WithViewSizes(4, 24)}
		r.fill(12)
		r.settle()
		test(t, r)
	})
}

func TestJoinsUpdatesRestartsAndLeavesAreSeenEverywhereAtOnce(t *testing.T) {
	inSparseRoom(t, func(t *testing.T, r *room) {
		m := r.join(r.AddNode(testutil.WithKeyType(crypto.Secp256k1)), "new")
		agree(t, promptly, r.members)
		if got, want := describe(m.takeEvents()), describe(each(Joined, r.members[:12]...)); !slices.Equal(got, want) {
			t.Errorf("the newcomer got %q, want %q", got, want)
		}
		r.expectEvents(each(Joined, m)...)

		m.meta = bytes.Repeat([]byte{'x'}, MaxMetaSize)
		noError(t, m.Update(m.meta))
		agree(t, promptly, r.members)
		r.expectEvents(each(Changed, m)...)

		r.remove(m)
		m = r.join(m.Restart(), "restarted")
		agree(t, promptly, r.members)
		m.takeEvents()
		r.expectEvents(each(Changed, m)...)

		r.remove(m)
		start := time.Now()
		noError(t, m.Leave(t.Context()))
		agree(t, promptly-time.Since(start), r.members)
		r.expectEvents(each(Left, m)...)

		m = r.join(m.Node, "back")
		agree(t, promptly, r.members)
		m.takeEvents()
		time.Sleep(time.Minute)
		r.expectEvents(each(Joined, m)...)
	})
}

func TestOnlyThoseWhomNoPathReachesAreLost(t *testing.T) {
	inSparseRoom(t, func(t *testing.T, r *room) {
		for i, fail := range []func(testutil.Link){testutil.Link.Freeze, testutil.Link.Cut} {
			m := r.members[i]
			fail(r.Link(m.ID(), r.neighborsOf(m)[0].ID()))
		}
		time.Sleep(70 * time.Second)
		r.expectEvents()
		r.Heal()

		near, far := r.members[:3], r.members[3:]
		for _, m := range near { // They may have no link or contact among themselves.
			noError(t, m.topic.AddPeers(near[0].Info()))
		}
		r.Partition(ids(near), ids(far))
		took := agree(t, time.Minute, far)
		agree(t, time.Minute-took, near)
		r.Heal()
		t.Logf("the lists agree %v after the heal", agree(t, time.Minute, r.members))
		r.settle()

		victims := append(r.neighborsOf(r.members[5]), r.members[5])
		r.remove(victims...)
		for _, m := range victims {
			m.Kill()
		}
		agree(t, time.Minute, r.members)
		r.expectEvents(each(Lost, victims...)...)
	})
}

func TestACrashIsSeenWhenItsOnlyNeighborLeaves(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		r.fill(3)
		leaver := r.members[1]
		only := gossip.WithAdmission(func(p peer.ID) bool { return p == leaver.ID() })
		victim := startMember(t, r.AddNode(), "victim", only, gossip.WithBootstrap(leaver.Info()))
		agree(t, promptly, append(slices.Clone(r.members), victim))
		r.settle()

		start := time.Now()
		victim.Kill()
		r.remove(leaver)
		noError(t, leaver.Leave(t.Context()))
		agree(t, time.Minute-time.Since(start), r.members)
		r.expectEvents(append(each(Lost, victim), each(Left, leaver)...)...)
	})
}

func TestEachOfACrowdThatLeavesAtOnceIsSeenToLeave(t *testing.T) {
	inSparseRoom(t, func(t *testing.T, r *room) {
		crowd := slices.Clone(r.members[1:])
		r.remove(crowd...)
		var leaving sync.WaitGroup
		defer leaving.Wait()
		for _, m := range crowd {
			leaving.Go(func() {
				if err := m.Leave(t.Context()); err != nil {
					t.Error(err)
				}
			})
		}
		agree(t, promptly, r.members)
		r.expectEvents(each(Left, crowd...)...)
	})
}

func TestUndialableMembersMeetThroughAHubThatServes(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		node := r.AddNode()
		hub, err := Serve(node.Host, node.Node, topicName)
		noError(t, err)
		r.opts = []gossip.TopicOption{gossip.WithBootstrap(node.Info())}
		for _, hidden := range []testutil.Option{testutil.WithNAT(), testutil.WithFirewall(), testutil.WithNoListenAddrs()} {
			r.members = append(r.members, startMember(t, r.AddNode(hidden), "hidden", r.opts...))
		}
		agree(t, promptly, r.members)
		lists(t, 0, []*member{{Group: hub}}, r.members)
		r.settle()

		victim := r.members[0]
		r.remove(victim)
		victim.Kill()
		agree(t, time.Minute, r.members)
		r.expectEvents(each(Lost, victim)...)
	})
}

func TestMembersMeetThroughAHubThatKnowsNoPresence(t *testing.T) {
	inRoom(t, func(t *testing.T, r *room) {
		hub := r.AddNode()
		topic, err := hub.Join(topicName)
		noError(t, err)
		for range 10 {
			node, via := r.AddNode(), gossip.WithBootstrap(hub.Info())
			_, err := node.Join(topicName, via)
			noError(t, err)
			r.members = append(r.members, startMember(t, node, "guest", via))
			agree(t, promptly, r.members)
			time.Sleep(3 * time.Second)
		}
		if stats := hub.Stats().PerTopic[topic.String()]; stats.Copies > 0 {
			t.Errorf("the topic itself carried %d messages", stats.Copies)
		}
	})
}

func TestStrangersStayOutOfAClosedGroup(t *testing.T) {
	for _, name := range []string{"secret", "admission"} {
		t.Run(name, func(t *testing.T) {
			inRoom(t, func(t *testing.T, r *room) {
				node := r.AddNode()
				r.opts = []gossip.TopicOption{gossip.WithSecret([]byte("sixteen byte key"))}
				if name == "admission" {
					r.opts[0] = gossip.WithAdmission(func(p peer.ID) bool { return p != node.ID() })
				}
				r.fill(3)
				stranger := startMember(t, node, "stranger", gossip.WithBootstrap(r.members[0].Info()))
				time.Sleep(10 * time.Second)
				agree(t, 0, r.members)
				agree(t, 0, []*member{stranger})
			})
		})
	}
}
