package gossip

import (
	"errors"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/libp2p/go-libp2p/core/network"
	"github.com/libp2p/go-libp2p/core/peer"
	"github.com/multiformats/go-multiaddr"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/driver"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hostnet"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/hyparview"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/standing"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/topic"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/wire"
)

// This file is what the node shows its operator: the Status, which names who and why, and the Stats, which count.

// NodeStatus is a snapshot of a node and all of its topics.
type NodeStatus struct {
	ID     peer.ID
	Addrs  []multiaddr.Multiaddr // of the host
	Closed bool
	Topics []Status // by name
}

// Status is a snapshot of one topic, for a person who wants to know what it is doing. It holds
// nothing that derives from a secret. Later versions may add fields, and values to their types.
type Status struct {
	Topic   string
	Private bool // it has a secret
	// Leaving says that the handle, or for [Node.Status] every handle, takes no more work.
	// Once it has Ended, the fields below are zero.
	Leaving, Ended bool
	Role           Role
	// Alone says why no neighbour reads the topic, and is nil if one does.
	Alone *Problem
	// Peers has those with a link, and then those being tried.
	Peers []PeerStatus
	// Contacts is how many other members' addresses are kept in reserve.
	Contacts int
	// Publishers has this node, if it has published, and then the others, the last active first.
	Publishers []PublisherStatus
	// Unconfirmed is how many of this node's messages wait for their confirmation.
	Unconfirmed uint64
	// Readers has the open subscriptions of all handles, oldest first.
	Readers []ReaderStatus
}

// Role is a node's part in a topic.
type Role string

// The roles.
const (
	RoleMember      Role = "member"
	RoleClient      Role = "client"       // it is not known to be dialable
	RolePublishOnly Role = "publish_only" // see [WithPublishOnly]
)

// PeerStatus is a peer that a topic has a link with, or is trying for one.
type PeerStatus struct {
	ID        peer.ID
	State     PeerState
	Bootstrap bool // it was named by [WithBootstrap] or [Topic.AddPeers]
	// Since is when the link came up. Without one, it is when the last ended, or zero.
	Since time.Time
	// Addrs is the far end of the stream's connection, or with no stream, where the peer is dialled.
	Addrs []multiaddr.Multiaddr
	// RoundTrip is the running estimate of QUIC or yamux. On other transports it is what the
	// link's first exchange took. It is 0 if nothing has been measured.
	RoundTrip time.Duration
	Standing  Standing
	// QueuedFrames and QueuedBytes wait to be written to the peer, for all topics together.
	QueuedFrames int
	QueuedBytes  int64
	// LastError is why the last attempt or link failed, or nil. For a peer with a link, that was before it.
	LastError *Problem
	// NextRetry is when a [PeerWaiting] is asked again, and zero for the others.
	NextRetry time.Time
}

// PeerState is what a peer is to this node in a topic.
type PeerState string

// The states of a peer. The first five have a link, and are in [Topic.Neighbors].
const (
	PeerNeighbor    PeerState = "neighbor"     // both are members
	PeerServer      PeerState = "server"       // this node is its client, or only publishes
	PeerClient      PeerState = "client"       // it is this node's client
	PeerPublishOnly PeerState = "publish_only" // it only publishes, through this node
	PeerVisitor     PeerState = "visitor"      // a passing link with a bootstrap peer or a keeper, on either side

	PeerDialing PeerState = "dialing" // there is no stream yet
	PeerAsking  PeerState = "asking"  // there is, and the request for a link has no answer yet
	PeerWaiting PeerState = "waiting" // for its next retry
	PeerDropped PeerState = "dropped" // no retry is planned; it is listed only while the node is alone
)

// A Problem is why a peer is no neighbour, or why a topic has none.
type Problem struct {
	Cause Cause
	Peer  peer.ID   // empty if none is to blame
	Time  time.Time // when it last happened; zero if it is no event
	// Err has the details, on one printable line. A peer may have chosen some of that text.
	Err error
}

// Cause is the kind of a [Problem].
type Cause string

