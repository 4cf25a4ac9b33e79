// Package topic is one node's whole part in one topic, as a state machine. It has
// no IO, lock, goroutine or clock. The driver and the simulator are its two callers,
// and neither decides anything that a reader or a publisher is told.
//
// A [Topic] wires these parts together:
//
//	hyparview.View  who our neighbours are
//	plumtree.Tree   how batches travel
//	history.Store   the batches that we hold
//	judge.Judge     which message the validator sees next
//	standing.Book   what each peer's word has been worth
//	ledger          our own messages, from Publish to their outcome
//	readers         what each subscription has yet to read
//	Feed            what each reader is told: its subscription, and the past from the keepers
//	retention       our own store, and those that fetch from it
//	departure       the graceful leave
//
// Every change happens in a step: [Topic.Begin], any calls, [Topic.Finish]. The caller
// then sets one timer from [Topic.Deadline]. Equal steps and an equal random source give
// equal effects, so a map's order must never decide one.
package topic

import (
	"math/rand/v2"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/batch"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/cursor"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/history"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/judge"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/plumtree"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/standing"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// Forever is the longest duration in a Config, so that sums of them cannot overflow.
const Forever = plumtree.Forever

// Dialable is what a host knows of being dialled.
type Dialable = hyparview.Dialable

// Its values.
const (
	IsDialable    = hyparview.Yes
	MayBeDialable = hyparview.Perhaps
	IsNotDialable = hyparview.No
)

// Config is what a Topic is made with.
type Config struct {
	Self            batch.Source
	Active, Passive int // the sizes of the views
	Clients         int // how many clients and writers we serve
	PublishOnly     bool
	Confirmations   int // how many neighbours must have a message of ours; at least 1
	MaxMessageSize  int
	HistoryAge      time.Duration
	HistoryBytes    int
	Replay          time.Duration // we also want what was published this long before New
	Patience        time.Duration // how long an unread message holds Publish back
	Timeout         time.Duration // how long a neighbour may owe us something
	Validate        bool          // the application has a validator, behind Env.Validate
	EarlyRelay      bool          // pieces are passed on before that
	Rand            *rand.Rand
	Judging

	Tag       cursor.Tag
	Resume    *cursor.Position // of the first handle, or nil
	Retention Retention
	Durable   bool // only keepers confirm our messages
}

// Env takes a Topic's effects. Its methods must not call back into the Topic.
type Env interface {
	// Send queues a message, dialling if need be. It is reliable until [Topic.Failed].
	// Data may be overtaken, except as [wire.FollowsData] says; all else keeps its order.
	Send(to wire.Contact, m wire.Message)
	// Offer queues data if there is room. If not, [Topic.Resume] is due once there is.
	Offer(to peer.ID, d wire.Data) bool
	// Scrub drops the data that is queued for a peer.
	Scrub(p peer.ID)
	// Release follows the last Send to a peer. It may be repeated.
	Release(p peer.ID)
	// Moving reports whether a neighbour is slowly working through bytes that we sent.
	Moving(p peer.ID) bool
	// Receiving reports whether a frame of a neighbour's is arriving, however slowly.
	Receiving(p peer.ID) bool
	// Join asks for a later call of [Topic.Joined].
	Join(a *plumtree.Assembly)
	// Self returns our current record.
	Self() wire.Contact
	// Dialable returns what the host knows of being dialled. A Tick is due when that changes.
	Dialable() Dialable
	// WantPeers invites a later call of [Topic.Suggest].
	WantPeers()
	// Validate asks for a later call of [Topic.Judged].
	Validate(c *judge.Call)
	// Unreported tells of undelivered messages that no call is there to return.
	Unreported(count uint64)
}

// A Topic is one node in one topic. Once it has Ended, only its handles, its
// subscriptions and the methods that say so may be used.
type Topic struct {
	cfg Config
	env Env
	step

	view     *hyparview.View
	tree     *plumtree.Tree
	history  *history.Store
	book     standing.Book
	judge    *judge.Judge
	throttle judge.Throttle

	neighbors neighbors
	ledger    ledger
	readers   readers
	leave     departure
	handles   []*Handle // those that have not ended

	feeds     []*Feed // those that have not finished
	past      past
	keepers   keepers
	retention *retention // nil unless we are a keeper
	uses      map[peer.ID]use
	fetches   uint64

	resumed      *cursor.Position // that the Tree goes on from, or nil
	slept        time.Duration    // as far as the wall clock's leaps show
	searching    bool             // the caller is looking for peers by its own means
	failing      error            // the failure that this step handles
	setbacks     setbacks
	namedSelf    bool    // as a bootstrap peer
	furtherUntil instant // the Tree wants another neighbour until then
	level        int     // the node's memory level; 0 for none
	stats        Stats
}

// New returns the Topic of a node that joins now.
func New(now time.Time, cfg Config, env Env) *Topic {
	t := &Topic{cfg: cfg, env: env, step: step{origin: now}, history: new(history.Store), uses: make(map[peer.ID]use)}
	resumed := cfg.Resume
	if cfg.Retention.Disk != nil && cfg.Retention.Position != nil {
		resumed = cfg.Retention.Position
	}
	replay := cfg.Replay
	if resumed != nil {
		replay = max(-t.instantOf(resumed.Since), 0)
	}
	t.book.Linked = func(p peer.ID) bool { return t.neighbors.find(p) != nil }
	t.view = hyparview.New(hyparview.Config{
		Self: cfg.Self.Publisher, Active: cfg.Active, Passive: cfg.Passive, Timeout: cfg.Timeout, Rand: cfg.Rand,
		Clients: cfg.Clients, Writer: cfg.PublishOnly,
		// A visit as a writer ends with the next, and is of no use to a publisher that insists on us in turn.
		Urges: cfg.Confirmations > 1 || cfg.Retention.Disk != nil,
	}, viewEnv{env, t})
	t.tree = plumtree.New(now, plumtree.Config{
		Self: cfg.Self, MaxMessageSize: cfg.MaxMessageSize, HistoryAge: cfg.HistoryAge, HistoryBytes: cfg.HistoryBytes,
		Retains: cfg.Retention.Disk != nil, Replay: replay, Timeout: cfg.Timeout, Validate: cfg.judges(), EarlyRelay: cfg.relaysEarly(), Lenient: !cfg.Validate, Standing: &t.book,
	}, t.history, treeEnv{env, t})
	t.startJudging(replay)
	t.ledger = ledger{cfg: &t.cfg, step: &t.step, env: env, neighbors: &t.neighbors, tree: t.tree, history: t.history, stats: &t.stats, capacity: cfg.HistoryBytes}
	t.readers = readers{step: &t.step, history: t.history, stats: &t.stats, age: cfg.HistoryAge, capacity: cfg.HistoryBytes}
	if resumed != nil {
		t.resume(resumed)
	}
	if cfg.Retention.Disk != nil {
		t.startRetaining()
	}
	if cfg.Confirmations > 1 {
		t.Want(cfg.Confirmations)
	}
	return t
}

// Begin starts a step. It may be called at any time.
func (t *Topic) Begin(now time.Time) { t.now = max(t.now, now.Sub(t.origin)) }

// Finish ends a step: it does what the step's effects could not do from inside
// the parts. It may be called at any time, and more than once.
func (t *Topic) Finish() {
	if t.Ended() {
		return
	}
	t.judge.Run(t.now)
	t.settleIfLast()
	t.advanceHandles()
	t.advancePast()
	t.advanceKeepers()
	t.advanceFeeds()
	if t.retention != nil {
		t.retention.advance()
		t.advanceFeeds() // What it has read may call for a fetch.
	}
	t.fitLevel(1)
	t.trimSetbacks()
	for _, en := range t.readers.takeRead() {
		t.tree.Read(t.time(), en)
	}
	if t.advanceLeave(); t.leave.stage < flushing && t.furtherUntil > 0 {
		t.askFurther()
	}
}

// askFurther keeps the View looking for an older member for as long as the Tree asks for one.
func (t *Topic) askFurther() {
	if t.now >= t.furtherUntil {
		t.furtherUntil = 0
		t.view.Canvass(t.time(), hyparview.Nobody)
		return
	}
	t.view.Canvass(t.time(), hyparview.Everyone)
	for _, n := range t.neighbors {
		t.view.RuleOut(n.id)
	}
}

// Tick does what has fallen due.
func (t *Topic) Tick() {
	t.view.Tick(t.time())
	t.tree.Tick(t.time())
	t.ledger.tick()
	t.readers.expire()
	t.book.Sweep(t.now)
}

// Deadline returns when a step with a Tick is next due, or zero if none is.
func (t *Topic) Deadline() time.Time {
	at := min(t.ledger.deadline(), t.readers.deadline(), t.leaveDeadline(), t.judge.Deadline(), t.throttle.Deadline(t.now))
	at = min(at, t.feedsDeadline(), t.retention.deadline())
	if t.furtherUntil > t.now {
		at = min(at, t.furtherUntil)
	}
	for _, deadline := range [...]time.Time{t.view.Deadline(), t.tree.Deadline()} {
		if !deadline.IsZero() {
			at = min(at, deadline.Sub(t.origin))
		}
	}
	if at == never {
		return time.Time{}
	}
	return t.origin.Add(at)
}

// Bootstrap adds peers that are retried for as long as they are needed.
func (t *Topic) Bootstrap(peers ...wire.Contact) { t.view.Bootstrap(t.time(), peers...) }

// Suggest names peers that speak the protocol but may not be in the topic.
func (t *Topic) Suggest(peers ...wire.Contact) { t.view.Suggest(t.time(), peers...) }

// Want makes even a client look for n neighbours from now on.
func (t *Topic) Want(n int) { t.view.Want(t.time(), n) }

// SetSearching says whether the caller may be about to name more peers.
func (t *Topic) SetSearching(searching bool) { t.searching = searching }

// seeking reports whether there is anybody left to try for a neighbour.
func (t *Topic) seeking() bool {
	return t.searching || t.view.Seeking() || t.Leaving() && t.view.Canvassing(hyparview.Everyone)
}

// Stale reports whether Receive would take nothing from m that a signature must
// vouch for. Any other batch or header must be verified first.
func (t *Topic) Stale(m wire.Broadcast) bool {
	if stored, ok := m.(wire.Stored); ok {
		return t.findFetch(func(x *fetch) bool { return x.ask.ID == stored.ID && x.expected > 0 }) == nil
	}
	return t.ignores(m) || t.tree.Stale(m)
}

// Receive takes a message of the topic that has passed a [Filter].
func (t *Topic) Receive(from wire.Contact, m wire.Message) {
	switch m := m.(type) {
	case wire.Keeper:
		t.onKeeper(from, m)
	case wire.Fetch:
		t.onFetch(from, m)
	case wire.Page, wire.Stored:
		t.onFetched(from.ID, m)
	case wire.Membership:
		if d, ok := m.(wire.Disconnect); ok {
			t.noteDisconnect(from.ID, d.Reason)
		}
		t.view.Receive(t.time(), from, m)
	case wire.Broadcast:
		n := t.neighbors.find(from.ID)
		if n == nil {
			return // It was sent before the link ended.
		}
		if _, asks := m.(wire.Ask); asks && !n.keeps && !n.writer {
			t.forgetKeeper(n.id) // A keeper would have said so first.
		}
		if n.said(t.now, m); t.ignores(m) {
			t.decline(n, m)
			return
		}
		t.tree.SetContacts(t.view.Contacts())
		t.tree.Receive(t.time(), from.ID, m)
		if confirm, ok := m.(wire.Confirm); ok && confirm.Source == t.cfg.Self && !n.writer {
			t.ledger.onConfirm(n, confirm)
		}
		t.onLeaveMessage(n, m)
	}
}

// Exclude ends all dealings with a peer that a [Filter] does not admit. Unlike an
// evicted neighbour, it gets neither its backlog nor what is queued already.
func (t *Topic) Exclude(p peer.ID) {
	if t.neighbors.find(p) != nil {
		t.tree.LinkDown(t.time(), p, false)
		t.env.Scrub(p)
	}
	t.view.Drop(t.time(), p)
	t.NotAdmitted(p)
}

// Failed reports that a dial or a stream failed, and that whatever was queued for p is lost.
func (t *Topic) Failed(p peer.ID, cause error) {
	t.failing = cause
	t.failFetches(p)
	t.setBack(p, cause)
	t.view.Failed(t.time(), p)
	t.failing = nil
}

// Departed reports that p has ended its stream gracefully.
func (t *Topic) Departed(p peer.ID) { t.view.Departed(t.time(), p) }

// Resume goes on feeding a neighbour whose queue had refused an offer.
func (t *Topic) Resume(p peer.ID) { t.tree.Resume(t.time(), p) }

// Joined takes the result of an assembly's Join.
func (t *Topic) Joined(a *plumtree.Assembly, b *batch.Batch) { t.tree.Joined(t.time(), a, b) }

// Neighbors returns the peers that we have a link with, oldest link first. It may be called at any time.
func (t *Topic) Neighbors() []peer.ID {
	ids := make([]peer.ID, len(t.neighbors))
	for i, n := range t.neighbors {
		ids[i] = n.id
	}
	return ids
}

// Degree returns how many they are. It may be called at any time.
func (t *Topic) Degree() int { return len(t.neighbors) }

// Clients returns how many of them are clients or writers.
func (t *Topic) Clients() int { return t.view.Clients() }

// Servers returns how many of them serve us as one.
func (t *Topic) Servers() int {
	if t.view.Role().Served() {
		return t.Degree() - t.Clients()
	}
	return 0
}

// Contacts returns the size of the passive view.
func (t *Topic) Contacts() int { return t.view.Contacts() }

// Parent returns the neighbour that feeds us a source, or "".
func (t *Topic) Parent(id batch.Source) peer.ID { return t.tree.Parent(id) }

// treeEnv passes what the Tree delivers on to the readers.
type treeEnv struct {
	Env
	t *Topic
}

func (e treeEnv) Send(to peer.ID, m wire.Broadcast) {
	e.t.neighbors.told(to, m)
	e.Env.Send(wire.Contact{ID: to}, m)
}

func (e treeEnv) Deliver(d plumtree.Delivery) (readers int) {
	if b, stats := d.Batch, &e.t.stats; b.Source != e.t.cfg.Self {
		stats.Delivered += uint64(b.Shown())
		stats.Rejected += uint64(b.Stubs)
	}
	return e.t.readers.deliver(d)
}

func (e treeEnv) Lost(l plumtree.Loss) {
	e.t.stats.Expired += l.Count
	e.t.readers.notify(expired(l))
}

func (e treeEnv) Uncertain(source batch.Source, count uint64) {
	e.t.stats.Uncertain++
	e.t.readers.notify(Event{Kind: GapUncertain, Source: source, Count: count, born: e.t.past.heard})
}

func (e treeEnv) AskFurther() bool {
	const lasts = time.Second // longer than the Tree takes to ask again
	t := e.t
	if t.Leaving() {
		return false
	}
	t.furtherUntil = t.now + lasts
	return t.view.Canvassing(hyparview.Everyone)
}
