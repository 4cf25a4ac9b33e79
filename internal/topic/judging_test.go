package topic

import (
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

func TestMessagesThatWaitForTheRateLimitCannotShutOthersOut(t *testing.T) {
	const size = 64 << 10
	s := newScript(t, func(c *Config) {
		c.MaxMessageSize, c.HistoryBytes, c.Rate = size, 1<<20, judge.Rate{Messages: 10, Bytes: 100}
	}, "good")
	send := func(via peer.ID, from batch.Source, seq uint64, size int, at time.Time) {
		b := s.message(from, seq, size)
		b.Time = at.UnixNano()
		s.hear(via, wire.Data{Batch: b, Start: wire.Start{Seq: 1}})
	}
	quiet := batch.Source{Publisher: "quiet", Epoch: 1}
	send("good", quiet, 1, 10, s.time())
	for i := range 80 { // Each new link has a new quota, and each new key a new limit.
		s.meet("bad", time.Minute)
		key := batch.Source{Publisher: peer.ID(fmt.Sprint("key", i)), Epoch: 1}
		send("bad", key, 1, size, s.time().Add(-time.Hour))
		send("bad", key, 2, size, s.time())
		s.fail("bad")
		s.pass(50 * time.Millisecond)
	}
	before := s.Stats().Delivered
	send("good", quiet, 2, 10, s.time())
	if s.Stats().Delivered != before+1 {
		t.Errorf("an honest message is shut out by %d bytes that wait", s.tree.Buffered())
	}
}
