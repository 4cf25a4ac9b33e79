package gossip

import (
	"errors"
	"go/parser"
	"go/token"
	"slices"
	"strings"
	"testing"

	"github.com/libp2p/go-libp2p/core/peer"
	"go.uber.org/goleak"
)

// LateReports returns a function that repeats, for the present stream with a peer,
// every report of its end that a slow goroutine could make after it was replaced.
func (n *Node) LateReports(id peer.ID, topic string) func() {
	p := n.peer(id)
	s := p.currentStream()
	return func() {
		s.fail(errors.New("a late error"))
		p.fail(s, errors.New("a late error"))
		p.ended(s)
		p.abort(errStalled)
		n.topic(topic).peerDeparted(p)
		n.topic(topic).peerFailed(p)
	}
}

// documentedTable returns the cells of the table in the comment on peerPhase.
func documentedTable(t *testing.T) (rows [][]string) {
	file, err := parser.ParseFile(token.NewFileSet(), "peerstate.go", nil, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	for _, comment := range file.Comments {
		for line := range strings.Lines(comment.Text()) {
			if strings.Contains(line, " | ") {
				rows = append(rows, strings.Fields(strings.ReplaceAll(line, "|", "")))
			}
		}
	}
	return rows
}

func TestPeerPhasesFollowEveryCellOfTheirTable(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	phases := []string{peerIdle: "idle", peerDialing: "dialing", peerOpen: "open", peerDraining: "draining", peerGone: "gone"}
	events := []string{peerWanted: "wanted", peerHello: "hello", peerGoodbye: "goodbye", peerEnded: "ended", peerFailed: "failed"}
	walked := [][]string{append([]string{"phase"}, events...)}
	for from, name := range phases {
		row := []string{name}
		for e := range events {
			to, possible := peerPhase(from).next(peerEvent(e))
			switch {
			case possible:
				row = append(row, phases[to])
			case to == peerPhase(from):
				row = append(row, "-")
			default:
				t.Errorf("%s is impossible when %s, yet leads to %s", events[e], name, phases[to])
			}
		}
		walked = append(walked, row)
	}
	if table := documentedTable(t); !slices.EqualFunc(walked, table, slices.Equal) {
		t.Errorf("the code does\n%v\nand its table says\n%v", walked, table)
	}
}
