//go:build soak

package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

var accountFor = flag.Duration("account", 2*time.Minute, "how long the soak with the outside account runs on each transport")

const (
	soakMembers = 16
	soakHistory = 8 * time.Second
	soakReplay  = 3 * time.Second
)

// An account is kept outside the nodes, from what Publish, the receipts and the subscriptions say.
type account struct {
	mu        sync.Mutex
	published map[peer.ID][]*publication // by seq, from 1; each identity has one epoch
	readers   []*readersAccount
}

type publication struct {
	at        time.Time // just before Publish
	confirmed bool
	delivered bool // to a member other than its publisher
}

type readersAccount struct {
	*member
	since     time.Time // it is owed what was published from then on
	cutOff    bool      // at some time
	left      bool
	sources   map[peer.ID]*coverage
	doubtedAt time.Time // of its last gap that names nobody
}

// coverage is an unbroken run of messages and gaps. The first message tells where it lies.
type coverage struct{ length, end, certain int }

func (a *account) publish(ctx context.Context, m *member, size int) error {
	p := &publication{at: time.Now()}
	a.mu.Lock()
	a.published[m.ID()] = append(a.published[m.ID()], p)
	a.mu.Unlock()
	return m.send(ctx, 1, size, gossip.WithReceipt(func(err error) {
		a.mu.Lock()
		defer a.mu.Unlock()
		p.confirmed = err == nil
	}))
}

// follow reads a subscription to its end.
func (a *account) follow(ctx context.Context, r *readersAccount) error {
	for e, err := range r.sub.Events(ctx) {
		if err != nil {
			return nil
		}
		a.mu.Lock()
		err = a.note(r, e)
		a.mu.Unlock()
		if err != nil {
			return fmt.Errorf("%s: %w", r.ID(), err)
		}
	}
	return nil
}

func (a *account) note(r *readersAccount, e gossip.Event) error {
	extend := func(from peer.ID, count int) *coverage {
		if r.sources[from] == nil {
			r.sources[from] = new(coverage)
		}
		c := r.sources[from]
		if c.length += count; c.end > 0 {
			c.end += count
		}
		return c
	}
	switch e := e.(type) {
	case *gossip.Message:
		c := extend(e.From, 1)
		c.end, c.certain = int(e.Seq), c.certain+1
		p := a.published[e.From][e.Seq-1]
		p.delivered = p.delivered || e.From != r.ID()
	case *gossip.Gap:
		if e.From == "" {
			r.doubtedAt = time.Now()
		} else if c := extend(e.From, int(e.Count)); e.Reason != gossip.GapUncertain {
			c.certain += int(e.Count)
		}
	}
	return r.tally.add(e)
}

// balance says what is yet to be delivered or counted.
func (a *account) balance() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var errs []error
	for from, all := range a.published {
		confirmed := 0 // An unconfirmed message may have gone with its publisher.
		for i, p := range all {
			if p.confirmed {
				if confirmed = i + 1; !p.delivered {
					errs = append(errs, fmt.Errorf("message %d of %s was confirmed, and no member has had it", i+1, from))
				}
			}
		}
		for _, r := range a.readers {
			c := r.sources[from]
			if c == nil {
				c = new(coverage)
			}
			if c.certain > len(all) {
				errs = append(errs, fmt.Errorf("%s was told of %d messages of %s, which sent %d", r.ID(), c.certain, from, len(all)))
			}
			// A gap that names nobody stands only for the publishers that it has not heard of.
			first := slices.IndexFunc(all[:confirmed], func(p *publication) bool {
				return p.at.After(r.since) && (c.length > 0 || p.at.After(r.doubtedAt))
			})
			if first < 0 || r.left && c.end == 0 {
				continue
			}
			startsLate, endsEarly := c.end-c.length > first, c.end < confirmed && !r.left
			if c.end == 0 {
				startsLate, endsEarly = false, c.length < confirmed-first
			}
			if startsLate || endsEarly {
				errs = append(errs, fmt.Errorf("%s (cut off: %v) is owed %d to %d of %s, the first from %v after its start, and has %+v",
					r.ID(), r.cutOff, first+1, confirmed, from, all[first].at.Sub(r.since), *c))
			}
		}
	}
	return errors.Join(errs[:min(len(errs), 20)]...)
}

func (a *account) report(t *testing.T) {
	a.mu.Lock()
	defer a.mu.Unlock()
	var published, confirmed int
	for _, all := range a.published {
		for _, p := range all {
			if published++; p.confirmed {
				confirmed++
			}
		}
	}
	t.Logf("%d publishers sent %d messages, of which %d were confirmed", len(a.published), published, confirmed)
	for _, cutOff := range []bool{false, true} {
		var readers, messages, expired, doubts int
		for _, r := range a.readers {
			if r.cutOff == cutOff {
				readers, expired, doubts = readers+1, expired+r.tally.gaps[gossip.GapExpired], doubts+r.tally.doubts
				for _, count := range r.tally.messages {
					messages += count
				}
			}
		}
		t.Logf("%d readers (cut off: %v) got %d messages, %d as expired, and %d uncertain gaps", readers, cutOff, messages, expired, doubts)
	}
}

// A soak is a swarm in which something happens several times a second. One goroutine decides what.
type soak struct {
	*testing.T
	account
	net      *testutil.Network
	members  []*readersAccount // the first few publish, and stay
	isolated *readersAccount
	healAt   time.Time
	calmAt   map[*readersAccount]time.Time // until then it is catching up, and so neither leaves nor is cut off
	brief    sync.WaitGroup                // of one-shot publishers and leavers
	outages  int
}

