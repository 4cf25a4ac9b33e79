package redial

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"time"
	"unique"
	"weak"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/libp2p/go-libp2p/p2p/net/swarm"
	ma "github.com/multiformats/go-multiaddr"
)

const (
	// A detector trips on 96 failures among 100 dials. We may cause maxFailures, and
	// perSuccess more for each success, so at most 48 of those 96.
	maxFailures = 32
	perSuccess  = 4
	// maxUnforeseen is how many more may come of addresses that a name or a lookup
	// yields during a dial. Each is unforeseen only once.
	maxUnforeseen = 16
	// maxPending is how many of an IP address's eight connections our dials may hold.
	maxPending = 6

	// Memory is how long a peer's failure is remembered, and recent how long it counts for more.
	Memory = 15 * time.Minute
	recent = 20 * time.Second

	maxFailing = 1024
	maxLearned = 32 // addresses for each of those
	maxSubnets = 4096
)

var (
	// subnetRate is our part of libp2p's default: a burst of 16, then one in 5 s.
	subnetRate = rate{burst: 10, interval: 10 * time.Second}
	// retryRate is for the dials to all peers whose last dial failed.
	retryRate = rate{burst: 64, interval: 500 * time.Millisecond}
)

// A rate allows a burst of events, and then one in each interval.
type rate struct {
	burst    float64
	interval time.Duration
}

// A bucket enforces a rate. The zero bucket is full.
type bucket struct{ full time.Time }

// has reports whether one event is allowed, with a share of the burst to spare.
func (b bucket) has(r rate, spare float64, now time.Time) bool {
	used := float64(max(b.full.Sub(now), 0)) / float64(r.interval)
	return used+1 <= r.burst*(1-spare)
}

// take counts events, or takes them back if count is negative.
func (b *bucket) take(r rate, count int, now time.Time) {
	if b.full.Before(now) {
		b.full = now
	}
	b.full = b.full.Add(time.Duration(count) * r.interval)
}

// A budget is what all our dials on one host may still spend. It has no timer, and
// does not refer to the host. Its lock is the last in the order.
type budget struct {
	mu         sync.Mutex
	failures   tally // of ours, that no success has made up for; dials under way included
	unforeseen int
	seen       map[string]bool // the outbound connections whose success we have counted
	retries    bucket
	subnets    map[netip.Prefix]*subnet
	failing    map[peer.ID]failure
	punches    map[peer.ID]punch
	steered    map[peer.ID]bool // an attempt is using the peer's back-off
}

type subnet struct {
	bucket
	pending int
}

// A failure is the last dial to a peer.
type failure struct {
	at      time.Time
	reason  unique.Handle[string] // most failures have one of a few
	learned []ma.Multiaddr        // from names and lookups, so that the next dial foresees them
}

// A punch is the last circuit that we opened to a peer only for it to punch a hole.
// The dials of a punch are the two hosts' own, and their detectors count them. So the
// pause after one that fails doubles without end, which keeps those failures few.
type punch struct {
	next  time.Time
	pause time.Duration
}

// budgets has the budget of each swarm for as long as that exists, as its detectors do.
var budgets sync.Map // weak.Pointer[swarm.Swarm] to *budget

func budgetOf(s *swarm.Swarm) *budget {
	b := &budget{subnets: map[netip.Prefix]*subnet{}, failing: map[peer.ID]failure{}, punches: map[peer.ID]punch{}, steered: map[peer.ID]bool{}}
	if s == nil {
		return b
	}
	key := weak.Make(s)
	shared, existed := budgets.LoadOrStore(key, b)
	if !existed {
		runtime.AddCleanup(s, func(key weak.Pointer[swarm.Swarm]) { budgets.Delete(key) }, key)
	}
	return shared.(*budget)
}

