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

	// A peer that has no stream to us is reminded after these times of silence.
	// Go's pubsub, while it is willing, opens a new one within the first.
	minSilence = time.Second
	maxSilence = 5 * time.Minute
	// guestPatience is how long we try to get back a peer that WithPeers has not named.
	guestPatience = time.Minute
)

var (
	errPeerClosed = errors.New("the peer ended the stream")
	errRenew      = errors.New("the stream is to be replaced")
)

// link is one pubsub peer. Each side writes on a stream that it has opened, and
// either stream may end and be opened again without the other. But a pubsub node
// forgets our subscriptions when either ends, and may not reopen its own unasked.
type link struct {
	gateway *Gateway
	peer    peer.AddrInfo
	named   bool // by WithPeers: we dial it, and never give it up
	ctx     context.Context
	cancel  context.CancelFunc
	wake    chan struct{} // one slot: the queue has grown, or inbound has changed
	back    chan struct{} // one slot: the peer has opened a stream, so retry now

	// The gateway's mutex guards the rest.
	inbound     network.Stream
	stopReading context.CancelFunc
	lost        time.Time       // when inbound last became nil
	silence     time.Duration   // how long the peer may lack a stream before the next reminder
	subscribed  bool            // we have sent our subscriptions since the peer opened inbound
	topics      map[string]bool // whether the peer subscribes to each of ours
	open        bool            // our stream has carried our subscriptions, and has not failed
	limited     bool            // it is on a limited connection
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
		silence: minSilence,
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

	for delay := minRetryDelay; !l.giveUp(); delay = min(2*delay, maxRetryDelay) {
		began := time.Now()
		err := l.feed()
		if err == nil {
			return
		}
		if errors.Is(err, errRenew) {
			delay = minRetryDelay
			continue
		}
		log.Debugw("stream to pubsub peer failed", "peer", l.peer.ID, "err", err)
		g.mu.Lock()
		l.open = false
		l.scrub()
		if l.inbound == nil {
			clear(l.topics)
		}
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

// giveUp ends the link of a guest that has not come back, and reports whether it did.
func (l *link) giveUp() bool {
	g := l.gateway
	g.mu.Lock()
	defer g.mu.Unlock()
	if !l.absentGuest() || time.Since(l.lost) < guestPatience {
		return false
	}
	g.removeLink(l)
	return true
}

// absentGuest needs the gateway's mutex.
func (l *link) absentGuest() bool { return !l.named && l.inbound == nil }

// feed opens a stream and writes on it. It returns nil after the last frame, and
// errRenew once it has closed the stream in good order to make way for another.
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
	if err = l.drain(s, ended); err != nil && !errors.Is(err, errRenew) {
		return err
	}
	if err := s.CloseWrite(); err != nil {
		return err
	}
	select {
	case <-ended:
	case <-time.After(closeTimeout):
	}
	return err
}

func (l *link) dial() (network.Stream, error) {
	g := l.gateway
	ctx, cancel := context.WithCancel(network.WithAllowLimitedConn(l.ctx, "gateway"))
	defer cancel()
	g.mu.Lock()
	renewing := l.open
	g.mu.Unlock()
	dialTimeout := openTimeout
	if !renewing { // or else Shutdown waits, since the queue can still be sent
		defer context.AfterFunc(g.exporting, cancel)()
		dialTimeout = network.DialPeerTimeout // A routed host's lookup comes after the known addresses.
	}
	if l.named {
		if err := g.dialer.Connect(ctx, l.peer, dialTimeout); err != nil {
			return nil, err
		}
	}
	ctx, stop := context.WithTimeout(ctx, openTimeout)
	defer stop()
	return g.host.NewStream(network.WithNoDial(ctx, "gateway"), l.peer.ID, floodsubID)
}

func (l *link) subscribe(s network.Stream) error {
	g := l.gateway
	g.mu.Lock()
	l.subscribed = true // first, since the peer may open a stream while we write
	g.mu.Unlock()
	for topic := range g.topics {
		if err := write(s, subscribeFrame(topic)); err != nil {
			return err
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	l.open, l.limited = true, s.Conn().Stat().Limited
	return nil
}

// drain writes frames as they fall due, until no more can come or s is to be replaced.
func (l *link) drain(s network.Stream, ended <-chan struct{}) error {
	g, opened := l.gateway, time.Now()
	for {
		last := g.exporting.Err() != nil // read first: frames are queued until then
		var reminder <-chan time.Time
		if !last {
			wait, err := l.tend(s, opened)
			if err != nil {
				return err
			}
			if wait > 0 {
				reminder = time.After(wait)
			}
		}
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
		case <-reminder:
		case <-finished:
		case <-ended:
			return errPeerClosed
		}
	}
}

// tend does what it takes for the peer to keep sending to us. While the peer is
// silent, it returns how soon to call it again.
func (l *link) tend(s network.Stream, opened time.Time) (wait time.Duration, err error) {
	g := l.gateway
	g.mu.Lock()
	silent, subscribed, limited := l.inbound == nil, l.subscribed, l.limited
	if wait = l.silence - min(time.Since(opened), time.Since(l.lost)); silent && wait <= 0 {
		l.silence = min(2*l.silence, maxSilence)
	}
	g.mu.Unlock()

	direct := !limited || g.host.Network().Connectedness(l.peer.ID) == network.Connected
	switch {
	case limited && direct:
		return 0, errRenew // before the relay cuts the circuit
	case silent && wait > 0:
		return wait, nil
	case silent:
		// js-libp2p answers a new stream with its own; Go needs the reminder.
		if direct {
			g.reminder.send(g.host)
		}
		return 0, errRenew
	case !subscribed:
		return 0, l.subscribe(s)
	}
	return 0, nil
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
