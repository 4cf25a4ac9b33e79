package standing

import (
	"fmt"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
)

func TestBrokenPromisesNeverShunAndALongRecordBuysLittle(t *testing.T) {
	var b Book
	for range 100_000 {
		b.Kept(0, "p", 0)
	}
	broken := 0
	for ; b.Of(0, "p").Score() > 0; broken++ {
		b.Broken(0, "p")
	}
	for range 100_000 {
		b.Broken(0, "p")
	}
	if score := b.Of(0, "p").Score(); broken < 2 || broken > 5 || score <= Shunned || score > -0.9 {
		t.Fatalf("%d broken promises undo the record, and many give %v", broken, score)
	}
}

func TestInvalidMessagesShunForSomeMinutesIfTheyGoOn(t *testing.T) {
	var b Book
	for i := range tolerance + 1 {
		if b.Of(0, "p").Score() == Shunned {
			t.Fatalf("shunned for %d", i)
		}
		b.Invalid(0, "p")
	}
	if b.Of(halfLife, "p").Score() != Shunned || b.Of(2*halfLife, "p").Score() == Shunned {
		t.Fatalf("the record is %+v", b.Of(0, "p"))
	}
}

func TestInventedPeersPushOutNoNeighborOrOpinion(t *testing.T) {
	b := Book{Linked: func(p peer.ID) bool { return p == "neighbour" }}
	b.Kept(0, "neighbour", time.Second)
	b.SetOpinion(0, "friend", 0.01)
	for i := range 10 * MaxPeers {
		b.Invalid(0, peer.ID(fmt.Sprint(i)))
	}
	if n := len(b.All(0)); n != MaxPeers+1 || b.Of(0, "neighbour").Delay != time.Second || b.Of(0, "friend").Opinion == 0 {
		t.Fatalf("%d records, with %+v and %+v", n, b.Of(0, "neighbour"), b.Of(0, "friend"))
	}
}

func TestOpinionsAreBounded(t *testing.T) {
	var b Book
	for i := range MaxOpinions + 1 {
		if taken := b.SetOpinion(0, peer.ID(fmt.Sprint(i)), 1); taken != (i < MaxOpinions) {
			t.Fatalf("opinion %d: %v", i, taken)
		}
	}
	if !b.SetOpinion(0, "0", 0) || !b.SetOpinion(0, "new", Shunned) || b.Of(time.Hour, "new").Score() != Shunned {
		t.Fatal("an opinion that is taken back leaves no room, or one fades")
	}
}

func TestOnlyAPeerThatDidNextToNothingIsForgottenWhenItGoes(t *testing.T) {
	var b Book
	b.Kept(0, "passer-by", 0)
	b.Broken(0, "withholder")
	for _, p := range []peer.ID{"passer-by", "withholder", "stranger"} {
		b.Parted(0, p)
	}
	if all := b.All(0); len(all) != 1 || b.Of(0, "withholder").Broken != 1 {
		t.Fatalf("%+v", all)
	}
}

func TestFadedRecordsGoUnlessLinkedOrJudgedByTheApplication(t *testing.T) {
	b := Book{Linked: func(p peer.ID) bool { return p == "neighbour" }}
	for _, p := range []peer.ID{"gone", "neighbour", "favourite"} {
		b.Broken(0, p)
	}
	b.SetOpinion(0, "favourite", 1)
	b.Broken(time.Hour, "recent")
	b.Sweep(time.Hour)
	if all := b.All(time.Hour); len(all) != 3 || b.Of(time.Hour, "gone").Broken != 0 || b.Of(time.Hour, "recent").Broken != 1 {
		t.Fatalf("%+v", all)
	}
}