// addrs returns the addresses to offer the swarm: those given and those learned. Once
// names may not be resolved, it leaves them out, so that what they stood for is still tried.
func (b *budget) addrs(p peer.AddrInfo) []ma.Multiaddr {
	b.mu.Lock()
	defer b.mu.Unlock()
	addrs := slices.Concat(p.Addrs, b.failing[p.ID].learned)
	if b.unforeseen >= maxUnforeseen {
		return slices.DeleteFunc(addrs, isName)
	}
	return addrs
}

func (b *budget) punchRefusal(p peer.ID) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	last, known := b.punches[p]
	if time.Now().Before(last.next) || !known && len(b.punches) >= maxFailing {
		return fmt.Errorf("%w: no new circuit was opened, as hole punching has failed; see WithLimitedConns", ErrWithheld)
	}
	return nil
}

func (b *budget) punched(p peer.ID) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if last, now := b.punches[p], time.Now(); !now.Before(last.next) && (last.pause > 0 || len(b.punches) < maxFailing) {
		pause := max(2*last.pause, PunchTime)
		b.punches[p] = punch{next: now.Add(pause), pause: pause}
	}
}

func (b *budget) steering(p peer.ID) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.steered[p]
}

// grant chooses the way for each of an attempt's routes and pays for the worst, or
// refuses the attempt. Settle must follow a nil.
func (b *budget) grant(a *attempt, conns []network.Conn) (err error) {
	seen := successes(conns)
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	b.update(seen, now)

	// The less likely a dial is to succeed, the more of each allowance it must leave,
	// so that no dead peer, however many topics want it, keeps us from a live one.
	last, retry := b.failing[a.id]
	spare := 0.0
	if retry {
		if spare = 0.2; now.Sub(last.at) < recent {
			spare = 0.4
		}
		// If only some addresses can be tried, each gets its turn.
		rand.Shuffle(len(a.routes), func(i, j int) { a.routes[i], a.routes[j] = a.routes[j], a.routes[i] })
	}
	b.chooseWays(a.routes, spare, now)
	count := func(w way) int {
		return len(slices.DeleteFunc(slices.Clone(a.routes), func(r *route) bool { return r.way != w }))
	}
	a.steered, a.blind = count(dialled) < len(a.routes), b.unforeseen >= maxUnforeseen
	switch {
	case count(probed) > 0 && !a.steerable(),
		a.blind && slices.ContainsFunc(a.routes, func(r *route) bool { return isName(r.addr) }):
		err = ErrWithheld
	case a.steered && !slices.ContainsFunc(a.routes, func(r *route) bool { return r.barred == nil }):
		err = a.routes[0].barred
	case a.steered && (!a.steerable() || count(skipped) == len(a.routes)),
		b.steered[a.id], retry && !b.retries.has(retryRate, spare, now):
		err = ErrDeferred
	}
	if err != nil {
		b.release(a.routes, now)
		if retry {
			err = fmt.Errorf("%w; the last one: %s", err, last.reason.Value())
		}
		return err
	}
	if retry {
		b.retries.take(retryRate, 1, now)
	}
	if a.steered {
		b.steered[a.id] = true
	}
	return nil
}

func (b *budget) chooseWays(routes []*route, spare float64, now time.Time) {
	admitted := make(map[netip.Prefix]bool)
	for _, r := range routes {
		if r.barred != nil {
			continue
		}
		if r.subnet.IsValid() {
			s, known := b.subnets[r.subnet]
			if !known {
				s = new(subnet)
			}
			// A peer that has one turn at an IP address may try its other ports too.
			turn := s.has(subnetRate, spare, now) || admitted[r.subnet] && s.has(subnetRate, 0, now)
			if !turn || s.pending >= maxPending || !known && len(b.subnets) >= maxSubnets {
				continue
			}
			b.subnets[r.subnet], admitted[r.subnet] = s, true
			s.take(subnetRate, 1, now)
			s.pending++
		}
		if r.way = probed; b.affords(r.risk, spare) {
			r.way = dialled
			b.charge(r.risk, 1)
		}
	}
}

