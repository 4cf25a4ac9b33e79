package interop

import (
	"bytes"
	"flag"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

var churnRounds = flag.Int("churn", 12, "how many faults TestJSClientLosesAndRepeatsNothingUnderChurn plays")

func TestJSClientLosesAndRepeatsNothingUnderChurn(t *testing.T) {
	t.Parallel()
	hosts := newLeafNetwork(t, testutil.WebSocket)
	members := newMembers(t, hosts, 4)
	bootstrap := make([]string, len(members))
	for i, m := range members {
		bootstrap[i] = addrOf(m)
	}
	l := launchClient(t, fields{"browser": true})
	l.do("join", fields{"peers": bootstrap, "unread": true})
	l.do("wait", fields{"neighbors": 2})

	published, read, unread := map[peer.ID]int{}, map[peer.ID]int{}, 0
	publish := func() {
		for range 1 + rand.IntN(40) {
			m := members[rand.IntN(len(members))]
			m.publish(strconv.Itoa(published[m.ID()]) + " " + weighty[:rand.IntN(2)*rand.IntN(len(weighty))])
			published[m.ID()]++
			unread++
		}
	}
	take := func(count int) {
		l.do("read", fields{"count": count})
		for unread -= count; count > 0; {
			e := l.next("message")
			if e.Type == "caught-up" {
				continue
			}
			if want := strconv.Itoa(read[e.From]) + " "; !bytes.HasPrefix(e.Data, []byte(want)) {
				t.Fatalf("the client got a %s (%s) %.10q from %s, want message %s", e.Type, e.Reason, e.Data, e.From, want)
			}
			read[e.From]++
			count--
		}
	}
	for range *churnRounds {
		publish()
		switch rand.IntN(3) {
		case 0:
			l.do("abort", nil)
		case 1:
			for _, m := range members {
				m.ResetPeer(l.info.ID)
			}
		case 2:
			cursor := l.do("cursor", nil).Cursor
			l.do("leave", fields{"timeout": rand.IntN(20)})
			publish()
			l.do("join", fields{"peers": bootstrap, "unread": true, "resume": cursor})
		}
		publish()
		take(1 + rand.IntN(unread-1))
	}
	take(unread)
}