const steadyPublishers = 3

var soakHistoryOption = gossip.WithHistory(soakHistory, 8<<20)

// addNode returns a node that cannot reach the isolated member, and the way in for it.
func (s *soak) addNode() (*testutil.Node, []gossip.TopicOption) {
	n, opts := s.net.AddNode(), []gossip.TopicOption{soakHistoryOption}
	if s.isolated != nil {
		s.net.Link(n.ID(), s.isolated.ID()).Cut()
	}
	if len(s.members) > 0 {
		contact := s.members[rand.IntN(len(s.members))]
		if contact == s.isolated || time.Now().Before(s.calmAt[contact]) {
			contact = s.members[0]
		}
		opts = append(opts, via(contact.Node), via(s.members[0].Node))
	}
	return n, opts
}

func (s *soak) addMember(reading *sync.WaitGroup, replay time.Duration) {
	n, opts := s.addNode()
	r := &readersAccount{member: join(s.T, n, append(opts, gossip.WithReplay(replay))...), sources: map[peer.ID]*coverage{}}
	r.since = time.Now().Add(-replay)
	s.mu.Lock()
	s.readers = append(s.readers, r)
	s.mu.Unlock()
	s.members, s.calmAt[r] = append(s.members, r), time.Now().Add(2*time.Second)
	reading.Go(func() { s.check(s.follow(s.Context(), r)) })
}

func (s *soak) check(err error) {
	if err != nil {
		s.Error(err)
	}
}

func (s *soak) oneShot() {
	n, opts := s.addNode()
	s.brief.Go(func() {
		m := &member{Node: n}
		var err error
		if m.topic, err = n.Join(topicName, opts...); err != nil {
			s.Error(err)
			return
		}
		for range 1 + rand.IntN(3) {
			s.check(s.publish(s.Context(), m, 100))
		}
		s.check(exitBy(soon(s.T), m, true))
	})
}

// pick returns a member that may leave or be cut off, or nil.
func (s *soak) pick() *readersAccount {
	r := s.members[steadyPublishers+rand.IntN(len(s.members)-steadyPublishers)]
	if r == s.isolated || time.Now().Before(s.calmAt[r]) {
		return nil
	}
	return r
}

func (s *soak) leave(r *readersAccount) {
	s.members = slices.DeleteFunc(s.members, func(other *readersAccount) bool { return other == r })
	s.mu.Lock()
	r.left = true
	s.mu.Unlock()
	s.brief.Go(func() { s.check(exitBy(soon(s.T), r.member, true)) })
}

// isolate begins an outage, which is longer than the history half of the time.
func (s *soak) isolate(r *readersAccount) {
	s.brief.Wait() // Otherwise r might be cut off with a message's only copy, which is a crash by another name.
	s.mu.Lock()
	r.cutOff = true
	s.mu.Unlock()
	s.isolated, s.healAt, s.outages = r, time.Now().Add(rand.N(2*soakHistory)), s.outages+1
	for _, other := range s.members {
		if other != r {
			s.net.Link(r.ID(), other.ID()).Cut()
		}
	}
}

func (s *soak) heal() {
	s.net.Heal()
	s.calmAt[s.isolated], s.isolated = time.Now().Add(30*time.Second), nil
}

func TestSoakEveryMessageSinceJoinIsDeliveredOrCounted(t *testing.T) {
	onAllThree(t, func(t *testing.T, transport testutil.Transport) {
		var reading, steady sync.WaitGroup
		t.Cleanup(reading.Wait)
		s := &soak{T: t, net: testutil.NewNetwork(t, transport), calmAt: map[*readersAccount]time.Time{}}
		s.published = map[peer.ID][]*publication{}
		for range soakMembers {
			s.addMember(&reading, 0)
		}
		end := time.Now().Add(*accountFor)
		// The rarest is silent for longer than the history, so that newcomers may not have heard of it.
		for i, every := range [steadyPublishers]time.Duration{20 * time.Millisecond, time.Second, 3 * soakHistory / 2} {
			m := s.members[i].member
			steady.Go(func() {
				for ; time.Now().Before(end); time.Sleep(every) {
					s.check(s.publish(t.Context(), m, rand.IntN(2000)))
				}
				s.check(m.topic.Flush(soon(t)))
			})
		}

		for ; time.Now().Before(end); time.Sleep(rand.N(600 * time.Millisecond)) {
			if s.isolated != nil && time.Now().After(s.healAt) {
				s.heal()
			}
			switch r, choice := s.pick(), rand.IntN(20); {
			case choice < 10:
				s.oneShot()
			case choice < 11:
				for range 12 {
					s.oneShot()
				}
			case r == nil:
			case choice < 15:
				s.leave(r)
				s.addMember(&reading, time.Duration(choice%2)*soakReplay)
			case s.isolated == nil:
				s.isolate(r)
			}
		}
		s.net.Heal()
		steady.Wait()
		s.brief.Wait()
		t.Logf("%d outages", s.outages)
		defer s.report(t)
		testutil.Eventually(t, 90*time.Second, func() error {
			err := s.balance()
			if err != nil {
				time.Sleep(time.Second) // The sum is costly.
			}
			return err
		})
	})
}
