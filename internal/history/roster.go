package history

import (
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

// Keys are free, and so is waiting. What an attacker lacks is neighbours of ours, so being
// established is rationed by neighbour: a publisher is a newcomer until it gets one of the
// seats that the neighbour who brought it earns with time.
const (
	// MaxEstablished bounds the holders, and so gives each a least share.
	MaxEstablished = 1024
	// A pool earns a seat every seatEvery, and saves up to savedSeats. Half of those
	// are kept for publishers that are heard again after returnAfter.
	seatEvery   = 10 * time.Second
	savedSeats  = 16
	returnAfter = time.Second

	// A holder is quiet while it stays within quietRate bytes a second, and quietBurst's worth at once.
	quietRate  = 64 << 10
	quietBurst = 1250 * time.Millisecond
)

// A Pool is the newcomers that one neighbour has brought. They share one allowance.
type Pool int

// Established is the Pool of a publisher that has an allowance to itself.
const Established Pool = 0

// A Holder is a publisher, with all of its epochs.
type Holder struct {
	Publisher peer.ID
	Pool      Pool
}

// A Roster knows the pool of each publisher that has a source. Any other, such as
// ourselves, counts as established. The zero value is empty.
type Roster struct {
	members     map[peer.ID]*member
	pools       []pool
	established int
	own         member
}

type member struct {
	sources int
	pool    Pool
	since   time.Duration
	sent    meter
}

type pool struct{ seats, sent meter }

// A meter is the time by which all that has been spent is earned.
type meter time.Duration

// spend does so if that leaves the meter at most limit ahead.
func (m *meter) spend(now, cost, limit time.Duration) bool {
	due := max(time.Duration(*m), now) + cost
	if due-now <= limit {
		*m = meter(due)
	}
	return due-now <= limit
}

// Holder returns whom a publisher's things are charged to.
func (r *Roster) Holder(publisher peer.ID) Holder {
	if m := r.members[publisher]; m != nil {
		return Holder{publisher, m.pool}
	}
	return Holder{publisher, Established}
}

// Len returns how many publishers are enrolled.
func (r *Roster) Len() int { return len(r.members) }

// Enrol counts a further source of a publisher. A new one joins the pool, which is above Established.
func (r *Roster) Enrol(publisher peer.ID, via Pool, now time.Duration) {
	if r.members == nil {
		r.members = make(map[peer.ID]*member)
	}
	if r.members[publisher] == nil {
		r.members[publisher] = &member{pool: via, since: now}
		r.pools = append(r.pools, make([]pool, max(0, int(via)+1-len(r.pools)))...)
	}
	r.members[publisher].sources++
}

// Strike undoes Enrol. A seat goes with the publisher's last source.
func (r *Roster) Strike(publisher peer.ID) {
	m := r.members[publisher]
	if m == nil {
		return
	}
	if m.sources--; m.sources > 0 {
		return
	}
	if m.pool == Established {
		r.established--
	}
	if delete(r.members, publisher); len(r.members) == 0 {
		r.members = nil // A map keeps its room.
	}
}

// Heard notes that a publisher has signed something new, and establishes it if its pool has a seat.
func (r *Roster) Heard(publisher peer.ID, now time.Duration) {
	m := r.members[publisher]
	if m == nil || m.pool == Established || r.established == MaxEstablished {
		return
	}
	limit := savedSeats * seatEvery
	if now-m.since < returnAfter {
		limit /= 2
	}
	if r.pools[m.pool].seats.spend(now, seatEvery, limit) {
		m.pool = Established
		r.established++
	}
}

// quiet counts a batch, and reports whether its holder is still quiet. A loud newcomer
// takes nothing from its pool, so only a crowd can make a quiet one count as loud.
func (r *Roster) quiet(publisher peer.ID, bytes int, now time.Duration) bool {
	m, cost := r.members[publisher], time.Duration(bytes)*time.Second/quietRate
	if m == nil {
		m = &r.own
	}
	if !m.sent.spend(now, cost, quietBurst) {
		m.sent = meter(now + quietBurst)
		return false
	}
	return m.pool == Established || r.pools[m.pool].sent.spend(now, cost, quietBurst)
}
