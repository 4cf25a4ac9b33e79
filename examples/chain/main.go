// Command chain shows a validator at work on a chain of blocks. A forged block is
// rejected and counts against its publisher, a block that overtakes its parent waits
// for it, and a block that two miners publish is delivered once.
package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log"
	"slices"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

type block struct {
	Height int
	Parent string // its hash
	Text   string
}

var genesis = block{Text: "genesis"}

func (b block) encode() []byte         { return check(json.Marshal(b)) }
func (b block) hash() string           { return fmt.Sprintf("%x", sha256.Sum256(b.encode())) }
func (b block) next(text string) block { return block{b.Height + 1, b.hash(), text} }

// A chain is the blocks that one member knows. Validators run concurrently, hence the lock.
type chain struct {
	mu      sync.Mutex
	heights map[string]int // by hash
}

// validate judges each message before it is delivered or relayed.
func (c *chain) validate(_ context.Context, m *gossip.Message) error {
	var b block
	if err := json.Unmarshal(m.Data, &b); err != nil {
		return fmt.Errorf("%w: %w", gossip.ErrInvalid, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	parent, known := c.heights[b.Parent]
	switch {
	case !known: // Nobody's fault. It is judged again when another block is accepted.
		return gossip.ErrLater
	case b.Height != parent+1: // No honest member sends this, whatever it knows.
		return fmt.Errorf("%w: height %d follows %d", gossip.ErrInvalid, b.Height, parent)
	}
	c.heights[b.hash()] = b.Height
	m.ValidatorData = b // Readers need not parse it again.
	return nil
}

// following returns the options of an honest member that starts with these blocks.
func following(known ...block) []gossip.TopicOption {
	c := &chain{heights: make(map[string]int)}
	for _, b := range known {
		c.heights[b.hash()] = b.Height
	}
	id := func(m *gossip.Message) string { return m.ValidatorData.(block).hash() }
	return []gossip.TopicOption{gossip.WithValidator(c.validate), gossip.WithMessageID(id)}
}

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	one := genesis.next("alice pays bob")
	two := one.next("bob pays carol")
	three := two.next("carol pays dave")

	reader := join("reader", following(genesis)...)
	defer reader.close()
	sub := check(reader.topic.Subscribe())
	via := gossip.WithBootstrap(*host.InfoFromHost(reader.host))

	// Mallory has no validator, or her own Publish would refuse this.
	mallory := join("mallory", via)
	defer mallory.close()
	mallory.publish(ctx, block{Height: 99, Parent: genesis.hash(), Text: "all pay mallory"})
	gap, ok := next(ctx, sub).(*gossip.Gap)
	expect(ok && gap.From == mallory.host.ID(), "the forged block was not rejected")
	fmt.Printf("reader: %d block of mallory's was %v\n", gap.Count, gap.Reason)
	expect(slices.ContainsFunc(reader.topic.Standings(), func(s gossip.Standing) bool {
		return s.Peer == gap.From && s.Invalid > 0
	}), "the forgery cost mallory nothing")
	fmt.Println("reader: that counts against her standing")

	// Bob has block 1 before the swarm does, so his block 2 overtakes it.
	bob := join("bob", append(following(genesis, one), via)...)
	defer bob.close()
	bob.publish(ctx, two)
	for reader.stats().Deferred == 0 {
		expect(ctx.Err() == nil, "block 2 did not wait for its parent")
		time.Sleep(10 * time.Millisecond)
	}
	fmt.Printf("reader: %d block waits for its parent\n", reader.stats().Deferred)

	read := func(want block) {
		m, ok := next(ctx, sub).(*gossip.Message)
		expect(ok && m.ValidatorData == want, fmt.Sprint("block ", want.Height, " was not next"))
		got := m.ValidatorData.(block)
		fmt.Printf("reader: block %d, %q\n", got.Height, got.Text)
	}
	alice := join("alice", append(following(genesis), via)...)
	defer alice.close()
	alice.publish(ctx, one)
	read(one)
	read(two)

	bob.publish(ctx, one) // The same ID, from another publisher.
	bob.publish(ctx, three)
	read(three)
	fmt.Printf("reader: %d repeat was hidden\n", reader.stats().Repeats)
}

// next returns the next message or gap.
func next(ctx context.Context, sub *gossip.Subscription) gossip.Event {
	for {
		switch event := check(sub.Next(ctx)); event.(type) {
		case *gossip.Message, *gossip.Gap:
			return event
		}
	}
}

type member struct {
	name  string
	host  host.Host
	node  *gossip.Node
	topic *gossip.Topic
}

func join(name string, opts ...gossip.TopicOption) *member {
	h := check(libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0")))
	node := check(gossip.New(h))
	return &member{name, h, node, check(node.Join("blocks", opts...))}
}

func (m *member) publish(ctx context.Context, b block) {
	fmt.Printf("%s: publishes block %d\n", m.name, b.Height)
	if err := m.topic.Publish(ctx, b.encode()); err != nil {
		log.Fatal(err)
	}
}

func (m *member) close() {
	m.node.Close()
	m.host.Close()
}

func (m *member) stats() gossip.TopicStats { return m.node.Stats().PerTopic["blocks"] }

func expect(ok bool, otherwise string) {
	if !ok {
		log.Fatal(otherwise)
	}
}

func check[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
