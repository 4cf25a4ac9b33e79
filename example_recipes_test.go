package gossip_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// loopbackNode returns a node on a new host. Closing the host ends the node.
func loopbackNode(opts ...gossip.Option) (*gossip.Node, host.Host) {
	h := check(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
	return check(gossip.New(h, opts...)), h
}

// A service stops gracefully on the first signal, and at once on the second.
func ExampleNode_Shutdown() {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	defer signal.Stop(signals)

	node, h := loopbackNode()
	defer h.Close()
	sub := check(check(node.Join("jobs")).Subscribe())
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		// The loop ends after Shutdown, once it has had every message that came.
		for event, err := range sub.Events(context.Background()) {
			if m, ok := check(event, err).(*gossip.Message); ok {
				fmt.Printf("%q\n", m.Data)
			}
		}
	}()

	<-signals
	ctx, force := context.WithCancel(context.Background())
	defer force()
	go func() {
		select {
		case <-signals:
			force()
		case <-ctx.Done():
		}
	}()
	if err := node.Shutdown(ctx); err != nil {
		log.Print(err) // It counts the messages that no neighbour confirmed.
	}
	select {
	case <-drained:
	case <-ctx.Done():
	}
}

// A reader that builds its state from updates fetches a snapshot after a gap, and
// then skips the updates that the snapshot includes.
func ExampleGap() {
	ctx := context.Background()
	type state struct{ seq, total uint64 }

	// This reader keeps so little that it is sure to fall behind.
	reader, readerHost := loopbackNode(gossip.WithMaxMessageSize(64))
	defer readerHost.Close()
	sub := check(check(reader.Join("sums", gossip.WithHistory(time.Minute, 2048))).Subscribe())

	writer, writerHost := loopbackNode()
	defer writerHost.Close()
	topic := check(writer.Join("sums", gossip.WithBootstrap(*host.InfoFromHost(readerHost))))
	var original state
	add := func(n uint64) {
		original = state{original.seq + 1, original.total + n}
		if err := errors.Join(topic.Publish(ctx, strconv.AppendUint(nil, n, 10)), topic.Flush(ctx)); err != nil {
			log.Fatal(err)
		}
	}
	for n := range uint64(20) {
		add(n)
	}

	var replica state
	for event, err := range sub.Events(ctx) {
		switch e := check(event, err).(type) {
		case *gossip.Gap:
			replica = original // A real reader asks e.From, by a protocol of its own.
			fmt.Printf("%v, so resynced to %+v\n", e.Reason, replica)
		case *gossip.Message:
			if e.Seq == original.seq && e.Seq == replica.seq {
				add(1000) // The reader has caught up, and the writer goes on.
			}
			if e.Seq > replica.seq {
				replica = state{e.Seq, replica.total + check(strconv.ParseUint(string(e.Data), 10, 64))}
				fmt.Printf("updated to %+v\n", replica)
				return
			}
		}
	}
	// Output:
	// lagged, so resynced to {seq:20 total:190}
	// updated to {seq:21 total:1190}
}

// A signature does not expire, so a recorded message can be replayed to a node that
// does not remember its publisher. Refuse by the signed time if that matters.
func ExampleWithValidator() {
	// Allow for the history's age, the longest replay, and the error of the clocks.
	const maxAge, maxSkew = 5 * time.Minute, time.Minute
	fresh := func(_ context.Context, m *gossip.Message) error {
		if age := time.Since(m.Time); age > maxAge || age < -maxSkew {
			return errors.New("message is not from the present")
		}
		return nil
	}

	ctx := context.Background()
	node, h := loopbackNode()
	defer h.Close()
	topic := check(node.Join("orders", gossip.WithValidator(fresh)))
	fmt.Println(topic.Publish(ctx, []byte("buy")))
	fmt.Println(fresh(ctx, &gossip.Message{Time: time.Now().Add(-time.Hour)}))
	// Output:
	// <nil>
	// message is not from the present
}

// A block is parsed once, waits for its parent, and is delivered once however many publish it.
func ExampleWithMessageID() {
	var tip atomic.Uint64
	validate := func(_ context.Context, m *gossip.Message) error {
		height, err := strconv.ParseUint(string(m.Data), 10, 64)
		switch {
		case err != nil:
			return fmt.Errorf("%w: %w", gossip.ErrInvalid, err)
		case height > tip.Load()+1:
			return gossip.ErrLater
		}
		tip.CompareAndSwap(height-1, height)
		m.ValidatorData = height
		return nil
	}
	id := func(m *gossip.Message) string { return fmt.Sprint(m.ValidatorData) }

	ctx := context.Background()
	reader, readerHost := loopbackNode()
	defer readerHost.Close()
	sub := check(check(reader.Join("blocks", gossip.WithValidator(validate), gossip.WithMessageID(id))).Subscribe())

	miner, minerHost := loopbackNode()
	defer minerHost.Close()
	topic := check(miner.Join("blocks", gossip.WithBootstrap(*host.InfoFromHost(readerHost))))
	for _, block := range []string{"2", "1", "1", "3"} {
		if err := topic.Publish(ctx, []byte(block)); err != nil {
			log.Fatal(err)
		}
	}
	defer topic.Leave(ctx) //nolint:errcheck // The reader has had everything by then.

	for event, err := range sub.Events(ctx) {
		if m, ok := check(event, err).(*gossip.Message); ok {
			if fmt.Println("block", m.ValidatorData); m.Seq == 4 {
				return
			}
		}
	}
	// Output:
	// block 2
	// block 1
	// block 3
}
