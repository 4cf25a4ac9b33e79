package main

import (
	"context"
	"fmt"
	"iter"
	"sync"
	"time"

	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
)

// slowShutdown is when a shutdown has taken long enough to deserve a word.
const slowShutdown = time.Second

// topic is what plain and bridged topics have in common.
type topic interface {
	Publish(context.Context, []byte, ...gossip.PublishOption) error
	Neighbors() []peer.ID
	WaitNeighbors(context.Context, int) error
}

// subscription is what their subscriptions have in common.
type subscription interface {
	Events(context.Context) iter.Seq2[gossip.Event, error]
	Close()
}

// session is a host whose node is in one topic.
type session struct {
	console   *console
	host      host.Host
	circuits  circuits
	node      *gossip.Node
	registry  *prometheus.Registry
	name      string
	private   bool
	topic     topic
	bridged   *bridge.Topic // the same as topic, if it is bridged
	subscribe func() (subscription, error)

	// The helpers report on peers and serve metrics until ctx ends.
	helpers sync.WaitGroup
	ctx     context.Context
	cancel  context.CancelFunc
}

// startSession joins a topic as the flags say. The caller must close the session.
func startSession(cmd *cobra.Command, flags *nodeFlags, name string, opts ...gossip.TopicOption) (*session, error) {
	s := &session{console: newConsole(cmd.ErrOrStderr()), registry: prometheus.NewRegistry(), name: name}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if err := s.start(flags, opts); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) start(flags *nodeFlags, opts []gossip.TopicOption) error {
	peers, err := parsePeers("--peer", flags.peers)
	if err != nil {
		return err
	}
	addrs, err := parseListen(flags.listen)
	if err != nil {
		return err
	}
	if s.private = flags.secretFile != ""; s.private {
		secret, err := readSecret(flags.secretFile)
		if err != nil {
			return fmt.Errorf("--secret: %w", err)
		}
		opts = append(opts, gossip.WithSecret(secret))
	}
	key, err := loadKey(flags.keyFile)
	if err != nil {
		return fmt.Errorf("--key: %w", err)
	}

	hostMetrics := libp2p.DisableMetrics()
	if flags.metrics != "" {
		hostMetrics = libp2p.PrometheusRegisterer(s.registry)
	}
	if s.host, err = newHost(libp2p.Identity(key), hostMetrics, s.circuits.hostOptions()); err != nil {
		return err
	}
	if s.node, err = gossip.New(s.host, gossip.WithLimitedConns()); err != nil {
		return err
	}
	if err := s.listen(addrs); err != nil {
		return err
	}
	if flags.metrics != "" {
		if err := s.serveMetrics(flags.metrics); err != nil {
			return err
		}
	}
	if err := s.join(flags.bridged, append(opts, gossip.WithBootstrap(peers...))); err != nil {
		return usageError{err} // Join needs no network, so the name is at fault
	}
	printAddrs(s.console, s.host)
	for _, p := range peers {
		s.helpers.Go(func() { s.checkMember(p) })
	}
	return nil
}

func (s *session) join(bridged bool, opts []gossip.TopicOption) error {
	if bridged {
		t, err := bridge.Join(s.host, s.node, s.name, opts...)
		s.topic, s.bridged = t, t
		s.subscribe = func() (subscription, error) { return t.Subscribe() }
		return err
	}
	t, err := s.node.Join(s.name, opts...)
	s.topic = t
	s.subscribe = func() (subscription, error) { return t.Subscribe() }
	return err
}

// shutdown ends the node gracefully, unless force ends first.
func (s *session) shutdown(force context.Context) error {
	defer s.noteIfSlow("waiting for neighbors to confirm")()
	return s.node.Shutdown(force)
}

// noteIfSlow says what we are doing, unless done is called soon.
func (s *session) noteIfSlow(what string) (done func()) {
	timer := time.AfterFunc(slowShutdown, func() { s.console.printf("%s; Ctrl-C twice gives up", what) })
	return func() { timer.Stop() }
}

// close releases everything, whether or not shutdown has run.
func (s *session) close() {
	s.cancel()
	s.helpers.Wait()
	if s.node != nil {
		s.node.Close()
	}
	if s.host != nil {
		s.host.Close()
	}
}
