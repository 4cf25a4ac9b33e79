package e2e

import (
	"slices"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/crypto"
	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/gate"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
	"github.com/golibp2pgossip/go-libp2p-gossip/testutil"
)

// beyondBudget is how many checks a test asks for after the free ones. They take two seconds.
const beyondBudget = 1000

// timeToHandle returns how long the node takes over messages.
func timeToHandle(r *rogue, messages ...wire.Message) time.Duration {
	start := time.Now()
	r.say(messages...)
	return time.Since(start)
}

// foreignRecords returns more good records than a stream remembers.
func foreignRecords(r *rogue) (contacts []wire.Contact) {
	for range 100 {
		key, _, err := crypto.GenerateEd25519Key(nil)
		must(r.t, err)
		id, err := peer.IDFromPrivateKey(key)
		must(r.t, err)
		c, err := wire.SealRecord(key, peer.AddrInfo{ID: id, Addrs: r.Info().Addrs})
		must(r.t, err)
		contacts = append(contacts, c)
	}
	return contacts
}

func TestFruitlessSignatureChecksAreRationedAcrossStreams(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, testutil.WithLatency(nearby, nearby), withoutTimeouts())
		victim, friend := linkedPair(t, net)
		p := newScriptedPeer(t, net)
		r := rogueNeighbor(t, p, victim.Node)
		first, direct := r.Batch(topicName, 1, nil), r.Batch(topicName, 1, nil)
		direct.Direct = true
		r.sign(&direct.Header)
		early := wire.Data{Batch: r.Batch(topicName, 5, nil)}
		r.say(wire.Data{Batch: first}, wire.Data{Batch: direct}, early)

		if took := timeToHandle(r, slices.Repeat([]wire.Message{early}, gate.FreeChecks-10)...); took > 100*time.Millisecond {
			t.Errorf("the free checks took %v", took)
		}
		r.say(slices.Repeat([]wire.Message{early}, 100)...)
		// Each of these makes one check, so the time says how many the node does in a second.
		expectRationed := func(what string, count int, say func()) {
			t.Helper()
			start := time.Now()
			say()
			if took, want := time.Since(start), time.Duration(count)*gate.CheckEvery; took < want*8/10 || took > want*12/10 {
				t.Errorf("%d checks of %s took %v, want about %v", count, what, took, want)
			}
		}
		repeat := func(what string, m wire.Message) {
			t.Helper()
			expectRationed(what, beyondBudget, func() { r.say(slices.Repeat([]wire.Message{m}, beyondBudget)...) })
		}
		repeat("an early batch", early)
		repeat("a direct batch", wire.Data{Batch: direct})
		repeat("a scout", wire.Scout{Header: &first.Header})
		repeat("a lack", wire.Lack{Header: &first.Header})

		r.vanish()
		r = rogueStranger(t, p, victim.Node)
		repeat("a stranger's batch, on a new stream", early)

		var walks []wire.Message
		for _, c := range foreignRecords(r) {
			walks = append(walks, wire.ForwardJoin{Joiner: c})
		}
		expectRationed("records for a strange topic", beyondBudget, func() {
			must(t, r.write("elsewhere", slices.Repeat(walks, beyondBudget/len(walks))...))
			r.say()
		})

		check := stopwatch(t, transport)
		stillTalk(t, victim, friend)
		check("honest traffic", 100*time.Millisecond)
	})
}

func TestPeerThatBringsNewsIsNeverSlowed(t *testing.T) {
	onSimnet(t, func(t *testing.T, transport testutil.Transport) {
		net := newNetwork(t, transport, testutil.WithLatency(nearby, nearby))
		victim := join(t, net.AddNode())
		r := rogueNeighbor(t, newScriptedPeer(t, net), victim.Node)
		// The worst that an honest neighbour does: the newest first, a hole filled last, and each batch twice.
		const count = gate.FreeChecks + beyondBudget
		messages := []wire.Message{wire.Scout{Header: &r.Batch(topicName, count, nil).Header, Start: wire.Start{Seq: 1}}}
		for seq := range uint64(count - 1) {
			d := wire.Data{Batch: r.Batch(topicName, seq+2, nil)}
			messages = append(messages, d, d)
		}
		if took := timeToHandle(r, append(messages, wire.Data{Batch: r.Batch(topicName, 1, nil)})...); took > 200*time.Millisecond {
			t.Errorf("%d batches took %v", count, took)
		}
		must(t, victim.hear(soon(t), r.id(), count))
		victim.expectNoGap(t)
	})
}
