package bridge

import (
	"context"
	"errors"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
)

const (
	protectionTag = "gossip:" + string(floodsubID)

	openTimeout  = 10 * time.Second
	writeTimeout = 10 * time.Second
	// Pubsub has no closing handshake. Most nodes answer our half-close with
	// their own, which shows that they have read everything; some never do.
	closeTimeout = 2 * time.Second

	minRetryDelay = 250 * time.Millisecond
	maxRetryDelay = 30 * time.Second
)

var errPeerClosed = errors.New("the peer ended the stream")

// link is one pubsub peer. Each side writes on a stream that it has opened, and
// either stream may end and be opened again without the other.
type link struct {
	gateway *Gateway
	peer    peer.AddrInfo
	named   bool // by WithPeers: we dial it, and the link outlives its streams
	ctx     context.Context
	cancel  context.CancelFunc
	wake    chan struct{} // one slot: the queue has grown
	back    chan struct{} // one slot: the peer has opened a stream, so retry now

	// The gateway's mutex guards the rest.
	inbound     network.Stream
	stopReading context.CancelFunc
	topics      map[string]bool // whether the peer subscribes to each of ours
	open        bool            // our stream has carried our subscriptions
	queue       pacedQueue
}

// addLink starts a link and its writer. The caller holds g.mu.
func (g *Gateway) addLink(p peer.AddrInfo, named bool) *link {
	l := &link{
		gateway: g,
		peer:    p,
		named:   named,
		wake:    make(chan struct{}, 1),
		back:    make(chan struct{}, 1),
		topics:  make(map[string]bool),
		queue:   pacedQueue{pace: g.config.pace},
	}
	l.ctx, l.cancel = context.WithCancel(g.running)
	g.links[p.ID] = l
	g.workers.Go(l.run)
	return l
}

// removeLink ends a link, so that nothing more is queued. The caller holds g.mu.
func (g *Gateway) removeLink(l *link) {
	if g.links[l.peer.ID] == l {
		delete(g.links, l.peer.ID)
	}
	l.cancel()
	l.scrub()
}

// enqueue never waits. The caller holds the gateway's mutex.
func (l *link) enqueue(author peer.ID, seqno uint64, frame []byte) {
	if tally := &l.gateway.tally; !l.queue.push(author, seqno, frame) {
		tally.add(&tally.Dropped.Overflowed, 1)
		return
	}
	nudge(l.wake)
}

func nudge(slot chan<- struct{}) {
	select {
	case slot <- struct{}{}:
	default:
	}
}

// scrub drops the queue. The caller holds the gateway's mutex.
func (l *link) scrub() {
	tally := &l.gateway.tally
	tally.add(&tally.Dropped.Unsent, uint64(l.queue.scrub()))
}

// run keeps a stream to the peer until the link ends, or has sent its last frame.
func (l *link) run() {
	g := l.gateway
	defer func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.removeLink(l)
	}()
	if l.named {
		g.host.ConnManager().Protect(l.peer.ID, protectionTag)
		defer g.host.ConnManager().Unprotect(l.peer.ID, protectionTag)
	}

	for delay := minRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		began := time.Now()
		err := l.feed()
		if err == nil {
			return
		}
		log.Debugw("stream to pubsub peer failed", "peer", l.peer.ID, "err", err)
		g.mu.Lock()
		l.open = false
		l.scrub()
		g.mu.Unlock()

		if time.Since(began) > maxRetryDelay {
			delay = minRetryDelay
		}
		select {
		case <-time.After(delay):
		case <-l.back:
		case <-l.ctx.Done():
			return
		case <-g.exporting.Done():
			return
		}
	}
}

// feed opens a stream and writes on it. It returns nil after the last frame.
func (l *link) feed() error {
	s, err := l.dial()
	if err != nil {
		return err
	}
	defer resetWhenDone(l.ctx, s)()

	// The peer never writes here, so a read returns only when the stream ends.
	ended := make(chan struct{})
	l.gateway.workers.Go(func() {
		defer close(ended)
		_, _ = s.Read(make([]byte, 1))
	})

	if err := l.subscribe(s); err != nil {
		return err
	}
	if err := l.drain(s, ended); err != nil {
		return err
	}
	if err := s.CloseWrite(); err != nil {
		return err
	}
	select {
	case <-ended:
	case <-time.After(closeTimeout):
	}
	return nil
}

func (l *link) dial() (network.Stream, error) {
	g := l.gateway
	ctx, cancel := context.WithTimeout(l.ctx, openTimeout)
	defer cancel()
	defer context.AfterFunc(g.exporting, cancel)()
	if l.named {
		// Forcing gets past the host's dial back-off, which grows to minutes.
		if err := g.host.Connect(network.WithForceDirectDial(ctx, "gateway"), l.peer); err != nil {
			return nil, err
		}
	}
	return g.host.NewStream(network.WithNoDial(ctx, "gateway"), l.peer.ID, floodsubID)
}

func (l *link) subscribe(s network.Stream) error {
	g := l.gateway
	for topic := range g.topics {
		if err := write(s, subscribeFrame(topic)); err != nil {
			return err
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	l.open = true
	return nil
}

// drain writes frames as they fall due, until no more can come.
func (l *link) drain(s network.Stream, ended <-chan struct{}) error {
	g := l.gateway
	for {
		last := g.exporting.Err() != nil // read first: frames are queued until then
		g.mu.Lock()
		frame, wait := l.queue.pop(time.Now())
		g.mu.Unlock()

		var due <-chan time.Time
		var finished <-chan struct{}
		switch {
		case frame != nil:
			if err := write(s, frame); err != nil {
				g.tally.add(&g.tally.Dropped.Unsent, 1)
				return err
			}
			g.tally.add(&g.tally.ToPubsub, 1)
			continue
		case wait > 0:
			due = time.After(wait)
		case last:
			return nil
		default:
			finished = g.exporting.Done()
		}
		select {
		case <-l.wake:
		case <-due:
		case <-finished:
		case <-ended:
			return errPeerClosed
		}
	}
}

func write(s network.Stream, frame []byte) error {
	if err := s.SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	_, err := s.Write(frame)
	return err
}

// resetWhenDone resets s when ctx ends, which frees whoever is blocked on it, or
// at the latest when the returned function is called, which waits for the reset.
func resetWhenDone(ctx context.Context, s network.Stream) (release func()) {
	ctx, cancel := context.WithCancel(ctx)
	reset := make(chan struct{})
	context.AfterFunc(ctx, func() {
		defer close(reset)
		s.Reset()
	})
	return func() {
		cancel()
		<-reset
	}
}