// The causes. docs/status.md says what to do about each.
const (
	CauseNobody  Cause = "nobody"  // there is no peer to try
	CausePending Cause = "pending" // the first dial, request or search is under way

	CauseRefused     Cause = "connection_refused" // nothing listens at the peer's address
	CauseTimeout     Cause = "timeout"            // the dial or the request had no answer
	CauseNoAddress   Cause = "no_address"         // none is known that the host can dial
	CauseWrongPeer   Cause = "wrong_peer"         // a host with another key is at the address
	CauseUnsupported Cause = "unsupported"        // the peer does not speak the protocol, or not even libp2p
	CauseLimited     Cause = "limited"            // the only connection is through a relay: see [WithLimitedConns]
	CauseResources   Cause = "resources"          // a resource manager refuses
	CauseDuplicateID Cause = "duplicate_id"       // see [ErrDuplicateID]

	CauseNotInTopic    Cause = "not_in_topic"    // or it has another secret
	CauseFull          Cause = "full"            // it has no room, or has given our place away
	CauseBarredByPeer  Cause = "barred_by_peer"  // by its [WithAdmission], or since it shuns this node
	CauseBlockedByPeer Cause = "blocked_by_peer" // by its [Node.Block], or since it takes no limited connection
	CauseBarred        Cause = "barred"          // by this node's [WithAdmission]
	CauseBlocked       Cause = "blocked"         // by this node's [Node.Block]
	CauseShunned       Cause = "shunned"         // by this node: see [Standing]
	CausePublishOnly   Cause = "publish_only"    // it has a link, but reads nothing

	CauseLeft    Cause = "left"    // it has left the topic, or is shutting down
	CauseStalled Cause = "stalled" // it owed an answer and moved no bytes
	CauseFailed  Cause = "failed"  // anything else
)

// PublisherStatus is how far the node has got with one epoch of a publisher.
type PublisherStatus struct {
	ID    peer.ID
	Epoch uint64
	// Delivered is the last seq that was passed to the subscriptions, or counted in a gap.
	// Latest is the last that is known to exist. Those between are being fetched or validated.
	Delivered, Latest uint64
	// Read is the last seq that every [ReaderLive] has reached, here and at the members that get
	// these messages through this node: for its own, in the whole swarm. Publishers are paced by
	// it: see [WithPatience]. Each hop may take a second to report it, and a member
	// that has only just begun to be fed may not count until the next message.
	Read uint64
	// Via is the neighbour that feeds us its messages, if one does.
	Via peer.ID
	// Active is when either seq last moved.
	Active time.Time
}

// ReaderStatus is how far behind one subscription is.
type ReaderStatus struct {
	State ReaderState
	// Unread counts the messages that the node holds for it, and Missed those in the gaps that it
	// has yet to read. While it is catching up, more are to be fetched, and some may count twice.
	Unread, Missed uint64
	// Delay is how long the oldest of the Unread has waited.
	Delay time.Duration
}

// ReaderState is how a subscription fares.
type ReaderState string

// The states of a subscription.
const (
	ReaderLive       ReaderState = "live"        // publishers wait for it: see [WithPatience]
	ReaderLagging    ReaderState = "lagging"     // it has overflowed, and they do not until it has caught up
	ReaderCatchingUp ReaderState = "catching_up" // it resumes, replays, or has a gap filled from a store
	ReaderUnclaimed  ReaderState = "unclaimed"   // its handle has not called Subscribe yet; not listed with [RolePublishOnly]
)

// Status returns a snapshot of the topic. It sends nothing and changes nothing, and its cost
// grows with what it lists and with the readers' backlogs. It works after the end, too.
func (t *Topic) Status() Status {
	defer runtime.KeepAlive(t)
	return t.node.topicStatus(t.driver, t.state)
}

