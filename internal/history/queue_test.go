package history

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"pgregory.net/rapid"
)

func TestQueueNamesTheOldestOfTheLargestPublisherOfTheLargestHolder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Queue[Holder]
		var model []*Place[Holder]
		var newest *Place[Holder]
		pools := map[peer.ID]Pool{}
		holderOf := func(p peer.ID) Holder {
			if pools[p] != Established {
				return Holder{Pool: pools[p]}
			}
			return Holder{Publisher: p}
		}
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				if newest != nil {
					pools[newest.Value.Publisher] = newest.Value.Pool
				}
				newest = &Place[Holder]{Value: Holder{peer.ID(fmt.Sprint(rapid.IntRange(0, 9).Draw(t, "publisher"))), Pool(rapid.IntRange(0, 2).Draw(t, "pool"))}}
				q.Push(newest, newest.Value, rapid.IntRange(1, 9).Draw(t, "cost"))
				model = append(model, newest)
			},
			"remove": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(model)-1).Draw(t, "index")
				if q.Remove(model[i]); model[i] == newest {
					newest = nil
				}
				model = slices.Delete(model, i, i+1)
			},
			"": func(t *rapid.T) {
				var order []*Place[Holder]
				for p := q.Oldest(); p != nil; p = p.Next() {
					order = append(order, p)
				}
				if !slices.Equal(order, model) || q.Len() != len(model) {
					t.Fatal("the order is lost")
				}
				loads, held, most := map[peer.ID]int{}, map[Holder]int{}, 0
				for _, p := range model {
					if h := holderOf(p.Value.Publisher); p != newest {
						loads[p.Value.Publisher] += p.cost
						held[h] += p.cost
						most = max(most, held[h])
					}
				}
				got, load := q.Surplus()
				if most == 0 {
					if got != newest {
						t.Fatal("with nothing else, the newest must give way")
					}
					return
				}
				loser := got.Value.Publisher
				if oldest := slices.IndexFunc(model, func(p *Place[Holder]) bool { return p.Value.Publisher == loser }); got != model[oldest] || load != most || held[holderOf(loser)] != most {
					t.Fatalf("%v gives way with %d, among %v", got.Value, load, held)
				}
				for p, load := range loads {
					if holderOf(p) == holderOf(loser) && load > loads[loser] {
						t.Fatalf("%v gives way, among %v", got.Value, loads)
					}
				}
			},
		})
	})
}

func TestKeysGetSeatsOnlyAsFastAsTheirNeighborEarnsThem(t *testing.T) {
	var r Roster
	bring := func(p peer.ID, via Pool, now time.Duration) bool {
		r.Enrol(p, via, now)
		r.Heard(p, now)
		return r.Holder(p).Pool == Established
	}
	const minute = 6000 // keys, one every 10 ms
	seats, now := 0, time.Duration(0)
	for i := range minute {
		if now += 10 * time.Millisecond; bring(peer.ID(fmt.Sprint(i)), 1, now) {
			seats++
		}
	}
	if most := savedSeats/2 + int(now/seatEvery); seats > most {
		t.Errorf("%d keys are established, want at most %d", seats, most)
	}
	if !bring("elsewhere", 2, now) {
		t.Error("the flood has cost another neighbour its seats")
	}
	bring("takes any seat that is free", 1, now)
	if bring("quiet", 1, now) || !bring("quiet", 1, now+returnAfter) {
		t.Error("a publisher that comes back must get the seat that throw-away keys cannot")
	}
	for i := range 2 * MaxEstablished {
		now += seatEvery
		bring(peer.ID(fmt.Sprint("patient", i)), 1, now)
	}
	if r.Strike("elsewhere"); !bring("next", 2, now) || bring("one too many", 2, now) {
		t.Errorf("%d are established, and one has just given up its seat", r.established)
	}
}
