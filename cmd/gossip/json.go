package main

import (
	"encoding/json"
	"fmt"
	"time"
	"unicode/utf8"

	gossip "github.com/golibp2pgossip/go-libp2p-gossip"
)

// jsonEvent is a line of sub --json. Each type of event fills some of it.
type jsonEvent struct {
	Type         string  `json:"type"`
	Topic        string  `json:"topic,omitzero"`
	From         string  `json:"from,omitzero"`
	ReceivedFrom string  `json:"received_from,omitzero"`
	Peer         string  `json:"peer,omitzero"`
	Epoch        string  `json:"epoch,omitzero"` // in hex: many parsers round 64-bit numbers
	Seq          *uint64 `json:"seq,omitzero"`
	Time         string  `json:"time,omitzero"`
	Count        *uint64 `json:"count,omitzero"`
	Reason       string  `json:"reason,omitzero"`
	Error        string  `json:"error,omitzero"`
	Data         *string `json:"data,omitzero"`
	DataBase64   []byte  `json:"data_base64,omitzero"`
}

// appendJSON appends an event as one line.
func appendJSON(b []byte, event gossip.Event) []byte {
	var j jsonEvent
	switch e := event.(type) {
	case *gossip.Message:
		j = jsonEvent{
			Type: "message", Topic: e.Topic, From: e.From.String(), ReceivedFrom: e.ReceivedFrom.String(),
			Epoch: hex64(e.Epoch), Seq: &e.Seq, Time: e.Time.UTC().Format(time.RFC3339Nano),
		}
		if utf8.Valid(e.Data) {
			j.Data = new(string(e.Data))
		} else {
			j.DataBase64 = e.Data
		}
	case *gossip.Gap:
		j = jsonEvent{Type: "gap", Count: &e.Count, Reason: e.Reason.String()}
		if e.From != "" {
			j.From, j.Epoch = e.From.String(), hex64(e.Epoch)
		}
	case *gossip.NeighborUp:
		j = jsonEvent{Type: "neighbor_up", Peer: e.Peer.String()}
	case *gossip.NeighborDown:
		j = jsonEvent{Type: "neighbor_down", Peer: e.Peer.String(), Reason: e.Reason.String()}
		if e.Err != nil {
			j.Error = e.Err.Error()
		}
	case *gossip.CaughtUp:
		j = jsonEvent{Type: "caught_up"}
	default:
		return b
	}

	encoded, _ := json.Marshal(j) // strings and integers cannot fail
	// JSON lets through some characters that a terminal would obey.
	for _, r := range string(encoded) {
		if isControl(r) {
			b = fmt.Appendf(b, `\u%04x`, r)
		} else {
			b = utf8.AppendRune(b, r)
		}
	}
	return append(b, '\n')
}

func hex64(n uint64) string { return fmt.Sprintf("%016x", n) }
