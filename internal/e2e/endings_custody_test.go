package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// publishOnce is the life of one gossip pub: it joins, sends one message, and exits.
func (m *member) publishOnce(ctx context.Context, opts ...gossip.TopicOption) (err error) {
	if m.topic, err = m.Join(topicName, opts...); err == nil {
		err = m.topic.WaitNeighbors(ctx, 1)
	}
	if err == nil {
		err = m.send(ctx, 1, 8)
	}
	return errors.Join(err, exitBy(ctx, m, true))
}

// The listener's view fills, so it refers the publishers to each other, and they all leave.
func TestCrowdThatPublishesThroughOneMemberAndExitsLosesNothing(t *testing.T) {
	over(t, func(t *testing.T, transport testutil.Transport) {
		net := patientNetwork(t, transport)
		listener := join(t, net.AddNode())
		for _, size := range append(slices.Repeat([]int{30}, smallCrowds), largestCrowd) {
			var crowd []*member
			for range size {
				crowd = append(crowd, &member{Node: net.AddNode()})
			}
			var exits errgroup.Group
			for _, m := range crowd {
				exits.Go(func() error { return m.publishOnce(soon(t), via(listener.Node)) })
			}
			must(t, exits.Wait())
			listener.expectAll(t, crowd...)
		}
		listener.expectNoGap(t)
	}, testutil.TCP)
}

func TestLastTwoMembersPublishAndExitTogether(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		for _, founderLeft := range []bool{false, true} {
			founder := join(t, net.AddNode())
			a, b := founder, linkTo(t, net, founder)
			if founderLeft { // Both then have a bootstrap peer that is no member.
				a = linkTo(t, net, founder)
				awaitNeighbors(t, 2, a, b)
				must(t, founder.topic.Leave(soon(t)))
			}
			took := stopwatch(t, transport)
			a.publish(t, 1, 8)
			b.publish(t, 1, 8)
			other := inBackground(func() error { return exitBy(soon(t), b, true) })
			must(t, errors.Join(exitBy(soon(t), a, false), <-other))
			took("the exit", time.Second)
			expectAllAfterExit(t, a, b)
			expectAllAfterExit(t, b, a)
		}
	})
}

func TestLastMemberLeavesAtOnceWithTheOnlyCopyOfAMessage(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		for _, founderIsLast := range []bool{true, false} {
			last, publisher := linkedPair(t, net)
			if !founderIsLast {
				last, publisher = publisher, last
			}
			publisher.publish(t, 1, 8)
			must(t, exitBy(soon(t), publisher, true))
			took := stopwatch(t, transport)
			must(t, last.topic.Leave(soon(t)))
			took(fmt.Sprintf("the leave (of the founder: %v)", founderIsLast), 100*time.Millisecond)
		}
	})
}

func TestHolderOfTheOnlyCopyHandsItOnBeforeItLeaves(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		path := linkedPath(t, net, 3)
		stays, holder, publisher := path[0], path[1], path[2]
		link := net.Link(stays.ID(), holder.ID())
		link.Cut()
		publisher.publish(t, 3, 8)
		must(t, exitBy(soon(t), publisher, true))

		time.AfterFunc(3*time.Second, link.Heal)
		must(t, exitBy(soon(t), holder, true))
		stays.expectAll(t, publisher)
	})
}

// Unlike a browser it relays, so the leaver need not wait for its dead bootstrap peer.
func TestClientWithoutAnAddressTakesCustody(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		dead := net.AddNode()
		server := join(t, dialled(net, net.AddNode()), via(dead))
		dead.Kill()
		client := join(t, net.AddNode(testutil.WithNoListenAddrs()), via(server.Node))
		publisher := join(t, net.AddNode(testutil.WithNoListenAddrs()), via(server.Node), only(server.ID()))
		awaitNeighbors(t, 1, client, publisher)
		publisher.publish(t, 1, 8)
		must(t, exitBy(soon(t), publisher, true))
		took := stopwatch(t, transport)
		must(t, server.topic.Leave(soon(t)))
		took("the server's leave", time.Second)
		client.expectAll(t, publisher)
	})
}

