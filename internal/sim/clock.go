package sim

import (
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// An instant is a virtual time, counted from the start of the run.
type instant = time.Duration

// origin is what the nodes' clocks show at the start of a run.
var origin = time.Unix(1_800_000_000, 0)

// An event is a call, or else the arrival of a frame at one end of a stream.
type event struct {
	at    instant
	order uint64 // breaks ties, so that a run depends on its seed alone
	call  func()
	to    *end
	frame wire.Message
}

func (e *event) before(other *event) bool {
	return e.at < other.at || e.at == other.at && e.order < other.order
}

// An agenda is a heap of events. With container/heap, boxing each of a large
// run's tens of millions would take most of its time.
type agenda struct {
	events []event
	added  uint64
}

const arity = 4

func (a *agenda) add(e event) {
	a.added++
	e.order = a.added
	a.events = append(a.events, e)
	i := len(a.events) - 1
	for ; i > 0 && e.before(&a.events[(i-1)/arity]); i = (i - 1) / arity {
		a.events[i] = a.events[(i-1)/arity]
	}
	a.events[i] = e
}

// next removes the earliest event, unless it is later than limit.
func (a *agenda) next(limit instant) (event, bool) {
	if len(a.events) == 0 || a.events[0].at > limit {
		return event{}, false
	}
	n := len(a.events) - 1
	first, last := a.events[0], a.events[n]
	i := 0
	for child := 1; child < n; child = i*arity + 1 {
		least := child
		for c := child + 1; c < min(child+arity, n); c++ {
			if a.events[c].before(&a.events[least]) {
				least = c
			}
		}
		if !a.events[least].before(&last) {
			break
		}
		a.events[i], i = a.events[least], least
	}
	a.events[i], a.events[n] = last, event{}
	a.events = a.events[:n]
	return first, true
}
