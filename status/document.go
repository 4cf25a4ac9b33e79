package status

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/multiformats/go-multiaddr"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/report"
)

// These keep a document below report.MaxSize.
const (
	maxTopics = 256
	// maxRows is how many peers the topics list together, and likewise publishers and readers.
	maxRows = 4096
	// A peer has up to maxPeerAddrs listed, and the node itself maxOwnAddrs.
	maxPeerAddrs, maxOwnAddrs = 4, 32
	maxAddrLength             = 256
	// maxNameLength holds the longest name of a topic with every byte escaped.
	maxNameLength = 1024
)

// newDocument has the picked topics, or all if none is picked.
func newDocument(s gossip.NodeStatus, picked []string, now time.Time) report.Document {
	var alone, connected []gossip.Status
	for _, t := range s.Topics {
		switch {
		case len(picked) > 0 && !slices.Contains(picked, t.Topic):
		case t.Alone != nil:
			alone = append(alone, t)
		default:
			connected = append(connected, t)
		}
	}
	topics := slices.Concat(alone, connected) // Those in trouble must not be the ones that are cut off.
	d := report.Document{
		Format: report.Format, Time: stamp(now), Node: s.ID.String(), Addresses: addresses(s.Addrs, maxOwnAddrs),
		Summary: summarize(s.Closed, topics, len(alone), now), Closed: s.Closed, Alone: len(alone),
	}
	if len(topics) == 0 && len(s.Topics) > 0 {
		d.Summary = elsewhere(s.Topics)
	}
	rows := maxRows / max(1, min(len(topics), maxTopics))
	d.Topics, d.Omitted = convert(topics, maxTopics, func(t gossip.Status) report.Topic { return newTopic(t, rows, now) })
	return d
}

// convert never returns nil, which would be null in place of a list.
func convert[From, To any](all []From, limit int, f func(From) To) (first []To, omitted int) {
	first = make([]To, min(len(all), limit))
	for i := range first {
		first[i] = f(all[i])
	}
	return first, len(all) - len(first)
}

func newTopic(s gossip.Status, rows int, now time.Time) report.Topic {
	t := report.Topic{
		Name: nameOf(s), Summary: describe(s, now), Private: s.Private, Leaving: s.Leaving, Role: string(s.Role),
		Alone: newProblem(s.Alone), Links: links(s), Contacts: s.Contacts, Unconfirmed: s.Unconfirmed,
	}
	if t.Name != s.Topic {
		t.NameBase64 = []byte(s.Topic)
	}
	t.Peers, t.PeersOmitted = convert(s.Peers, rows, newPeer)
	t.Publishers, t.PublishersOmitted = convert(s.Publishers, rows, func(p gossip.PublisherStatus) report.Publisher {
		return report.Publisher{
			ID: p.ID.String(), Epoch: fmt.Sprintf("%016x", p.Epoch), Delivered: p.Delivered, Latest: p.Latest, Read: p.Read,
			Via: p.Via.String(), Active: stamp(p.Active),
		}
	})
	t.Readers, t.ReadersOmitted = convert(s.Readers, rows, func(r gossip.ReaderStatus) report.Reader {
		return report.Reader{State: string(r.State), Unread: r.Unread, Missed: r.Missed, DelayMS: milliseconds(r.Delay)}
	})
	return t
}

func nameOf(s gossip.Status) string { return fault.Printable(s.Topic, maxNameLength) }

func newPeer(p gossip.PeerStatus) report.Peer {
	return report.Peer{
		ID: p.ID.String(), State: string(p.State), Bootstrap: p.Bootstrap, Since: stamp(p.Since), Addresses: addresses(p.Addrs, maxPeerAddrs),
		RoundTripMS: milliseconds(p.RoundTrip), Standing: math.Round(1000*p.Standing.Score) / 1000,
		QueuedFrames: p.QueuedFrames, QueuedBytes: p.QueuedBytes, LastError: newProblem(p.LastError), NextRetry: stamp(p.NextRetry),
	}
}

func newProblem(p *gossip.Problem) *report.Problem {
	if p == nil {
		return nil
	}
	return &report.Problem{Cause: string(p.Cause), Peer: p.Peer.String(), Time: stamp(p.Time), Error: p.Err.Error()}
}

func addresses(addrs []multiaddr.Multiaddr, limit int) []string {
	texts, _ := convert(addrs, limit, func(a multiaddr.Multiaddr) string { return fault.Printable(a.String(), maxAddrLength) })
	return texts
}

func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
