package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/report"
)

// An explanation is what a peer does, to follow its name, and what to do about it.
// The reader may run the command or a program of their own, so it names the settings of both.
type explanation struct{ what, remedy string }

var explanations = map[gossip.Cause]explanation{
	gossip.CausePending:       {"is being dialed, and has not answered yet", "Look again in a few seconds."},
	gossip.CauseRefused:       {"refuses the connection", "Start it, or correct its address and port."},
	gossip.CauseTimeout:       {"does not answer", "Check that it is running, and its address and firewall."},
	gossip.CauseNoAddress:     {"has no address that this host can dial", "Give its full address, with a name that resolves and a transport that both have."},
	gossip.CauseWrongPeer:     {"is not at its address, where a host with another ID answers", "Correct the ID, and give that host a lasting key (--key)."},
	gossip.CauseUnsupported:   {"answers, but does not speak the gossip protocol", "Give an address that a node listens on (--listen), with the same protocol ID."},
	gossip.CauseLimited:       {"is reachable only through a relay's limited connection", "Open a port, or use hole punching or WithLimitedConns."},
	gossip.CauseResources:     {"is out of reach: a resource manager refuses", "Raise libp2p's limits, here or there."},
	gossip.CauseDuplicateID:   {"sees two live hosts with one key", "Give each host a key of its own (--key)."},
	gossip.CauseNotInTopic:    {"is not in the topic, or has another secret", "Compare the name, --secret and --bridged on both sides."},
	gossip.CauseFull:          {"has no room for this node", "Name more members, or raise WithMaxClients there."},
	gossip.CauseBarredByPeer:  {"does not admit this node", "Add this node to its allow-list (WithAdmission)."},
	gossip.CauseBlockedByPeer: {"has blocked this node, or takes no relayed connection", "Unblock it there, or connect directly."},
	gossip.CauseBarred:        {"is not on this node's allow-list", "Admit it (WithAdmission), or name another member."},
	gossip.CauseBlocked:       {"is blocked by this node", "Unblock it, or name another member."},
	gossip.CauseShunned:       {"is shunned by this node", "Look into its invalid messages, or withdraw SetOpinion."},
	gossip.CausePublishOnly:   {"only publishes, and no other member is known", "Start a member that reads, or name one (--peer, WithBootstrap)."},
	gossip.CauseLeft:          {"has left", "Start it again, or name another member (--peer, WithBootstrap)."},
	gossip.CauseStalled:       {"has stopped answering", "Check that it is running, and the network between."},
}

// peerless explains the causes that may name no peer.
var peerless = map[gossip.Cause]explanation{
	gossip.CauseNobody:      {"there is nobody to try", "Name a member (--peer, WithBootstrap), or have one join through this node."},
	gossip.CausePending:     {"it is still looking for members", "Look again in a few seconds."},
	gossip.CauseDuplicateID: {"the only peer that it was given has this node's own ID", "Give each host a key of its own (--key), or name another member."},
}

// summarize is the line that comes first. The topics that are alone are the first so many.
func summarize(closed bool, topics []gossip.Status, alone int, now time.Time) string {
	switch {
	case closed:
		return "Closed: the node has ended."
	case len(topics) == 0:
		return "In no topic."
	case len(topics) == 1:
		return describe(topics[0], now)
	case alone == 0:
		return fmt.Sprintf("Connected in %s topics.", share(len(topics), len(topics)))
	}
	// The shortest name is the application's own, rather than a companion's such as that of presence.
	t := slices.MinFunc(topics[:alone], func(a, b gossip.Status) int { return cmp.Compare(len(a.Topic), len(b.Topic)) })
	return fmt.Sprintf(`Alone in %s topics. In "%s", %s`, share(alone, len(topics)), nameOf(t), whyAlone(t, now))
}

func share(part, whole int) string {
	switch {
	case part < whole:
		return fmt.Sprintf("%d of %d", part, whole)
	case whole == 2:
		return "both"
	}
	return fmt.Sprintf("all %d", whole)
}

// elsewhere is the first line if a node has topics, but none of those that were picked.
func elsewhere(topics []gossip.Status) string {
	const named = 4
	names, more := convert(topics, named, func(t gossip.Status) string { return `"` + nameOf(t) + `"` })
	if more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return "In none of the topics that were asked for, but in " + strings.Join(names, ", ") + "."
}

func describe(t gossip.Status, now time.Time) string {
	switch n := links(t); {
	case t.Alone != nil:
		return fmt.Sprintf(`Alone in "%s": %s`, nameOf(t), whyAlone(t, now))
	case n == 1:
		return fmt.Sprintf(`Connected in "%s", to 1 peer.`, nameOf(t))
	default:
		return fmt.Sprintf(`Connected in "%s", to %d peers.`, nameOf(t), n)
	}
}

func links(t gossip.Status) int {
	if i := slices.IndexFunc(t.Peers, isUnlinked); i >= 0 {
		return i
	}
	return len(t.Peers)
}

func isUnlinked(p gossip.PeerStatus) bool {
	return slices.Contains([]gossip.PeerState{gossip.PeerDialing, gossip.PeerAsking, gossip.PeerWaiting, gossip.PeerDropped}, p.State)
}

func whyAlone(t gossip.Status, now time.Time) string {
	i := slices.IndexFunc(t.Peers, func(p gossip.PeerStatus) bool { return p.ID == t.Alone.Peer })
	if i < 0 {
		e := peerless[t.Alone.Cause]
		return e.what + ". " + e.remedy
	}
	p, tried := t.Peers[i], len(t.Peers)-links(t)
	failed := explanation{"has failed (" + t.Alone.Err.Error() + ")", "Check that it is running, and the network between."}
	e := cmp.Or(explanations[t.Alone.Cause], failed)
	if t.Alone.Cause == gossip.CausePending && p.State != gossip.PeerDialing {
		e.what = "has not answered yet"
	}
	var b strings.Builder
	fmt.Fprintf(&b, "peer %s", report.ShortID(p.ID.String()))
	if isUnlinked(p) && !p.Since.IsZero() {
		fmt.Fprintf(&b, ", a neighbor until %s ago,", report.Age(now.Sub(p.Since)))
	}
	fmt.Fprintf(&b, " %s", e.what)
	if tried > 1 {
		fmt.Fprintf(&b, " (one of %d peers tried)", tried)
	}
	return b.String() + ". " + e.remedy
}