func TestLeaversConfirmationCountsOnlyOnceAMemberThatStaysHasTheMessage(t *testing.T) {
	for _, heals := range []bool{true, false} {
		t.Run(fmt.Sprint("heals=", heals), func(t *testing.T) {
			onSimnet(t, func(t *testing.T, transport testutil.Transport) {
				net := testutil.NewNetwork(t, transport)
				path := linkedPath(t, net, 3)
				stays, leaver, publisher := path[0], path[1], path[2]
				link := net.Link(stays.ID(), leaver.ID())
				if link.Cut(); heals {
					time.AfterFunc(3*time.Second, link.Heal)
				}
				leaver.publish(t, 1, 8) // This keeps it looking for the member that stays.
				left := inBackground(func() error { return exitBy(soon(t), leaver, true) })
				synctest.Wait()
				publisher.publish(t, 1, 8)
				err, leaversErr := exitBy(soon(t), publisher, true), <-left
				if heals {
					must(t, errors.Join(err, leaversErr))
					stays.expectAll(t, leaver, publisher)
				} else if undelivered(err) != 1 || undelivered(leaversErr) != 1 {
					t.Errorf("the exits returned %v and %v, though both messages have vanished", err, leaversErr)
				}
			})
		})
	}
}

func TestMessageIsConfirmedOnlyOnceEnoughNeighborsHaveIt(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		publisher := join(t, net.AddNode(), gossip.WithConfirmations(2))
		near := join(t, net.AddNode(), via(publisher.Node), only(publisher.ID()))
		far := join(t, net.AddNode(), via(publisher.Node), only(publisher.ID()))
		awaitNeighbors(t, 2, publisher)

		link := net.Link(publisher.ID(), far.ID())
		link.Cut()
		var receipts receiptCount
		publisher.publish(t, 3, 8, receipts.option())
		near.expectAll(t, publisher)
		publisher.ResetPeer(near.ID()) // One neighbour on two links is still one.
		if err := publisher.topic.Flush(within(t, 5*time.Second)); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("with one neighbour, Flush returned %v", err)
		}
		must(t, receipts.is(0, 0))

		link.Heal()
		must(t, publisher.topic.Flush(soon(t)))
		untilNil(t, func() error { return receipts.is(3, 0) })
		publisher.Kill()
		near.Kill()
		far.expectAll(t, publisher)
	})
}

func TestLeaveCountsWhatTooFewNeighborsHave(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		publisher, other := linkedPair(t, testutil.NewNetwork(t, transport), gossip.WithConfirmations(2))
		publisher.publish(t, 3, 8)
		took := stopwatch(t, transport)
		must(t, expectEqual("undelivered", undelivered(publisher.topic.Leave(soon(t))), 3))
		took("Leave", defaultPeerTimeout+2*time.Second)
		other.expectAll(t, publisher)
	})
}

func TestNeighborThatJoinedAfterAMessageDoesNotConfirmIt(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := testutil.NewNetwork(t, transport)
		publisher, first := linkedPair(t, net, gossip.WithConfirmations(2))
		publisher.publish(t, 1, 8)
		first.expectAll(t, publisher)
		time.Sleep(5 * time.Second)
		second := linkTo(t, net, publisher)
		if err := publisher.topic.Flush(within(t, 5*time.Second)); err == nil && second.Stats().PerTopic[topicName].Copies == 0 {
			t.Error("the message counts as confirmed twice, and only one neighbour has it")
		}
	})
}

func TestJoinRefusesMoreConfirmationsThanTheViewHolds(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		n := testutil.NewNetwork(t, transport).AddNode()
		for want, opts := range map[string][]gossip.TopicOption{
			"0 is not positive":             {gossip.WithConfirmations(0)},
			"9, more than the 8 neighbours": {gossip.WithConfirmations(9)},
			"3, more than the 2 neighbours": {gossip.WithConfirmations(3), gossip.WithViewSizes(2, 8)},
		} {
			_, err := n.Join(topicName, opts...)
			expectErrorText(t, err, want)
		}
		join(t, n, gossip.WithConfirmations(9), gossip.WithViewSizes(9, 8))
		_, err := n.Join(topicName, gossip.WithConfirmations(1))
		expectErrorText(t, err, "WithConfirmations applies to the whole topic")
	})
}