// Status returns a snapshot of every topic that the node is in, as [Topic.Status] does of one.
func (n *Node) Status() NodeStatus {
	n.mu.Lock()
	s, names := NodeStatus{ID: n.host.ID(), Closed: n.phase == nodeClosed}, slices.Collect(maps.Keys(n.topics))
	n.mu.Unlock()
	s.Addrs = n.host.Addrs()
	slices.Sort(names)
	for _, name := range names {
		if d := n.topic(name); d != nil {
			if t := n.topicStatus(d, nil); !t.Ended {
				s.Topics = append(s.Topics, t)
			}
		}
	}
	return s
}

var roles = [...]Role{wire.Member: RoleMember, wire.Client: RoleClient, wire.Writer: RolePublishOnly}

// topicStatus holds one lock at a time, and none while it calls the host. The handle may be nil.
func (n *Node) topicStatus(d *driver.Topic, h *topic.Handle) Status {
	s := Status{Topic: d.Name(), Private: d.Config().Secret != nil}
	d.Lock()
	s.Leaving, s.Ended = d.Core().Leaving() || h != nil && h.Closed(), d.Core().Ended() || h != nil && h.Ended()
	if s.Ended {
		d.Unlock()
		return s
	}
	core := d.Core().Status(time.Now())
	given := make([][]multiaddr.Multiaddr, len(core.Peers))
	for i, p := range core.Peers {
		given[i] = d.BootstrapAddrs(p.ID)
	}
	d.Unlock()

	s.Role, s.Alone, s.Contacts, s.Unconfirmed = roles[core.Role], n.problem(core.Alone), core.Contacts, core.Unconfirmed
	for i, p := range core.Peers {
		s.Peers = append(s.Peers, n.peerStatus(p, given[i]))
	}
	for _, p := range core.Sources {
		s.Publishers = append(s.Publishers, PublisherStatus{
			ID: p.Publisher, Epoch: p.Epoch, Delivered: p.Delivered, Latest: p.Latest, Read: p.Read, Via: p.Parent, Active: p.Active,
		})
	}
	for _, feed := range core.Feeds {
		if r, open := readerStatus(d, feed); open {
			s.Readers = append(s.Readers, r)
		}
	}
	return s
}

var peerStates = [...]PeerState{
	hyparview.Neighbor: PeerNeighbor, hyparview.Server: PeerServer, hyparview.Client: PeerClient, hyparview.Writer: PeerPublishOnly,
	hyparview.Visitor: PeerVisitor, hyparview.Asked: PeerDialing, hyparview.Waiting: PeerWaiting, hyparview.Unrelated: PeerDropped,
}

func (n *Node) peerStatus(p topic.PeerStatus, given []multiaddr.Multiaddr) PeerStatus {
	s := PeerStatus{
		ID: p.ID, State: peerStates[p.Relation], Bootstrap: p.Bootstrap, Since: p.Since, RoundTrip: p.RoundTrip,
		Standing: newStanding(p.Standing), LastError: n.problem(p.Problem), NextRetry: p.Due,
	}
	var current *stream
	if state := n.peer(p.ID); state != nil {
		state.mu.Lock()
		current, s.QueuedFrames, s.QueuedBytes = state.stream, state.queue.Len(), int64(state.queue.Bytes())
		state.mu.Unlock()
	}
	if current == nil {
		s.Addrs = n.host.AddrsOf(p.Contact, given)
		return s
	}
	conn := current.raw.Conn()
	if s.Addrs = []multiaddr.Multiaddr{conn.RemoteMultiaddr()}; s.State == PeerDialing {
		s.State = PeerAsking
	}
	if rtt := hostnet.RoundTrip(conn); rtt > 0 {
		s.RoundTrip = rtt
	}
	return s
}

func newStanding(r standing.Record) Standing {
	return Standing{Peer: r.Peer, Score: r.Score(), Kept: r.Kept, Broken: r.Broken, Invalid: r.Invalid, Delay: r.Delay, Opinion: r.Opinion}
}

