package main

import (
	"context"
	"fmt"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/p2p/transport/tcp"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/disk"
)

const topicName = "bench"

// withMember runs f in the topic, on a new host.
func withMember(nodeOpts []gossip.Option, opts []gossip.TopicOption, f func(host.Host, *gossip.Topic) error) error {
	h, err := libp2p.New(libp2p.Transport(tcp.NewTCPTransport), libp2p.ListenAddrStrings("/ip4/127.0.0.1/tcp/0"), libp2p.DisableRelay())
	if err != nil {
		return err
	}
	defer h.Close()
	node, err := gossip.New(h, nodeOpts...)
	if err != nil {
		return err
	}
	defer node.Close()
	topic, err := node.Join(topicName, opts...)
	if err != nil {
		return err
	}
	if err := f(h, topic); err != nil {
		return err
	}
	return topic.Leave(context.Background())
}

// throughKeeper times f on a member that has just joined through a keeper of the folder.
func throughKeeper(dir string, f func(*gossip.Topic) error, opts ...gossip.TopicOption) (took time.Duration, err error) {
	store, err := disk.Open(dir)
	if err != nil {
		return 0, err
	}
	defer store.Close()
	keeping := []gossip.TopicOption{gossip.WithRetention(time.Hour, 8<<30)}
	err = withMember([]gossip.Option{gossip.WithStore(store)}, keeping, func(keeper host.Host, _ *gossip.Topic) error {
		return withMember(nil, append(opts, gossip.WithBootstrap(*host.InfoFromHost(keeper))), func(_ host.Host, topic *gossip.Topic) error {
			start := time.Now()
			defer func() { took = time.Since(start) }()
			return f(topic)
		})
	})
	return took, err
}

func storeOurs(ctx context.Context, dir string, count int) (time.Duration, error) {
	return throughKeeper(dir, func(topic *gossip.Topic) error {
		payload := payloads()
		for i := range count {
			if err := topic.Publish(ctx, payload(i)); err != nil {
				return err
			}
		}
		return topic.Flush(ctx)
	}, gossip.WithDurable(), gossip.WithPublishOnly())
}

func replayOurs(ctx context.Context, dir string, count int) (time.Duration, error) {
	return throughKeeper(dir, func(topic *gossip.Topic) error {
		sub, err := topic.Subscribe()
		for i := 0; i < count && err == nil; {
			var event gossip.Event
			switch event, err = sub.Next(ctx); e := event.(type) {
			case *gossip.Message:
				err, i = expect(e.Data, i), i+1
			case *gossip.Gap, *gossip.CaughtUp:
				err = fmt.Errorf("%#v after %d messages", e, i)
			}
		}
		return err
	}, gossip.WithReplay(time.Hour))
}
