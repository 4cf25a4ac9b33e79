package main

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ipfs/go-datastore"
	"github.com/libp2p/go-libp2p"
	"github.com/libp2p/go-libp2p/core/host"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/spf13/cobra"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/bridge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/disk"
)

// slowShutdown is when a shutdown has taken long enough to deserve a word.
const slowShutdown = time.Second

// topic is what plain and bridged topics have in common.
type topic interface {
	Publish(context.Context, []byte, ...gossip.PublishOption) error
	Neighbors() []peer.ID
	WaitNeighbors(context.Context, int) error
	StoreErr() error
}

// subscription is what their subscriptions have in common.
type subscription interface {
	Events(context.Context) iter.Seq2[gossip.Event, error]
	Cursor() gossip.Cursor
	Close()
}

// membership is one topic of a session.
type membership struct {
	name      string
	topic     topic
	bridged   *bridge.Topic // the same as topic, if it is bridged
	subscribe func() (subscription, error)
}

// session is a host whose node is in some topics.
type session struct {
	console  *console
	host     host.Host
	circuits circuits
	store    datastore.Batching // nil without --store
	node     *gossip.Node
	registry *prometheus.Registry
	private  bool

	entry       []gossip.TopicOption // the peers and the secret, which presence needs too
	hasPresence atomic.Bool          // set once topics is complete

	topics     []membership
	membership // the first, which is the only one of most commands

	// The helpers report on peers and serve metrics until ctx ends.
	helpers sync.WaitGroup
	ctx     context.Context
	cancel  context.CancelFunc
}

// startSession joins topics as the flags say. The caller must close the session.
func startSession(cmd *cobra.Command, flags *nodeFlags, names []string, opts ...gossip.TopicOption) (*session, error) {
	s := &session{console: newConsole(cmd.ErrOrStderr()), registry: prometheus.NewRegistry()}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if err := s.start(flags, names, opts); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

func (s *session) start(flags *nodeFlags, names []string, opts []gossip.TopicOption) error {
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
		s.entry = append(s.entry, gossip.WithSecret(secret))
	}
	nodeOpts := []gossip.Option{gossip.WithLimitedConns()}
	if flags.store.dir != "" {
		if s.store, err = disk.Open(flags.store.dir); err != nil {
			return err
		}
		nodeOpts, opts = append(nodeOpts, gossip.WithStore(s.store)), append(opts, flags.store.retention())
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
	if s.node, err = gossip.New(s.host, nodeOpts...); err != nil {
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
	s.entry = append(s.entry, gossip.WithBootstrap(peers...))
	opts = append(opts, s.entry...)
	for _, name := range names {
		m, err := s.join(name, flags.bridged, opts)
		if err != nil {
			return blameJoin(name, err)
		}
		s.topics = append(s.topics, m)
	}
	s.membership = s.topics[0]
	printAddrs(s.console, s.host)
	if s.store != nil {
		s.console.printf("keeping up to %v and %v of each topic in %s", flags.store.age, flags.store.size, flags.store.dir)
		s.helpers.Go(s.watchStore)
	}
	for _, p := range peers {
		s.helpers.Go(func() { s.checkMember(p) })
	}
	return nil
}

func (s *session) join(name string, bridged bool, opts []gossip.TopicOption) (membership, error) {
	if bridged {
		t, err := bridge.Join(s.host, s.node, name, opts...)
		return membership{name, t, t, func() (subscription, error) { return t.Subscribe() }}, err
	}
	t, err := s.node.Join(name, opts...)
	return membership{name, t, nil, func() (subscription, error) { return t.Subscribe() }}, err
}

// cursorError is a Join that has refused its cursor.
type cursorError struct{ error }

// blameJoin tells apart what may be at fault, given that Join needs no network.
func blameJoin(name string, err error) error {
	switch text := strings.Replace(err.Error(), fmt.Sprintf("%q", name), "", 1); {
	case strings.Contains(text, ": the store"):
		return err
	case strings.Contains(text, ": the cursor"):
		return cursorError{err}
	}
	return usageError{err}
}

// shutdown ends the node gracefully, unless force ends first. A store that still fails is an error.
func (s *session) shutdown(force context.Context) error {
	defer s.noteIfSlow("waiting for neighbors to confirm")()
	return errors.Join(s.node.Shutdown(force), s.storeErr())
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
	if s.store != nil {
		if err := s.store.Close(); err != nil {
			s.console.printf("cannot close the store: %v", err)
		}
	}
}