func (b *budget) affords(risk tally, spare float64) bool {
	for d, count := range risk {
		if count > 0 && float64(b.failures[d]+count) > maxFailures*(1-spare) {
			return false
		}
	}
	return true
}

// release undoes chooseWays, but for what the routes have really cost.
func (b *budget) release(routes []*route, now time.Time) {
	for _, r := range routes {
		if r.way == dialled && !r.lost {
			b.charge(r.risk, -1)
		} else if r.way != dialled && r.lost {
			b.charge(r.risk, 1)
		}
		if s := b.subnets[r.subnet]; s != nil && r.way != skipped {
			if s.pending--; !r.tried {
				s.take(subnetRate, -1, now)
			}
		}
	}
}

func (b *budget) charge(t tally, times int) {
	for d, count := range t {
		b.failures[d] = max(b.failures[d]+times*count, 0)
	}
}

// settle ends an attempt that was granted.
func (b *budget) settle(a *attempt, conns []network.Conn, err error, failed bool) {
	seen := successes(conns)
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if b.release(a.routes, now); a.steered {
		delete(b.steered, a.id)
	}
	learned := b.failing[a.id].learned
	for _, r := range a.unforeseen {
		learned = append([]ma.Multiaddr{r.addr}, learned[:min(len(learned), maxLearned-1)]...)
	}
	if len(a.unforeseen) > 0 {
		// After a lookup, a routed host dials the old addresses again too, whose back-off may have run out.
		for _, r := range slices.Concat(a.unforeseen, a.routes) {
			if b.affords(r.risk, 0) {
				b.charge(r.risk, 1)
			} else {
				b.unforeseen += max(r.risk[udp], r.risk[ip6])
			}
		}
	}
	for d, refusals := range a.tripped {
		// Failures do no more harm, and only a success that it counts can reset it.
		if refusals > 0 {
			b.failures[d] = 0
		}
	}
	b.update(seen, now)
	switch _, known := b.failing[a.id]; {
	case err == nil:
		delete(b.failing, a.id)
	case failed:
		if !known && len(b.failing) >= maxFailing {
			delete(b.failing, slices.MinFunc(slices.Collect(maps.Keys(b.failing)), func(p, q peer.ID) int {
				return cmp.Compare(b.failing[p].at.UnixNano(), b.failing[q].at.UnixNano())
			}))
		}
		b.failing[a.id] = failure{at: now, reason: unique.Make(summary(err)), learned: learned}
	}
}

// summary is why a dial failed, without the peer and its addresses.
func summary(err error) string {
	if report, ok := errors.AsType[*swarm.DialError](err); ok {
		if err = cmp.Or(report.Cause, err); len(report.DialErrors) > 0 {
			err = report.DialErrors[len(report.DialErrors)-1].Cause // The slowest came nearest.
		}
	}
	return fmt.Sprintf("%.200v", err)
}

// successes returns what each outbound connection has counted for, whoever dialled it.
func successes(conns []network.Conn) map[string]tally {
	found := make(map[string]tally)
	for _, c := range conns {
		if c.Stat().Direction == network.DirOutbound {
			found[c.ID()] = counted(c.RemoteMultiaddr())
		}
	}
	return found
}

// update counts the successes that are new, and forgets what is old.
func (b *budget) update(successes map[string]tally, now time.Time) {
	seen := make(map[string]bool, len(successes))
	for id, success := range successes {
		if seen[id] = true; !b.seen[id] {
			b.charge(success, -perSuccess)
			b.unforeseen = max(b.unforeseen-perSuccess, 0)
		}
	}
	b.seen = seen
	maps.DeleteFunc(b.subnets, func(_ netip.Prefix, s *subnet) bool { return s.pending == 0 && !s.full.After(now) })
	maps.DeleteFunc(b.punches, func(_ peer.ID, p punch) bool { return now.Sub(p.next) >= max(p.pause, Memory) })
	maps.DeleteFunc(b.failing, func(_ peer.ID, f failure) bool { return now.Sub(f.at) >= Memory })
}
