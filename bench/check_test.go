package main

import (
	"bytes"
	"context"
	"testing"
	"testing/synctest"

	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// meddler is a real member that holds its messages back, and then publishes
// what meddle makes of them.
type meddler struct {
	member
	held   [][]byte
	meddle func([][]byte) [][]byte
}

func (m *meddler) publish(ctx context.Context, data []byte) error {
	if m.held = append(m.held, bytes.Clone(data)); len(m.held) < 3 {
		return nil
	}
	for _, payload := range m.meddle(m.held) {
		if err := m.member.publish(ctx, payload); err != nil {
			return err
		}
	}
	return nil
}

func TestCheckCatchesWhatIsNotOnceAndInOrder(t *testing.T) {
	type payloads = [][]byte
	for _, tc := range []struct {
		name          string
		meddle        func(payloads) payloads
		want          faults
		voidGossipsub bool
	}{
		{"untouched", func(p payloads) payloads { return p }, faults{}, false},
		{"last lost", func(p payloads) payloads { return p[:2] }, faults{lost: 1}, true},
		{"first lost", func(p payloads) payloads { return p[1:] }, faults{lost: 1, overtook: 2}, true},
		{"repeated", func(p payloads) payloads { return append(p, p[1]) }, faults{repeated: 1}, false},
		{"repeat in place of a loss", func(p payloads) payloads { return payloads{p[0], p[1], p[1]} }, faults{lost: 1, repeated: 1}, true},
		{"swapped", func(p payloads) payloads { return payloads{p[0], p[2], p[1]} }, faults{overtook: 1}, false},
		{"swapped and repeated", func(p payloads) payloads { return payloads{p[2], p[2], p[0], p[1], p[2]} }, faults{overtook: 1, repeated: 2}, false},
		{"truncated", func(p payloads) payloads { return payloads{p[0], p[1], p[2][:5]} }, faults{lost: 1, damaged: 1}, true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				members := bare.join(t, connectedHosts(testutil.NewNetwork(t, testutil.Simnet), 2, 0))
				members[0] = &meddler{member: members[0], meddle: tc.meddle}
				s := watch(t, kindBare, members, 64)
				for range 3 {
					s.sendNow(0)
				}
				if drained := s.drain(); drained != (tc.want.lost == 0) {
					t.Errorf("drain returned %v", drained)
				}
				synctest.Wait()
				if got := s.faults(); got != tc.want {
					t.Errorf("got faults %q, want %q", got, tc.want)
				}
				for _, sys := range []system{ours, gossipsubDefaults} {
					rates := series{system: sys}
					rates.add(sample{faults: s.faults()}, false)
					want := tc.voidGossipsub || sys.kind == kindOurs && tc.name != "untouched"
					if void := rates.void != ""; void != want {
						t.Errorf("%s: void is %v, want %v", sys.name, void, want)
					}
				}
			})
		})
	}
}
