package history

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
)

// publish stores one message, and makes it evictable.
func publish(s *Store, l *Log, seq uint64, at time.Duration) {
	s.Append(l, &batch.Batch{Header: batch.Header{First: seq, Count: 1}}, "", at, at)
	s.Unpin(l, seq, at)
}

func TestShareBracketsTheTruthWhateverIsEvictedOrSkipped(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var s Store
		var l Log
		born := []time.Duration{0} // by seq
		for seq := range rapid.Uint64Range(0, 4*maxRuns).Draw(t, "messages") {
			at := born[seq] + rapid.SampledFrom([]time.Duration{0, 1, 2, 50}).Draw(t, "silence")
			switch born = append(born, at); rapid.IntRange(0, 5).Draw(t, "fate") {
			case 0:
				l.Skip(seq+1, born[seq], at)
			case 1:
				publish(&s, &l, seq+1, at)
				s.Expire(at)
			default:
				publish(&s, &l, seq+1, at)
			}
		}
		if len(l.times) > maxRuns {
			t.Fatalf("%d runs", len(l.times))
		}
		first := uint64(1)
		for since := range born[len(born)-1] + 2 {
			for first < uint64(len(born)) && born[first] < since {
				first++
			}
			share := l.ShareSince(since)
			if share.Maybe > first || share.Sure < first || share.Sure > 1 && share.Prior < born[share.Sure-1] {
				t.Fatalf("since %d the first is %d, and the share %+v", since, first, share)
			}
		}
	})
}

func TestJoinInALongSilenceIsPlacedExactlyAfterThePayloadsAreGone(t *testing.T) {
	var s Store
	var l Log
	for i := range uint64(1000) {
		publish(&s, &l, i+1, time.Duration(i/100)*time.Hour+time.Duration(i%100)*time.Second)
	}
	s.Expire(l.Latest())
	want := Share{Maybe: 301, Sure: 301, Born: 3 * time.Hour, Prior: 2*time.Hour + 99*time.Second}
	if got := l.ShareSince(150 * time.Minute); got != want || s.Bytes() != 0 {
		t.Errorf("got %+v with %d bytes held, want %+v", got, s.Bytes(), want)
	}
	if got := l.ShareSince(3*time.Hour + 50*time.Second); got.Maybe != 302 || got.Sure != 401 {
		t.Errorf("a join within a burst has the share %+v, want the rest of the burst in doubt", got)
	}
}

func TestMessagesBeforeOurOwnShareAreInDoubtOnlyForOlderMembers(t *testing.T) {
	var s Store
	var l Log
	l.Skip(9, Unknown, time.Minute)
	for seq := uint64(10); seq < 100; seq++ {
		publish(&s, &l, seq, time.Hour+time.Duration(seq))
	}
	s.Expire(l.Latest())
	for since, maybe := range map[time.Duration]uint64{time.Second: 1, 2 * time.Minute: 10} {
		if got := l.ShareSince(since); got.Maybe != maybe || got.Sure != 10 {
			t.Errorf("since %v: %+v", since, got)
		}
	}
}
