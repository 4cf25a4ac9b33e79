// Command resume shows a service that is killed, misses messages, restarts, and
// handles each of them exactly once.
//
// The service saves its cursor in the same write as its work, so the two cannot
// disagree. With a database, that write is a transaction. Members hold a message for
// two minutes by default: for longer outages, see [gossip.WithRetention].
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// A ledger is all that outlives the service: its work, and how far that goes.
type ledger struct {
	Orders []string
	Cursor gossip.Cursor
}

// load returns an empty ledger if there is none yet.
func load(path string) (l ledger, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return l, err
	}
	err = json.Unmarshal(data, &l)
	return l, err
}

// save renames a synced file into place, so a crash leaves the old ledger or the new.
func (l ledger) save(path string) error {
	file, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	if err := errors.Join(json.NewEncoder(file).Encode(l), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// serve is one life of the service. It dies without a goodbye after the order named
// last, and calls live when it has no past left to read.
func serve(ctx context.Context, path string, contact host.Host, last string, live func() error) error {
	state, err := load(path)
	if err != nil {
		return err
	}
	fmt.Printf("service: starts with %d orders in its ledger\n", len(state.Orders))
	h, topic, err := join(via(contact), gossip.WithResume(state.Cursor)) // A nil cursor is a fresh start.
	if err != nil {
		return err
	}
	defer h.Close()
	sub, err := topic.Subscribe()
	if err != nil {
		return err
	}
	if state.Cursor == nil {
		// Even a crash before the first order must leave a place to go on from.
		state.Cursor = sub.Cursor()
		if err := errors.Join(state.save(path), live()); err != nil {
			return err
		}
	}

	for event, err := range sub.Events(ctx) {
		if err != nil {
			return err
		}
		switch e := event.(type) {
		case *gossip.Message:
			state = ledger{Orders: append(state.Orders, string(e.Data)), Cursor: sub.Cursor()}
			if err := state.save(path); err != nil {
				return err
			}
			fmt.Printf("service: handled %q\n", e.Data)
			if string(e.Data) == last {
				fmt.Println("service: goes down")
				return nil
			}
		case *gossip.CaughtUp:
			fmt.Println("service: caught up")
			if err := live(); err != nil {
				return err
			}
		case *gossip.Gap: // A real service would fetch a snapshot, and go on.
			return fmt.Errorf("missed %d orders: %v", e.Count, e.Reason)
		}
	}
	return gossip.ErrClosed
}

func run(ctx context.Context, path string) error {
	// This member confirms the shop's orders while the service is down.
	member, memberTopic, err := join()
	if err != nil {
		return err
	}
	defer member.Close()
	defer runtime.KeepAlive(memberTopic) // A handle that is dropped leaves the topic.
	shop, shopTopic, err := join(via(member))
	if err != nil {
		return err
	}
	defer shop.Close()

	var placed []string
	order := func(items ...string) error {
		for _, item := range items {
			if err := shopTopic.Publish(ctx, []byte(item)); err != nil {
				return err
			}
		}
		placed = append(placed, items...)
		fmt.Printf("shop:    orders %q\n", items)
		return shopTopic.Flush(ctx)
	}

	// The service dies with the milk unread, and is not there for the rice and the salt.
	if err := serve(ctx, path, member, "jam", func() error { return order("tea", "jam", "milk") }); err != nil {
		return err
	}
	if err := order("rice", "salt"); err != nil {
		return err
	}
	if err := serve(ctx, path, member, "figs", func() error { return order("figs") }); err != nil {
		return err
	}

	saved, err := load(path)
	if err != nil {
		return err
	}
	if !slices.Equal(saved.Orders, placed) {
		return fmt.Errorf("the shop ordered %q, but the ledger has %q", placed, saved.Orders)
	}
	fmt.Printf("the ledger has each order once: %q\n", saved.Orders)
	return nil
}

// join starts a host with a new identity, and enters the topic. Closing the host ends its node.
func join(opts ...gossip.TopicOption) (host.Host, *gossip.Topic, error) {
	h, err := libp2p.New(libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"))
	if err != nil {
		return nil, nil, err
	}
	node, err := gossip.New(h)
	if err != nil {
		return nil, nil, errors.Join(err, h.Close())
	}
	topic, err := node.Join("orders", opts...)
	if err != nil {
		return nil, nil, errors.Join(err, h.Close())
	}
	return h, topic, nil
}

func via(h host.Host) gossip.TopicOption { return gossip.WithBootstrap(*host.InfoFromHost(h)) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	dir, err := os.MkdirTemp("", "gossip-resume-")
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(run(ctx, filepath.Join(dir, "ledger.json")), os.RemoveAll(dir)); err != nil {
		log.Fatal(err)
	}
}
