package judge

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

const (
	// A publisher allows itself ownBurst, and is allowed burst. So one that restarts in
	// the middle of a burst, and knows nothing of it, is still within the limit.
	ownBurst, burst = 2 * time.Second, 5 * time.Second
	// maxSkew is how far ahead of our clock a signed time is believed.
	maxSkew = 10 * time.Second
	// disorder is how far signed times may go back, and still count as one sequence.
	disorder = time.Second
	// catchUp is how many times the limit a publisher's backlog passes at.
	catchUp = 2
)

// A Rate is what one publisher may send in a second. The zero value is no limit.
type Rate struct{ Messages, Bytes int }

// Limits reports whether it is a limit.
func (r Rate) Limits() bool { return r != Rate{} }

// A load is how long messages take at the limit, by their number and by their bytes.
type load [2]time.Duration

func (r Rate) loadOf(size int) load {
	return load{time.Second / time.Duration(r.Messages), time.Duration(min(size, 1<<30)) * time.Second / time.Duration(r.Bytes)}
}

// A meter holds the times by which both loads of earlier messages have passed. A message may
// go while that is less than a burst away, so that even one larger than a burst can.
type meter [2]time.Duration

func (m *meter) paidAt() time.Duration { return max(m[0], m[1]) }

func (m *meter) add(at time.Duration, l load) {
	m[0], m[1] = max(m[0], at)+l[0], max(m[1], at)+l[1]
}

// usage is what one publisher has sent, in all its epochs. Its times count from 1970.
type usage struct {
	// signed meters it by its own clock. The second is for what comes out of order: an earlier
	// epoch, a backlog that a direct message has overtaken, or all after a clock was set back.
	signed [2]struct {
		meter
		latest time.Duration
	}
	// These go by our clock. Speed keeps it to catchUp times the limit, and total to what it could
	// have sent honestly while we listened. So an old date only claims what was left unused.
	speed, total meter
}

func unix(t time.Time) time.Duration { return time.Duration(t.UnixNano()) }

// police rejects the messages of a job that are over the limit by their signed time.
func (j *Judge) police(p *publisher, c *job) {
	if !j.cfg.Rate.Limits() {
		c.unpaced = c.Batch.End()
		return
	}
	at := min(max(time.Duration(c.Batch.Time), 0), unix(j.env.Wall())+maxSkew)
	m := &p.usage.signed[0]
	if at < m.latest-disorder {
		if m = &p.usage.signed[1]; at < m.latest-disorder {
			m.meter, m.latest = meter{}, at
		}
	}
	m.latest = max(m.latest, at)
	for seq, it := range c.Batch.All() {
		switch {
		case it.Stub:
		case m.paidAt() < m.latest+burst:
			m.add(m.latest, j.cfg.Rate.loadOf(it.Size))
		default:
			*c.state(seq) = rejected
			j.counters.Excess++
		}
	}
}

// pace lets through as many messages of a line as our own clock allows.
func (j *Judge) pace(l *line) {
	if !j.cfg.Rate.Limits() {
		return
	}
	u, now := &l.publisher.usage, unix(j.env.Wall())
	since := max(unix(j.cfg.Since), now-j.cfg.HistoryAge)
	for ; l.unpaced != nil; l.unpaced = l.unpaced.next {
		for c := l.unpaced; !c.unpaced.Done(); {
			if *c.state(c.unpaced.Seq) != unseen {
				c.unpaced.Next()
				continue
			}
			if wait := max(u.speed.paidAt()-burst/catchUp, u.total.paidAt()-burst) - now; wait >= 0 && j.env.Choked() {
				*c.state(c.unpaced.Seq) = rejected // Keys are free, and each could hold its room for hours.
				j.counters.Excess++
				continue
			} else if wait >= 0 {
				j.reviewBy(l, j.now+wait+1)
				return
			}
			cost := j.cfg.Rate.loadOf(c.unpaced.Next().Size)
			u.speed.add(now, load{cost[0] / catchUp, cost[1] / catchUp})
			u.total.add(since, cost)
		}
	}
}

// A Throttle keeps our own messages within a Rate. It counts each from the time that it is
// signed with, as the others will, and until then as if that time were yet to come.
type Throttle struct {
	rate     Rate
	signed   meter
	unsigned load
}

// NewThrottle returns a Throttle that goes on where another left off, with what that Owed.
func NewThrottle(r Rate, owed time.Duration) Throttle {
	return Throttle{rate: r, signed: meter{owed, owed}}
}

// Owed returns how long it takes until a whole burst is allowed again.
func (t *Throttle) Owed(now time.Duration) time.Duration {
	all := t.signed
	all.add(now, t.unsigned)
	return all.paidAt() - now
}

// Allows reports whether one more message may be published.
func (t *Throttle) Allows(now time.Duration) bool { return t.Owed(now) < ownBurst }

// Deadline returns when time alone may next make it allow one. It is math.MaxInt64 if it cannot.
func (t *Throttle) Deadline(now time.Duration) time.Duration {
	if wait := t.Owed(now) - ownBurst; wait >= 0 {
		return now + max(wait+1, time.Millisecond)
	}
	return never
}

// Take counts a message that has been published.
func (t *Throttle) Take(size int) {
	if t.rate.Limits() {
		cost := t.rate.loadOf(size)
		t.unsigned = load{t.unsigned[0] + cost[0], t.unsigned[1] + cost[1]}
	}
}

// Signed tells when a batch of messages that it has taken was dated.
func (t *Throttle) Signed(at time.Duration, b *batch.Batch) {
	if !t.rate.Limits() {
		return
	}
	for _, it := range b.All() {
		cost := t.rate.loadOf(it.Size)
		t.unsigned = load{t.unsigned[0] - cost[0], t.unsigned[1] - cost[1]}
		t.signed.add(at, cost)
	}
}
