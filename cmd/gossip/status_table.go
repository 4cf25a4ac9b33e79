package main

import (
	"bytes"
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/golibp2pgossip/go-libp2p-gossip/internal/fault"
	"github.com/golibp2pgossip/go-libp2p-gossip/internal/report"
)

const (
	statusWidth = 100
	// These cut the server's text, in bytes: a cell would widen its whole column.
	maxCell, maxSentence = 32, 2048
	// maxPublisherRows keeps the peers of a busy topic on the screen.
	maxPublisherRows = 20
)

// A statusPage is a document as a person reads it. All of the server's text passes through fault.Printable.
type statusPage struct {
	bytes.Buffer
	doc report.Document
}

func formatStatus(doc report.Document) []byte {
	p := &statusPage{doc: doc}
	p.line("%s", doc.Summary)
	p.line("")
	p.line("node %s", doc.Node)
	for _, addr := range doc.Addresses {
		p.line("  at %s", addr)
	}
	for _, t := range doc.Topics {
		p.topic(t)
	}
	if doc.Omitted > 0 {
		p.line("")
		p.line("and %s; --topic picks one", plural(doc.Omitted, "more topic"))
	}
	return p.Bytes()
}

func (p *statusPage) line(format string, args ...any) {
	p.WriteString(fault.Printable(fmt.Sprintf(format, args...), maxSentence) + "\n")
}

// wrapped breaks a text between its words.
func (p *statusPage) wrapped(indent, text string) {
	line := ""
	for word := range strings.FieldsSeq(fault.Printable(text, maxSentence)) {
		if line != "" && len(indent)+len(line)+1+len(word) > statusWidth {
			p.line("%s%s", indent, line)
			line = ""
		}
		line = strings.TrimPrefix(line+" "+word, " ")
	}
	p.line("%s%s", indent, line)
}

// A row is a line of a table, and what stands below it.
type row struct{ cells, notes []string }

func (p *statusPage) table(heading string, rows []row, omitted int) {
	if len(rows) == 0 {
		return
	}
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	rows = append([]row{{cells: strings.Split(heading, "|")}}, rows...)
	for _, r := range rows {
		last := len(r.cells) - 1
		for _, cell := range r.cells[:last] {
			fmt.Fprint(w, cmp.Or(fault.Printable(cell, maxCell), "-"), "\t")
		}
		fmt.Fprintln(w, cmp.Or(fault.Printable(r.cells[last], maxSentence), "-"))
	}
	_ = w.Flush() // A Builder takes everything.
	p.line("")
	lines := strings.Split(aligned.String(), "\n")
	for i, r := range rows {
		p.line("  %s", lines[i])
		for _, note := range r.notes {
			p.wrapped("    ", note)
		}
	}
	if omitted > 0 {
		p.line("  and %d more", omitted)
	}
}

func (p *statusPage) topic(t report.Topic) {
	facts := []string{spaced(t.Role)}
	if t.Private {
		facts = append(facts, "private")
	}
	if t.Leaving {
		facts = append(facts, "leaving")
	}
	facts = append(facts, plural(t.Links, "link"), plural(t.Contacts, "contact")+" in reserve")
	if t.Unconfirmed > 0 {
		facts = append(facts, plural(t.Unconfirmed, "message")+" unconfirmed")
	}
	p.line("")
	p.line(`topic "%s": %s`, t.Name, strings.Join(facts, ", "))
	if t.Alone != nil && len(p.doc.Topics) > 1 {
		p.wrapped("  ", t.Summary)
	}

	var linked, tried []row
	for i, peer := range t.Peers {
		if i < t.Links {
			linked = append(linked, p.linkRow(peer))
		} else {
			tried = append(tried, p.triedRow(peer))
		}
	}
	moreLinked := min(max(t.Links-len(linked), 0), t.PeersOmitted)
	p.table("PEER|STATE|UP|RTT|STANDING|QUEUE|ADDRESS", linked, moreLinked)
	p.table("TRYING|STATE|STANDING|NEXT RETRY|ADDRESS", tried, t.PeersOmitted-moreLinked)

	var publishers, readers []row
	for _, s := range t.Publishers[:min(len(t.Publishers), maxPublisherRows)] {
		publishers = append(publishers, row{cells: []string{
			p.name(s.ID), s.Epoch, fmt.Sprint(s.Read), fmt.Sprint(s.Delivered), fmt.Sprint(s.Latest), p.name(s.Via), p.since(s.Active) + " ago",
		}})
	}
	p.table("PUBLISHER|EPOCH|READ|DELIVERED|LATEST|VIA|ACTIVE", publishers, t.PublishersOmitted+len(t.Publishers)-len(publishers))
	for i, r := range t.Readers {
		readers = append(readers, row{cells: []string{strconv.Itoa(i + 1), spaced(r.State), fmt.Sprint(r.Unread), fmt.Sprint(r.Missed), span(r.DelayMS)}})
	}
	p.table("READER|STATE|UNREAD|MISSED|BEHIND", readers, t.ReadersOmitted)
}

func (p *statusPage) linkRow(peer report.Peer) row {
	queue := "0"
	if peer.QueuedBytes > 0 {
		queue = byteSize(peer.QueuedBytes).String()
	}
	return p.peerRow(peer, p.since(peer.Since), span(peer.RoundTripMS), fmt.Sprintf("%.2f", peer.Standing), queue)
}

func (p *statusPage) triedRow(peer report.Peer) row {
	retry := ""
	if wait := peer.NextRetry.Sub(p.doc.Time); wait > 0 {
		retry = "in " + report.Age(wait)
	} else if !peer.NextRetry.IsZero() {
		retry = "due"
	}
	return p.peerRow(peer, fmt.Sprintf("%.2f", peer.Standing), retry)
}

func (p *statusPage) peerRow(peer report.Peer, middle ...string) row {
	address := ""
	if len(peer.Addresses) > 0 {
		address = shortAddr(peer.Addresses[0])
	}
	if more := len(peer.Addresses) - 1; more > 0 {
		address += fmt.Sprintf(" +%d", more)
	}
	r := row{cells: append(append([]string{p.name(peer.ID), spaced(peer.State)}, middle...), address)}
	if e := peer.LastError; e != nil {
		r.notes = append(r.notes, fmt.Sprintf("last error, %s ago (%s): %s", p.since(e.Time), spaced(e.Cause), e.Error))
	}
	return r
}

func (p *statusPage) name(id string) string {
	if id == p.doc.Node {
		return "this node"
	}
	return report.ShortID(id)
}

// since goes by the node's clock, which may not be ours.
func (p *statusPage) since(t time.Time) string { return report.Age(p.doc.Time.Sub(t)) }

// shortAddr cuts the long parts of a multiaddr: a relay's ID, and the hashes of certificates.
func shortAddr(addr string) string {
	parts := strings.Split(addr, "/")
	for i := 1; i < len(parts); i++ {
		if parts[i-1] == "p2p" || parts[i-1] == "certhash" {
			parts[i] = report.ShortID(parts[i])
		}
	}
	return strings.Join(parts, "/")
}

func span(milliseconds float64) string {
	if milliseconds == 0 {
		return ""
	}
	return report.Age(time.Duration(milliseconds * float64(time.Millisecond)))
}

func spaced(word string) string { return strings.ReplaceAll(word, "_", " ") }