// readerStatus counts the rest of the batch in the subscription's hand too, and so takes its lock before the topic's.
func readerStatus(d *driver.Topic, feed *topic.Feed) (_ ReaderStatus, open bool) {
	d.Lock()
	r, claimed := feed.Reader().(*reader)
	d.Unlock()
	var inHand []Event
	if claimed {
		s := r.owner.Value()
		if s == nil {
			return ReaderStatus{}, false
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		inHand = s.ready
	}
	d.Lock()
	b, finished := feed.Backlog(), feed.Finished()
	d.Unlock()
	for _, e := range inHand {
		if gap, ok := e.(*Gap); ok {
			b.Missed += gap.Count
		} else {
			b.Messages, b.Oldest = b.Messages+1, b.Taken
		}
	}
	status := ReaderStatus{State: ReaderLive, Unread: b.Messages, Missed: b.Missed}
	if !b.Oldest.IsZero() {
		status.Delay = time.Since(b.Oldest)
	}
	switch {
	case !claimed:
		status.State = ReaderUnclaimed
	case b.Lagging:
		status.State = ReaderLagging
	case b.CatchingUp:
		status.State = ReaderCatchingUp
	}
	return status, !finished
}

func (n *Node) problem(p topic.Problem) *Problem {
	if p.Err == nil {
		return nil
	}
	cause := causeOf(p.Err)
	if cause == CauseBarred && n.gate.Blocked(p.Peer) {
		cause = CauseBlocked
	}
	return &Problem{Cause: cause, Peer: p.Peer, Time: p.At, Err: fault.Brief(p.Err)}
}

func resetByPeer(code network.StreamErrorCode) error {
	return &network.StreamError{ErrorCode: code, Remote: true}
}

// causes is in the order of how much each says, since a dial fails at each address in its own way.
// Dials go by their text: one that is put off keeps no more of the last failure.
var causes = []struct {
	cause   Cause
	errs    []error
	phrases []string
}{
	{cause: CauseNobody, errs: []error{topic.ErrNobody}},
	{cause: CausePending, errs: []error{topic.ErrNoAnswer}},
	{cause: CauseDuplicateID, errs: []error{fault.ErrDuplicateID, topic.ErrOnlySelf}},
	{cause: CauseNotInTopic, errs: []error{topic.ErrAbsent}},
	{cause: CauseFull, errs: []error{topic.ErrFull, topic.ErrRefused, topic.ErrEvicted}},
	{cause: CauseBarredByPeer, errs: []error{topic.ErrBarred}},
	{cause: CauseBlockedByPeer, errs: []error{resetByPeer(network.StreamGated)}},
	{cause: CauseBarred, errs: []error{topic.ErrNotAllowed}},
	{cause: CauseBlocked, errs: []error{fault.ErrBlocked}},
	{cause: CauseShunned, errs: []error{topic.ErrShunned}},
	{cause: CausePublishOnly, errs: []error{topic.ErrWriter}},
	{cause: CauseLeft, errs: []error{topic.ErrLeft, resetByPeer(network.StreamShutdown)}},
	{cause: CauseLimited, errs: []error{fault.ErrLimited}, phrases: []string{"see WithLimitedConns"}},
	{cause: CauseTimeout, phrases: []string{"no hello within"}}, // It has not stalled, since it never began.
	{cause: CauseStalled, errs: []error{fault.ErrStalled}},
	{CauseResources, []error{fault.ErrResources, resetByPeer(network.StreamResourceLimitExceeded)}, []string{"limit exceeded"}},
	{cause: CauseWrongPeer, phrases: []string{"peer id mismatch"}},
	{cause: CauseUnsupported, phrases: []string{
		"open stream: failed to negotiate protocol: protocols not supported", // Without its start, it may be a relay's.
		"did not have trailing newline", "incoming message was too large",    // The answer is not libp2p's.
	}},
	{cause: CauseRefused, phrases: []string{"connection refused", "actively refused"}},
	{CauseTimeout, []error{topic.ErrSilent}, []string{"timeout", "timed out", "deadline exceeded"}},
	{cause: CauseNoAddress, phrases: []string{"no addresses", "no good addresses", "no transport for protocol"}},
}

func causeOf(err error) Cause {
	text := err.Error()
	for _, c := range causes {
		if slices.ContainsFunc(c.errs, func(target error) bool { return errors.Is(err, target) }) ||
			slices.ContainsFunc(c.phrases, func(phrase string) bool { return strings.Contains(text, phrase) }) {
			return c.cause
		}
	}
	return CauseFailed
}

// Stats is a snapshot of a node. Later versions may add fields.
type Stats struct {
	// Topics is how many topics the node is in, and Streams with how many peers it has a stream.
	Topics, Streams int
	// QueuedBytes wait to be written to peers. HistoryBytes are held for repairs and readers,
	// and to keep track of publishers.
	QueuedBytes, HistoryBytes int64
	// Duplicates counts payloads that were received again, and Scrubbed the queued
	// entries that were dropped because their stream or their topic had ended.
	Duplicates, Scrubbed uint64
	// StreamsEnded counts the streams that got past their hellos and have ended,
	// but for those that the peer gave up for another before it had used them.
	StreamsEnded StreamEnds
	// PerTopic has an entry for each topic that the node is in.
	PerTopic map[string]TopicStats
	// Dials counts the dials that did not simply succeed.
	Dials DialStats
	// Warnings counts what the node's operator should look into.
	Warnings Warnings
}

// DialStats shows how the node holds back, so that its retries cannot trip the
// safeguards that the application's own dials depend on.
type DialStats struct {
	// Failed counts the dials that reached the peer at none of its addresses.
	Failed uint64
	// Probed counts the addresses that were tried out of sight of the host's
	// black-hole detectors, since those had counted enough failures of ours.
	Probed uint64
	// Deferred counts the dials that were put off, to leave the application its
	// rate for an IP address, or since too many were failing.
	Deferred uint64
	// Withheld counts the dials and lookups that were not made, since the detectors
	// would have counted them and there was no way to probe. While it grows, the node
	// may miss a peer that is back. A successful dial by anyone on the host helps.
	Withheld uint64
}

// Warnings counts troubles that the node cannot mend. The log has the details.
type Warnings struct {
	Violations  uint64 // a peer broke the protocol, before its hello or after
	Resources   uint64 // the host's resource manager refused a connection, a stream or memory
	Limited     uint64 // a peer was passed over for its limited connection: see [WithLimitedConns]
	DuplicateID uint64 // a stream ended or was refused with [ErrDuplicateID]
	Discovery   uint64 // a call of the discovery failed
	Record      uint64 // the host's new addresses could not be signed, so peers learn only the old
	Store       uint64 // a read or write of the store failed: see [Topic.StoreErr]
}

// StreamEnds counts ended streams by their cause.
type StreamEnds struct {
	Graceful uint64 // by the closing handshake
	Failed   uint64 // by the network, or the peer's reset
	Stalled  uint64 // the peer owed an answer and moved no bytes, or left too much unread
	Violated uint64 // the peer broke the protocol
	Replaced uint64 // by a newer stream with the same peer
	Aborted  uint64 // by ResetPeer, Block or Close
}

// TopicStats counts messages since the node joined the topic.
type TopicStats struct {
	Neighbors int
	Published uint64 // by this node
	Delivered uint64 // of other publishers, verified and validated
	Copies    uint64 // payloads received, duplicates included
	Repairs   uint64 // payloads that had to be asked for

	// The messages in gaps, by [GapReason]. Lagged counts each subscription's.
	Lagged, Expired, Rejected uint64

	HistoryBytes int64

	// Uncertain counts the gaps with [GapUncertain], since their messages cannot be counted.
	Uncertain uint64

	// Clients is how many of the Neighbors are clients or only publish: see [WithMaxClients].
	// Servers is how many have this node as theirs. It is 0 once the node is known to be dialable.
	Clients, Servers int

	// Doubted is how many of the Neighbors have a [Standing] below a stranger's, and
	// Shunned how many peers are shunned. [Topic.Standings] names them.
	Doubted, Shunned int
	// Deferred is how many messages wait with [ErrLater].
	Deferred int
	// Of the Rejected, Invalid were [ErrInvalid] here, and Excess were over [WithRateLimit].
	Invalid, Excess uint64
	// Repeats counts others' messages that were not Delivered, since their ID had been: see [WithMessageID].
	Repeats uint64

	// Fetched counts the messages that were read from stores, our own included.
	Fetched uint64
	// Keepers is how many other members are known to retain the topic, up to 8.
	Keepers int
	// StoredBytes counts against the size of [WithRetention]. StoreFailing says that [Topic.StoreErr] is not nil.
	StoredBytes  int64
	StoreFailing bool

	// Of the Published, Unconfirmed wait for a neighbour's word, and Undelivered were refused or given up.
	Unconfirmed, Undelivered uint64
	// UnreadBytes wait for the subscription that is furthest behind.
	UnreadBytes int64
	// TurnedAway counts the links that were refused or ended for want of room: for another
	// client (see [WithMaxClients]), or for another peer on one IP address.
	TurnedAway uint64
	// Messages over 64 KiB travel in pieces of 32 KiB.
	PiecesReceived, PiecesServed uint64
}

// Stats returns the node's present figures.
func (n *Node) Stats() Stats {
	n.mu.Lock()
	stats := Stats{Duplicates: n.duplicates, PerTopic: make(map[string]TopicStats)}
	n.mu.Unlock()
	for _, t := range n.allTopics() {
		t.Lock()
		if core := t.Core(); !core.Ended() {
			core.Begin(time.Now()) // Standings fade.
			s := core.Stats()
			doubted, shunned := core.Distrusted()
			stats.Duplicates += s.Duplicates
			stats.PerTopic[t.Name()] = TopicStats{
				Neighbors: core.Degree(), Clients: core.Clients(), Servers: core.Servers(),
				Published: s.Published, Delivered: s.Delivered, Copies: s.Copies, Repairs: s.Repairs,
				Lagged: s.Lagged, Expired: s.Expired, Rejected: s.Rejected, Uncertain: s.Uncertain,
				HistoryBytes: int64(core.Usage().Total), Doubted: doubted, Shunned: shunned,
				Deferred: s.Judged.Deferred, Invalid: s.Judged.Invalid, Excess: s.Judged.Excess, Repeats: s.Judged.Repeats, Fetched: s.Fetched,
				Keepers: core.Keepers(), StoredBytes: t.StoredBytes(), StoreFailing: core.DiskError() != nil,
				Unconfirmed: core.Unsettled(), Undelivered: s.Undelivered, UnreadBytes: int64(core.UnreadBytes()),
				TurnedAway: s.TurnedAway, PiecesReceived: s.PiecesReceived, PiecesServed: s.PiecesServed,
			}
		}
		t.Unlock()
	}
	for _, p := range n.allPeers() {
		if p.currentStream() != nil {
			stats.Streams++
		}
	}
	stats.Dials, stats.Warnings = DialStats(n.host.Dials()), Warnings(n.log.Warnings())
	stats.Topics, stats.Scrubbed = len(stats.PerTopic), n.queues.Scrubbed()
	stats.QueuedBytes, stats.HistoryBytes = int64(n.queues.Bytes()), int64(n.shared.Memory.Held())
	n.mu.Lock()
	defer n.mu.Unlock()
	// The sum misses a topic that ended while it was taken, and a counter must not dip.
	n.shownDuplicates = max(n.shownDuplicates, stats.Duplicates)
	stats.StreamsEnded, stats.Duplicates = n.streamEnds, n.shownDuplicates
	return stats
}

// count notes the end of a stream, which was graceful if it has no cause.
func (e *StreamEnds) count(cause error) {
	switch {
	case cause == nil:
		e.Graceful++
	case errors.Is(cause, fault.ErrStalled):
		e.Stalled++
	case errors.Is(cause, fault.ErrViolation):
		e.Violated++
	case errors.Is(cause, fault.ErrReplaced):
		e.Replaced++
	case errors.Is(cause, fault.ErrResetPeer), errors.Is(cause, fault.ErrBlocked), errors.Is(cause, fault.ErrShutdown):
		e.Aborted++
	default:
		e.Failed++
	}
}
