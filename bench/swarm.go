package main

import (
	"context"
	"crypto/rand"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// A swarm is one system on some hosts, with a reader on each that checks what
// arrives. A delivery is a message's first arrival at a host other than its publisher.
type swarm struct {
	t     *testing.T
	began time.Time
	quiet time.Duration
	seats []*seat

	delivered atomic.Int64
	goal      atomic.Int64  // readers signal reached once this many are delivered
	reached   chan struct{} // one slot
}

// A seat is a member, what it has sent and what it has received.
type seat struct {
	member
	payload []byte
	sent    uint32 // owned by whoever publishes from this seat

	mu      sync.Mutex
	ledger  *ledger
	timings []timing
}

// A timing is one timed delivery.
type timing struct{ sent, took time.Duration }

func newSwarm(t *testing.T, sys system, hosts []*testutil.Host, size int) *swarm {
	return watch(t, sys.kind, sys.join(t, hosts), size)
}

// watch starts reading from the members, who will exchange payloads of one size
// unless a seat is given another before anything is sent.
func watch(t *testing.T, k kind, members []member, size int) *swarm {
	// A second early, because in virtual time a stamp could otherwise be zero.
	s := &swarm{t: t, began: time.Now().Add(-time.Second), quiet: k.quiet(), reached: make(chan struct{}, 1)}
	s.goal.Store(math.MaxInt64)
	for _, m := range members {
		st := &seat{member: m, payload: make([]byte, size), ledger: newLedger(len(members))}
		rand.Read(st.payload)
		s.seats = append(s.seats, st)
	}
	var readers sync.WaitGroup
	t.Cleanup(readers.Wait)
	for i := range s.seats {
		readers.Go(func() { s.read(t.Context(), i) })
	}
	return s
}

// read ends at the first error. If that is early, the rest shows up as lost.
func (s *swarm) read(ctx context.Context, self int) {
	for {
		payload, err := s.seats[self].next(ctx)
		if err != nil {
			return
		}
		if s.check(self, payload) && s.delivered.Add(1) >= s.goal.Load() {
			select {
			case s.reached <- struct{}{}:
			default:
			}
		}
	}
}

// check records an arrival and reports whether it is a delivery.
func (s *swarm) check(self int, payload []byte) bool {
	st := s.seats[self]
	st.mu.Lock()
	defer st.mu.Unlock()
	if !s.intact(payload) {
		st.ledger.damaged++
		return false
	}
	stamp := readStamp(payload)
	if int(stamp.publisher) == self || !st.ledger.record(stamp) {
		return false
	}
	if stamp.sent != 0 {
		st.timings = append(st.timings, timing{stamp.sent, s.now() - stamp.sent})
	}
	return true
}

func (s *swarm) intact(payload []byte) bool {
	if len(payload) < stampSize {
		return false
	}
	from := int(readStamp(payload).publisher)
	return from < len(s.seats) && len(payload) == len(s.seats[from].payload)
}

// now is the time as a stamp has it.
func (s *swarm) now() time.Duration { return time.Since(s.began) }

// send publishes a seat's next message. Seats may send concurrently.
func (s *swarm) send(ctx context.Context, from int, sent time.Duration) error {
	st := s.seats[from]
	stamp{publisher: uint32(from), seq: st.sent, sent: sent}.put(st.payload)
	if err := st.publish(ctx, st.payload); err != nil {
		return err
	}
	st.sent++
	return nil
}

// sendNow publishes one message and lets nothing keep it back.
func (s *swarm) sendNow(from int) { s.sendAndPush(from, 0) }

// sendTimed is sendNow for a message whose latency the receivers record.
func (s *swarm) sendTimed(from int) { s.sendAndPush(from, s.now()) }

func (s *swarm) sendAndPush(from int, sent time.Duration) {
	must(s.t, "publish", s.send(s.t.Context(), from, sent))
	must(s.t, "publish", s.seats[from].push())
}

// receivers is the number of deliveries that one message makes.
func (s *swarm) receivers() int64 { return int64(len(s.seats) - 1) }

// due is the number of deliveries that the messages sent so far should make.
// No seat may be sending.
func (s *swarm) due() int64 {
	var sent int64
	for _, st := range s.seats {
		sent += int64(st.sent)
	}
	return sent * s.receivers()
}

// await waits for a number of deliveries and reports whether they came. It
// gives up once the swarm has been quiet.
func (s *swarm) await(goal int64) bool {
	s.goal.Store(goal)
	defer s.goal.Store(math.MaxInt64)
	seen := s.delivered.Load()
	if seen >= goal {
		return true
	}
	const looks = 10
	tick := time.NewTicker(s.quiet / looks)
	defer tick.Stop()
	for still := 0; seen < goal && still < looks; {
		select {
		case <-s.reached:
		case <-tick.C:
			still++
		}
		if now := s.delivered.Load(); now != seen {
			seen, still = now, 0
		}
	}
	return seen >= goal
}

// drain waits for everything sent so far and reports whether it came.
func (s *swarm) drain() bool { return s.await(s.due()) }

// warm has each of the first publishers reach everybody once, so that no
// measurement includes building a mesh or a tree.
func (s *swarm) warm(publishers int) {
	for from := range publishers {
		s.sendNow(from)
		if !s.drain() {
			s.t.Fatalf("warm-up: %v", s.faults())
		}
	}
}

func (s *swarm) faults() faults {
	total := faults{lost: s.due() - s.delivered.Load()}
	for _, st := range s.seats {
		st.mu.Lock()
		total.add(st.ledger.faults)
		st.mu.Unlock()
	}
	return total
}

// spreadFrom reports whether every other seat has all that one has sent.
func (s *swarm) spreadFrom(from int) bool {
	return !slices.ContainsFunc(s.seats, func(st *seat) bool {
		st.mu.Lock()
		defer st.mu.Unlock()
		return st != s.seats[from] && st.ledger.next[from] < s.seats[from].sent
	})
}

// latencies returns those of the timed messages that were sent since some time.
func (s *swarm) latencies(since time.Duration) (all []time.Duration) {
	for _, st := range s.seats {
		all = append(all, st.latencies(since)...)
	}
	return all
}

func (st *seat) latencies(since time.Duration) (all []time.Duration) {
	st.mu.Lock()
	defer st.mu.Unlock()
	for _, t := range st.timings {
		if t.sent >= since {
			all = append(all, t.took)
		}
	}
	return all
}

// quantile returns the nearest-rank quantile of values, or zero if there are none.
func quantile[T time.Duration | float64](values []T, q float64) T {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[int(math.Ceil(q*float64(len(values))))-1]
}
