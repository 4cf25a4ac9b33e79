package framing

import (
	"fmt"
	"sync"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/task"
)

const (
	// minReportEvery keeps a peer's timeout from driving our timer.
	minReportEvery = 5 * time.Millisecond
	// talkerTimeouts is how many timeouts a peer that sends, and reads nothing, is given.
	talkerTimeouts = 6
	// It is given longer while bulkBytes arrive in each timeout, since its report may be
	// behind them: by one frame, and by maxBuffered, twice the largest transport window.
	bulkBytes   = 4 << 10
	maxBuffered = 32 << 20
)

// A Watchdog tells a slow peer from a stalled one. A write proves nothing, since
// the transport may buffer megabytes. So each side reports how far it has read,
// even inside a frame, and a peer owes us that report for whatever we write. The
// timer runs only while either side owes one: an idle stream is silent.
type Watchdog struct {
	tasks   *task.Group
	timeout time.Duration
	frame   int // the size of the largest one that we take
	owner   Owner

	mu      sync.Mutex
	every   time.Duration // zero until started
	timer   *time.Timer
	armed   bool
	stopped bool

	read, reported  uint64
	readAt, bulkAt  time.Time
	readSinceQuiet  uint64
	inFrame, unsaid bool // a frame that calls for a report is being read, or has been

	written, owedTo, acked uint64
	quietSince             time.Time // the debt began, or was last reduced
	writeAt                time.Time // zero unless a write is under way
	closing                bool      // the peer owes us its part of the handshake
	owedAtAck              uint64
	behind                 bool // the last report left a debt that was due at the one before
}

// Start begins the watch, reporting often enough for a peer with that timeout.
func (w *Watchdog) Start(peerTimeout time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if peerTimeout == 0 {
		peerTimeout = w.timeout
	}
	w.every = max(min(w.timeout, peerTimeout)/4, minReportEvery)
	w.arm(w.every)
}

// Stop ends the watch for good.
func (w *Watchdog) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	task.Stop(w.timer)
}

func (w *Watchdog) arm(d time.Duration) {
	if w.armed || w.stopped || w.every == 0 {
		return
	}
	if w.armed = true; w.timer == nil {
		w.timer = w.tasks.After(d, w.tick)
	} else {
		w.timer.Reset(d)
	}
}

func (w *Watchdog) noteRead(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.readSinceQuiet
	w.read, w.readSinceQuiet, w.readAt = w.read+uint64(n), before+uint64(n), time.Now()
	if w.readSinceQuiet/bulkBytes > before/bulkBytes && before < maxBuffered+uint64(w.frame) {
		w.bulkAt = w.readAt
	}
	if w.inFrame {
		w.arm(w.every)
	}
}

func (w *Watchdog) startFrame() { w.noteFrame(true) }
func (w *Watchdog) endFrame()   { w.noteFrame(false) }

func (w *Watchdog) noteFrame(inside bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.inFrame, w.unsaid = inside, true
	w.arm(w.every)
}

// BytesRead returns the figure for a Progress.
func (w *Watchdog) BytesRead() uint64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reported
}

func (w *Watchdog) owed() bool { return w.acked < w.owedTo || w.closing || !w.writeAt.IsZero() }

func (w *Watchdog) restartDebt(now time.Time) { w.quietSince, w.readSinceQuiet = now, 0 }

// startWrite notes n bytes. Only a Progress is not owed a report in turn.
func (w *Watchdog) startWrite(n int, owed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	if !w.owed() {
		w.restartDebt(now)
	}
	w.writeAt = now
	if w.written += uint64(n); owed {
		w.owedTo = w.written
	}
	w.arm(w.every)
}

func (w *Watchdog) endWrite() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.writeAt = time.Time{}
}

// AwaitHandshake notes that our Goodbye is about to be written.
func (w *Watchdog) AwaitHandshake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.owed() {
		w.restartDebt(time.Now())
	}
	w.closing = true
}

// NoteProgress takes the peer's report.
func (w *Watchdog) NoteProgress(bytes uint64) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if bytes > w.written {
		return fault.Violation("peer claims to have read %d bytes of %d", bytes, w.written)
	}
	if bytes > w.acked {
		w.acked = bytes
		w.restartDebt(time.Now())
		w.behind, w.owedAtAck = bytes < w.owedAtAck, w.owedTo
	}
	return nil
}

// Moving reports whether the peer is working through a backlog of our bytes.
func (w *Watchdog) Moving() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.behind && time.Since(w.quietSince) < w.timeout
}

// Receiving reports whether a frame of the peer's is arriving, however slowly.
func (w *Watchdog) Receiving() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.inFrame && time.Since(w.readAt) < w.every
}

// stallAt is when the peer's debt runs out. Its own bytes show that it is alive,
// and its report may be behind them. They do not excuse a write of ours that is
// blocked, nor an unanswered Goodbye.
func (w *Watchdog) stallAt() time.Time {
	since := w.quietSince
	if w.readAt.After(since) && !w.closing {
		since = earlier(w.readAt, later(w.bulkAt, w.quietSince.Add((talkerTimeouts-1)*w.timeout)))
		if !w.writeAt.IsZero() {
			since = earlier(since, later(w.writeAt, w.quietSince))
		}
	}
	return since.Add(w.timeout)
}

func (w *Watchdog) tick() {
	w.mu.Lock()
	w.armed = false
	report := (w.inFrame || w.unsaid) && w.read > w.reported && !w.stopped
	if w.unsaid = false; report {
		w.reported = w.read
	}
	stalled := false
	if w.owed() && !w.stopped {
		left := time.Until(w.stallAt())
		stalled, w.stopped = left <= 0, left <= 0
		w.arm(min(left, w.every))
	}
	w.mu.Unlock()
	if stalled {
		w.owner.Stalled(fmt.Errorf("%w for %v", fault.ErrStalled, w.timeout))
	} else if report {
		w.owner.ProgressDue()
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
